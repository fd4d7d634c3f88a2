"""The axes that windows slide along: which cells a chunk reads, and how it pads them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from convkit._args.basic import ceil_div
from convkit._args.dtypes import NDArray
from convkit._backends.dask.cuts import Cuts, between, clip, spans
from convkit.geometry._axis import Axis, fold_indices

# Wide padding lengthens the end chunks. One that grows past twice the usual length, and past
# _SHORT, is split, but into few parts, so that the graph grows only when their size demands it.
_SHORT = 256
_MOST_PARTS = 8


def _sources(positions: range, a: Axis, mode: str) -> NDArray:
    return fold_indices(np.arange(positions.start, positions.stop), a.size, a.low, a.high, mode)


class Fold(NamedTuple):
    """`positions` of a padded axis, to be copied from the cells `reads`, joined."""

    axis: Axis
    mode: str
    positions: range
    reads: tuple[range, ...]

    def table(self) -> NDArray:
        cells = _sources(self.positions, self.axis, self.mode)
        starts = np.array([part.start for part in self.reads])
        offsets = np.cumsum([0, *map(len, self.reads)])
        part = np.searchsorted(starts, cells, side="right") - 1
        return cells - starts[part] + offsets[part]


class Piece(NamedTuple):
    """One axis of a block, as a small problem of its own: `size` cells, in the call's mode.

    Blocks that pose the same problem have equal pieces, wherever they lie.
    """

    size: int
    pads: tuple[int, int]
    overhang: int = 0  # how far the last window passes the high pad
    fold: Fold | None = None  # makes the cells, where no pads could
    origin: int = 0  # of the cells in the whole axis, if the result holds positions


class Sliding(Cuts):
    """A spatial axis. `beneath` gives what a part reads of the operand that is not weights."""

    def resolve(self, part: range) -> tuple[tuple[range, ...], Piece]:
        raise NotImplementedError

    def beneath(self, part: range) -> tuple[range, ...]:
        return self.resolve(part)[0]


def _limited(parts: list[range], usual: int) -> Iterable[range]:
    longest = max(2 * usual, _SHORT)
    for part in parts:
        if len(part) <= longest:
            yield part
        else:
            step = max(usual, ceil_div(len(part), _MOST_PARTS))
            yield from (part[start : start + step] for start in range(0, len(part), step))


def _merged(parts: Iterable[range]) -> tuple[range, ...]:
    merged: list[range] = []
    for part in sorted(filter(None, parts), key=lambda part: part.start):
        if merged and part.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, part.stop))
        else:
            merged.append(part)
    return tuple(merged)


def _pads_itself(mode: str, width: int, cells: int, of: int) -> bool:
    """Whether `cells` at the end of an axis `of` more give the same `width` of padding."""
    if mode == "constant" or width == 0 or cells == of:
        return True
    if mode == "edge":
        return cells > 0
    return mode != "wrap" and width + (mode == "reflect") <= cells


class Windows(Sliding):
    """Each window goes to the chunk under its centre. An axis that keeps its length keeps its
    chunks, wherever the window is centred."""

    def __init__(self, a: Axis, chunks: Sequence[int], mode: str, *, placed: bool = False) -> None:
        shift = 0 if (a.windows, a.stride) == (a.size, 1) else a.low - (a.span - 1) // 2
        edges = [ceil_div(part.start + shift, a.stride) for part in spans(chunks)[1:]]
        parts = between(edges, a.windows)
        super().__init__(list(_limited(parts, ceil_div(max(chunks), a.stride))) if edges else parts)
        self.axis, self.mode, self.placed = a, mode, placed

    def resolve(self, part: range) -> tuple[tuple[range, ...], Piece]:
        a, kept = self.axis, self.axis.kept
        start = part.start * a.stride
        stop = (part.stop - 1) * a.stride + a.span if part else start
        overhang = clip(stop - a.padded, 0, stop - start)
        stop -= overhang
        low, count = max(a.low, 0), len(kept)
        inside = kept[clip(start - low, 0, count) : clip(stop - low, 0, count)]
        before = clip(low - start, 0, stop - start)
        after = stop - start - before - len(inside)
        if _pads_itself(self.mode, max(before, after), len(inside), count):
            origin = inside.start * self.placed
            return (inside,), Piece(len(inside), (before, after), overhang, None, origin)
        piece = Piece(stop - start, (0, 0), overhang)
        if self.mode == "wrap" and inside and max(before, after) <= count:
            return (kept[count - before :], inside, kept[:after]), piece
        reads = [inside]
        for border in filter(None, (range(start, start + before), range(stop - after, stop))):
            # Every mode repeats itself within twice the input's length.
            cells = _sources(border[: 2 * count], a, self.mode)
            reads.append(range(cells.min(), cells.max() + 1))
        fold = Fold(a, self.mode, range(start, stop), _merged(reads))
        return fold.reads, piece._replace(fold=fold)


class Covered(Sliding):
    """An image, cut where the `chunks` of its windows start. A part reads the windows over it.

    The padding must be constant, and no overhang may lie on cells that `high` crops.
    """

    def __init__(self, a: Axis, chunks: Sequence[int]) -> None:
        shift = a.low - max(a.span - a.stride, 0) // 2
        edges = (part.start * a.stride - shift for part in spans(chunks)[1:])
        super().__init__(between(edges, a.size))
        self.axis = a

    def resolve(self, part: range) -> tuple[tuple[range, ...], Piece]:
        a = self.axis
        # A part that no window touches takes the nearest one, which its pads then keep clear.
        first = clip(ceil_div(part.start + a.low - a.span + 1, a.stride), 0, a.windows - 1)
        last = clip((part.stop - 1 + a.low) // a.stride, first, a.windows - 1)
        low = part.start + a.low - first * a.stride
        high = (last - first) * a.stride + a.span - low - len(part)
        return (range(first, last + 1),), Piece(len(part), (low, high))
