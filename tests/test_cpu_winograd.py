"""Winograd's transforms: every tile, their accuracy, and values that are not finite."""

import numpy as np
import pytest
from conv_cases import assert_accurate, machines, planning, widened, winograd_cases
from guarded import SIDES, guarded
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import normal, seeds

import convkit as ck
from convkit import reference

pytestmark = pytest.mark.usefixtures("threaded")
dtypes = st.sampled_from(["f4", "f4", "f8", "c8", "f2"])
points = st.sampled_from([None, 3, 4, 5, 6, 7, 8])


@settings(max_examples=80)
@given(winograd_cases(), dtypes, machines, points, st.sampled_from(SIDES), seeds)
def test_forward(instruction_set, case, dtype, machine, count, side, seed):
    x, w, bias, _ = (guarded(array, side) for array in case.arrays(seed, dtype, normal))
    options = case.options | {"fill_value": 0.5, "algorithm": "winograd"}
    with planning(points=count, **machine):
        got = ck.PreparedConv(w, bias, **options)(x) if seed % 2 else ck.conv(x, w, bias, **options)
    assert_accurate(got, reference.conv(widened(x), w, bias, **options))


@settings(max_examples=50)
@given(winograd_cases(), dtypes, machines, points, seeds)
def test_gradients(instruction_set, case, dtype, machine, count, seed):
    x, w, _, dy = (guarded(array) for array in case.arrays(seed, dtype, normal))
    options = case.options | {"algorithm": "winograd"}
    with planning(points=count, **machine):
        dx = ck.conv_grad_input(dy, w, x.shape, **options)
        dw = ck.conv_grad_weight(dy, x, w.shape[2:], **options)
    assert_accurate(dx, reference.conv_grad_input(widened(dy), w, x.shape, **options))
    assert_accurate(dw, reference.conv_grad_weight(widened(dy), x, w.shape[2:], **options))
