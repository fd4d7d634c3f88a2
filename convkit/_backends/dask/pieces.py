"""How one axis of a result is chunked, and which cells of the source each chunk needs."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from convkit._args.basic import ceil_div
from convkit._args.dtypes import NDArray
from convkit.geometry._axis import Axis, fold_indices

# Wide padding lengthens the end chunks. One that grows past twice the usual length, and past
# _SHORT, is split, but into few parts: the graph must not grow with the padding.
_SHORT = 256
_MOST_PARTS = 8


class Piece(NamedTuple):
    """The cells `result` of one axis, which come from `reads` of the source, joined.

    A block is then a small problem of its own, on `size` cells with constant `pads`. Where
    another mode pads, `folded` gives the positions of the padded axis to copy the cells into.
    """

    result: range
    reads: tuple[range, ...]
    size: int
    pads: tuple[int, int]
    overhang: int = 0  # how much of the high pad lies past the padded axis
    folded: range | None = None

    def fold_table(self, a: Axis, mode: str) -> NDArray:
        """For each position in `folded`, the cell of the joined `reads` that it copies."""
        assert self.folded is not None
        cells = _sources(self.folded, a, mode)
        starts = np.array([part.start for part in self.reads])
        offsets = np.cumsum([0, *map(len, self.reads)])
        part = np.searchsorted(starts, cells, side="right") - 1
        return cells - starts[part] + offsets[part]


def _sources(positions: range, a: Axis, mode: str) -> NDArray:
    return fold_indices(np.arange(positions.start, positions.stop), a.size, a.low, a.high, mode)


def _clip(value: int, low: int, high: int) -> int:
    return max(low, min(value, high))


def between(edges: Iterable[int], length: int) -> list[range]:
    """Cut `length` cells at `edges`. No part is empty, unless the axis is."""
    cuts = sorted({0, length, *(_clip(edge, 0, length) for edge in edges)})
    return [range(*pair) for pair in itertools.pairwise(cuts)] or [range(0)]


def spans(chunks: Sequence[int]) -> list[range]:
    """The cells of each chunk."""
    return between(itertools.accumulate(chunks), sum(chunks))


def _limited(parts: list[range], usual: int) -> Iterable[range]:
    for part in parts:
        if len(part) <= max(2 * usual, _SHORT):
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
    return tuple(merged) or (range(0),)


def _forward_piece(a: Axis, windows: range, mode: str) -> Piece:
    start = windows.start * a.stride
    stop = (windows.stop - 1) * a.stride + a.span if windows else start
    low, count = max(a.low, 0), len(a.kept)
    inside = a.kept[_clip(start - low, 0, count) : _clip(stop - low, 0, count)]
    overhang = _clip(stop - a.padded, 0, stop - start)
    before = _clip(low - start, 0, stop - start - overhang)
    after = stop - start - before - len(inside)
    if mode == "constant" or before + after == overhang:
        return Piece(windows, _merged([inside]), len(inside), (before, after), overhang)
    reads = [inside]
    for border in (range(start, start + before), range(stop - after, stop - overhang)):
        # Every mode repeats itself within twice the input's length.
        cells = _sources(border[: 2 * count], a, mode)
        reads.append(range(cells.min(), cells.max() + 1) if border else border)
    folded = range(start, stop - overhang)
    return Piece(windows, _merged(reads), len(folded), (0, overhang), overhang, folded)


def forward_pieces(a: Axis, chunks: Sequence[int], mode: str) -> list[Piece]:
    """Give each window to the chunk under its centre, so that "same" keeps the chunks."""
    shift = a.low - (a.span - 1) // 2
    edges = [ceil_div(part.start + shift, a.stride) for part in spans(chunks)[1:]]
    parts = between(edges, a.windows)
    if edges:
        parts = list(_limited(parts, ceil_div(max(chunks), a.stride)))
    return [_forward_piece(a, windows, mode) for windows in parts]


def adjoint_pieces(a: Axis, chunks: Sequence[int]) -> list[Piece]:
    """Cut the image where the `chunks` of its windows start; each part reads the windows over it.

    The padding must be constant, and no overhang may lie on cells that `high` crops.
    """
    shift = a.low - max(a.span - a.stride, 0) // 2
    pieces = []
    for cells in between((part.start * a.stride - shift for part in spans(chunks)[1:]), a.size):
        # A part that no window touches takes the nearest one, which its pads then keep clear.
        first = _clip(ceil_div(cells.start + a.low - a.span + 1, a.stride), 0, a.windows - 1)
        last = _clip((cells.stop - 1 + a.low) // a.stride, first, a.windows - 1)
        low = cells.start + a.low - first * a.stride
        high = (last - first) * a.stride + a.span - low - len(cells)
        pieces.append(Piece(cells, (range(first, last + 1),), len(cells), (low, high)))
    return pieces
