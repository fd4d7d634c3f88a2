"""ONNX's operators in terms of convkit's functions.

Positional parameters are the operator's inputs, and keyword-only ones its attributes, under
ONNX's names and with its defaults.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import convkit as ck
from convkit._args import basic
from convkit._args.basic import Shape
from convkit._args.dtypes import NDArray
from convkit._args.padding import Pads
from convkit.conventions._pads import pads_from

_AUTO_PADS = ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")


def _spatial_rank(x: NDArray) -> int:
    if x.ndim < 3:
        raise ValueError(f"X has shape {x.shape}, but ONNX needs (N, C, *spatial).")
    return x.ndim - 2


def _pairs(pads: Any, ndim: int, minimum: int | None = 0) -> Pads:
    flat = (0, 0) * ndim if pads is None else basic.integers(pads, "pads", minimum)
    if len(flat) != 2 * ndim:
        raise ValueError(
            f"pads={list(flat)} has {len(flat)} entries, but {ndim} axes need {2 * ndim}: "
            "every begin, then every end."
        )
    return pads_from(flat, "onnx")


def _window(ndim: int, auto_pad: Any, pads: Any, strides: Any, dilations: Any) -> dict[str, Any]:
    """convkit's keywords for the attributes that place a window."""
    name = basic.choice(auto_pad or "NOTSET", "auto_pad", _AUTO_PADS)
    pairs = _pairs(pads, ndim)
    if name != "NOTSET" and any(map(any, pairs)):
        raise ValueError(f"auto_pad={name!r} and pads={pads!r} exclude each other. Drop one.")
    return {
        "padding": pairs if name == "NOTSET" else name.lower(),
        "stride": basic.per_axis(strides, ndim, "strides"),
        "dilation": basic.per_axis(dilations, ndim, "dilations"),
    }


def _kernel(x: NDArray, w: NDArray, kernel_shape: Any) -> Shape:
    if w.ndim != _spatial_rank(x) + 2:
        raise ValueError(f"W has shape {w.shape}, but needs as many axes as X, of {x.shape}.")
    if kernel_shape is not None and basic.integers(kernel_shape, "kernel_shape") != w.shape[2:]:
        raise ValueError(f"kernel_shape={kernel_shape!r} differs from W's kernel, {w.shape[2:]}.")
    return w.shape[2:]


def _conv(
    X: NDArray,
    W: NDArray,
    B: NDArray | None = None,
    *,
    auto_pad: Any = None,
    dilations: Any = 1,
    group: Any = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = 1,
) -> NDArray:
    window = _window(len(_kernel(X, W, kernel_shape)), auto_pad, pads, strides, dilations)
    return ck.conv(X, W, B, groups=group, **window)


def _less_zero_point(array: NDArray, zero_point: NDArray | None, name: str, sizes: Shape) -> Any:
    """`array` minus a zero point with one of `sizes`, which runs along the first axis."""
    zero_point = np.zeros((), array.dtype) if zero_point is None else zero_point
    for label, operand in ((name, array), (f"{name}_zero_point", zero_point)):
        if operand.dtype.kind not in "iu":
            raise TypeError(f"{label} has dtype {operand.dtype}, but ConvInteger needs integers.")
    if zero_point.ndim > 1 or zero_point.size not in sizes:
        allowed = " or ".join(map(str, sizes))
        raise ValueError(f"{name}_zero_point has shape {zero_point.shape}, but needs {allowed}.")
    return array.astype(np.int32) - zero_point.astype(np.int32).reshape(-1, *[1] * (array.ndim - 1))


def _conv_integer(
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
    window = _window(len(_kernel(x, w, kernel_shape)), auto_pad, pads, strides, dilations)
    x = _less_zero_point(x, x_zero_point, "x", (1,))
    w = _less_zero_point(w, w_zero_point, "w", (1, len(w)))
    return ck.conv(x, w, groups=group, dtype=np.int32, **window)


def _conv_transpose(
    X: NDArray,
    W: NDArray,
    B: NDArray | None = None,
    *,
    auto_pad: Any = None,
    dilations: Any = 1,
    group: Any = 1,
    kernel_shape: Any = None,
    output_padding: Any = 0,
    output_shape: Any = None,
    pads: Any = None,
    strides: Any = 1,
) -> NDArray:
    kernel = _kernel(X, W, kernel_shape)
    ndim, sizes = len(kernel), X.shape[2:]
    window = _window(ndim, auto_pad, pads if output_shape is None else None, strides, dilations)
    extras = basic.per_axis(output_padding, ndim, "output_padding", 0)
    if output_shape is None and window["padding"] in ("same_upper", "same_lower"):
        output_shape = [n * s for n, s in zip(sizes, window["stride"])]
    if output_shape is not None:
        lengths = basic.per_axis(output_shape, ndim, "output_shape")
        axes = zip(sizes, kernel, window["stride"], window["dilation"], extras, lengths)
        totals = [s * (n - 1) + extra + d * (k - 1) + 1 - m for n, k, s, d, extra, m in axes]
        # Rounding down is what puts one surplus cell at the end, as the official cases have it.
        halves = [(total // 2, total - total // 2) for total in totals]
        upper = window["padding"] == "same_upper"
        window["padding"] = halves if upper else [pair[::-1] for pair in halves]
    return ck.conv_transpose(X, W, B, groups=group, output_padding=extras, **window)


def _pool_window(x: NDArray, kernel_shape: Any, ceil_mode: Any, *placement: Any) -> dict[str, Any]:
    ndim = _spatial_rank(x)
    window = _window(ndim, *placement)
    # Under auto_pad, the specification's lengths are the same with and without ceil_mode.
    ceil = basic.flag(ceil_mode, "ceil_mode") and not isinstance(window["padding"], str)
    kernel = basic.per_axis(kernel_shape, ndim, "kernel_shape")
    return {"kernel_size": kernel, "ceil_mode": ceil, **window}


def _max_pool(
    X: NDArray,
    *,
    kernel_shape: Any,
    auto_pad: Any = None,
    ceil_mode: Any = 0,
    dilations: Any = 1,
    pads: Any = None,
    storage_order: Any = 0,
    strides: Any = 1,
) -> tuple[NDArray, NDArray]:
    window = _pool_window(X, kernel_shape, ceil_mode, auto_pad, pads, strides, dilations)
    column_major = basic.flag(storage_order, "storage_order")
    values, cells = ck.max_pool(X, return_indices=True, **window)
    spatial, found = X.shape[2:], cells >= 0
    if column_major and found.any():
        position = np.unravel_index(cells[found], spatial)
        cells[found] = np.ravel_multi_index(position, spatial, order="F")
    planes = np.arange(math.prod(X.shape[:2])).reshape(*X.shape[:2], *[1] * len(spatial))
    return values, np.add(cells, planes * math.prod(spatial), out=cells, where=found)


def _average_pool(
    X: NDArray,
    *,
    kernel_shape: Any,
    auto_pad: Any = None,
    ceil_mode: Any = 0,
    count_include_pad: Any = 0,
    dilations: Any = 1,
    pads: Any = None,
    strides: Any = 1,
) -> NDArray:
    window = _pool_window(X, kernel_shape, ceil_mode, auto_pad, pads, strides, dilations)
    every_tap = basic.flag(count_include_pad, "count_include_pad")
    return ck.avg_pool(X, divisor=math.prod(window["kernel_size"]) if every_tap else None, **window)


def _lp_pool(
    X: NDArray,
    *,
    kernel_shape: Any,
    auto_pad: Any = None,
    ceil_mode: Any = 0,
    dilations: Any = 1,
    p: Any = 2,
    pads: Any = None,
    strides: Any = 1,
) -> NDArray:
    window = _pool_window(X, kernel_shape, ceil_mode, auto_pad, pads, strides, dilations)
    return ck.lp_pool(X, p=p, **window)


def _global_max_pool(X: NDArray) -> NDArray:
    return ck.adaptive_max_pool(X, (1,) * _spatial_rank(X))


def _global_average_pool(X: NDArray) -> NDArray:
    return ck.adaptive_avg_pool(X, (1,) * _spatial_rank(X))


def _max_unpool(
    X: NDArray,
    indices: NDArray,
    output_shape: NDArray | None = None,
    *,
    kernel_shape: Any,
    pads: Any = None,
    strides: Any = 1,
) -> NDArray:
    ndim = _spatial_rank(X)
    kernel = basic.per_axis(kernel_shape, ndim, "kernel_shape")
    axes = zip(X.shape[2:], kernel, basic.per_axis(strides, ndim, "strides"), _pairs(pads, ndim))
    inferred = (*X.shape[:2], *((n - 1) * s + k - sum(pair) for n, k, s, pair in axes))
    shape = basic.integers(inferred if output_shape is None else output_shape, "output_shape", 0)
    if len(shape) != X.ndim or shape[:2] != X.shape[:2]:
        raise ValueError(f"output_shape={shape} needs the rank, N and C of X, of shape {X.shape}.")
    if indices.shape != X.shape:
        raise ValueError(f"indices has shape {indices.shape}, but must have X's, {X.shape}.")
    size = basic.checked_size(shape, "output_shape")
    if indices.size and indices.dtype.kind in "iu":
        for extreme in (int(indices.min()), int(indices.max())):
            if not 0 <= extreme < size:
                raise ValueError(
                    f"indices holds {extreme}, but an output of shape {shape} has positions 0 to "
                    f"{size - 1}. Pass the shape that was pooled as output_shape."
                )
    return ck.max_unpool(X.ravel(), indices.ravel(), (size,), spatial_ndim=1).reshape(shape)


def _col2im(
    input: NDArray,
    image_shape: NDArray,
    block_shape: NDArray,
    *,
    dilations: Any = 1,
    pads: Any = None,
    strides: Any = 1,
) -> NDArray:
    spatial = basic.integers(image_shape, "image_shape", 0)
    kernel = basic.per_axis(block_shape, len(spatial), "block_shape")
    taps = math.prod(kernel)
    if input.ndim != 3 or input.shape[1] % taps:
        raise ValueError(f"input has shape {input.shape}, but must be (N, C * {taps}, blocks).")
    window = _window(len(spatial), None, pads, strides, dilations)
    shape = (len(input), input.shape[1] // taps, *spatial)
    return ck.col2im(input, shape, kernel, dtype=input.dtype, **window)


def _pad(
    data: NDArray,
    pads_input: NDArray | None = None,
    constant_value: NDArray | None = None,
    axes: NDArray | None = None,
    *,
    mode: Any = "constant",
    pads: Any = None,  # the last three are attributes of opsets before 11
    paddings: Any = None,
    value: Any = None,
) -> NDArray:
    given = [amounts for amounts in (pads_input, pads, paddings) if amounts is not None]
    if len(given) != 1:
        raise ValueError("Pad needs its pads exactly once: as the second input, or an attribute.")
    chosen = basic.axis_numbers(range(data.ndim) if axes is None else axes, data.ndim)
    if constant_value is not None:
        if constant_value.size != 1:
            raise ValueError(f"constant_value has shape {constant_value.shape}, but is one value.")
        value = constant_value.reshape(())
    return ck.pad(
        data,
        _pairs(given[0], len(chosen), None) or 0,
        basic.choice(mode, "mode", ("constant", "reflect", "edge", "wrap")),
        constant_values=np.zeros((), data.dtype) if value is None else value,
        axes=chosen,
    )


OPERATORS: dict[str, Callable[..., Any]] = {
    "AveragePool": _average_pool,
    "Col2Im": _col2im,
    "Conv": _conv,
    "ConvInteger": _conv_integer,
    "ConvTranspose": _conv_transpose,
    "GlobalAveragePool": _global_average_pool,
    "GlobalMaxPool": _global_max_pool,
    "LpPool": _lp_pool,
    "MaxPool": _max_pool,
    "MaxUnpool": _max_unpool,
    "Pad": _pad,
}
