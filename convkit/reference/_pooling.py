"""The pools."""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from convkit._args import basic, dtypes, pooling
from convkit._args.basic import Array, Ints, Shape, ceil_div
from convkit._args.dtypes import DType, NDArray
from convkit._args.layout import Axes, split_axes, window_rank
from convkit._args.padding import Padding
from convkit.reference import _arrays as arrays
from convkit.reference._windows import (
    PADDING,
    Windows,
    flat_sources,
    gather,
    place_windows,
)


def pool_windows(shape: Shape, kernel_size: Any, stride: Any, *rest: Any) -> Windows:
    return place_windows(shape, kernel_size, kernel_size if stride is None else stride, *rest)


def winners(
    planes: NDArray, sources: Iterable[NDArray], count: int, smallest: bool = False
) -> NDArray:
    """For each of `count` windows, the first NaN or largest (or `smallest`) cell; else -1."""
    best = np.zeros((*planes.shape[:-1], count), planes.dtype)
    cells = np.full(best.shape, -1, np.int64)
    for source in sources:
        values = gather(planes, source)
        beats = values < best if smallest else values > best
        better = (cells < 0) | beats | (np.isnan(values) & ~np.isnan(best))
        better &= source >= 0
        best, cells = np.where(better, values, best), np.where(better, source, cells)
    return cells


def _limits(dtype: DType) -> tuple[Any, Any]:
    if dtype.kind == "b":
        return False, True
    return (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _extreme(
    x: NDArray,
    image: Axes,
    output: Shape,
    sources: Iterable[NDArray],
    indices: Any,
    smallest: bool = False,
) -> Array:
    dtype = dtypes.numeric(x.dtype, "x", ordered=True)
    planes = arrays.to_planes(x, image).astype(dtype)
    cells = winners(planes, sources, math.prod(output), smallest)
    # Index -1 reads this extra last cell.
    empty = np.full((*planes.shape[:-1], 1), _limits(dtype)[smallest], dtype)
    values = np.take_along_axis(np.concatenate([planes, empty], axis=-1), cells, axis=-1)
    pooled = image._replace(spatial=output)
    both = tuple(arrays.deliver(arrays.from_planes(a, pooled), a.dtype) for a in (values, cells))
    return both if basic.flag(indices, "return_indices") else both[0]


def divisors(windows: Windows, count_include_pad: Any, divisor: Any) -> NDArray:
    """What each window's sum is divided by. A window with nothing to count gets 1."""
    least = PADDING if basic.flag(count_include_pad, "count_include_pad") else 0
    if divisor is not None:
        return np.full(windows.count, pooling.divisor(divisor))
    return np.maximum(sum((source >= least).astype(np.int64) for source in windows.sources()), 1)


def _sum(planes: NDArray, sources: Iterable[NDArray]) -> Any:
    return sum(gather(planes, source) for source in sources)


@arrays.quietly
def max_pool(
    x: Array,
    kernel_size: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array:
    """The plain twin of `convkit.max_pool`."""
    x = dtypes.as_numpy(x, "x")
    windows = pool_windows(x.shape, kernel_size, stride, padding, dilation, layout, ceil_mode)
    return _extreme(x, windows.image, windows.output, windows.sources(), return_indices)


@arrays.quietly
def min_pool(
    x: Array,
    kernel_size: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array:
    """The plain twin of `convkit.min_pool`."""
    x = dtypes.as_numpy(x, "x")
    windows = pool_windows(x.shape, kernel_size, stride, padding, dilation, layout, ceil_mode)
    return _extreme(
        x, windows.image, windows.output, windows.sources(), return_indices, smallest=True
    )


@arrays.quietly
def avg_pool(
    x: Array,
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
    """The plain twin of `convkit.avg_pool`."""
    x = dtypes.as_numpy(x, "x")
    result = dtypes.mean_dtype(x=x.dtype)
    windows = pool_windows(x.shape, kernel_size, stride, padding, dilation, layout, ceil_mode)
    planes = arrays.to_planes(x, windows.image).astype(arrays.wide(result))
    means = _sum(planes, windows.sources()) / divisors(windows, count_include_pad, divisor)
    return arrays.deliver(arrays.from_planes(means, windows.result()), result)


@arrays.quietly
def lp_pool(
    x: Array,
    kernel_size: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    p: float = 2,
) -> Array:
    """The plain twin of `convkit.lp_pool`."""
    x = dtypes.as_numpy(x, "x")
    mean, p = dtypes.mean_dtype(x=x.dtype), pooling.exponent(p)
    windows = pool_windows(x.shape, kernel_size, stride, padding, dilation, layout, ceil_mode)
    sizes = np.abs(arrays.to_planes(x, windows.image).astype(arrays.wide(mean)))
    # In units of each window's largest value, no power overflows.
    largest = functools.reduce(np.maximum, (gather(sizes, source) for source in windows.sources()))
    unit = np.where(np.isfinite(largest) & (largest > 0) & (p > 1), largest, 1)
    powers = sum((gather(sizes, source) / unit) ** p for source in windows.sources())
    norms = powers ** (1 / p) * unit
    return arrays.deliver(arrays.from_planes(norms, windows.result()), dtypes.real_dtype(mean))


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
    counts = _sum(np.ones(planes.shape[-1]), _bin_sources(image.spatial, bins))
    means = _sum(planes, _bin_sources(image.spatial, bins)) / counts
    return arrays.deliver(arrays.from_planes(means, image._replace(spatial=bins)), result)


@arrays.quietly
def adaptive_max_pool(
    x: Array, output_size: Ints, *, layout: str = "channels_first", return_indices: bool = False
) -> Array:
    """The plain twin of `convkit.adaptive_max_pool`."""
    x = dtypes.as_numpy(x, "x")
    image, bins = _bins(x.shape, output_size, layout)
    return _extreme(x, image, bins, _bin_sources(image.spatial, bins), return_indices)
