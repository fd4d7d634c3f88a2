"""A prepared layer's call, for inputs that differ from an earlier one only in their cells.

Between the layers of a network the interpreter is out of the caches, and a small layer would spend
a quarter of its time in finding its plan again.
"""

from convkit._args.dtypes import NDArray
from convkit._backends.cpu.conv import operands
from convkit._backends.cpu.conv.ending import fused
from convkit._backends.cpu.conv.forward import Solver, few_axes, solver_of
from convkit._backends.cpu.memory import allocation
from convkit._backends.specs import ConvSpec
from convkit._config import chosen_threads
from convkit._ext.core.cache import Cache
from convkit._ext.core.pages import allocate, lies_alike
from convkit._ext.core.runtime import thread_count


class Repeat:
    def __init__(self, spec: ConvSpec, solver: Solver, packed: Cache) -> None:
        self.result, self.packed = allocation(spec.final_shape, spec.dtype), packed
        self.problem, self.fill, self.cycles = solver.problem, solver.fill, solver.cycles
        self.threads = thread_count(chosen_threads.get(), solver.cycles)
        plan = solver.method.plan(self.threads)
        self.run, self.key = plan.run, (plan.packing, solver.name)
        self.activation, _ = fused(spec, solver.problem.dtype, None)

    def apply(self, x: NDArray, add: object) -> NDArray | None:
        """None if the call must go the long way."""
        requested, matrices = chosen_threads.get(), self.packed.get(self.key)
        if matrices is None or thread_count(requested, self.cycles) != self.threads:
            return None
        y = allocate(*self.result)
        if add is not None and not lies_alike(add, y):
            return None
        (w, bias), ending = matrices, (self.activation, add)
        self.run(self.problem, x, w, bias, self.fill, y, ending, requested, self.cycles)
        return y


def repeat_conv(spec: ConvSpec, x: NDArray, w: NDArray, packed: Cache) -> Repeat | None:
    """After a call of `conv`. Integers have none, because their values choose the arithmetic."""
    if spec.dtype.kind in "biu" or 0 in spec.shape or not w.size or few_axes(x) is not x:
        return None
    dtype = operands.float_arithmetic(spec.dtype, w.size // len(w))
    return Repeat(spec, solver_of(spec, x, w.dtype, dtype, True, False), packed)
