"""Where a window lies: SciPy's `size`, `origin`, `mode` and `axes`, as pads and padding modes."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from convkit._args import basic
from convkit._args.basic import Shape
from convkit._args.padding import Pads
from convkit._ext.core.cache import Memo
from convkit.ndimage import _arguments as arguments


class Side(NamedTuple):
    """A window's extent along one axis."""

    axis: int
    size: int
    origin: int
    mode: str


class Window(NamedTuple):
    """Each field has an entry for each axis that is filtered, in ascending order."""

    axes: Shape
    size: Shape
    pads: Pads
    modes: tuple[str, ...]

    def fill(self, cval: Any, data: Any) -> Any:
        """`cval`, checked against the type of the data; 0 if no window reads it."""
        number = arguments.fill_value(cval, data)
        return number if "constant" in self.modes else 0


# The window of a filter that mixes no cells.
_ONE_CELL = Window((-1,), (1,), ((0, 0),), ("edge",))


def _mirrored(origin: int, size: int) -> int:
    """The origin that keeps the same tap on the result's cell when the window is reversed."""
    return -origin - (size % 2 == 0)


def _checked(side: Side, origin: Any) -> Side:
    if not 0 <= side.size // 2 + side.origin < side.size:
        raise ValueError(
            f"origin={origin!r} moves the window off its own cell. It has {side.size} cells on "
            f"axis {side.axis}, so use {-(side.size // 2)} to {(side.size - 1) // 2} there."
        )
    return side


def check_shape(name: str, shape: Shape, count: int) -> None:
    if len(shape) != count or 0 in shape:
        raise ValueError(
            f"{name} has shape {shape}, but needs a cell or more on each of the {count} axes that "
            "are filtered. Reshape it, or name its axes in axes."
        )


def joined(sides: Iterable[Side]) -> Window:
    ordered = sorted(sides)
    if not ordered:
        return _ONE_CELL
    if len(ordered) > basic.MAX_SPATIAL_AXES:
        raise ValueError(
            f"The window spans {len(ordered)} axes of input, but at most "
            f"{basic.MAX_SPATIAL_AXES} are supported. Name fewer in axes."
        )
    axes, size, origins, modes = zip(*ordered)
    lows = [n // 2 + origin for n, origin in zip(size, origins)]
    return Window(axes, size, tuple((low, n - 1 - low) for n, low in zip(size, lows)), modes)


@Memo
def line(ndim: int, size: Any, mode: Any, origin: Any, axis: Any, mirror: bool) -> Window:
    """A window along one axis."""
    n, shift = basic.integer(size, "size", 1), basic.integer(origin, "origin")
    shift = _mirrored(shift, n) if mirror else shift
    side = Side(arguments.one_axis(axis, ndim), n, shift, arguments.one_mode(mode))
    return joined([_checked(side, origin)])


@Memo
def box(ndim: int, size: Any, mode: Any, origin: Any, axes: Any, mirror: bool) -> Window:
    """A full window, whose sizes follow the order of `axes`. Those below 2 leave an axis alone."""
    chosen = arguments.chosen_axes(axes, ndim)
    count = len(chosen)
    sizes = [int(arguments.real(n, "size")) for n in arguments.each(size, "size", count)]
    origins = arguments.origins(origin, count)
    origins = list(map(_mirrored, origins, sizes)) if mirror else origins
    sides = map(Side, chosen, sizes, origins, arguments.modes(mode, count))
    return joined(_checked(side, origin) for side in sides if side.size > 1)


@Memo
def stencil(
    ndim: int, name: str, shape: Shape, mode: Any, origin: Any, axes: Any, mirror: bool
) -> Window:
    """The window of an array, `name`, of weights or of cells. It has one mode.

    As in SciPy, the array's axes are the chosen ones in ascending order, whatever the order of
    `axes`. The origins follow `axes`, unless that names every axis.
    """
    chosen = arguments.chosen_axes(axes, ndim)
    check_shape(name, shape, len(chosen))
    origins = arguments.origins(origin, len(chosen))
    if mirror and name != "weights":  # SciPy's dilation mirrors the origins before it sorts them.
        origins = list(map(_mirrored, origins, shape))
    if len(chosen) < ndim:
        origins = [shift for _, shift in sorted(zip(chosen, origins))]
    if mirror and name == "weights":
        origins = list(map(_mirrored, origins, shape))
    padding = arguments.one_mode(mode)
    sides = [_checked(Side(*side, padding), origin) for side in zip(sorted(chosen), shape, origins)]
    return joined(side for side in sides if side.size > 1)
