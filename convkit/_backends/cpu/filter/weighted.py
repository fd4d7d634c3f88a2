"""Programs that sum products: of a whole kernel, or of outer products an axis at a time."""

import collections
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convkit._args.basic import ceil_div, round_up
from convkit._args.dtypes import DType, NDArray
from convkit._backends.cpu.conv.strips import BAND, list_strips
from convkit._backends.cpu.filter.axes import (
    FilterAxis,
    dense_count,
    result_count,
    spread_out,
    window_of,
)
from convkit._backends.cpu.filter.joins import join_gate, run_circuit, tap_steps
from convkit._backends.cpu.filter.program import (
    SOURCE,
    TARGET,
    WEIGHTS,
    Action,
    Gate,
    Join,
    Kind,
    Step,
    View,
    operand,
    vector_bytes,
)
from convkit._backends.cpu.filter.streams import Needs, Pass, Stream
from convkit._backends.cpu.filter.weights import Weights
from convkit._backends.cpu.machine import FMA
from convkit._backends.cpu.numbers import INT64
from convkit._ext.conv.layout import kernel_widths
from convkit._ext.core.staging import cell_code
from convkit._ext.filter.program import Program

_WIDEST_ROW = 16  # vectors, when a run is folded into rows so that taps lie one row apart
_FEW_TERMS = 9  # that one gate weighs, as in _ext/kernels/circuit.h; strips suit more
_PASS_CYCLES = 4  # for each vector, to load it and store it


class Linear(NamedTuple):
    """A linear filter of real arrays."""

    axes: Sequence[FilterAxis]
    x: DType
    arithmetic: DType
    y: DType
    fill: NDArray
    saturate: bool
    norm: bool

    def cycles(self, terms: int, passes: int) -> float:
        """For each window."""
        each = FMA * (8 if self.arithmetic == INT64 else 1.3)
        return (
            (terms * each + (passes + 2) * _PASS_CYCLES) * self.arithmetic.itemsize / vector_bytes()
        )


def weighted_pass(s: Stream, axes: Sequence[int], taps: NDArray, first_weight: int) -> Pass:
    """`taps` lists the index on every axis of each term, whose weights are adjacent."""

    def row_step(pitch: int) -> int:
        """A step that is a multiple of `pitch`, and wastes few lanes."""
        if pitch >= _WIDEST_ROW // 2 * s.vector:
            return pitch
        folded = math.lcm(pitch, s.vector)
        return (
            folded
            if folded <= _WIDEST_ROW * s.vector
            else pitch * (_WIDEST_ROW * s.vector // pitch)
        )

    def write(to: View, source: View, lead: int) -> None:
        pitches, run = tap_steps(s, source).tolist(), to.reach(lead) + s.size
        offsets = (taps @ pitches).tolist()
        if len(taps) <= _FEW_TERMS and s.dtype != INT64:
            cells = [operand(SOURCE, offset) for offset in offsets]
            gate = (Gate.WEIGH, 0, len(cells), operand(TARGET, 0), *cells)
            run_circuit(
                s, Join.SUM, (*gate, operand(WEIGHTS, first_weight * s.size)), to, source, lead
            )
            return

        def sharing(a: int) -> float:
            """How many taps and rows of results a loaded vector serves."""
            step = row_step(pitches[a])
            return min(s.axes[a].taps * pitches[a] / step, ceil_div(run, step), BAND // 2)

        axis = max((a for a in axes if a >= lead), key=sharing, default=None)
        step = width = s.vector if axis is None else row_step(pitches[axis])
        if axis == lead and step == source.steps[lead]:  # The gaps between rows are left out.
            width = to.reach(lead + 1) + s.size
        columns: dict[int, list[list[int]]] = collections.defaultdict(list)
        for term, offset in sorted(enumerate(offsets), key=lambda pair: pair[1]):
            chains = columns[offset % step]
            if not chains or offsets[chains[-1][-1]] != offset - step:
                chains.append([])
            chains[-1].append(term)
        most = kernel_widths(cell_code(s.dtype))[2]
        strips = list_strips(
            (c for chains in columns.values() for c in chains), offsets, s.size, most
        )
        rows = ceil_div(run, step)
        assert (rows - 1) * step + width - run <= s.slack
        table = s.numbers((rows, width // s.size, step, *strips))
        written = Step(Kind.STRIPS, table=table, other=first_weight * s.size)
        s.for_rows(written, to, source, lead, s.planes)

    return Pass(axes, write, across_rows=True)


def fixed_pass(s: Stream, axis: int, line: NDArray) -> Pass:
    """Along one axis, in a program that is run without weights and so takes them from its table."""
    cells = np.resize(line, round_up(len(line), 2)).astype(s.dtype)
    first = s.numbers(cells.view(np.intp).tolist()) * 8 // s.size
    return weighted_pass(
        s, [axis], np.outer(range(len(line)), np.arange(len(s.axes)) == axis), first
    )


class Method:
    """A way to run a `Linear`, for all weights of one structure."""

    cycles: float  # for the whole call
    by_conv = False  # the kernels of `conv` would do the same
    _program: Program | None = None

    def __init__(self, problem: Linear, weights: Weights) -> None:
        self.problem, self.axes = problem, spread_out(problem.axes)

    def write(self, weights: Weights) -> Program:
        raise NotImplementedError

    def pack(self, weights: Weights) -> NDArray:
        raise NotImplementedError

    def stream(self, separable: bool, rings: int = 1) -> Stream:
        dtype, cycles = self.problem.arithmetic, self.cycles / result_count(self.axes)
        tall = next((a for a in self.axes if a.halo), None) is not self.axes[-1]
        return Stream(
            self.axes,
            dtype,
            Needs(dtype.itemsize, cycles, separable, rings, BAND if tall else 1, 0.05),
        )

    def finished(self, s: Stream, view: View) -> Program:
        p = self.problem
        s.finish_dense(view)
        return s.program(p.x, p.y, p.fill, self.cycles, p.saturate, clears=p.arithmetic != INT64)

    def run(self, x: NDArray, y: NDArray, weights: Weights, threads: int) -> None:
        self._program = self._program or self.write(weights)
        owner, packed = weights.packed
        if owner is not self:
            weights.packed = self, (packed := self.pack(weights))
        self._program.run(x, y, threads, packed)


class Direct(Method):
    def __init__(self, problem: Linear, weights: Weights) -> None:
        super().__init__(problem, weights)
        terms = (
            np.count_nonzero(weights.kernel)
            if weights.sparse
            else math.prod(a.taps for a in self.axes)
        )
        self.window_cycles = problem.cycles(int(terms), 1)
        self.cycles = self.window_cycles * dense_count(self.axes)

    def _taps(self, weights: Weights) -> NDArray:
        if weights.sparse:
            return window_of(self.axes, weights.kernel != 0)
        return np.ones([a.taps for a in self.axes], bool)

    def pack(self, weights: Weights) -> NDArray:
        return weights.window(self.axes)[self._taps(weights)].astype(self.problem.arithmetic)

    def write(self, weights: Weights) -> Program:
        s = self.stream(separable=False)
        sliding = [a for a, axis in enumerate(self.axes) if axis.halo]
        whole = weighted_pass(s, sliding, np.argwhere(self._taps(weights)), 0)
        return self.finished(s, s.apply(whole, s.fill_rings([[]])[0]))


class Separable(Method):
    """It needs an axis with more than one tap."""

    def __init__(self, problem: Linear, weights: Weights) -> None:
        super().__init__(problem, weights)
        self.sliding = [a for a, axis in enumerate(self.axes) if axis.halo]
        count, taps = len(weights.terms or ()), sum(self.axes[a].taps for a in self.sliding)
        self.cycles = problem.cycles(count * taps, count * len(self.sliding)) * dense_count(
            self.axes
        )

    def pack(self, weights: Weights) -> NDArray:
        return weights.lines(self.axes, self.problem.arithmetic)[self._kept(weights)]

    def _kept(self, weights: Weights) -> NDArray:
        """Which of the lines' taps are in the window."""
        if not weights.sparse:
            taps = sum(self.axes[a].taps for a in self.sliding)
            return np.ones(len(weights.terms or ()) * taps, bool)
        cells = window_of(self.axes, weights.kernel != 0)
        others = (tuple(b for b in range(cells.ndim) if b != a) for a in self.sliding)
        return np.concatenate([cells.any(axes) for axes in others])

    def write(self, weights: Weights) -> Program:
        count, kept = len(weights.terms or ()), self._kept(weights)
        s = self.stream(separable=True, rings=count)
        passes, start = [], 0
        for a in self.sliding * count:
            own = np.flatnonzero(kept[start : start + self.axes[a].taps])
            taps = np.outer(own, np.arange(len(self.axes)) == a)
            passes.append(weighted_pass(s, [a], taps, int(kept[:start].sum())))
            start += self.axes[a].taps
        terms = [
            passes[i : i + len(self.sliding)] for i in range(0, len(passes), len(self.sliding))
        ]
        across = self.sliding[0] == s.stream
        views = s.fill_rings([term[across:][::-1] for term in terms])
        if across:
            views = [s.apply(term[0], ring) for term, ring in zip(terms, views)]
        for view in views * self.problem.norm:
            s.cellwise(Action.SQUARE, view)
        total = views[0]
        if count > 1:
            cells = [operand(SOURCE, view.offset - total.offset) for view in views]
            run_circuit(s, Join.SUM, join_gate(operand(TARGET, 0), cells), total, total, s.stream)
        if self.problem.norm:
            s.cellwise(Action.ROOT, total, 2)
        return self.finished(s, total)
