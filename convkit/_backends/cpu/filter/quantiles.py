"""Programs for quantiles: by a sorting network, by histograms, or by a walk over sorted cells."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from convkit._args.basic import Shape, ceil_div
from convkit._args.dtypes import DType, NDArray
from convkit._backends.cpu import machine
from convkit._backends.cpu.conv.layout import even_block
from convkit._backends.cpu.filter import networks
from convkit._backends.cpu.filter.axes import (
    FilterAxis,
    dense_count,
    result_count,
    sliding_last,
    spread_out,
    window_of,
)
from convkit._backends.cpu.filter.joins import footprint_pass
from convkit._backends.cpu.filter.program import (
    Action,
    Join,
    Kind,
    Step,
    Writer,
    bits_of,
    vector_bytes,
)
from convkit._backends.cpu.filter.reductions import has_gaps
from convkit._backends.cpu.filter.streams import Needs, Stream
from convkit._backends.cpu.numbers import INT64, Order, value_type
from convkit._backends.specs import PoolSpec
from convkit._ext.core.staging import cell_code
from convkit._ext.filter.program import Program

_LARGEST_NETWORK = 1024  # taps
# The share of building a network that one call is charged, for each cycle that it takes to run.
_BUILD_CYCLES = 4000
# As in _ext/kernels/histogram.h and ranks.h.
_COLUMN_BYTES, _MOST_IN_COLUMN, _MOST_IN_WINDOW = 17 * 16, 255, 32767
_RANK_AXES, _RANK_BYTES, _RANK_SPARE = 12, 21, 28 << 10


def rank_of(q: float, count: int) -> int:
    return min(math.floor(q * count), count - 1)


class Quantile:
    """One way to find the quantiles of the windows of `axes`."""

    cycles = math.inf  # for the whole call; infinite if the method does not apply

    def __init__(self, spec: PoolSpec, axes: Sequence[FilterAxis], x: DType, order: Order) -> None:
        self.spec, self.axes, self.x, self.order = spec, axes, x, order
        cells = spec.footprint
        self.footprint = window_of(
            axes, np.ones(spec.geometry.kernel_size, bool) if cells is None else cells
        )
        self.taps = int(self.footprint.sum())
        self.rank = rank_of(spec.q, self.taps)

    def finished(self, writer: Writer) -> Program:
        assert self.spec.fill is not None
        fill = self.order.staged(self.spec.fill)
        return writer.program(self.x, self.spec.dtype, fill, self.cycles, self.spec.saturate)

    def program(self) -> Program:
        raise NotImplementedError


class ByNetwork(Quantile):
    """For whole windows. Under `skip_nan`, the program stops at the first NaN."""

    def __init__(
        self, spec: PoolSpec, axes: Sequence[FilterAxis], x: DType, order: Order, limit: float
    ) -> None:
        super().__init__(spec, spread_out(axes), x, order)
        dtype = order.arithmetic
        vectors = dense_count(axes) * dtype.itemsize / vector_bytes() * (1 + (dtype == INT64))
        # No network is built that could not beat `limit`, or repay the building.
        # A box's columns are all alike, so it shares more merges than a footprint.
        levels = math.log2(self.taps)
        least = self.taps * (levels / 2 if spec.footprint is None else levels**2 / 5)
        if self.taps <= _LARGEST_NETWORK and least * (vectors + _BUILD_CYCLES) < limit:
            self.network = networks.network_for(self.footprint, self.rank)
            self.cycles = vectors * (self.network.cycles + 6)

    def program(self) -> Program:
        dtype, cycles = self.order.arithmetic, self.cycles / result_count(self.axes)
        s = Stream(
            self.axes,
            dtype,
            Needs(dtype.itemsize, cycles, False, halo_cost=3 / self.network.cycles),
        )
        (ring,) = s.fill_rings(
            [[]], (lambda view, _: s.flip(view, self.order)) if self.order.flips else None
        )
        may_hold_nan = self.order.cells.kind == "f"
        if may_hold_nan and self.spec.skip_nan:
            s.examine(Action.FIND_NAN, ring)
        view = s.apply(networks.network_pass(s, self.footprint, self.network), ring)
        if may_hold_nan and not self.spec.skip_nan:
            s.cellwise(Action.FIND_NAN, ring)
            mark = len(s.steps)
            largest = s.apply(footprint_pass(s, Join.MAX, self.footprint), ring)
            s.cellwise(Action.SPOIL, view, other=largest.offset)
            s.steps[mark - 1] = s.steps[mark - 1]._replace(skip=len(s.steps) - mark)
        s.flip(view, self.order)
        s.finish_dense(view)
        return self.finished(s)


class ByHistogram(Quantile):
    """For whole, box-shaped windows of bytes, on two axes or more."""

    def __init__(self, spec: PoolSpec, axes: Sequence[FilterAxis], x: DType, order: Order) -> None:
        super().__init__(spec, sliding_last(axes), x, order)
        sliding = [a for a in self.axes if a.taps > 1]
        if (
            order.arithmetic.itemsize == 1
            and spec.footprint is None
            and len(sliding) > 1
            and all(a.gap == 1 for a in sliding)
            and self.taps <= min(_MOST_IN_COLUMN * sliding[-1].taps, _MOST_IN_WINDOW)
        ):
            *outer, rows, columns = self.axes
            self.layers = math.prod(a.taps for a in outer)
            reach = machine.current.l2 // 4 // _COLUMN_BYTES
            self.box = (
                *[1] * len(outer),
                even_block(rows.length, ceil_div(max(8 * rows.taps, reach // 4), rows.stride)),
                even_block(columns.length, ceil_div(max(4 * columns.taps, reach), columns.stride)),
            )
            self.staged = [a.dense(n) + a.halo for a, n in zip(self.axes, self.box)]
            halos = math.prod(self.staged) / math.prod(self.box)
            self.cycles = result_count(axes) * (7 * halos + 18 * rows.stride * columns.stride)

    def program(self) -> Program:
        w = Writer(self.axes, self.box, len(self.axes) - 1, self.order.arithmetic)
        staged = w.dense(self.staged)
        made = w.dense([a.dense(n) for a, n in zip(self.axes, self.box)])
        w.stage(staged)
        w.flip(staged, self.order)
        rows, columns = self.axes[-2:]
        layers = range(0, self.layers * math.prod(self.staged[-2:]), math.prod(self.staged[-2:]))
        sizes = (*made.shape[-2:], staged.steps[-2], made.steps[-2], rows.taps, columns.taps)
        table = w.numbers((*sizes, self.rank, self.layers, *layers))
        spare = w.claim(self.staged[-1] * _COLUMN_BYTES)
        w.add(Step(Kind.HISTOGRAM, made.offset, staged.offset, table=table, other=spare))
        w.flip(made, self.order)
        w.finish(w.windows_in(made))
        return self.finished(w)


class ByWalk(Quantile):
    """For any windows."""

    def __init__(self, spec: PoolSpec, axes: Sequence[FilterAxis], x: DType, order: Order) -> None:
        super().__init__(spec, sliding_last(axes), x, order)
        self.edges = [self._edge(a) for a in range(len(self.axes))]
        # Most steps are along the last axis, so one whose steps change far fewer cells goes there.
        sizes = [
            len(edge[0]) if a.windows > 1 else self.taps for a, edge in zip(self.axes, self.edges)
        ]
        if 2 * min(sizes) < sizes[-1]:
            axes = list(self.axes)
            axes.append(axes.pop(sizes.index(min(sizes))))
            super().__init__(spec, axes, x, order)
            self.edges = [self._edge(a) for a in range(len(self.axes))]
        self.cycles, self.box = min((self._cycles(box), box) for box in self._boxes())

    def _edge(self, a: int) -> tuple[NDArray, NDArray]:
        """The taps that a step along an axis drops, and those that it takes, before it moves."""
        axis, window = self.axes[a], np.moveaxis(self.footprint, a, 0)
        shift, between = divmod(axis.stride, axis.gap)
        dropped, taken = window.copy(), window.copy()
        if not between and shift < axis.taps:
            dropped[shift:] &= ~window[:-shift]
            taken[:-shift] &= ~window[shift:]
        return np.argwhere(np.moveaxis(dropped, 0, a)), np.argwhere(np.moveaxis(taken, 0, a))

    def _boxes(self) -> Iterator[Shape]:
        """Boxes in proportion to the window, from a single one up."""
        limit = machine.current.scratch // (_RANK_BYTES + 16) + 2 * math.prod(
            self._staged([1] * len(self.axes))
        )
        sliding = any(a.halo for a in self.axes)
        for scale in (2.0 ** (power / 2) for power in itertools.count(-8)):
            wanted = [
                ceil_div(int(scale * (a.halo or not sliding)) + 1, a.stride) for a in self.axes
            ]
            box = tuple(even_block(a.length, n) for a, n in zip(self.axes, wanted))
            if math.prod(self._staged(box)) > limit:
                break
            yield box
            if all(n == a.length or (sliding and not a.halo) for a, n in zip(self.axes, box)):
                return
        yield (1,) * len(self.axes)

    def _staged(self, box: Sequence[int]) -> list[int]:
        return [a.dense(n) + a.halo for a, n in zip(self.axes, box)]

    def _cycles(self, box: Shape) -> float:
        m, cells, windows = machine.current, math.prod(self._staged(box)), math.prod(box)
        boxes = math.prod(a.spread * ceil_div(a.length, n) for a, n in zip(self.axes, box))
        passes = min(self.order.arithmetic.itemsize, 3)
        spill = 1 + 0.3 * (cells * 8 > m.l1) + 0.5 * (cells * _RANK_BYTES > m.l2)
        sort = cells * (8 + 5 * passes) * spill + min(cells, 2048) * passes * 2 + 600
        edge = next((len(e[0]) for e, n in zip(self.edges[::-1], box[::-1]) if n > 1), 0)
        # The quantile moves by about the root of the cells that change, and a word has 64 ranks.
        search = 2 * math.sqrt(edge) * cells / self.taps / 64
        work = boxes * (sort + 3 * self.taps + windows * (25 + 6 * edge + 4 * search))
        return work * (1 + (0.5 / boxes if work > m.thread_cycles else 0))

    def program(self) -> Program:
        dtype = self.order.arithmetic
        w = Writer(self.axes, self.box, len(self.axes) - 1, dtype)
        staged, made = w.dense(self._staged(self.box)), w.dense(self.box)
        w.stage(staged)
        w.flip(staged, self.order)
        steps = np.array(staged.steps) // w.size
        gaps = steps * [a.gap for a in self.axes]
        offsets, axes = [np.argwhere(self.footprint) @ gaps], np.zeros((_RANK_AXES, 4), int)
        for a, (axis, (dropped, taken)) in enumerate(zip(self.axes, self.edges)):
            pitch, edge = steps[a] * axis.stride, len(dropped) * (self.box[a] > 1)
            axes[a] = staged.shape[a], self.box[a], pitch, edge
            offsets += [dropped[:edge] @ gaps, taken[:edge] @ gaps + pitch]
        nothing = np.array(np.nan if value_type(self.spec.dtype).kind == "f" else 0).astype(dtype)
        sign = self.order.flips << 8 * dtype.itemsize - 1
        header: Shape = (len(self.axes), cell_code(dtype), self.spec.skip_nan, self.taps)
        header += (bits_of(self.spec.q), bits_of(nothing, dtype) - sign)
        table = w.numbers((*header, *np.concatenate([axes.ravel(), *offsets]).tolist()))
        spare = w.claim(math.prod(staged.shape) * _RANK_BYTES + _RANK_SPARE)
        view = w.described(staged)
        w.add(Step(Kind.RANKS, made.offset, staged.offset, table, table=view, other=spare))
        w.flip(made, self.order)
        w.finish(made)
        return self.finished(w)


class Part(NamedTuple):
    """Some of the windows, and the programs for them. The next is run if one stops."""

    windows: tuple[range, ...]  # on each of the axes
    programs: list[Program]


def plan_quantile(spec: PoolSpec, axes: Sequence[FilterAxis], x: DType, order: Order) -> list[Part]:
    """Only a walk takes windows with gaps, so those may be split from the whole ones."""

    def cut(windows: Sequence[range]) -> list[FilterAxis]:
        return [
            a._replace(windows=len(part), origin=a.origin + part.start * a.stride)
            for a, part in zip(axes, windows)
        ]

    everything, inside = tuple(range(a.windows) for a in axes), tuple(a.whole_windows for a in axes)
    if not all(inside):
        return [Part(everything, [ByWalk(spec, axes, x, order).program()])]
    whole, forced = cut(inside), machine.current.method
    walk = ByWalk(spec, whole, x, order)
    methods = [walk, ByHistogram(spec, whole, x, order)]
    limit = math.inf if forced else min(method.cycles for method in methods)
    methods.append(ByNetwork(spec, whole, x, order, limit))
    possible = [method for method in methods if method.cycles < math.inf]
    best = min(possible, key=lambda method: (type(method).__name__ != forced, method.cycles))
    if best is walk or (
        has_gaps(axes) and not forced and walk.cycles < machine.current.task_cycles
    ):
        return [Part(everything, [ByWalk(spec, axes, x, order).program()])]
    parts = [Part(inside, [best.program(), *([walk.program()] if spec.skip_nan else [])])]
    for a, (axis, part) in enumerate(zip(axes, inside)):
        for border in filter(None, (range(part.start), range(part.stop, axis.windows))):
            windows = (*inside[:a], border, *everything[a + 1 :])
            parts.append(Part(windows, [ByWalk(spec, cut(windows), x, order).program()]))
    return parts
