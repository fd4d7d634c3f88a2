"""The adaptive pools."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from convkit._args import basic, dtypes, pooling
from convkit._args.basic import Array, Ints, Shape, ceil_div
from convkit._args.dtypes import NDArray
from convkit._args.layout import Axes, split_axes, window_rank
from convkit.reference import _arrays as arrays
from convkit.reference._pooling import winners
from convkit.reference._windows import PADDING, flat_sources, gather


def _bin_sources(spatial: Shape, bins: Shape) -> Iterator[NDArray]:
    """Like `Windows.sources`, for bins. A bin shorter than the longest ends in PADDING."""
    tables = []
    for n, m in zip(spatial, bins):
        starts = np.array([j * n // m for j in range(m)])
        stops = np.array([ceil_div((j + 1) * n, m) for j in range(m)])
        cells = starts + np.arange((stops - starts).max())[:, None]
        tables.append(np.where(cells < stops, cells, PADDING))
    return flat_sources(spatial, tables)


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

    def total(planes: NDArray) -> Any:
        return sum(gather(planes, source) for source in _bin_sources(image.spatial, bins))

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
    cells = winners(planes, _bin_sources(image.spatial, bins), math.prod(bins))
    values, pooled = np.take_along_axis(planes, cells, axis=-1), image._replace(spatial=bins)
    both = tuple(arrays.deliver(arrays.from_planes(a, pooled), a.dtype) for a in (values, cells))
    return both if basic.flag(return_indices, "return_indices") else both[0]
