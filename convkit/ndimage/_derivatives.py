"""Derivatives by differences of neighbours."""

from typing import Any

import numpy as np

from convkit._args.basic import Array, Ints
from convkit._args.conv import filter_algorithm
from convkit._args.dtypes import NDArray
from convkit._args.padding import Modes
from convkit._backends.operations import CORRELATE
from convkit._dispatch.tracing import compilable
from convkit._ext.core.cache import Cached, Memo
from convkit.ndimage import _arguments as arguments
from convkit.ndimage import _arithmetic as arithmetic
from convkit.ndimage import _sums as sums
from convkit.ndimage._call import Call, begin
from convkit.ndimage._windows import Side, Window, joined

_INT64 = np.dtype(np.int64)
_DIFFERENCE, _SOBEL, _PREWITT = np.array([[-1, 0, 1], [1, 2, 1], [1, 1, 1]], _INT64)
# A cross on n axes fills 2n + 1 of its 3 ** n taps, so a larger one is summed from several.
_CROSS_AXES = 4


@Memo
def _cube(ndim: int, mode: Any, axis: Any) -> tuple[Window, int]:
    modes = arguments.modes(mode, ndim)
    window = joined(Side(a, 3, 0, modes[a]) for a in range(ndim))
    return window, arguments.one_axis(axis, ndim)


def _edges(call: Call, axis: Any, mode: Any, cval: Any, algorithm: Any, across: NDArray) -> Array:
    window, along = _cube(call.ndim, mode, axis)
    kernels = [_DIFFERENCE if a == along else across for a in window.axes]
    return sums.separable(call, window, kernels, _INT64, cval, algorithm)


@compilable
def sobel(
    input: Array,
    axis: int = -1,
    output: Any = None,
    mode: Modes = "reflect",
    cval: Any = 0.0,
    *,
    algorithm: str = "auto",
) -> Array:
    """The difference ``[-1, 0, 1]`` along `axis`, smoothed by ``[1, 2, 1]`` along every other.

    Unsigned data needs a signed `output`, or negative results are clipped to 0. `mode` may have an
    entry for each axis. The other arguments are those of `correlate`.

    Examples
    --------
    >>> import numpy as np
    >>> from convkit import ndimage
    >>> ndimage.sobel(np.array([[0, 200, 0]], np.uint8), output=np.int16)
    array([[ 800,    0, -800]], dtype=int16)
    """
    return _edges(begin(input, output), axis, mode, cval, algorithm, _SOBEL)


@compilable
def prewitt(
    input: Array,
    axis: int = -1,
    output: Any = None,
    mode: Modes = "reflect",
    cval: Any = 0.0,
    *,
    algorithm: str = "auto",
) -> Array:
    """`sobel`, but smoothed by ``[1, 1, 1]``. Unsigned data needs a signed `output`.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.prewitt([[0, 200, 0]])
    array([[ 600,    0, -600]])
    """
    return _edges(begin(input, output), axis, mode, cval, algorithm, _PREWITT)


@Cached
def _cross(ndim: int) -> NDArray:
    steps = np.abs(np.indices((3,) * ndim) - 1).sum(axis=0)
    return np.select([steps == 0, steps == 1], [-2 * ndim, 1]).astype(_INT64)


@Memo
def _crosses(ndim: int, mode: Any, axes: Any) -> list[Window]:
    chosen = arguments.chosen_axes(axes, ndim)
    sides = sorted(Side(a, 3, 0, m) for a, m in zip(chosen, arguments.modes(mode, len(chosen))))
    return [joined(sides[i : i + _CROSS_AXES]) for i in range(0, len(sides), _CROSS_AXES)]


@compilable
def laplace(
    input: Array,
    output: Any = None,
    mode: Modes = "reflect",
    cval: Any = 0.0,
    *,
    axes: Ints | None = None,
    algorithm: str = "auto",
) -> Array:
    """The sum of the second differences ``[1, -2, 1]`` along each axis.

    Unsigned data needs a signed `output`, or negative results are clipped to 0. `mode` may have an
    entry for each axis. The other arguments are those of `correlate`.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.laplace([[0, 0, 0], [0, 1, 0], [0, 0, 0]])
    array([[ 0,  1,  0],
           [ 1, -4,  1],
           [ 0,  1,  0]])
    """
    call = begin(input, output)
    crosses, method = _crosses(call.ndim, mode, axes), filter_algorithm(algorithm)
    if method == "separable":  # Summed directly, a cross already costs a line for each axis.
        method = "direct"

    def summed(call: Call, window: Window) -> Array:
        n = len(window.axes)
        return sums.dense(call, CORRELATE, window, _cross(n), _INT64, cval, method, sparse=n > 1)

    if len(crosses) == 1:
        return summed(call, crosses[0])
    fill = arguments.fill_value(cval, call.dtype)
    if not crosses:
        return call.deliver(call.x, call.dtype)
    whole = call.dtype.kind in "biu" and fill % 1 == 0
    dtype = _INT64 if whole else arithmetic.part_type(call)
    return arithmetic.total(call, [summed(begin(call.x, dtype), w) for w in crosses], dtype)
