"""The window pools and the adaptive pools."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from convkit._args.basic import Array
from convkit._args.dtypes import BFLOAT16, NDArray
from convkit._backends.cpu.bfloat16 import on_copies
from convkit._backends.cpu.finish import mend_means
from convkit._backends.cpu.memory import dense_steps, empty
from convkit._backends.cpu.numbers import FLOAT64, INT64, ordering_type, summing_type
from convkit._backends.cpu.pool.axes import index_weights, lay_out
from convkit._backends.cpu.pool.plan import ARGMAX, MAX, SUM, has_many_axes, make_plan
from convkit._backends.specs import AdaptiveSpec, PoolSpec
from convkit._config import chosen_threads
from convkit._ext.pool.forward import PoolPlan

_Spec = TypeVar("_Spec", bound=PoolSpec | AdaptiveSpec)
# A root multiplies the rounding of a sum by 1 / p, which float32 can afford down to here.
_LEAST_FLOAT32_P = 0.5


def _plan_maximum(spec: PoolSpec | AdaptiveSpec, x: NDArray, reverse: bool = False) -> PoolPlan:
    steps = [dense_steps(spec.shape, spec.dtype.itemsize)]
    if not spec.indices:
        layout = lay_out(spec, [x.strides], steps)
        arithmetic = ordering_type(x.dtype, 0)
        return make_plan(
            MAX,
            layout.axes,
            x,
            spec.dtype,
            arithmetic,
            source_offset=layout.offsets[0],
            reverse=reverse,
        )
    plane = spec.geometry.spatial_shape if isinstance(spec, PoolSpec) else spec.spatial_shape
    layout = lay_out(spec, [x.strides, index_weights(spec, len(plane))], steps, indices=True)
    return make_plan(
        ARGMAX,
        layout.axes,
        x,
        spec.dtype,
        ordering_type(x.dtype, math.prod(plane)),
        source_offset=layout.offsets[0],
        index_offset=layout.offsets[1],
        reverse=reverse,
    )


def _plan_minimum(spec: PoolSpec | AdaptiveSpec, x: NDArray) -> PoolPlan:
    return _plan_maximum(spec, x, reverse=True)


def _plan_average(spec: PoolSpec | AdaptiveSpec, x: NDArray) -> PoolPlan:
    size = spec.dtype.itemsize
    parts = (x.itemsize // 2, size // 2) if spec.dtype.kind == "c" else None
    layout = lay_out(spec, [x.strides], [dense_steps(spec.shape, size)], part_steps=parts)
    divisor = spec.divisor if isinstance(spec, PoolSpec) else None
    return make_plan(
        SUM,
        layout.axes,
        x,
        spec.dtype,
        summing_type(spec.dtype, divisor),
        source_offset=layout.offsets[0],
        average=True,
        divisor=divisor,
    )


def _plan_norm(spec: PoolSpec, x: NDArray) -> PoolPlan:
    layout = lay_out(spec, [x.strides], [dense_steps(spec.shape, spec.dtype.itemsize)])
    arithmetic = summing_type(spec.dtype) if spec.p >= _LEAST_FLOAT32_P else FLOAT64
    return make_plan(
        SUM, layout.axes, x, spec.dtype, arithmetic, source_offset=layout.offsets[0], p=spec.p
    )


def _run(
    spec: _Spec,
    x: NDArray,
    planner: Callable[[_Spec, NDArray], PoolPlan],
    result: NDArray,
    indices: NDArray | None = None,
) -> bool:
    """Returns whether a sum may have overflowed."""
    if not result.size:
        return False
    if has_many_axes(spec):
        x = np.ascontiguousarray(x)
    key = (planner, x.strides, x.dtype)
    plan = spec.plans.get(key) or spec.plans.put(key, planner(spec, x))
    return plan.run(x, result, indices, chosen_threads.get())


def _extreme(
    spec: _Spec, x: NDArray, planner: Callable[[_Spec, NDArray], PoolPlan], out: NDArray | None
) -> Array:
    y = empty(spec.shape, spec.dtype) if out is None else out
    indices = empty(spec.shape, INT64) if spec.indices else None
    _run(spec, x, planner, y, indices)
    return (y, indices) if spec.indices else y


def max_pool(spec: PoolSpec | AdaptiveSpec, x: NDArray, out: NDArray | None = None) -> Array:
    return _extreme(spec, x, _plan_maximum, out)


def min_pool(spec: PoolSpec, x: NDArray, out: NDArray | None = None) -> Array:
    return _extreme(spec, x, _plan_minimum, out)


def avg_pool(spec: PoolSpec | AdaptiveSpec, x: NDArray, out: NDArray | None = None) -> NDArray:
    y = empty(spec.shape, spec.dtype) if out is None else out
    if not _run(spec, x, _plan_average, y):
        return y
    if BFLOAT16 in (x.dtype, y.dtype):  # NumPy mends sums that overflowed.
        on_copies(avg_pool, spec, x, out=y)
    else:
        mend_means(y, x, lambda cells, means: _run(spec, cells, _plan_average, means))
    return y


def lp_pool(spec: PoolSpec, x: NDArray, out: NDArray | None = None) -> NDArray:
    y = empty(spec.shape, spec.dtype) if out is None else out
    _run(spec, x, _plan_norm, y)
    return y


adaptive_max_pool, adaptive_avg_pool = max_pool, avg_pool
