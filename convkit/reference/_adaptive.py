"""The adaptive pools."""

import math
from typing import Any

import numpy as np

from convkit._args import basic, dtypes, pooling
from convkit._args.basic import Array, Ints, Shape, ceil_div
from convkit._args.dtypes import NDArray
from convkit._args.layout import Axes, split_axes, window_rank
from convkit.reference import _arrays as arrays


def _split(array: NDArray, axis: int, count: int) -> list[NDArray]:
    """The `count` bins of one axis, which may overlap."""
    n = array.shape[axis]
    bins = (range(j * n // count, ceil_div((j + 1) * n, count)) for j in range(count))
    return [array.take(cells, axis) for cells in bins]


def _bins(shape: Shape, output_size: Any, layout: str) -> tuple[Axes, Shape]:
    image = split_axes(shape, window_rank(output_size, shape, "output_size"), layout)
    return image, pooling.bin_counts(output_size, image.spatial)


@arrays.quietly
def adaptive_avg_pool(x: Array, output_size: Ints, *, layout: str = "channels_first") -> Array:
    """The plain twin of `convkit.adaptive_avg_pool`."""
    x = dtypes.as_numpy(x, "x")
    result = dtypes.mean_dtype(x=x.dtype)
    image, bins = _bins(x.shape, output_size, layout)
    planes = arrays.to_planes(x, image).astype(arrays.wide(result))

    def total(planes: NDArray) -> NDArray:
        sums = planes.reshape(*planes.shape[:-1], *image.spatial)
        for axis in range(-len(bins), 0):
            sums = np.stack([part.sum(axis) for part in _split(sums, axis, bins[axis])], axis)
        return sums.reshape(*planes.shape[:-1], math.prod(bins))

    means = arrays.average(planes, total, total(np.ones(planes.shape[-1])))
    return arrays.deliver(arrays.from_planes(means, image._replace(spatial=bins)), result)


@arrays.quietly
def adaptive_max_pool(
    x: Array, output_size: Ints, *, layout: str = "channels_first", return_indices: bool = False
) -> Array:
    """The plain twin of `convkit.adaptive_max_pool`."""
    x = dtypes.as_numpy(x, "x")
    image, bins = _bins(x.shape, output_size, layout)
    planes = arrays.to_planes(x, image).astype(dtypes.numeric(x.dtype, "x", ordered=True))
    values = planes.reshape(*planes.shape[:-1], *image.spatial)
    cells = np.broadcast_to(np.arange(planes.shape[-1]).reshape(image.spatial), values.shape)
    # `argmax` takes the first NaN or largest cell. From the last axis back, that is in C order.
    for axis in range(-1, -len(bins) - 1, -1):
        positions = np.arange(values.shape[axis])
        parts = zip(_split(values, axis, bins[axis]), _split(positions, 0, bins[axis]))
        best = np.stack([where[part.argmax(axis)] for part, where in parts], axis)
        values, cells = (np.take_along_axis(a, best, axis) for a in (values, cells))
    pooled = image._replace(spatial=bins)
    both = tuple(arrays.deliver(arrays.from_planes(a, pooled), a.dtype) for a in (values, cells))
    return both if basic.flag(return_indices, "return_indices") else both[0]
