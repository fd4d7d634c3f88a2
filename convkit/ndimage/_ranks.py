"""Minima, maxima, medians and other ranks."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from convkit._args import basic
from convkit._args.basic import Array, Ints, Shape
from convkit._args.padding import Modes
from convkit._backends.operations import MAX_POOL, MIN_POOL, QUANTILE_POOL, Operation
from convkit._dispatch.tracing import compilable
from convkit._ext.core.cache import Memo
from convkit.ndimage import _arguments as arguments
from convkit.ndimage import _pools as pools
from convkit.ndimage import _windows as windows
from convkit.ndimage._call import Call, begin


def _extreme(
    call: Call, operation: Operation, size: Any, footprint: Array, place: Any, cval: Any
) -> Array:
    element = pools.element(call.ndim, size, pools.read_footprint(size, footprint), None, place)
    return pools.run(call, operation, element, cval, (False,))


def _extreme1d(call: Call, operation: Operation, size: Any, place: Any, cval: Any) -> Array:
    mode, origin, axis = place
    element = pools.Element(windows.line(call.ndim, size, mode, origin, axis, False))
    return pools.run(call, operation, element, cval, (False,))


@Memo
def _sizes(ndim: int, size: Any, axes: Any) -> Shape:
    if size is None:
        raise ValueError("The window is missing. Pass size or footprint.")
    count = len(arguments.chosen_axes(axes, ndim))
    return tuple(basic.integer(n, "size", 1) for n in arguments.each(size, "size", count))


def _ranked(
    call: Call, rank_among: Callable[[int], int], size: Any, footprint: Array, place: Any, cval: Any
) -> Array:
    """`rank_among` gives the rank, from 0, for a window of so many cells."""
    (mode, origin, axes), cells = place, pools.read_footprint(size, footprint)
    shape = _sizes(call.ndim, size, axes) if cells is None else cells.shape
    count = math.prod(shape) if cells is None else int(np.count_nonzero(cells))
    full = count == math.prod(shape)
    if full and not isinstance(mode, str) and rank_among(count) in (0, count - 1):
        # The extreme of a box takes a mode for each axis.
        window = windows.stencil(call.ndim, "footprint", shape, "nearest", origin, axes, False)
        chosen = arguments.chosen_axes(axes, call.ndim)
        modes = dict(zip(chosen, arguments.modes(mode, len(chosen))))
        window = window._replace(modes=tuple(modes.get(axis, "edge") for axis in window.axes))
    else:
        window = windows.stencil(call.ndim, "footprint", shape, mode, origin, axes, False)
    element = pools.Element(window, None if cells is None or full else cells.reshape(window.size))
    rank = rank_among(count)
    if rank in (0, count - 1):
        return pools.run(call, MAX_POOL if rank else MIN_POOL, element, cval, (False,))
    return pools.run(call, QUANTILE_POOL, element, cval, ((rank + 0.5) / count,))


@compilable
def minimum_filter(
    input: Array,
    size: Ints | None = None,
    footprint: Array = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: Any = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """The smallest cell of each window, or NaN if it holds one.

    The arguments are those of `correlate`, and these.

    Parameters
    ----------
    size : int or sequence of int
        The sides of a box. `mode` may then have an entry for each axis too.
    footprint : array
        In place of `size`: its nonzero cells are the window.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.minimum_filter([3, 1, 4, 5, 9], 3)
    array([1, 1, 1, 4, 5])
    """
    call = begin(input, output, ordered=True)
    return _extreme(call, MIN_POOL, size, footprint, (mode, origin, axes), cval)


@compilable
def maximum_filter(
    input: Array,
    size: Ints | None = None,
    footprint: Array = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: Any = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """The largest cell of each window. The arguments are those of `minimum_filter`.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.maximum_filter([3, 1, 4, 5, 9], footprint=[1, 0, 1])
    array([3, 4, 5, 9, 9])
    """
    call = begin(input, output, ordered=True)
    return _extreme(call, MAX_POOL, size, footprint, (mode, origin, axes), cval)


@compilable
def minimum_filter1d(
    input: Array,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Array:
    """`minimum_filter` along one axis.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.minimum_filter1d([3, 1, 4, 5, 9], 2)
    array([3, 1, 1, 4, 5])
    """
    call = begin(input, output, ordered=True)
    return _extreme1d(call, MIN_POOL, size, (mode, origin, axis), cval)


@compilable
def maximum_filter1d(
    input: Array,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Array:
    """`maximum_filter` along one axis.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.maximum_filter1d([9, 1, 4, 5, 3], 3, origin=1)
    array([9, 9, 9, 5, 5])
    """
    call = begin(input, output, ordered=True)
    return _extreme1d(call, MAX_POOL, size, (mode, origin, axis), cval)


@compilable
def median_filter(
    input: Array,
    size: Ints | None = None,
    footprint: Array = None,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """The middle cell of each window; of an even count, the upper of the two.

    A NaN in the window gives NaN. The arguments are those of `minimum_filter`, with one `mode`.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.median_filter([5, 1, 90, 4, 3], 3)
    array([5, 5, 4, 4, 3])
    """
    call = begin(input, output, ordered=True)
    return _ranked(call, lambda count: count // 2, size, footprint, (mode, origin, axes), cval)


@compilable
def rank_filter(
    input: Array,
    rank: int,
    size: Ints | None = None,
    footprint: Array = None,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """The cell of each window that has the given `rank`: 0 is the smallest, and -1 the largest.

    The other arguments are those of `median_filter`.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.rank_filter([5, 1, 90, 4, 3], -2, 5)
    array([5, 5, 5, 4, 4])
    """
    number = basic.integer(rank, "rank")

    def rank_among(count: int) -> int:
        if not -count <= number < count:
            raise ValueError(
                f"rank={number} is outside a window of {count} cells. Use {-count} to {count - 1}."
            )
        return number % count

    call = begin(input, output, ordered=True)
    return _ranked(call, rank_among, size, footprint, (mode, origin, axes), cval)


@compilable
def percentile_filter(
    input: Array,
    percentile: float,
    size: Ints | None = None,
    footprint: Array = None,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> Array:
    """The cell of rank ``min(int(n * percentile / 100), n - 1)`` among each window's `n`.

    A negative `percentile` counts down from 100. The other arguments are those of `median_filter`.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.percentile_filter([5, 1, 90, 4, 3], 25, 5)
    array([1, 4, 3, 3, 3])
    """
    share = arguments.real(percentile, "percentile")
    if not -100 <= share <= 100:
        raise ValueError(f"percentile={percentile!r} must be from -100 to 100.")
    share += 100 * (share < 0)

    def rank_among(count: int) -> int:
        return min(int(count * share / 100), count - 1)

    call = begin(input, output, ordered=True)
    return _ranked(call, rank_among, size, footprint, (mode, origin, axes), cval)
