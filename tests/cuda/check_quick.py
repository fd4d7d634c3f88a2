"""One small call for each kernel: the first thing to run on a card."""

import operator

import numpy as np
import pytest
from device_cases import agree, assert_close, kernel_names, recorded_launches, upload
from strategies import small_integers

import convkit as ck


def cells(*shape):
    return small_integers(np.random.default_rng(shape), shape, "f4")


X = cells(2, 3, 9, 10)
UNPOOL = (*ck.reference.max_pool(X, 2, return_indices=True), X.shape)
SLIDING = {"stride": 1, "padding": 1, "padding_mode": "reflect"}

# By the kernel that it launches: a function, its arguments and its options.
CALLS = {
    "adjoint": ("col2im", (ck.reference.im2col(X, 3), X.shape, 3), {}),
    "avg_pool": ("avg_pool", (X, 3), {"padding": 1}),
    "claim": ("max_unpool", UNPOOL, {}),
    "depthwise": ("conv", (X, cells(3, 1, 3, 3)), {"padding": 1, "groups": 3}),
    "direct": ("local_conv", (X, cells(2, 7, 8, 3, 3, 3)), {}),
    "ending": ("conv", (X, cells(70, 3, 3, 3)), {"padding": 1, "activation": "gelu"}),
    "extend": ("median_pool", (X, 3), {"padding": 1}),
    "fetch": ("max_unpool", UNPOOL, {}),
    "finish": ("conv", (cells(1, 1, 50, 50), cells(1, 1, 49, 49)), {}),
    "footprint": ("max_pool", (X, np.eye(3, dtype=bool)), {}),
    "gather": ("im2col", (X, 3), {"padding": 1}),
    "gemm": ("conv", (X, cells(70, 3, 3, 3)), {"padding": 1}),
    "line_tiles": ("ndimage.gaussian_filter", (X, 1), {"axes": (2, 3)}),
    "line_windows": ("var_pool", (X, 3), {}),
    "lp_pool": ("lp_pool", (X, 2), {}),
    "mapped": ("mapped.max_pool", (X, ck.ConvolveGeometry((9, 10), (2, 2))), {}),
    "max_pool": ("max_pool", (X, 2), {"return_indices": True}),
    "quantile": ("median_pool", (cells(1, 12, 13), (11, 11)), {"stride": 1}),
    "small_pool": ("max_pool", (cells(2, 8, 64, 128), 2), {}),
    "small_quantile": ("median_pool", (cells(1, 128, 128), (3, 3)), SLIDING),
    "terms": ("ndimage.gaussian_laplace", (X, 1), {"axes": (2, 3)}),
}


def test_every_kernel_has_a_call():
    assert set(CALLS) == kernel_names()


@pytest.mark.parametrize("kernel", CALLS)
def test_kernel(kernel):
    name, arguments, options = CALLS[kernel]
    with recorded_launches() as launched:
        if name.startswith("ndimage."):  # it has no reference, so the CPU stands for one
            function, (x, *rest) = operator.attrgetter(name)(ck), arguments
            assert_close(function(upload(x), *rest, **options).get(), function(x, *rest, **options))
        else:
            agree(name, *arguments, **options)
    assert kernel in launched
