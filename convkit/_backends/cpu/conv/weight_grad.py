"""`conv_grad_weight`: the forward problem's sums, taken over its windows instead of its terms."""

from typing import NamedTuple

import numpy as np

from convkit._args.basic import Shape
from convkit._args.dtypes import DType, NDArray
from convkit._backends.cpu import machine
from convkit._backends.cpu.conv import operands, transforms
from convkit._backends.cpu.conv.choice import algorithm_of, cheapest, only_forced, why_not_winograd
from convkit._backends.cpu.conv.forward import few_axes
from convkit._backends.cpu.conv.gradient_methods import Dots, LanewiseDots, Panels, Tiled
from convkit._backends.cpu.conv.gradient_tasks import Gradient
from convkit._backends.cpu.conv.problem import GROUP, Image, Problem, forward_problem, typical
from convkit._backends.cpu.conv.temporaries import boxes
from convkit._backends.cpu.finish import plan_finish
from convkit._backends.cpu.memory import empty
from convkit._backends.specs import ConvSpec
from convkit._config import chosen_threads
from convkit._ext.conv.shares import add_shares
from convkit._ext.core.cache import Cached
from convkit._ext.core.runtime import thread_count


class _Planned(NamedTuple):
    problem: Problem
    method: Gradient
    fill: NDArray


@Cached
def choose_gradient(problem: Problem, algorithm: str) -> Gradient:
    fast: list[Gradient] = []
    if not why_not_winograd(problem, algorithm):
        fast += [Tiled(problem, points) for points in transforms.point_choices(problem)]
    if algorithm == "winograd" and (best := cheapest(fast)):
        return best
    kinds: list[type[Gradient]] = [Dots, Panels]
    if problem.axes[GROUP].windows > 1 or machine.current.method:
        kinds.append(LanewiseDots)
    plain = [kind(problem) for kind in only_forced(kinds)]
    return cheapest(fast + plain) or plain[0]


def _sums(planned: _Planned, x: NDArray, dy: NDArray, dw: NDArray) -> None:
    """Fill dw, which is real, C-contiguous and (groups, filters, terms)."""
    problem, method, fill = planned
    requested = chosen_threads.get()
    while True:
        shares, cycles = method.shares, method.choice().cycles
        driver = method.driver(thread_count(requested, cycles))
        parts = dw[None] if shares == 1 else empty((shares, *dw.shape), problem.dtype)
        finish = plan_finish(problem.dtype, parts.dtype)
        if driver.run(problem, x, dy, fill, parts, finish, requested, cycles):
            break
        method = choose_gradient(method.problem, "direct")
    if shares > 1:
        add_shares(parts, dw, plan_finish(problem.dtype, dw.dtype), requested)


def _join_parts(dw: NDArray, sums: NDArray, conjugate: bool) -> None:
    """From the real sums, of (groups, part of dy, filters, part of x, terms)."""
    dw[...] = 0
    for dy_part, x_part in np.ndindex(sums.shape[1], sums.shape[3]):
        product = sums[:, dy_part, :, x_part]
        part = dw.real if dy_part == x_part else dw.imag
        if x_part and dy_part != conjugate:
            part -= product
        else:
            part += product


def _planned(spec: ConvSpec, x: NDArray, dy: NDArray, dtype: DType, part: Shape) -> _Planned:
    key = (x.strides, x.dtype, dy.strides, dy.dtype, dtype, part)
    planned = spec.plans.get(key)
    if planned is None:
        source, result = (Image.of(spec, array.strides, array.dtype) for array in (x, dy))
        problem = forward_problem(spec, source, result, dtype, part=part)
        method = choose_gradient(typical(problem), algorithm_of(spec, x.dtype, dy.dtype))
        # Winograd's last tiles reach past x even where no window does.
        fill = operands.fill_parts(spec, dtype) if problem.reads_padding else np.zeros(2, dtype)
        planned = spec.plans.put(key, _Planned(problem, method, fill))
    return planned


def _from_channel(spec: ConvSpec, array: NDArray, first: int) -> NDArray:
    before = array.ndim - 1 if spec.channels_last else len(spec.batch)
    return array[(slice(None),) * before + (slice(first, None),)]


def _complex_sums(spec: ConvSpec, x: NDArray, dy: NDArray, dw: NDArray, dtype: DType) -> None:
    """The real sums take up to twice the room of the result, so they are made in blocks."""
    groups, filters, terms = dw.shape
    padded = operands.padded_dtype(spec, x.dtype)
    x_parts, dy_parts = (1 + (each.kind == "c") for each in (padded, dy.dtype))
    rows = machine.current.temporary_bytes // (x_parts * dy_parts * terms * dtype.itemsize)
    for some, own in boxes([range(groups), range(filters)], rows):
        sums = empty((len(some), dy_parts, len(own), x_parts, terms), dtype)
        _sums(
            _planned(spec, x, dy, dtype, (len(some), len(own))),
            _from_channel(spec, x, some.start * spec.channels // groups),
            _from_channel(spec, dy, some.start * filters + own.start),
            sums.reshape(len(some), -1, x_parts * terms),
        )
        with np.errstate(all="ignore"):
            _join_parts(dw[some.start : some.stop, own.start : own.stop], sums, spec.conjugate)


def _reverse_rows(kernels: NDArray) -> None:
    rows = max(1, machine.current.temporary_bytes // kernels[0].nbytes)
    for first in range(0, len(kernels), rows):
        kernels[first : first + rows] = kernels[first : first + rows, ::-1].copy()


def conv_grad_weight(
    spec: ConvSpec, dy: NDArray, x: NDArray, out: NDArray | None = None
) -> NDArray:
    dw = empty(spec.shape, spec.dtype) if out is None else out
    if not (dw.size and dy.size):
        dw[...] = 0
        return dw
    x, dy = few_axes(x), few_axes(dy)
    if spec.dtype.kind not in "biu":
        dtype = operands.float_arithmetic(spec.dtype)
    else:
        weight = operands.largest(dy) * (dy.size // spec.filters)
        dtype = operands.integer_arithmetic(x, weight, fill=abs(int(spec.fill)))
    matrix = dw.reshape(spec.groups, spec.filters // spec.groups, -1)
    if spec.dtype.kind == "c":
        _complex_sums(spec, x, dy, matrix, dtype)
    else:
        _sums(_planned(spec, x, dy, dtype, ()), x, dy, matrix)
    if spec.flip:
        _reverse_rows(dw.reshape(len(dw) * dw.shape[1], -1))
    return dw
