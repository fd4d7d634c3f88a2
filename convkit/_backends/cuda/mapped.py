"""`convkit.mapped`, with kernels/mapped.cu."""

import enum
import math

import numpy as np

from convkit._args.basic import Array
from convkit._args.dtypes import DType, NDArray, extreme_of_none, real_dtype
from convkit._backends.cuda import plan
from convkit._backends.cuda.device import dense, empty, resident, zeros
from convkit._backends.cuda.gather import aligned
from convkit._backends.cuda.launch import WARP, Divisor, Launch, blocks_for, scalar
from convkit._backends.specs import MappedSpec


class _Kind(enum.IntEnum):
    CONV = 0
    MAX = 1
    AVERAGE = 2
    CONV_GRADIENT = 3
    MAX_GRADIENT = 4
    AVERAGE_GRADIENT = 5
    WEIGHT_GRADIENT = 6


_SCATTERS = (_Kind.CONV_GRADIENT, _Kind.MAX_GRADIENT, _Kind.AVERAGE_GRADIENT)


def _plan(spec: MappedSpec, kind: _Kind, x_type: DType, acc: DType) -> tuple[Launch, NDArray]:
    g, batch = spec.geometry, math.prod(spec.batch)
    taps, cells, rows = map(math.prod, (g.kernel_shape, g.input_shape, g.output_shape))
    kernels = tuple(axis.kernels for axis in g.axes)
    uses = tuple(axis.windows if axis.shared else 1 for axis in g.axes)
    all_steps = map(plan.dense_steps, (g.input_shape, g.output_shape, (*kernels, taps)))
    axes = [
        (
            plan.window_axis(a.whole),
            (Divisor(a.windows), Divisor(a.maps)),
            (a.kernel, a.groups, a.shared),
            steps,
        )
        for a, *steps in zip(g.axes, *all_steps)
    ]
    weights = g.kernel_count * taps
    if kind is _Kind.WEIGHT_GRADIENT:
        sites, total, team = kernels, weights, WARP
    else:
        sites, total, team = g.output_shape, batch * rows, 1
    launch = Launch(
        "mapped",
        (
            [plan.lattice(1, shape, False) for shape in (sites, g.kernel_shape, uses)],
            (Divisor(taps), total, batch * math.prod(uses), cells, rows, spec.count_include_pad),
            axes,
        ),
        blocks=blocks_for(total, team),
        reach=max(
            batch * max(cells, rows),
            weights,
            plan.window_reach(tuple(axis.whole for axis in g.axes)),
            *(axis.maps * axis.groups for axis in g.axes),
        ),
        RANK=len(axes),
        KIND=kind,
        TEAM=team,
        In=x_type,
        Acc=acc,
        Real=real_dtype(acc),
        Out=acc if kind in _SCATTERS else spec.dtype,
    )
    return launch, scalar(extreme_of_none(x_type) if kind is _Kind.MAX else 0, x_type)


def _run(
    spec: MappedSpec, kind: _Kind, x: Array = None, w: Array = None, dy: Array = None
) -> Array:
    acc = plan.working_type(spec.dtype)
    if kind in _SCATTERS:  # atomics cannot be compensated, so they add in the widest type
        acc = acc if acc.kind == "u" else np.promote_types(acc, np.float64)
        result = zeros(spec.shape, acc)
    else:
        result = empty(spec.shape, spec.dtype)
    if result.size:
        x = None if x is None else dense(aligned(x), x.dtype)
        w, dy = (None if array is None else dense(aligned(array), acc) for array in (w, dy))
        if spec.conjugate:
            x, w = (a.conj() if a is not None and a.dtype.kind == "c" else a for a in (x, w))
        # The plan lives on the spec, so that no cache keeps a geometry's maps alive.
        key = ("cuda", kind, acc if x is None else x.dtype)
        launch, least = spec.plans.get(key) or spec.plans.put(key, _plan(spec, kind, key[2], acc))
        launch(x, w, dy, result, least)
    return resident(result, spec.dtype)


def mapped_conv(spec: MappedSpec, x: Array, w: Array) -> Array:
    return _run(spec, _Kind.CONV, x=x, w=w)


def mapped_conv_grad_input(spec: MappedSpec, dy: Array, w: Array) -> Array:
    return _run(spec, _Kind.CONV_GRADIENT, w=w, dy=dy)


def mapped_conv_grad_weight(spec: MappedSpec, dy: Array, x: Array) -> Array:
    return _run(spec, _Kind.WEIGHT_GRADIENT, x=x, dy=dy)


def mapped_max_pool(spec: MappedSpec, x: Array) -> Array:
    return _run(spec, _Kind.MAX, x=x)


def mapped_avg_pool(spec: MappedSpec, x: Array) -> Array:
    return _run(spec, _Kind.AVERAGE, x=x)


def mapped_max_pool_grad(spec: MappedSpec, dy: Array, x: Array) -> Array:
    return _run(spec, _Kind.MAX_GRADIENT, x=x, dy=dy)


def mapped_avg_pool_grad(spec: MappedSpec, dy: Array) -> Array:
    return _run(spec, _Kind.AVERAGE_GRADIENT, dy=dy)
