"""The transposed convolution and the gradients. Subscripts are those of `_conv`."""

import math
from typing import Any

import numpy as np

from convkit._args import basic, dtypes
from convkit._args import conv as conv_args
from convkit._args import padding as padding_args
from convkit._args.activation import ActivationLike
from convkit._args.basic import Array, Ints
from convkit._args.dtypes import NDArray
from convkit._args.layout import split_axes
from convkit._args.padding import Padding
from convkit.reference import _arrays as arrays
from convkit.reference._conv import grouped_planes, weights_by_tap
from convkit.reference._ending import ended
from convkit.reference._windows import (
    Windows,
    axis_pads,
    gather,
    output_length,
    place_windows,
    scatter,
)


def _spread(y: NDArray, taps: NDArray, windows: Windows) -> NDArray:
    """The transpose of the loop in `conv`: each cell of `y` goes back over its window."""
    _, groups, outputs, inputs = taps.shape
    y = grouped_planes(y, windows.result(groups * outputs), groups, taps.dtype)
    planes = np.zeros((len(y), groups, inputs, math.prod(windows.image.spatial)), taps.dtype)
    for tap, source in zip(taps, windows.sources()):
        scatter(planes, source, np.einsum("goi,ngow->ngiw", tap, y))
    return planes


def _transposed_axis(
    n: int, k: int, s: int, d: int, padding: str | tuple[int, int], extra: int, length: int | None
) -> tuple[int, tuple[int, int]]:
    """The result's length on one axis, and the pads of the forward convolution on it."""
    span = d * (k - 1) + 1
    if extra >= max(s, d):
        raise ValueError(f"output_padding={extra} must be below stride={s} or dilation={d}.")
    pads_vary = isinstance(padding, str) and padding not in ("valid", "full")
    if extra and (length is not None or pads_vary):
        raise ValueError(f"output_padding={extra} is refused: the length is already fixed.")
    if length is not None:
        if output_length(length, span, s, *axis_pads(padding, length, span, s)) != n:
            raise ValueError(f"The forward convolution does not map output_shape {length} to {n}.")
    elif pads_vary and padding != "cover":
        length = n * s
    else:
        length = (n - 1) * s + span + extra
        length -= sum(axis_pads(padding, length, span, s))
    return basic.integer(length, "The result's length", 1), axis_pads(padding, length, span, s)


@arrays.quietly
def conv_transpose(
    x: Array,
    w: Array,
    bias: Array = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    groups: int = 1,
    dtype: Any = None,
    algorithm: str = "auto",
    out: Array = None,
    output_padding: Ints = 0,
    output_shape: Ints | None = None,
    activation: ActivationLike = None,
    add: Array = None,
) -> Array:
    """The plain twin of `convkit.conv_transpose`."""
    x = dtypes.as_numpy(x, "x")
    w, w_type = arrays.weights_and_type(w, "w")
    bias, bias_type = arrays.optional_weights(bias, "bias")
    result = dtypes.sum_dtype(dtype, x=x.dtype, w=w_type, bias=bias_type)
    kernel = conv_args.kernel_of(w.shape)
    ndim = len(kernel)
    given = split_axes(x.shape, ndim, layout, needs_channels=True)
    groups = conv_args.group_count(groups, w=len(w))
    conv_args.check_channels("x", given.channels, len(w), w.shape, groups)
    conv_args.check_bias(None if bias is None else bias.shape, (w.shape[1] * groups,))
    strides = basic.per_axis(stride, ndim, "stride")
    dilations = basic.per_axis(dilation, ndim, "dilation")
    conv_args.algorithm(algorithm, kernel, strides, result)
    parsed = padding_args.padding(padding, ndim)
    lengths, pads = zip(
        *map(
            _transposed_axis,
            basic.integers(given.spatial, "The spatial length of x", 1),
            kernel,
            strides,
            dilations,
            [parsed] * ndim if isinstance(parsed, str) else parsed,
            basic.per_axis(output_padding, ndim, "output_padding", 0),
            [None] * ndim
            if output_shape is None
            else basic.per_axis(output_shape, ndim, "output_shape"),
        )
    )
    image = given._replace(channels=w.shape[1] * groups, spatial=lengths)
    windows = Windows(image, kernel, strides, dilations, pads, given.spatial, ("constant",) * ndim)

    planes = _spread(x, weights_by_tap(w, groups, False, arrays.wide(result)), windows)
    if bias is not None:
        planes += bias.astype(planes.dtype).reshape(groups, w.shape[1], 1)
    sums = arrays.from_planes(planes, image)
    return arrays.deliver(ended(sums, add, activation, result), result, out)


@arrays.quietly
def conv_grad_input(
    dy: Array,
    w: Array,
    input_shape: Ints,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    groups: int = 1,
    dtype: Any = None,
    algorithm: str = "auto",
    out: Array = None,
    padding_mode: str = "constant",
    fill_value: Any = 0,
    flip: bool = False,
) -> Array:
    """The plain twin of `convkit.conv_grad_input`."""
    dy = dtypes.as_numpy(dy, "dy")
    w, w_type = arrays.weights_and_type(w, "w")
    result = dtypes.sum_dtype(dtype, dy=dy.dtype, w=w_type)
    shape, kernel = arrays.whole_shape(input_shape), conv_args.kernel_of(w.shape)
    windows = place_windows(
        shape, kernel, stride, padding, dilation, layout, False, padding_mode, needs_channels=True
    )
    image, groups = windows.image, conv_args.group_count(groups, w=len(w))
    conv_args.check_channels("input_shape", image.channels, w.shape[1] * groups, w.shape, groups)
    conv_args.algorithm(algorithm, kernel, windows.stride, result)
    arrays.require_shape(dy, "dy", image.join(windows.output, len(w)))
    dtypes.fill_cell(fill_value, dtypes.accumulator(result))

    planes = _spread(dy, weights_by_tap(w, groups, flip, arrays.wide(result)).conj(), windows)
    return arrays.deliver(arrays.from_planes(planes, image), result, out)


@arrays.quietly
def conv_grad_weight(
    dy: Array,
    x: Array,
    kernel_size: Ints,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    groups: int = 1,
    dtype: Any = None,
    algorithm: str = "auto",
    out: Array = None,
    padding_mode: str = "constant",
    fill_value: Any = 0,
    flip: bool = False,
) -> Array:
    """The plain twin of `convkit.conv_grad_weight`."""
    dy, x = dtypes.as_numpy(dy, "dy"), dtypes.as_numpy(x, "x")
    result = dtypes.sum_dtype(dtype, dy=dy.dtype, x=x.dtype)
    window = (kernel_size, stride, padding, dilation, layout)
    windows = place_windows(x.shape, *window, False, padding_mode, needs_channels=True)
    image, kernel = windows.image, windows.kernel
    filters = split_axes(dy.shape, len(kernel), layout, "dy", needs_channels=True).channels
    arrays.require_shape(dy, "dy", image.join(windows.output, filters))
    groups = conv_args.group_count(groups, x=image.channels, dy=filters)
    conv_args.algorithm(algorithm, kernel, windows.stride, result)
    fill = dtypes.fill_cell(fill_value, dtypes.accumulator(result))

    planes = grouped_planes(x, image, groups, arrays.wide(result))
    dy = grouped_planes(dy, windows.result(filters), groups, planes.dtype)
    taps = [
        np.einsum("ngow,ngiw->goi", dy, gather(planes, source, fill).conj())
        for source in windows.sources()
    ]
    dw = np.stack(taps[::-1] if basic.flag(flip, "flip") else taps, axis=-1)
    return arrays.deliver(dw.reshape(filters, image.channels // groups, *kernel), result, out)
