"""The loops of a mapped operation, and how they are cut into tasks.

The cut depends on the shapes alone, never on the thread count, so sums keep their order.
"""

import itertools
import math
from typing import Literal, NamedTuple, TypeAlias

from convkit._args.basic import ceil_div
from convkit._backends.cpu import machine
from convkit._backends.cpu.machine import CACHE_LINE
from convkit._ext.mapped.operations import PANEL, MappedDriver
from convkit.geometry._maps import MappedGeometry

# What a call writes. "winners" are input cells that only a whole window can choose.
Result: TypeAlias = Literal["outputs", "weights", "inputs", "winners"]

_TAPS, _MAPS, _GROUPS = range(3)
_MOST_TASKS = 256
_VECTOR = CACHE_LINE // 4  # cells in the widest vector
_LEAST_ROWS = 32  # maps or taps that repay the cost of loading a panel


class MappedLoop(NamedTuple):
    """One loop. A round takes its boxes numbered first, first + skip, ..."""

    length: int
    row_step: int  # in the flat output
    axis: int  # whose windows it counts, or -1
    box: int
    first: int = 0
    skip: int = 1

    @property
    def boxes(self) -> int:
        return ceil_div(self.length, self.box)


def _loop(length: int, row_step: int = 0, axis: int = -1) -> MappedLoop:
    return MappedLoop(length, row_step, axis, length)


class _Nest:
    """Taps, maps, groups, the other sites, and then the lanes: the batch and shared windows.

    One axis's maps form the rows of a product, because their kernels are evenly spaced. The maps
    of other axes, and windows with weights of their own, are sites.
    """

    def __init__(self, g: MappedGeometry, items: int, weighted: bool) -> None:
        self.axes = axes = g.axes
        taps, rows = math.prod(g.kernel_shape), math.prod(g.output_shape)
        main = 0 if axes[0].groups > 1 else max(range(len(axes)), key=lambda a: axes[a].maps)
        steps = [math.prod(g.output_shape[a + 1 :]) for a in range(len(axes))]
        maps = ceil_div(axes[main].maps, axes[main].groups)
        sites, lanes = [], [_loop(items, rows)]
        for a, (axis, step) in enumerate(zip(axes, steps)):
            if axis.maps > 1 and a != main:
                sites.append(_loop(axis.maps, step * axis.windows))
            if axis.windows > 1:
                (sites if weighted and not axis.shared else lanes).append(
                    _loop(axis.windows, step, a)
                )
        products = [_loop(taps), _loop(maps, steps[main] * axes[main].windows)]
        self.loops = [*products, _loop(axes[0].groups), *sites, *lanes]
        self.sites = range(_GROUPS, _GROUPS + 1 + len(sites))
        self.lanes = range(self.sites.stop, len(self.loops))
        inner_kernels = math.prod(axis.kernels for axis in axes[main:]) // axes[main].maps
        self.weight_step = inner_kernels * taps if weighted else 0
        # A tap is gathered once for all maps, and then multiplied for each.
        self.cycles = items * rows * (1 + taps * (0.5 / maps + 0.08 * weighted))
        self.few = machine.current.enough_tasks  # below this, tasks are worth a loss of efficiency
        self.worth = min(int(2 * self.cycles // machine.current.task_cycles) + 1, _MOST_TASKS)

    def tasks(self) -> int:
        """In the smallest round."""
        return math.prod(loop.boxes // loop.skip for loop in self.loops)

    def cut(self, i: int, goal: int, least: int = 1, unit: int = 1, skip: int = 1) -> None:
        """Cut loop `i` finer, towards `goal` tasks, in boxes of whole units and `least` values."""
        loop, goal = self.loops[i], min(goal, self.worth)
        if self.tasks() >= goal:
            return
        pieces = ceil_div(goal * (loop.boxes // loop.skip), self.tasks()) * skip
        box = max(ceil_div(loop.length, pieces), least)
        finer = loop._replace(box=ceil_div(box, unit) * unit, skip=skip)
        if finer.boxes // skip > loop.boxes // loop.skip:
            self.loops[i] = finer

    def least(self, i: int, lanes: int) -> int:
        """The box of loop `i` that leaves a task this many lanes."""
        if i not in self.lanes:
            return 1
        return ceil_div(lanes, math.prod(self.loops[j].box for j in self.lanes if j != i))

    def cut_outputs(self, weighted: bool) -> None:
        """Any box owns its outputs."""
        for i in (*self.sites, *self.lanes):
            self.cut(i, _MOST_TASKS, self.least(i, PANEL))
        if weighted:
            self.cut(_MAPS, self.few, _LEAST_ROWS, 4)
        for i in self.lanes:
            self.cut(i, self.few // 2, self.least(i, _VECTOR))

    def cut_weights(self) -> None:
        """Sites, maps and taps own their weights. Boxes of lanes each need a copy of them."""
        for i in self.sites:
            self.cut(i, _MOST_TASKS)
        self.cut(_TAPS, _MOST_TASKS, unit=PANEL)
        self.cut(_MAPS, _MOST_TASKS, unit=PANEL)
        for i in self.lanes:
            self.cut(i, self.few, self.least(i, 4 * PANEL))
        self.cut(_MAPS, self.few, _LEAST_ROWS, 4)
        self.cut(_TAPS, self.few, _LEAST_ROWS, 4)

    def cut_inputs(self, by_taps: bool) -> None:
        """Cut so that the boxes of a round add into different input cells.

        Batch items never meet, nor do the groups and taps of leading axes that hold one window.
        Windows do, but with boxes as long as the overlap only neighbours meet, so the even boxes
        go in one round and the odd ones in another.
        """
        if self.axes[0].windows == 1:
            self.cut(_GROUPS, _MOST_TASKS)
        overlaps = {self.lanes.start: 0} | {
            i: (self.axes[loop.axis].whole.span - 1) // self.axes[loop.axis].stride
            for i, loop in enumerate(self.loops)
            if loop.axis >= 0
        }
        moving = itertools.dropwhile(lambda axis: axis.windows == 1, self.axes)
        moving_taps = math.prod(axis.kernel for axis in moving)
        for goal, lanes in ((_MOST_TASKS, PANEL), (self.few // 2, _VECTOR)):
            for i in (i for i, overlap in overlaps.items() if not overlap):
                self.cut(i, goal, self.least(i, lanes))
            if by_taps:
                self.cut(_TAPS, self.few, _LEAST_ROWS, moving_taps)
            for i in (i for i, overlap in overlaps.items() if overlap):
                self.cut(i, min(goal, self.few), max(overlaps[i], self.least(i, lanes)), skip=2)


class MappedPlan(NamedTuple):
    driver: MappedDriver
    lane_boxes: int
    overlap: int  # the most terms that a gradient adds into one input cell


def make_plan(g: MappedGeometry, items: int, result: Result, weighted: bool) -> MappedPlan:
    """MappedPlan a call on `items` batch items."""
    maps = g.maps
    nest = _Nest(g, items, weighted)
    if result == "outputs":
        nest.cut_outputs(weighted)
    elif result == "weights":
        nest.cut_weights()
    else:
        nest.cut_inputs(by_taps=result == "inputs")
    turns = ([loop._replace(first=first) for first in range(loop.skip)] for loop in nest.loops)
    rounds = list(itertools.product(*turns))
    driver = MappedDriver(g.axes, maps, rounds, nest.lanes.start, nest.weight_step, nest.cycles)
    # Groups count among the taps, and a product has already summed its maps.
    overlap = math.prod(min(axis.windows, axis.whole.kernel) for axis in g.axes)
    overlap *= math.prod(nest.loops[i].length for i in nest.sites[1:] if nest.loops[i].axis < 0)
    overlap *= nest.loops[_MAPS].length if result == "winners" else 1
    return MappedPlan(driver, math.prod(nest.loops[i].boxes for i in nest.lanes), overlap)
