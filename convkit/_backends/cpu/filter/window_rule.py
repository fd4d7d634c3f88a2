"""Keeps a transform to the window rule: no cell spoils a sum whose window does not hold it.

A transform's error follows the largest cell of its whole box. So a box is first surveyed, and
taken as it is only if every window holds a cell that is not far smaller. Otherwise its windows are
sorted into bands by their largest cells, and each band is summed without the larger ones.
"""

import functools
import math

import numpy as np

from convkit._args.basic import Shape, ceil_div
from convkit._args.dtypes import DType, NDArray
from convkit._backends.cpu.filter.joins import runs
from convkit._backends.cpu.filter.pools import window_maxima
from convkit._backends.cpu.filter.transforms import ROUNDINGS, Transform
from convkit._backends.cpu.numbers import FLOAT32, FLOAT64, INT64
from convkit._ext.filter.survey import survey

# How many times a window's largest cell that of its box may be, if the type of the transform is
# the result's. In float64, a float32 result allows `_WIDE_RATIO`.
_RATIO = {FLOAT32: 1e3, FLOAT64: 5e5}
_WIDE_RATIO = 1e11
_WHOLE_RATIO = 500  # keeps sums that float64 could hold out of a band that overflows int64
# Magnitudes that neither overflow nor underflow in a transform.
_SAFE = {FLOAT32: (1e-12, 1e12), FLOAT64: (1e-120, 1e120)}


def _solid_box(support: NDArray) -> tuple[slice, ...]:
    """A large box of true taps: the longest run, or a box that is grown from one of its taps."""
    if support.all():
        return tuple(slice(0, n) for n in support.shape)
    starts, lengths = runs(support, -1)
    longest = np.flatnonzero(lengths == lengths.max())
    *row, first = starts[longest[len(longest) // 2]].tolist()
    run = (*(slice(i, i + 1) for i in row), slice(first, first + int(lengths.max())))
    box = [slice(middle := (part.start + part.stop) // 2, middle + 1) for part in run]
    sides = [(axis, way) for axis in range(support.ndim) for way in (0, 1)]
    while sides:
        axis, way = side = sides.pop(0)
        grown = slice(box[axis].start - 1 + way, box[axis].stop + way)
        face = (*box[:axis], grown.stop - 1 if way else grown.start, *box[axis + 1 :])
        if grown.start >= 0 and grown.stop <= support.shape[axis] and support[face].all():
            box[axis] = grown
            sides.append(side)
    return max(run, tuple(box), key=lambda parts: math.prod(p.stop - p.start for p in parts))


def _grid_side(part: slice) -> int:
    """So many taps hold two whole, neighbouring cells of a grid of this side; or one, of 1."""
    return max((part.stop - part.start + 1) // 3, 1)


class GuardedTransform:
    """`support` marks the kernel's taps. Unless `guarded`, only NaN, infinity and integer sums
    are looked after."""

    def __init__(
        self, transform: Transform, support: NDArray, dtype: DType, whole: bool, guarded: bool
    ) -> None:
        self.transform, self.support, self.dtype = transform, support, dtype
        self.whole, self.guarded = whole, guarded
        self.solid = _solid_box(support)
        self.positive = not (transform.kernel < 0).any()
        if dtype != INT64 and self._is_safe(transform.total, dtype):
            transform.spectrum(dtype)  # before the threads start

    @staticmethod
    def _is_safe(magnitude: float, dtype: DType) -> bool:
        return _SAFE[dtype][0] < magnitude < _SAFE[dtype][1]

    @functools.cached_property
    def _scaled(self) -> tuple[Transform, int]:
        """A kernel of about unit size, and the power of two that restores it."""
        kernel = self.transform.kernel.astype(FLOAT64)
        exponent = math.frexp(np.abs(kernel).max())[1]
        return Transform(self.transform.blocks, np.ldexp(kernel, -exponent)), exponent

    @functools.cached_property
    def _counters(self) -> tuple[Transform, ...]:
        kernels = self.support.astype(FLOAT64), np.sign(self.transform.kernel.astype(FLOAT64))
        return tuple(Transform(self.transform.blocks, kernel) for kernel in kernels)

    def overwrite(self, cells: NDArray, windows: Shape, spare: memoryview) -> None:
        """As `Transform.overwrite`, for any cells."""
        corner = tuple(map(slice, windows))
        if self.dtype == INT64:
            cells[corner] = self.transform.exactly(cells, windows)
            return
        top, least, negative, fraction = self._survey(cells, windows)
        whole = self.whole and not fraction
        harmless = not self.guarded or (whole and top * self.transform.total < 2**53)
        if math.isfinite(top) and (harmless or top <= least * _RATIO[self.dtype]):
            sums = self._sums(cells, windows, top, whole, self.dtype, spare)
        else:
            sums = self._mended(cells, windows, top, whole, spare)
        if self.positive and not negative:
            np.abs(sums, out=sums)  # It is nearer the true sum, and quicker than a maximum.
        if not np.may_share_memory(sums, cells):
            cells[corner] = sums

    def _survey(self, cells: NDArray, windows: Shape) -> tuple[float, float, bool, bool]:
        """The largest magnitude; one that every window reaches; and the flags of `survey`."""
        solid = (*[slice(0, 1)] * (cells.ndim - len(self.solid)), *self.solid)
        sides = list(map(_grid_side, solid))
        first = next((axis for axis, n in enumerate(cells.shape) if n > 1), 0)
        grouped = sides[first] if first < cells.ndim - 1 else 1
        grid, negative, fraction = survey(cells.reshape(cells.shape[first:]), grouped)
        grid = grid.reshape((1,) * first + grid.shape)
        for axis, side in enumerate(sides):
            if side > 1 and (axis != first or grouped == 1):
                grid = np.maximum.reduceat(grid, np.arange(0, grid.shape[axis], side), axis)
        top = float(grid.max())
        for axis, (part, side, count) in enumerate(zip(solid, sides, windows)):
            grid = np.moveaxis(grid, axis, 0)
            start, stop = ceil_div(part.start, side), ceil_div(part.start + count - 1, side) + 1
            pairs = part.stop - part.start > 1
            grid = np.maximum(grid[start:stop], grid[start + pairs : stop + pairs])
            grid = np.moveaxis(grid, 0, axis)
        return top, float(grid.min()), negative, fraction

    def _sums(
        self,
        cells: NDArray,
        windows: Shape,
        top: float,
        whole: bool,
        dtype: DType,
        spare: memoryview,
    ) -> NDArray:
        """Of finite cells up to `top`, which it may overwrite. They are transformed in `dtype`, or
        as precisely as `whole` sums need."""
        transform, bound = self.transform, top * self.transform.total
        if whole:
            exact = (t for t in (dtype, FLOAT64) if 4 * ROUNDINGS * np.finfo(t).eps * bound < 1)
            if (enough := next(exact, None)) is None and max(bound, top, transform.total) < 2**62:
                return transform.exactly(cells.astype(INT64), windows)
            dtype = FLOAT64 if enough is None else enough
        if not bound:
            return np.zeros(windows, cells.dtype)
        if self._is_safe(top, dtype) and self._is_safe(transform.total, dtype):
            own = dtype == cells.dtype
            sums = transform.overwrite(
                cells.astype(dtype, copy=False), windows, spare if own else None
            )
        else:
            (transform, exponent), shift = self._scaled, math.frexp(top)[1]
            sums = transform.overwrite(np.ldexp(cells, -shift, dtype=FLOAT64), windows)
            np.ldexp(sums, exponent + shift, out=sums)
        return np.rint(sums, out=sums) if whole else sums

    def _mended(
        self, cells: NDArray, windows: Shape, top: float, whole: bool, spare: memoryview
    ) -> NDArray:
        sizes = np.abs(cells)
        largest = window_maxima(sizes, self.support)[tuple(map(slice, windows))]
        sums = np.zeros(windows, self.dtype)
        if not math.isfinite(top):
            sums[np.isnan(largest)] = np.nan
            if (infinite := np.isinf(largest)).any():
                sums[infinite] = self._infinities(cells, windows)[infinite]
            largest[~np.isfinite(largest)] = 0
        while top := float(largest.max()):
            ratio, dtype = _RATIO[self.dtype] if self.guarded else math.inf, self.dtype
            if whole and self.guarded:
                ratio = math.inf if top * self.transform.total < 2**53 else _WHOLE_RATIO
            elif (
                dtype == FLOAT32 and ((largest < top / ratio) & (largest > top / _WIDE_RATIO)).any()
            ):
                ratio, dtype = _WIDE_RATIO, FLOAT64
            band = (largest >= top / ratio) & (largest > 0)
            kept = np.where(sizes <= top, cells, 0)
            np.copyto(sums, self._sums(kept, windows, top, whole, dtype, spare), "unsafe", band)
            largest[band] = 0
        return sums

    def _infinities(self, cells: NDArray, windows: Shape) -> NDArray:
        """The sums of the windows that hold an infinity: NaN, unless all its products agree."""
        signs = np.where(np.isinf(cells), np.sign(cells), 0).astype(FLOAT64)
        count, balance = (
            np.rint(counter.overwrite(values, windows))
            for counter, values in zip(self._counters, (np.abs(signs), signs))
        )
        return np.where(np.abs(balance) == count, balance * np.inf, np.nan)
