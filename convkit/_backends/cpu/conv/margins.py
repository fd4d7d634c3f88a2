"""The adjoint of padding that copies cells, for one box of a padded array at a time."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from convkit._args.dtypes import NDArray
from convkit._ext.core.cache import Cached
from convkit.geometry._axis import Axis, fold_indices

POSITION_BYTES = 48  # that working out a fold takes, for each position on an axis
_MOST_REMEMBERED = 1024  # positions in a table that is worth keeping


def compact(axis: Axis) -> Axis:
    """The axis, or if few of its many padded positions are read, one of only those positions."""
    common = math.gcd(axis.stride, axis.dilation)
    divided = axis._replace(stride=axis.stride // common, dilation=axis.dilation // common, low=0)
    disjoint = axis._replace(stride=axis.kernel, dilation=1, low=0)
    shortest = min(divided, disjoint, key=lambda other: other.reach)
    return shortest if shortest.reach < axis.reach - len(axis.kept) else axis


def read_range(axis: Axis) -> range:
    """The positions from the first that a window reads to the last. The input starts at 0."""
    return range(-axis.low, axis.reach - axis.low)


def slabs(axes: Sequence[Axis]) -> Iterator[list[range]]:
    """Boxes that hold, once each, the positions in the padding that windows read."""
    ranges = list(map(read_range, axes))
    for a, axis in enumerate(axes):
        start, stop = ranges[a].start, ranges[a].stop
        for side in (range(start, min(axis.kept.start, stop)), range(axis.kept.stop, stop)):
            if side:
                yield [*ranges[:a], side, *ranges[a + 1 :]]
        ranges[a] = range(axis.kept.start, min(axis.kept.stop, stop))
        if not ranges[a]:
            return


class _Fold(NamedTuple):
    """Where the positions of a box land, along one axis."""

    cells: slice | NDArray  # rising
    firsts: slice | NDArray  # the first position that lands on each
    # The other positions in the order of their cells, where each cell's begin among them, and
    # which of `cells` that is.
    others: NDArray
    starts: NDArray
    repeated: NDArray


def _sliced(indices: NDArray) -> slice | NDArray:
    first = int(indices[0])
    return slice(first, first + len(indices)) if (np.diff(indices) == 1).all() else indices


def _copied_cells(axis: Axis, region: range, mode: str) -> tuple[NDArray, NDArray]:
    """The cell that each position of the `compact` axis copies, and whether it is not its own."""
    short = compact(axis)
    positions = np.arange(region.start, region.stop) + short.low
    if short != axis and (short.stride, short.dilation) == (axis.kernel, 1):
        window, tap = np.divmod(positions, axis.kernel)
        positions = window * axis.stride + tap * axis.dilation
    elif short != axis:
        positions *= axis.stride // short.stride
    cells = fold_indices(positions, axis.size, axis.low, axis.high, mode)
    return cells, cells != positions - axis.low


def sources(axis: Axis, cells: range, mode: str, longest: int) -> list[range]:
    """The positions of the `compact` axis that are read, and that copy one of `cells`.

    At most `longest` positions are looked at together.
    """
    read, kept = read_range(compact(axis)), axis.kept
    if cells.start <= kept.start and kept.stop <= cells.stop:
        return [read]
    found, unknown = [], [read]
    if compact(axis) == axis:
        found = [range(max(cells.start, kept.start), min(cells.stop, kept.stop, read.stop))]
        unknown = [range(read.start, min(kept.start, read.stop)), range(kept.stop, read.stop)]
    for part in (
        side[at : at + longest] for side in unknown for at in range(0, len(side), longest)
    ):
        copied = _copied_cells(axis, part, mode)[0]
        inside = (cells.start <= copied) & (copied < cells.stop)
        edges = part.start + np.flatnonzero(np.diff(inside, prepend=False, append=False))
        found += map(range, edges[::2].tolist(), edges[1::2].tolist())
    joined: list[range] = []
    for run in sorted(filter(None, found), key=lambda run: run.start):
        touches = joined and joined[-1].stop == run.start
        joined.append(range(joined.pop().start, run.stop) if touches else run)
    return joined


def _plan_fold(axis: Axis, region: range, mode: str, origin: int) -> _Fold:
    cells, foreign = _copied_cells(axis, region, mode)
    cells = cells - origin
    # The input's own positions come first, so that they can be taken without a copy.
    order = np.lexsort((foreign, cells))
    is_first = np.diff(cells[order], prepend=-1) > 0
    repeated, starts = np.unique(np.cumsum(is_first)[~is_first] - 1, return_index=True)
    firsts = order[is_first]
    return _Fold(_sliced(cells[firsts]), _sliced(firsts), order[~is_first], starts, repeated)


_remembered_fold = Cached(_plan_fold)


@np.errstate(all="ignore")  # overflow and NaN are results like any other
def fold(
    target: NDArray,
    box: NDArray,
    axes: Sequence[Axis],
    regions: Sequence[range],
    mode: str,
    origin: Sequence[int],
) -> None:
    """Add a box, which this overwrites, to the cells of `target` that it copies.

    Channels come last in both. `regions` are positions of the `compact` axes, and `target` starts
    at the cell `origin` of each.
    """
    wide = np.promote_types(box.dtype, np.float64) if box.dtype.kind in "fc" else box.dtype
    first, scattered = box.ndim - 1 - len(axes), []
    for a, (axis, region, start) in enumerate(zip(axes, regions, origin), first):
        planner = _remembered_fold if len(region) <= _MOST_REMEMBERED else _plan_fold
        plan = planner(axis, region, mode, start)
        before: tuple[Any, ...] = (slice(None),) * a
        others, box = box[(*before, plan.others)], box[(*before, plan.firsts)]
        if len(plan.others):
            box[(*before, plan.repeated)] += np.add.reduceat(others, plan.starts, a, wide)
        if isinstance(plan.cells, slice):
            target = target[(*before, plan.cells)]
        else:
            scattered.append((a, plan.cells))
    if not scattered:
        np.add(target, box, out=target, casting="unsafe")
        return
    moved, cells = zip(*scattered)
    target, box = (np.moveaxis(array, moved, range(len(moved))) for array in (target, box))
    target[np.ix_(*cells)] = target[np.ix_(*cells)] + box
