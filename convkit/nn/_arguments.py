"""The checks of the layers' constructors."""

from typing import Any

from convkit._args import basic
from convkit._args import padding as padding_args
from convkit._args.basic import Shape

_TORCH_NAMES = {"constant": "zeros", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def kernel(kernel_size: Any, spatial_ndim: Any) -> Shape:
    """The kernel's size on each axis, which gives the layer's rank."""
    if spatial_ndim is not None:
        ndim = basic.spatial_rank(basic.integer(spatial_ndim, "spatial_ndim"), "spatial_ndim")
        return basic.per_axis(kernel_size, ndim, "kernel_size")
    sizes = basic.integers(kernel_size, "kernel_size", 1)
    if not basic.is_sequence(kernel_size):
        raise ValueError(
            f"kernel_size={kernel_size} does not say how many spatial axes there are. "
            f"Give a tuple such as {sizes * 2}, or pass spatial_ndim."
        )
    basic.spatial_rank(len(sizes), "kernel_size")
    return sizes


def channels(in_channels: Any, out_channels: Any, groups: Any) -> dict[str, int]:
    """The three counts, by name."""
    groups = basic.integer(groups, "groups", 1)
    counts = {"groups": groups}
    for name, value in ("in_channels", in_channels), ("out_channels", out_channels):
        counts[name] = basic.integer(value, name, 0)
        if counts[name] % groups:
            raise ValueError(f"{name}={value} must be a multiple of groups={groups}.")
    return counts


def padding(value: Any, stride: Shape) -> str | Shape:
    """An amount for each axis, or one of torch's two names."""
    if not isinstance(value, str):
        return basic.per_axis(value, len(stride), "padding", 0)
    name = padding_args.padding_name(value, ("same", "valid"))
    if name == "same" and max(stride) > 1:
        raise ValueError(
            f"padding='same' needs a stride of 1, but stride={stride}. Give the padding as numbers."
        )
    return name


def padding_mode(value: Any) -> str:
    """torch's name for a mode that either library names."""
    mode = _TORCH_NAMES.get(padding_args.padding_mode(value))
    if mode is None:
        listed = ", ".join(map(repr, _TORCH_NAMES.values()))
        raise ValueError(f"A layer has no padding_mode={value!r}. Choose from {listed}.")
    return mode


def output_padding(value: Any, stride: Shape, dilation: Shape) -> Shape:
    """The extra cells at the high end of each axis."""
    extras = basic.per_axis(value, len(stride), "output_padding", 0)
    for axis, (extra, s, d) in enumerate(zip(extras, stride, dilation)):
        if extra >= max(s, d):
            raise ValueError(
                f"output_padding={extra} on spatial axis {axis} must be below the larger of "
                f"stride={s} and dilation={d}."
            )
    return extras
