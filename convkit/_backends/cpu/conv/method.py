"""What the ways of solving a `Problem` have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable

import numpy as np

from convkit._args.basic import Shape, round_up
from convkit._args.dtypes import NDArray
from convkit._backends.cpu import machine
from convkit._backends.cpu.conv import costs, operands
from convkit._backends.cpu.conv.problem import BODY, GROUP, Problem
from convkit._backends.cpu.machine import FMA, L3_READ
from convkit._config import chosen_threads
from convkit._ext.conv.direct import Direct
from convkit._ext.conv.planes import Planes
from convkit._ext.conv.winograd import Winograd
from convkit._ext.core.arrange import arrange

Matrices = tuple[NDArray, NDArray | None]  # weights and bias


class Plan:
    """A driver that is ready to run. This one takes the weights as they are."""

    packing: Hashable = None  # equal for plans that pack the same weights alike

    def __init__(self, driver: Direct | Planes | Winograd) -> None:
        self.run, self.scratch_bytes = driver.run, driver.scratch_bytes

    def pack(self, w: NDArray, bias: NDArray | None) -> Matrices:
        return w, bias


class PanelPlan(Plan):
    def __init__(self, driver: Direct, panel: int) -> None:
        super().__init__(driver)
        self.panel, self.packing = panel, ("panels", panel)

    def pack(self, w: NDArray, bias: NDArray | None) -> Matrices:
        return operands.panels(w, self.panel), bias


class LanewisePlan(Plan):
    def __init__(self, driver: Direct | Planes, width: int) -> None:
        super().__init__(driver)
        self.width, self.packing = width, ("lanewise", width)

    def pack(self, w: NDArray, bias: NDArray | None) -> Matrices:
        """Put the groups last. The bias is one more term."""
        groups, filters, terms = w.shape
        packed = np.zeros((filters, terms + 1, self.width), w.dtype).transpose(2, 0, 1)
        arrange(packed[:groups, :, :terms], w, chosen_threads.get())
        if bias is None:
            return packed, None
        packed[:groups, :, terms] = bias
        return packed, packed[:, :, terms]


class Estimate(ABC):
    """A way of solving a problem, which knows what it would cost for any box within `sizes`."""

    name: str
    sizes: Shape
    units: Shape
    repeats = 1  # of the whole of `sizes`

    def __init__(self, problem: Problem) -> None:
        self.problem, self.machine, self.terms = problem, machine.current, problem.terms
        self.lanes, self.panel, self.strip_taps, self.tile_vectors = problem.kernel_widths
        self.size = problem.dtype.itemsize
        self.vector = self.lanes * self.size
        self.body = range(len(problem.axes) - 1, BODY - 1, -1)  # innermost first
        self._choices: dict[int, costs.Choice] = {}

    @property
    def floor(self) -> float:
        """Cycles that no box can beat."""
        return FMA * self.problem.windows * self.problem.filters * self.terms / self.lanes

    @abstractmethod
    def task(self, box: Shape) -> tuple[float, float]:
        """The cycles and the scratch bytes of one box."""

    def _timed(self, box: Shape) -> tuple[float, float]:
        cycles, held = self.task(box)
        return cycles + costs.waiting(self.problem, box), held

    def may_beat(self, other: "Estimate") -> bool:
        """A quick look, at the other's box, that saves most searches."""
        cycles, box = other.choice()
        if self.floor >= cycles:
            return False
        if cycles == math.inf or self.sizes != other.sizes:
            return True
        box = tuple(map(min, self.sizes, map(round_up, box, self.units)))
        tasks = self.repeats * math.prod(self.sizes) / math.prod(box)
        return self._timed(box)[0] * tasks < 1.15 * cycles

    def choice(self, threads: int = 1) -> costs.Choice:
        if threads not in self._choices:
            start = self.choice().box if threads > 1 else self.sizes
            self._choices[threads] = costs.search(
                self.sizes,
                start,
                self.units,
                self._timed,
                threads,
                self.machine.scratch,
                self.repeats,
            )
        return self._choices[threads]


class Method(Estimate):
    """A forward method. Its box gives the windows of each axis, then the filters of a task.

    That may follow the thread count. The order of each sum may not.
    """

    def __init__(self, problem: Problem, prepared: bool) -> None:
        super().__init__(problem)
        self.prepared = prepared
        self.sizes = (*(axis.windows for axis in problem.axes), problem.filters)
        self.units = (1,) * len(self.sizes)
        self._plans: dict[int, Plan] = {}

    @property
    def touched_bytes(self) -> int:
        """Of x and y."""
        problem = self.problem
        cells = math.prod(min(axis.stride, axis.taps) for axis in problem.axes) * problem.channels
        return problem.windows * (cells + problem.filters) * self.size

    @property
    def work(self) -> float:
        """The cycles that decide the number of threads. They fetch x and y from afar, too."""
        return self.choice().cycles + self.touched_bytes / L3_READ

    @property
    def ahead_bytes(self) -> int:
        """The most of x, and of y, that the products fetch for the next box.

        That pays only for arrays that lie in memory. The planes of small groups are long runs,
        which the processor fetches by itself, and a stride past the taps leaves cells unread.
        """
        problem, axes = self.problem, self.problem.axes
        in_memory = self.touched_bytes > self.machine.l3
        small_groups = axes[GROUP].windows > 1 and problem.filters < self.lanes
        skips = any(axis.stride > axis.taps for axis in axes)
        return self.machine.ahead_bytes if in_memory and not (small_groups or skips) else 0

    def lanewise_packing(self, box: Shape) -> float:
        """A box's share of the cycles that a `LanewisePlan` takes to pack the weights."""
        cycles = 0 if self.prepared else self.sizes[GROUP] * self.sizes[-1] * self.terms + 8000
        return cycles * math.prod(box) / math.prod(self.sizes)

    @abstractmethod
    def build(self, box: Shape) -> Plan: ...

    def plan(self, threads: int) -> Plan:
        if threads not in self._plans:
            self._plans[threads] = self.build(self.choice(threads).box)
        return self._plans[threads]
