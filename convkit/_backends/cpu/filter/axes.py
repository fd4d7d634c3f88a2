"""A filter's axes: those of its arrays, each with the windows that slide along it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convkit._args.basic import MAX_SIZE, Shape, ceil_div
from convkit._args.dtypes import NDArray
from convkit._args.padding import MODES
from convkit._backends.cpu import machine
from convkit._backends.cpu.conv.problem import MOST_AXES
from convkit._backends.cpu.filter.folding import Fold, find_fold
from convkit._backends.specs import WindowSpec

# A dilation on the innermost axis is left in the box, if its halo has at most so many cells.
_SHORT_HALO = 2048


class FilterAxis(NamedTuple):
    """Tap t of window j reads the position `origin + j * stride + t * dilation`."""

    size: int
    x_step: int
    y_step: int
    windows: int
    place: int | None = None  # among the spatial axes; None if each result reads just its own place
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    origin: int = 0
    low: int = 0
    high: int = 0
    mode: str | None = "constant"  # under None, padding is no cell
    spread: int = 1  # a box takes windows and positions so far apart
    fold: Fold | None = None  # how the kernel's taps became `taps`

    @property
    def gap(self) -> int:
        """From one tap to the next, in a box."""
        return self.dilation // self.spread

    @property
    def halo(self) -> int:
        """The positions that a box reads beyond its last window's first."""
        return (self.taps - 1) * self.gap

    @property
    def length(self) -> int:
        """The most windows that one box could take."""
        return ceil_div(self.windows, self.spread)

    def dense(self, windows: int) -> int:
        """The positions at which so many windows, and those that the stride skips, start."""
        return (windows - 1) * self.stride + 1

    @property
    def cells(self) -> range:
        """The positions that count as cells."""
        if self.mode is None:
            return range(max(-self.low, 0), self.size + min(self.high, 0))
        return range(-self.low, self.size + self.high)

    @property
    def whole_windows(self) -> range:
        """The windows in which every tap is a cell."""
        first = max(ceil_div(self.cells.start - self.origin, self.stride), 0)
        room = self.cells.stop - self.origin - (self.taps - 1) * self.dilation
        return range(first, min(ceil_div(room, self.stride), self.windows))

    def folded(self) -> "FilterAxis":
        """With fewer taps, if the window is far longer than the axis."""
        starts = range(self.origin, self.origin + self.dense(self.windows), self.stride)
        overhangs = starts[-1] + self.taps > self.size + self.high
        if self.dilation > 1 or min(self.low, self.high) < 0 or overhangs:
            return self
        fold = find_fold(self.size, self.taps, starts, self.mode)
        if fold is None:
            return self
        return self._replace(taps=fold.kept, origin=self.origin + fold.first, fold=fold)

    def describe(self, box: int) -> dict[str, int]:
        """For `_ext/filter/program.pyx`."""
        cells = {"cells_from": self.cells.start, "cells_to": self.cells.stop}
        mode = MODES.index(self.mode or "constant")
        return {**self._asdict(), **cells, "box": box, "mode": mode}


def few_axes(x: NDArray) -> NDArray:
    """The array, or a copy whose batch axes join into one, if it has too many."""
    return np.ascontiguousarray(x) if x.ndim > MOST_AXES else x


def lay_out(
    spec: WindowSpec, modes: Sequence[str] | None, x_steps: Shape, y_steps: Shape
) -> list[FilterAxis]:
    """The axes in the result's order. Those without windows are joined where they can be."""
    first = len(spec.batch) + (not spec.channels_last)
    axes: list[FilterAxis] = []
    for index, (size, x_step, y_step) in enumerate(zip(spec.image_shape, x_steps, y_steps)):
        axis = FilterAxis(size, x_step, y_step, size)
        if 0 <= (place := index - first) < spec.geometry.ndim:
            a = spec.geometry._axes[place]
            if (a.kernel, a.low, a.high, a.windows) != (1, 0, 0, size) or a.reach != size:
                axis = axis._replace(
                    windows=a.windows,
                    place=place,
                    taps=a.kernel,
                    stride=a.stride if a.windows > 1 else 1,
                    dilation=a.dilation if a.kernel > 1 else 1,
                    origin=-a.low,
                    low=a.low,
                    high=a.high,
                    mode=modes[place] if modes else None,
                )
        if axis.place is None:
            if size == 1:
                continue
            if axes and axes[-1].place is None and axes[-1][1:3] == (size * x_step, size * y_step):
                size *= axes.pop().size
                axis = axis._replace(size=size, windows=size)
        axes.append(axis)
    return axes or [FilterAxis(1, 0, 0, 1)]


def spread_out(axes: Sequence[FilterAxis], everywhere: bool = False) -> list[FilterAxis]:
    """Let boxes take each phase of a dilation by itself, where that is better."""
    return [
        a._replace(spread=a.dilation)
        if a.stride == 1 and (everywhere or a is not axes[-1] or a.halo > _SHORT_HALO)
        else a
        for a in axes
    ]


def sliding_last(axes: Sequence[FilterAxis]) -> list[FilterAxis]:
    """For methods that take one plane at a time, and each phase of a dilation by itself."""
    return sorted(spread_out(axes, everywhere=True), key=lambda axis: axis.taps > 1)


def is_sparse(axes: Sequence[FilterAxis]) -> bool:
    """Whether boxes would mostly hold positions that no window reads, or one would not fit."""
    axes, scratch = spread_out(axes), machine.current.scratch
    taps = math.prod(a.taps for a in axes)
    staged = math.prod((a.dense(a.length) + a.halo) * a.spread for a in axes)
    needed = math.prod(a.size for a in axes) + taps * math.prod(a.windows for a in axes)
    window = math.prod(a.halo + 1 for a in axes)
    return (
        staged > 4 * needed + scratch // 256
        or window > 4 * taps + scratch // 64  # eight copies, of eight bytes a cell
        or any(abs(a.low) + abs(a.high) + a.size > MAX_SIZE // 4 for a in axes)
    )


def window_of(axes: Sequence[FilterAxis], taps: NDArray) -> NDArray:
    """An array with the kernel's shape, with an axis for each of `axes` instead."""
    for a in axes:
        if a.fold and a.place is not None:
            taps = a.fold.applied(taps, a.place)
    places = [a.place for a in axes if a.place is not None]
    order = places + [place for place in range(taps.ndim) if place not in places]
    return taps.transpose(order).reshape([a.taps for a in axes])


def result_count(axes: Sequence[FilterAxis]) -> int:
    return math.prod(a.windows for a in axes)


def dense_count(axes: Sequence[FilterAxis]) -> int:
    """The windows that a method computes if it cannot skip any."""
    return math.prod(a.dense(a.windows) for a in axes)
