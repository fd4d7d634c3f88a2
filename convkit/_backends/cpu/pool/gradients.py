"""The gradients of the pools."""

import math
from typing import NamedTuple

import numpy as np

from convkit._args.basic import ceil_div
from convkit._args.dtypes import NDArray
from convkit._backends.cpu import machine
from convkit._backends.cpu.finish import plan_finish, write_zeros
from convkit._backends.cpu.memory import dense_steps, empty
from convkit._backends.cpu.numbers import (
    FLOAT32,
    FLOAT64,
    INT64,
    code_of,
    ordering_type,
    summing_type,
)
from convkit._backends.cpu.pool.axes import PLAIN, PoolAxis, lay_out
from convkit._backends.cpu.pool.plan import ARGMAX, SUM, has_many_axes, make_plan
from convkit._backends.specs import PoolSpec
from convkit._config import chosen_threads
from convkit._ext.core.staging import cell_code
from convkit._ext.pool.forward import PoolPlan
from convkit._ext.pool.gradients import GradientPlan

MOST_KNOWN_WINNERS = 1 << 18  # that are found once, before the gradient's boxes need them
# The terms that may be added one by one, before rounding could reach the accuracy bound.
_MOST_PLAIN_TERMS = {FLOAT32: 128, FLOAT64: 1024}


def _plan_spread(spec: PoolSpec, dy: NDArray, dx: NDArray) -> tuple[PoolPlan, bool]:
    """The plan, and whether it writes every cell."""
    parts = (dx.itemsize // 2, dy.itemsize // 2) if spec.dtype.kind == "c" else None
    layout = lay_out(spec, [dx.strides], [dy.strides], part_steps=parts)
    plan = make_plan(
        SUM,
        [axis.transposed() for axis in layout.axes],
        dy,
        spec.dtype,
        summing_type(spec.dtype, spec.divisor),
        target_offset=layout.offsets[0],
        average=True,
        divisor=spec.divisor,
    )
    return plan, layout.covers


def _reads_nothing(spec: PoolSpec) -> bool:
    steps = [(0,) * len(spec.shape)]
    return any(axis.cells == 0 for axis in lay_out(spec, steps, steps).axes)


def avg_pool_grad(spec: PoolSpec, dy: NDArray, out: NDArray | None = None) -> NDArray:
    dx = empty(spec.shape, spec.dtype) if out is None else out
    if has_many_axes(spec):
        dy = np.ascontiguousarray(dy)
    key = (dy.strides, dy.dtype)
    if (known := spec.plans.get(key)) is None:
        if _reads_nothing(spec):
            write_zeros(dx)
            return dx
        known = spec.plans.put(key, _plan_spread(spec, dy, dx))
    plan, covers = known
    if not covers:
        write_zeros(dx)
    plan.run(dy, dx, None, chosen_threads.get())
    return dx


class _Gradient(NamedTuple):
    plan: GradientPlan
    covers: bool  # whether it writes every cell
    known_winners: int  # how many to find beforehand: all or none


def _box_lengths(axes: list[PoolAxis], size: int) -> list[int]:
    """Cut the image into boxes that are each one range of flat positions, in a few planes."""
    lengths = [axis.box if axis.kind == PLAIN else axis.cells for axis in axes]
    for i, axis in enumerate(axes):
        if axis.kind == PLAIN:
            continue
        lengths[i] = 1
        slab = size * math.prod(lengths)
        # Windows across the edge of a box are searched for both of its sides.
        shared = max(0, (axis.kernel - 1) * axis.dilation + 1 - axis.stride)
        wanted = max(machine.current.large_pool_bytes // slab, 8 * shared, 1)
        wanted = ceil_div(wanted, axis.stride) * axis.stride
        lengths[i] = max(1, min(axis.cells, wanted, machine.current.pool_sum_bytes // slab))
        if slab <= machine.current.pool_sum_bytes:
            break
    return lengths


def _plan_scatter(spec: PoolSpec, dy: NDArray, x: NDArray, dx: NDArray) -> _Gradient:
    layout = lay_out(spec, [x.strides, dx.strides], [dy.strides], indices=True)
    axes, parts = layout.axes, 2 if spec.dtype.kind == "c" else 1
    steps = [{"dy": axis.output_steps[0], "dx": axis.cell_steps[1]} for axis in axes]

    # The forward pool numbers the cells of its own axes, and writes densely.
    ordering = ordering_type(x.dtype, math.prod(spec.geometry.spatial_shape))
    weights = dense_steps(tuple(1 if axis.kind == PLAIN else axis.cells for axis in axes), 1)
    outputs = tuple(axis.outputs for axis in axes)
    for axis, weight, step in zip(axes, weights, dense_steps(outputs, ordering.itemsize)):
        axis.cell_steps, axis.output_steps = (axis.cell_steps[0], weight), (step,)
    forward = make_plan(ARGMAX, axes, x, ordering, ordering, source_offset=layout.offsets[0])

    terms = math.prod(min(axis.outputs, ceil_div(axis.kernel, axis.stride)) for axis in axes)
    arithmetic = INT64 if spec.dtype.kind in "iu" else summing_type(spec.dtype)
    if arithmetic == FLOAT32 and terms > _MOST_PLAIN_TERMS[FLOAT32]:
        arithmetic = FLOAT64
    compensate = summing_type(spec.dtype) == arithmetic == FLOAT64
    compensate &= terms > _MOST_PLAIN_TERMS[FLOAT64]
    lengths = _box_lengths(axes, arithmetic.itemsize * parts * (1 + compensate))
    options = {
        "arithmetic": cell_code(arithmetic),
        "dy_code": code_of(dy.dtype, arithmetic),
        "finish": plan_finish(arithmetic, spec.dtype),
        "compensate": compensate,  # keep each sum's rounding error too, and add it at the end
        "parts": parts,
        "dy_part_step": dy.itemsize // 2,
        "dx_part_step": dx.itemsize // 2,
        "dx_offset": layout.offsets[1],
    }
    plan = GradientPlan(forward, options, [s | {"length": n} for s, n in zip(steps, lengths)])
    # A few large windows would be searched again for each box that they touch.
    repeats = any(
        n < min(axis.cells, axis.kernel * axis.dilation) for axis, n in zip(axes, lengths)
    )
    return _Gradient(plan, layout.covers, dy.size * (repeats and dy.size <= MOST_KNOWN_WINNERS))


def max_pool_grad(spec: PoolSpec, dy: NDArray, x: NDArray, out: NDArray | None = None) -> NDArray:
    dx = empty(spec.shape, spec.dtype) if out is None else out
    if has_many_axes(spec):
        dy, x = np.ascontiguousarray(dy), np.ascontiguousarray(x)
    key = (dy.strides, dy.dtype, x.strides, x.dtype)
    if (known := spec.plans.get(key)) is None:
        if _reads_nothing(spec):
            write_zeros(dx)
            return dx
        known = spec.plans.put(key, _plan_scatter(spec, dy, x, dx))
    plan, covers, known_winners = known
    threads, winners = chosen_threads.get(), None
    if not covers:
        write_zeros(dx)
    if known_winners:
        values, winners = np.empty((2, known_winners), INT64)
        plan.forward.run(x, values, winners, threads)
    plan.run(dy, x, winners, dx, threads)
    return dx
