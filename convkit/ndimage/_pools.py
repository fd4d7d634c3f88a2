"""Means and chosen cells, as calls of the pools."""

from typing import Any, NamedTuple

import numpy as np

from convkit._args.basic import Array
from convkit._args.dtypes import DType, NDArray
from convkit._backends.operations import Operation
from convkit._ops.pool_spec import pool
from convkit.ndimage import _arguments as arguments
from convkit.ndimage import _windows as windows
from convkit.ndimage._call import Call
from convkit.ndimage._windows import Window

_SMALL = 2**22  # float32 adds three such whole numbers exactly


class Element(NamedTuple):
    """A window, with arrays of its size."""

    window: Window
    footprint: NDArray | None = None  # None if every cell belongs to it
    heights: NDArray | None = None  # added to the cells; None if all are zero


def _values(given: Array, name: str) -> NDArray:
    dtype, values = arguments.small_array(given, name)
    if dtype.kind == "c" and name == "structure":
        raise TypeError(f"structure has dtype {dtype}, and complex numbers have no order.")
    if values is None:
        raise TypeError(f"{name} is traced or lazy, but its values are needed. Use a NumPy array.")
    return values


def read_footprint(size: Any, footprint: Array) -> NDArray | None:
    """`footprint` as bools, if it is given. It overrides `size`."""
    if footprint is None:
        return None
    if size is not None:
        arguments.warn("ignoring size because footprint is set")
    cells = _values(footprint, "footprint").astype(bool, copy=False)
    if not np.count_nonzero(cells):
        raise ValueError(f"footprint, of shape {cells.shape}, has no true cell. It needs one.")
    return cells


def read_structure(structure: Array, footprint: NDArray | None) -> NDArray | None:
    if structure is None:
        return None
    heights = _values(structure, "structure").astype(np.float64)
    if footprint is not None and footprint.shape != heights.shape:
        raise ValueError(
            f"structure has shape {heights.shape}, but footprint has {footprint.shape}. "
            "Give them the same one."
        )
    return heights if footprint is None else np.where(footprint, heights, 0)


def element(
    ndim: int,
    size: Any,
    footprint: NDArray | None,
    heights: NDArray | None,
    place: tuple[Any, Any, Any],
    mirror: bool = False,
) -> Element:
    """The window of a minimum or maximum. `place` is (mode, origin, axes)."""
    if footprint is not None and np.count_nonzero(footprint) == footprint.size:
        size, footprint = footprint.shape, None
        windows.check_shape("footprint", size, len(arguments.chosen_axes(place[2], ndim)))
    taps = heights if footprint is None else footprint
    if taps is None:
        if size is None:
            raise ValueError("The window is missing. Pass size or footprint.")
        return Element(windows.box(ndim, size, *place, mirror))
    name = "structure" if footprint is None else "footprint"
    window = windows.stencil(ndim, name, taps.shape, *place, mirror)

    def arranged(array: NDArray | None) -> NDArray | None:
        if array is None or not np.count_nonzero(array):
            return None
        return (array.ravel()[::-1] if mirror else array).reshape(window.size)

    return Element(window, arranged(footprint), arranged(heights))


def height_type(call: Call, heights: NDArray, fill: Any) -> DType:
    """The type in which heights are added: float32 where the result loses nothing by it."""
    added = np.append(heights, float(fill))
    added = added[np.isfinite(added)]
    if call.dtype.kind == "f":
        narrow = call.result.kind == "f" and max(call.dtype.itemsize, call.result.itemsize) <= 4
    else:
        narrow = call.dtype.itemsize <= 2 and bool((added == np.rint(added)).all())
    return np.dtype(np.float32 if narrow and (np.abs(added) < _SMALL).all() else np.float64)


def run(
    call: Call, operation: Operation, element: Element, cval: Any, own: tuple[Any, ...]
) -> Array:
    """Run a pool, of which `own` holds the arguments that no other takes."""
    window, footprint, heights = element
    fill = window.fill(cval, call.dtype)
    if heights is None and max(window.size) == 1:
        return call.deliver(call.x, call.dtype)
    working = call.working(fill)
    if operation.exact and working.kind == "c":
        working = np.dtype(np.float64)
    if heights is not None:
        heights = heights.astype(height_type(call, heights, fill))
    elif operation.exact and call.dtype.kind == call.result.kind == "b":
        working, fill = call.result, fill > 0.5
    kernel = window.size if footprint is None else footprint
    placement = (1, window.pads, 1, "channels_first", False)

    def step(x: Array, dtype: Any, saturate: bool, out: Array) -> Array:
        options = (window.axes, window.modes, fill, False, saturate)
        return pool(operation, x, kernel, placement, options, own, dtype, out, heights)

    return call.run(step, working)
