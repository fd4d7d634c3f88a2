"""The adjoint of padding that copies cells, for one block of a padded array at a time."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from convkit._args.dtypes import NDArray
from convkit._backends.cpu.conv.layout import even_block
from convkit.geometry._axis import Axis, fold_indices

_GAP = 1 << 16  # cells that cost about as much as one more block


def padded_cells(axis: Axis) -> list[range]:
    """Stretches that hold every position that a window reads. The input's first cell is 0."""
    if axis.reach < _GAP * axis.windows * axis.kernel:
        return [range(-axis.low, axis.reach - axis.low)]
    starts = np.array(range(0, axis.windows * axis.stride, axis.stride))
    taps = np.array(range(0, axis.span, axis.dilation))
    cells = np.unique(np.add.outer(starts, taps)) - axis.low
    stretches = np.split(cells, np.flatnonzero(np.diff(cells) > _GAP) + 1)
    return [range(stretch[0], stretch[-1] + 1) for stretch in stretches]


def blocks(whole: Sequence[list[range]], cells: int) -> Iterator[tuple[range, ...]]:
    """Cut the stretches of each axis into boxes of at most `cells`, keeping the last axes whole."""
    cut = []
    for stretches in reversed(whole):
        size = even_block(max(map(len, stretches)), cells)
        cut.append([one[at : at + size] for one in stretches for at in range(0, len(one), size)])
        cells //= size
    return itertools.product(*reversed(cut))


class _Run(NamedTuple):
    """Positions of a block that copy consecutive cells, rising or falling, or all the same one."""

    positions: slice
    cell: int  # the lowest
    direction: int

    @property
    def cells(self) -> int:
        return self.positions.stop - self.positions.start if self.direction else 1

    def of(self, block: NDArray, a: int) -> NDArray:
        """The run's share of each of its cells, in rising order."""
        part = _along(block, a, self.positions)
        if self.direction == 0:
            # NumPy adds pairwise only along a dense axis, so long margins need a wider type.
            wide = np.promote_types(part.dtype, np.float64) if part.dtype.kind in "fc" else None
            return part.sum(a, wide, keepdims=True)
        return _along(part, a, slice(None, None, self.direction))


def _along(array: NDArray, a: int, part: slice) -> NDArray:
    return array[(slice(None),) * a + (part,)]


def _runs(axis: Axis, region: range, mode: str) -> list[_Run]:
    padded = np.arange(region.start, region.stop) + axis.low
    cells = fold_indices(padded, axis.size, axis.low, axis.high, mode)
    steps = np.diff(cells)
    # Runs end where the step changes, and where the input itself begins and ends.
    ends = set((np.flatnonzero(np.diff(steps)) + 1).tolist())
    ends |= {end - region.start for end in (axis.kept.start, axis.kept.stop) if end in region}
    ends |= set((np.flatnonzero(abs(steps) > 1) + 1).tolist())
    return [
        _Run(slice(a, b), int(min(cells[a], cells[b - 1])), int(steps[a]) if b - a > 1 else 1)
        for a, b in itertools.pairwise(sorted(ends | {0, len(region)}))
    ]


@np.errstate(all="ignore")  # overflow and NaN are results like any other
def fold(
    target: NDArray, block: NDArray, axes: Sequence[Axis], regions: Sequence[range], mode: str
) -> None:
    """Add a block to the cells of `target` that it copies. Channels come last in both."""
    first = block.ndim - 1 - len(axes)
    remaining = []
    for a, (axis, region) in enumerate(zip(axes, regions), first):
        inside = range(max(region.start, axis.kept.start), min(region.stop, axis.kept.stop))
        start = inside.start - region.start
        runs = [_Run(slice(start, start + len(inside)), inside.start, 1)] if inside else []
        for run in _runs(axis, region, mode):
            if region.start + run.positions.start in inside:
                continue
            if run.cell in inside and run.cell + run.cells - 1 in inside:
                # Folding within the block first keeps the corners from multiplying.
                at = run.cell - region.start
                _along(block, a, slice(at, at + run.cells))[...] += run.of(block, a)
            else:
                runs.append(run)
        remaining.append(runs)
    for corner in itertools.product(*remaining):
        part, cells = block, target
        for a, run in enumerate(corner, first):
            part, cells = run.of(part, a), _along(cells, a, slice(run.cell, run.cell + run.cells))
        np.add(cells, part, out=cells, casting="unsafe")
