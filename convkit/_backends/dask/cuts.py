"""How the axes of a result are cut into chunks, and how they merge into the caller's axes."""

import itertools
import math
from collections.abc import Iterable, Sequence

from convkit._args.basic import Shape, ceil_div


def clip(value: int, low: int, high: int) -> int:
    return max(low, min(value, high))


def between(edges: Iterable[int], length: int) -> list[range]:
    """Cut `length` cells at `edges`. No part is empty, unless the axis is."""
    cuts = [0, *sorted({edge for edge in edges if 0 < edge < length}), length]
    return list(map(range, cuts, cuts[1:]))


def spans(chunks: Sequence[int]) -> list[range]:
    """The cells of each chunk."""
    return between(itertools.accumulate(chunks), sum(chunks))


class Cuts:
    """One axis of a result, as a part for each chunk. A `fixed` axis is never cut further.

    A method that takes a part, such as `cells`, says what its block reads of an operand's axis.
    """

    def __init__(self, parts: list[range], *, fixed: bool = False) -> None:
        self.parts, self.fixed, self.summed = parts, fixed, False

    def sum_parts(self) -> None:
        """Let each part give one cell, a term of a sum."""
        self.fixed = self.summed = True

    def cells(self, part: range) -> range:
        return part

    def length(self, part: range) -> int:
        """Of the part's chunk."""
        return 1 if self.summed else len(part)


def whole(length: int) -> Cuts:
    return Cuts([range(length)], fixed=True)


def following(chunks: Sequence[Shape]) -> list[Cuts]:
    """Axes that have these chunks."""
    return [Cuts(spans(axis)) for axis in chunks]


class Groups(Cuts):
    """Whole groups of a convolution, as near as can be to the `chunks` of either channel axis.

    A group has `made` channels in the result, and `read` on the other side.
    """

    def __init__(self, chunks: Shape, groups: int, made: int, read: int) -> None:
        total = max(sum(chunks), 1)
        edges = (edge * groups // total for edge in itertools.accumulate(chunks))
        super().__init__(between(edges, groups))
        self.made, self.read = made, read

    def cells(self, part: range) -> range:
        return range(part.start * self.made, part.stop * self.made)

    def sources(self, part: range) -> range:
        return range(part.start * self.read, part.stop * self.read)

    def length(self, part: range) -> int:
        return len(part) * self.made


def merged_axes(shape: Shape, final: Shape) -> list[range]:
    """For each axis of `final`, the axes of `shape` that make it. The two have the same cells."""
    if shape == final:
        return [range(axis, axis + 1) for axis in range(len(shape))]
    edges = [0]
    for length in final[:-1]:
        stop = edges[-1]
        while math.prod(shape[edges[-1] : stop]) < length:
            stop += 1
        edges.append(stop)
    return list(map(range, edges, [*edges[1:], len(shape)]))


def _divided(part: range, most: int) -> Iterable[range]:
    count = ceil_div(len(part), most)
    return (part[len(part) * i // count : len(part) * (i + 1) // count] for i in range(count))


def fit(axes: Sequence[Cuts], merged: Sequence[range], cells: int) -> None:
    """Cut `axes` anew, until no block has more than `cells` or nothing more can be cut.

    A block must be one stretch of each `merged` axis. So, of the axes that make one, all are
    whole after the first whose parts are longer than a cell.
    """
    most = [max(map(len, axis.parts)) for axis in axes]
    outer = {axis: range(group.start, axis) for group in merged for axis in group}

    def is_free(axis: int) -> bool:
        return all(axes[each].length(range(most[each])) <= 1 for each in outer[axis])

    for axis, cuts in enumerate(axes):
        if not is_free(axis):
            most[axis] = cuts.parts[-1].stop
            cuts.parts = [range(most[axis])]
    longest = list(most)
    while (size := math.prod(cuts.length(range(n)) for cuts, n in zip(axes, most))) > cells:
        free = [a for a, cuts in enumerate(axes) if most[a] > 1 and not cuts.fixed and is_free(a)]
        if not free:
            break
        axis = max(free, key=most.__getitem__)  # Cubes have the smallest halos.
        most[axis] = max(ceil_div(most[axis], 2), most[axis] * cells // size)
    for cuts, before, after in zip(axes, longest, most):
        if after < before:
            cuts.parts = [each for part in cuts.parts for each in _divided(part, after)]
