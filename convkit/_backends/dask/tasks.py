"""What runs on a worker: one block's share of a call."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from convkit._args.basic import Array, Shape
from convkit._backends.dask.images import spatial_axes
from convkit._backends.dask.pieces import Piece
from convkit._backends.dask.regions import Region
from convkit._backends.specs import Spec
from convkit._ext.core.cache import Cache

# apply(name, spec, *blocks) runs that operation on the blocks' own backend. It must pickle.
Apply: TypeAlias = Callable[..., Any]

# Blocks that pose the same problem share a spec, and so its plans, which never enter a graph.
_local_specs = Cache(64)


class Problem(NamedTuple):
    """What sets a block's call apart from the whole one."""

    shape: Shape  # of its result
    pieces: tuple[Piece, ...]  # for each `Sliding` axis
    operands: tuple[Shape | None, ...]  # their shapes


@dataclass(frozen=True)
class Call:
    """An operation, by name, with the spec of the whole call."""

    token: str
    apply: Apply
    name: str
    spec: Spec
    changes: Callable[[Any, Problem], dict[str, Any]]  # the fields that differ in a block's spec
    image: int  # the position of the operand that pieces describe

    def __call__(self, shape: Shape, pieces: tuple[Piece, ...], operands: list[Array]) -> Any:
        for axis, piece in zip(spatial_axes(self.spec), pieces):
            if piece.fold:
                operands[self.image] = operands[self.image].take(piece.fold.table(), axis)
        problem = Problem(shape, pieces, tuple(None if a is None else a.shape for a in operands))
        key = (self.token, problem)
        spec = _local_specs.get(key) or _local_specs.put(key, self._local_spec(problem))
        result = self.apply(self.name, spec, *operands)
        if pieces and isinstance(result, tuple):
            return result[0], self._in_plane(result[1], pieces)
        return result

    def _local_spec(self, problem: Problem) -> Spec:
        fields = {"shape": problem.shape, **self.changes(self.spec, problem)}
        return dataclasses.replace(self.spec, final_shape=fields["shape"], **fields)

    def _in_plane(self, indices: Array, pieces: Sequence[Piece]) -> Array:
        """Positions in a block's plane as positions in the whole one."""
        spec: Any = self.spec
        rest, whole, step = indices, 0, 1
        for length, piece in zip(spec.geometry.spatial_shape[::-1], pieces[::-1]):
            size = max(piece.size, 1)
            whole = whole + (rest % size + piece.origin) * step
            rest, step = rest // size, step * length
        return np.where(indices < 0, indices, whole)


@dataclass(frozen=True)
class Block:
    """A task's function. Its arguments are the parts of its regions, one region after another."""

    call: Call
    shape: Shape
    final_shape: Shape
    pieces: tuple[Piece, ...]
    operands: tuple[Region | Array, ...]  # or small weights themselves, or None

    def __call__(self, *parts: Array) -> Any:
        operands = []
        for operand in self.operands:
            if isinstance(operand, Region):
                operands.append(operand.join(parts[: operand.parts]))
                parts = parts[operand.parts :]
            else:
                operands.append(operand)
        result = self.call(self.shape, self.pieces, operands)
        if isinstance(result, tuple):
            return tuple(each.reshape(self.final_shape) for each in result)
        return result.reshape(self.final_shape)
