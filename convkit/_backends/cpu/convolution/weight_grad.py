"""`conv_grad_weight`: the forward problem's sums, taken over its windows instead of its terms."""

import functools

import numpy as np

from convkit._args.dtypes import NDArray
from convkit._backends.cpu.convolution import machine, operands, transforms
from convkit._backends.cpu.convolution.choice import algorithm_of, cheapest, why_not_winograd
from convkit._backends.cpu.convolution.forward import few_lines, flipped, remember
from convkit._backends.cpu.convolution.gradient_methods import Dots, Gradient, Panels, Tiled
from convkit._backends.cpu.convolution.problem import PART, Image, Problem, forward_problem
from convkit._backends.cpu.memory import empty
from convkit._backends.specs import ConvSpec
from convkit._config import chosen_threads
from convkit._ext.runtime import isa_index, thread_count
from convkit._ext.staging import cell_code

_ZEROS = np.zeros(2)  # in every arithmetic type


@functools.lru_cache(maxsize=256)
def choose_gradient(problem: Problem, algorithm: str) -> Gradient:
    fast: list[Gradient] = []
    if not why_not_winograd(problem, algorithm):
        most = transforms.MOST_GRADIENT_POINTS[len(transforms.tapped_lines(problem))]
        fast += [Tiled(problem, points) for points in transforms.point_choices(problem, most)]
    if algorithm == "winograd" and (best := cheapest(fast)):
        return best
    plain: list[Gradient] = [Dots(problem), Panels(problem)]
    forced = [method for method in plain if type(method).__name__ == problem.machine.kernel]
    return cheapest(fast + (forced or plain)) or plain[0]


def _sums(method: Gradient, x: NDArray, dy: NDArray, dw: NDArray) -> None:
    """Fill dw, which is real and (groups, filters, terms)."""
    while True:
        driver, shares = method.driver, method.shares
        parts = dw[None] if shares == 1 else empty((shares, *dw.shape), method.problem.dtype)
        threads = thread_count(chosen_threads.get(), method.choice().cycles)
        if driver.run(x, dy, _ZEROS, parts, cell_code(parts.dtype), threads):
            break
        method = choose_gradient(method.problem, "direct")
    if shares > 1:
        with np.errstate(all="ignore"):
            total = parts.sum(0, out=dw if dw.dtype == parts.dtype else None)
            if total is not dw:
                dw[...] = total if dw.dtype.kind == "f" else total.astype(np.int64)


def _join_parts(dw: NDArray, sums: NDArray, conjugate: bool) -> None:
    """From the real sums, of (groups, part of dy, filters, part of x, terms)."""
    dw[...] = 0
    for dy_part, x_part in np.ndindex(sums.shape[1], sums.shape[3]):
        product = sums[:, dy_part, :, x_part].reshape(dw.shape)
        part = dw.real if dy_part == x_part else dw.imag
        if x_part and dy_part != conjugate:
            part -= product
        else:
            part += product


def conv_grad_weight(
    spec: ConvSpec, dy: NDArray, x: NDArray, out: NDArray | None = None
) -> NDArray:
    dw = empty(spec.shape, spec.dtype) if out is None else out
    if not (dw.size and dy.size):
        dw[...] = 0
        return dw
    x, dy = few_lines(x), few_lines(dy)
    if spec.dtype.kind in "fc":
        dtype = operands.float_arithmetic(spec.dtype)
    else:
        dtype = operands.integer_arithmetic(x, operands.largest(dy) * (dy.size // spec.filters))
    key = (x.strides, x.dtype, dy.strides, dy.dtype, dtype, isa_index(), machine.current)
    method = spec.plans.get(key)
    if method is None:
        source, result = (Image.of(spec, array.strides, array.dtype) for array in (x, dy))
        method = choose_gradient(forward_problem(spec, source, result, dtype), algorithm_of(spec))
        remember(spec, key, method)

    problem = method.problem
    shape = (spec.groups, problem.filters, problem.terms)
    if spec.dtype.kind != "c" and not spec.flip:
        _sums(method, x, dy, dw.reshape(shape))
        return dw
    sums = empty(shape, dtype if spec.dtype.kind == "c" else spec.dtype)
    _sums(method, x, dy, sums)
    target = flipped(dw, spec.geometry.ndim) if spec.flip else dw
    if spec.dtype.kind == "c":
        parts = sums.reshape(spec.groups, -1, problem.run, problem.lines[PART].taps, dw[0].size)
        with np.errstate(all="ignore"):
            _join_parts(target, parts, spec.conjugate)
    else:
        target[...] = sums.reshape(dw.shape)
    return dw
