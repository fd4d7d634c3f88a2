"""The arithmetic type of a convolution, and its weights, bias and fill in that type."""

import math

import numpy as np

from convkit._args.dtypes import DType, NDArray
from convkit._backends.cpu.bfloat16 import widened
from convkit._backends.cpu.conv.problem import MOST_AXES
from convkit._backends.cpu.finish import write_sums, write_zeros
from convkit._backends.cpu.memory import empty
from convkit._backends.cpu.numbers import FLOAT32, FLOAT64, INT64, summing_type
from convkit._backends.specs import ConvSpec
from convkit._config import chosen_threads
from convkit._ext.core.arrange import arrange

# Whole numbers up to these sum exactly, and convert to integers in vector registers.
_EXACT = ((FLOAT32, 1 << 24), (FLOAT64, 1 << 51))
# Past this many terms, even a sum of partial sums can round too much in float32.
_LONGEST_FLOAT32_SUM = 1 << 16
_BIAS_SLACK = 64  # kernels read whole panels


def float_arithmetic(result: DType, terms: int = 1) -> DType:
    return summing_type(result) if terms <= _LONGEST_FLOAT32_SUM else FLOAT64


def largest(array: NDArray | None) -> int:
    """The largest magnitude in an integer array."""
    if array is None or not array.size:
        return 0
    return max(int(array.max()), -int(array.min()) if array.dtype.kind == "i" else 0)


def integer_arithmetic(x: NDArray, weight: float, extra: int = 0, fill: int = 0) -> DType:
    """The fastest type that is exact for sums of cells of x times factors whose magnitudes add
    up to `weight`, plus `extra`. Floats have far faster multipliers than 64-bit integers."""
    cell = 1 if x.dtype.kind == "b" else 1 << 8 * x.dtype.itemsize - (x.dtype.kind == "i")
    if max(cell, fill) * weight + extra >= _EXACT[0][1]:
        cell = largest(x)
    bound = max(cell, fill, 1) * max(weight, 1) + extra
    return next((dtype for dtype, limit in _EXACT if bound < limit), INT64)


def heaviest(w: NDArray, kept: int) -> float:
    """A bound on the sum of magnitudes over all axes of w but the first `kept`."""
    terms = math.prod(w.shape[kept:])
    if (bound := largest(w) * terms) < 1 << 16:
        return bound
    # The margin covers the rounding of this sum itself.
    return float(np.abs(w, dtype=FLOAT32).sum(tuple(range(kept, w.ndim)), FLOAT64).max()) * 1.0001


def padded_dtype(spec: ConvSpec, x: DType) -> DType:
    """The type of x once it is padded, which a complex fill makes complex."""
    return spec.dtype if spec.dtype.kind == "c" and x.kind != "c" and spec.fill.imag else x


def fill_parts(spec: ConvSpec, dtype: DType) -> NDArray:
    return np.array([spec.fill.real, spec.fill.imag]).astype(dtype)


def _copy(target: NDArray, source: NDArray) -> None:
    if source.ndim > MOST_AXES and sum(n > 1 for n in source.shape) > MOST_AXES:
        target[...] = widened(source)
    else:
        arrange(target, source, chosen_threads.get())


def weight_matrix(
    w: NDArray, lead: int, dtype: DType, x: DType, y: DType, conjugate: bool = False
) -> NDArray:
    """w, whose axes are the set, `lead` more, the filter and the terms, as (sets, filters, terms).

    A complex weight becomes the real matrix that maps the parts of x to those of y.
    """
    outer, inner = w.shape[: lead + 1], w.shape[lead + 1 :]
    if y.kind != "c":
        usable = not lead and w.strides[-1] >= 0 and w.dtype == dtype and w.flags.aligned
        if usable and w[0, 0].flags.c_contiguous:
            return w.reshape(*w.shape[:2], -1)
        matrix = empty(w.shape, dtype)
        _copy(matrix, w)
        return matrix.reshape(len(w), -1, math.prod(inner[1:]))

    x_parts = 1 + (x.kind == "c")
    matrix = np.zeros((*outer, 2, inner[0], x_parts, *inner[1:]), dtype)
    box = np.moveaxis(matrix, (lead + 1, lead + 3), (0, 1))
    for x_part in range(x_parts):
        _copy(box[x_part, x_part], w.real)
        if w.dtype.kind == "c":
            crossed = box[1 - x_part, x_part]
            _copy(crossed, w.imag)
            if x_part != conjugate:
                crossed *= -1  # np.negative misreads some strided arrays
    return matrix.reshape(len(w), -1, x_parts * math.prod(inner[1:]))


def panels(w: NDArray, panel: int) -> NDArray:
    """Weights of (sets, filters, terms), with each `panel` filters interleaved term by term.

    The result has the same axes, so that its first two steps still lead to a panel's start.
    """
    sets, filters, terms = w.shape
    whole, rest = divmod(filters, panel)
    packed = empty((sets, whole + bool(rest), terms, panel), w.dtype)
    if whole:
        source = w[:, : whole * panel].reshape(sets, whole, panel, terms)
        _copy(packed[:, :whole], source.swapaxes(2, 3))
    if rest:
        packed[:, whole] = 0
        _copy(packed[:, whole, :, :rest], w[:, whole * panel :].swapaxes(1, 2))
    return packed.reshape(sets, -1, terms)


def bias_matrix(bias: NDArray, dtype: DType, y: DType, phases: int = 1) -> NDArray:
    """A bias of (sets, filters), as (sets, filters) for the filters of `weight_matrix`."""
    sets, filters = bias.shape
    parts = 1 + (y.kind == "c")
    count = sets * phases * parts * filters
    matrix = np.zeros(count + _BIAS_SLACK, dtype)[:count].reshape(sets, phases, parts, filters)
    matrix[:, :, 0] = widened(bias).real[:, None]
    if bias.dtype.kind == "c":
        matrix[:, :, 1] = bias.imag[:, None]
    return matrix.reshape(sets, -1)


def write_bias(spec: ConvSpec, y: NDArray, bias: NDArray | None) -> None:
    """Make y the result of sums that have no terms."""
    if bias is None:
        write_zeros(y)
    elif spec.channels_last:
        write_sums(y, np.moveaxis(widened(bias), 0, -1))
    else:
        shape = bias.shape + (1,) * (spec.geometry.ndim + 1 - bias.ndim)
        write_sums(y, widened(bias).reshape(shape))
