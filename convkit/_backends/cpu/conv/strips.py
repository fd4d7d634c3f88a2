"""Direct convolution one filter at a time, for depthwise layers and single planes."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from convkit._args.basic import Shape, ceil_div, round_up
from convkit._args.dtypes import NDArray
from convkit._backends.cpu import machine
from convkit._backends.cpu.conv import costs, direct, layout
from convkit._backends.cpu.conv.layout import INNER, OUTER, ROW, BoxAxis
from convkit._backends.cpu.conv.method import LanewisePlan, Plan
from convkit._backends.cpu.conv.problem import BODY, CHANNEL, GROUP, PART, Problem
from convkit._backends.cpu.machine import CALL, FMA, FMA_LATENCY
from convkit._ext.conv.direct import Direct

BAND = 9  # rows that the kernel holds in registers


def list_strips(
    chains: Iterable[Sequence[int]], offsets: Sequence[int], weight_step: int, strip_taps: int
) -> list[int]:
    """The list of kernels/strips.h, from chains of terms that lie one row apart."""
    table: list[int] = []
    summed = 0
    for chain in chains:
        most = layout.even_block(len(chain), strip_taps)
        for strip in (chain[at : at + most] for at in range(0, len(chain), most)):
            if summed and summed + len(strip) > machine.current.partial_terms:
                table.append(0)
                summed = 0
            table += (len(strip), offsets[strip[0]], *(t * weight_step for t in strip))
            summed += len(strip)
    return [*table, 0, 0]


class _StripMethod(direct.DirectMethod):
    """Along axis `chained`, taps that are `period` apart lie one row of the kernel apart."""

    kernel: int
    chained: int
    period: int

    def chain(self, a: int, cells_in_row: float) -> None:
        axis = self.problem.axes[a]
        phases = layout.phased(axis, 1, axis.taps)
        period = phases.segments * cells_in_row / phases.tap_cells
        whole = cells_in_row % phases.tap_cells == 0
        self.chained, self.period = a, int(min(period, axis.taps)) if whole else axis.taps
        chain = ceil_div(axis.taps, self.period)
        self.strip = chain / ceil_div(chain, self.strip_taps)

    def staged_axes(self, box: Shape) -> list[layout.Staged]:
        found, a = super().staged_axes(box), self.chained
        if self.period < self.taps[a]:
            found[a] = layout.phased(self.problem.axes[a], box[a], self.taps[a])
        return found

    def strips(self, placed: list[BoxAxis], weight_step: int) -> NDArray:
        """Their order follows from the taps alone, not from the box."""
        offsets = layout.term_offsets(placed).tolist()
        terms = np.moveaxis(np.arange(self.terms).reshape(self.taps), self.chained, -1)
        rows = terms.reshape(-1, self.taps[self.chained]).tolist()
        chains = (row[start :: self.period] for row in rows for start in range(self.period))
        return np.array(list_strips(chains, offsets, weight_step, self.strip_taps), np.intp)

    def task(self, box: Shape) -> tuple[float, float]:
        cells = self.staged_axes(box)
        planes, rows, columns = (self.count(box, role) for role in (OUTER, ROW, INNER))
        vectors, filters = ceil_div(columns, self.lanes), box[-1]
        if self.kernel == direct.FOLDED_STRIPS:
            rows, vectors = vectors, 1
        band = rows / ceil_div(rows, BAND)
        loads = (band + 2 * self.strip - 1) * 0.7
        strip = max(self.strip * max(band * FMA, FMA_LATENCY), loads) + 3
        column = self.terms / self.strip * strip + band + 15
        cycles = planes * filters * (rows / band * vectors * column + 2 * CALL)

        inner = self.inner[0]
        cycles += costs.staging(self.problem, cells, inner, self.lanes)
        store = costs.storing(self.problem, box[:-1], filters, inner, self.lanes)
        staged = math.prod(c.segments * c.length for c in cells) * self.size
        results = planes * filters * rows * vectors * self.vector
        # The next box is fetched beside this one.
        held, traffic = 2 * (staged + results), (filters + 1) * staged + 2 * results
        cycles += store / 3 if self.rows_are_adjacent_in_y() else store
        cycles += costs.spilling(held, traffic)
        return cycles, staged + results + 24 * planes

    def strip_driver(self, box: Shape, order: list[int | None], weight_step: int) -> Direct:
        placed, rows = self.place(box), self.with_role(ROW)
        aligned = [a for a in range(len(placed)) if a not in self.inner]
        staged = layout.place_cells(placed, order, self.size, self.vector, aligned)
        plane = layout.place_results(placed, [*self.inner, *rows], self.size)
        results = layout.place_results(placed, self.with_role(OUTER), plane * box[-1])
        x_row = y_row = self.vector
        if rows:
            x_row, y_row = placed[rows[0]].cell_step, placed[rows[0]].result_step
        return self.driver(
            placed,
            self.strips(placed, weight_step),
            box,
            kernel=self.kernel,
            in_place=self.rows_are_adjacent_in_y(),
            filter_block=box[-1],
            depth_block=0,
            staged_bytes=staged,
            result_bytes=results,
            result_step=plane,
            x_row=x_row,
            y_row=y_row,
            ahead_bytes=self.machine.ahead_bytes,
        )


class Strips(_StripMethod):
    name = "strips of a plane"

    def __init__(self, problem: Problem, prepared: bool) -> None:
        super().__init__(problem, prepared)
        inner = direct.inner_axes(problem, self.lanes)
        row = inner[-1] - 1
        long = math.prod(self.sizes[a] for a in inner) >= 4 * BAND * self.lanes
        if row < BODY or (long and (self.taps[row] == 1 or self.sizes[row] < 4)):
            self.kernel = direct.FOLDED_STRIPS
            self.assign(inner, ())
            self.chain(inner[-1], self.lanes / math.prod(self.sizes[a] for a in inner[:-1]))
        else:
            self.kernel = direct.STRIPS
            self.assign(inner, (row,))
            self.chain(row, 1)

    def build(self, box: Shape) -> Plan:
        order = [*self.body, None, CHANNEL, PART, GROUP]
        return Plan(self.strip_driver(box, order, self.size))


class LanewiseStrips(_StripMethod):
    """Suits depthwise layers that are channels-last, or whose planes are small."""

    name = "strips across groups"
    kernel = direct.LANEWISE_STRIPS

    def __init__(self, problem: Problem, prepared: bool) -> None:
        super().__init__(problem, prepared)
        self.assign([GROUP], self.body[:1])
        self.chain(self.body[0], 1)

    @property
    def floor(self) -> float:
        """A little lower where x suits this method, so that it is tried first."""
        groups, suits = self.sizes[GROUP], abs(self.problem.axes[GROUP].x_step) <= 16
        return super().floor * round_up(groups, self.lanes) / groups * (0.99 if suits else 1.01)

    def task(self, box: Shape) -> tuple[float, float]:
        cycles, held = super().task(box)
        return cycles + self.lanewise_packing(box), held

    def build(self, box: Shape) -> Plan:
        width = round_up(self.sizes[GROUP], self.lanes)
        order = [GROUP, *self.body, None, CHANNEL, PART]
        return LanewisePlan(self.strip_driver(box, order, width * self.size), width)
