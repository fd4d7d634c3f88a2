"""A Dask array whose every block is one call on regions of other arrays."""

import bisect
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from convkit._args.basic import Array, Shape
from convkit._args.dtypes import DType
from convkit._ext.core.cache import Cached

# The cells to read on one axis: a range, several ranges to join, or None for all.
Read: TypeAlias = range | tuple[range, ...] | None
# What one block is: a picklable function, and the region of each operand to call it on.
Block: TypeAlias = tuple[Callable[..., Any], Sequence[Sequence[Read]]]
Bounds: TypeAlias = tuple[tuple[int, int], ...]


def _slices(bounds: Bounds) -> tuple[slice, ...]:
    return tuple(slice(*ends) for ends in bounds)


def _cut(bounds: Bounds, block: Array) -> Array:
    # A view of a halo would keep its whole block in memory.
    part = block[_slices(bounds)]
    return part.copy() if 2 * part.size <= block.size else part


@Cached
def _cutter(bounds: Bounds) -> Callable[[Array], Array]:
    """Tasks share one function for each cut, which keeps a pickled graph small."""
    return functools.partial(_cut, bounds)


def _join(shape: Shape, dtype: DType, places: Sequence[Bounds], parts: Sequence[Array]) -> Array:
    if len(parts) == 1:
        return parts[0] if parts[0].dtype == dtype else parts[0].astype(dtype)
    joined = np.empty_like(parts[0], dtype, order="C", shape=shape)
    for bounds, part in zip(places, parts):
        joined[_slices(bounds)] = part
    return joined


def _call(function: Callable[..., Any], joins: Sequence[Any], *regions: Any) -> Any:
    return function(*(join and join(parts) for join, parts in zip(joins, regions)))


class _Source:
    """An operand, and the tasks that cut parts out of its blocks."""

    def __init__(self, array: Array, name: str, tasks: dict[Any, Any]) -> None:
        self.array, self.name, self.tasks = array, name, tasks
        self.edges = [[0, *itertools.accumulate(chunks)] for chunks in array.chunks]
        self.whole = [[(0, length) for length in chunks] for chunks in array.chunks]
        self.keys: dict[tuple[Shape, Bounds], Any] = {}

    def _segments(self, axis: int, read: Read) -> list[tuple[int, Any, Any]]:
        """Each chunk that `read` touches, its cells there, and their place once joined."""
        edges, segments, place = self.edges[axis], [], 0
        read = range(edges[-1]) if read is None else read
        for part in read if isinstance(read, tuple) else (read,):
            start = part.start
            while start < part.stop:
                chunk = bisect.bisect_right(edges, start) - 1
                count = min(part.stop, edges[chunk + 1]) - start
                first = start - edges[chunk]
                segments.append((chunk, (first, first + count), (place, place + count)))
                start, place = start + count, place + count
        return segments or [(0, (0, 0), (0, 0))]

    def _key(self, index: Shape, bounds: Bounds) -> Any:
        block = (self.array.name, *index)
        if bounds == tuple(map(operator.getitem, self.whole, index)):
            return block
        # A halo is a task of its own, so that only the halo travels between workers.
        key = self.keys.setdefault((index, bounds), (self.name, len(self.keys)))
        self.tasks[key] = (_cutter(bounds), block)
        return key

    def region(self, reads: Sequence[Read]) -> tuple[Callable[..., Array], list[Any]]:
        """The keys of a region's parts, and the function that joins them."""
        axes = [self._segments(axis, read) for axis, read in enumerate(reads)]
        keys, places = [], []
        for segments in itertools.product(*axes):
            index, bounds, place = zip(*segments) if segments else ((), (), ())
            keys.append(self._key(index, bounds))
            places.append(place)
        shape = tuple(segments[-1][2][1] for segments in axes)
        return functools.partial(_join, shape, self.array.dtype, places), keys


def build(
    name: str,
    operands: Sequence[Array],
    parts: Sequence[Sequence[range]],
    dtypes: Sequence[DType],
    block_at: Callable[[Shape], Block],
) -> Array:
    """The array that has the chunks `parts`, and the block `block_at(index)` at each index.

    Operands are Dask arrays or None. With two `dtypes`, blocks are pairs and so is the result.
    """
    tasks: dict[Any, Any] = {}
    sources = [
        None if array is None else _Source(array, f"halo-{name}-{position}", tasks)
        for position, array in enumerate(operands)
    ]
    indices = list(itertools.product(*(range(len(axis)) for axis in parts)))
    for index in indices:
        function, reads = block_at(index)
        joins, keys = zip(*(s.region(r) if s else (None, []) for s, r in zip(sources, reads)))
        tasks[(name, *index)] = (functools.partial(_call, function, joins), *keys)
    arrays = [array for array in operands if array is not None]
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=arrays)
    chunks = tuple(tuple(map(len, axis)) for axis in parts)

    def array(graph: HighLevelGraph, name: str, dtype: DType) -> Array:
        meta = np.empty_like(operands[0]._meta, dtype, shape=(0,) * len(chunks))
        return da.Array(graph, name, chunks, meta=meta)

    if len(dtypes) == 1:
        return array(graph, name, dtypes[0])
    results = []
    for position, dtype in enumerate(dtypes):
        item = f"{name}-{position}"
        layer = {(item, *index): (operator.getitem, (name, *index), position) for index in indices}
        layers, needs = {**graph.layers, item: layer}, {**graph.dependencies, item: {name}}
        results.append(array(HighLevelGraph(layers, needs), item, dtype))
    return tuple(results)
