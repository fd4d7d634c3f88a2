"""`conv` and `local_conv`, and the running of any forward problem."""

import math
from collections.abc import Callable, Hashable

import numpy as np

from convkit._args.dtypes import DType, NDArray
from convkit._backends.cpu.conv import operands
from convkit._backends.cpu.conv.choice import algorithm_of, choose
from convkit._backends.cpu.conv.ending import Ending, end_apart, end_bias, fused
from convkit._backends.cpu.conv.method import Matrices
from convkit._backends.cpu.conv.problem import (
    BODY,
    MOST_AXES,
    Image,
    Problem,
    forward_problem,
    typical,
)
from convkit._backends.cpu.conv.temporaries import Box, image_shape, slices
from convkit._backends.cpu.memory import allocation, dense_steps, empty
from convkit._backends.specs import ConvSpec
from convkit._config import chosen_threads
from convkit._ext.conv.repeats import Repeat
from convkit._ext.core.cache import Cache
from convkit._ext.core.runtime import thread_count


class Solver:
    """Runs one problem by its best method. Its weights are known in a store by their `name`."""

    def __init__(
        self, problem: Problem, prepared: bool, algorithm: str, fill: NDArray, name: Hashable = None
    ) -> None:
        self.problem = problem
        self.method = choose(typical(problem), prepared, algorithm)
        self.cycles = self.method.work
        # Winograd's last tiles reach past x even where no window does.
        self.fill = fill if problem.reads_padding else np.zeros_like(fill)
        self.name = ("cpu", name, problem.dtype.char, problem.terms, problem.filters)

    def run(
        self,
        x: NDArray,
        y: NDArray,
        matrices: Callable[[], Matrices],
        packed: Cache | None,
        ending: Ending | None = None,
    ) -> None:
        requested = chosen_threads.get()
        plan = self.method.plan(thread_count(requested, self.cycles))
        if packed is None:
            w, bias = plan.pack(*matrices())
        else:
            key = (plan.packing, self.name)
            w, bias = packed.get(key) or packed.put(key, plan.pack(*matrices()))
        plan.run(self.problem, x, w, bias, self.fill, y, ending, requested, self.cycles)


def few_axes(array: NDArray) -> NDArray:
    """The array, or a copy whose batch axes join into one, if it has too many."""
    return np.ascontiguousarray(array) if BODY + array.ndim - 1 > MOST_AXES else array


def _solver(
    spec: ConvSpec, x: NDArray, w: DType, dtype: DType, prepared: bool, local: bool, box: Box = ()
) -> Solver:
    key = (x.strides, x.dtype, dtype, prepared, box)
    solver = spec.plans.get(key)
    if solver is None:
        shape = image_shape(spec, box, spec.filters) if box else spec.shape
        y = Image.of(spec, dense_steps(shape, spec.dtype.itemsize), spec.dtype)
        source = Image.of(spec, x.strides, x.dtype)
        problem = forward_problem(spec, source, y, dtype, local, box=box)
        algorithm = algorithm_of(spec, x.dtype, w)
        solver = Solver(problem, prepared, algorithm, operands.fill_parts(spec, dtype))
        spec.plans.put(key, solver)
    return solver


def arithmetic(
    spec: ConvSpec,
    x: NDArray,
    weights: Callable[[], Matrices],
    terms: int,
    packed: Cache | None,
) -> DType:
    """The type to sum in. `weights` gives w as (sets, filters, *terms), and the bias."""
    if spec.dtype.kind not in "biu":
        return operands.float_arithmetic(spec.dtype, terms)
    magnitudes = None if packed is None else packed.get("magnitudes")
    if magnitudes is None:
        w, bias = weights()
        magnitudes = operands.heaviest(w, 2), operands.largest(bias)
        if packed is not None:
            packed.put("magnitudes", magnitudes)
    weight, extra = magnitudes
    return operands.integer_arithmetic(x, weight, extra, abs(int(spec.fill)))


def _matrices(spec: ConvSpec, x: DType, dtype: DType, w: NDArray, bias: NDArray | None) -> Matrices:
    matrix = operands.weight_matrix(w, 0, dtype, operands.padded_dtype(spec, x), spec.dtype)
    return matrix, None if bias is None else operands.bias_matrix(bias, dtype, spec.dtype)


def flipped(w: NDArray, ndim: int) -> NDArray:
    return w[(slice(None),) * (w.ndim - ndim) + (slice(None, None, -1),) * ndim]


def conv(
    spec: ConvSpec,
    x: NDArray,
    w: NDArray,
    bias: NDArray | None,
    add: NDArray | None,
    packed: Cache | None,
    out: NDArray | None = None,
) -> NDArray:
    ends = spec.activation is not None or add is not None
    y = empty(spec.shape, spec.dtype) if out is None else out
    if not (y.size and w.size):
        end_bias(spec, y, bias, add)
        return y

    def weights() -> Matrices:
        grouped = w.reshape(spec.groups, -1, *w.shape[1:])
        grouped = flipped(grouped, spec.geometry.ndim) if spec.flip else grouped
        return grouped, None if bias is None else bias.reshape(spec.groups, -1)

    x = few_axes(x)
    dtype = arithmetic(spec, x, weights, w.size // len(w), packed)

    def matrices() -> Matrices:
        return _matrices(spec, x.dtype, dtype, *weights())

    if ends and spec.dtype.kind in "biu":

        def add_up(box: Box, sums: NDArray) -> None:
            solver = _solver(spec.bare(), x, w.dtype, dtype, packed is not None, False, box)
            solver.run(x[slices(box[: len(spec.batch)])], sums, matrices, packed)

        end_apart(spec, y, add, add_up)
    else:
        solver = _solver(spec, x, w.dtype, dtype, packed is not None, False)
        solver.run(x, y, matrices, packed, fused(spec, dtype, add) if ends else None)
    return y


def repeat_of(spec: ConvSpec, x: NDArray, w: NDArray, packed: Cache) -> Repeat | None:
    """After a call of `conv`. Integers have none, because their values choose the arithmetic."""
    if spec.dtype.kind in "biu" or 0 in spec.shape or not w.size or BODY + x.ndim - 1 > MOST_AXES:
        return None
    dtype = operands.float_arithmetic(spec.dtype, w.size // len(w))
    solver = _solver(spec, x, w.dtype, dtype, True, False)
    threads = thread_count(chosen_threads.get(), solver.cycles)
    plan, result = solver.method.plan(threads), allocation(spec.final_shape, spec.dtype)
    matrices, ending = packed.get((plan.packing, solver.name)), fused(spec, dtype, None)
    return matrices and Repeat(
        result, plan.run, solver.problem, matrices, solver.fill, ending, solver.cycles, threads
    )


def local_conv(
    spec: ConvSpec, x: NDArray, w: NDArray, bias: NDArray | None, out: NDArray | None = None
) -> NDArray:
    y = empty(spec.shape, spec.dtype) if out is None else out
    if y.size and w.size:
        w = w.reshape(spec.filters, -1, spec.channels, *spec.geometry.kernel_size).swapaxes(0, 1)
        if bias is not None:
            bias = np.broadcast_to(bias.reshape(spec.filters, -1).T, w.shape[:2])
        if len(spec.batch) > 1:  # the images must lie along one axis
            x = np.ascontiguousarray(x)
        x = few_axes(x)
        dtype = arithmetic(spec, x, lambda: (w, bias), math.prod(w.shape[2:]), None)
        _solver(spec, x, w.dtype, dtype, False, True).run(
            x, y, lambda: _matrices(spec, x.dtype, dtype, w, bias), None
        )
    else:
        operands.write_bias(spec, y, bias)
    return y
