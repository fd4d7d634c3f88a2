"""The window pools: which code serves a call, and what is done when a program stops.

The kernels of `pool` skip the windows that a stride skips, and keep indices. The programs here
cost the same at any size, and have every option. The portable code takes what is too rare for
either: windows that span mostly padding or gaps, and most options on complex numbers.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from convkit._args.basic import Array, Shape
from convkit._args.dtypes import DType, NDArray, accumulator
from convkit._backends.cpu import machine
from convkit._backends.cpu.bfloat16 import on_copies
from convkit._backends.cpu.filter import reductions
from convkit._backends.cpu.filter.axes import FilterAxis, few_axes, is_sparse, lay_out
from convkit._backends.cpu.filter.quantiles import plan_quantile, rank_of
from convkit._backends.cpu.filter.sharing import shared_plan
from convkit._backends.cpu.memory import dense_steps, empty
from convkit._backends.cpu.numbers import Order, order_of
from convkit._backends.cpu.pool import forward
from convkit._backends.operations import (
    AVG_POOL,
    LP_POOL,
    MAX_POOL,
    MIN_POOL,
    QUANTILE_POOL,
    VAR_POOL,
    Operation,
)
from convkit._backends.portable.library import NumpyLibrary
from convkit._backends.protocol import run_portable
from convkit._backends.specs import PoolSpec
from convkit._config import chosen_threads
from convkit._ext.core.cache import Cached
from convkit._ext.filter.program import Program
from convkit.geometry import Geometry

# Runs a pool of x into y, and says whether it could.
_Runner = Callable[[NDArray, NDArray], bool]
# The kernels of `pool` keep a plain call unless each cell lies in more windows than this, added
# over the axes; or, for cells of 8 or 16 bits, unless they skip no window.
_MOST_OVERLAP = 14
_REGISTER_TAPS = (9, 11, 13)  # the larger windows of _ext/kernels/pool_planes.c
_SMALL_SIDE = 128
_MOST_SLIDING = 4  # axes; on more, a box that fits is mostly halo
_LEAST_RESULTS = 1 << 12  # fewer do not repay the writing of a program


def _suits_programs(operation: Operation, spec: PoolSpec, x: NDArray) -> bool:
    forced, axes = machine.current.method, spec.geometry._axes
    if not spec.plain or forced == "programs":
        return not spec.indices
    many_axes = sum(a.kernel > 1 for a in axes) > _MOST_SLIDING
    if forced or spec.indices or many_axes or math.prod(spec.shape) < _LEAST_RESULTS:
        return False
    if operation.exact and x.itemsize <= 2 and x.dtype.kind in "biu":
        return sum(a.stride for a in axes) == len(axes) or _overlap(spec) > _MOST_OVERLAP
    if operation is MAX_POOL and _fits_registers(spec, x):
        return False
    return _overlap(spec) > _MOST_OVERLAP * (1 if operation.exact else 2)


def _fits_registers(spec: PoolSpec, x: NDArray) -> bool:
    """Whether the kernels take this maximum in one pass, and the planes are small."""
    axes = spec.geometry._axes
    square = len(axes) == 2 and axes[0].kernel == axes[1].kernel in _REGISTER_TAPS
    small = all(a.stride == a.dilation == 1 and a.size <= _SMALL_SIDE for a in axes)
    return square and small and x.dtype == np.float32 and not spec.channels_last


def _overlap(spec: PoolSpec) -> float:
    axes = spec.geometry._axes
    skipped = math.prod(a.stride for a in axes)
    return sum(min(a.kernel / a.stride, a.windows) for a in axes) / math.sqrt(skipped)


def _running(program: Program) -> _Runner:
    return lambda x, y: program.run(x, y, chosen_threads.get())


def _mean(spec: PoolSpec, axes: list[FilterAxis], x: NDArray, fill: NDArray) -> _Runner:
    def part(cells: NDArray, result: NDArray, value: NDArray) -> _Runner:
        plan = functools.partial(reductions.plan_mean, spec, axes, cells.dtype, result.dtype, value)
        usual, wide = _running(plan(wide=False)), functools.cache(lambda: _running(plan(wide=True)))
        return lambda x, y: usual(x, y) or wide()(x, y)

    result = np.empty(0, spec.dtype)
    if x.dtype.kind != "c":
        return part(x, result, fill)
    real, imaginary = (part(x.real, result.real, value) for value in (fill.real, fill.imag))
    return lambda x, y: real(x.real, y.real) and imaginary(x.imag, y.imag)


def _quantile(spec: PoolSpec, axes: list[FilterAxis], x: NDArray, order: Order) -> _Runner:
    parts = [
        (sum(a.y_step * own.start for a, own in zip(axes, part.windows)), part.programs)
        for part in plan_quantile(spec, axes, x.dtype, order)
    ]

    def run(x: NDArray, y: NDArray) -> bool:
        cells, threads = y.reshape(-1), chosen_threads.get()
        return all(
            any(program.run(x, cells[offset // y.itemsize :], threads) for program in programs)
            for offset, programs in parts
        )

    return run


def _folded(operation: Operation, spec: PoolSpec, axes: list[FilterAxis]) -> list[FilterAxis]:
    """An extreme takes any fold, and a box's mean weighs the taps that are left. A variance or a
    quantile can only drop an axis of one cell, which repeats all its cells alike."""
    folded = [axis.folded() for axis in axes]
    if operation in (MAX_POOL, MIN_POOL):
        return folded if spec.heights is None else axes
    if spec.footprint is not None or operation is LP_POOL or spec.divisor or spec.ddof:
        return axes
    if operation is AVG_POOL:
        return folded
    folded = [fold if fold.taps == 1 else axis for axis, fold in zip(axes, folded)]
    if operation is VAR_POOL:
        return folded
    many, few = (reductions.cell_count(spec, each) for each in (axes, folded))
    same = rank_of(spec.q, many) // (many // few) == rank_of(spec.q, few)
    return folded if same and not (spec.skip_nan or reductions.has_gaps(axes)) else axes


def _plan(operation: Operation, spec: PoolSpec, x: NDArray) -> _Runner | None:
    """None if no program serves the call."""
    if not x.size or 0 in spec.shape or not _suits_programs(operation, spec, x):
        return None
    x = few_axes(x)
    if spec.count_include_pad and spec.skip_nan:  # Padding would count, and yet be no number.
        return None
    modes = ("constant",) * spec.geometry.ndim if spec.count_include_pad else spec.modes
    axes = lay_out(spec, modes, x.strides, dense_steps(spec.shape, spec.dtype.itemsize))
    axes = _folded(operation, spec, axes)
    if is_sparse(axes) or not reductions.cell_count(spec, axes):
        return None
    fill = np.zeros((), accumulator(spec.dtype)) if spec.fill is None else spec.fill
    fill = fill if spec.modes and "constant" in spec.modes else np.zeros_like(fill)
    if "c" in (x.dtype.kind, spec.dtype.kind):
        by_parts = operation is AVG_POOL and x.dtype.kind == "c" and not spec.skip_nan
        return _mean(spec, axes, x, fill) if by_parts else None
    if operation is AVG_POOL:
        return _mean(spec, axes, x, fill)
    if operation is VAR_POOL:
        return _running(reductions.plan_variance(spec, axes, x.dtype, fill))
    if operation is LP_POOL:  # A root multiplies the rounding of a sum by 1 / p.
        return (
            _running(reductions.plan_norm(spec, axes, x.dtype, fill)) if spec.p >= 1 / 16 else None
        )
    order = order_of(x.dtype, spec.dtype if spec.fill is None else spec.fill.dtype, spec.dtype)
    if order is None or (spec.heights is not None and spec.skip_nan):
        return None
    if operation is QUANTILE_POOL:
        return _quantile(spec, axes, x, order)
    if order.cells.kind == "i" and spec.dtype == np.uint64 and reductions.has_gaps(axes):
        return None  # The minimum of no cells is more than they can hold.
    return _running(reductions.plan_extreme(spec, axes, x.dtype, order, operation is MIN_POOL))


def window_maxima(cells: NDArray, footprint: NDArray) -> NDArray:
    """Of a C-contiguous array of floats, under a footprint on its last axes. On one thread."""
    spec, program = _maxima(cells.shape, cells.dtype, footprint.shape, footprint.tobytes())
    largest = np.empty(spec.shape, cells.dtype)
    program.run(cells, largest, 1)
    return largest.reshape(spec.final_shape)


@Cached
def _maxima(shape: Shape, dtype: DType, size: Shape, taps: bytes) -> tuple[PoolSpec, Program]:
    batch, g = shape[: -len(size)], Geometry(shape[-len(size) :], size)
    footprint = np.frombuffer(taps, bool).reshape(size)
    spec = PoolSpec(
        shape=(*batch, 1, *g.output_shape),
        final_shape=(*batch, *g.output_shape),
        dtype=dtype,
        image_shape=(*batch, 1, *g.spatial_shape),
        batch=batch,
        channels=1,
        channels_last=False,
        geometry=g,
        footprint=None if footprint.all() else footprint,
    )
    steps = (dense_steps(lengths, dtype.itemsize) for lengths in (spec.image_shape, spec.shape))
    axes = lay_out(spec, None, *steps)
    return spec, reductions.plan_extreme(spec, axes, dtype, Order(dtype, dtype, False), False)


def _pool(operation: Operation) -> Callable[..., Array]:
    plain = getattr(forward, operation.name, None)
    portable = functools.partial(run_portable, NumpyLibrary, operation)

    def pool(spec: PoolSpec, x: NDArray, out: NDArray | None = None) -> Array:
        found = shared_plan(
            spec, (operation, x.strides, x.dtype), lambda: _plan(operation, spec, x)
        )
        if found:
            y = empty(spec.shape, spec.dtype) if out is None else out
            if found(few_axes(x), y):
                return y
        if spec.plain and plain:
            return plain(spec, x, out)
        return on_copies(portable, spec, x, out=out)

    return pool


avg_pool, lp_pool, max_pool, min_pool, quantile_pool, var_pool = map(
    _pool, (AVG_POOL, LP_POOL, MAX_POOL, MIN_POOL, QUANTILE_POOL, VAR_POOL)
)
