"""Convolutions.

In the subscripts, n is a batch item, g a group, i and o the input and output channels within a
group, and w a window.
"""

import math
from typing import Any

import numpy as np

from convkit._args import basic, dtypes
from convkit._args import conv as conv_args
from convkit._args.activation import ActivationLike
from convkit._args.basic import Array, Ints
from convkit._args.dtypes import DType, NDArray
from convkit._args.layout import Axes
from convkit._args.padding import Padding
from convkit.reference import _arrays as arrays
from convkit.reference._ending import ended
from convkit.reference._windows import gather, place_windows


def grouped_planes(array: NDArray, axes: Axes, groups: int, dtype: DType) -> NDArray:
    """An image as (batch items, groups, channels in a group, cells)."""
    planes = arrays.to_planes(array, axes).astype(dtype)
    return planes.reshape(len(planes), groups, axes.channels // groups, planes.shape[-1])


def weights_by_tap(w: NDArray, groups: int, flip: Any, dtype: DType) -> NDArray:
    """Weights as (taps, groups, outputs in a group, inputs in a group)."""
    taps = w.astype(dtype).reshape(groups, len(w) // groups, w.shape[1], math.prod(w.shape[2:]))
    # Reversing the taps in C order reverses every axis of the kernel.
    return np.moveaxis(taps, -1, 0)[:: -1 if basic.flag(flip, "flip") else 1]


@arrays.quietly
def conv(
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
    padding_mode: str = "constant",
    fill_value: Any = 0,
    flip: bool = False,
    activation: ActivationLike = None,
    add: Array = None,
) -> Array:
    """The plain twin of `convkit.conv`. `algorithm` is checked, and changes nothing."""
    x = dtypes.as_numpy(x, "x")
    w, w_type = arrays.weights_and_type(w, "w")
    bias, bias_type = arrays.optional_weights(bias, "bias")
    result = dtypes.sum_dtype(dtype, x=x.dtype, w=w_type, bias=bias_type)
    kernel = conv_args.kernel_of(w.shape)
    windows = place_windows(
        x.shape, kernel, stride, padding, dilation, layout, False, padding_mode, needs_channels=True
    )
    groups = conv_args.group_count(groups, w=len(w))
    conv_args.check_channels("x", windows.image.channels, w.shape[1] * groups, w.shape, groups)
    conv_args.check_bias(None if bias is None else bias.shape, (len(w),))
    conv_args.algorithm(algorithm, kernel, windows.stride, result)
    fill = dtypes.fill_cell(fill_value, dtypes.accumulator(result))

    wide = arrays.wide(result)
    planes = grouped_planes(x, windows.image, groups, wide)
    y = np.zeros((len(planes), groups, len(w) // groups, windows.count), wide)
    for tap, source in zip(weights_by_tap(w, groups, flip, wide), windows.sources()):
        y += np.einsum("goi,ngiw->ngow", tap, gather(planes, source, fill))
    if bias is not None:
        y += bias.astype(wide).reshape(groups, len(w) // groups, 1)
    sums = arrays.from_planes(y, windows.result(len(w)))
    return arrays.deliver(ended(sums, add, activation, result), result, out)


@arrays.quietly
def local_conv(
    x: Array,
    w: Array,
    bias: Array = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
) -> Array:
    """The plain twin of `convkit.local_conv`."""
    x = dtypes.as_numpy(x, "x")
    w, w_type = arrays.weights_and_type(w, "w")
    bias, bias_type = arrays.optional_weights(bias, "bias")
    result = dtypes.sum_dtype(x=x.dtype, w=w_type, bias=bias_type)
    if w.ndim < 4 or w.ndim % 2:
        raise ValueError(f"w has shape {w.shape}, but needs (O, *output_spatial, I, *kernel).")
    kernel = w.shape[w.ndim // 2 + 1 :]
    windows = place_windows(x.shape, kernel, stride, padding, dilation, layout, needs_channels=True)
    filters, channels = len(w), windows.image.channels
    arrays.require_shape(w, "w", (filters, *windows.output, channels, *kernel))
    conv_args.check_bias(
        None if bias is None else bias.shape, (filters,), (filters, *windows.output)
    )

    wide = arrays.wide(result)
    planes = arrays.to_planes(x, windows.image).astype(wide)
    taps = w.astype(wide).reshape(filters, windows.count, channels, math.prod(kernel))
    y = np.zeros((len(planes), filters, windows.count), wide)
    for tap, source in zip(np.moveaxis(taps, -1, 0), windows.sources()):
        y += np.einsum("owi,niw->now", tap, gather(planes, source))
    if bias is not None:
        y += bias.astype(wide).reshape(filters, math.prod(bias.shape[1:]))
    return arrays.deliver(arrays.from_planes(y, windows.result(filters)), result)
