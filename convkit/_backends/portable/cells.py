"""Moving cells along one axis, by tables that are known before any value is.

The standard has no scatter and some arrays are immutable, so nothing here assigns. Axes are
counted from the end: they are negative.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from convkit._args.basic import Array, Shape, ceil_div
from convkit._args.dtypes import NDArray
from convkit._backends.portable.library import Library

# Up to this many taps on an axis get an operation each; more share one gather.
FEW_TAPS = 16
_SUBKERNEL_CELLS = 1 << 21
_MOST_SUBKERNELS = 128
_MOST_SKEW = 4


def taps_per_subkernel(taps: int, cells_per_tap: int, traced: bool = True) -> int:
    """How many taps to copy at once: few enough for memory, and enough for a short trace."""
    least = ceil_div(taps, _MOST_SUBKERNELS) if traced else 1
    return min(taps, max(1, _SUBKERNEL_CELLS // max(cells_per_tap, 1), least))


def sum_all(terms: Iterable[Array]) -> Array:
    """The sum of one or more arrays, in pairs, so that its error follows the logarithm."""
    partial: list[Array] = []
    for count, term in enumerate(terms, 1):
        for _ in range((count & -count).bit_length() - 1):
            term = partial.pop() + term
        partial.append(term)
    total = partial.pop()
    while partial:
        total = partial.pop() + total
    return total


def resized(shape: Shape, axis: int, *lengths: int) -> Shape:
    """`shape` with `lengths` in place of `axis`."""
    return (*shape[:axis], *lengths, *shape[axis:][1:])


def cut(x: Array, axis: int, start: int, count: int, step: int = 1) -> Array:
    """`count` cells of `axis`, `step` apart."""
    if count == x.shape[axis]:
        return x
    part = slice(start, start + (count - 1) * step + 1, step) if count else slice(0, 0)
    return x[(..., part, *[slice(None)] * (-1 - axis))]


def along(lib: Library, table: NDArray, axis: int, dtype: Any) -> Array:
    """`table` on the device, shaped so that its last axis broadcasts along `axis`."""
    return lib.constant(table.reshape(*table.shape, *[1] * (-1 - axis)), dtype)


def surround(lib: Library, x: Array, axis: int, low: int, high: int, fills: Any = None) -> Array:
    """Add `low` and `high` cells to `axis`: zeros, or a pair of 0-d `fills`."""
    if not (low or high):
        return x

    def border(count: int, side: int) -> list[Array]:
        if not count:
            return []
        cell = lib.zeros((), x.dtype) if fills is None else lib.constant(fills[side], x.dtype)
        return [lib.xp.broadcast_to(cell, resized(x.shape, axis, count))]

    return lib.xp.concat([*border(low, 0), x, *border(high, 1)], axis=axis)


def gather(lib: Library, x: Array, axis: int, cells: NDArray, fill: NDArray | None = None) -> Array:
    """Replace `axis` by the axes of `cells`, which index it. Cell -1 is `fill`, or zero."""
    flat = cells.ravel()
    if flat.min(initial=0) < 0:
        flat = np.where(flat < 0, x.shape[axis], flat)
        x = surround(lib, x, axis, 0, 1, None if fill is None else (fill, fill))
    step = int(flat[1] - flat[0]) if flat.size > 1 else 1
    if flat.size and step > 0 and (np.diff(flat) == step).all():
        taken = cut(x, axis, int(flat[0]), flat.size, step)
    else:
        taken = lib.take(x, lib.constant(flat, lib.index), x.ndim + axis)
    return lib.xp.reshape(taken, resized(x.shape, axis, *cells.shape))


def _terms(cells: NDArray, size: int) -> tuple[list[NDArray], NDArray]:
    """Tables in which a column lists the positions in `cells` that name one cell, then -1s.

    Also returns each cell's column, counted through all the tables; -1 if nothing names it.
    """
    order = np.argsort(cells, kind="stable")
    edges = np.searchsorted(cells[order], np.arange(size + 1))
    counts = np.diff(edges)
    tables, places, done = [], np.full(size, -1), 0
    waiting = counts > 0
    while waiting.any():
        # A cell with far more terms than most, as "edge" makes, must not lengthen every column.
        chosen = waiting & (counts <= _MOST_SKEW * counts.mean(where=waiting))
        term = np.arange(counts.max(where=chosen, initial=1))[:, None]
        table = order.take(edges[:-1][chosen] + term, mode="clip")
        table[term >= counts[chosen]] = -1
        tables.append(table)
        places[chosen] = np.arange(done, done + table.shape[1])
        done += table.shape[1]
        waiting &= ~chosen
    return tables or [np.full((1, 0), -1)], places


def scatter_add(lib: Library, x: Array, axis: int, cells: NDArray, size: int) -> Array:
    """The adjoint of `gather`: add `x` into an axis of `size` cells, skipping cell -1.

    The axes of `cells` are those of `x` that end at `axis`.
    """
    flat = cells.ravel()
    x = lib.xp.reshape(x, (*x.shape[: axis + 1 - cells.ndim], flat.size, *x.shape[axis:][1:]))
    tables, places = _terms(flat, size)
    sums = [lib.xp.sum(gather(lib, x, axis, t), axis=axis - 1, dtype=x.dtype) for t in tables]
    return gather(lib, lib.xp.concat(sums, axis=axis) if sums[1:] else sums[0], axis, places)


def channels_first(lib: Library, x: Array, ndim: int, channels_last: bool) -> Array:
    """An image with its `ndim` spatial axes last."""
    return move_axis(lib, x, -1, -1 - ndim) if channels_last else x


def restore_layout(lib: Library, x: Array, ndim: int, channels_last: bool) -> Array:
    """The inverse of `channels_first`."""
    return move_axis(lib, x, -1 - ndim, -1) if channels_last else x


def move_axis(lib: Library, x: Array, source: int, target: int) -> Array:
    # torch.vmap has no rule for moveaxis.
    order = list(range(x.ndim))
    order.insert(target % x.ndim, order.pop(source))
    return lib.xp.permute_dims(x, tuple(order))
