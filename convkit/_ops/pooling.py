"""The window pools."""

from typing import Any

from convkit._args.basic import Array, Ints
from convkit._args.padding import Modes, Padding
from convkit._backends.operations import (
    AVG_POOL,
    LP_POOL,
    MAX_POOL,
    MEDIAN_POOL,
    MIN_POOL,
    QUANTILE_POOL,
    VAR_POOL,
)
from convkit._dispatch.tracing import compilable
from convkit._ops.pool_spec import pool


@compilable
def max_pool(
    x: Array,
    kernel_size: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    return_indices: bool = False,
    axes: Ints | None = None,
    padding_mode: Modes | None = None,
    fill_value: Any = 0,
    skip_nan: bool = False,
    dtype: Any = None,
    saturate: bool = False,
    out: Array = None,
) -> Array:
    """The largest value in each window.

    Padding never wins, NaN always does, and ties go to the first cell in C order. A window with
    no input cell gives ``-inf`` (or the lowest integer) and index -1.

    Parameters
    ----------
    x, layout
        As in `im2col`.
    kernel_size : int, tuple of int or bool array
        A size, as in `im2col`; or a footprint, whose true cells are the window.
    stride, padding, dilation, ceil_mode
        As in `Geometry`. The stride defaults to the kernel's size.
    return_indices : bool, default False
        Also return each winner's flat position within its spatial plane, as int64. Refused
        beside a footprint, `padding_mode` or `skip_nan`.
    axes : int or tuple of int, optional
        The axes to slide along, in place of `layout`. The others are batch.
    padding_mode : str or tuple of str, optional
        A mode of `pad`, or one for each axis. Padded cells then count as any others do. By
        default padding is no cell. The overhang of `ceil_mode` never is one.
    fill_value : scalar, default 0
        The padding of mode "constant".
    skip_nan : bool, default False
        Leave NaN cells out. A window that held nothing else gives NaN.
    dtype : dtype, optional
        The result's type.
    saturate : bool, default False
        Round to the nearest integer, ties to even, and clip to `dtype` or the type of `x`. NaN
        gives 0.
    out : array, optional
        Written and returned.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.max_pool([3, 1, 4, 4], 2, return_indices=True)
    (array([3, 4]), array([0, 2]))
    """
    window = (stride, padding, dilation, layout, ceil_mode)
    options = (axes, padding_mode, fill_value, skip_nan, saturate)
    return pool(MAX_POOL, x, kernel_size, window, options, (return_indices,), dtype, out)


@compilable
def min_pool(
    x: Array,
    kernel_size: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    return_indices: bool = False,
    axes: Ints | None = None,
    padding_mode: Modes | None = None,
    fill_value: Any = 0,
    skip_nan: bool = False,
    dtype: Any = None,
    saturate: bool = False,
    out: Array = None,
) -> Array:
    """The smallest value in each window. The arguments are those of `max_pool`.

    Padding never wins, NaN always does, and ties go to the first cell in C order. A window with
    no input cell gives ``inf`` (or the highest integer, or True) and index -1.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.min_pool([3, 1, 4, 4], 2, return_indices=True)
    (array([1, 4]), array([1, 2]))
    """
    window = (stride, padding, dilation, layout, ceil_mode)
    options = (axes, padding_mode, fill_value, skip_nan, saturate)
    return pool(MIN_POOL, x, kernel_size, window, options, (return_indices,), dtype, out)


@compilable
def avg_pool(
    x: Array,
    kernel_size: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    divisor: float | None = None,
    axes: Ints | None = None,
    padding_mode: Modes | None = None,
    fill_value: Any = 0,
    skip_nan: bool = False,
    dtype: Any = None,
    saturate: bool = False,
    out: Array = None,
) -> Array:
    """The mean of each window; 0 for a window with no input cell. Integers give float64.

    The arguments are those of `max_pool`, and these.

    Parameters
    ----------
    count_include_pad : bool, default False
        Count padding, but not the overhang of `ceil_mode`. torch's default is True.
    divisor : number, optional
        Divide by this instead of a count.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.avg_pool([1, 2, 3, 4, 5], 2, ceil_mode=True)
    array([1.5, 3.5, 5. ])
    """
    window = (stride, padding, dilation, layout, ceil_mode)
    options = (axes, padding_mode, fill_value, skip_nan, saturate)
    return pool(AVG_POOL, x, kernel_size, window, options, (count_include_pad, divisor), dtype, out)


@compilable
def lp_pool(
    x: Array,
    kernel_size: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    p: float = 2,
    axes: Ints | None = None,
    padding_mode: Modes | None = None,
    fill_value: Any = 0,
    skip_nan: bool = False,
    dtype: Any = None,
    saturate: bool = False,
    out: Array = None,
) -> Array:
    """The p-norm of each window, ``sum(abs(x) ** p) ** (1 / p)``. The result is real.

    `p` is positive and finite. The other arguments are those of `max_pool`.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.lp_pool([3, -4, 5, 12], 2)
    array([ 5., 13.])
    """
    window = (stride, padding, dilation, layout, ceil_mode)
    options = (axes, padding_mode, fill_value, skip_nan, saturate)
    return pool(LP_POOL, x, kernel_size, window, options, (p,), dtype, out)


@compilable
def var_pool(
    x: Array,
    kernel_size: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    axes: Ints | None = None,
    padding_mode: Modes | None = None,
    fill_value: Any = 0,
    skip_nan: bool = False,
    dtype: Any = None,
    saturate: bool = False,
    out: Array = None,
    ddof: float = 0,
) -> Array:
    """The variance of each window. Integers give float64, and complex numbers a real type.

    It is never negative, and exactly 0 on equal cells. The squares are divided by the count less
    `ddof`, and a window of `ddof` cells or fewer gives NaN. The other arguments are those of
    `max_pool`.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.var_pool([1, 3, 3, 9], 2, stride=1)
    array([1., 0., 9.])
    """
    window = (stride, padding, dilation, layout, ceil_mode)
    options = (axes, padding_mode, fill_value, skip_nan, saturate)
    return pool(VAR_POOL, x, kernel_size, window, options, (ddof,), dtype, out)


@compilable
def median_pool(
    x: Array,
    kernel_size: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    axes: Ints | None = None,
    padding_mode: Modes | None = None,
    fill_value: Any = 0,
    skip_nan: bool = False,
    dtype: Any = None,
    saturate: bool = False,
    out: Array = None,
) -> Array:
    """The middle cell of each window; of an even count, the upper of the two.

    This is `quantile_pool` with ``q=0.5``.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.median_pool([5, 1, 90, 4, 3], 3, stride=1)
    array([5, 4, 4])
    """
    window = (stride, padding, dilation, layout, ceil_mode)
    options = (axes, padding_mode, fill_value, skip_nan, saturate)
    return pool(MEDIAN_POOL, x, kernel_size, window, options, (0.5,), dtype, out)


@compilable
def quantile_pool(
    x: Array,
    kernel_size: Ints,
    q: float,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    axes: Ints | None = None,
    padding_mode: Modes | None = None,
    fill_value: Any = 0,
    skip_nan: bool = False,
    dtype: Any = None,
    saturate: bool = False,
    out: Array = None,
) -> Array:
    """The cell of rank ``min(floor(q * n), n - 1)`` among each window's `n`, for `q` from 0 to 1.

    A NaN in the window gives NaN. So does a window with no cell, or 0 in an integer type. The
    other arguments are those of `max_pool`.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.quantile_pool([5, 1, 90, 4, 3], 4, 0.25, stride=1)
    array([4, 3])
    """
    window = (stride, padding, dilation, layout, ceil_mode)
    options = (axes, padding_mode, fill_value, skip_nan, saturate)
    return pool(QUANTILE_POOL, x, kernel_size, window, options, (q,), dtype, out)
