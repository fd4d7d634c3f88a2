"""The portable code, on CuPy's own kernels."""

import numpy as np
import pytest
from device_cases import agree, recorded_launches, upload
from strategies import assert_same, in_form, small_integers

import convkit as ck
from convkit._backends import cuda

X = small_integers(np.random.default_rng(1), (2, 2, 9), "f4")
W = small_integers(np.random.default_rng(2), (3, 2, 3), "f4")


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("pad", (2, "reflect"), {}),
        ("im2col", ((3,),), {"padding": 1}),
        ("conv", (W,), {"padding": 1}),
        ("max_pool", ((2,),), {"return_indices": True}),
        ("avg_pool", ((3,),), {"padding": 1}),
    ],
)
def test_config_chooses_the_portable_code(name, arguments, options):
    with ck.config(backend="portable"), recorded_launches() as names:
        agree(name, X, *arguments, **options)
    assert names == []


def test_an_operation_with_no_kernel_runs_portable_code_on_aligned_cells(monkeypatch):
    monkeypatch.delattr(cuda, "pad")
    with recorded_launches() as names:
        assert_same(ck.pad(upload(X), -1, axes=-1).get(), X[..., 1:-1])
    assert names == []
    assert_same(ck.pad(upload(in_form(X, "unaligned")), -1, axes=-1).get(), X[..., 1:-1])
