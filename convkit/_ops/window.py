"""What every windowed function resolves first."""

from typing import Any

from convkit._args import basic
from convkit._args.basic import Shape
from convkit._args.layout import Axes, split_axes, window_rank
from convkit._args.padding import check_source
from convkit.geometry import Geometry


def resolve_window(
    shape: Shape,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    layout: Any,
    ceil_mode: Any = False,
    *,
    mode: str = "constant",
    name: str = "x",
    needs_channels: bool = False,
) -> tuple[Axes, Geometry]:
    """Take an image's shape apart, and place the windows on it."""
    ndim = window_rank(kernel_size, shape)
    axes = split_axes(shape, ndim, layout, name, needs_channels=needs_channels)
    geometry = Geometry(
        axes.spatial,
        kernel_size,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
    )
    check_source(axes.spatial, geometry.pads, mode)
    return axes, geometry


def image_fields(axes: Axes) -> dict[str, Any]:
    """The fields of an `ImageSpec`."""
    return {
        "image_shape": axes.join(axes.spatial),
        "batch": axes.batch,
        "channels": axes.channels,
        "channels_last": axes.channels_last,
    }


def given_shape(input_shape: Any) -> Shape:
    """Parse an `input_shape` argument."""
    shape = basic.integers(input_shape, "input_shape", 0)
    basic.checked_size(shape, "input_shape")
    return shape


def expect_shape(name: str, shape: Shape, expected: Shape, source: str) -> None:
    """Refuse an operand whose shape is not the one that `source` gives."""
    if tuple(shape) != expected:
        raise ValueError(
            f"{name} has shape {tuple(shape)}, but {source} gives {expected}. "
            "Pass the shapes and options of the forward call."
        )
