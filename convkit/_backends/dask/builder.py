"""A Dask array whose every block is one call on regions of other arrays."""

import dataclasses
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.utils import parse_bytes

from convkit._args.basic import Array, Shape
from convkit._backends.dask.cuts import Cuts, fit, merged_axes
from convkit._backends.dask.layer import BlockLayer, Grid, Source
from convkit._backends.dask.regions import Expanded, Read
from convkit._backends.dask.tasks import Apply, Call, Problem
from convkit._backends.operations import Operation
from convkit._backends.specs import Spec

S = TypeVar("S", bound=Spec)

# Whole weights of up to so many bytes travel in each task, and not as a key that all share.
_SMALL_WEIGHTS = 1 << 13


def _operand(given: Array, reads: Sequence[Read]) -> tuple[Source | Array, Array]:
    """An operand as a `Grid` has it, and the Dask array that it stands for, if any."""
    if given is None:
        return None, None
    reads = [*reads, *[None] * (given.ndim - len(reads))]
    if not isinstance(given, da.Array | Expanded):
        given = given.copy()  # The owner of weights may change them before the graph runs.
        if given.nbytes <= _SMALL_WEIGHTS and not any(reads):
            return given, None
        given = da.from_array(given, chunks=-1)
    if not isinstance(given, Expanded):
        given = Expanded(given, given.shape, tuple(range(given.ndim)))
    return Source(given.array.name, given.array.dtype, given.chunks, given.own, reads), given.array


def ending(add: Array, axes: Sequence[Cuts]) -> list[tuple[Array, Sequence[Read]]]:
    """A layer's last two operands. A block reads its own cells of `add`, and packs for itself."""
    return [(add, [axis.cells for axis in axes]), (None, [])]


def _most_bytes(data: Sequence[Array]) -> int:
    """What a chunk of the result may hold."""
    largest = max(math.prod(array.chunksize) * array.itemsize for array in data)
    return max(largest, parse_bytes(dask.config.get("array.chunk-size")))


class GraphBuilder(Generic[S]):
    """One call of the backend. `runner(blocks)` gives the `Apply` for a graph of that size."""

    def __init__(self, runner: Callable[[int], Apply], operation: Operation, spec: S) -> None:
        self.runner, self.operation = runner, operation
        self.spec = dataclasses.replace(spec)  # without its plans, which need not pickle

    def build(
        self,
        axes: Sequence[Cuts],
        operands: Sequence[tuple[Array, Sequence[Read]]],
        changes: Callable[[S, Problem], dict[str, Any]],
        *,
        image: int = 0,
        final_shape: Shape | None = None,
    ) -> Array:
        """The result, or the pair of values and indices, already in its final shape.

        Each operand comes with what a block reads on its first axes; the rest are read whole.
        `changes` and `image` are those of `Call`.
        """
        spec, final = self.spec, self.spec.final_shape if final_shape is None else final_shape
        sources, found = zip(*(_operand(*operand) for operand in operands))
        arrays = [array for array in found if array is not None]
        dtypes = [spec.dtype, *[np.dtype(np.int64)] * getattr(spec, "indices", False)]
        shape = tuple(sum(map(axis.length, axis.parts)) for axis in axes)
        if 0 in final and shape != final:
            empty = [da.empty_like(arrays[0], dtype, shape=final, chunks=-1) for dtype in dtypes]
            return tuple(empty) if len(empty) > 1 else empty[0]

        merged, limit = merged_axes(shape, final), _most_bytes(arrays[: len(self.operation.data)])
        fit(axes, merged, limit // max(1, *(dtype.itemsize for dtype in dtypes)))
        apply = self.runner(math.prod(len(axis.parts) for axis in axes))
        inputs = [source if array is None else array for source, array in zip(sources, found)]
        name = f"{self.operation.name}-{tokenize(spec, apply, limit, inputs)}"
        call = Call(name, apply, self.operation.name, spec, changes, image)
        grid = Grid(name, call, axes, merged, sources)
        graph = HighLevelGraph.from_collections(name, BlockLayer(grid), dependencies=arrays)
        metas = [np.empty_like(arrays[0]._meta, dtype, shape=(0,) * len(final)) for dtype in dtypes]
        result = da.Array(graph, name, grid.chunks(), meta=metas[0])
        if len(metas) == 1:
            return result
        return tuple(
            result.map_blocks(operator.getitem, position, dtype=meta.dtype, meta=meta)
            for position, meta in enumerate(metas)
        )
