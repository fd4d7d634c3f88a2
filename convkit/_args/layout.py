"""Which axes of an array are batch, channel and spatial."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from convkit._args.basic import Shape, choice, integers, is_sequence, spatial_rank

_SPATIAL_LETTERS = "(DHW|THW|HW|W|L|T)"


def is_channels_last(layout: object, ndim: int | None) -> bool:
    """Parse `layout`. A name such as "NHWC" must have `ndim` spatial letters, if given."""
    if not isinstance(layout, str):
        raise TypeError(f"layout must be a name such as 'channels_first', but got {layout!r}.")
    name = layout.upper()
    if name in ("CHANNELS_FIRST", "CHANNELS_LAST"):
        return name == "CHANNELS_LAST"
    match = re.fullmatch(f"N?(?:C{_SPATIAL_LETTERS}|{_SPATIAL_LETTERS}C)", name)
    if match is None:
        raise ValueError(
            f"layout={layout!r} is not known. Use 'channels_first', 'channels_last', or a name "
            "such as 'NCHW' or 'NDHWC'."
        )
    last = match[2] is not None
    letters = len(match[1] or match[2])
    if ndim is not None and letters != ndim:
        raise ValueError(
            f"layout={layout!r} has {letters} spatial axes, but this call has {ndim}. "
            f"Use {'channels_last' if last else 'channels_first'!r}, which fits any number."
        )
    return last


def volume_layout(layout: object) -> str:
    """Paddle calls the layouts of volumes "NCHW" and "NHWC" too, so any rank will do."""
    return "channels_last" if is_channels_last(layout, None) else "channels_first"


def column_order(order: object) -> str:
    """One of "CFO", "OCF" and "OFC"."""
    return choice(order, "order", ("CFO", "OCF", "OFC"))


def in_column_order(
    order: str, batch: Sequence[Any], channel: Any, taps: Sequence[Any], windows: Sequence[Any]
) -> tuple[Any, ...]:
    """One item for each axis of the columns, such as its length."""
    items = {"C": [channel], "F": taps, "O": windows}
    return (*batch, *(item for letter in order for item in items[letter]))


class Axes(NamedTuple):
    """A shape, taken apart. A bare array counts as one channel, channels first."""

    batch: Shape
    channels: int
    spatial: Shape
    channels_last: bool
    bare: bool

    def join(self, spatial: Shape, channels: int | None = None) -> Shape:
        """A shape in this layout, always with its channel axis."""
        c = self.channels if channels is None else channels
        return (*self.batch, *spatial, c) if self.channels_last else (*self.batch, c, *spatial)

    def like_input(self, spatial: Shape) -> Shape:
        """A shape in this layout that lacks the axes the input lacked."""
        return spatial if self.bare else self.join(spatial)


def split_axes(
    shape: Shape, ndim: int, layout: object, name: str = "x", *, needs_channels: bool = False
) -> Axes:
    """Take `shape` apart, given that it has `ndim` spatial axes."""
    last = is_channels_last(layout, ndim)
    if len(shape) < ndim + needs_channels:
        channel = " and a channel axis" if needs_channels else ""
        bare = needs_channels and name == "x" and len(shape) == ndim
        fix = "To filter a bare array, use correlate or convolve" if bare else "Add those it lacks"
        raise ValueError(
            f"{name} has shape {shape}, but needs the window's {ndim} spatial axes{channel}. {fix}."
        )
    if len(shape) == ndim:
        return Axes((), 1, shape, False, True)
    batch = shape[: -ndim - 1]
    if last:
        return Axes(batch, shape[-1], shape[-ndim - 1 : -1], True, False)
    return Axes(batch, shape[-ndim - 1], shape[-ndim:], False, False)


def window_rank(size: Any, shape: Shape, name: str = "kernel_size") -> int:
    """How many spatial axes `size` means for an array of `shape`."""
    if is_sequence(size):
        return spatial_rank(len(size), f"{name}={size!r}")
    (k,) = integers(size, name, 1)
    if len(shape) in (2, 3):
        options = ", ".join(
            f"{(k,) * n} for the {'last spatial axis' if n == 1 else f'{n} spatial axes'}"
            for n in range(len(shape), 0, -1)
        )
        raise ValueError(
            f"{name}={k} is ambiguous for an array of shape {shape}, which may or may not have "
            f"batch and channel axes. Give a tuple: {options}."
        )
    return spatial_rank(len(shape) - 2 if len(shape) > 3 else len(shape), f"The shape {shape}")


def volume_kernel(size: Any) -> Shape:
    """The kernel size of `vol2col` and `col2vol`."""
    sizes = integers(size, "kernel_size", 1)
    if is_sequence(size) and len(sizes) != 3:
        raise ValueError(
            f"kernel_size={sizes} has {len(sizes)} entries, but a volume has 3 spatial axes. "
            "Use im2col and col2im for other ranks."
        )
    return sizes if len(sizes) == 3 else sizes * 3
