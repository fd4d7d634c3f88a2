"""`correlate`, `convolve` and `correlate_separable`: a bare array with a bare kernel."""

from collections.abc import Sequence
from typing import Any

from convkit._args.basic import Array, Ints
from convkit._args.padding import Modes, Padding
from convkit._backends.operations import CONVOLVE, CORRELATE
from convkit._dispatch.tracing import compilable
from convkit._ops.filter_spec import dense_filter, separable_filter


@compilable
def correlate(
    x: Array,
    kernel: Array,
    *,
    axes: Ints | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    padding_mode: Modes = "constant",
    fill_value: Any = 0,
    dtype: Any = None,
    out: Array = None,
    algorithm: str = "auto",
    saturate: bool = False,
) -> Array:
    """Slide `kernel` over `x`, and sum the products. Nothing is conjugated.

    Parameters
    ----------
    x : array
    kernel : array
        A list is weak, like a Python scalar: it does not widen `x`.
    axes : int or tuple of int, optional
        The axis of `x` for each axis of `kernel`; by default the last ones. The others are batch.
    stride, padding, dilation
        As in `Geometry`, in the order of `axes`. ``padding="same"`` keeps the shape.
    padding_mode : str or tuple of str, default "constant"
        A mode of `pad`, or one for each axis.
    fill_value, dtype, out
        As in `conv`. ``dtype=float32`` filters integer images on the float32 kernels.
    algorithm : {"auto", "direct", "separable", "fft"}
        "auto" chooses by cost, and no cell disturbs a window that does not hold it. "separable"
        refuses a kernel that is no outer product. Under "fft", rounding follows the largest cell
        nearby. Only "direct" keeps the relative accuracy of a kernel's far tails.
    saturate : bool, default False
        Round each sum once, ties to even, and clip it to `dtype` or the integer type of `x`. NaN
        gives 0.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.correlate([1, 4, 9, 16], [-1, 0, 1], padding="same", padding_mode="edge")
    array([ 3,  8, 12,  7])
    """
    options = (axes, stride, padding, dilation, padding_mode, fill_value, algorithm, saturate)
    return dense_filter(CORRELATE, x, kernel, options, dtype, out)


@compilable
def convolve(
    x: Array,
    kernel: Array,
    *,
    axes: Ints | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    padding_mode: Modes = "constant",
    fill_value: Any = 0,
    dtype: Any = None,
    out: Array = None,
    algorithm: str = "auto",
    saturate: bool = False,
) -> Array:
    """`correlate` with the kernel reversed on every axis: a true convolution.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.convolve([1, 2, 3], [1, 10], padding="full")
    array([ 1, 12, 23, 30])
    """
    options = (axes, stride, padding, dilation, padding_mode, fill_value, algorithm, saturate)
    return dense_filter(CONVOLVE, x, kernel, options, dtype, out)


@compilable
def correlate_separable(
    x: Array,
    kernels: Sequence[Array],
    *,
    axes: Ints | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    padding_mode: Modes = "constant",
    fill_value: Any = 0,
    dtype: Any = None,
    out: Array = None,
    algorithm: str = "auto",
    saturate: bool = False,
) -> Array:
    """`correlate` with the outer product of `kernels`, one for each axis, which is never built.

    The input is padded once and each sum is rounded once, so the result is that of the product.

    Examples
    --------
    >>> import numpy as np, convkit as ck
    >>> x = np.array([[0, 0, 200], [0, 0, 200], [0, 0, 200]], np.uint8)
    >>> ck.correlate_separable(x, ([1, 2, 1], [-1, 0, 1]), saturate=True)
    array([[255]], dtype=uint8)
    """
    options = (axes, stride, padding, dilation, padding_mode, fill_value, algorithm, saturate)
    return separable_filter(x, kernels, options, dtype, out)
