"""`correlate` and `convolve`: a bare array with a bare kernel."""

import dataclasses
from typing import Any, NamedTuple

from convkit._args import basic, dtypes
from convkit._args import padding as padding_args
from convkit._args.basic import Array, Ints, Shape
from convkit._args.layout import Axes
from convkit._args.padding import Padding
from convkit._backends.operations import CONVOLVE, CORRELATE, Operation
from convkit._backends.specs import ConvSpec
from convkit._dispatch import dispatch
from convkit._ext.core.cache import Memo
from convkit._ops.conv_spec import conv_spec
from convkit.geometry import Geometry


class _Filter(NamedTuple):
    """A filter as a one-channel `conv`, whose spatial axes run from the first filtered axis on.

    Unfiltered axes among them get a kernel of one tap, so that `x` is never transposed.
    """

    spec: ConvSpec
    kernel_axes: Shape  # puts the kernel's axes in the order of x's
    x_axes: Shape | None  # only where that would take too many spatial axes


@Memo
def _filter(
    shape: Shape, types: tuple[Any, ...], kernel: Shape, axes: Any, options: tuple[Any, ...]
) -> _Filter:
    stride, padding, dilation, mode, fill, flip = options
    result = dtypes.sum_dtype(types[2], x=types[0], kernel=types[1])
    mode = padding_args.padding_mode(mode)
    ndim = basic.spatial_rank(len(kernel), f"kernel of shape {kernel}")
    if ndim > len(shape):
        raise ValueError(
            f"kernel has shape {kernel}, with more axes than x of shape {shape}. Drop some."
        )
    chosen = basic.axis_numbers(range(-ndim, 0) if axes is None else axes, len(shape))
    if len(chosen) != ndim:
        raise ValueError(
            f"axes={axes!r} names {len(chosen)} axes, but kernel has shape {kernel}. "
            "Name one axis of x for each axis of the kernel."
        )
    sizes = tuple(shape[axis] for axis in chosen)
    g = Geometry(sizes, kernel, stride=stride, padding=padding, dilation=dilation)
    padding_args.check_source(sizes, g.pads, mode)

    order = list(range(len(shape)))
    first = min(chosen)
    moved = len(shape) - first > basic.MAX_SPATIAL_AXES or 0 in shape[first:]
    if moved:
        order.sort(key=lambda axis: axis in chosen)
        first = len(shape) - ndim
    lengths = tuple(shape[axis] for axis in order)
    image = Axes(lengths[:first], 1, lengths[first:], False, False)
    whole = g
    if tuple(order[first:]) != chosen:
        rows = dict(zip(chosen, zip(g.kernel_size, g.stride, g.pads, g.dilation)))
        taps, strides, pads, dilations = zip(*(rows.get(a, (1, 1, 0, 1)) for a in order[first:]))
        whole = Geometry(image.spatial, taps, stride=strides, padding=pads, dilation=dilations)
    given: dict[str, Any] = {"mode": mode, "fill": fill, "flip": flip}
    final = (*image.batch, *whole.output_shape)
    return _Filter(
        conv_spec(image.join(whole.output_shape), result, image, whole, 1, final=final, **given),
        tuple(sorted(range(ndim), key=chosen.__getitem__)),
        tuple(order) if moved else None,
    )


def _apply(
    operation: Operation,
    x: Array,
    given: Array,
    axes: Any,
    dtype: Any,
    out: Array,
    options: tuple[Any, ...],
) -> Array:
    route, (x, kernel) = dispatch(operation, (x, given))
    types = (route.dtype_of(x), route.weight_type(given, kernel), route.parse_dtype(dtype))
    spec, kernel_axes, x_axes = _filter(tuple(x.shape), types, tuple(kernel.shape), axes, options)
    w = route.reshape(route.permute(kernel, kernel_axes), (1, 1, *spec.geometry.kernel_size))
    if x_axes is None:
        x = route.reshape(x, spec.image_shape)
        return route.run(route.backend[operation], spec, out, x, w, None, None)

    back = tuple(map(x_axes.index, range(len(x_axes))))
    shape = tuple(spec.final_shape[axis] for axis in back)

    def transposed(_: ConvSpec, x: Array, w: Array, out: Array = None) -> Array:
        x = route.reshape(route.permute(x, x_axes), spec.image_shape)
        y = route.reshape(route.backend[operation](spec, x, w, None, None), spec.final_shape)
        if out is None:
            return route.permute(y, back)
        out[...] = route.permute(y, back)
        return out

    return route.run(
        transposed, dataclasses.replace(spec, shape=shape, final_shape=shape), out, x, w
    )


def correlate(
    x: Array,
    kernel: Array,
    *,
    axes: Ints | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    padding_mode: str = "constant",
    fill_value: Any = 0,
    dtype: Any = None,
    out: Array = None,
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
    padding_mode, fill_value, dtype, out
        As in `conv`. ``dtype=float32`` filters integer images on the float32 kernels.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.correlate([1, 4, 9, 16], [-1, 0, 1], padding="same", padding_mode="edge")
    array([ 3,  8, 12,  7])
    """
    options = (stride, padding, dilation, padding_mode, fill_value, False)
    return _apply(CORRELATE, x, kernel, axes, dtype, out, options)


def convolve(
    x: Array,
    kernel: Array,
    *,
    axes: Ints | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    padding_mode: str = "constant",
    fill_value: Any = 0,
    dtype: Any = None,
    out: Array = None,
) -> Array:
    """`correlate` with the kernel reversed on every axis: a true convolution.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.convolve([1, 2, 3], [1, 10], padding="full")
    array([ 1, 12, 23, 30])
    """
    options = (stride, padding, dilation, padding_mode, fill_value, True)
    return _apply(CONVOLVE, x, kernel, axes, dtype, out, options)
