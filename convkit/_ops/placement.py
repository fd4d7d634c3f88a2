"""Windows on chosen axes of a bare array, restated as an image that a backend takes."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from convkit._args import basic
from convkit._args.basic import Array, Shape
from convkit._args.layout import Axes
from convkit._backends.specs import WindowSpec
from convkit._dispatch.route import Route
from convkit._ops.window import image_fields
from convkit.geometry import Geometry

_Item = TypeVar("_Item")


class Placement(NamedTuple):
    """An image of one channel, whose spatial axes run from the first chosen axis on.

    The others among them get a window of one tap, so that `x` is never transposed.
    """

    image: Axes
    geometry: Geometry
    sources: tuple[int | None, ...]  # for each spatial axis, its place among the chosen ones
    x_axes: Shape | None  # a transposition of x, if it needs one after all

    def spread(self, items: Sequence[_Item], other: _Item) -> tuple[_Item, ...]:
        """An item for each spatial axis, from one for each chosen axis."""
        return tuple(other if source is None else items[source] for source in self.sources)

    @property
    def kernel_axes(self) -> Shape:
        """Puts a kernel's axes in the order of the spatial ones."""
        return tuple(source for source in self.sources if source is not None)

    def fields(self) -> dict[str, Any]:
        """The fields of a `WindowSpec`, but for its type."""
        output = self.geometry.output_shape
        return {
            "shape": self.image.join(output),
            "final_shape": (*self.image.batch, *output),
            "geometry": self.geometry,
            **image_fields(self.image),
        }


def chosen_axes(axes: Any, ndim: int, shape: Shape, window: str) -> Shape:
    """The `axes` argument, for a window of `ndim` axes that `window` describes."""
    if ndim > len(shape):
        raise ValueError(f"{window}, with more axes than x of shape {shape}. Drop some.")
    chosen = basic.axis_numbers(range(-ndim, 0) if axes is None else axes, len(shape))
    if len(chosen) != ndim:
        raise ValueError(
            f"axes={axes!r} names {len(chosen)} axes, but {window}. "
            "Name one axis of x for each axis of the kernel."
        )
    return chosen


def place(shape: Shape, chosen: Shape, g: Geometry, *, alone: bool = False) -> Placement:
    """`g` is the geometry of the chosen axes. With `alone`, they are the spatial axes, in order."""
    order = list(range(len(shape)))
    first = min(chosen)
    if alone or len(shape) - first > basic.MAX_SPATIAL_AXES or 0 in shape[first:]:
        order = [axis for axis in order if axis not in chosen] + list(chosen)
        first = len(shape) - len(chosen)
    lengths = tuple(shape[axis] for axis in order)
    placed = Placement(
        Axes(lengths[:first], 1, lengths[first:], False, False),
        g,
        tuple(chosen.index(axis) if axis in chosen else None for axis in order[first:]),
        None if order == sorted(order) else tuple(order),
    )
    if tuple(order[first:]) == chosen:
        return placed
    whole = Geometry(
        placed.image.spatial,
        placed.spread(g.kernel_size, 1),
        stride=placed.spread(g.stride, 1),
        padding=placed.spread(g.pads, (0, 0)),
        dilation=placed.spread(g.dilation, 1),
        ceil_mode=g.ceil_mode,
    )
    return placed._replace(geometry=whole)


def run_placed(
    route: Route,
    function: Callable[..., Array],
    spec: WindowSpec,
    x_axes: Shape | None,
    out: Array,
    x: Array,
    *weights: Array,
) -> Array:
    """`Route.run` for a backend's `function`, on an `x` that still has the caller's shape."""
    if x_axes is None:
        return route.run(function, spec, out, route.reshape(x, spec.image_shape), *weights)

    back = tuple(map(x_axes.index, range(len(x_axes))))
    shape = tuple(spec.final_shape[axis] for axis in back)

    def restored(y: Array) -> Array:
        return route.permute(route.reshape(y, spec.final_shape), back)

    def transposed(_: WindowSpec, x: Array, *weights: Array, out: Array = None) -> Array:
        y = function(spec, route.reshape(route.permute(x, x_axes), spec.image_shape), *weights)
        if out is None:
            return tuple(map(restored, y)) if isinstance(y, tuple) else restored(y)
        out[...] = restored(y)
        return out

    outer = dataclasses.replace(spec, shape=shape, final_shape=shape)
    return route.run(transposed, outer, out, x, *weights)
