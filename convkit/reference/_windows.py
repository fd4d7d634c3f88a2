"""Where windows fall.

Tap t of window j reads position j * stride + t * dilation of the padded axis. Every reference
function is a loop over the taps, around `gather` or its adjoint `scatter`.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convkit._args import basic
from convkit._args import padding as padding_args
from convkit._args.basic import Shape, ceil_div
from convkit._args.dtypes import NDArray
from convkit._args.layout import Axes, split_axes, window_rank
from convkit._args.padding import Pads

# What a tap reads where it reads no input cell.
PADDING, OVERHANG = -1, -2


def axis_pads(padding: str | tuple[int, int], n: int, span: int, s: int) -> tuple[int, int]:
    """(low, high) on an axis of `n` cells."""
    if not isinstance(padding, str):
        return padding
    total = max(0, (ceil_div(n, s) - 1) * s + span - n)
    extra = (n - 1) % s
    centred = (span - 1) // 2 - extra // 2
    return {
        "valid": (0, 0),
        "same": (total // 2, total - total // 2),
        "same_upper": (total // 2, total - total // 2),
        "same_lower": (total - total // 2, total // 2),
        "same_centered": (centred, span - 1 - extra - centred),
        "full": (span - 1, span - 1),
        "causal": (span - 1, 0),
        "cover": (0, ceil_div(max(n - span, 0), s) * s + span - n),
    }[padding]


def output_length(n: int, span: int, s: int, low: int, high: int, ceil_mode: bool = False) -> int:
    """The number of windows; below 1 where none fits."""
    whole = (n + low + high - span) // s + 1
    if not ceil_mode:
        return whole
    count = ceil_div(n + low + high - span, s) + 1
    if (count - 1) * s >= n + low:
        count -= 1
    return max(count, whole)


def source_cells(positions: NDArray, n: int, low: int, high: int, mode: str) -> NDArray:
    """The input cell at each of `positions` on the padded axis, or PADDING or OVERHANG."""
    first, stop = max(-low, 0), n + min(high, 0)  # what cropping leaves
    if mode == "constant":
        cells = positions - low
        cells = np.where((first <= cells) & (cells < stop), cells, PADDING)
    else:
        numpy_mode: Any = mode
        padded = np.pad(np.arange(first, stop), (max(low, 0), max(high, 0)), numpy_mode)
        cells = np.append(padded, OVERHANG).take(positions, mode="clip")
    return np.where(positions < n + low + high, cells, OVERHANG)


def flat_sources(spatial: Shape, tables: list[NDArray]) -> Iterator[NDArray]:
    """Combine each axis's (taps, windows) table of cells. Overhang on any axis is overhang."""
    for rows in itertools.product(*tables):
        flat, least = np.zeros((), np.int64), np.zeros((), np.int64)
        for n, row in zip(spatial, rows):
            flat, least = np.add.outer(flat * n, row), np.minimum.outer(least, row)
        yield np.where(least < 0, least, flat).ravel()


@dataclass(frozen=True)
class Windows:
    """The windows on the image that `image` describes."""

    image: Axes
    kernel: Shape
    stride: Shape
    dilation: Shape
    pads: Pads
    output: Shape
    modes: tuple[str, ...]

    @property
    def count(self) -> int:
        return math.prod(self.output)

    def result(self, channels: int | None = None) -> Axes:
        """The axes of an array with one cell for each window."""
        channels = self.image.channels if channels is None else channels
        return self.image._replace(channels=channels, spatial=self.output)

    def with_modes(self, padding_mode: Any) -> "Windows":
        """The same windows under one mode, or one for each axis."""
        modes = padding_args.padding_modes(padding_mode, len(self.kernel))
        padding_args.check_source(self.image.spatial, self.pads, modes)
        return replace(self, modes=modes)

    def sources(self) -> Iterator[NDArray]:
        """For each tap in C order, the flat input cell that every window reads there."""
        axes = (self.image.spatial, self.kernel, self.stride, self.dilation, self.pads)
        tables = [
            source_cells(np.arange(k)[:, None] * d + np.arange(m) * s, n, low, high, mode)
            for n, k, s, d, (low, high), m, mode in zip(*axes, self.output, self.modes)
        ]
        return flat_sources(self.image.spatial, tables)


def place_windows(
    shape: Shape,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    layout: Any,
    ceil_mode: Any = False,
    padding_mode: Any = "constant",
    *,
    needs_channels: bool = False,
) -> Windows:
    """Parse the window arguments for an array of `shape`."""
    ndim = window_rank(kernel_size, shape)
    image = split_axes(shape, ndim, layout, needs_channels=needs_channels)
    kernel = basic.per_axis(kernel_size, ndim, "kernel_size")
    strides = basic.per_axis(stride, ndim, "stride")
    dilations = basic.per_axis(dilation, ndim, "dilation")
    given = padding_args.padding(padding, ndim)
    ceil_mode = basic.flag(ceil_mode, "ceil_mode")
    mode = padding_args.padding_mode(padding_mode)
    pads, output = [], []
    for axis, (n, k, s, d) in enumerate(zip(image.spatial, kernel, strides, dilations)):
        span = d * (k - 1) + 1
        low, high = axis_pads(given if isinstance(given, str) else given[axis], n, span, s)
        count = output_length(n, span, s, low, high, ceil_mode)
        if count < 1:
            raise ValueError(
                f"kernel_size={k} with dilation={d} spans {span} cells, which do not fit the {n} "
                f"of spatial axis {axis} with padding={(low, high)}. Pad more."
            )
        if max(span, n + abs(low) + abs(high)) > basic.MAX_SIZE:
            raise ValueError(f"Spatial axis {axis} overflows 64 bits. Use smaller values.")
        pads.append((low, high))
        output.append(count)
    basic.checked_size(kernel, "kernel_size")
    basic.checked_size(output, "the output")
    padding_args.check_source(image.spatial, tuple(pads), mode)
    return Windows(image, kernel, strides, dilations, tuple(pads), tuple(output), (mode,) * ndim)


def gather(planes: NDArray, source: NDArray, fill: Any = 0) -> NDArray:
    """From (..., cells), what each window reads at one tap: (..., windows)."""
    if not planes.shape[-1]:
        return np.full((*planes.shape[:-1], source.size), fill, planes.dtype)
    values = planes.take(source, axis=-1, mode="clip")
    values[..., source < 0] = fill
    return values


def scatter(planes: NDArray, source: NDArray, values: NDArray) -> None:
    """Add (..., windows) onto the cells that `gather` would read."""
    inside = source >= 0
    cells: Any = (..., source[inside])
    np.add.at(planes, cells, values[..., inside])
