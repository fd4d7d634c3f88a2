"""convkit and its reference against NumPy and SciPy, and against the adjoint law."""

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
from api_calls import both_libraries
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import MODES, ORDERS, assert_same, seeds, small_integers, window_cases

pytestmark = both_libraries
few = settings(max_examples=30)
SCIPY_MODES = {"edge": "nearest", "reflect": "mirror", "symmetric": "reflect"}


@few
@given(shape=st.lists(st.integers(1, 4), min_size=1, max_size=3), seed=seeds)
def test_pad_is_numpys_after_cropping(lib, shape, seed):
    rng = np.random.default_rng(seed)
    x = rng.random(shape)
    widths = rng.integers(0, 10, (x.ndim, 2))
    for form in (widths, widths[0], widths[:1], widths[:, :1], widths[0, 0]):
        assert_same(lib.pad(x, form, constant_values=form), np.pad(x, form, constant_values=form))
    for mode in MODES:
        assert_same(lib.pad(x, widths, mode), np.pad(x, widths, mode))
        crop = int(rng.integers(shape[-1]))
        want = np.pad(x[..., crop:], [(0, 0)] * (x.ndim - 1) + [(0, 7)], mode)
        assert_same(lib.pad(x, (-crop, 7), mode, axes=-1), want)


def test_cropping_past_the_axis_leaves_fill(lib):
    assert lib.pad([1, 2, 3], (-4, 3), constant_values=(8, 9)).tolist() == [9, 9]
    assert lib.pad([1, 2, 3], (3, -4), constant_values=(8, 9)).tolist() == [8, 8]


@few
@given(case=window_cases(names=False, crops=False, modes=True), seed=seeds)
def test_im2col_is_a_sliding_window_view(lib, case, seed):
    x, window = np.random.default_rng(seed).random(case.spatial), case.window
    spans = [d * (k - 1) + 1 for k, d in zip(case.kernel, window["dilation"])]
    padded = np.pad(x, window["padding"], window["padding_mode"])
    view = np.lib.stride_tricks.sliding_window_view(padded, spans)
    want = view[tuple(slice(None, None, s) for s in window["stride"] + window["dilation"])]
    assert_same(lib.im2col(x, case.kernel, **window, order="OFC"), want)


@few
@given(case=window_cases(max_rank=4), seed=seeds)
def test_filters_are_scipys(lib, case, seed):
    rng = np.random.default_rng(seed)
    kernel = small_integers(rng, case.kernel, "c16")
    x = small_integers(rng, tuple(map(max, case.spatial, case.kernel)), "c16")
    for ours, theirs in [("valid", "valid"), ("full", "full"), ("same_lower", "same")]:
        want = scipy.signal.convolve(x, kernel, theirs, "direct")
        assert_same(lib.convolve(x, kernel, padding=ours), want)
    x, kernel = x.real.copy(), kernel.real.copy()
    for mode in MODES:
        want = scipy.ndimage.correlate(x, kernel, mode=SCIPY_MODES.get(mode, mode), cval=3)
        options = {"padding": "same_lower", "padding_mode": mode, "fill_value": 3}
        assert_same(lib.correlate(x, kernel, **options), want)


@pytest.mark.parametrize("axes", [(0, 1), (2, 0), (-1, 1), (0, -1)])
@pytest.mark.parametrize("shape", [(5, 6, 7), (5, 6, 4, 1, 1, 1, 1, 1, 1, 7)])
def test_axes_pair_the_kernels_axes_with_xs(lib, shape, axes):
    rng = np.random.default_rng(0)
    x, kernel = small_integers(rng, shape), small_integers(rng, (2, 3))
    spread = np.moveaxis(kernel.reshape(2, 3, *[1] * (x.ndim - 2)), (0, 1), axes)
    want = scipy.signal.correlate(x, spread, "valid", "direct")
    assert_same(lib.correlate(x, kernel, axes=axes), want)
    want = want.take(range(0, want.shape[axes[0]], 2), axes[0])
    assert_same(lib.correlate(x, kernel, axes=axes, stride=(2, 1), out=np.empty_like(want)), want)


@few
@given(case=window_cases(ceil_mode=True, modes=True), order=st.sampled_from(ORDERS), seed=seeds)
def test_col2im_is_the_adjoint_of_im2col(lib, case, order, seed):
    rng = np.random.default_rng(seed)
    x = small_integers(rng, case.shape)
    cols = lib.im2col(x, case.kernel, **case.window, order=order, flatten=seed % 2)
    y = small_integers(rng, cols.shape)
    back = lib.col2im(y, x.shape, case.kernel, **case.window, order=order)
    assert np.vdot(cols, y) == np.vdot(x, back)


@few
@given(case=window_cases(modes=True), groups=st.integers(1, 2), flip=st.booleans(), seed=seeds)
def test_the_gradients_are_the_adjoints_of_conv(lib, case, groups, flip, seed):
    rng, options = np.random.default_rng(seed), {**case.window, "groups": groups, "flip": flip}
    x = small_integers(rng, case.shape_with(case.channels * groups), "c16")
    w = small_integers(rng, (2 * groups, case.channels, *case.kernel), "c16")
    y = lib.conv(x, w, **options)
    dy = small_integers(rng, y.shape, "c16")
    assert np.vdot(dy, y) == np.vdot(lib.conv_grad_input(dy, w, x.shape, **options), x)
    assert np.vdot(dy, y) == np.vdot(lib.conv_grad_weight(dy, x, case.kernel, **options), w)


@few
@given(case=window_cases(), seed=seeds)
def test_local_conv_weights_each_window_on_its_own(lib, case, seed):
    rng, rank = np.random.default_rng(seed), len(case.kernel)
    window = {**case.window, "layout": "channels_first"}
    x = small_integers(rng, (2, case.channels, *case.spatial))
    cols = lib.im2col(x, case.kernel, **window, order="OCF")
    w = small_integers(rng, (3, *cols.shape[1:]))
    bias = small_integers(rng, w.shape[: rank + 1])
    want = (cols[:, None] * w).sum(axis=tuple(range(-rank - 1, 0))) + bias
    assert_same(lib.local_conv(x, w, bias, **window), want)


@few
@given(case=window_cases(max_rank=3, modes=True), seed=seeds)
def test_a_nan_reaches_exactly_the_windows_that_hold_it(lib, case, seed):
    rng = np.random.default_rng(seed)
    x, w = small_integers(rng, case.shape), np.ones((2, case.channels, *case.kernel))
    x.flat[rng.integers(x.size)] = np.nan
    holders = lib.conv(np.isnan(x), w.astype(int), **case.window) > 0
    assert_same(np.isnan(lib.conv(x, small_integers(rng, w.shape), **case.window)), holders)
