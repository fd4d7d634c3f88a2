"""Reductions over the input cells of each window or adaptive bin, on one axis.

A window's sum, norm and first extreme can all be taken an axis at a time, last axis first.
"""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from convkit._args.basic import Array, ceil_div
from convkit._args.dtypes import DType, NDArray
from convkit._backends.portable import cells
from convkit._backends.portable.cells import along, gather
from convkit._backends.portable.library import Library
from convkit.geometry._axis import Axis
from convkit.geometry._mapped_axis import MappedAxis


class Stage(Protocol):
    """One step in reducing windows, over the axes from `axis` that it spans."""

    @property
    def axis(self) -> int: ...

    def members(self, lib: Library, x: Array, fill: NDArray | None = None) -> Iterator[Array]:
        """The windows' cells, a few taps at a time, which lie along `axis - 1`.

        `fill`, or zero, follows the end of a short window.
        """


class Bins(NamedTuple):
    """Bin j holds `counts[j]` cells of `axis`, `step` apart, from `first[j]` on."""

    axis: int
    size: int
    first: NDArray
    counts: NDArray
    step: int

    @property
    def taps(self) -> int:
        return max(int(self.counts.max()), 1)

    def part(self, start: int, count: int) -> "Bins":
        chosen = slice(start, start + count)
        return self._replace(first=self.first[chosen], counts=self.counts[chosen])

    def table(self, taps: range | None = None, *, repeat_last: bool = False) -> NDArray:
        """The cell of each (tap, bin).

        A tap past the end of its bin is -1, or with `repeat_last` the bin's last cell.
        """
        tap = np.array(taps or range(self.taps))[:, None]
        table = self.first + np.minimum(tap, np.maximum(self.counts - 1, 0)) * self.step
        return table if repeat_last else np.where(tap < self.counts, table, -1)

    def tables(self, lib: Library, x: Array, *, repeat_last: bool = False) -> Iterator[NDArray]:
        """`table`, a few taps at a time, sized for reading `x`."""
        taps, size = range(self.taps), 1
        if len(taps) > cells.FEW_TAPS:
            cells_per_tap = math.prod(cells.resized(x.shape, self.axis, self.first.size))
            size = cells.taps_per_subkernel(len(taps), cells_per_tap, lib.traces)
        for start in taps[::size]:
            yield self.table(taps[start : start + size], repeat_last=repeat_last)

    def members(self, lib: Library, x: Array, fill: NDArray | None = None) -> Iterator[Array]:
        if self.counts.min() < self.taps:
            x = cells.surround(lib, x, self.axis, 0, 1, None if fill is None else (fill, fill))
        for table in self.tables(lib, x):
            yield gather(lib, x, self.axis, np.where(table < 0, self.size, table))


def window_bins(a: Axis, axis: int) -> Bins:
    starts, counts = np.arange(a.windows) * a.stride - a.low, a.window_counts(False)
    first = starts + np.maximum(0, ceil_div(a.kept.start - starts, a.dilation)) * a.dilation
    return Bins(axis, a.size, np.where(counts > 0, first, 0), counts, a.dilation)


def adaptive_bins(n: int, m: int, axis: int) -> Bins:
    edges = np.arange(m + 1) * n
    first = edges[:-1] // m
    return Bins(axis, n, first, ceil_div(edges[1:], m) - first, 1)


def mapped_bins(a: MappedAxis, axis: int) -> Bins:
    table = a.cells()
    counts = (table >= 0).sum(axis=1)
    first = table.max(axis=1) - (counts - 1) * a.dilation
    return Bins(axis, a.size, np.where(counts > 0, first, 0), counts, a.dilation)


def sum_taps(lib: Library, taps: Array, axis: int) -> Array:
    if taps.shape[axis - 1] == 1:
        return lib.xp.squeeze(taps, axis=axis - 1)
    return lib.xp.sum(cells.move_axis(lib, taps, axis - 1, -1), axis=-1, dtype=taps.dtype)


def total(lib: Library, x: Array, stage: Stage) -> Array:
    """The sum of each window."""
    return cells.sum_all(sum_taps(lib, taps, stage.axis) for taps in stage.members(lib, x))


def largest(lib: Library, x: Array, stage: Stage, fill: NDArray | None = None) -> Array:
    """The maximum of each window, as a single tap, with no gradient."""
    members = stage.members(lib, lib.detach(x), fill)
    tops = (lib.xp.max(taps, axis=stage.axis - 1, keepdims=True) for taps in members)
    return functools.reduce(lib.xp.maximum, tops)


def norm(lib: Library, x: Array, stage: Stage, p: float) -> Array:
    """The p-norm of each window of a non-negative `x`, scaled so that no power overflows."""
    xp, axis, top = lib.xp, stage.axis, largest(lib, x, stage)
    scale = xp.where(xp.isfinite(top) & (top > 0), top, xp.ones_like(top))
    powers = (_power(lib, taps / scale, p) for taps in stage.members(lib, x))
    result = cells.sum_all(sum_taps(lib, taps, axis) for taps in powers)
    return _power(lib, result, 1 / p) * xp.squeeze(scale, axis=axis - 1)


def _power(lib: Library, x: Array, p: float) -> Array:
    """``x ** p``, whose gradient at zero is zero even where the true one is infinite."""
    if p >= 1:
        return x**p
    zero = x == 0
    return lib.xp.where(zero, lib.xp.zeros_like(x), lib.xp.where(zero, lib.xp.ones_like(x), x) ** p)


def _first_extreme(lib: Library, keys: Array, axis: int, smallest: bool) -> Array:
    """The position of the first NaN along `axis`, or else of the first maximum or minimum."""
    xp = lib.xp
    extreme = (xp.min if smallest else xp.max)(keys, axis=axis, keepdims=True)
    wins = (keys == extreme) | (keys != keys)
    return xp.argmax(xp.astype(wins, xp.int8), axis=axis, keepdims=True)


def choose(
    lib: Library, candidates: Iterable[tuple[Array, Array]], axis: int, smallest: bool
) -> Array:
    """From (keys, items) with taps along `axis - 1`, the item of each window's first extreme."""
    xp = lib.xp
    best = winner = None
    for keys, items in candidates:
        if keys.shape[axis - 1] > 1:
            tap, along_taps = _first_extreme(lib, keys, axis - 1, smallest), keys.ndim + axis - 1
            keys, items = (xp.take_along_axis(a, tap, axis=along_taps) for a in (keys, items))
        if best is None:
            best, winner = keys, items
        else:
            # Comparisons with NaN are false: a NaN beats any number, and nothing beats it.
            better = ~(keys >= best if smallest else keys <= best) & (best == best)
            best, winner = xp.where(better, keys, best), xp.where(better, items, winner)
    return xp.squeeze(winner, axis=axis - 1)


def winners(lib: Library, x: Array, bins: Bins, dtype: DType, smallest: bool) -> Array:
    """The cell that wins each bin; any cell for an empty bin."""
    x = lib.order_key(x, dtype)

    def candidates(table: NDArray) -> tuple[Array, Array]:
        keys = gather(lib, x, bins.axis, table)
        return keys, lib.xp.broadcast_to(along(lib, table, bins.axis, lib.index), keys.shape)

    return choose(lib, map(candidates, bins.tables(lib, x, repeat_last=True)), bins.axis, smallest)


def spread(lib: Library, y: Array, bins: Bins, winner: Array = None) -> Array:
    """Add each value of `y` to every cell of its bin, or only to the `winner`."""
    xp, axis = lib.xp, bins.axis

    def term(table: NDArray) -> Array:
        shape = cells.resized(y.shape, axis, *table.shape)
        shares = xp.broadcast_to(xp.expand_dims(y, axis=axis - 1), shape)
        if winner is not None:
            won = xp.expand_dims(winner, axis=axis - 1) == along(lib, table, axis, lib.index)
            shares = xp.where(won, shares, lib.zeros((), y.dtype))
        return cells.scatter_add(lib, shares, axis, table, bins.size)

    return cells.sum_all(map(term, bins.tables(lib, y)))
