"""Operands in, results out: the steps that every reference function shares."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from convkit._args import basic, dtypes
from convkit._args.basic import Array, Shape
from convkit._args.dtypes import DType, NDArray, Operand
from convkit._args.layout import Axes
from convkit._args.out import writable_numpy

# Overflow and NaN are results like any other, so they raise no warning.
quietly = np.errstate(all="ignore")
_LARGE_UNIT = 2.0**64


def weights_and_type(given: Array, name: str) -> tuple[NDArray, Operand]:
    """Weights as an array, and their type, which is weak if they came as a list."""
    array = dtypes.as_numpy(given, name)
    return array, dtypes.weak_type(given) or array.dtype


def optional_weights(given: Array, name: str) -> tuple[NDArray | None, Operand | None]:
    return (None, None) if given is None else weights_and_type(given, name)


def whole_shape(input_shape: Any) -> Shape:
    """The `input_shape` argument."""
    shape = basic.integers(input_shape, "input_shape", 0)
    basic.checked_size(shape, "input_shape")
    return shape


def require_shape(array: NDArray, name: str, *allowed: Shape) -> None:
    if array.shape not in allowed:
        shapes = " or ".join(map(str, allowed))
        raise ValueError(f"{name} has shape {array.shape}, but the other arguments need {shapes}.")


def wide(dtype: DType) -> DType:
    """The type that a result of `dtype` is summed in."""
    if dtype.kind in "biu":
        return dtypes.accumulator(dtype)
    return np.result_type(dtype, np.float64)


def average(cells: NDArray, total: Callable[[NDArray], NDArray], divisors: Any) -> NDArray:
    """Means that are finite wherever they can be. `total` sums each window of `cells`."""
    sums, again = total(cells), total(cells / _LARGE_UNIT) / divisors * _LARGE_UNIT
    # Scaling a complex number spreads an infinite part to the other.
    kept = np.isfinite(sums) | (np.iscomplexobj(sums) & ~np.isfinite(again))
    return np.where(kept, sums / divisors, again)


def saturated(values: NDArray, dtype: DType) -> NDArray:
    """Each number as the nearest integer of `dtype`, ties to even. NaN gives 0."""
    limits = np.iinfo(dtype)
    whole = np.rint(values.astype(np.float64)) if values.dtype.kind in "bf" else values
    # No float is the highest 64-bit integer, so the ends are set and not converted.
    low, high = whole <= limits.min, whole >= limits.max
    nearest = np.where(low | high | (whole != whole), 0, whole).astype(dtype)
    nearest[low], nearest[high] = limits.min, limits.max
    return nearest


def to_planes(array: NDArray, axes: Axes) -> NDArray:
    """An image that `axes` describes, as (batch items, channels, cells)."""
    if axes.channels_last:
        array = np.moveaxis(array, -1, len(axes.batch))
    return array.reshape(math.prod(axes.batch), axes.channels, math.prod(axes.spatial))


def from_planes(planes: NDArray, axes: Axes) -> NDArray:
    """The inverse of `to_planes`."""
    if axes.bare:
        return planes.reshape(axes.spatial)
    image = planes.reshape(*axes.batch, axes.channels, *axes.spatial)
    return np.moveaxis(image, len(axes.batch), -1) if axes.channels_last else image


def check_out(out: Array, shape: Shape, dtype: DType) -> None:
    require_shape(writable_numpy(out), "out", shape)
    if out.dtype != dtype:
        raise TypeError(f"out has dtype {out.dtype}, but the result has {dtype}.")


def deliver(values: NDArray, dtype: DType, out: Array = None) -> Array:
    """`values` rounded once to `dtype`, in a new C-ordered array or in `out`."""
    result = values.astype(dtype, order="C")
    if out is None:
        return result
    check_out(out, result.shape, dtype)
    out[...] = result
    return out
