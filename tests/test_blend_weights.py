"""The check that `col2im`'s weights give every cell a mean: exact, and linear in the window."""

import math
import re

import numpy as np
import pytest
from hypothesis import given, settings
from memory_use import MIB, traced
from strategies import seeds, window_cases

import convkit as ck
from convkit.geometry._weights import weightless_cell


@settings(max_examples=400)
@given(window_cases(max_rank=3, ceil_mode=True), seeds)
def test_a_cell_is_named_exactly_when_some_total_is_zero(case, seed):
    rng = np.random.default_rng(seed)
    window = {key: value for key, value in case.window.items() if key != "layout"}
    g = ck.Geometry(case.spatial, case.kernel, **window)
    weights = rng.integers(rng.choice([-2, 0, 1]), 4, case.kernel)
    cols = np.broadcast_to(weights, (*g.output_shape, *case.kernel))
    totals = ck.reference.col2im(cols, case.spatial, case.kernel, order="OCF", **window)
    cell = weightless_cell(g._axes, weights)
    assert totals.all() if cell is None else totals[cell] == 0


@pytest.mark.parametrize("stride", [1, 2, 3, 4])
@pytest.mark.parametrize("dilation", [1, 2, 3])
def test_every_set_of_taps_is_summed_whole_and_alone(stride, dilation):
    # Powers of two name a set by their sum. One weight is then set to cancel the others.
    kernel, span = 9, 8 * dilation + 1
    for windows in (4, 5, 7, 30):
        size = (windows - 1) * stride + span
        taps = np.zeros((size, kernel), int)
        for tap in range(kernel):
            taps[tap * dilation + stride * np.arange(windows), tap] = 1
        for cell in np.flatnonzero(taps.any(axis=1)).tolist():
            weights, last = 2 ** np.arange(kernel), np.flatnonzero(taps[cell])[-1]
            alone = ck.Geometry(
                (1,), kernel, stride=stride, dilation=dilation, padding=[(cell, size - cell - 1)]
            )
            assert weightless_cell(alone._axes, weights) is None
            weights[last] -= taps[cell] @ weights
            assert weightless_cell(alone._axes, weights) == (0,)


def test_tiny_weights_after_large_ones_are_not_lost():
    weights = np.array([1e30, 0, 1e30, 1e-30, 1e-30])
    x = np.arange(1.0, 10)
    cols = ck.im2col(x, 5, padding=[(2, 0)])
    y = ck.col2im(cols, x.shape, 5, padding=[(2, 0)], reduce="mean", weights=weights)
    np.testing.assert_allclose(y, x, rtol=1e-13)


def test_the_error_names_a_cell_far_along_the_signal():
    weights = np.hanning(9)[1:]
    cols = np.ones((8, 1000))
    with pytest.raises(ValueError, match=re.escape("over cell (4003,) sum to zero")):
        ck.col2im(cols, (4004,), 8, stride=4, reduce="mean", weights=weights)


@pytest.mark.parametrize("backend", ["cpu", "portable"])
@pytest.mark.parametrize(
    ("kernel", "lengths"), [((8192,), (40,)), ((2, 4096), (1, 40)), ((128, 64), (5, 8))]
)
@pytest.mark.cpu_backend
def test_stitching_under_a_long_hann_window_takes_little_memory(kernel, lengths, backend):
    shape = tuple(k * n for k, n in zip(kernel, lengths))
    half = tuple(k // 2 for k in kernel[-1:])
    window = {"stride": (*kernel[:-1], *half), "padding": (*[0] * (len(kernel) - 1), *half)}
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    weights = np.broadcast_to(np.hanning(kernel[-1] + 1)[:-1].astype("f4"), kernel)
    cols = ck.im2col(x, kernel, **window)
    with ck.config(backend=backend):
        y, peak = traced(
            lambda: ck.col2im(cols, shape, kernel, reduce="mean", weights=weights, **window)
        )
    np.testing.assert_allclose(y, x, rtol=1e-5)
    assert peak <= 32 * MIB


@pytest.mark.parametrize("kernel", [(2**15,), (2, 2**14), (32, 32, 32)])
def test_the_check_does_not_grow_with_the_input(kernel):
    g = ck.Geometry((10**6,) * len(kernel), kernel, padding="full")
    weights = np.ones(kernel)
    weights.flat[0] = 0
    cell, peak = traced(lambda: weightless_cell(g._axes, weights))
    assert cell is None
    assert peak < 400 * math.prod(kernel)
