"""A convolution as the drivers see it: real numbers, byte steps and one kind of axis."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from convkit._args.basic import Shape
from convkit._args.dtypes import DType, real_dtype
from convkit._args.padding import MODES
from convkit._backends.cpu import machine
from convkit._backends.specs import ConvSpec
from convkit._ext.conv.layout import kernel_sizes
from convkit._ext.core import runtime
from convkit._ext.core.staging import cell_code

# The first three lines of a problem. The rest, its body, are the batch and the spatial axes.
GROUP, PART, CHANNEL, BODY = range(4)
MOST_LINES = 12


class Line(NamedTuple):
    """Tap t of window j reads position j * stride + t * dilation - low of one axis of x."""

    windows: int
    taps: int
    stride: int
    dilation: int
    low: int
    first: int  # positions outside first..stop are padding
    stop: int
    x_step: int
    y_step: int

    @property
    def is_plain(self) -> bool:
        """Whether window j reads cell j and nothing else."""
        one_to_one = self.taps == self.stride == 1 and self.low == self.first == 0
        return one_to_one and self.windows <= self.stop

    @property
    def is_padded(self) -> bool:
        last = (self.windows - 1) * self.stride + (self.taps - 1) * self.dilation - self.low
        return -self.low < self.first or last >= self.stop


def plain_line(count: int, x_step: int, y_step: int) -> Line:
    return Line(count, 1, 1, 1, 0, 0, count, x_step, y_step)


def summed_line(count: int, x_step: int) -> Line:
    return Line(1, count, 1, 1, 0, 0, count, x_step, 0)


def _simplified(body: Iterable[Line], merge: bool) -> list[Line]:
    """Drop lines of one cell, and join plain neighbours that are one run in both arrays."""
    lines: list[Line] = []
    for given in body:
        line = given._replace(
            stride=given.stride if given.windows > 1 else 1,
            dilation=given.dilation if given.taps > 1 else 1,
        )
        if line.is_plain and merge:
            if line.windows == 1:
                continue
            if lines and lines[-1].is_plain:
                steps = (line.windows * line.x_step, line.windows * line.y_step)
                if steps == (lines[-1].x_step, lines[-1].y_step):
                    line = plain_line(lines.pop().windows * line.windows, line.x_step, line.y_step)
        lines.append(line)
    return lines or [plain_line(1, 0, 0)]


class Problem(NamedTuple):
    """The weights are (sets, filters, terms), with the terms in the order of the lines' taps.

    A complex convolution is a real one with twice the channels and twice the filters.
    """

    lines: tuple[Line, ...]
    run: int  # filters come in runs of this many, `filter_step` apart in y
    filter_step: int
    run_offsets: Shape
    mode: int
    dtype: DType  # of the arithmetic
    x_dtype: DType  # of one part
    y_dtype: DType
    local: bool  # each window of every line but the last has its own set of weights
    instruction_set: int
    machine: machine.Machine

    @property
    def filters(self) -> int:
        return self.run * len(self.run_offsets)

    @property
    def terms(self) -> int:
        return math.prod(line.taps for line in self.lines)

    @property
    def channels(self) -> int:
        return self.lines[PART].taps * self.lines[CHANNEL].taps

    @property
    def windows(self) -> int:
        return math.prod(line.windows for line in self.lines)

    @property
    def kernel_sizes(self) -> tuple[int, int, int]:
        """Cells in a vector, filters in a panel and taps in a strip."""
        return kernel_sizes(cell_code(self.dtype))

    @property
    def reads_padding(self) -> bool:
        return any(line.is_padded for line in self.lines)


class Image(NamedTuple):
    """The steps and type of an array whose axes are laid out as a spec says."""

    batch: Shape
    channel: int
    spatial: Shape
    dtype: DType

    @staticmethod
    def of(spec: ConvSpec, strides: Shape, dtype: DType) -> "Image":
        batch, rest = strides[: len(spec.batch)], strides[len(spec.batch) :]
        if spec.channels_last:
            return Image(batch, rest[-1], rest[:-1], dtype)
        return Image(batch, rest[0], rest[1:], dtype)

    @property
    def part_offsets(self) -> Shape:
        return (0, self.dtype.itemsize // 2) if self.dtype.kind == "c" else (0,)


def make_problem(
    x: Image,
    y: Image,
    batch: Shape,
    spatial: Iterable[Line],
    *,
    groups: int,
    channels: int,
    filters: int,
    dtype: DType,
    mode: str = "constant",
    complex_fill: bool = False,
    phases: Shape = (0,),
    local: bool = False,
) -> Problem:
    """`channels` and `filters` are those of one group. The filters repeat for each of `phases`,
    an offset in y."""
    images = _simplified(map(plain_line, batch, x.batch, y.batch), merge=True)
    if local:
        body = [*_simplified(spatial, merge=False), *images]
    else:
        body = _simplified([*images, *spatial], merge=True)
    return Problem(
        (
            plain_line(groups, channels * x.channel, filters * y.channel),
            # A step of 0 stands for the imaginary part of real cells.
            summed_line(2 if complex_fill else len(x.part_offsets), x.part_offsets[-1]),
            summed_line(channels, x.channel),
            *body,
        ),
        filters,
        y.channel,
        tuple(phase + part for phase in phases for part in y.part_offsets),
        MODES.index(mode),
        dtype,
        real_dtype(x.dtype),
        real_dtype(y.dtype),
        local,
        runtime.isa_index(),
        machine.current,
    )


def forward_problem(
    spec: ConvSpec, x: Image, y: Image, dtype: DType, local: bool = False, part: Shape = ()
) -> Problem:
    """`part`, if given, is a number of groups and of filters in each: fewer than the spec's."""
    groups, filters = part or (spec.groups, spec.filters // spec.groups)
    spatial = [
        Line(a.windows, a.kernel, a.stride, a.dilation, a.low, a.kept.start, a.kept.stop, *steps)
        for a, *steps in zip(spec.geometry._axes, x.spatial, y.spatial)
    ]
    return make_problem(
        x,
        y,
        spec.batch,
        spatial,
        groups=groups,
        channels=spec.channels // spec.groups,
        filters=filters,
        dtype=dtype,
        mode=spec.mode,
        complex_fill=bool(spec.fill.imag),
        local=local,
    )
