"""`correlate` and `correlate_separable`: the type of their sums, and the choice of kernels."""

import math
from collections.abc import Sequence

import numpy as np

from convkit._args.basic import Array
from convkit._args.dtypes import DType, NDArray
from convkit._args.factors import outer_factors
from convkit._backends.cuda import footprints, images, lines, plan
from convkit._backends.cuda.convolution import conv
from convkit._backends.cuda.device import empty
from convkit._backends.cuda.gather import aligned
from convkit._backends.cuda.launch import WARP, Launch, blocks_for, remembered
from convkit._backends.cuda.plan import View
from convkit._backends.cuda.reduction import EXACT, largest_magnitude, of_filter
from convkit._backends.specs import FilterSpec
from convkit._ext.core.cache import Memo

_FLOAT32, _FLOAT64, _INT64 = map(np.dtype, (np.float32, np.float64, np.int64))
# Rounded sums may be taken in float32 while their terms add up to at most this many times the range
# of a result of 8 or 16 bits.
_MOST_GAIN = 16
_MOST_EXPONENT = 80  # of a line's gain, which leaves float32 room for its small weights
_PASS_TAPS = 24  # a pass over an array takes about as long as this many more taps


def _gain(weights: Array) -> float:
    """A bound on the sum of the weights' magnitudes. It is NaN or infinite if they may be."""
    if type(weights) is np.ndarray:
        with np.errstate(over="ignore"):
            return float(np.abs(weights.astype(np.result_type(weights, _FLOAT64))).sum())
    return largest_magnitude(weights.dtype) * weights.size


def _sum_type(spec: FilterSpec, x: DType, kernels: Sequence[Array]) -> DType:
    if not spec.saturate:
        return plan.working_type(spec.dtype)
    gain = math.prod(max(_gain(kernel), 1) for kernel in kernels if kernel is not None)
    bound = gain * max(abs(float(spec.fill)), largest_magnitude(x))
    if spec.fill.dtype.kind in "iu" and not spec.norm:
        return _FLOAT32 if bound < 2**24 else _INT64 if bound < 2**62 else EXACT
    short = max(x.itemsize, spec.dtype.itemsize) <= 2
    return _FLOAT32 if short and bound <= _MOST_GAIN * 256**spec.dtype.itemsize else _FLOAT64


def _weight_type(cell: DType, weights: Array) -> DType:
    return weights.dtype.newbyteorder("=") if cell == EXACT else cell


def _loadable(weights: Array) -> Array:
    return weights if type(weights) is np.ndarray else aligned(weights)


@remembered
def _passes(
    spec: FilterSpec, x: View, cell: DType, weights: tuple[DType | None, ...], whole: bool
) -> lines.Passes:
    """Unless they are the `whole` filter, these leave sums of type `cell`."""
    how = of_filter(spec, cell)
    how = how if whole else how._replace(result=cell, saturate=False)
    return lines.passes(spec, how, x, spec.modes, weights)


@remembered
def _join(spec: FilterSpec, cell: DType, terms: int) -> Launch:
    cells = math.prod(spec.shape)
    return Launch(
        "terms",
        (terms, cells),
        blocks=blocks_for(cells),
        reach=terms * cells,
        NORM=spec.norm,
        SATURATE=spec.saturate,
        Cell=cell,
        Out=spec.dtype,
    )


@Memo
def _balanced(*rows: NDArray) -> list[NDArray]:
    """Lines with the same outer product, of which only the last can enlarge or diminish sums much.

    So no pass overflows unless the result does. The factors are powers of two. If the last line
    could not hold all the gain in float32, the lines share it equally.
    """
    gains = [_gain(row) for row in rows]
    own = [math.frexp(gain * (1 - 1e-6))[1] if math.isfinite(gain) else 0 for gain in gains]
    each = 0 if abs(sum(own)) < _MOST_EXPONENT else sum(own) // len(own)
    wanted = [*[each] * (len(own) - 1), sum(own) - each * (len(own) - 1)]
    with np.errstate(all="ignore"):
        factors = np.ldexp(1.0, np.subtract(wanted, own))
        return [row * factor if factor != 1 else row for row, factor in zip(rows, factors)]


def _separable(spec: FilterSpec, x: Array, kernels: Sequence[Array], cell: DType, y: Array) -> None:
    x, view = images.operand(spec, x)
    types = tuple(None if k is None else _weight_type(cell, k) for k in kernels)
    terms = max(k.shape[0] for k in kernels if k is not None)
    whole = terms == 1 and not spec.norm
    passes = _passes(spec, view, cell, types, whole)
    stack = [y] if whole else empty((terms, y.size * cell.itemsize), np.dtype(np.uint8))
    order = slice(None, None, -1 if spec.flip else 1)
    for term in range(terms):
        rows = [_loadable(kernels[axis])[term, order] for axis in passes.axes]
        if len(rows) > 1 and cell.kind in "fc" and all(type(row) is np.ndarray for row in rows):
            rows = _balanced(*rows)
        passes(x, stack[term], rows)
    if not whole:
        _join(spec, cell, terms)(stack, y)


def correlate_separable(spec: FilterSpec, x: Array, *kernels: Array, out: Array = None) -> Array:
    y = empty(spec.shape, spec.dtype, out)
    if y.size:
        _separable(spec, x, kernels, _sum_type(spec, x.dtype, kernels), y)
    return y


def _rows(spec: FilterSpec, factors: Sequence[Array]) -> list[Array]:
    """`factors` as separable operands, without those that do nothing."""
    rows = [line[None] for line in factors]
    idle = [
        plan.is_idle(a) and type(row) is np.ndarray and row[0, 0] == 1
        for a, row in zip(spec.geometry._axes, rows)
    ]
    return rows if all(idle) else [None if unused else row for unused, row in zip(idle, rows)]


_outer_factors = Memo(outer_factors)


def _as_passes(spec: FilterSpec, w: Array) -> list[Array] | None:
    """The kernel as separable operands, if that is quicker and needs no wait for its values."""
    sides = [n for n in w.shape if n > 1]
    if len(sides) < 2:
        along = w.shape.index(w.size)
        line, one = (
            w[tuple(slice(None) if a == along else 0 for a in range(w.ndim))],
            np.ones(1, "?"),
        )
        return _rows(spec, [line if axis == along else one for axis in range(w.ndim)])
    quicker = sum(sides) + _PASS_TAPS * (len(sides) - 1) < w.size
    if not quicker or type(w) is not np.ndarray or spec.algorithm not in ("auto", "separable"):
        return None
    factors = _outer_factors(w)
    return factors and _rows(spec, factors)


@remembered
def _runs(
    spec: FilterSpec, x: View, cell: DType, weight: DType, bits: bytes | None
) -> footprints.Runs:
    """`bits` mark the taps that count, unless all do."""
    size, chosen = spec.geometry.kernel_size, None
    if bits is not None:
        chosen = np.unpackbits(np.frombuffer(bits, np.uint8), count=math.prod(size)).astype(bool)
    weights = View.dense(weight, size)
    weights = weights.flipped(0) if spec.flip else weights
    return footprints.runs(spec, of_filter(spec, cell), x, spec.modes, chosen, weights)


def _nonzero(spec: FilterSpec, w: Array) -> NDArray | None:
    """The taps of a sparse kernel that count, unless all do or a zero weight changes nothing."""
    if not spec.sparse or not (type(w) is np.ndarray or spec.fill.dtype.kind in "fc"):
        return None
    chosen = (w if type(w) is np.ndarray else w.get()) != 0  # `get` waits for the stream
    return None if chosen.all() else np.flip(chosen) if spec.flip else chosen


def correlate(spec: FilterSpec, x: Array, w: Array, out: Array = None) -> Array:
    layer, w, size = spec.as_conv(), _loadable(w), spec.geometry.kernel_size
    if layer and math.prod(spec.shape) < plan.FEW_RESULTS:  # it can split a long sum
        return conv(layer, x, w[None, None], None, None, None, out)
    y = empty(spec.shape, spec.dtype, out)
    if not y.size:
        return y
    chosen = _nonzero(spec, w)
    if chosen is None and (kernels := _as_passes(spec, w)):
        _separable(spec, x, kernels, _sum_type(spec, x.dtype, kernels), y)
    elif layer and size[-1] > 1 and max(size) <= WARP:  # tiles of the last two axes suit it
        conv(layer, x, w[None, None], None, None, None, y)
    else:
        x, view = images.operand(spec, x)
        cell = _sum_type(spec, x.dtype, [w])
        bits = None if chosen is None else np.packbits(chosen).tobytes()
        _runs(spec, view, cell, _weight_type(cell, w), bits)(x, y, w)
    return y
