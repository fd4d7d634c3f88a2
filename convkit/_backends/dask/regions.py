"""The region of an operand that a block reads: its parts, and how a worker joins them."""

import bisect
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from convkit._args.basic import Array, Shape
from convkit._args.dtypes import DType

# What a block reads on one axis: None for all, or a method of one of the result's `Cuts`, which
# gives a range of cells or several to join.
Read: TypeAlias = Callable[[range], range | tuple[range, ...]] | None


class Segment(NamedTuple):
    """Cells `start` to `stop`, on one axis of a chunk of `length`."""

    start: int
    stop: int
    length: int


Segments: TypeAlias = tuple[Segment, ...]


class Expanded(NamedTuple):
    """A Dask array seen with more axes of one cell, which costs no layer in the graph."""

    array: Array
    shape: Shape
    own: Shape  # the axes that the array has

    @classmethod
    def of(cls, array: Array, shape: Shape) -> "Expanded | None":
        """None if `shape`, of as many cells, is not the array's with ones put in."""
        own: list[int] = []
        for axis, length in enumerate(shape):
            if array.shape[len(own) : len(own) + 1] == (length,):
                own.append(axis)
            elif length != 1:
                return None
        return cls(array, shape, tuple(own)) if len(own) == array.ndim else None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def chunks(self) -> tuple[Shape, ...]:
        chunks = dict(zip(self.own, self.array.chunks))
        return tuple(chunks.get(axis, (1,)) for axis in range(self.ndim))


def segments(edges: Sequence[int], cells: range | tuple[range, ...]) -> tuple[Shape, Segments]:
    """The chunks between `edges` that `cells` touch, in order, and the cells in each."""
    chunks, found = [], []
    for part in cells if isinstance(cells, tuple) else (cells,):
        start = part.start
        while start < part.stop:
            chunk = bisect.bisect_right(edges, start) - 1
            low, high = edges[chunk], edges[chunk + 1]
            chunks.append(chunk)
            found.append(Segment(start - low, min(part.stop, high) - low, high - low))
            start = high
    return (tuple(chunks), tuple(found)) if chunks else ((0,), (Segment(0, 0, edges[1]),))


def slab(axis: int, start: int, stop: int, chunk: Array) -> Array:
    """A copy, since a view would keep its whole chunk in memory."""
    return chunk[(slice(None),) * axis + (slice(start, stop),)].copy()


def _moves(axis: Segments) -> list[tuple[Segment, slice]]:
    """Each segment, and its place once joined."""
    edges = [0, *itertools.accumulate(stop - start for start, stop, _ in axis)]
    return list(zip(axis, map(slice, edges, edges[1:])))


def _trimmed(part: Array, box: Segments) -> Array:
    """A part is a chunk, or a slab that is already cut on one axis."""
    cuts = (
        slice(None) if n == stop - start else slice(start, stop)
        for n, (start, stop, _) in zip(part.shape, box)
    )
    return part[(*cuts, ...)]


class Region(NamedTuple):
    """It has a part for each choice of one segment an axis."""

    dtype: DType
    axes: tuple[Segments, ...]
    own: Shape  # the axes that the parts have

    @property
    def parts(self) -> int:
        return math.prod(map(len, self.axes))

    def join(self, parts: Sequence[Array]) -> Array:
        shape = tuple(sum(stop - start for start, stop, _ in axis) for axis in self.axes)
        parts = [np.asarray(part) if np.isscalar(part) else part for part in parts]
        if len(parts) == 1 and 0 not in shape:
            part = _trimmed(parts[0], tuple(self.axes[axis][0] for axis in self.own))
            return part.astype(self.dtype, copy=False).reshape(shape)
        joined = np.empty_like(parts[0], self.dtype, order="C", shape=shape)
        if joined.size:
            target = joined.reshape([shape[axis] for axis in self.own])
            moves = itertools.product(*(_moves(self.axes[axis]) for axis in self.own))
            for move, part in zip(moves, parts):
                box, place = zip(*move)
                target[place] = _trimmed(part, box)
        return joined
