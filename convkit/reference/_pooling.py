"""The maxima, minima, means and norms of windows."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from convkit._args import basic, pooling
from convkit._args.basic import Array, Ints
from convkit._args.dtypes import DType, NDArray
from convkit._args.padding import Modes, Padding
from convkit.reference import _arrays as arrays
from convkit.reference._members import Pool
from convkit.reference._windows import PADDING, gather


def winners(
    planes: NDArray,
    sources: Iterable[NDArray],
    count: int,
    smallest: bool = False,
    skip_nan: bool = False,
) -> NDArray:
    """For each of `count` windows, the first NaN or largest (or `smallest`) cell; else -1."""
    best = np.zeros((*planes.shape[:-1], count), planes.dtype)
    cells = np.full(best.shape, -1, np.int64)
    for source in sources:
        values = gather(planes, source)
        beats = values < best if smallest else values > best
        better = (cells < 0) | beats | (np.isnan(values) & ~np.isnan(best))
        better &= (source >= 0) & ~(np.isnan(values) & skip_nan)
        best, cells = np.where(better, values, best), np.where(better, source, cells)
    return cells


def _limits(dtype: DType) -> tuple[Any, Any]:
    if dtype.kind == "b":
        return False, True
    return (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _extreme(pool: Pool, smallest: bool, return_indices: Any, out: Array) -> Array:
    if return_indices := basic.flag(return_indices, "return_indices"):
        pooling.check_indices(pool.footprint is not None, pool.padding_mode, pool.skip_nan)
    cells = winners(pool.planes, pool.sources(), pool.windows.count, smallest, pool.skip_nan)
    only_nan = pool.only_nan()
    y = pool.converted(np.take_along_axis(pool.planes, cells, axis=-1), only_nan)
    y[(cells < 0) & ~only_nan] = _limits(pool.dtype)[smallest]
    return (pool.deliver(y, out), pool.deliver(cells)) if return_indices else pool.deliver(y, out)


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
    axes: Ints | None = None,
    padding_mode: Modes | None = None,
    fill_value: Any = 0,
    skip_nan: bool = False,
    dtype: Any = None,
    saturate: bool = False,
    out: Array = None,
) -> Array:
    """The plain twin of `convkit.max_pool`."""
    window = (stride, padding, dilation, layout, ceil_mode)
    options = (axes, padding_mode, fill_value, skip_nan, dtype, saturate)
    pool = Pool("cell", x, kernel_size, window, options)
    return _extreme(pool, False, return_indices, out)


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
    axes: Ints | None = None,
    padding_mode: Modes | None = None,
    fill_value: Any = 0,
    skip_nan: bool = False,
    dtype: Any = None,
    saturate: bool = False,
    out: Array = None,
) -> Array:
    """The plain twin of `convkit.min_pool`."""
    window = (stride, padding, dilation, layout, ceil_mode)
    options = (axes, padding_mode, fill_value, skip_nan, dtype, saturate)
    pool = Pool("cell", x, kernel_size, window, options)
    return _extreme(pool, True, return_indices, out)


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
    axes: Ints | None = None,
    padding_mode: Modes | None = None,
    fill_value: Any = 0,
    skip_nan: bool = False,
    dtype: Any = None,
    saturate: bool = False,
    out: Array = None,
) -> Array:
    """The plain twin of `convkit.avg_pool`."""
    window = (stride, padding, dilation, layout, ceil_mode)
    options = (axes, padding_mode, fill_value, skip_nan, dtype, saturate)
    pool = Pool("mean", x, kernel_size, window, options)
    count = pool.count()
    if basic.flag(count_include_pad, "count_include_pad"):
        count += sum(source == PADDING for source in pool.sources())

    def total(planes: NDArray) -> NDArray:
        return sum((values for values, _ in pool.taps(planes)), pool.zeros(planes.dtype))

    means = arrays.average(pool.planes, total, pooling.divisor(divisor) or np.maximum(count, 1))
    return pool.deliver(pool.converted(means, pool.only_nan()), out)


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
    axes: Ints | None = None,
    padding_mode: Modes | None = None,
    fill_value: Any = 0,
    skip_nan: bool = False,
    dtype: Any = None,
    saturate: bool = False,
    out: Array = None,
) -> Array:
    """The plain twin of `convkit.lp_pool`."""
    window = (stride, padding, dilation, layout, ceil_mode)
    options = (axes, padding_mode, fill_value, skip_nan, dtype, saturate)
    pool = Pool("real", x, kernel_size, window, options)
    p, sizes, zeros = pooling.exponent(p), np.abs(pool.planes), pool.zeros(np.float64)
    sizes[np.isnan(pool.planes) & pool.skip_nan] = np.nan  # The size of inf + nan j is inf.
    # In units of each window's largest value, no power overflows.
    largest = functools.reduce(np.maximum, (values for values, _ in pool.taps(sizes)), zeros)
    unit = np.where(np.isfinite(largest) & (largest > 0) & (p > 1), largest, 1)
    powers = sum(((values / unit) ** p for values, _ in pool.taps(sizes)), zeros)
    return pool.deliver(pool.converted(powers ** (1 / p) * unit, pool.only_nan()), out)
