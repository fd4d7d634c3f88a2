"""`col2im`: choose the type to sum in, and the boxes of the image that tasks own."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convkit._args.basic import Shape, ceil_div
from convkit._args.dtypes import DType, NDArray, real_dtype
from convkit._args.padding import MODES
from convkit._backends.cpu import machine
from convkit._backends.cpu.bfloat16 import widened
from convkit._backends.cpu.finish import plan_finish
from convkit._backends.cpu.lowering.collect import collect
from convkit._backends.cpu.machine import CACHE_LINE
from convkit._backends.cpu.memory import empty
from convkit._backends.cpu.numbers import FLOAT32, FLOAT64, INT64, value_type
from convkit._backends.specs import Col2imSpec
from convkit._config import chosen_threads
from convkit._ext.core.staging import cell_code
from convkit._ext.lowering.col2im import FoldPlan
from convkit._ext.lowering.im2col import plan_copy
from convkit.geometry._axis import Axis

# Boxes shrink to about this many terms, so that a small image under a large kernel has several.
BOX_TERMS = 1 << 19
LEAST_BOX_CELLS = 256
MOST_PHASES = 8
# Margins may make the accumulator this many times as large.
MOST_MARGIN_GROWTH = 4
# n terms of one sign can lose n / 2 roundings. Past these counts, float32 sums move to float64,
# and float64 sums are compensated.
MOST_FLOAT32_TERMS = 256
MOST_FLOAT64_TERMS = 1024


class ColumnLoop(NamedTuple):
    count: int  # type: ignore[assignment]
    pitch: int  # cells of the image from a step to the next
    dim: int  # the axis of the columns


@dataclass
class ImageAxis:
    """An axis of the image. Only a spatial one has a major loop."""

    size: int
    out_dim: int
    minor: ColumnLoop
    major: ColumnLoop | None = None
    low: int = 0
    high: int = 0
    box: int = 0
    least: int = 1  # the shortest box that is still efficient
    phases: int = 1  # the accumulator keeps apart the cells of each remainder by this
    margins: int = 0  # cells around a whole axis, which catch the taps that fall on padding

    def __post_init__(self) -> None:
        self.box = self.size

    @property
    def room(self) -> int:
        return self.box + self.margins


def _most_terms(axis: Axis, mode: str) -> int:
    """A bound on the taps of one axis that can land on one cell."""
    common = math.gcd(axis.stride, axis.dilation)
    terms = min(
        ceil_div(axis.kernel * common, axis.stride), ceil_div(axis.windows * common, axis.dilation)
    )
    low, high, cells = max(axis.low, 0), max(axis.high, 0), len(axis.kept)
    if mode == "edge" or (mode != "constant" and cells == 1):
        terms *= 1 + (low + high if cells == 1 else max(low, high))
    elif mode != "constant" and low + high:
        terms *= 2 + (low + high) // max(cells - 1, 1)
    return min(terms, axis.kernel * axis.windows)


def _sum_type(spec: Col2imSpec, operands: list[DType], terms: int) -> DType:
    if spec.dtype.kind in "biu":
        return INT64
    narrow = all(np.can_cast(real_dtype(value_type(t)), FLOAT32) for t in (spec.dtype, *operands))
    return FLOAT32 if narrow and terms <= MOST_FLOAT32_TERMS else FLOAT64


def _describe(spec: Col2imSpec) -> tuple[list[ImageAxis], ImageAxis, list[ImageAxis], int]:
    """The batch, channel and spatial axes, and where the taps' axes begin in the columns."""
    ndim, first = spec.geometry.ndim, len(spec.batch)
    batch = [ImageAxis(n, dim, ColumnLoop(n, 1, dim)) for dim, n in enumerate(spec.batch)]
    dims, dim = {}, first
    for letter in spec.order:
        dims[letter] = dim
        dim += 1 if letter == "C" else ndim
    channel_dim = first + ndim if spec.channels_last else first
    channels = ImageAxis(spec.channels, channel_dim, ColumnLoop(spec.channels, 1, dims["C"]))
    spatial = []
    for i, a in enumerate(spec.geometry._axes):
        taps = ColumnLoop(a.kernel, a.dilation if a.kernel > 1 else 1, dims["F"] + i)
        windows = ColumnLoop(a.windows, a.stride if a.windows > 1 else 1, dims["O"] + i)
        major, minor = (taps, windows) if spec.order == "CFO" else (windows, taps)
        out_dim = first + i + (not spec.channels_last)
        spatial.append(ImageAxis(a.size, out_dim, minor, major, a.low, a.high))
    return batch, channels, spatial, dims["F"]


def _add_margins(spec: Col2imSpec, spatial: list[ImageAxis]) -> None:
    growth = 1.0
    for axis, a in zip(spatial[::-1], spec.geometry._axes[::-1]):
        margins = max(a.low, 0) + max(a.reach - a.low - a.size, 0)
        grown = growth * (a.size + margins) / a.size
        if spec.mode == "constant" and a.high >= 0 and grown <= MOST_MARGIN_GROWTH:
            axis.margins, growth = margins, grown


def _cut(axes: list[ImageAxis], cells: int) -> None:
    """Shorten the box on `axes`, in their order, until the accumulator has about `cells`."""
    for limit, efficient in ((cells, True), (4 * cells, False)):
        for axis in axes:
            rest = math.prod(other.room for other in axes if other is not axis)
            box = max(limit // rest, axis.least if efficient else 1)
            if rest * axis.room > limit and box < axis.box:
                boxes = ceil_div(axis.size, box)
                axis.box, axis.margins = ceil_div(axis.size, boxes), 0


def _cut_axes(spec: Col2imSpec, cell_bytes: int, layers: int) -> tuple[list[ImageAxis], int]:
    """The axes in the accumulator's order, and where the taps' axes begin in the columns."""
    g = spec.geometry
    batch, channels, spatial, taps_dim = _describe(spec)
    _add_margins(spec, spatial)
    for axis in batch[:-2]:  # `finish_box` takes only so many loops
        axis.box = 1
    if spec.channels_last or spec.order == "OFC":
        channels.least = CACHE_LINE // cell_bytes
    if spec.order == "CFO":
        # A strided tap touches only a part of the accumulator.
        budget = machine.current.taps_first_bytes * min(math.prod(g.stride), 4)
        if spatial[-1].minor.pitch <= MOST_PHASES and spatial[-1].minor.count > 2:
            spatial[-1].phases = spatial[-1].minor.pitch
        spatial[-1].least = machine.current.long_run_bytes // cell_bytes
        if len(spatial) > 1:
            spatial[-2].least = (
                4 * machine.current.long_run_bytes // (cell_bytes * spatial[-1].size) + 1
            )
    else:
        budget = machine.current.windows_first_bytes
    if spec.order == "OCF":
        per_window = cell_bytes * math.prod(g.kernel_size)
        channels.least = max(channels.least, machine.current.long_run_bytes // per_window)
        for axis, a in zip(spatial, g._axes):  # a window that two boxes share is fetched twice
            axis.least = min(4 * a.span, 32)
    axes = [*batch, *spatial, channels] if spec.order == "OFC" else [*batch, channels, *spatial]
    overlap = math.prod(spec.columns_shape) / math.prod(spec.shape)
    by_work = max(int(BOX_TERMS / overlap), LEAST_BOX_CELLS)
    _cut(axes, max(min(budget // (cell_bytes * min(layers, 2)), by_work), 1))
    return axes, taps_dim


def _plan(
    spec: Col2imSpec, cols: DType, weights: DType | None, fill: complex
) -> tuple[FoldPlan, DType]:
    """The plan for real columns, or for complex ones with their parts on one more axis."""
    g, parts = spec.geometry, 2 if cols.kind == "c" else 1
    terms = math.prod(_most_terms(axis, spec.mode) for axis in g._axes)
    total = _sum_type(spec, [cols] if weights is None else [cols, weights], terms)
    layers = 4 if spec.mean else 1
    axes, taps_dim = _cut_axes(spec, total.itemsize * parts, layers)
    dims = len(spec.columns_shape)
    if parts == 2:
        axes.append(ImageAxis(2, len(spec.shape), ColumnLoop(2, 1, dims)))
    weight_steps = [0] * (dims + parts - 1)
    if weights is not None:
        for i in range(g.ndim):
            weight_steps[taps_dim + i] = math.prod(g.kernel_size[i + 1 :])
    cells = (math.prod(spec.columns_shape) + math.prod(spec.shape)) * parts
    plan = FoldPlan(
        axes,
        weight_steps,
        mode=MODES.index(spec.mode),
        type=cell_code(total),
        cols_code=cell_code(cols),
        finish=plan_finish(total, spec.dtype),
        mean=spec.mean,
        compensated=terms > MOST_FLOAT64_TERMS and real_dtype(spec.dtype) == FLOAT64,
        accumulate=spec.accumulate,
        fill=(fill.real, fill.imag if parts == 2 else fill.real),
        cycles=cells * total.itemsize * layers / machine.current.bytes_per_cycle,
    )
    return plan, total


def _copy_order(spec: Col2imSpec) -> Shape | None:
    """If each cell has one tap, the order of the columns' axes in which they are the image."""
    for a in spec.geometry._axes:
        abutting = a.span == a.kernel and (a.stride == a.kernel or a.windows == 1)
        if a.low or a.high or not abutting or a.reach != a.size:
            return None
    batch, channels, spatial, taps_dim = _describe(spec)
    windows_dim = taps_dim + len(spatial) if spec.order == "CFO" else len(batch)
    cells = [first + i for i in range(len(spatial)) for first in (windows_dim, taps_dim)]
    channel = [channels.minor.dim]
    return (*range(len(batch)), *(cells + channel if spec.channels_last else channel + cells))


def _rearrange(spec: Col2imSpec, cols: NDArray, out: NDArray) -> bool:
    """Copy instead of adding, if each cell has exactly one tap."""
    planned = spec.plans.get("cpu copy")
    if planned is None:
        order = _copy_order(spec)
        planned = (order, plan_copy([cols.shape[i] for i in order])) if order else ()
        spec.plans.put("cpu copy", planned)
    if not planned:
        return False
    order, plan = planned
    plan.run(cols.transpose(order), out, chosen_threads.get())
    return True


def _fold(
    spec: Col2imSpec, cols: NDArray, weights: NDArray | None, out: NDArray, imaginary: bool = False
) -> None:
    key = ("cpu", cols.dtype, None if weights is None else weights.dtype, imaginary)
    planned = spec.plans.get(key)
    if planned is None:
        fill = complex(math.nan if spec.fill is None else spec.fill.item())
        planned = spec.plans.put(key, _plan(spec, key[1], key[2], fill.imag if imaginary else fill))
    plan, total = planned
    if weights is not None:
        weights = np.ascontiguousarray(widened(weights), total)
    if cols.dtype.kind == "c":
        cols, out = (a[..., None].view(real_dtype(a.dtype)) for a in (cols, out))
    plan.run(cols, weights, out, chosen_threads.get())


def col2im(
    spec: Col2imSpec, cols: NDArray, weights: NDArray | None, out: NDArray | None = None
) -> NDArray:
    if out is None:
        out = empty(spec.shape, spec.dtype)
    if not out.size:
        return out
    moved = cols.dtype == spec.dtype and weights is None and not spec.accumulate
    if moved and (_rearrange(spec, cols, out) or collect(spec, cols, out)):
        return out
    if spec.dtype.kind == "c" and cols.dtype.kind != "c":
        _fold(spec, cols, weights, out.real)
        _fold(spec, np.broadcast_to(np.float32(0), cols.shape), weights, out.imag, imaginary=True)
    else:
        _fold(spec, cols, weights, out)
    return out
