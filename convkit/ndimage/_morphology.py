"""Grey morphology."""

from typing import Any, NamedTuple

import numpy as np

from convkit._args.basic import Array, Ints
from convkit._args.dtypes import DType, real_cell
from convkit._args.padding import Modes
from convkit._backends.operations import MAX_POOL, MIN_POOL, Operation
from convkit._dispatch.tracing import compilable
from convkit.ndimage import _pools as pools
from convkit.ndimage._arithmetic import difference
from convkit.ndimage._call import Call, begin

_EROSION, _DILATION = (MIN_POOL,), (MAX_POOL,)
_OPENING, _CLOSING = (MIN_POOL, MAX_POOL), (MAX_POOL, MIN_POOL)


class _Stage(NamedTuple):
    operation: Operation
    element: pools.Element

    def run(self, call: Call, cval: Any) -> Array:
        return pools.run(call, self.operation, self.element, cval, (False,))


def _stages(call: Call, operations: tuple[Operation, ...], window: Any, place: Any) -> list[_Stage]:
    """`window` is (size, footprint, structure), and `place` is (mode, origin, axes)."""
    size, footprint, structure = window
    if size is None and footprint is None and structure is None:
        raise ValueError("The window is missing. Pass size, footprint or structure.")
    cells = pools.read_footprint(size, footprint)
    heights = pools.read_structure(structure, cells)
    stages = []
    for operation in operations:
        dilates = operation is MAX_POOL
        added = heights if dilates or heights is None else -heights
        element = pools.element(call.ndim, size, cells, added, place, dilates)
        stages.append(_Stage(operation, element))
    return stages


def _between(call: Call, element: pools.Element, cval: Any) -> DType:
    """The type of what passes between stages, in which an integer result is not yet rounded."""
    dtype, fill = call.dtype, element.window.fill(cval, call.dtype)
    if dtype.kind == "f":
        return dtype
    if element.heights is not None:
        return pools.height_type(call, element.heights, fill)
    # float64 would cost a 64-bit integer more than rounding the fill does.
    fits = fill == 0 or dtype.itemsize == 8 or real_cell(fill, dtype).dtype == dtype
    return dtype if fits else np.dtype(np.float64)


def _compose(call: Call, stages: list[_Stage], between: DType, cval: Any) -> Array:
    first, second = stages
    y = first.run(begin(call.x, None if between == call.dtype else between), cval)
    return second.run(call._replace(x=y, dtype=between), cval)


def _filter(
    call: Call, operations: tuple[Operation, ...], window: Any, place: Any, cval: Any
) -> Array:
    stages = _stages(call, operations, window, place)
    if len(stages) == 1:
        return stages[0].run(call, cval)
    return _compose(call, stages, _between(call, stages[0].element, cval), cval)


def _tophat(
    call: Call, operations: tuple[Operation, ...], window: Any, place: Any, cval: Any
) -> Array:
    stages = _stages(call, operations, window, place)
    dtype = between = _between(call, stages[0].element, cval)
    if call.result.kind != "c" and np.can_cast(between, call.result):
        dtype = call.result
    y = _compose(begin(call.x, dtype), stages, between, cval)
    return difference(call, y, dtype, input_first=operations is _OPENING)


@compilable
def grey_erosion(
    input: Array,
    size: Ints | None = None,
    footprint: Array = None,
    structure: Array = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: Any = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """The minimum over each window, of the cells less `structure`.

    The arguments are those of `minimum_filter`, and this.

    Parameters
    ----------
    structure : array, optional
        A height for each cell of the window, whose shape it gives if `footprint` does not.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.grey_erosion([5, 5, 1, 5, 5], structure=[-2, 0, -2])
    array([5, 3, 1, 3, 5])
    """
    call = begin(input, output, ordered=True)
    return _filter(call, _EROSION, (size, footprint, structure), (mode, origin, axes), cval)


@compilable
def grey_dilation(
    input: Array,
    size: Ints | None = None,
    footprint: Array = None,
    structure: Array = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: Any = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """The maximum over each window, of the cells plus `structure`. The window is reversed.

    The arguments are those of `grey_erosion`.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.grey_dilation([0, 0, 7, 0, 0], footprint=[0, 1, 1])
    array([0, 0, 7, 7, 0])
    """
    call = begin(input, output, ordered=True)
    return _filter(call, _DILATION, (size, footprint, structure), (mode, origin, axes), cval)


@compilable
def grey_opening(
    input: Array,
    size: Ints | None = None,
    footprint: Array = None,
    structure: Array = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: Any = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """`grey_erosion` and then `grey_dilation`, which removes peaks narrower than the window.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.grey_opening([1, 9, 1, 5, 5, 5, 1], 3)
    array([1, 1, 1, 5, 5, 5, 1])
    """
    call = begin(input, output, ordered=True)
    return _filter(call, _OPENING, (size, footprint, structure), (mode, origin, axes), cval)


@compilable
def grey_closing(
    input: Array,
    size: Ints | None = None,
    footprint: Array = None,
    structure: Array = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: Any = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """`grey_dilation` and then `grey_erosion`, which fills pits narrower than the window.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.grey_closing([9, 1, 9, 5, 5, 5, 9], 3)
    array([9, 9, 9, 5, 5, 5, 9])
    """
    call = begin(input, output, ordered=True)
    return _filter(call, _CLOSING, (size, footprint, structure), (mode, origin, axes), cval)


@compilable
def white_tophat(
    input: Array,
    size: Ints | None = None,
    footprint: Array = None,
    structure: Array = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: Any = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """`input` less its `grey_opening`: the narrow peaks. Bools give where the two differ.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.white_tophat([1, 9, 1, 5, 5, 5, 1], 3)
    array([0, 8, 0, 0, 0, 0, 0])
    """
    call = begin(input, output, ordered=True)
    return _tophat(call, _OPENING, (size, footprint, structure), (mode, origin, axes), cval)


@compilable
def black_tophat(
    input: Array,
    size: Ints | None = None,
    footprint: Array = None,
    structure: Array = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: Any = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """The `grey_closing` of `input`, less `input`: the narrow pits. Bools give where they differ.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.black_tophat([9, 1, 9, 5, 5, 5, 9], 3)
    array([0, 8, 0, 0, 0, 0, 0])
    """
    call = begin(input, output, ordered=True)
    return _tophat(call, _CLOSING, (size, footprint, structure), (mode, origin, axes), cval)
