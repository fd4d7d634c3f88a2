"""Means over boxes."""

from typing import Any

from convkit._args.basic import Array, Ints
from convkit._args.conv import filter_algorithm
from convkit._args.padding import Modes
from convkit._backends.operations import AVG_POOL
from convkit._dispatch.tracing import compilable
from convkit.ndimage import _pools as pools
from convkit.ndimage import _windows as windows
from convkit.ndimage._call import Call, begin


def _mean(call: Call, window: windows.Window, cval: Any, algorithm: Any) -> Array:
    filter_algorithm(algorithm)
    return pools.run(call, AVG_POOL, pools.Element(window), cval, (False, None))


@compilable
def uniform_filter(
    input: Array,
    size: Ints = 3,
    output: Any = None,
    mode: Modes = "reflect",
    cval: Any = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
    algorithm: str = "auto",
) -> Array:
    """The mean of a box of `size` cells a side.

    `size` and `mode` may have an entry for each axis. Every `algorithm` gives the same sums, whose
    cost does not grow with the box. The other arguments are those of `correlate`.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.uniform_filter([[0, 0, 9], [0, 0, 9]], 3)
    array([[0, 3, 6],
           [0, 3, 6]])
    """
    call = begin(input, output)
    return _mean(call, windows.box(call.ndim, size, mode, origin, axes, False), cval, algorithm)


@compilable
def uniform_filter1d(
    input: Array,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
    *,
    algorithm: str = "auto",
) -> Array:
    """`uniform_filter` along one axis: a rolling mean.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.uniform_filter1d([2.0, 4.0, float("nan"), 6.0, 8.0], 2)
    array([ 2.,  3., nan, nan,  7.])
    """
    call = begin(input, output)
    return _mean(call, windows.line(call.ndim, size, mode, origin, axis, False), cval, algorithm)
