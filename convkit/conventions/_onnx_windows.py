"""ONNX's attributes that place a window, and its rules for lengths."""

from typing import Any

from convkit._args import basic
from convkit._args.basic import Shape, ceil_div
from convkit._args.dtypes import NDArray
from convkit._args.padding import Pads
from convkit.conventions._pads import pads_from
from convkit.geometry._rules import rounded_up_count

_AUTO_PADS = ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")


def spatial_rank(x: NDArray) -> int:
    if x.ndim < 3:
        raise ValueError(f"X has shape {x.shape}, but ONNX needs (N, C, *spatial).")
    return x.ndim - 2


def pad_pairs(pads: Any, ndim: int, minimum: int | None = 0) -> Pads:
    flat = (0, 0) * ndim if pads is None else basic.integers(pads, "pads", minimum)
    if len(flat) != 2 * ndim:
        raise ValueError(
            f"pads={list(flat)} has {len(flat)} entries, but {ndim} axes need {2 * ndim}: "
            "every begin, then every end."
        )
    return pads_from(flat, "onnx")


def placement(ndim: int, auto_pad: Any, pads: Any, strides: Any, dilations: Any) -> dict[str, Any]:
    """convkit's keywords for the attributes that place a window."""
    name = basic.choice(auto_pad or "NOTSET", "auto_pad", _AUTO_PADS)
    pairs = pad_pairs(pads, ndim)
    if name != "NOTSET" and any(map(any, pairs)):
        raise ValueError(f"auto_pad={name!r} and pads={pads!r} exclude each other. Drop one.")
    return {
        "padding": pairs if name == "NOTSET" else name.lower(),
        "stride": basic.per_axis(strides, ndim, "strides"),
        "dilation": basic.per_axis(dilations, ndim, "dilations"),
    }


def kernel_of(x: NDArray, w: NDArray, kernel_shape: Any) -> Shape:
    if w.ndim != spatial_rank(x) + 2:
        raise ValueError(f"W has shape {w.shape}, but needs as many axes as X, of {x.shape}.")
    if kernel_shape is not None and basic.integers(kernel_shape, "kernel_shape") != w.shape[2:]:
        raise ValueError(f"kernel_shape={kernel_shape!r} differs from W's kernel, {w.shape[2:]}.")
    return w.shape[2:]


def ceil_count(n: int, span: int, stride: int, low: int, high: int) -> int:
    """A pool's length under `ceil_mode`, which drops every window that starts past the input."""
    return min(rounded_up_count(n, span, stride, low, high), ceil_div(n + low, stride))


def transposed_pads(excess: int, padding: str | Pads) -> tuple[int, int]:
    """The pads that take `excess` cells off a transposed result, under a `placement`'s padding.

    SAME_UPPER and SAME_LOWER share even a negative excess between the ends. Otherwise missing
    cells are all added at the end, as `output_padding` is, so that the first cell stays first.
    """
    if excess < 0 and padding not in ("same_upper", "same_lower"):
        return 0, excess
    half = excess // 2
    return (half, excess - half) if padding == "same_upper" else (excess - half, half)
