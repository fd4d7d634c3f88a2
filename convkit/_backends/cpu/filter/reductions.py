"""Programs for the pools that join their cells: extremes, means, variances and norms.

Where windows differ in their number of cells, a second plane of scratch holds a tag for each
cell, which is joined as the cells are: 1 for a number, 0 for no cell, and a trace for a NaN that
is skipped. So a sum of tags counts the numbers, and still shows a window that held only NaN.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from convkit._args.dtypes import DType, NDArray, extreme_of_none
from convkit._backends.cpu.filter import joins
from convkit._backends.cpu.filter.axes import FilterAxis, dense_count, spread_out, window_of
from convkit._backends.cpu.filter.program import Action, Join, View, vector_bytes
from convkit._backends.cpu.filter.streams import Needs, Pass, Stream
from convkit._backends.cpu.filter.weighted import fixed_pass
from convkit._backends.cpu.numbers import FLOAT32, FLOAT64, Order, summing_type, value_type
from convkit._backends.specs import PoolSpec
from convkit._ext.filter.program import Program

_TRACE = 1e-30
# Added in a row, more terms than this could round too much in float32.
_LONGEST_FLOAT32_SUM = 512
# Whole float32 sums up to this can be divided by their count, and still round to the right integer.
_EXACT_QUOTIENT = 1 << 23


def has_gaps(axes: Sequence[FilterAxis]) -> bool:
    """Whether any window has a tap that is no cell."""
    return any(len(a.whole_windows) < a.windows for a in axes)


def cell_count(spec: PoolSpec, axes: Sequence[FilterAxis]) -> int:
    """The cells of a window, less any axis that was folded into a single tap."""
    if spec.footprint is not None:
        return int(spec.footprint.sum())
    return math.prod(a.fold.taps if a.fold and a.taps > 1 else a.taps for a in axes)


def _line_pass(s: Stream, join: int, axis: int) -> Pass:
    fold = s.axes[axis].fold
    if fold and join == Join.SUM:
        return fixed_pass(s, axis, fold.repeats())
    return joins.line_pass(s, join, axis)


def _program(
    spec: PoolSpec,
    axes: Sequence[FilterAxis],
    types: tuple[DType, DType, DType],
    fill: NDArray,
    join: int,
    planes: int,
    prepare: Callable[[Stream, View, int], None],
    settle: Callable[[Stream, View], None],
) -> Program:
    """`types` are those of x, of the arithmetic and of the result."""
    x, dtype, y = types
    axes = spread_out(axes)
    weight = planes * dtype.itemsize / vector_bytes() * (1 + (join == Join.MOMENTS))
    if spec.footprint is None and spec.heights is None:
        along = next((a for a in axes if a.halo), axes[0])
        scans = along.taps > joins.FEW_TAPS and along is not axes[-1]
        cycles = weight * (6 + sum(min(a.taps, 12) for a in axes))
        unit = along.halo + 1 if scans else 1
        halo_cost = 1 if along is axes[-1] else 0.15
        s = Stream(
            axes, dtype, Needs(planes * dtype.itemsize, cycles, unit=unit, halo_cost=halo_cost)
        )
        inner = [_line_pass(s, join, a) for a in s.inner_axes()]
        last = _line_pass(s, join, s.stream) if axes[s.stream].halo else None
    else:
        cells = (
            np.ones(spec.geometry.kernel_size, bool) if spec.footprint is None else spec.footprint
        )
        footprint = window_of(axes, cells)
        heights = None if spec.heights is None else window_of(axes, spec.heights)
        loads = joins.footprint_loads(footprint, join) if heights is None else footprint.sum()
        cycles = weight * (6 + loads)
        s = Stream(
            axes, dtype, Needs(planes * dtype.itemsize, cycles, False, halo_cost=3 / (3 + loads))
        )
        inner, last = [], joins.footprint_pass(s, join, footprint, heights)
    (view,) = s.fill_rings([inner], lambda view, first: prepare(s, view, first))
    if last:
        in_place = last.scans and joins.works_in_place(s, view)
        view = s.apply(last, view, view.offset if in_place else None)
    s.finish_dense(view, lambda part: settle(s, part))
    return s.program(x, y, fill, cycles * dense_count(axes), spec.saturate)


def plan_extreme(
    spec: PoolSpec, axes: Sequence[FilterAxis], x: DType, order: Order, smallest: bool
) -> Program:
    """Under `skip_nan`, it takes no `heights`."""
    dtype, gaps, sign = order.arithmetic, has_gaps(axes), -1 if smallest else 1
    fill = np.zeros((), order.cells) if spec.fill is None else spec.fill
    identity = order.staged(extreme_of_none(order.cells, smallest))

    def prepare(s: Stream, view: View, first: int) -> None:
        if spec.skip_nan:
            s.cellwise(Action.TAG_NAN, view, sign, sign * _TRACE, float(identity))
        if gaps:
            s.blank(view, first, [identity, 0][: s.planes])
        s.flip(view, order)

    def settle(s: Stream, view: View) -> None:
        if spec.skip_nan:
            s.cellwise(Action.ONLY_NAN, view)
        s.flip(view, order)

    join, types = Join.MIN if smallest else Join.MAX, (x, dtype, spec.dtype)
    return _program(spec, axes, types, order.staged(fill), join, 1 + spec.skip_nan, prepare, settle)


def _plan_whole_mean(
    spec: PoolSpec, axes: Sequence[FilterAxis], x: DType, fill: NDArray
) -> Program | None:
    """A mean from and to integers of 8 or 16 bits, in unsigned ones. None if they cannot serve."""
    cells, count = spec.dtype, cell_count(spec, axes)
    if not spec.saturate or x.newbyteorder("=") != cells or x.itemsize > 2 or count < 2:
        return None
    limits, bound = np.iinfo(cells), count << 8 * x.itemsize
    held = limits.min <= fill <= limits.max and float(fill).is_integer()
    if not held or spec.divisor or has_gaps(axes) or bound > 1 << 31:
        return None
    if any(a.fold and a.taps > 1 for a in axes):  # Only floats are weighed.
        return None
    # Signed cells are raised by half their range, which is even, and so moves no tie.
    order = Order(cells, np.dtype(np.uint16 if bound <= 1 << 15 else np.uint32), cells.kind == "i")

    def settle(s: Stream, view: View) -> None:
        s.cellwise(Action.QUOTIENT, view, count)
        s.flip(view, order)

    types, fill = (x, order.arithmetic, cells), order.staged(fill.astype(cells))
    return _program(
        spec, axes, types, fill, Join.SUM, 1, lambda s, view, _: s.flip(view, order), settle
    )


def _mean_type(spec: PoolSpec, axes: Sequence[FilterAxis], x: DType, fill: NDArray) -> DType:
    if spec.saturate:
        whole = x.kind != "f" and float(fill).is_integer() and spec.divisor is None
        bound = max(1 << 8 * x.itemsize, abs(float(fill))) * cell_count(spec, axes)
        return FLOAT32 if whole and bound <= _EXACT_QUOTIENT else FLOAT64
    if spec.footprint is not None:
        terms = joins.footprint_loads(spec.footprint, Join.SUM)
    else:  # The innermost axis is added up in groups.
        terms = max(a.taps // (4 if a is axes[-1] and a.dilation == 1 else 1) for a in axes)
    long = terms > _LONGEST_FLOAT32_SUM or cell_count(spec, axes) > 1 << 24
    return FLOAT64 if long else summing_type(fill.dtype, spec.divisor)


def plan_mean(
    spec: PoolSpec, axes: Sequence[FilterAxis], x: DType, y: DType, fill: NDArray, wide: bool
) -> Program:
    """Unless it is `wide`, the program stops at a cell so large that a sum could overflow."""
    if whole := _plan_whole_mean(spec, axes, x, fill):
        return whole
    count, gaps = cell_count(spec, axes), has_gaps(axes)
    dtype = FLOAT64 if wide else _mean_type(spec, axes, x, fill)
    tagged = spec.skip_nan or (gaps and spec.divisor is None)
    room = 2.0 ** -(count.bit_length() + 1)
    limit = float(np.finfo(dtype).max) * room
    highest = 2.0**64 if x.kind in "biu" else float(np.finfo(value_type(x)).max)
    largest = max(highest, abs(float(fill)))
    scale = room if wide and largest > limit else 1

    def prepare(s: Stream, view: View, first: int) -> None:
        if scale != 1:
            s.cellwise(Action.MULTIPLY, view, scale)
        elif largest > limit:
            s.examine(Action.FIND_LARGE, view, limit)
        if tagged:
            s.cellwise(Action.TAG_NAN if spec.skip_nan else Action.TAG, view, 1, _TRACE, 0)
        if gaps:
            s.blank(view, first, [0] * s.planes)

    def settle(s: Stream, view: View) -> None:
        if tagged and spec.divisor is None:
            s.cellwise(Action.BY_TAG, view)
        else:
            s.cellwise(Action.DIVIDE, view, spec.divisor or count)
        if scale != 1:
            s.cellwise(Action.MULTIPLY, view, 1 / scale)
        if spec.skip_nan:
            s.cellwise(Action.ONLY_NAN, view)

    return _program(spec, axes, (x, dtype, y), fill, Join.SUM, 1 + tagged, prepare, settle)


def plan_variance(spec: PoolSpec, axes: Sequence[FilterAxis], x: DType, fill: NDArray) -> Program:
    """`_ext/kernels/joins.h` says what the planes hold."""
    gaps = has_gaps(axes)

    def prepare(s: Stream, view: View, first: int) -> None:
        s.cellwise(Action.TAG_NAN if spec.skip_nan else Action.TAG, view, 1, 0, 0)
        s.cellwise(Action.NO_SQUARES, view)
        if gaps:
            s.blank(view, first, [0] * s.planes)

    def settle(s: Stream, view: View) -> None:
        s.cellwise(Action.VARIANCE, view, spec.ddof)

    return _program(spec, axes, (x, FLOAT64, spec.dtype), fill, Join.MOMENTS, 4, prepare, settle)


def plan_norm(spec: PoolSpec, axes: Sequence[FilterAxis], x: DType, fill: NDArray) -> Program:
    """The program stops at a cell whose power float64 cannot safely hold."""
    gaps = has_gaps(axes)

    def prepare(s: Stream, view: View, first: int) -> None:
        if spec.skip_nan:
            s.cellwise(Action.TAG_NAN, view, 1, _TRACE, 0)
        s.examine(Action.POWER, view, spec.p)
        if gaps:
            s.blank(view, first, [0] * s.planes)

    def settle(s: Stream, view: View) -> None:
        s.cellwise(Action.ROOT, view, spec.p)
        if spec.skip_nan:
            s.cellwise(Action.ONLY_NAN, view)

    types = (x, FLOAT64, spec.dtype)
    return _program(spec, axes, types, fill, Join.SUM, 1 + spec.skip_nan, prepare, settle)
