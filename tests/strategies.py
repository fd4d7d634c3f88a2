"""Hypothesis strategies for windows, dtypes and awkward arrays, and the data to go with them."""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

PADDING_NAMES = (
    "valid", "same", "same_upper", "same_lower", "same_centered", "full", "causal", "cover",
)  # fmt: skip
MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
LAYOUTS = ("channels_first", "channels_last")
ORDERS = ("CFO", "OCF", "OFC")

INTEGER_DTYPES = ("bool", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8")
FLOAT_DTYPES = ("f2", "f4", "f8")
REAL_DTYPES = INTEGER_DTYPES + FLOAT_DTYPES
NUMERIC_DTYPES = (*REAL_DTYPES, "c8", "c16")
FORMS = ("plain", "fortran", "reversed", "strided", "unaligned", "swapped", "read-only")

seeds = st.integers(0, 2**32 - 1)
real_dtypes = st.sampled_from(REAL_DTYPES).map(np.dtype)
numeric_dtypes = st.sampled_from(NUMERIC_DTYPES).map(np.dtype)
forms = st.sampled_from(FORMS)


@dataclass(frozen=True)
class WindowCase:
    """A valid call: ``f(x, case.kernel, **case.window)`` for an `x` of `case.shape`."""

    batch: tuple
    channels: int
    spatial: tuple
    kernel: tuple
    window: dict  # stride, padding, dilation and layout; ceil_mode and padding_mode if asked for

    @property
    def shape(self):
        return self.shape_with(self.channels)

    def shape_with(self, channels):
        if self.window["layout"] == "channels_last":
            return (*self.batch, *self.spatial, channels)
        return (*self.batch, channels, *self.spatial)


@st.composite
def window_cases(
    draw,
    min_rank=1,
    max_rank=5,
    *,
    ceil_mode=False,
    modes=False,
    names=True,
    crops=True,
    max_channels=3,
):
    """Windows that fit their input. `ceil_mode` and `modes` add those keywords to `window`."""
    rank = draw(st.integers(min_rank, max_rank))
    taps, slack = {1: (7, 40), 2: (5, 12), 3: (3, 5)}.get(rank, (2, 2))
    named = names and draw(st.integers(0, 3)) == 0
    amounts = st.integers(-2 * crops, taps)
    axes = []
    for _ in range(rank):
        k, s, d = draw(st.integers(1, taps)), draw(st.integers(1, 3)), draw(st.integers(1, 3))
        low, high = (0, 0) if named else (draw(amounts), draw(amounts))
        least = max(d * (k - 1) + 1 - low - high, 1 - min(low, 0) - min(high, 0))
        axes.append((least + draw(st.integers(0, slack)), k, s, d, (low, high)))
    spatial, kernel, stride, dilation, pads = zip(*axes)
    window = {
        "stride": stride,
        "padding": draw(st.sampled_from(PADDING_NAMES)) if named else pads,
        "dilation": dilation,
        "layout": draw(st.sampled_from(LAYOUTS)),
    }
    if ceil_mode:
        window["ceil_mode"] = draw(st.booleans())
    if modes:
        window["padding_mode"] = draw(st.sampled_from(MODES))
    batch = draw(st.sampled_from([(1,), (2,), (), (2, 1)]))
    return WindowCase(batch, draw(st.integers(1, max_channels)), spatial, kernel, window)


def small_integers(rng, shape, dtype="f8", limit=4):
    """Whole numbers so small that their sums are exact, and no tolerance can hide a mistake."""
    dtype = np.dtype(dtype)
    low, high = {"b": (0, 1), "u": (0, limit)}.get(dtype.kind, (-limit, limit))
    real, imaginary = rng.integers(low, high + 1, (2, *shape))
    return np.array(real + 1j * imaginary if dtype.kind == "c" else real, dtype)


def normal(rng, shape, dtype="f8"):
    """Standard normal floats or complex numbers."""
    real, imaginary = rng.standard_normal((2, *shape))
    return np.array(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real, dtype)


def in_form(array, form):
    """A copy of `array` with equal values, laid out in memory as one of `FORMS` says."""
    if form == "fortran":
        result = np.empty_like(array, order="F")
    elif form == "reversed":
        result = np.flip(np.empty(array.shape, array.dtype))
    elif form == "strided":
        result = np.empty((*array.shape, 2), array.dtype)[..., 1]
    elif form == "unaligned":
        result = np.ndarray(array.shape, array.dtype, np.empty(array.nbytes + 1, np.uint8), 1)
    else:
        dtype = array.dtype.newbyteorder() if form == "swapped" else array.dtype
        result = np.empty(array.shape, dtype)
    result[...] = array
    result.flags.writeable = form != "read-only"
    return result


def assert_same(got, want):
    """Equal shape, dtype and values. NaN equals NaN."""
    np.testing.assert_array_equal(got, want, strict=True)
