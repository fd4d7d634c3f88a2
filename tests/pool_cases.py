"""Pools that reach every kernel of the CPU backend, and limits that cut them into many pieces."""

import contextlib

import numpy as np
from guarded import SIDES, guarded
from hypothesis import strategies as st
from machines import planning
from strategies import FORMS, LAYOUTS, WindowCase, in_form, seeds, window_cases

TOLERANCE = {2: 1e-3, 4: 1e-5, 8: 1e-13}


def _long_axis(rng, longest, most_taps):
    """(length, kernel, stride, dilation, pads), mostly of the usual kinds."""
    k = int(rng.choice([1, 2, 2, 3, 3, 4, 5, rng.integers(1, most_taps + 1)]))
    k = min(k, most_taps)
    s, d = int(rng.choice([1, 1, 2, 2, 3, k, k + 2])), int(rng.choice([1, 1, 1, 1, 2, 3]))
    span = d * (k - 1) + 1
    pads = [(0, 0), (k // 2, k // 2), rng.integers(-2, span + 2, 2)][rng.integers(3)]
    low, high = map(int, pads)
    least = max(span - low - high, 1 - min(low, 0) - min(high, 0))
    return least + int(rng.integers(longest) * (rng.random() < 0.9)), k, s, d, (low, high)


def long_case(seed):
    """A case with rows or channels that fill several vectors."""
    rng = np.random.default_rng(seed)
    limits = [[(400, 150)], [(20, 5), (90, 40)], [(60, 20), (9, 4)], [(5, 3), (6, 3), (50, 5)]]
    axes = [_long_axis(rng, *limit) for limit in limits[rng.integers(len(limits))]]
    spatial, kernel, stride, dilation, pads = zip(*axes)
    channels = int(rng.choice([1, 2, 3, 5, 8, 19, 70]))
    channels = min(channels, 1 + 2_000_000 // int(np.prod(spatial) * np.prod(kernel)))
    window = {
        "stride": stride,
        "padding": pads,
        "dilation": dilation,
        "layout": LAYOUTS[rng.integers(2)],
        "ceil_mode": bool(rng.integers(2)),
    }
    return WindowCase([(), (2,)][rng.integers(2)], channels, spatial, kernel, window)


pool_cases = st.one_of(seeds.map(long_case), window_cases(ceil_mode=True))
# Most arrays lie against a guard page, because contiguous ones are read in place.
placements = st.sampled_from(SIDES * 4 + FORMS)
box_limits = st.sampled_from([None, None, 64, 512, 4096])


def placed(array, placement):
    return guarded(array, placement) if placement in SIDES else in_form(array, placement)


def boxes_of(size):
    """Plan with boxes of at most `size` bytes; None keeps the machine's own limits."""
    if size is None:
        return contextlib.nullcontext()
    return planning(
        method="kernels",
        small_pool_bytes=size // 4,
        pool_chunk_bytes=size // 4,
        large_pool_bytes=size // 2,
        most_pool_bytes=size,
        pool_sum_bytes=4 * size,
        long_row=size // 32,
        task_cycles=size,
    )


def tied(rng, shape, dtype):
    """Few distinct values, so that most windows hold a tie, and the type's extremes among them."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.3
    if dtype.kind == "f":
        values = [-np.inf, -2, -1, -0.0, 0.0, 1, np.inf, np.nan]
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [least, least + 1, 0, 1, most // 2, most // 2 + 1, most - 1, most]
    odds = 0.4 ** np.arange(8) if rng.integers(2) else rng.dirichlet([0.3] * 8)
    return rng.choice(np.array(values, dtype), shape, p=odds / odds.sum())


def assert_close(got, want, scale=None):
    """Equal shape and dtype, and every cell within the accuracy bound of `scale`, or of `want`."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    bound = TOLERANCE[np.finfo(want.dtype).bits // 8]
    if scale is None:
        np.testing.assert_allclose(got, want, rtol=bound, atol=0)
    else:
        np.testing.assert_allclose(got, want, rtol=bound, atol=bound * scale)
