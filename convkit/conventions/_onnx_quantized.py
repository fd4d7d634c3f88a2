"""ONNX's convolutions of quantized tensors."""

from typing import Any

import numpy as np

import convkit as ck
from convkit._args.dtypes import DType, NDArray
from convkit.conventions._onnx_windows import kernel_of, placement


def _column(values: NDArray, name: str, ndim: int, filters: int = 1) -> NDArray:
    """One value, or one for each of `filters`, along the first of `ndim` axes."""
    if values.ndim > 1 or values.size not in (1, filters):
        each = "" if filters == 1 else f", or one for each of the {filters} filters"
        raise ValueError(f"{name} has shape {values.shape}, but must hold one value{each}.")
    return values.reshape(values.size, *[1] * (ndim - 1))


def _less_zero_point(
    array: NDArray, zero_point: NDArray | None, name: str, filters: int = 1
) -> NDArray:
    """`array` minus its zero point. Zeros that pad the difference stand for the zero point."""
    zero_point = np.zeros((), array.dtype) if zero_point is None else zero_point
    for label, operand in ((name, array), (f"{name}_zero_point", zero_point)):
        if operand.dtype.kind not in "iu":
            raise TypeError(f"{label} has dtype {operand.dtype}, but ConvInteger needs integers.")
    column = _column(zero_point, f"{name}_zero_point", array.ndim, filters)
    return array.astype(np.int32) - column.astype(np.int32)


def conv_integer(
    x: NDArray,
    w: NDArray,
    x_zero_point: NDArray | None = None,
    w_zero_point: NDArray | None = None,
    *,
    auto_pad: Any = None,
    dilations: Any = 1,
    group: Any = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = 1,
) -> NDArray:
    window = placement(len(kernel_of(x, w, kernel_shape)), auto_pad, pads, strides, dilations)
    x = _less_zero_point(x, x_zero_point, "x")
    w = _less_zero_point(w, w_zero_point, "w", len(w))
    return ck.conv(x, w, groups=group, dtype=np.int32, **window)


def _as_type(values: NDArray, dtype: DType, name: str) -> NDArray:
    """`values`, which have `dtype` or are Python's integers within its range."""
    if values.dtype == np.int64:
        if not np.array_equal(values.astype(dtype), values):
            raise ValueError(f"{name}={values} lies outside the range of {dtype}.")
    elif values.dtype.name != dtype.name:
        raise TypeError(f"{name} has dtype {values.dtype}, but must be {dtype}.")
    return values.astype(dtype)


def _scale(values: NDArray, name: str, ndim: int, filters: int = 1) -> NDArray:
    if values.dtype.kind != "f":
        raise TypeError(f"{name} has dtype {values.dtype}, but a scale is a float.")
    if not np.isfinite(values).all():
        raise ValueError(f"{name}={values} is not finite.")
    return _column(values, name, ndim, filters).astype(np.float32)


def qlinear_conv(
    x: NDArray,
    x_scale: NDArray,
    x_zero_point: NDArray,
    w: NDArray,
    w_scale: NDArray,
    w_zero_point: NDArray,
    y_scale: NDArray,
    y_zero_point: NDArray,
    B: NDArray | None = None,
    *,
    auto_pad: Any = None,
    dilations: Any = 1,
    group: Any = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = 1,
) -> NDArray:
    for name, array in (("x", x), ("w", w), ("y_zero_point", y_zero_point)):
        if array.dtype not in (np.int8, np.uint8):
            raise TypeError(
                f"{name} has dtype {array.dtype}, but QLinearConv needs int8 or uint8. "
                "Convert it with numpy.int8 or numpy.uint8."
            )
    window = placement(len(kernel_of(x, w, kernel_shape)), auto_pad, pads, strides, dilations)
    filters, ndim = len(w), x.ndim - 1
    x = _less_zero_point(x, _as_type(x_zero_point, x.dtype, "x_zero_point"), "x")
    w = _less_zero_point(w, _as_type(w_zero_point, w.dtype, "w_zero_point"), "w", filters)
    offset = _column(y_zero_point, "y_zero_point", ndim)
    if B is not None:
        B = _as_type(B, np.dtype(np.int32), "B")
        if B.shape != (filters,):
            raise ValueError(f"B has shape {B.shape}, but needs a value a filter: ({filters},).")
    with np.errstate(all="ignore"):
        unit = _scale(x_scale, "x_scale", ndim) * _scale(w_scale, "w_scale", ndim, filters)
        ratio = unit / _scale(y_scale, "y_scale", ndim)
    if not np.isfinite(ratio).all():
        raise ValueError(
            f"x_scale * w_scale / y_scale is not finite in float32, with y_scale={y_scale}. "
            "Use a larger y_scale."
        )
    sums = ck.conv(x, w, B, groups=group, **window)
    # As in QuantizeLinear, the zero point is added after rounding. An odd one would move the ties.
    with np.errstate(over="ignore", under="ignore"):
        steps = np.rint(sums.astype(np.float32) * ratio)
    limits = np.iinfo(offset.dtype)
    return np.clip(steps + offset, limits.min, limits.max).astype(offset.dtype)
