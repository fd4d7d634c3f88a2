"""What runs on a worker: one block's share of a call."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from convkit._args.basic import Array
from convkit._backends.dask.pieces import Piece
from convkit._backends.specs import ImageSpec, Spec
from convkit.geometry import Geometry
from convkit.geometry._axis import Axis

# apply(name, spec, *blocks) runs that operation on the blocks' own backend. It must pickle.
Apply: TypeAlias = Callable[..., Any]


def arranged(spec: ImageSpec, batch: Sequence[Any], channel: Any, spatial: Sequence[Any]) -> Any:
    """One item for each axis of an image, in the spec's layout."""
    return (*batch, *spatial, channel) if spec.channels_last else (*batch, channel, *spatial)


def local_geometry(g: Geometry, pieces: Sequence[Piece]) -> Geometry:
    local = Geometry(
        [piece.size for piece in pieces],
        g.kernel_size,
        stride=g.stride,
        padding=[piece.pads for piece in pieces],
        dilation=g.dilation,
    )
    if any(piece.overhang for piece in pieces):
        # The rule of `ceil_mode` might drop a window that the whole array has.
        axes = tuple(a._replace(high=a.high - p.overhang) for a, p in zip(local._axes, pieces))
        vars(local).update(ceil_mode=True, pads=tuple((a.low, a.high) for a in axes), _axes=axes)
    return local


@dataclass(frozen=True)
class Call:
    """An operation, by name, with the spec of the whole call and a block's changes."""

    apply: Apply
    name: str
    spec: Spec
    changes: dict[str, Any]

    def __call__(self, *blocks: Array) -> Any:
        # The spec is made here, so that what a backend keeps on it never enters the graph.
        spec = dataclasses.replace(self.spec, final_shape=self.changes["shape"], **self.changes)
        return self.apply(self.name, spec, *blocks)


@dataclass(frozen=True)
class WindowCall:
    """A `Call` whose operand at `position` is first padded as no constant could pad it."""

    call: Call
    position: int
    first_axis: int  # of the spatial axes
    axes: Sequence[Axis]
    pieces: Sequence[Piece]
    modes: Sequence[str]
    global_indices: bool = False

    def __call__(self, *blocks: Array) -> Any:
        x = blocks[self.position]
        for axis, (a, piece) in enumerate(zip(self.axes, self.pieces), self.first_axis):
            if piece.folded is not None:
                x = x.take(piece.fold_table(a, self.modes[axis - self.first_axis]), axis)
        result = self.call(*blocks[: self.position], x, *blocks[self.position + 1 :])
        return (result[0], self._in_plane(result[1])) if self.global_indices else result

    def _in_plane(self, indices: Array) -> Array:
        """Positions in a block's plane as positions in the whole one."""
        rest, whole, step = indices, 0, 1
        for a, piece in zip(self.axes[::-1], self.pieces[::-1]):
            size = max(piece.size, 1)
            whole = whole + (rest % size + piece.reads[0].start) * step
            rest, step = rest // size, step * a.size
        return np.where(indices < 0, indices, whole)


def with_leading_axes(count: int, function: Callable[..., Array], *blocks: Array) -> Array:
    return function(*blocks)[(None,) * count]
