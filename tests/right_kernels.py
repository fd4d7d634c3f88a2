"""Kernels that share no code with convkit, and are right, each in its own order of summing."""

import functools
import math

import numpy as np
import scipy.signal


def windows(x, kernel, *, stride, padding, dilation, fill=0):
    """(batch, channels, *windows, *kernel)."""
    x = np.pad(x, ((0, 0), (0, 0), *padding), constant_values=fill)
    spans = [d * (k - 1) + 1 for k, d in zip(kernel, dilation)]
    view = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(range(2, x.ndim)))
    return view[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]


def plain_conv(x, w, *, stride, padding, dilation):
    """It takes only the keywords that `check` always passes."""
    cells = windows(x, w.shape[2:], stride=stride, padding=padding, dilation=dilation)
    y = np.tensordot(cells, w, ((1, *range(x.ndim, cells.ndim)), (1, *range(2, x.ndim))))
    return np.moveaxis(y, -1, 1)


def terms(x, w, **window):
    """Every product of a convolution: (batch, filters, *windows, terms)."""
    cells = np.moveaxis(windows(x, w.shape[2:], **window), 1, x.ndim - 1)
    cells = cells.reshape(len(x), 1, *cells.shape[1 : x.ndim - 1], -1)
    return cells * w.reshape(len(w), *[1] * (x.ndim - 2), -1)


@np.errstate(invalid="ignore")
def backwards(x, w, **window):
    """One running sum, from the last term to the first. float16 runs in float32."""
    wide = np.result_type(x, np.float32)
    products = terms(x.astype(wide), w.astype(wide), **window)
    return products[..., ::-1].cumsum(axis=-1)[..., -1].astype(x.dtype)


def negatives_first(x, w, **window):
    """The order whose partial sums are the largest."""
    return np.sort(terms(x, w, **window)).cumsum(axis=-1)[..., -1]


def in_int32(x, w, **window):
    return plain_conv(x.astype(np.int32), w.astype(np.int32), **window)


def in_64_bits(x, w, **window):
    wide = f"{x.dtype.kind}8"
    return plain_conv(x.astype(wide), w.astype(wide), **window)


def by_transform(x, kernel, *, stride, padding, dilation):
    spread = np.zeros([d * (k - 1) + 1 for k, d in zip(kernel.shape, dilation)], kernel.dtype)
    spread[tuple(slice(None, None, d) for d in dilation)] = kernel
    y = scipy.signal.fftconvolve(np.pad(x, padding), spread, "valid")
    return y[tuple(slice(None, None, s) for s in stride)]


def by_winograd(x, w, *, padding, **window):
    """F(4×4, 3×3) in float32, by interpolation at 0, ±1, ±1/2 and infinity."""

    def powers(count):
        finite = np.vander([0, 1, -1, 0.5, -0.5], count, increasing=True)
        return np.vstack([finite, np.eye(count)[-1]])

    a, g, b = (m.astype(x.dtype) for m in (powers(4).T, powers(3), np.linalg.inv(powers(6)).T))
    height, width = (n + sum(pads) - 2 for n, pads in zip(x.shape[2:], padding))
    whole = [(low, high + -n % 4) for n, (low, high) in zip((height, width), padding)]
    tiles = windows(x, (6, 6), stride=(4, 4), padding=whole, dilation=(1, 1))
    y = a @ np.einsum("ncyxij,ocij->noyxij", b @ tiles @ b.T, g @ w @ g.T) @ a.T
    return y.swapaxes(3, 4).reshape(*y.shape[:2], 4 * y.shape[2], -1)[..., :height, :width]


def pooled(x, kernel_size, fill, **window):
    """The cells of each window: (taps, batch, channels, *windows)."""
    cells = windows(x, kernel_size, fill=fill, **window)
    return np.moveaxis(cells.reshape(*cells.shape[: x.ndim], math.prod(kernel_size)), -1, 0)


def maximum(x, kernel_size, **window):
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return functools.reduce(np.maximum, pooled(x, kernel_size, lowest, **window))


@np.errstate(invalid="ignore")
def mean_by_reciprocal(x, kernel_size, **window):
    x = x.astype(np.result_type(x, np.float32 if x.dtype.kind == "f" else np.float64))
    shares = 1 / pooled(np.ones_like(x), kernel_size, 0, **window).sum(axis=0)
    return sum(cells * shares for cells in pooled(x, kernel_size, 0, **window))


@np.errstate(invalid="ignore")
def running_variance(x, kernel_size, **window):
    """Welford's method, in the type of `x`."""
    count = mean = squares = x.dtype.type(0)
    inside = pooled(np.ones_like(x), kernel_size, 0, **window)
    for cells, counts in zip(pooled(x, kernel_size, 0, **window), inside):
        count, step = count + counts, np.where(counts, cells - mean, 0)
        mean = mean + step / np.maximum(count, 1)
        squares = squares + step * (cells - mean)
    return squares / count


def saturated_in_float32(x, kernel, *, saturate, **window):
    """Fractional weights meet bytes in float32, as they do in image libraries."""
    wide = np.float32 if kernel.dtype.kind == "f" else np.int64
    y = plain_conv(x[None, None].astype(wide), kernel[None, None].astype(wide), **window)[0, 0]
    return np.clip(np.rint(y), 0, 255).astype(np.uint8)


THREE_BY_THREE = {"kernel_size": (3, 3), "stride": 1, "dilation": 1}
FLOATS, HARD = ["float32", "float64"], ["nan", "extremes", "views"]
# The function, the kernel, and what `check` may try on it.
RIGHT = [
    ("conv", plain_conv, {"ranks": (1, 2, 3, 4), "dtypes": [*FLOATS, "int64", "complex64"]}),
    ("conv", backwards, {"dtypes": [*FLOATS, "float16"], "options": HARD}),
    ("conv", negatives_first, {}),
    ("conv", in_int32, {"dtypes": ["int8", "uint8", "int16"]}),
    ("conv", in_64_bits, {"dtypes": ["int16", "uint32", "int64"], "options": ["extremes"]}),
    ("conv", by_winograd, {"fixed": THREE_BY_THREE}),
    ("convolve", by_transform, {"dtypes": [*FLOATS, "complex64"]}),
    (
        "max_pool",
        maximum,
        {"dtypes": ["float16", "int8", "uint64"], "options": HARD},
    ),
    (
        "avg_pool",
        mean_by_reciprocal,
        {"dtypes": [*FLOATS, "int64"], "options": HARD},
    ),
    ("var_pool", running_variance, {"dtypes": FLOATS, "options": ["nan"]}),
    ("correlate", saturated_in_float32, {"dtypes": ["uint8"], "fixed": {"saturate": True}}),
]
