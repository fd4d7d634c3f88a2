"""Unpooling, and the gradients of the pools."""

import math
from typing import Any

import numpy as np

from convkit._args import basic, dtypes, pooling
from convkit._args.basic import Array, Ints
from convkit._args.dtypes import NDArray
from convkit._args.layout import split_axes
from convkit._args.padding import Padding
from convkit.reference import _arrays as arrays
from convkit.reference._members import pool_windows
from convkit.reference._pooling import winners
from convkit.reference._windows import PADDING, Windows, scatter


def max_unpool(
    y: Array,
    indices: Array,
    input_shape: Ints,
    *,
    spatial_ndim: int | None = None,
    layout: str = "channels_first",
) -> Array:
    """The plain twin of `convkit.max_unpool`."""
    y, indices = dtypes.as_numpy(y, "y"), dtypes.as_numpy(indices, "indices")
    result = dtypes.numeric(y.dtype, "y")
    if indices.dtype.kind not in "iu":
        raise TypeError(f"indices has dtype {indices.dtype}, but must hold integers.")
    shape = arrays.whole_shape(input_shape)
    ndim = pooling.unpool_rank(spatial_ndim, shape)
    image, pooled = split_axes(shape, ndim, layout), split_axes(y.shape, ndim, layout, "y")
    arrays.require_shape(y, "y", image.like_input(pooled.spatial))
    arrays.require_shape(indices, "indices", y.shape)
    cells = math.prod(image.spatial)
    if indices.size and not -1 <= int(indices.min()) <= int(indices.max()) < cells:
        raise ValueError(f"indices must lie between -1 and {cells - 1}.")

    y, indices = arrays.to_planes(y, pooled), arrays.to_planes(indices, pooled).astype(np.int64)
    # Index -1 writes to an extra last cell, which is dropped.
    planes = np.zeros((*y.shape[:-1], cells + 1), result)
    for plane in np.ndindex(y.shape[:-1]):
        planes[plane][indices[plane]] = y[plane]  # Of the values for one cell, the last stays.
    return arrays.deliver(arrays.from_planes(planes[..., :-1], image), result)


@arrays.quietly
def max_pool_grad(
    dy: Array,
    x: Array,
    kernel_size: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
) -> Array:
    """The plain twin of `convkit.max_pool_grad`."""
    dy, x = dtypes.as_numpy(dy, "dy"), dtypes.as_numpy(x, "x")
    x = x.astype(dtypes.numeric(x.dtype, "x", ordered=True))
    result = dtypes.sum_dtype(dy=dy.dtype)
    windows = pool_windows(x.shape, kernel_size, stride, padding, dilation, layout, ceil_mode)
    arrays.require_shape(dy, "dy", windows.image.like_input(windows.output))

    planes = arrays.to_planes(x, windows.image)
    cells = winners(planes, windows.sources(), windows.count)
    dy = arrays.to_planes(dy, windows.result()).astype(arrays.wide(result))
    dx = np.zeros(planes.shape, dy.dtype)
    for plane in np.ndindex(planes.shape[:-1]):
        scatter(dx[plane], cells[plane], dy[plane])
    return arrays.deliver(arrays.from_planes(dx, windows.image), result)


def _divisors(windows: Windows, count_include_pad: Any, divisor: Any) -> NDArray:
    """What each window's sum is divided by. A window with nothing to count gets 1."""
    least = PADDING if basic.flag(count_include_pad, "count_include_pad") else 0
    if divisor is not None:
        return np.full(windows.count, pooling.divisor(divisor))
    return np.maximum(sum((source >= least).astype(np.int64) for source in windows.sources()), 1)


@arrays.quietly
def avg_pool_grad(
    dy: Array,
    input_shape: Ints,
    kernel_size: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    divisor: float | None = None,
) -> Array:
    """The plain twin of `convkit.avg_pool_grad`."""
    dy, shape = dtypes.as_numpy(dy, "dy"), arrays.whole_shape(input_shape)
    result = dtypes.mean_dtype(dy=dy.dtype)
    windows = pool_windows(shape, kernel_size, stride, padding, dilation, layout, ceil_mode)
    arrays.require_shape(dy, "dy", windows.image.like_input(windows.output))

    shares = arrays.to_planes(dy, windows.result()).astype(arrays.wide(result))
    shares /= _divisors(windows, count_include_pad, divisor)
    dx = np.zeros((*shares.shape[:-1], math.prod(windows.image.spatial)), shares.dtype)
    for source in windows.sources():
        scatter(dx, source, shares)
    return arrays.deliver(arrays.from_planes(dx, windows.image), result)
