"""One resolved axis of a `ConvolveGeometry`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from convkit._args.basic import MAX_SIZE, Shape
from convkit._args.dtypes import NDArray
from convkit._args.mapped import Options
from convkit.geometry._axis import Axis
from convkit.geometry._rules import named_pads, span_of, window_count


class MappedAxis(NamedTuple):
    """Output coordinate ``m * windows + j`` is window j of map m. Its tap t reads input cell
    ``j * stride + (group_of(m) * kernel + t) * dilation - low``, if that is in `whole.kept`.

    The axis's digit of the kernel number is m if it is `shared`, else the output coordinate.
    The digits are in C order.
    """

    size: int
    kernel: int  # taps of one group
    stride: int
    dilation: int
    low: int
    high: int
    windows: int  # 0 if the kernel does not fit; a geometry holds no such axis
    maps: int
    groups: int  # 1 except on axis 0; need not divide `maps`
    shared: bool

    @property
    def whole(self) -> Axis:
        """The windows that hold the taps of all groups."""
        taps = self.kernel * self.groups
        return Axis(self.size, taps, self.stride, self.dilation, self.low, self.high, self.windows)

    @property
    def length(self) -> int:
        """Of the output."""
        return self.windows * self.maps

    @property
    def kernels(self) -> int:
        """The values that this axis's digit of the kernel number takes."""
        return self.maps if self.shared else self.length

    def group_of(self, map_number: int) -> int:
        return map_number * self.groups // self.maps

    def positions(self) -> NDArray:
        """Where each tap falls, as (length, kernel); cell 0 of the input is position 0."""
        first_taps = np.array([self.group_of(m) * self.kernel for m in range(self.maps)])
        taps = first_taps[:, None, None] + np.arange(self.kernel)
        starts = np.arange(self.windows)[:, None] * self.stride - self.low
        return (starts + taps * self.dilation).reshape(self.length, self.kernel)

    def cells(self) -> NDArray:
        """The input cell that each tap reads, as (length, kernel); -1 outside the input."""
        positions, kept = self.positions(), self.whole.kept
        return np.where((positions >= kept.start) & (positions < kept.stop), positions, -1)

    def counts(self, include_pad: bool) -> NDArray:
        """For each output coordinate, its taps on the input, or on the input and its padding.
        An average divides by the product of these over the axes."""
        if include_pad:
            return (self.positions() < self.size + self.high).sum(axis=1)
        return (self.cells() >= 0).sum(axis=1)


def _spans(kernel: Shape, options: Options) -> Iterator[tuple[int, int]]:
    """Each axis's groups, and the span of their taps."""
    for index, (k, d) in enumerate(zip(kernel, options.dilation)):
        groups = options.groups if index == 0 else 1
        yield groups, span_of(k * groups, d)


def resolve_axes(shape: Shape, kernel: Shape, options: Options) -> tuple[MappedAxis, ...]:
    """Place the windows on every axis. `options` is spread."""
    axes = []
    for i, (groups, span) in enumerate(_spans(kernel, options)):
        n, s, d = shape[i], options.stride[i], options.dilation[i]
        low, high = options.lower_pad[i], options.upper_pad[i]
        if options.auto_pad[i]:
            low, high = named_pads("same_centered", n, span, s)
        fits = span <= n + low + high
        windows = window_count(n, span, s, low, high, options.ceil_out_dim) if fits else 0
        if max(n + abs(low) + abs(high), (windows - 1) * s + span + abs(low), span) > MAX_SIZE:
            raise ValueError(
                f"Axis {i}, of {n} cells, overflows 64 bits with a kernel that spans {span}, "
                f"pads {(low, high)} and stride={s}. Use smaller values."
            )
        maps, shared = options.map_count[i], options.sharing[i]
        axes.append(MappedAxis(n, kernel[i], s, d, low, high, windows, maps, groups, shared))
    return tuple(axes)


def check_fit(axes: tuple[MappedAxis, ...]) -> None:
    """Refuse a kernel that does not fit."""
    for index, axis in enumerate(axes):
        if axis.windows == 0:
            span, padded = axis.whole.span, axis.whole.padded
            groups = f" and groups={axis.groups}" if axis.groups > 1 else ""
            raise ValueError(
                f"The kernel does not fit axis {index}: kernel_shape[{index}]={axis.kernel} with "
                f"dilation={axis.dilation}{groups} spans {span} cells, but the input has only "
                f"{padded} after pads {(axis.low, axis.high)}. Add at least {span - padded} more "
                "padding on that axis, set auto_pad, or shrink the kernel."
            )


def input_lengths(output: Shape, kernel: Shape, options: Options) -> Shape:
    """The input that `output`'s windows cover exactly. `options` is spread."""
    lengths = []
    for i, (_, span) in enumerate(_spans(kernel, options)):
        windows, left_over = divmod(output[i], options.map_count[i])
        if left_over:
            raise ValueError(
                f"output_shape={output} has {output[i]} cells on axis {i}, which is not a "
                f"multiple of its map_count={options.map_count[i]}. Give windows times maps."
            )
        pads = options.lower_pad[i], options.upper_pad[i]
        n = (windows - 1) * options.stride[i] + (1 if options.auto_pad[i] else span - sum(pads))
        if n < 1:
            raise ValueError(
                f"No input gives output_shape={output}: on axis {i}, pads {pads} leave {n} cells "
                f"for it. Use at least {1 - n} less padding."
            )
        lengths.append(n)
    return tuple(lengths)
