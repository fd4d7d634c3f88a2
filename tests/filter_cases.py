"""Filters that reach every step of the CPU's programs, and machines that cut them finely."""

import contextlib
import math
from typing import NamedTuple

import numpy as np
from machines import planning
from pool_cases import placed, tied
from strategies import FORMS, MODES

import convkit as ck

# The longest axis and the most taps, for each sliding axis.
_SIZES = [
    [(700, 300)],
    [(60, 9)],
    [(25, 6), (150, 12)],
    [(50, 20), (70, 12)],
    [(9, 3), (400, 70)],
    [(14, 9), (12, 4), (70, 4)],
    [(2, 14), (40, 4)],
    [(30, 3), (3, 30)],
    [(4, 2), (5, 3), (4, 2), (20, 3)],
]
_MOST_TERMS = 1_500_000  # that the reference is asked to read


class FilterCase(NamedTuple):
    shape: tuple
    kernel: tuple
    window: dict  # axes, stride, padding and dilation

    @property
    def taps(self):
        return math.prod(self.kernel)


def one_of(rng, *options):
    return options[rng.integers(len(options))]


def filter_case(rng, most_taps):
    """Mostly dense windows that keep the size, among batch axes and interleaved channels."""
    while True:
        case = _any_case(rng, most_taps)
        padded = list(case.shape)
        for axis, pads in zip(case.window["axes"], case.window["padding"]):
            padded[axis] += sum(pads)
        if math.prod(padded) * case.taps < _MOST_TERMS:
            return case


def _any_case(rng, most_taps):
    rows, usual = [], rng.random() < 0.5
    for longest, taps in one_of(rng, *_SIZES):
        k = min(one_of(rng, 1, 2, 3, 3, 5, *rng.integers(1, taps + 1, 6).tolist()), taps, most_taps)
        most_taps //= k
        s, d = (1, 1) if usual else (one_of(rng, 1, 1, 2, 3, k), one_of(rng, 1, 1, 2, 3))
        span = d * (k - 1) + 1
        low, high = one_of(
            rng, (span // 2, (span - 1) // 2), rng.integers(-2, span + 2, 2).tolist()
        )
        least = max(span - low - high, 1 - min(low, 0) - min(high, 0))
        rows.append((least + int(rng.integers(longest)), k, s, d, (low, high)))
    shape = [(axis, row[0]) for axis, row in enumerate(rows)]
    for _ in range(one_of(rng, 0, 0, 1, 1, 2)):
        place = one_of(rng, 0, len(shape), int(rng.integers(len(shape) + 1)))
        shape.insert(place, (None, one_of(rng, 2, 3, 3, 4, 40 if len(rows) == 1 else 5)))
    order = rng.permutation(len(rows)).tolist()
    axes = tuple([source for source, _ in shape].index(axis) for axis in order)
    _, kernel, stride, dilation, pads = zip(*(rows[axis] for axis in order))
    window = {"axes": axes, "stride": stride, "padding": pads, "dilation": dilation}
    return FilterCase(tuple(n for _, n in shape), kernel, window)


def some_modes(rng, case):
    return one_of(rng, one_of(rng, *MODES), tuple(one_of(rng, *MODES) for _ in case.kernel))


def footprint(rng, size):
    """Scattered taps, a few holes, or an ellipsoid."""
    offsets = (np.indices(size).T / np.maximum(np.subtract(size, 1), 1) - 0.5).T
    noise = rng.random(size)
    return one_of(rng, noise < 0.4, noise < 0.95, (offsets**2).sum(0) <= 0.26)


def noise(rng, shape, dtype):
    """Over an integer type's whole range."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def spoiled(rng, x, values=(np.nan, np.inf, -np.inf)):
    """In one case of three, floats get a few of these values, or a patch of the first."""
    if x.dtype.kind == "f" and rng.integers(3) == 0:
        x.flat[rng.integers(x.size, size=3)] = rng.choice(values, 3)
        if rng.integers(2):
            x[tuple(slice(n // 2 + 1) for n in x.shape)] = values[0]
    return x


def ordered_cells(rng, shape, dtype):
    x = spoiled(rng, noise(rng, shape, dtype))
    if x.dtype.itemsize == 8 and rng.integers(3) == 0:  # keys that differ only in their last bits
        x = rng.integers(2**52, 2**52 + 5000, shape).astype(dtype)
        x.flat[0] = 0
    return tied(rng, shape, dtype) if rng.integers(4) == 0 else x


def somewhere(rng, x):
    return placed(x, one_of(rng, "start", "end", "start", "end", one_of(rng, *FORMS)))


@contextlib.contextmanager
def some_machine(rng, method=None):
    """Three threads, and perhaps caches so small that a small array has many boxes."""
    cache = one_of(rng, None, 1 << 10, 1 << 13)
    sizes = {"l1": cache, "l2": 8 * cache, "l3": 64 * cache, "band_bytes": cache} if cache else {}
    if cache:
        sizes["transform_cells"] = range(cache // 4, 2 * cache)
    with planning(thread_cycles=0, method=method, **sizes), ck.config(threads=3):
        yield


def on_any_threads(function, *arguments, **options):
    """The result, which one thread must give to the last bit too."""
    got = function(*arguments, **options)
    with ck.config(threads=1):
        np.testing.assert_array_equal(function(*arguments, **options), got, strict=True)
    return got
