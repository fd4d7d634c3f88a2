"""What the graphs of all functions share: names, weights, and how an image's axes are cut."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import dask.array as da
import numpy as np
from dask.base import tokenize

from convkit._args.basic import Array, Shape
from convkit._backends.dask import graph
from convkit._backends.dask.pieces import between
from convkit._backends.dask.tasks import Apply, Call
from convkit._backends.operations import Operation
from convkit._backends.specs import ConvSpec, ImageSpec, Spec

S = TypeVar("S", bound=Spec)


class GraphBuilder(Generic[S]):
    """One call of the backend. `runner(blocks)` gives the `Apply` for a graph of that size."""

    def __init__(self, runner: Callable[[int], Apply], operation: Operation, spec: S) -> None:
        self.runner, self.operation = runner, operation
        self.spec = dataclasses.replace(spec)  # without its plans, which need not pickle

    def build(
        self,
        operands: Sequence[Array],
        parts: Sequence[Sequence[range]],
        block_at: Callable[[Shape], graph.Block],
    ) -> Array:
        self.apply = self.runner(math.prod(map(len, parts)))
        # Weights are copied now: their owner may change them before the graph runs.
        arrays = [
            a if a is None or isinstance(a, da.Array) else da.from_array(a.copy(), chunks=-1)
            for a in operands
        ]
        name = f"{self.operation.name}-{tokenize(self.spec, self.apply, arrays)}"
        dtypes = [self.spec.dtype, *[np.dtype(np.int64)] * getattr(self.spec, "indices", False)]
        return graph.build(name, arrays, parts, dtypes, block_at)

    def call(self, shape: Sequence[int], **changes: Any) -> Call:
        """One block's call, for use in `block_at`."""
        return Call(self.apply, self.operation.name, self.spec, {"shape": tuple(shape), **changes})


def taken_apart(spec: ImageSpec, items: Sequence[Any]) -> tuple[Any, Any, Any]:
    """The batch, channel and spatial items of an image's axes."""
    n = len(spec.batch)
    if spec.channels_last:
        return items[:n], items[-1], items[n:-1]
    return items[:n], items[n], items[n + 1 :]


def picked(parts: Sequence[Sequence[Any]], index: Sequence[int]) -> list[Any]:
    return [axis[i] for axis, i in zip(parts, index)]


def lengths(parts: Sequence[range]) -> Shape:
    return tuple(map(len, parts))


class Groups(NamedTuple):
    """Whole groups of a convolution: their channels on each side."""

    number: int
    channels: range
    filters: range


def group_parts(spec: ConvSpec, chunks: Sequence[int]) -> list[Groups]:
    """Follow the `chunks` of either channel axis as nearly as whole groups can."""
    channels, filters = spec.channels // spec.groups, spec.filters // spec.groups
    edges = (edge * spec.groups // max(sum(chunks), 1) for edge in itertools.accumulate(chunks))
    return [
        Groups(
            len(part),
            range(part.start * channels, part.stop * channels),
            range(part.start * filters, part.stop * filters),
        )
        for part in between(edges, spec.groups)
    ]
