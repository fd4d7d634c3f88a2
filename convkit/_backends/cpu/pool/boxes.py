"""How a pool is cut into boxes of outputs and chunks of taps.

The cut follows the shape and the caches, and never the number of threads.
"""

import bisect
import math
from typing import NamedTuple

from convkit._args.basic import ceil_div
from convkit._backends.cpu import machine
from convkit._backends.cpu.machine import CACHE_LINE
from convkit._backends.cpu.pool.axes import BINS, PLAIN, SPREAD, WINDOW, PoolAxis

MOST_PARTIAL_BYTES = 4 << 20  # of the partial results of chunks, or of slices

MOST_WINDOWS = 1 << 14  # on one axis of a box, each of which may need a table entry
MOST_TERMS = 4096  # that the kernels add up accurately on one axis
MOST_WORK = 1 << 28  # terms of a plain maximum in one pass, during which Ctrl-C must wait
FEWEST_CHUNK_ROWS = 8  # fewer make merging the chunks cost as much as reducing them
TURNED_ROWS = 32  # that fill the vectors of a pass that transposes
SHORT_AXIS = 8  # an inner axis that may not fill a vector
SHORT_WINDOW = 16  # taps that are gathered into lanes at any stride


class Cutting(NamedTuple):
    buffer_cells: int  # the most that any pass reads or writes
    levels: int  # of the tree that merges a box's chunks
    slices: int  # tasks that share a box's chunks
    cycles: float  # a guess, for the whole pool


def _extent(axis: PoolAxis, box: int, taps: int) -> int:
    """The most cells or outputs that a chunk has on this axis."""
    reach = (taps - 1) * axis.dilation
    if axis.kind == BINS:
        cells = ceil_div((box - 1) * axis.cells, axis.outputs) + taps
    elif axis.kind == SPREAD:
        cells = (box - 1 + reach) // axis.stride + 1
    else:
        cells = (box - 1) * axis.stride + reach + 1
    return max(box, min(cells, axis.cells))


def _volume(axes: list[PoolAxis]) -> int:
    return math.prod(_extent(axis, axis.box, axis.chunk) for axis in axes)


def _sharing_floor(axis: PoolAxis, ratio: int) -> int:
    """The shortest box that has `ratio` cells of its own for each that it shares."""
    span = (axis.kernel - 1) * axis.dilation + 1
    if axis.kind == BINS:
        return ceil_div(ratio * axis.outputs, axis.cells)
    if axis.kind == SPREAD:
        return max(min(axis.stride, machine.current.long_row), ratio * (span - axis.stride))
    return max(1, ceil_div(ratio * (span - axis.stride), axis.stride))


def _room(axes: list[PoolAxis], axis: PoolAxis, budget: int) -> int:
    return budget * _extent(axis, axis.box, axis.chunk) // _volume(axes)


def _shrink_box(axes: list[PoolAxis], axis: PoolAxis, budget: int, floor: int) -> None:
    """Shorten the box on `axis` until the chunk fits the budget, but not below `floor`."""
    if _volume(axes) <= budget:
        return
    fits = bisect.bisect(
        range(1, axis.box + 1),
        _room(axes, axis, budget),
        key=lambda n: _extent(axis, n, axis.chunk),
    )
    box = max(fits, floor, 1)
    if box >= axis.box:
        return
    axis.box = ceil_div(axis.outputs, ceil_div(axis.outputs, box))
    if axis.kind == SPREAD and axis.box > axis.stride:  # boxes in one phase share their tables
        axis.box -= axis.box % axis.stride


def _fills_vectors(row: PoolAxis) -> bool:
    """Whether the kernels can reduce the last axis without transposing it."""
    if row.kind == SPREAD:
        return row.stride == 1
    if row.kind == WINDOW and (
        row.stride <= 2 or (row.dilation == 1 and row.kernel <= SHORT_WINDOW)
    ):
        return True
    return row.kernel >= machine.current.long_row


def _fit_caches(axes: list[PoolAxis], size: int) -> None:
    """Cut the outer axes first: that keeps a box in one piece, in the source and in the result."""
    last = max(i for i, axis in enumerate(axes) if axis.kind != PLAIN)
    row, channels = axes[last], axes[last + 1 :]
    small, large = (
        machine.current.small_pool_bytes // size,
        machine.current.large_pool_bytes // size,
    )
    if all(axis.outputs * 2 > axis.cells for axis in axes):  # no pass shrinks the data
        small //= 2
    if not channels and row.is_global and all(axis.kind == PLAIN for axis in axes[:last]):
        small = large  # the one pass leaves next to nothing for the cache to hold
    has_vectors = _volume(channels) >= SHORT_AXIS if channels else _fills_vectors(row)
    for budget, ratio in (small, 8), (large, 3):
        for i, axis in enumerate(axes[:last]):
            rows = 1 if has_vectors else ceil_div(TURNED_ROWS, _volume(axes[i + 1 : last]))
            if axis.kind == WINDOW:
                rows = ceil_div(rows, axis.stride)
            # Where the source is densest along an outer axis, use its cache lines whole.
            line = CACHE_LINE // (abs(axis.cell_steps[0]) or CACHE_LINE)
            _shrink_box(axes, axis, budget, max(_sharing_floor(axis, ratio), rows, line))
            if axis.box > 1:
                budget = large

    if _volume(axes) > large or _volume(axes[:last]) == 1:
        long_row = machine.current.long_row // _volume(channels)
        if row.kind != SPREAD:
            long_row = long_row * row.outputs // max(row.cells, 1)
        _shrink_box(axes, row, small, max(_sharing_floor(row, 8), long_row))
    for axis in channels:
        _shrink_box(axes, axis, large, machine.current.long_row)


def _cut_chunks(axes: list[PoolAxis], size: int) -> None:
    """A large window that is alone in its box streams through the cache in chunks."""
    row = next(axis for axis in reversed(axes) if axis.kind != PLAIN)
    small, large = (
        machine.current.pool_chunk_bytes // size,
        machine.current.large_pool_bytes // size,
    )
    if row is axes[-1] and row.is_global and _volume(axes) <= large:
        return
    for axis in axes:
        if axis.kind == PLAIN:
            continue
        if axis.box > 1 or axis.kind == SPREAD or _volume(axes) <= 2 * small:
            break
        floor = FEWEST_CHUNK_ROWS if axis is row else 1
        if axis is not row and _volume(axes[axes.index(axis) + 1 :]) < large // FEWEST_CHUNK_ROWS:
            floor = FEWEST_CHUNK_ROWS
        taps = max(floor, _room(axes, axis, small) // axis.dilation)
        if 2 * taps <= _extent(axis, 1, axis.chunk):
            axis.chunk = min(axis.chunk, taps)
        if axis.chunk > 1:
            break


def _levels(axes: list[PoolAxis]) -> int:
    return (math.prod(ceil_div(axis.kernel, axis.chunk) for axis in axes) - 1).bit_length()


def _box_cells(axes: list[PoolAxis]) -> int:
    return math.prod(axis.box for axis in axes)


def _halve_box(axes: list[PoolAxis]) -> None:
    axis = max(axes, key=lambda axis: axis.box)
    axis.box = ceil_div(axis.box, 2)


def _fit_scratch(axes: list[PoolAxis], size: int) -> None:
    """Halve boxes and chunks until the limits hold, whatever the geometry."""
    while _volume(axes) * size > machine.current.most_pool_bytes:
        plain = [axis for axis in axes if axis.kind == PLAIN and axis.box > 2 * SHORT_AXIS]
        axis = max(plain or axes, key=lambda axis: _extent(axis, axis.box, axis.chunk))
        if axis.box > 1 and _extent(axis, axis.box, 1) >= _extent(axis, 1, axis.chunk):
            axis.box = ceil_div(axis.box, 2)
        else:
            axis.chunk = ceil_div(axis.chunk, 2)
    for axis in axes:
        if axis.kind == WINDOW and axis.chunk < axis.kernel:
            # Windows further apart than the axis is long have no useful taps in common.
            axis.box = min(axis.box, axis.cells // axis.stride + 1)
    while 4 * _levels(axes) * _box_cells(axes) * size > MOST_PARTIAL_BYTES:
        _halve_box(axes)


def _terms(axis: PoolAxis, taps: int) -> int:
    """The most cells that `taps` taps bring to one output."""
    terms = ceil_div(taps, axis.stride) if axis.kind == SPREAD else taps
    return max(1, min(terms, ceil_div(axis.cells, axis.dilation)))


def _boxes(axes: list[PoolAxis]) -> int:
    return math.prod(ceil_div(axis.outputs, axis.box) for axis in axes)


def _chunks(axes: list[PoolAxis]) -> int:
    return math.prod(ceil_div(_terms(axis, axis.kernel), _terms(axis, axis.chunk)) for axis in axes)


def _box_cycles(axes: list[PoolAxis], size: int, effort: float) -> float:
    reads = sum(
        _terms(axis, axis.chunk) * axis.box / _extent(axis, axis.box, axis.chunk)
        for axis in axes
        if axis.kind != PLAIN
    )
    return _chunks(axes) * _volume(axes) * size * effort * (0.1 + reads / 32)


def cut(axes: list[PoolAxis], size: int, sums: bool, effort: float, worst: float) -> Cutting:
    """Set `box` and `chunk` on every axis, for cells of `size` bytes. `effort` is the cost of a
    cell, as a multiple of its cost in a plain maximum, and `worst` the most for a term."""
    for axis in axes:
        axis.box = axis.outputs if axis.kind == PLAIN else min(axis.outputs, MOST_WINDOWS)
        axis.chunk = axis.kernel
        if sums and _terms(axis, axis.kernel) > MOST_TERMS:
            axis.chunk = MOST_TERMS * (axis.stride if axis.kind == SPREAD else 1)
    _fit_caches(axes, size)
    _cut_chunks(axes, size)
    _fit_scratch(axes, size)
    while worst * _box_cells(axes) * max(_terms(axis, axis.chunk) for axis in axes) > MOST_WORK:
        _halve_box(axes)
    for axis in axes:
        while (
            _boxes(axes) < machine.current.enough_tasks
            and axis.box >= 2 * max(_sharing_floor(axis, 2), SHORT_AXIS * (axis is axes[-1]))
            and _box_cycles(axes, size, effort) > machine.current.task_cycles * _chunks(axes)
        ):
            axis.box = ceil_div(axis.box, 2)
    boxes = _boxes(axes)
    slices = min(
        _chunks(axes),
        ceil_div(machine.current.enough_tasks, boxes),
        MOST_PARTIAL_BYTES // (2 * boxes * _box_cells(axes) * size),
    )
    return Cutting(
        _volume(axes), _levels(axes), max(1, slices), boxes * _box_cycles(axes, size, effort)
    )
