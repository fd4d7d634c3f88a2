"""Reductions over the input cells of each window or adaptive bin, on one axis.

A window's sum, norm and first extreme can all be taken an axis at a time, last axis first.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from convkit._args.basic import Array, ceil_div
from convkit._args.dtypes import DType, NDArray
from convkit._backends.portable import cells
from convkit._backends.portable.cells import along, gather
from convkit._backends.portable.library import Library
from convkit.geometry._axis import Axis
from convkit.geometry._mapped_axis import MappedAxis


class Bins(NamedTuple):
    """Bin j holds `counts[j]` cells of `axis`, `step` apart, from `first[j]` on."""

    axis: int
    size: int
    first: NDArray
    counts: NDArray
    step: int

    def tables(self, x: Array, *, repeat_last: bool = False) -> Iterator[NDArray]:
        """The cell of each (tap, bin), a few taps at a time, sized for reading `x`.

        A tap past the end of its bin is -1, or with `repeat_last` the bin's last cell.
        """
        taps, size = max(int(self.counts.max()), 1), 1
        if taps > cells.FEW_TAPS:
            cells_per_tap = math.prod(cells.resized(x.shape, self.axis, self.first.size))
            size = cells.taps_per_subkernel(taps, cells_per_tap)
        for start in range(0, taps, size):
            tap = np.arange(start, min(start + size, taps))[:, None]
            table = self.first + np.minimum(tap, np.maximum(self.counts - 1, 0)) * self.step
            yield table if repeat_last else np.where(tap < self.counts, table, -1)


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


def _sum_taps(lib: Library, taps: Array, axis: int) -> Array:
    if taps.shape[axis - 1] == 1:
        return lib.xp.squeeze(taps, axis=axis - 1)
    return lib.xp.sum(cells.move_axis(lib, taps, axis - 1, -1), axis=-1, dtype=taps.dtype)


def _members(lib: Library, x: Array, bins: Bins) -> Iterator[Array]:
    """(taps, bins) in place of the axis, a few taps at a time. Zeros follow a bin's end."""
    if bins.counts.min() < max(bins.counts.max(), 1):
        x = cells.surround(lib, x, bins.axis, 0, 1)
    for table in bins.tables(x):
        yield gather(lib, x, bins.axis, np.where(table < 0, bins.size, table))


def total(lib: Library, x: Array, bins: Bins) -> Array:
    """The sum of each bin."""
    result = None
    for taps in _members(lib, x, bins):
        term = _sum_taps(lib, taps, bins.axis)
        result = term if result is None else result + term
    return result


def norm(lib: Library, x: Array, bins: Bins, p: float) -> Array:
    """The p-norm of each bin of a non-negative `x`, scaled so that no power overflows."""
    xp, axis = lib.xp, bins.axis
    largest: Array = None
    for taps in _members(lib, lib.detach(x), bins):
        top = xp.max(taps, axis=axis - 1, keepdims=True)
        largest = top if largest is None else xp.maximum(largest, top)
    scale = xp.where(xp.isfinite(largest) & (largest > 0), largest, xp.ones_like(largest))
    result = None
    for taps in _members(lib, x, bins):
        term = _sum_taps(lib, _power(lib, taps / scale, p), axis)
        result = term if result is None else result + term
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


def winners(lib: Library, x: Array, bins: Bins, dtype: DType, smallest: bool) -> Array:
    """The cell that wins each bin; any cell for an empty bin."""
    xp, axis = lib.xp, bins.axis
    x = lib.order_key(x, dtype)
    best = winner = None
    for table in bins.tables(x, repeat_last=True):
        keys = gather(lib, x, axis, table)
        cell = xp.broadcast_to(along(lib, table, axis, lib.index), keys.shape)
        if len(table) > 1:
            tap = _first_extreme(lib, keys, axis - 1, smallest)
            keys, cell = (xp.take_along_axis(a, tap, axis=a.ndim + axis - 1) for a in (keys, cell))
        if best is None:
            best, winner = keys, cell
        else:
            # Comparisons with NaN are false: a NaN beats any number, and nothing beats it.
            better = ~(keys >= best if smallest else keys <= best) & (best == best)
            best, winner = xp.where(better, keys, best), xp.where(better, cell, winner)
    return xp.squeeze(winner, axis=axis - 1)


def spread(lib: Library, y: Array, bins: Bins, winner: Array = None) -> Array:
    """Add each value of `y` to every cell of its bin, or only to the `winner`."""
    xp, axis = lib.xp, bins.axis
    result = None
    for table in bins.tables(y):
        shape = cells.resized(y.shape, axis, *table.shape)
        shares = xp.broadcast_to(xp.expand_dims(y, axis=axis - 1), shape)
        if winner is not None:
            won = xp.expand_dims(winner, axis=axis - 1) == along(lib, table, axis, lib.index)
            shares = xp.where(won, shares, lib.zeros((), y.dtype))
        term = cells.scatter_add(lib, shares, axis, table, bins.size)
        result = term if result is None else result + term
    return result
