"""A convolution as the drivers see it: real numbers, byte steps and one kind of axis."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from convkit._args.basic import Shape, round_up
from convkit._args.dtypes import DType, real_dtype
from convkit._args.padding import MODES
from convkit._backends.specs import ConvSpec
from convkit._ext.conv.layout import kernel_widths
from convkit._ext.core.staging import cell_code

# The first three axes of a problem. The rest, its body, are the batch and the spatial axes.
GROUP, PART, CHANNEL, BODY = range(4)
MOST_AXES = 12
_LONG = 256  # windows or bytes, beyond which a plan does not depend on their exact number


class ConvAxis(NamedTuple):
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


def plain_axis(count: int, x_step: int, y_step: int) -> ConvAxis:
    return ConvAxis(count, 1, 1, 1, 0, 0, count, x_step, y_step)


def summed_axis(count: int, x_step: int) -> ConvAxis:
    return ConvAxis(1, count, 1, 1, 0, 0, count, x_step, 0)


def _simplified(body: Iterable[ConvAxis], merge: bool) -> list[ConvAxis]:
    """Drop axes of one cell, and join plain neighbours that are one run in both arrays."""
    axes: list[ConvAxis] = []
    for axis in body:
        if axis.windows == 1 != axis.stride:
            axis = axis._replace(stride=1)
        if axis.taps == 1 != axis.dilation:
            axis = axis._replace(dilation=1)
        if axis.is_plain and merge:
            if axis.windows == 1:
                continue
            if axes and axes[-1].is_plain:
                steps = (axis.windows * axis.x_step, axis.windows * axis.y_step)
                if steps == (axes[-1].x_step, axes[-1].y_step):
                    axis = plain_axis(axes.pop().windows * axis.windows, axis.x_step, axis.y_step)
        axes.append(axis)
    return axes or [plain_axis(1, 0, 0)]


class Problem(NamedTuple):
    """The weights are (sets, filters, terms), with the terms in the order of the axes' taps.

    A complex convolution is a real one with twice the channels and twice the filters.
    """

    axes: tuple[ConvAxis, ...]
    bank: int  # filters come in banks of this many, `filter_step` apart in y
    filter_step: int
    bank_offsets: Shape
    mode: int
    dtype: DType  # of the arithmetic
    x_dtype: DType  # of one part
    y_dtype: DType
    local: bool  # each window of every axis but the last has its own set of weights
    run: int = 1  # filters of a bank that are adjacent cells of y, and share one `filter_step`

    @property
    def filters(self) -> int:
        return self.bank * len(self.bank_offsets)

    @property
    def terms(self) -> int:
        return math.prod(axis.taps for axis in self.axes)

    @property
    def channels(self) -> int:
        return self.axes[PART].taps * self.axes[CHANNEL].taps

    @property
    def windows(self) -> int:
        return math.prod(axis.windows for axis in self.axes)

    @property
    def kernel_widths(self) -> tuple[int, int, int, int]:
        return kernel_widths(cell_code(self.dtype))

    @property
    def reads_padding(self) -> bool:
        return any(axis.is_padded for axis in self.axes)


def typical(problem: Problem) -> Problem:
    """The problem that is planned in place of this one, and of all that differ little from it.

    Long axes are rounded up by at most a sixteenth, and the steps that follow from their lengths
    to a power of two. A driver takes the true lengths, steps and padding with each call.
    """
    axes = problem.axes
    long = [a for a in range(BODY, len(axes)) if axes[a].windows > _LONG * axes[a].dilation]
    if problem.local or not long:
        return problem
    x_row, y_row = abs(axes[long[-1]].x_step), abs(axes[long[-1]].y_step)

    def step(size: int, row: int) -> int:
        return 1 << (abs(size) - 1).bit_length() if abs(size) > max(row, _LONG) else size

    found = []
    for a, (windows, taps, stride, dilation, low, first, stop, x_step, y_step) in enumerate(axes):
        if a in long:
            windows = stop = round_up(windows, 1 << windows.bit_length() - 5)
            low = first = 0
        steps = step(x_step, x_row), step(y_step, y_row)
        found.append(ConvAxis(windows, taps, stride, dilation, low, first, stop, *steps))
    return Problem(tuple(found), problem.bank, step(problem.filter_step, y_row), *problem[3:])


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
    spatial: Iterable[ConvAxis],
    *,
    groups: int,
    channels: int,
    filters: int,
    dtype: DType,
    mode: str = "constant",
    complex_fill: bool = False,
    phases: Shape = (0,),
    run: int = 1,
    local: bool = False,
) -> Problem:
    """`channels` and `filters` are those of one group. The filters repeat for each of `phases`,
    an offset in y, and each is a `run` of them."""
    images = _simplified(map(plain_axis, batch, x.batch, y.batch), merge=True)
    if local:
        body = [*_simplified(spatial, merge=False), *images]
    else:
        body = _simplified([*images, *spatial], merge=True)
    return Problem(
        (
            plain_axis(groups, channels * x.channel, filters * y.channel),
            # A step of 0 stands for the imaginary part of real cells.
            summed_axis(2 if complex_fill else len(x.part_offsets), x.part_offsets[-1]),
            summed_axis(channels, x.channel),
            *body,
        ),
        filters * run,
        y.channel,
        tuple(phase + part for phase in phases for part in y.part_offsets),
        MODES.index(mode),
        dtype,
        real_dtype(x.dtype),
        real_dtype(y.dtype),
        local,
        run,
    )


def forward_problem(
    spec: ConvSpec,
    x: Image,
    y: Image,
    dtype: DType,
    local: bool = False,
    part: Shape = (),
    box: tuple[range, ...] = (),
) -> Problem:
    """`part`, if given, is a number of groups and of filters in each: fewer than the spec's.

    `box` is some of the batch and of the windows. x and y then hold those images, and y only those
    windows.
    """
    groups, filters = part or (spec.groups, spec.filters // spec.groups)
    spatial = [
        ConvAxis(
            a.windows, a.kernel, a.stride, a.dilation, a.low, a.kept.start, a.kept.stop, *steps
        )
        for a, *steps in zip(spec.geometry._axes, x.spatial, y.spatial)
    ]
    for a, some in enumerate(box[len(spec.batch) :]):
        low = spatial[a].low - some.start * spatial[a].stride
        spatial[a] = spatial[a]._replace(windows=len(some), low=low)
    return make_problem(
        x,
        y,
        tuple(map(len, box[: len(spec.batch)])) or spec.batch,
        spatial,
        groups=groups,
        channels=spec.channels // spec.groups,
        filters=filters,
        dtype=dtype,
        mode=spec.mode,
        complex_fill=bool(spec.fill.imag),
        local=local,
    )
