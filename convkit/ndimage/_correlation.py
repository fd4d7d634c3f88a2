"""Filters with the caller's own weights."""

from typing import Any, NamedTuple

import numpy as np

from convkit._args.basic import Array, Ints, Shape
from convkit._args.dtypes import DType, NDArray
from convkit._backends.operations import CONVOLVE, CORRELATE
from convkit._dispatch.libraries import NUMPY, library_of, namespace_of
from convkit._dispatch.tracing import compilable
from convkit._ext.core.cache import Memo
from convkit.ndimage import _sums as sums
from convkit.ndimage import _windows as windows
from convkit.ndimage._arguments import small_array
from convkit.ndimage._call import Call, begin


class _Weights(NamedTuple):
    array: Array
    dtype: DType
    shape: Shape
    sparse: bool  # some are zero, or may be


@Memo
def _host_weights(values: NDArray, whole: bool, conjugate: bool) -> _Weights:
    """A copy as int64, float64 or complex128. With `whole`, int64 wherever that is exact."""
    kind = values.dtype.kind
    if kind == "c":
        array = (values.conj() if conjugate else values).astype(np.complex128)
    else:
        if whole and kind in "uf":
            bounded = np.abs(values.astype(np.float64)) < 2.0**63
            whole = bool(bounded.all() and (kind == "u" or (values == np.rint(values)).all()))
        array = values.astype(np.int64 if whole else np.float64)
    return _Weights(array, array.dtype, array.shape, not array.all())


def _begin(input: Array, given: Array, output: Any, conjugate: bool) -> tuple[Call, _Weights]:
    dtype, values = small_array(given, "weights")
    call = begin(input, output, is_complex=dtype.kind == "c")
    # Another library's weights stay as they are, unless they are constants beside NumPy's input.
    if values is not None and (call.host or library_of(given) == NUMPY):
        whole = call.dtype.kind in "biu" and call.result.kind in "biu"
        return call, _host_weights(values, whole, conjugate)
    array = call.route.computable(given)
    if conjugate and dtype.kind == "c":
        array = call.route.within(namespace_of(array).conj, array)
    return call, _Weights(array, dtype, tuple(given.shape), values is None or not values.all())


def _dense(
    input: Array,
    given: Array,
    output: Any,
    place: tuple[Any, Any, Any],
    cval: Any,
    algorithm: Any,
    flip: bool,
) -> Array:
    call, (kernel, dtype, shape, sparse) = _begin(input, given, output, not flip)
    window = windows.stencil(call.ndim, "weights", shape, *place, flip)
    if shape != window.size:
        kernel = call.route.within(namespace_of(kernel).reshape, kernel, window.size)
    operation = CONVOLVE if flip else CORRELATE
    return sums.dense(call, operation, window, kernel, dtype, cval, algorithm, sparse=sparse)


def _along_axis(
    input: Array,
    given: Array,
    output: Any,
    place: tuple[Any, Any, Any],
    cval: Any,
    algorithm: Any,
    flip: bool,
) -> Array:
    call, (kernel, dtype, shape, _) = _begin(input, given, output, not flip)
    if len(shape) != 1 or 0 in shape:
        raise ValueError(f"weights has shape {shape}, but must have one axis, and a cell or more.")
    window = windows.line(call.ndim, shape[0], *place, flip)
    if flip:
        kernel = kernel[::-1] if type(kernel) is np.ndarray else namespace_of(kernel).flip(kernel)
    return sums.separable(call, window, (kernel,), dtype, cval, algorithm)


@compilable
def correlate(
    input: Array,
    weights: Array,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
    algorithm: str = "auto",
) -> Array:
    """Slide `weights` over `input`, and sum the products.

    Parameters
    ----------
    input : array
    weights : array
        With an axis for each that is filtered. Complex weights are conjugated. A zero weight is
        outside the window, so it spreads no NaN.
    output : array or dtype, optional
        An array to write and return, which may be `input`; or the result's type, by default that
        of `input`. An integer result is rounded once, ties to even, and clipped.
    mode : {"reflect", "constant", "nearest", "mirror", "wrap"}
        How `input` goes on past its ends. "reflect" repeats the last cell, and "mirror" does not.
        "grid-mirror", "grid-constant" and "grid-wrap" stand for "reflect", "constant" and "wrap".
    cval : number
        The padding of mode "constant". It need not fit the type of `input`.
    origin : int or sequence of int
        The result's own cell lies under tap ``size // 2 + origin``.
    axes : int or sequence of int, optional
        The axes to filter; by default all. Those of `weights` meet them in ascending order.
    algorithm : {"auto", "direct", "separable", "fft"}
        As in `convkit.correlate`.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.correlate([[1, 2, 3], [4, 5, 6]], [[1, 0, 10]])
    array([[21, 31, 32],
           [54, 64, 65]])
    """
    return _dense(input, weights, output, (mode, origin, axes), cval, algorithm, False)


@compilable
def convolve(
    input: Array,
    weights: Array,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
    algorithm: str = "auto",
) -> Array:
    """`correlate` with the weights reversed on every axis, and not conjugated.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.convolve([0, 0, 1, 0, 0], [1, 2, 3])
    array([0, 1, 2, 3, 0])
    """
    return _dense(input, weights, output, (mode, origin, axes), cval, algorithm, True)


@compilable
def correlate1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
    *,
    algorithm: str = "auto",
) -> Array:
    """`correlate` along one axis. Here, as in SciPy, a zero weight is inside the window.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.correlate1d([1, 4, 9, 16], [-1, 1], mode="nearest")
    array([0, 3, 5, 7])
    """
    return _along_axis(input, weights, output, (mode, origin, axis), cval, algorithm, False)


@compilable
def convolve1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
    *,
    algorithm: str = "auto",
) -> Array:
    """`correlate1d` with the weights reversed, and not conjugated.

    Examples
    --------
    >>> from convkit import ndimage
    >>> ndimage.convolve1d([1, 4, 9, 16], [1, -1], mode="nearest")
    array([3, 5, 7, 0])
    """
    return _along_axis(input, weights, output, (mode, origin, axis), cval, algorithm, True)
