"""`col2im` and the gradients of the pools, with kernels/adjoint.cu."""

import enum
import math
from typing import Any, NamedTuple

import numpy as np

from convkit._args.basic import Array, Shape, ceil_div
from convkit._args.dtypes import DType, NDArray, real_dtype
from convkit._backends.cuda import images, plan
from convkit._backends.cuda.device import dense, empty
from convkit._backends.cuda.gather import aligned, column_parts
from convkit._backends.cuda.launch import Launch, blocks_for, remembered, scalar
from convkit._backends.cuda.plan import View
from convkit._backends.cuda.pooling import INDEX_TYPE, find_extremes
from convkit._backends.specs import Col2imSpec, PoolSpec, WindowSpec
from convkit.geometry._axis import Axis

_FLOAT64 = np.dtype(np.float64)
_MANY_PLANES = 16  # they leave few lanes idle


class _Kind(enum.IntEnum):
    TOTAL = 0
    MEAN = 1
    MAX_GRADIENT = 2
    AVERAGE_GRADIENT = 3


class _Adjoint(NamedTuple):
    launch: Launch
    fill: NDArray
    divisor: NDArray

    def __call__(self, columns: Array, extra: Array, image: Array) -> Array:
        self.launch(columns, extra, image, self.fill, self.divisor)
        return image


def _most_terms(axis: Axis, mode: str) -> int:
    """A bound on the taps that read one cell."""
    taps = min(axis.kernel, axis.windows, ceil_div(axis.span, axis.stride))
    if mode == "constant":
        return taps
    pads = max(axis.low, 0) + max(axis.high, 0)
    return taps * (1 + pads if mode == "edge" else 3 + 2 * pads // max(len(axis.kept), 1))


def _adjoint(
    spec: WindowSpec,
    kind: _Kind,
    columns: View,
    *,
    axes: tuple[Axis, ...] = (),
    tap_steps: Shape = (),
    mode: str = "constant",
    fill: Any = None,
    accumulate: bool = False,
) -> _Adjoint:
    """`columns` is (batch, channels, *windows), and `tap_steps` lead to its other taps."""
    axes = tuple(map(plan.tamed, axes or spec.geometry._axes))
    spatial, kernel = spec.geometry.spatial_shape, tuple(axis.kernel for axis in axes)
    tap_steps = tap_steps or (0,) * len(axes)
    image = images.result_view(spec, spec.dtype, spec.channels, spatial)
    readers = []
    for axis, *steps in zip(axes, tap_steps, plan.dense_steps(kernel), plan.dense_steps(spatial)):
        common = math.gcd(axis.stride, axis.dilation)
        gaps = (axis.dilation // common, axis.stride // common)
        readers.append((plan.window_axis(axis, mode), gaps, steps))

    acc = plan.working_type(spec.dtype)
    if kind is _Kind.MEAN:  # weights that the check found not to cancel must not cancel here
        acc = np.promote_types(acc, _FLOAT64)
    long = plan.is_long(acc, math.prod(_most_terms(axis, mode) for axis in axes))
    planes = spec.channels * (1 if spec.channels_last else math.prod(spec.batch))
    light = kind is _Kind.TOTAL and acc.itemsize == 4 and not long and planes >= _MANY_PLANES
    lanes = plan.lanes(len(axes), light)
    sweep, image, columns = plan.sweep(image, columns, spec.channels_last, lanes)
    pool = spec if isinstance(spec, PoolSpec) else None
    taps_reach = sum(abs(step) * (k - 1) for step, k in zip(tap_steps, kernel))
    launch = Launch(
        "adjoint",
        (
            sweep,
            plan.steps(columns),
            plan.steps(image),
            readers,
            accumulate,
            pool is not None and pool.count_include_pad,
        ),
        blocks=blocks_for(sweep.total),
        reach=max(columns.reach + taps_reach, image.reach, plan.window_reach(axes)),
        RANK=len(axes),
        LANES=lanes,
        KIND=kind,
        MODE=plan.mode_number(mode),
        LONG=long,
        In=columns.dtype,
        Acc=acc,
        Real=real_dtype(acc),
        Out=spec.dtype,
    )
    return _Adjoint(
        launch,
        scalar(0 if fill is None else fill, spec.dtype),
        scalar((pool and pool.divisor) or 0, real_dtype(acc)),
    )


@remembered
def _col2im_plan(spec: Col2imSpec, cols: View) -> _Adjoint:
    g = spec.geometry
    channel, taps, windows = column_parts(cols.steps[1:], spec.order, g.ndim)
    shape = (cols.shape[0], spec.channels, *g.output_shape)
    return _adjoint(
        spec,
        _Kind.MEAN if spec.mean else _Kind.TOTAL,
        View(cols.dtype, shape, (cols.steps[0], *channel, *windows)),
        tap_steps=taps,
        mode=spec.mode,
        fill=spec.fill,
        accumulate=spec.accumulate,
    )


def col2im(spec: Col2imSpec, cols: Array, weights: Array, out: Array = None) -> Array:
    out = empty(spec.shape, spec.dtype, out)
    cols = images.one_batch_axis(spec, cols)
    if weights is not None:
        weights = dense(aligned(weights), _FLOAT64)
    return _col2im_plan(spec, View.of(cols))(cols, weights, out)


@remembered
def _unpad_plan(spec: WindowSpec, padded: View, mode: str) -> _Adjoint:
    axes = tuple(Axis(a.size, 1, 1, 1, a.low, a.high, a.padded) for a in spec.geometry._axes)
    return _adjoint(spec, _Kind.TOTAL, padded, axes=axes, mode=mode)


def unpad(spec: WindowSpec, padded: Array, view: View, mode: str, out: Array) -> None:
    """The adjoint of padding: add each cell of `padded` to the cell of `out` that it copies."""
    _unpad_plan(spec, view, mode)(padded, None, out)


@remembered
def _max_gradient_plan(spec: PoolSpec, dtype: DType) -> _Adjoint:
    dy = images.result_view(spec, dtype, spec.channels, spec.geometry.output_shape)
    return _adjoint(spec, _Kind.MAX_GRADIENT, dy)


def max_pool_grad(spec: PoolSpec, dy: Array, x: Array) -> Array:
    result, winners = empty(spec.shape, spec.dtype), empty(dy.shape, INDEX_TYPE)
    find_extremes(spec, x, None, winners)
    dy = aligned(dy)
    return _max_gradient_plan(spec, dy.dtype)(dense(dy, dy.dtype), winners, result)


@remembered
def _average_gradient_plan(spec: PoolSpec, dy: View) -> _Adjoint:
    return _adjoint(spec, _Kind.AVERAGE_GRADIENT, dy)


def avg_pool_grad(spec: PoolSpec, dy: Array) -> Array:
    result = empty(spec.shape, spec.dtype)
    dy, view = images.operand(spec, dy)
    return _average_gradient_plan(spec, view)(dy, None, result)
