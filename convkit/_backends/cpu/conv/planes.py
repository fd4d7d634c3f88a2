"""Depthwise layers over two axes, with small kernels. x is read where it lies."""

import math

from convkit._args.basic import Shape, ceil_div, round_up
from convkit._backends.cpu.conv import costs, layout
from convkit._backends.cpu.conv.layout import OUTER, BoxAxis, Staged
from convkit._backends.cpu.conv.method import LanewisePlan, Method, Plan
from convkit._backends.cpu.conv.problem import BODY, CHANNEL, GROUP, PART, Problem
from convkit._backends.cpu.finish import is_plain
from convkit._backends.cpu.machine import CALL, FMA, FMA_LATENCY, INSTRUCTION
from convkit._ext.conv.planes import Planes as Driver

_BAND = 8  # rows that the kernel holds in registers
_HEIGHTS = (3, 5, 7)  # of the kernels that it has
_WIDEST = 32  # taps, so that a whole window is one partial sum
_WIDEST_STEP = 8  # of a stride or a dilation, so that a staged box has few idle cells


class Planes(Method):
    """Vectors run along a row."""

    name = "bands of a plane"
    lanewise = False

    def __init__(self, problem: Problem, prepared: bool) -> None:
        super().__init__(problem, prepared)
        self.inner = GROUP if self.lanewise else len(problem.axes) - 1
        units = [1] * (len(problem.axes) - 2) + [
            _BAND * problem.axes[-2].dilation,
            1,
            problem.filters,
        ]
        units[self.inner] = self.lanes
        # A sliver of a small plane would cost nearly as much as all of it.
        small = math.prod(self.sizes[-3:-1]) * self.size <= 2 * self.machine.l1
        if small and not self.lanewise and self.sizes[GROUP] >= self.machine.enough_tasks:
            units[-3:-1] = self.sizes[-3:-1]
        self.units = tuple(units)
        alike = is_plain(problem.dtype, problem.y_dtype) and problem.filters == problem.bank
        self.in_place = alike and problem.run == 1 and problem.axes[self.inner].y_step == self.size

    @classmethod
    def serves(cls, problem: Problem) -> bool:
        axes = problem.axes
        if len(axes) < BODY + 2 or problem.dtype.kind != "f" or problem.x_dtype != problem.dtype:
            return False
        down, across = axes[-2:]
        short = down.taps <= 2 and down.stride == 1 and across.taps <= 4
        return (
            problem.terms == down.taps * across.taps
            and (down.taps in _HEIGHTS or (cls.lanewise and short))
            and (down.stride == 1 or (down.stride, down.dilation) == (2, 1))
            and down.dilation <= _WIDEST_STEP
            and across.taps <= _WIDEST
            and across.dilation <= _WIDEST_STEP
            and (across.stride <= _WIDEST_STEP if cls.lanewise else across.stride == down.stride)
            and axes[GROUP if cls.lanewise else -1].x_step == problem.dtype.itemsize
        )

    def _staged_axes(self, box: Shape) -> list[Staged]:
        """Of one place on the axes between the groups and the plane."""
        found = [Staged(1, box[GROUP], 1, 1, 1)] + [Staged(1, 1, 1, 1, 1)] * (len(box) - 4)
        for axis, windows in zip(self.problem.axes[-2:], box[-3:]):
            span = (windows - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1
            found.append(Staged(1, span, 1, axis.stride, axis.dilation))
        return found

    def task(self, box: Shape) -> tuple[float, float]:
        problem, cells, (down, across) = (
            self.problem,
            self._staged_axes(box),
            self.problem.axes[-2:],
        )
        places, filters = math.prod(box[BODY:-3]), box[-1]
        bands = min(box[-3], down.dilation * ceil_div(box[-3], _BAND * down.dilation))
        rows = ceil_div(box[-3], bands)
        vectors = box[GROUP] * box[-2] // box[self.inner] * ceil_div(box[self.inner], self.lanes)
        loads = (rows - 1) * down.stride + down.taps
        loads *= 3 if across.stride == 2 and not self.lanewise else 1
        column = max(
            down.taps * max(rows * FMA, FMA_LATENCY),
            INSTRUCTION * (down.taps * (rows + 1) + loads + 10),
        )
        band = across.taps * column + INSTRUCTION * (4 * rows + 30)
        cycles = filters * (bands * vectors * band + 8 * CALL)

        # The planes at the ends of x are staged, and under a padding mode any other with a border.
        boxes = math.prod(map(ceil_div, self.sizes, box))
        share = 1.0 if problem.mode else min(1.0, 2 / (boxes * places * box[GROUP]))
        cycles += share * costs.staging(problem, cells, self.inner, self.lanes)
        plane = (box[GROUP], *(1,) * (len(box) - 4), *box[-3:-1])
        store = costs.storing(problem, plane, filters, self.inner, self.lanes)
        cycles += store / 3 if self.in_place else store
        groups = round_up(box[GROUP], self.lanes) if self.lanewise else box[GROUP]
        staged = groups * cells[-2].length * (cells[-1].length + self.lanes) * self.size
        results = groups * box[-3] * (box[-2] + self.lanes) * self.size
        if not self.in_place or problem.mode:
            cycles += costs.spilling(staged + results, staged + results)
        return places * cycles, staged + results

    def build(self, box: Shape) -> Plan:
        axes, cells = self.problem.axes, self._staged_axes(box)
        placed = [BoxAxis(a, OUTER, n, a.taps, c) for a, n, c in zip(axes, box, cells)]
        order = [*self.body[:2], GROUP]
        staged = results = self.size
        if self.lanewise:
            placed[order.pop()].cell_step = placed[GROUP].result_step = self.size
            staged = results = round_up(box[GROUP], self.lanes) * self.size
        # The other axes have one cell at a time.
        rest = [*self.body[2:], CHANNEL, PART]
        staged = layout.place_cells(placed, [*order, *rest], staged, self.vector, ())
        settings = {
            "lanewise": self.lanewise,
            "in_place": self.in_place,
            "staged_bytes": staged + 2 * self.vector,
            "result_bytes": layout.place_results(placed, order, results),
        }
        driver = Driver(layout.compile_layout(self.problem, placed), settings)
        if self.lanewise:
            return LanewisePlan(driver, round_up(self.sizes[GROUP], self.lanes))
        return Plan(driver)


class LanewisePlanes(Planes):
    """Vectors run across groups that are adjacent, as channels-last ones are."""

    name = "bands across groups"
    lanewise = True

    def task(self, box: Shape) -> tuple[float, float]:
        cycles, held = super().task(box)
        return cycles + self.lanewise_packing(box), held
