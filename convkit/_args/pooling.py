"""Options that only the pools take."""

import math
import numbers
from typing import Any

import numpy as np

from convkit._args import basic, dtypes
from convkit._args.basic import Shape
from convkit._args.dtypes import DType, NDArray
from convkit._args.layout import window_rank


def _real(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, but got {value!r}.")
    try:
        return float(value)
    except OverflowError:
        return math.inf


def divisor(value: Any) -> float | None:
    """The `divisor` of an average."""
    if value is None:
        return None
    number = _real(value, "divisor")
    if number == 0 or not math.isfinite(number):
        raise ValueError(f"divisor={value!r} must be finite and not zero. None counts the cells.")
    return number


def exponent(value: Any) -> float:
    """The `p` of `lp_pool`."""
    number = _real(value, "p")
    if not 0 < number < math.inf:
        raise ValueError(
            f"p={value!r} must be positive and finite. For p=inf, use max_pool(abs(x), ...)."
        )
    return number


def quantile(value: Any) -> float:
    """The `q` of `quantile_pool`."""
    number = _real(value, "q")
    if not 0 <= number <= 1:
        raise ValueError(f"q={value!r} must be from 0 to 1. Divide a percentile by 100.")
    return number


def degrees(value: Any) -> float:
    """The `ddof` of `var_pool`."""
    number = _real(value, "ddof")
    if not 0 <= number < math.inf:
        raise ValueError(f"ddof={value!r} must be finite and at least 0.")
    return number


def footprint(kernel_size: Any) -> NDArray | None:
    """A pool's `kernel_size` as a NumPy array, if it is an array or a list of bools."""
    first = kernel_size
    for _ in range(basic.MAX_SPATIAL_AXES + 1):
        if type(first) is list and first:
            first = first[0]
    if isinstance(kernel_size, tuple) or not basic.is_sequence(kernel_size):
        return None
    if not (isinstance(first, bool) or "bool" in str(getattr(first, "dtype", ""))):
        return None
    listed = not isinstance(kernel_size, list | np.ndarray) and hasattr(kernel_size, "tolist")
    cells = dtypes.as_numpy(kernel_size.tolist() if listed else kernel_size, "kernel_size")
    if cells.size == 0:
        raise ValueError(f"The footprint has shape {cells.shape}, but needs a cell on every axis.")
    return cells if cells.dtype.kind == "b" else None


def rank_on_axes(axes: Any, kernel_size: Any, shape: Shape, layout: Any) -> int:
    """The number of spatial axes of a pool that is given `axes`."""
    if not (isinstance(layout, str) and layout.lower() == "channels_first"):
        raise ValueError(f"axes={axes!r} and layout={layout!r} both place the window. Drop one.")
    if basic.is_sequence(kernel_size):
        return window_rank(kernel_size, shape)
    return basic.spatial_rank(len(basic.axis_numbers(axes, len(shape))), f"axes={axes!r}")


def check_indices(has_footprint: bool, padding_mode: Any, skip_nan: bool) -> None:
    """Refuse the options that `return_indices` cannot go with."""
    if has_footprint or padding_mode is not None or skip_nan:
        raise ValueError(
            "return_indices=True cannot go with a footprint, padding_mode or skip_nan. "
            "Leave one of them out."
        )


def _ordered_fill(value: Any, x: DType, result: DType, saturate: bool) -> NDArray:
    """The fill of a pool that chooses a cell, in a type that keeps the order of x and the fill."""
    common = np.result_type(x, result)
    if common.kind == "f" and x.kind != "f" and result.kind != "f":  # uint64 met a signed type
        common = x
    if not saturate:
        dtypes.fill_cell(value, result)
        return dtypes.real_cell(value, common)
    cell = dtypes.real_cell(value, *[common] * (common.kind != "f"))
    if cell.dtype == common or np.isnan(cell):
        return cell
    # Rounding and clipping keep the order, so the fill may take them first.
    limits = np.iinfo(result)
    whole = min(max(round(float(np.clip(cell, -(2.0**64), 2.0**64))), limits.min), limits.max)
    return dtypes.real_cell(whole, *[common] * (common.kind != "f"))


def ordered_types(x: DType, dtype: Any, fill: Any, saturate: bool) -> tuple[DType, DType, NDArray]:
    """For a pool that chooses a cell: its usual result type, this call's, and the fill."""
    usual = dtypes.numeric(x, "x", ordered=True)
    result = dtypes.saturated_dtype(dtype, x=x) if saturate else dtypes.ordered_dtype(dtype, x)
    return usual, result, _ordered_fill(fill, usual, result, saturate)


def summed_types(
    x: DType, dtype: Any, fill: Any, saturate: bool, *, real: bool
) -> tuple[DType, DType, NDArray]:
    """`ordered_types` for a pool that sums, whose result may be `real` whatever x is."""
    summed = dtypes.mean_dtype(x=x)
    usual = dtypes.real_dtype(summed) if real else summed
    if saturate:
        return usual, dtypes.saturated_dtype(dtype, x=x), dtypes.real_cell(fill)
    result = dtypes.mean_dtype(dtype, x=usual)
    summed = dtypes.accumulator(np.result_type(result, *[summed] * (x.kind in "fc")))
    return usual, result, dtypes.fill_cell(fill, summed)


def bin_counts(output_size: Any, spatial: Shape) -> Shape:
    """The `output_size` of an adaptive pool. An entry of None keeps that axis's length."""
    basic.integers(spatial, "The spatial length of x", 1)
    if basic.is_sequence(output_size):
        output_size = [n if m is None else m for m, n in zip(output_size, spatial)]
    return basic.per_axis(output_size, len(spatial), "output_size")


def unpool_rank(spatial_ndim: Any, shape: Shape) -> int:
    """The number of spatial axes in `max_unpool`."""
    if spatial_ndim is not None:
        return basic.spatial_rank(basic.integer(spatial_ndim, "spatial_ndim"), "spatial_ndim")
    if len(shape) < 4:
        raise ValueError(
            f"input_shape={shape} may or may not have batch and channel axes. Pass spatial_ndim."
        )
    return basic.spatial_rank(len(shape) - 2, f"input_shape={shape}")
