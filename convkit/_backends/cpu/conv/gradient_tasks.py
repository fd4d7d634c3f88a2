"""How the gradient of the weights is cut into tasks, whichever method sums it.

A task sums one block of the gradient over one share of the windows. The boxes of windows and the
shares decide the order of each sum, so they follow from the shape alone. The blocks do not, so
they follow the threads: each further block stages or transforms the same cells again, which only
a thread that would otherwise be idle should do.
"""

import copy
import functools
import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, Self

from convkit._args.basic import Shape, ceil_div, round_up
from convkit._backends.cpu.conv import layout
from convkit._backends.cpu.conv.layout import BoxAxis
from convkit._backends.cpu.conv.method import Estimate
from convkit._backends.cpu.conv.problem import BODY, GROUP, Problem
from convkit._ext.conv.weight_grad import WeightGrad

_UNNOTICED = 1.02  # times the work, which one thread may do so that many have enough boxes
_TILE_SETTINGS = (
    "points",
    "taps",
    "tiles",
    "input_tile",
    "input_point",
    "dy_point",
    "product_point",
)


def _piece(count: int, pieces: int, unit: int) -> int:
    return round_up(ceil_div(count, pieces), unit)


class Gradient(Estimate):
    """A box gives the windows of each axis. A block has its groups, `taps` and `filter_block`."""

    taps: Shape
    filter_block: int
    phases = 1

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.groups = problem.axes[GROUP].windows
        self.sizes = (1, *(axis.windows for axis in problem.axes[1:]))
        self.units = (1,) * len(self.sizes)
        self.filter_units: Shape = (self.panel, self.lanes)  # for a block, the best first
        self._drivers: dict[int, WeightGrad] = {}

    def set_blocks(self, taps: Shape, filter_block: int) -> None:
        self.taps, self.filter_block, self.depth = taps, filter_block, math.prod(taps)
        self.filters = min(filter_block, self.problem.filters)
        chunks = math.prod(ceil_div(axis.taps, n) for axis, n in zip(self.problem.axes, taps))
        self.owners = chunks * ceil_div(self.problem.filters, filter_block)
        self.repeats = self.owners * self.phases * ceil_div(self.groups, self.sizes[GROUP])

    def fewer_taps(self, pieces: int, unit: int) -> Shape:
        return layout.chunk_taps(self.problem, ceil_div(self.depth, pieces), unit)

    @property
    def sum_cycles(self) -> float:
        """To finish one share of one block, for each of its groups."""
        return 2.0 * self.depth * self.filters

    def _blocks(self, box: Shape) -> int:
        return self.owners * ceil_div(self.groups, box[GROUP])

    def _boxes(self, box: Shape) -> int:
        """Of one block."""
        return self.phases * math.prod(map(ceil_div, self.sizes[BODY:], box[BODY:]))

    def _work(self, box: Shape) -> float:
        """Cycles for all the boxes of all the blocks, if those at the edges were whole."""
        each = self._timed(box)[0] + self.machine.box_cycles
        return each * self._boxes(box) * self._blocks(box)

    @functools.cached_property
    def _wanted_shares(self) -> int:
        """Every thread count pays for them, so the more there are, the less each may cost."""
        cycles, box = self.choice()
        whole = self.groups * self.problem.filters * self.terms * self.size
        shares = 1
        while (tasks := shares * self._blocks(box)) < self.machine.weight_tasks:
            ratio = max(self.machine.share_ratio, tasks**2 / 8)
            least = max(self.machine.task_cycles / 2, ratio * self.sum_cycles * box[GROUP])
            if cycles < max(2 * tasks * least, 2 * self.machine.task_cycles):
                break
            if 2 * shares * whole > self.machine.shares_bytes:
                break
            shares *= 2
        return shares

    @functools.cached_property
    def box(self) -> Shape:
        (cycles, box), shares = self.choice(), self._wanted_shares
        if shares == 1:
            return box
        tasks = shares * self._blocks(box)
        few = min(tasks, self.machine.shrinking_tasks, cycles / self.machine.task_cycles)
        box = self.choice(1 << int(few).bit_length() - 1).box
        if self._boxes(box) < shares:
            smaller = self.choice(tasks).box
            if self._work(smaller) <= _UNNOTICED * self._work(box):
                return smaller
        return box

    @functools.cached_property
    def shares(self) -> int:
        boxes = self._boxes(self.box)
        return ceil_div(boxes, ceil_div(boxes, self._wanted_shares))

    @property
    def tasks(self) -> int:
        return self._blocks(self.box) * self.shares

    def _with_block(self, groups: int, taps: Shape, filters: int) -> Self:
        other = copy.copy(self)
        other.box, other.shares = (groups, *self.box[1:]), self.shares
        other.set_blocks(taps, filters)
        return other

    def _cuts(self, pieces: int) -> Iterator[Self]:
        """The same sums, with each block cut into pieces of fewer groups, terms or filters."""
        groups, taps, filters = self.box[GROUP], self.taps, self.filters
        if groups > self.units[GROUP]:
            yield self._with_block(_piece(groups, pieces, self.units[GROUP]), taps, filters)
        for unit in (self.lanes, 1):
            if math.prod(fewer := self.fewer_taps(pieces, unit)) < self.depth:
                yield self._with_block(groups, fewer, filters)
                break
        for unit in self.filter_units:
            if filters > unit:
                yield self._with_block(groups, taps, _piece(filters, pieces, unit))
                break

    def _task_cycles(self) -> float:
        return self._work(self.box) / self.tasks + self.sum_cycles * self.box[GROUP]

    def split(self, threads: int) -> Self:
        """The same sums, in the blocks that these threads finish soonest."""
        found, last = [self], self
        while last.tasks % threads and last.tasks < 2 * threads and (halves := [*last._cuts(2)]):
            found += halves
            if 6 * last.tasks > threads / 2:  # near enough for a last cut in three
                found += [third for each in (last, *halves) for third in each._cuts(3)]
            last = min(halves, key=lambda each: each._task_cycles() * each.tasks)
        # A piece of a task is never slower than the whole, whatever the estimates say.
        most = max((each.tasks for each in found if each.tasks <= threads), default=0)
        found = [each for each in found if each.tasks >= most]
        return min(found, key=lambda each: each._task_cycles() * ceil_div(each.tasks, threads))

    def driver(self, threads: int) -> WeightGrad:
        if threads not in self._drivers:
            method = self.split(threads)
            self._drivers[threads] = method.build(method.box)
        return self._drivers[threads]

    @abstractmethod
    def build(self, box: Shape) -> WeightGrad: ...

    def compile(
        self,
        placed: list[BoxAxis],
        tables: tuple[Any, ...],
        passes: tuple[Any, ...] = (),
        **given: int,
    ) -> WeightGrad:
        # Unless a method says otherwise, the sums lie as [term][filter].
        settings = dict.fromkeys(_TILE_SETTINGS, 0) | {
            "shares": self.shares,
            "depth": self.depth,
            "filter_block": self.filter_block,
            "may_skip_staging": False,
            "reads_dy": False,
            "dy_step": self.size,
            "sum_group": 0,
            "sum_filter": self.size,
            "sum_term": self.sum_row,
            "sums_bytes": self.depth * self.sum_row,
        }
        return WeightGrad(
            layout.compile_layout(self.problem, placed), passes, tables, settings | given
        )

    @property
    def sum_row(self) -> int:
        return layout.staggered(round_up(self.filters, self.lanes) * self.size)
