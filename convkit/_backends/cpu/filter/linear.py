"""`correlate` and `correlate_separable`: the arithmetic type, and the cheapest method.

Where direct sums win, the kernels of `conv` make them if they have the call's options, since they
skip the windows that a stride skips. The portable code takes what is too rare for a program:
windows that span mostly padding or gaps, and saturated sums past 63 bits.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from convkit._args.dtypes import DType, NDArray
from convkit._backends.cpu import machine
from convkit._backends.cpu.conv import operands
from convkit._backends.cpu.conv.forward import conv, flipped
from convkit._backends.cpu.filter import weights as forms
from convkit._backends.cpu.filter.axes import few_axes, is_sparse, lay_out, result_count
from convkit._backends.cpu.filter.fourier import Fourier
from convkit._backends.cpu.filter.weighted import Direct, Linear, Method, Separable
from convkit._backends.cpu.filter.weights import Weights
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


def _remembered(
    arrays: Sequence[NDArray | None], options: object, make: Callable[..., list[Weights]]
) -> list[Weights]:
    given = [array for array in arrays if array is not None]
    if sum(array.nbytes for array in given) > _KEPT_BYTES:
        return make(*arrays)
    key = (options, *(a if a is None else (a.dtype, a.shape, a.tobytes()) for a in arrays))
    return _known.get(key) or _known.put(key, make(*(a if a is None else a.copy() for a in arrays)))


def _arithmetic(spec: FilterSpec, x: NDArray, weights: Weights, fill: NDArray) -> DType | None:
    """None if a saturated sum could pass 63 bits."""
    if spec.fill.dtype.kind in "iu":
        dtype = operands.integer_arithmetic(x, weights.total, fill=abs(int(fill)))
        wraps = (
            dtype == INT64 and max(operands.largest(x), abs(int(fill)), 1) * weights.total >= 2**63
        )
        return None if wraps and spec.saturate else dtype
    if not spec.saturate:
        sizes = spec.geometry.kernel_size
        direct = math.prod(sizes) if spec.algorithm == "direct" and not weights.terms else 1
        return operands.float_arithmetic(spec.fill.dtype, direct)
    if spec.dtype.itemsize > 2 or x.itemsize > (4 if x.dtype.kind == "f" else 2):
        return FLOAT64
    largest = max(
        abs(float(fill)), 1 << 8 * (spec.dtype if x.dtype.kind == "f" else x.dtype).itemsize
    )
    return FLOAT32 if largest * weights.total <= _FRACTIONS_IN_FLOAT32 else FLOAT64


def _choose(spec: FilterSpec, problem: Linear, weights: Weights, by_conv: bool) -> Method | None:
    """None if `conv`, which may serve if `by_conv`, or else the portable code should."""
    if is_sparse(problem.axes, 8, machine.current.scratch):
        return None
    sliding, named = any(a.taps > 1 for a in problem.axes), spec.algorithm
    if spec.norm:
        return Separable(problem, weights) if sliding else None
    methods: list[Method] = [Separable(problem, weights)] if weights.terms and sliding else []
    if not methods or (named == "auto" and by_conv):
        direct = Direct(problem, weights)
        # `conv` would run its vectors along a few interleaved channels.
        if by_conv and (problem.axes[-1].taps > 1 or problem.axes[-1].size > 16):
            direct.cycles, direct.by_conv = direct.window_cycles * result_count(problem.axes), True
        methods.append(direct)
    best = min(methods, key=lambda method: method.cycles)
    least = 25 * result_count(problem.axes) + machine.current.task_cycles
    if sliding and weights.finite and (named == "fft" or (named == "auto" and best.cycles > least)):
        fourier = Fourier(problem, weights, guarded=named == "auto")
        if named == "fft" or fourier.cycles < best.cycles:
            return fourier
    return None if best.by_conv else best


def _method(
    spec: FilterSpec, x: NDArray, y: DType, weights: Weights, fill: NDArray, by_conv: bool
) -> Method | None:
    fill = fill if "constant" in spec.modes else np.zeros_like(fill)
    dtype = _arithmetic(spec, x, weights, fill)
    key = (x.strides, x.dtype, dtype, fill.tobytes(), weights.structure, by_conv)
    method = spec.plans.get(key)
    if method is None and dtype is not None:
        axes = lay_out(spec, spec.modes, x.strides, dense_steps(spec.shape, spec.dtype.itemsize))
        problem = Linear(axes, x.dtype, dtype, y, fill, spec.saturate, spec.norm)
        method = spec.plans.put(key, _choose(spec, problem, weights, by_conv) or False)
    return method or None


def _filter(
    spec: FilterSpec, x: NDArray, weights: list[Weights], by_conv: bool, out: NDArray | None
) -> NDArray | None:
    """None, with nothing written, if no program is to serve the call.

    A complex sum is made of real ones, and those that meet in a part need a temporary result.
    """
    if not x.size or (spec.norm and spec.dtype.kind == "c"):
        return None
    x = few_axes(x)
    parts = [(x, spec.fill)]
    if spec.dtype.kind == "c":
        parts = [(x.real, spec.fill.real)]
        if x.dtype.kind == "c" or spec.fill.imag:
            zeros = np.broadcast_to(np.zeros((), x.dtype), x.shape)
            parts.append((x.imag if x.dtype.kind == "c" else zeros, spec.fill.imag))
    real = np.empty(0, spec.dtype).real.dtype
    jobs = [
        (i + j, cells, w, _method(spec, cells, real, w, fill, by_conv))
        for i, (cells, fill) in enumerate(parts)
        for j, w in enumerate(weights)
    ]
    if any(job[-1] is None for job in jobs):
        return None
    y = empty(spec.shape, spec.dtype) if out is None else out
    more = empty(spec.shape, spec.dtype) if len(jobs) == 4 else y
    for number, (turns, cells, w, method) in enumerate(jobs):
        target = more if number > 1 else y
        target = target.imag if turns == 1 else target.real
        if w.sparse and not w.total:
            target[...] = 0
        elif method:
            method.run(cells, target, w, chosen_threads.get())
    if more is not y:
        with np.errstate(all="ignore"):
            y.real -= more.real
            y.imag += more.imag
    elif len(jobs) == 1 and spec.dtype.kind == "c":
        y.imag = 0
    return y


def correlate(spec: FilterSpec, x: NDArray, w: NDArray, out: NDArray | None = None) -> NDArray:
    layer, named = spec.as_conv(), spec.algorithm
    few = named == "direct" or w.size <= _FEW_TAPS or w.size * math.prod(spec.shape) < _FEW_PRODUCTS
    forced = machine.current.method
    few = (forced != "programs" if forced else few) and named in ("auto", "direct")
    interleaved = spec.geometry.kernel_size[-1] == 1 and x.size > _FEW_PRODUCTS // _FEW_TAPS
    if not (layer and few) or interleaved:
        factor = named == "separable" or (named == "auto" and not few)
        weights = _remembered(
            [flipped(w, w.ndim) if spec.flip else w],
            (spec.sparse, factor),
            lambda kernel: forms.of_kernel(kernel, spec.sparse, factor),
        )
        if (y := _filter(spec, x, weights, layer is not None, out)) is not None:
            return y
    if layer:
        return conv(layer, x, w[None, None], None, None, out)
    return run_portable(NumpyLibrary, CORRELATE, spec, x, w, out=out)


def _of_rows(*kernels: NDArray | None) -> list[Weights]:
    count = max(len(kernel) for kernel in kernels if kernel is not None)
    one = np.ones(1, bool)
    return forms.of_terms([[one if k is None else k[t] for k in kernels] for t in range(count)])


def correlate_separable(
    spec: FilterSpec, x: NDArray, *kernels: NDArray | None, out: NDArray | None = None
) -> NDArray:
    y = _filter(spec, x, _remembered(kernels, None, _of_rows), False, out)
    if y is None:
        return run_portable(NumpyLibrary, CORRELATE_SEPARABLE, spec, x, *kernels, out=out)
    return y
