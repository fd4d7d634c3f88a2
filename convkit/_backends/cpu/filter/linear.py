"""`correlate` and `correlate_separable`: the arithmetic type, and the cheapest method.

Where direct sums win, the kernels of `conv` make them if they have the call's options, since they
skip the windows that a stride skips. The portable code takes what is too rare for a program:
windows that span mostly padding or gaps, and saturated sums past 63 bits.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from convkit._args.dtypes import BFLOAT16, DType, NDArray, real_dtype
from convkit._backends.cpu import machine
from convkit._backends.cpu.bfloat16 import on_copies, widened
from convkit._backends.cpu.conv import operands
from convkit._backends.cpu.conv.forward import conv, flipped
from convkit._backends.cpu.filter import weights as forms
from convkit._backends.cpu.filter.axes import few_axes, is_sparse, lay_out, result_count
from convkit._backends.cpu.filter.fourier import Fourier
from convkit._backends.cpu.filter.sharing import frozen, shared_plan
from convkit._backends.cpu.filter.weighted import Direct, Linear, Method, Separable
from convkit._backends.cpu.filter.weights import Weights
from convkit._backends.cpu.finish import write_zeros
from convkit._backends.cpu.memory import dense_steps, empty
from convkit._backends.cpu.numbers import FLOAT32, FLOAT64, INT64
from convkit._backends.operations import CORRELATE, CORRELATE_SEPARABLE
from convkit._backends.portable.library import NumpyLibrary
from convkit._backends.protocol import run_portable
from convkit._backends.specs import FilterSpec
from convkit._config import chosen_threads
from convkit._ext.core.cache import Cache

# Saturated sums up to this size keep their fractions well enough in float32.
_FRACTIONS_IN_FLOAT32 = 1 << 20
# A call of fewer products is summed directly, without a look at its kernel.
_FEW_PRODUCTS = 1 << 20
_FEW_TAPS = 12  # the same, for the products of a window
_KEPT_BYTES = 32 << 10  # Smaller kernels are recognised by their bytes.
_known = Cache(128)
_portable = functools.partial(run_portable, NumpyLibrary, CORRELATE)
_portable_separable = functools.partial(run_portable, NumpyLibrary, CORRELATE_SEPARABLE)


def _remembered(
    make: Callable[..., list[Weights]], arrays: Sequence[NDArray | None], *options: bool
) -> list[Weights]:
    if sum(array.nbytes for array in arrays if array is not None) > _KEPT_BYTES:
        return make(arrays, *options)
    key = (options, *map(frozen, arrays))
    return _known.get(key) or _known.put(
        key, make([a if a is None else a.copy() for a in arrays], *options)
    )


def _arithmetic(
    spec: FilterSpec, x: NDArray, weights: Weights, fill: NDArray | int
) -> DType | None:
    """None if a saturated sum could pass 63 bits."""
    if spec.fill.dtype.kind in "iu":
        dtype = operands.integer_arithmetic(x, weights.total, fill=abs(int(fill)))
        if dtype != INT64 or not spec.saturate:
            return dtype
        wraps = max(operands.largest(x), abs(int(fill)), 1) * weights.total >= 2**63
        return None if wraps else dtype
    if not spec.saturate:
        direct = not weights.terms and (spec.algorithm == "direct" or not weights.finite)
        return operands.float_arithmetic(spec.fill.dtype, weights.kernel.size if direct else 1)
    if _is_wide(spec) or x.itemsize > (4 if x.dtype.kind == "f" else 2):
        return FLOAT64
    largest = max(
        abs(float(fill)), 1 << 8 * (spec.dtype if x.dtype.kind == "f" else x.dtype).itemsize
    )
    return FLOAT32 if largest * weights.total <= _FRACTIONS_IN_FLOAT32 else FLOAT64


def _choose(spec: FilterSpec, problem: Linear, weights: Weights, by_conv: bool) -> Method | None:
    """None if `conv`, which may serve if `by_conv`, or else the portable code should."""
    if is_sparse(problem.axes):
        return None
    sliding, named = any(a.taps > 1 for a in problem.axes), spec.algorithm
    if spec.norm:
        return Separable(problem, weights) if sliding else None
    methods: list[Method] = [Separable(problem, weights)] if weights.terms and sliding else []
    if not methods or (named == "auto" and by_conv):
        direct = Direct(problem, weights)
        # `conv` would run its vectors along a few interleaved channels, and folds no window.
        suits = problem.axes[-1].taps > 1 or problem.axes[-1].size > 16
        if by_conv and suits and not any(a.fold for a in problem.axes):
            direct.cycles, direct.by_conv = direct.window_cycles * result_count(problem.axes), True
        methods.append(direct)
    best = min(methods, key=lambda method: method.cycles)
    least = 25 * result_count(problem.axes) + machine.current.task_cycles
    if sliding and weights.finite and (named == "fft" or (named == "auto" and best.cycles > least)):
        fourier = Fourier(problem, weights, guarded=named == "auto")
        if named == "fft" or fourier.cycles < best.cycles:
            return fourier
    return None if best.by_conv else best


def _may_hold_infinity(x: NDArray) -> bool:
    if x.dtype == BFLOAT16:  # By the bits of each sign, which cannot tell it from a NaN.
        return bool(x.view(np.int16).max() >= 0x7F80 or x.view(np.uint16).max() >= 0xFF80)
    ends = (np.fmin, np.fmax) if x.dtype.kind == "f" else ()
    return any(np.isinf(end.reduce(x, axis=None)) for end in ends)


def _may_fold(spec: FilterSpec, x: NDArray, weights: Weights, fill: NDArray) -> bool:
    """Weights may be added up before they meet their cell, unless that could lose a NaN: that of
    an infinity under two signs, or of a cell whose weights cancel and so leave the window."""
    if all(a.kernel < 2 * a.size for a in spec.geometry._axes) or weights.sparse:
        return False
    if weights.positive or not weights.finite:
        return weights.finite
    return not (np.isinf(fill) or _may_hold_infinity(x))


def _method(
    spec: FilterSpec, x: NDArray, weights: Weights, fill: NDArray, by_conv: bool
) -> Method | None:
    """For a real x. Its result is the call's, or one part of that."""
    dtype = _arithmetic(spec, x, weights, fill if "constant" in spec.modes else 0)
    if dtype is None:
        return None
    folds = _may_fold(spec, x, weights, fill)

    def choose() -> Method | None:
        axes = lay_out(spec, spec.modes, x.strides, dense_steps(spec.shape, spec.dtype.itemsize))
        axes = [axis.folded() for axis in axes] if folds else axes
        value = fill if "constant" in spec.modes else np.zeros_like(fill)
        y = real_dtype(spec.dtype)
        problem = Linear(axes, x.dtype, dtype, y, value, spec.saturate, spec.norm)
        return _choose(spec, problem, weights, by_conv)

    return shared_plan(
        spec, (x.strides, x.dtype, dtype, fill.tobytes(), weights.structure, by_conv, folds), choose
    )


def _run(method: Method, x: NDArray, y: NDArray, weights: Weights) -> NDArray:
    if weights.sparse and not weights.total:
        write_zeros(y)
    else:
        method.run(x, y, weights, chosen_threads.get())
    return y


def _by_parts(
    spec: FilterSpec, x: NDArray, weights: list[Weights], by_conv: bool, out: NDArray | None
) -> NDArray | None:
    """A complex sum from real ones. If both operands are complex, that takes a temporary result."""
    parts = [(x.real, spec.fill.real)]
    if x.dtype.kind == "c" or spec.fill.imag:
        zeros = np.broadcast_to(np.zeros((), x.dtype), x.shape)
        parts.append((x.imag if x.dtype.kind == "c" else zeros, spec.fill.imag))
    jobs = [
        (method, cells, w, i + j)
        for i, (cells, fill) in enumerate(parts)
        for j, w in enumerate(weights)
        if (method := _method(spec, cells, w, fill, by_conv))
    ]
    if len(jobs) < len(parts) * len(weights):
        return None
    y = empty(spec.shape, spec.dtype) if out is None else out
    more = empty(spec.shape, spec.dtype) if len(jobs) == 4 else y
    for target, (method, cells, w, turns) in zip((y, y, more, more), jobs):
        _run(method, cells, target.imag if turns == 1 else target.real, w)
    if more is not y:
        with np.errstate(all="ignore"):
            y.real -= more.real
            y.imag += more.imag
    elif len(jobs) == 1:
        y.imag = 0
    return y


def _filter(
    spec: FilterSpec, x: NDArray, weights: list[Weights], by_conv: bool, out: NDArray | None
) -> NDArray | None:
    """None, with nothing written, if no program is to serve the call."""
    if not x.size:
        return None
    x = few_axes(x)
    if spec.dtype.kind == "c":
        return None if spec.norm else _by_parts(spec, x, weights, by_conv, out)
    method = _method(spec, x, weights[0], spec.fill, by_conv)
    if method is None:
        return None
    return _run(method, x, empty(spec.shape, spec.dtype) if out is None else out, weights[0])


def _is_wide(spec: FilterSpec) -> bool:
    """Whether the result has more digits than float32."""
    return spec.dtype.itemsize > 2 if spec.saturate else real_dtype(spec.dtype).itemsize == 8


def correlate(spec: FilterSpec, x: NDArray, w: NDArray, out: NDArray | None = None) -> NDArray:
    layer, named = spec.as_conv(), spec.algorithm
    few = named == "direct" or w.size <= _FEW_TAPS or w.size * math.prod(spec.shape) < _FEW_PRODUCTS
    forced = machine.current.method
    few = (forced != "programs" if forced else few) and named in ("auto", "direct")
    interleaved = spec.geometry.kernel_size[-1] == 1 and x.size > _FEW_PRODUCTS // _FEW_TAPS
    if not (layer and few) or interleaved:
        factor = named == "separable" or (named == "auto" and not few)
        w = widened(w)
        kernel, integers = flipped(w, w.ndim) if spec.flip else w, spec.fill.dtype.kind in "iu"
        if factor and named == "auto" and w.dtype.kind in "fc" and _is_wide(spec):
            # The product must match to the result's rounding, and not just to the kernel's.
            kernel = kernel.astype(np.result_type(w, FLOAT64), copy=False)
        weights = _remembered(forms.of_kernel, [kernel], integers, spec.sparse, factor)
        if (y := _filter(spec, x, weights, layer is not None, out)) is not None:
            return y
    if layer:
        return conv(layer, x, w[None, None], None, None, None, out)
    return on_copies(_portable, spec, x, w, out=out)


def correlate_separable(
    spec: FilterSpec, x: NDArray, *kernels: NDArray | None, out: NDArray | None = None
) -> NDArray:
    rows = [None if kernel is None else widened(kernel) for kernel in kernels]
    weights = _remembered(forms.of_rows, rows, spec.fill.dtype.kind in "iu")
    y = _filter(spec, x, weights, False, out)
    if y is None:
        return on_copies(_portable_separable, spec, x, *kernels, out=out)
    return y
