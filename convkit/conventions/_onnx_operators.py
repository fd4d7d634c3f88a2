"""ONNX's operators in terms of convkit's functions.

Positional parameters are the operator's inputs, and keyword-only ones its attributes, under
ONNX's names and with its defaults.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import convkit as ck
from convkit._args import basic
from convkit._args.dtypes import NDArray
from convkit.conventions._onnx_pad import pad
from convkit.conventions._onnx_quantized import conv_integer, qlinear_conv
from convkit.conventions._onnx_windows import (
    ceil_count,
    kernel_of,
    pad_pairs,
    placement,
    spatial_rank,
    transposed_pads,
)
from convkit.geometry._rules import span_of


def _conv(
    X: NDArray,
    W: NDArray,
    B: NDArray | None = None,
    *,
    auto_pad: Any = None,
    dilations: Any = 1,
    group: Any = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = 1,
) -> NDArray:
    window = placement(len(kernel_of(X, W, kernel_shape)), auto_pad, pads, strides, dilations)
    return ck.conv(X, W, B, groups=group, **window)


def _conv_transpose(
    X: NDArray,
    W: NDArray,
    B: NDArray | None = None,
    *,
    auto_pad: Any = None,
    dilations: Any = 1,
    group: Any = 1,
    kernel_shape: Any = None,
    output_padding: Any = 0,
    output_shape: Any = None,
    pads: Any = None,
    strides: Any = 1,
) -> NDArray:
    kernel = kernel_of(X, W, kernel_shape)
    ndim, sizes = len(kernel), X.shape[2:]
    window = placement(ndim, auto_pad, pads if output_shape is None else None, strides, dilations)
    extras = basic.per_axis(output_padding, ndim, "output_padding", 0)
    if output_shape is None and window["padding"] in ("same_upper", "same_lower"):
        output_shape = [n * s for n, s in zip(sizes, window["stride"])]
    if output_shape is not None:
        lengths = basic.per_axis(output_shape, ndim, "output_shape")
        axes = zip(sizes, kernel, window["stride"], window["dilation"], extras, lengths)
        window["padding"] = [
            transposed_pads(s * (n - 1) + extra + span_of(k, d) - length, window["padding"])
            for n, k, s, d, extra, length in axes
        ]
    return ck.conv_transpose(X, W, B, groups=group, output_padding=extras, **window)


def _pool_window(x: NDArray, kernel_shape: Any, ceil_mode: Any, *placing: Any) -> dict[str, Any]:
    ndim = spatial_rank(x)
    window = placement(ndim, *placing)
    kernel = basic.per_axis(kernel_shape, ndim, "kernel_shape")
    # Under auto_pad, the specification's lengths are the same with and without ceil_mode.
    if basic.flag(ceil_mode, "ceil_mode") and not isinstance(window["padding"], str):
        # No pool here tells padding from overhang, so the high pad is what the last window needs.
        spans = map(span_of, kernel, window["dilation"])
        axes, window["padding"] = zip(x.shape[2:], spans, window["stride"], window["padding"]), []
        for n, span, stride, (low, high) in axes:
            count = ceil_count(n, span, stride, low, high)
            if count > 0:
                high = max((count - 1) * stride + span - low - n, 0)
            window["padding"].append((low, high))
    return {"kernel_size": kernel, **window}


def _max_pool(
    X: NDArray,
    *,
    kernel_shape: Any,
    auto_pad: Any = None,
    ceil_mode: Any = 0,
    dilations: Any = 1,
    pads: Any = None,
    storage_order: Any = 0,
    strides: Any = 1,
) -> tuple[NDArray, NDArray]:
    window = _pool_window(X, kernel_shape, ceil_mode, auto_pad, pads, strides, dilations)
    column_major = basic.flag(storage_order, "storage_order")
    values, cells = ck.max_pool(X, return_indices=True, **window)
    spatial, found = X.shape[2:], cells >= 0
    if column_major and found.any():
        position = np.unravel_index(cells[found], spatial)
        cells[found] = np.ravel_multi_index(position, spatial, order="F")
    planes = np.arange(math.prod(X.shape[:2])).reshape(*X.shape[:2], *[1] * len(spatial))
    return values, np.add(cells, planes * math.prod(spatial), out=cells, where=found)


def _average_pool(
    X: NDArray,
    *,
    kernel_shape: Any,
    auto_pad: Any = None,
    ceil_mode: Any = 0,
    count_include_pad: Any = 0,
    dilations: Any = 1,
    pads: Any = None,
    strides: Any = 1,
) -> NDArray:
    window = _pool_window(X, kernel_shape, ceil_mode, auto_pad, pads, strides, dilations)
    every_tap = basic.flag(count_include_pad, "count_include_pad")
    return ck.avg_pool(X, divisor=math.prod(window["kernel_size"]) if every_tap else None, **window)


def _lp_pool(
    X: NDArray,
    *,
    kernel_shape: Any,
    auto_pad: Any = None,
    ceil_mode: Any = 0,
    dilations: Any = 1,
    p: Any = 2,
    pads: Any = None,
    strides: Any = 1,
) -> NDArray:
    window = _pool_window(X, kernel_shape, ceil_mode, auto_pad, pads, strides, dilations)
    return ck.lp_pool(X, p=p, **window)


def _global_max_pool(X: NDArray) -> NDArray:
    return ck.adaptive_max_pool(X, (1,) * spatial_rank(X))


def _global_average_pool(X: NDArray) -> NDArray:
    return ck.adaptive_avg_pool(X, (1,) * spatial_rank(X))


def _max_unpool(
    X: NDArray,
    indices: NDArray,
    output_shape: NDArray | None = None,
    *,
    kernel_shape: Any,
    pads: Any = None,
    strides: Any = 1,
) -> NDArray:
    ndim = spatial_rank(X)
    kernel = basic.per_axis(kernel_shape, ndim, "kernel_shape")
    axes = zip(X.shape[2:], kernel, basic.per_axis(strides, ndim, "strides"), pad_pairs(pads, ndim))
    inferred = (*X.shape[:2], *((n - 1) * s + k - sum(pair) for n, k, s, pair in axes))
    shape = basic.integers(inferred if output_shape is None else output_shape, "output_shape", 0)
    if len(shape) != X.ndim or shape[:2] != X.shape[:2]:
        raise ValueError(f"output_shape={shape} needs the rank, N and C of X, of shape {X.shape}.")
    if indices.shape != X.shape:
        raise ValueError(f"indices has shape {indices.shape}, but must have X's, {X.shape}.")
    size = basic.checked_size(shape, "output_shape")
    if indices.size and indices.dtype.kind in "iu":
        for extreme in (int(indices.min()), int(indices.max())):
            if not 0 <= extreme < size:
                raise ValueError(
                    f"indices holds {extreme}, but an output of shape {shape} has positions 0 to "
                    f"{size - 1}. Pass the shape that was pooled as output_shape."
                )
    return ck.max_unpool(X.ravel(), indices.ravel(), (size,), spatial_ndim=1).reshape(shape)


def _col2im(
    input: NDArray,
    image_shape: NDArray,
    block_shape: NDArray,
    *,
    dilations: Any = 1,
    pads: Any = None,
    strides: Any = 1,
) -> NDArray:
    spatial = basic.integers(image_shape, "image_shape", 0)
    kernel = basic.per_axis(block_shape, len(spatial), "block_shape")
    taps = math.prod(kernel)
    if input.ndim != 3 or input.shape[1] % taps:
        raise ValueError(f"input has shape {input.shape}, but must be (N, C * {taps}, blocks).")
    window = placement(len(spatial), None, pads, strides, dilations)
    shape = (len(input), input.shape[1] // taps, *spatial)
    return ck.col2im(input, shape, kernel, dtype=input.dtype, **window)


OPERATORS: dict[str, Callable[..., Any]] = {
    "AveragePool": _average_pool,
    "Col2Im": _col2im,
    "Conv": _conv,
    "ConvInteger": conv_integer,
    "ConvTranspose": _conv_transpose,
    "GlobalAveragePool": _global_average_pool,
    "GlobalMaxPool": _global_max_pool,
    "LpPool": _lp_pool,
    "MaxPool": _max_pool,
    "MaxUnpool": _max_unpool,
    "Pad": pad,
    "QLinearConv": qlinear_conv,
}
