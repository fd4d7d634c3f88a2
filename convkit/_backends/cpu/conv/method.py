"""What the ways of solving a `Problem` have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable

from convkit._args.basic import Shape, round_up
from convkit._args.dtypes import NDArray
from convkit._backends.cpu.conv import costs, operands
from convkit._backends.cpu.conv.problem import BODY, Problem
from convkit._ext.conv.direct import Direct
from convkit._ext.conv.winograd import Winograd

Matrices = tuple[NDArray, NDArray | None]  # weights and bias


class Plan:
    """A driver that is ready to run. This one takes the weights as they are."""

    packing: Hashable = None  # equal for plans that pack the same weights alike

    def __init__(self, driver: Direct | Winograd) -> None:
        # A run that returns False must be done again by a direct method.
        self.run, self.scratch_bytes = driver.run, driver.scratch_bytes

    def pack(self, w: NDArray, bias: NDArray | None, threads: int) -> Matrices:
        return w, bias


class PanelPlan(Plan):
    def __init__(self, driver: Direct, panel: int) -> None:
        super().__init__(driver)
        self.panel, self.packing = panel, ("panels", panel)

    def pack(self, w: NDArray, bias: NDArray | None, threads: int) -> Matrices:
        return operands.panels(w, self.panel), bias


class Estimate(ABC):
    """A way of solving a problem, which knows what it would cost for any blocks of `sizes`."""

    name: str
    sizes: Shape
    units: Shape
    repeats = 1  # of the whole of `sizes`

    def __init__(self, problem: Problem) -> None:
        self.problem, self.machine, self.terms = problem, problem.machine, problem.terms
        self.lanes, self.panel, self.strip_taps = problem.kernel_sizes
        self.size = problem.dtype.itemsize
        self.vector = self.lanes * self.size
        self.body = range(len(problem.lines) - 1, BODY - 1, -1)  # innermost first
        self._choices: dict[int, costs.Choice] = {}

    @property
    def floor(self) -> float:
        """Cycles that no blocks can beat."""
        return costs.FMA * self.problem.windows * self.problem.filters * self.terms / self.lanes

    @abstractmethod
    def task(self, blocks: Shape) -> tuple[float, float]:
        """The cycles and the scratch bytes of one block."""

    def _timed(self, blocks: Shape) -> tuple[float, float]:
        cycles, held = self.task(blocks)
        return cycles + costs.waiting(self.problem, blocks), held

    def may_beat(self, other: "Estimate") -> bool:
        """A quick look, at the other's blocks, that saves most searches."""
        cycles, blocks = other.choice()
        if self.floor >= cycles:
            return False
        if cycles == math.inf or self.sizes != other.sizes:
            return True
        blocks = tuple(map(min, self.sizes, map(round_up, blocks, self.units)))
        tasks = self.repeats * math.prod(self.sizes) / math.prod(blocks)
        return self._timed(blocks)[0] * tasks < 1.15 * cycles

    def choice(self, threads: int = 1) -> costs.Choice:
        if threads not in self._choices:
            start = self.choice().blocks if threads > 1 else self.sizes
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
    """A forward method. Blocks are the windows of each line in a box, then the filters in a task.

    They may follow the thread count. The order of each sum may not.
    """

    def __init__(self, problem: Problem, prepared: bool) -> None:
        super().__init__(problem)
        self.prepared = prepared
        self.sizes = (*(line.windows for line in problem.lines), problem.filters)
        self.units = (1,) * len(self.sizes)
        self._plans: dict[int, Plan] = {}

    @abstractmethod
    def build(self, blocks: Shape) -> Plan: ...

    def plan(self, threads: int) -> Plan:
        if threads not in self._plans:
            self._plans[threads] = self.build(self.choice(threads).blocks)
        return self._plans[threads]
