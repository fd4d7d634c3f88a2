"""The variances and quantiles of windows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from convkit._args import pooling
from convkit._args.basic import Array, Ints
from convkit._args.dtypes import NDArray
from convkit._args.padding import Modes, Padding
from convkit.reference import _arrays as arrays
from convkit.reference._members import Pool


def _variance(pool: Pool, planes: NDArray, count: NDArray) -> NDArray:
    """The mean squared distance from the mean, of real `planes`."""
    planes = planes / 2  # No difference of halves overflows.
    origin = pool.zeros(np.float64)
    # Distances are taken from a cell of the window, so that equal cells give exactly 0.
    for values, counts in pool.taps(planes):
        origin = np.where(counts, values, origin)

    def distances(mean: Any) -> Iterator[NDArray]:
        return (np.where(counts, values - origin - mean, 0) for values, counts in pool.taps(planes))

    mean = sum(distance / count for distance in distances(0))
    return 4 * sum((d / count * d for d in distances(mean)), pool.zeros(np.float64))


@arrays.quietly
def var_pool(
    x: Array,
    kernel_size: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    axes: Ints | None = None,
    padding_mode: Modes | None = None,
    fill_value: Any = 0,
    skip_nan: bool = False,
    dtype: Any = None,
    saturate: bool = False,
    out: Array = None,
    ddof: float = 0,
) -> Array:
    """The plain twin of `convkit.var_pool`."""
    window = (stride, padding, dilation, layout, ceil_mode)
    options = (axes, padding_mode, fill_value, skip_nan, dtype, saturate)
    pool = Pool("real", x, kernel_size, window, options)
    ddof, count, nans = pooling.degrees(ddof), pool.count(), np.isnan(pool.planes)
    variance = _variance(pool, np.where(nans, np.nan, pool.planes.real), count)
    if np.iscomplexobj(pool.planes):
        variance += _variance(pool, np.where(nans, np.nan, pool.planes.imag), count)
    variance *= count / (count - ddof)
    return pool.deliver(pool.converted(variance, count <= ddof), out)


def _quantile(pool: Pool, q: float, out: Array) -> Array:
    # A last tap that never counts serves a footprint with no true cell.
    never = (pool.zeros(pool.planes.dtype), pool.zeros(bool))
    values, counts = (np.stack(a, axis=-1) for a in zip(*pool.taps(), never))
    # The cells that count come first, in rising order.
    order, n = np.lexsort((values, ~counts), axis=-1), counts.sum(axis=-1, keepdims=True)
    rank = np.minimum(np.floor(q * n).astype(np.int64), n - 1)
    y = np.take_along_axis(values, np.take_along_axis(order, rank, axis=-1), axis=-1)[..., 0]
    undefined = ~counts.any(axis=-1) | np.isnan(values).any(axis=-1)
    return pool.deliver(pool.converted(y, undefined), out)


@arrays.quietly
def median_pool(
    x: Array,
    kernel_size: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    axes: Ints | None = None,
    padding_mode: Modes | None = None,
    fill_value: Any = 0,
    skip_nan: bool = False,
    dtype: Any = None,
    saturate: bool = False,
    out: Array = None,
) -> Array:
    """The plain twin of `convkit.median_pool`."""
    window = (stride, padding, dilation, layout, ceil_mode)
    options = (axes, padding_mode, fill_value, skip_nan, dtype, saturate)
    return _quantile(Pool("cell", x, kernel_size, window, options), 0.5, out)


@arrays.quietly
def quantile_pool(
    x: Array,
    kernel_size: Ints,
    q: float,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    axes: Ints | None = None,
    padding_mode: Modes | None = None,
    fill_value: Any = 0,
    skip_nan: bool = False,
    dtype: Any = None,
    saturate: bool = False,
    out: Array = None,
) -> Array:
    """The plain twin of `convkit.quantile_pool`."""
    window = (stride, padding, dilation, layout, ceil_mode)
    options = (axes, padding_mode, fill_value, skip_nan, dtype, saturate)
    return _quantile(Pool("cell", x, kernel_size, window, options), pooling.quantile(q), out)
