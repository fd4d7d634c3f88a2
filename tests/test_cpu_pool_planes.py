"""Square windows on planes, which the CPU backend reduces in one pass."""

import numpy as np
import pytest
from guarded import SIDES, guarded
from machines import planning
from pool_cases import assert_close, boxes_of
from strategies import assert_same, small_integers

import convkit as ck
from convkit import reference

pytestmark = pytest.mark.usefixtures("instruction_set")
WINDOWS = [(2, 2), (3, 2), (2, 1), (3, 1), (5, 1), (7, 1), (9, 1), (11, 1), (13, 1)]


def assert_same_maxima(x, kernel, **window):
    got, want = ck.max_pool(x, kernel, **window), reference.max_pool(x, kernel, **window)
    assert_same(got, want)
    assert_same(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize(("taps", "stride"), WINDOWS)
def test_planes_of_every_width(taps, stride):
    rng = np.random.default_rng(taps)
    sides = [(7, 7), (13, 13), (6, 14), (9, 17), (20, 20), (3, 35), (100, 66), (900, 7)][
        : 8 if taps <= 5 else 6
    ]
    for n, plane in enumerate(sides * 2):
        pads = rng.integers(taps, size=(2, 2)) if n >= len(sides) else np.full((2, 2), taps // 2)
        if min(plane + pads.sum(axis=1)) < taps:
            continue
        window = {"stride": stride, "padding": pads.tolist(), "ceil_mode": bool(rng.integers(2))}
        shape, kernel = (1 + 3000 // np.prod(plane), *plane), (taps, taps)
        cells = rng.choice(np.array([-3, -2, -1, -0.0, 0.0], "f4"), shape)
        cells[rng.random(shape) < 0.5 / taps**2] = 4
        x = guarded(cells, SIDES[n % 2])
        with planning(method="kernels", prefetch_bytes=n % 2 << 20, task_cycles=1000):
            assert_same_maxima(x, kernel, **window)
            if taps <= 5:
                window["count_include_pad"] = n % 3 == 0
                out = guarded(ck.avg_pool(x, kernel, **window) * 0)
                ck.avg_pool(x, kernel, **window, out=out)
                assert_close(out, reference.avg_pool(x, kernel, **window))


@pytest.mark.parametrize(("taps", "stride"), WINDOWS)
@pytest.mark.parametrize("padded", [False, True])
def test_a_nan_is_seen_in_every_column(taps, stride, padded):
    window = {"stride": stride, "padding": padded * (taps // 2)}
    with planning(method="kernels"):
        for width in taps + 2 * stride, taps + 17 * stride:
            for column in range(width):
                x = np.zeros((taps + stride, width), "f4")
                x[column % len(x), column] = np.nan
                assert_same_maxima(x, (taps, taps), **window)


@pytest.mark.parametrize("limit", [None, 4096])
@pytest.mark.parametrize(("taps", "stride"), WINDOWS[:4])
def test_volumes_and_converted_cells(taps, stride, limit, threaded):
    window = {"stride": stride, "padding": (taps - 1) // 2}
    for dtype in "f4", "f2":
        x = guarded(small_integers(np.random.default_rng(0), (2, 3, 7, 12, 21), dtype, limit=99))
        for name in "max_pool", "min_pool", "avg_pool":
            with boxes_of(limit):
                got = getattr(ck, name)(x, taps, **window)
            assert_close(got, getattr(reference, name)(x, taps, **window))
