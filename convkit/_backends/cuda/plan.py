"""The parts that plans share. Each is the Python side of a struct in kernels/index.cuh."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from convkit._args.basic import Array, Shape, ceil_div
from convkit._args.dtypes import DType, accumulator
from convkit._args.padding import MODES
from convkit._backends.cuda.launch import Divisor
from convkit._backends.specs import WindowSpec
from convkit.geometry._axis import Axis

T = TypeVar("T")

# Plain sums of up to this many terms meet the accuracy bounds on any data.
SHORT_SUM = 128
# With fewer results than this, a thread for each would leave most of a GPU idle.
FEW_RESULTS = 2**14
SHARED_BYTES = 48 * 1024  # what every GPU gives a block without being asked
VECTOR_BYTES = 16  # the widest load or store


class View(NamedTuple):
    """An array without its memory. Steps and the origin count cells from the array's pointer."""

    dtype: DType
    shape: Shape
    steps: Shape
    origin: int = 0

    @classmethod
    def of(cls, array: Array) -> "View":
        size = array.itemsize
        return cls(array.dtype, array.shape, tuple(stride // size for stride in array.strides))

    @classmethod
    def dense(cls, dtype: DType, shape: Shape) -> "View":
        return cls(dtype, shape, dense_steps(shape))

    @property
    def reach(self) -> int:
        """A bound on the number of cells, and on every offset."""
        span = sum(abs(step) * max(n - 1, 0) for n, step in zip(self.shape, self.steps))
        return max(abs(self.origin) + span, math.prod(self.shape))

    def permuted(self, *axes: int) -> "View":
        """With `axes` first, and the others after them in their order."""
        order = [*axes, *(a for a in range(len(self.shape)) if a not in axes)]
        shape, steps = (tuple(part[a] for a in order) for part in (self.shape, self.steps))
        return self._replace(shape=shape, steps=steps)

    def replaced(self, axis: int, shape: Shape, steps: Shape, skip: int = 0) -> "View":
        """With other axes in the place of one, from its cell `skip` on, stepping in its cells."""
        step, after = self.steps[axis], axis + 1
        return View(
            self.dtype,
            (*self.shape[:axis], *shape, *self.shape[after:]),
            (*self.steps[:axis], *(s * step for s in steps), *self.steps[after:]),
            self.origin + skip * step,
        )

    def sliced(self, axis: int, cells: range) -> "View":
        step = cells.step if len(cells) > 1 else 0
        return self.replaced(axis, (len(cells),), (step,), cells.start)

    def grouped(self, axis: int, groups: int) -> "View":
        """With `axis` cut into equal groups, whose number becomes the first axis."""
        size = self.shape[axis] // groups
        return self.replaced(axis, (groups, size), (size, 1)).permuted(axis)

    def flipped(self, first_axis: int) -> "View":
        """Reversed on every axis from `first_axis` on."""
        view = self
        for axis in range(first_axis, len(self.shape)):
            view = view.sliced(axis, range(self.shape[axis])[::-1])
        return view

    def channels_first(self, channels_last: bool) -> "View":
        """An image with one batch axis as (batch, channels, *spatial)."""
        return self.permuted(0, len(self.shape) - 1) if channels_last else self


def dense_steps(shape: Shape) -> Shape:
    """The steps of a C-contiguous array."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def dense_image(dtype: DType, shape: Shape, channels_last: bool) -> View:
    """A C-contiguous image in either layout, seen as `shape`: (batch, channels, *spatial)."""
    stored = (shape[0], *shape[2:], shape[1]) if channels_last else shape
    return View.dense(dtype, stored).channels_first(channels_last)


def stored_order(view: View, channels_last: bool) -> View:
    """An image of (batch, channels, *spatial), with its axes in the order of its layout."""
    return view.permuted(0, *range(2, len(view.shape))) if channels_last else view


def even_part(length: int, most: int) -> int:
    """The size of the fewest equal parts, of at most `most`, that cover `length`."""
    return ceil_div(length, ceil_div(length, max(most, 1)))


def working_type(dtype: DType) -> DType:
    """The type in which kernels sum a result of `dtype`. Unsigned sums wrap without fault."""
    return np.dtype(np.uint64) if dtype.kind in "biu" else accumulator(dtype)


def is_long(dtype: DType, terms: int) -> bool:
    """Whether a sum needs compensation."""
    return dtype.kind in "fc" and terms > SHORT_SUM


def lattice(channels: int, sizes: Shape, channels_last: bool) -> list[Divisor]:
    """A `Lattice`."""
    inner, outer = (channels, 1) if channels_last else (1, channels)
    return [Divisor(n) for n in (inner, *sizes, outer)]


def steps(view: View) -> Shape:
    """The `Steps` of a view of (items, channels, *spatial)."""
    return (view.origin, *view.steps)


def extent(size: int, low: int, high: int, mode: str) -> tuple[Any, ...]:
    """An `Extent`."""
    lead, count = max(low, 0), max(size + min(low, 0) + min(high, 0), 0)
    period = {"reflect": 2 * count - 2, "symmetric": 2 * count}.get(mode, count)
    return lead, max(-low, 0), count, size + low + high - lead, Divisor(period)


def tamed(axis: Axis) -> Axis:
    """`axis` without a stride or dilation that has no effect, and so may be of any size."""
    return axis._replace(
        stride=axis.stride if axis.windows > 1 else 1,
        dilation=axis.dilation if axis.kernel > 1 else 1,
    )


def window_axis(axis: Axis, mode: str = "constant") -> tuple[Any, ...]:
    """A `WindowAxis`."""
    size, kernel, stride, dilation, low, high, windows = tamed(axis)
    return extent(size, low, high, mode), kernel, windows, Divisor(stride), Divisor(dilation)


def window_reach(axes: tuple[Axis, ...]) -> int:
    """A bound on the positions on `axes`, and on the taps of a window."""
    lengths = (max(a.reach, a.size) + abs(a.low) + abs(a.high) for a in axes)
    return max(math.prod(a.kernel for a in axes), *lengths)


def idle_axis(size: int) -> Axis:
    """An axis whose every cell is a window."""
    return Axis(size, 1, 1, 1, 0, 0, size)


def is_idle(axis: Axis) -> bool:
    return tamed(axis) == idle_axis(axis.size)


def image_axes(spec: WindowSpec) -> list[Axis]:
    """An axis for each of an image's in its `stored_order`; one tap on the batch and channels."""
    batch, channels = idle_axis(math.prod(spec.batch)), idle_axis(spec.channels)
    spatial = map(tamed, spec.geometry._axes)
    return [batch, *spatial, channels] if spec.channels_last else [batch, channels, *spatial]


def on_image_axes(spec: WindowSpec, spatial: Sequence[T], other: T) -> list[T]:
    """An item for each of `image_axes`, from one for each spatial axis."""
    return [other, *spatial, other] if spec.channels_last else [other, other, *spatial]


def mode_number(mode: str) -> int:
    return MODES.index(mode)


def lanes(rank: int, light: bool = False) -> int:
    """Channels that a thread of a pool or an adjoint takes at once.

    Axes use registers too. A `light` channel needs one for its sum, so more loads can be in flight.
    """
    return 1 if rank > 4 else 8 if light else 4


class Sweep(NamedTuple):
    """A `Sweep` of kernels/lanes.cuh."""

    sites: list[Divisor]
    total: int
    channels: int
    lane_gap: int


def sweep(result: View, source: View, channels_last: bool, lanes: int) -> tuple[Sweep, View, View]:
    """The sweep of a result, and both images as it sees them.

    Where it can, it takes the batch for more channels, so that few channels still fill the lanes.
    """
    batch, channels, *spatial = result.shape
    views = [result, source]
    if channels == 1:
        views = [view.permuted(1) for view in views]
    elif not channels_last and all(v.steps[0] == channels * v.steps[1] for v in views):
        views = [v._replace(shape=(1, batch * channels, *v.shape[2:])) for v in views]
    last = channels_last and channels > 1
    batch, channels = views[0].shape[:2]
    gap = ceil_div(channels, lanes)
    total = batch * gap * math.prod(spatial)
    return Sweep(lattice(gap, tuple(spatial), last), total, channels, gap), views[0], views[1]
