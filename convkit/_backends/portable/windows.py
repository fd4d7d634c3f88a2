"""Windows on the last axes of an array: padding and unfolding, and the adjoint of each."""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from convkit._args.basic import Array, Shape, ceil_div
from convkit._args.dtypes import NDArray
from convkit._args.padding import Modes
from convkit._backends.portable import cells
from convkit._backends.portable.cells import cut, gather, resized, scatter_add, surround
from convkit._backends.portable.library import Library
from convkit.geometry import Geometry
from convkit.geometry._axis import Axis, fold_indices


class Slide(NamedTuple):
    """Tap t of window j is cell j * stride + t * dilation of an extended axis."""

    taps: range
    stride: int
    dilation: int
    windows: int
    length: int

    def table(self) -> NDArray:
        """The cell of each (tap, window)."""
        starts = np.arange(self.windows) * self.stride
        return np.add.outer(np.array(self.taps) * self.dilation, starts)


def _is_sparse(a: Axis) -> bool:
    """Whether the padded axis is mostly padding that no tap reads."""
    return a.reach > 2 * (a.size + a.kernel * a.windows)


def _positions(a: Axis) -> NDArray:
    """Where on the padded axis each cell of the extended one lies."""
    if not _is_sparse(a):
        return np.arange(a.reach)
    return Slide(range(a.kernel), a.stride, a.dilation, a.windows, a.reach).table().T.ravel()


def _sources(a: Axis, mode: str) -> NDArray:
    """The input cell that each cell of the extended axis copies; -1 for fill."""
    return fold_indices(_positions(a), a.size, a.low, a.high, mode)


def on_input(a: Axis, padding: bool) -> NDArray:
    """Whether each cell of the extended axis is the input's, or with `padding`, no overhang."""
    return _positions(a) < a.padded if padding else _sources(a, "constant") >= 0


def slides(g: Geometry) -> tuple[Slide, ...]:
    """Where the windows lie in the result of `extend`."""
    return tuple(
        Slide(range(a.kernel), a.kernel, 1, a.windows, a.kernel * a.windows)
        if _is_sparse(a)
        else Slide(
            range(a.kernel),
            a.stride if a.windows > 1 else 1,
            a.dilation if a.kernel > 1 else 1,
            a.windows,
            a.reach,
        )
        for a in g._axes
    )


def _borders(n: int, low: int, high: int, length: int) -> tuple[int, int, int]:
    """How many of the first `length` padded cells lie before, on and after the input."""
    before = min(max(low, 0), length)
    inside = min(max(n + min(low, 0) + min(high, 0), 0), length - before)
    return before, inside, length - before - inside


def pad_axis(
    lib: Library,
    x: Array,
    axis: int,
    pads: tuple[int, int],
    length: int,
    mode: str,
    fills: tuple[NDArray, NDArray],
) -> Array:
    """The first `length` cells of `axis` once it is padded; any beyond it are fill."""
    n = x.shape[axis]
    before, inside, after = _borders(n, *pads, length)
    middle = cut(x, axis, max(-pads[0], 0), inside)
    if mode == "constant" or not (before or after):
        return surround(lib, middle, axis, before, after, fills)

    def border(start: int, stop: int) -> list[Array]:
        sources = fold_indices(np.arange(start, stop), n, *pads, mode)
        return [gather(lib, x, axis, sources, fills[1])] if sources.size else []

    return lib.xp.concat([*border(0, before), middle, *border(length - after, length)], axis=axis)


def extend(lib: Library, x: Array, g: Geometry, modes: Modes, fill: NDArray) -> Array:
    """Pad and crop the spatial axes to just what the windows span."""
    for axis, a in enumerate(g._axes, -g.ndim):
        mode = modes if isinstance(modes, str) else modes[axis]
        if _is_sparse(a):
            x = gather(lib, x, axis, _sources(a, mode), fill)
        else:
            x = pad_axis(lib, x, axis, (a.low, a.high), a.reach, mode, (fill, fill))
    return x


def retract(lib: Library, x: Array, g: Geometry, mode: str) -> Array:
    """The adjoint of `extend` with zero fill."""
    for axis, a in enumerate(g._axes, -g.ndim):
        if _is_sparse(a):
            x = scatter_add(lib, x, axis, _sources(a, mode), a.size)
            continue
        before, inside, after = _borders(a.size, a.low, a.high, a.reach)
        first = min(a.kept.start, a.size)
        total = surround(lib, cut(x, axis, before, inside), axis, first, a.size - first - inside)
        for start, count in ((0, before), (a.reach - after, after)):
            if count and mode != "constant":
                targets = fold_indices(np.arange(start, start + count), a.size, a.low, a.high, mode)
                total = total + scatter_add(lib, cut(x, axis, start, count), axis, targets, a.size)
        x = total
    return x


def subkernels(whole: Sequence[Slide], taps: int) -> Iterator[tuple[Slide, ...]]:
    """Split the kernel, in C order, into subkernels of at most `taps` taps."""
    parts: list[list[Slide]] = []
    for slide in reversed(whole):
        step = max(1, min(taps, len(slide.taps)))
        taps //= len(slide.taps)
        parts.insert(0, [slide._replace(taps=slide.taps[t : t + step]) for t in slide.taps[::step]])
    return itertools.product(*parts)


def taps_shape(subkernel: Sequence[Slide]) -> Shape:
    return tuple(len(slide.taps) for slide in subkernel)


def taps_of(weights: Array, subkernel: Sequence[Slide]) -> Array:
    """The taps of `subkernel`, from an array whose last axes are the kernel's."""
    return weights[(..., *(slice(slide.taps.start, slide.taps.stop) for slide in subkernel))]


def unfold(lib: Library, x: Array, subkernel: Sequence[Slide]) -> Array:
    """(..., *extended) to (..., *taps, *windows)."""
    ndim = len(subkernel)
    # Leading axes go first: their cells move in long runs, and one tap only shrinks them.
    for axis, s in enumerate(subkernel, -ndim):
        if len(s.taps) > cells.FEW_TAPS:
            x = cells.move_axis(lib, gather(lib, x, axis, s.table()), axis - 1, -1 - ndim)
            continue
        taps = [cut(x, axis, t * s.dilation, s.windows, s.stride) for t in s.taps]
        if len(taps) == 1:
            x = lib.xp.expand_dims(taps[0], axis=-1 - ndim)
        else:
            x = lib.xp.stack(taps, axis=-1 - ndim)
    return x


def fold(lib: Library, x: Array, subkernel: Sequence[Slide]) -> Array:
    """The adjoint of `unfold`."""
    ndim = len(subkernel)
    for axis, s in reversed(list(enumerate(subkernel, -ndim))):
        if max(len(s.taps), s.stride) <= cells.FEW_TAPS:
            x = _interleave(lib, x, axis, s, ndim)
        elif s.dilation == 1 and len(s.taps) <= cells.FEW_TAPS * s.stride:
            x = _overlap_add(lib, cells.move_axis(lib, x, -1 - ndim, axis), axis, s)
        else:
            x = cells.move_axis(lib, x, -1 - ndim, axis - 1)
            x = scatter_add(lib, x, axis, s.table(), s.length)
    return x


def _overlap_add(lib: Library, x: Array, axis: int, s: Slide) -> Array:
    """Fold (windows, taps), which end at `axis`. A stride's worth of taps abut across windows."""
    joined = resized(resized(x.shape, axis), axis, s.windows * s.stride)
    total = None
    for start in range(0, len(s.taps), s.stride):
        count = min(s.stride, len(s.taps) - start)
        part = surround(lib, cut(x, axis, start, count), axis, 0, s.stride - count)
        low, used = s.taps[start], (s.windows - 1) * s.stride + count
        part = cut(lib.xp.reshape(part, joined), axis, 0, used)
        part = surround(lib, part, axis, low, s.length - low - used)
        total = part if total is None else total + part
    return total


def _interleave(lib: Library, x: Array, axis: int, s: Slide, ndim: int) -> Array:
    """Fold one axis. A tap lands on one residue modulo the stride, in which it is contiguous."""
    rows = ceil_div(s.length, s.stride)
    residues: list[list[Array]] = [[] for _ in range(s.stride)]
    for position, t in enumerate(s.taps):
        shift, residue = divmod(t * s.dilation, s.stride)
        tap = x[(..., position, *[slice(None)] * ndim)]
        residues[residue].append(surround(lib, tap, axis, shift, rows - shift - s.windows))
    shape = resized(tap.shape, axis, rows)
    sums = [functools.reduce(operator.add, r) if r else lib.zeros(shape, x.dtype) for r in residues]
    if s.stride == 1:
        return sums[0]
    woven = lib.xp.reshape(lib.xp.stack(sums, axis=axis), resized(shape, axis, rows * s.stride))
    return cut(woven, axis, 0, s.length)
