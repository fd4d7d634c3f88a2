"""The plain pools with a thread or a warp for each window, and `max_unpool`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from convkit._args.basic import Array, Shape, ceil_div
from convkit._args.dtypes import extreme_of_none, real_dtype
from convkit._backends.cuda import images, plan
from convkit._backends.cuda.device import empty, resident, zeros
from convkit._backends.cuda.launch import WARP, Launch, blocks_for, remembered, scalar
from convkit._backends.cuda.plan import View
from convkit._backends.cuda.reduction import EXTREMES, Kind, compared, norm_type
from convkit._backends.specs import AdaptiveSpec, PoolSpec, UnpoolSpec
from convkit.geometry._axis import Axis

INDEX_TYPE = np.dtype(np.int64)


def _axes(spec: PoolSpec | AdaptiveSpec) -> tuple[Axis, ...]:
    if isinstance(spec, PoolSpec):
        return spec.geometry._axes
    # The kernel finds the bins itself. It takes their number from the stride.
    return tuple(
        Axis(n, min(n, ceil_div(n, m) + 1), m, 1, 0, 0, m)
        for n, m in zip(spec.spatial_shape, spec.output_size)
    )


def _pool(kernel: str, spec: PoolSpec | AdaptiveSpec, x: View, **constants: Any) -> Launch:
    axes, adaptive = _axes(spec), isinstance(spec, AdaptiveSpec)
    y = images.result_view(spec, spec.dtype, spec.channels, tuple(a.windows for a in axes))
    lanes = plan.lanes(len(axes))
    sweep, y, x = plan.sweep(y, x, spec.channels_last, lanes)
    # A warp shares a large window if neighbouring threads would otherwise read far apart.
    last = axes[-1]
    apart = last.size // last.windows >= 4 and (spec.channels == 1 or not spec.channels_last)
    taps = _largest_window(spec)
    team = WARP if taps >= WARP and (apart or sweep.total < plan.FEW_RESULTS) else 1
    return Launch(
        kernel,
        (
            sweep,
            plan.steps(x),
            plan.steps(y),
            plan.dense_steps(x.shape[2:]),
            [plan.window_axis(axis) for axis in axes],
            isinstance(spec, PoolSpec) and spec.count_include_pad,
        ),
        blocks=blocks_for(sweep.total, team),
        reach=max(
            x.reach,
            y.reach,
            plan.window_reach(axes),
            *(a.size * a.windows * adaptive for a in axes),
        ),
        RANK=len(axes),
        LANES=lanes,
        TEAM=team,
        ADAPTIVE=adaptive,
        In=x.dtype,
        **constants,
    )


def _largest_window(spec: PoolSpec | AdaptiveSpec) -> int:
    return math.prod(min(axis.kernel, axis.size) for axis in _axes(spec))


@remembered
def _extreme_plan(
    spec: PoolSpec | AdaptiveSpec, x: View, smallest: bool, indices: bool
) -> tuple[Launch, Any]:
    launch = _pool("max_pool", spec, x, SMALLEST=smallest, INDICES=indices, Cell=compared(x.dtype))
    return launch, scalar(extreme_of_none(x.dtype, smallest), x.dtype)


@remembered
def by_window(spec: PoolSpec | AdaptiveSpec, kind: Kind, x: View) -> Callable[[Array, Array], None]:
    """How to fill the result of a plain pool that has no indices."""
    if kind in EXTREMES:
        launch, number = _extreme_plan(spec, x, kind is Kind.SMALLEST, False)
        return lambda x, y: launch(x, y, None, number)
    acc = plan.working_type(spec.dtype)
    if kind is Kind.NORM:
        assert isinstance(spec, PoolSpec)
        real = norm_type(acc, spec.p)
        long = plan.is_long(real, _largest_window(spec))
        launch = _pool("lp_pool", spec, x, Real=real, Out=spec.dtype, LONG=long)
        number = scalar(spec.p, real)
    else:
        real, long = real_dtype(acc), plan.is_long(acc, _largest_window(spec))
        launch = _pool("avg_pool", spec, x, Acc=acc, Real=real, Out=spec.dtype, LONG=long)
        number = scalar((isinstance(spec, PoolSpec) and spec.divisor) or 0, real)
    return lambda x, y: launch(x, y, number)


def find_extremes(
    spec: PoolSpec | AdaptiveSpec, x: Array, values: Array, indices: Array, smallest: bool = False
) -> None:
    """Fill whichever of `values` and `indices` is not None."""
    x, view = images.operand(spec, x)
    launch, of_none = _extreme_plan(spec, view, smallest, indices is not None)
    launch(x, values, indices, of_none)


def extremes(
    spec: PoolSpec | AdaptiveSpec, x: Array, out: Array = None, smallest: bool = False
) -> Array:
    values = empty(spec.shape, spec.dtype, out)
    indices = empty(spec.shape, INDEX_TYPE) if spec.indices else None
    find_extremes(spec, x, values, indices, smallest)
    return (values, indices) if spec.indices else values


adaptive_max_pool = extremes


def adaptive_avg_pool(spec: AdaptiveSpec, x: Array, out: Array = None) -> Array:
    y = empty(spec.shape, spec.dtype, out)
    x, view = images.operand(spec, x)
    by_window(spec, Kind.MEAN, view)(x, y)
    return y


def _planes(spec: UnpoolSpec, array: Array) -> tuple[Array, View]:
    """An image of one batch axis, with its spatial axes as one too."""
    sides = (-1, spec.channels) if spec.channels_last else (spec.channels, -1)
    array = array.reshape((array.shape[0], *sides))
    return array, View.of(array).channels_first(spec.channels_last)


@remembered
def _unpool_plan(spec: UnpoolSpec, y: View, indices: View) -> list[Launch]:
    result = images.result_view(spec, spec.dtype, spec.channels, (math.prod(spec.spatial_shape),))
    views = (y, indices, result)

    def over(kernel: str, shape: Shape) -> Launch:
        sites, total = plan.lattice(spec.channels, shape[2:], spec.channels_last), math.prod(shape)
        return Launch(
            kernel,
            (sites, total, [plan.steps(view) for view in views]),
            blocks=blocks_for(total),
            # Both launches must agree on the width of a claim.
            reach=max(max(view.reach, *map(abs, view.steps)) for view in views),
            In=spec.dtype,
        )

    return [over("unpool.claim", y.shape), over("unpool.fetch", result.shape)]


def max_unpool(spec: UnpoolSpec, y: Array, indices: Array) -> Array:
    if indices.size == 0:
        return zeros(spec.shape, spec.dtype)
    indices = images.one_batch_axis(spec, indices)
    least, most = int(indices.min()), int(indices.max())  # this waits for the stream
    if least < -1 or most >= math.prod(spec.spatial_shape):
        raise spec.index_error(least, most)
    result = empty(spec.shape, spec.dtype)
    y, y_view = _planes(spec, images.one_batch_axis(spec, y))
    indices, indices_view = _planes(spec, resident(indices, INDEX_TYPE))
    claim, fetch = _unpool_plan(spec, y_view, indices_view)
    claims = zeros(spec.shape, claim.unsigned)
    claim(indices, claims)
    fetch(y, claims, result)
    return result
