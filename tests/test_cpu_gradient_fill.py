"""The gradients of a convolution that was padded with a fill value."""

import dataclasses

import numpy as np
import pytest
from api_calls import both_libraries
from conv_cases import (
    GRADIENT_KERNELS,
    assert_accurate,
    conv_cases,
    forcing,
    machines,
    widened,
    winograd_cases,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from machines import planning
from strategies import assert_same, normal, seeds

import convkit as ck
from convkit import reference
from convkit._backends.cpu.conv.weight_grad import conv_grad_weight
from convkit._ops.gradients import _grad_weight_spec

types = st.sampled_from(["f4", "c8"])


@settings(max_examples=30)
@given(conv_cases(3), st.sampled_from(GRADIENT_KERNELS), machines, types, types, seeds)
def test_a_complex_fill_beside_any_operands(case, kernel, machine, x_type, dy_type, seed):
    x, dy = case.arrays(seed, x_type)[0], case.arrays(seed, dy_type)[3]
    options = case.options | {"fill_value": 1 + 2j, "dtype": "c8", "algorithm": "direct"}
    with forcing(kernel, **machine):
        got = ck.conv_grad_weight(dy, x, case.window.kernel, **options)
    assert_same(got, reference.conv_grad_weight(dy, x, case.window.kernel, **options))


@settings(max_examples=15)
@given(winograd_cases(), machines, types, seeds)
def test_a_complex_fill_under_winograd(case, machine, x_type, seed):
    x, dy = case.arrays(seed, x_type, normal)[0], case.arrays(seed, "c8", normal)[3]
    options = case.options | {"fill_value": 0.5 - 1j, "algorithm": "winograd"}
    with planning(**machine):
        got = ck.conv_grad_weight(dy, x, case.window.kernel, **options)
    assert_accurate(got, reference.conv_grad_weight(widened(dy), x, case.window.kernel, **options))


@pytest.mark.parametrize("x_type", ["f8", "c16"])
def test_a_spec_that_does_not_conjugate_leaves_the_fill_alone(x_type):
    rng = np.random.default_rng(0)
    dy, x = normal(rng, (2, 3, 5), "c16"), normal(rng, (2, 4, 5), x_type)
    options = (1, "auto", "constant", 1 + 2j, False, 1, 1, 1, "channels_first")
    spec = _grad_weight_spec((dy.shape, x.shape, (3,)), (dy.dtype, x.dtype, None), options)
    got = conv_grad_weight(dataclasses.replace(spec, conjugate=False), dy, x)
    want = reference.conv_grad_weight(dy, x.conj(), (3,), padding=1, fill_value=1 - 2j)
    assert_accurate(got, want)


@pytest.mark.parametrize("large", [2**24 + 1, -(2**53) - 1, 2**61 + 1])
def test_a_large_fill_alone_widens_the_sum(large):
    ones = np.ones((1, 1, 2), "i1")
    got = ck.conv_grad_weight(ones, ones, (3,), padding=1, fill_value=large)
    assert got.tolist() == [[[large + 1, 2, large + 1]]]


@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
@pytest.mark.parametrize("fill", [np.nan, np.inf])
def test_a_fill_that_is_not_finite_reaches_only_the_taps_that_read_it(fill, algorithm):
    x, dy = np.ones((1, 1, 7, 7), "f4"), np.ones((1, 1, 6, 5), "f4")
    options = {"padding": ((1, 0), (0, 0)), "fill_value": fill, "algorithm": algorithm}
    got = ck.conv_grad_weight(dy, x, 3, **options)
    np.testing.assert_array_equal(got[0, 0], [[fill] * 3, [30] * 3, [30] * 3])


def test_a_fill_that_no_window_reads_stays_out_of_winograds_last_tiles():
    x, dy = np.ones((1, 1, 7, 7), "f4"), np.ones((1, 1, 5, 5), "f4")
    with planning(points=6):
        got = ck.conv_grad_weight(dy, x, 3, fill_value=1e20, algorithm="winograd")
    assert_accurate(got, np.full(got.shape, 25.0))


@both_libraries
@pytest.mark.parametrize("fill, error", [(0.5, ValueError), (1j, TypeError), ("a", TypeError)])
def test_both_gradients_refuse_a_fill_that_conv_refuses(lib, fill, error):
    ones = np.ones((1, 1, 3), "i4")
    with pytest.raises(error, match="fill_value"):
        lib.conv_grad_input(ones, ones, ones.shape, padding=1, fill_value=fill)
    with pytest.raises(error, match="fill_value"):
        lib.conv_grad_weight(ones, ones, (3,), padding=1, fill_value=fill)


@pytest.mark.parametrize("name", ["conv_grad_input", "conv_grad_weight"])
def test_check_draws_a_fill_only_on_request(name):
    seen = []

    def candidate(*arguments, **options):
        seen.append(options.get("fill_value"))
        return getattr(ck, name)(*arguments, **options)

    ck.testing.check(name, candidate, ranks=(1,), options=["padding_mode"], examples=5)
    ck.testing.check(name, candidate, ranks=(1,), options=["fill_value"], examples=20)
    assert (set(seen[:5]), set(seen[5:])) == ({None}, {0, 1})
