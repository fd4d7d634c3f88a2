"""`correlate` and `correlate_separable`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convkit._args.basic import Array
from convkit._args.dtypes import NDArray
from convkit._backends.portable import bins, cells, saturation, windows
from convkit._backends.portable.convolution import FUSED_TAPS, product
from convkit._backends.portable.library import Library, NumpyLibrary
from convkit._backends.portable.windows import Slide
from convkit._backends.specs import FilterSpec

# While the terms' magnitudes add up to less, a float64 sum is close enough for `settled`.
_LARGEST_ESTIMATED = 2**100


def _weighted(
    lib: Library, x: Array, w: Array, slides: Sequence[Slide], sparse: bool = False
) -> Array:
    """The sum of each window of an extended `x`, times `w`."""
    xp, taps = lib.xp, math.prod(windows.taps_shape(slides))
    batch, output = x.shape[: -len(slides)], tuple(slide.windows for slide in slides)
    size = cells.taps_per_subkernel(taps, math.prod(batch) * math.prod(output), lib.traces)

    def term(subkernel: Sequence[Slide]) -> Array:
        count = math.prod(windows.taps_shape(subkernel))
        weights = xp.reshape(windows.taps_of(w, subkernel), (1,) if count == 1 else (count, 1))
        shape = (*batch, *output) if count == 1 else (math.prod(batch), count, math.prod(output))
        columns = xp.reshape(windows.unfold(lib, x, subkernel), shape)
        if sparse:  # Finite cells stay, so that a zero weight has its gradient.
            kept = (weights != 0) | xp.isfinite(columns)
            columns = xp.where(kept, columns, lib.zeros((), x.dtype))
        if count == 1:
            return weights * columns
        return xp.reshape(product(lib, xp.matrix_transpose(weights), columns), (*batch, *output))

    return cells.sum_all(map(term, windows.subkernels(slides, size if taps > FUSED_TAPS else 1)))


def _extended(lib: Library, spec: FilterSpec, x: Array, dtype: Any) -> Array:
    return windows.extend(lib, lib.cast(x, dtype), spec.geometry, spec.modes, spec.fill)


def _magnitude(array: NDArray) -> int:
    return max(int(array.max(initial=0)), -int(array.min(initial=0)))


def _finished(
    lib: Library, spec: FilterSpec, sums: Callable[[Any], Array], x: Array, weights: Sequence[Array]
) -> Array:
    """The result, from a function that gives the sums in any of the library's types."""
    if not spec.saturate:
        return lib.finish(sums(lib.working(spec.fill.dtype)), spec.dtype)
    floats = lib.dtype(np.dtype(np.float64))
    if spec.fill.dtype.kind == "f" or spec.norm:
        return saturation.rounded(lib, sums(floats), spec.dtype)
    if isinstance(lib, NumpyLibrary):
        gain = math.prod(_magnitude(w) * w.size for w in weights if w is not None)
        if gain * max(_magnitude(x), _magnitude(spec.fill)) > _LARGEST_ESTIMATED:
            limits = np.iinfo(spec.dtype)
            return sums(np.dtype(object)).clip(limits.min, limits.max).astype(spec.dtype)
    return saturation.settled(lib, sums(lib.index), sums(floats), spec.dtype)


def correlate(lib: Library, spec: FilterSpec, x: Array, w: Array) -> Array:
    def sums(dtype: Any) -> Array:
        weights = lib.cast(w, dtype)
        weights = lib.xp.flip(weights, axis=tuple(range(w.ndim))) if spec.flip else weights
        sparse = spec.sparse and spec.fill.dtype.kind in "fc"
        slides = windows.slides(spec.geometry)
        return _weighted(lib, _extended(lib, spec, x, dtype), weights, slides, sparse)

    return _finished(lib, spec, sums, x, [w])


def _outer(lib: Library, spec: FilterSpec, x: Array, lines: Sequence[Array]) -> Array:
    """An extended `x` under the outer product of `lines`, an axis at a time."""
    for axis, (slide, line) in enumerate(zip(windows.slides(spec.geometry), lines), -len(lines)):
        if line is None:
            x = cells.cut(x, axis, 0, slide.windows, slide.stride)
            continue
        later = [Slide(range(1), 1, 1, n, n) for n in x.shape[axis:][1:]]
        line = lib.xp.flip(line, axis=(0,)) if spec.flip else line
        x = _weighted(lib, x, lib.xp.reshape(line, (-1, *[1] * len(later))), [slide, *later])
    return x


def _root_of_squares(lib: Library, terms: list[Array]) -> Array:
    xp = lib.xp
    if lib.numpy_dtype(terms[0].dtype).kind == "c":
        return xp.sqrt(cells.sum_all(term * term for term in terms))
    axis = -1 - terms[0].ndim
    whole = bins.adaptive_bins(len(terms), 1, axis)
    return xp.squeeze(bins.norm(lib, xp.abs(xp.stack(terms)), whole, 2), axis=axis)


def correlate_separable(lib: Library, spec: FilterSpec, x: Array, *kernels: Array) -> Array:
    def sums(dtype: Any) -> Array:
        padded = _extended(lib, spec, x, dtype)
        rows = [None if k is None else lib.cast(k, dtype) for k in kernels]
        terms = (
            _outer(lib, spec, padded, [None if k is None else k[term, :] for k in rows])
            for term in range(max(k.shape[0] for k in rows if k is not None))
        )
        return _root_of_squares(lib, list(terms)) if spec.norm else cells.sum_all(terms)

    return _finished(lib, spec, sums, x, kernels)
