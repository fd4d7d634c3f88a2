"""The adaptive pools."""

import itertools
import math
from typing import Any

import numpy as np

from convkit._args import basic, dtypes, pooling
from convkit._args.basic import Array, Ints, Shape, ceil_div
from convkit._args.dtypes import NDArray
from convkit._args.layout import Axes, split_axes, window_rank
from convkit.reference import _arrays as arrays


def _bin_cells(spatial: Shape, bins: Shape) -> list[NDArray]:
    """For each bin in C order, its flat cells in C order."""
    cells = np.arange(math.prod(spatial)).reshape(spatial)
    spans = [
        [slice(j * n // m, ceil_div((j + 1) * n, m)) for j in range(m)]
        for n, m in zip(spatial, bins)
    ]
    return [cells[box].ravel() for box in itertools.product(*spans)]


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
    members = _bin_cells(image.spatial, bins)

    def total(planes: NDArray) -> NDArray:
        return np.stack([planes[..., cells].sum(axis=-1) for cells in members], axis=-1)

    means = arrays.average(planes, total, np.array([cells.size for cells in members]))
    return arrays.deliver(arrays.from_planes(means, image._replace(spatial=bins)), result)


@arrays.quietly
def adaptive_max_pool(
    x: Array, output_size: Ints, *, layout: str = "channels_first", return_indices: bool = False
) -> Array:
    """The plain twin of `convkit.adaptive_max_pool`."""
    x = dtypes.as_numpy(x, "x")
    image, bins = _bins(x.shape, output_size, layout)
    planes = arrays.to_planes(x, image).astype(dtypes.numeric(x.dtype, "x", ordered=True))
    members = _bin_cells(image.spatial, bins)
    # `argmax` takes the first NaN, or else the first largest cell.
    cells = np.stack([each[planes[..., each].argmax(axis=-1)] for each in members], axis=-1)
    values, pooled = np.take_along_axis(planes, cells, axis=-1), image._replace(spatial=bins)
    both = tuple(arrays.deliver(arrays.from_planes(a, pooled), a.dtype) for a in (values, cells))
    return both if basic.flag(return_indices, "return_indices") else both[0]
