"""The pools and their adjoints."""

import math
from collections.abc import Sequence

import numpy as np

from convkit._args.basic import Array
from convkit._args.dtypes import DType, NDArray, extreme_of_none
from convkit._backends.portable import bins, cells
from convkit._backends.portable.bins import Bins
from convkit._backends.portable.library import Library
from convkit._backends.specs import AdaptiveSpec, MappedSpec, PoolSpec, UnpoolSpec

Pooled = PoolSpec | AdaptiveSpec | MappedSpec


def _bins(spec: Pooled) -> list[Bins]:
    """The bins of every spatial axis, last axis first."""
    if isinstance(spec, PoolSpec):
        return [bins.window_bins(a, -1 - i) for i, a in enumerate(spec.geometry._axes[::-1])]
    if isinstance(spec, MappedSpec):
        return [bins.mapped_bins(a, -1 - i) for i, a in enumerate(spec.geometry.axes[::-1])]
    sizes = zip(spec.spatial_shape[::-1], spec.output_size[::-1])
    return [bins.adaptive_bins(n, m, -1 - i) for i, (n, m) in enumerate(sizes)]


def _channels_last(spec: Pooled) -> bool:
    return not isinstance(spec, MappedSpec) and spec.channels_last


def _comparable(lib: Library, x: Array, dtype: DType) -> Array:
    """`x`, which holds `dtype`, in a type that the library can compare."""
    return lib.cast(x, lib.working(np.dtype(np.int8) if dtype.kind == "b" else dtype))


def _tournament(
    lib: Library, x: Array, axes: Sequence[Bins], dtype: DType, smallest: bool = False
) -> tuple[Array, list[Array]]:
    """Each bin's extreme, and the winners of every round. Empty bins hold any value."""
    rounds = []
    for b in axes:
        x = x if b.size else cells.surround(lib, x, b.axis, 0, 1)
        rounds.append(bins.winners(lib, x, b, dtype, smallest))
        x = lib.xp.take_along_axis(x, rounds[-1], axis=x.ndim + b.axis)
    return x, rounds


def max_pool(lib: Library, spec: Pooled, x: Array, smallest: bool = False) -> Array:
    xp, axes = lib.xp, _bins(spec)
    x = cells.channels_first(lib, _comparable(lib, x, spec.dtype), len(axes), _channels_last(spec))
    values, rounds = _tournament(lib, x, axes, spec.dtype, smallest)

    def finished(result: Array, empty: NDArray, dtype: DType) -> Array:
        for b in axes:
            if not b.counts.all():
                filled = cells.along(lib, b.counts > 0, b.axis, lib.dtype(np.dtype(bool)))
                result = xp.where(filled, result, lib.constant(empty, result.dtype))
        return cells.restore_layout(lib, lib.finish(result, dtype), len(axes), _channels_last(spec))

    values = finished(values, extreme_of_none(spec.dtype, smallest), spec.dtype)
    if isinstance(spec, MappedSpec) or not spec.indices:
        return values
    indices, step = rounds[0], axes[0].size
    for b, winner in zip(axes[1:], rounds[1:]):
        indices = indices if b.size else cells.surround(lib, indices, b.axis, 0, 1)
        indices = xp.take_along_axis(indices, winner, axis=x.ndim + b.axis) + winner * step
        step *= b.size
    return values, finished(indices, np.array(-1), np.dtype(np.int64))


def min_pool(lib: Library, spec: PoolSpec, x: Array) -> Array:
    return max_pool(lib, spec, x, smallest=True)


def _divided(lib: Library, spec: Pooled, y: Array, axes: Sequence[Bins]) -> Array:
    """`y` over what each average divides by."""
    counts = [b.counts for b in axes]
    if isinstance(spec, PoolSpec):
        if spec.divisor is not None:
            return y / spec.divisor
        counts = [a.window_counts(spec.count_include_pad) for a in spec.geometry._axes[::-1]]
    elif isinstance(spec, MappedSpec):
        counts = [a.counts(spec.count_include_pad) for a in spec.geometry.axes[::-1]]
    return y / math.prod(
        cells.along(lib, np.maximum(count, 1), b.axis, y.dtype) for count, b in zip(counts, axes)
    )


def _summable(lib: Library, spec: Pooled, x: Array, ndim: int) -> Array:
    return cells.channels_first(
        lib, lib.cast(x, lib.summing(spec.dtype)), ndim, _channels_last(spec)
    )


def _result(lib: Library, spec: Pooled, y: Array, ndim: int) -> Array:
    return cells.restore_layout(lib, lib.finish(y, spec.dtype), ndim, _channels_last(spec))


def avg_pool(lib: Library, spec: Pooled, x: Array) -> Array:
    axes = _bins(spec)
    x = _summable(lib, spec, x, len(axes))
    for b in axes[::-1]:
        x = bins.total(lib, x, b)
    return _result(lib, spec, _divided(lib, spec, x, axes), len(axes))


def lp_pool(lib: Library, spec: PoolSpec, x: Array) -> Array:
    axes = _bins(spec)
    if lib.numpy_dtype(x.dtype).kind == "c":
        x = lib.xp.abs(x)
    x = lib.xp.abs(_summable(lib, spec, x, len(axes)))
    for b in axes[::-1]:
        x = bins.total(lib, x, b) if spec.p == 1 else bins.norm(lib, x, b, spec.p)
    return _result(lib, spec, x, len(axes))


def max_pool_grad(lib: Library, spec: PoolSpec | MappedSpec, dy: Array, x: Array) -> Array:
    axes, x_type = _bins(spec), lib.numpy_dtype(x.dtype)
    x = cells.channels_first(lib, _comparable(lib, x, x_type), len(axes), _channels_last(spec))
    _, rounds = _tournament(lib, lib.detach(x), axes, x_type)
    dx = _summable(lib, spec, dy, len(axes))
    for b, winner in zip(axes[::-1], rounds[::-1]):
        dx = bins.spread(lib, dx, b, winner if math.prod(x.shape) else None)
    dx = _result(lib, spec, dx, len(axes))
    # x has no say in the result's type, even if that is one which NumPy lacks.
    return lib.cast(dx, dy.dtype) if spec.dtype.kind == "f" else dx


def avg_pool_grad(lib: Library, spec: PoolSpec | MappedSpec, dy: Array) -> Array:
    axes = _bins(spec)
    dx = _divided(lib, spec, _summable(lib, spec, dy, len(axes)), axes)
    for b in axes:
        dx = bins.spread(lib, dx, b)
    return _result(lib, spec, dx, len(axes))


def check_indices(lib: Library, spec: UnpoolSpec, indices: Array) -> None:
    """Refuse indices outside the plane, if their values can be read."""
    if 0 in spec.pooled_shape:
        return
    xp, signed = lib.xp, lib.cast(indices, lib.index)
    if not lib.is_concrete(low := xp.min(signed)):
        return
    low, high = int(low), int(xp.max(signed))
    if low < 0 and lib.numpy_dtype(indices.dtype).kind == "u":
        raise spec.index_error(0, low % 2 ** xp.iinfo(lib.index).bits)
    if low < -1 or high >= math.prod(spec.spatial_shape):
        raise spec.index_error(low, high)


def max_unpool(lib: Library, spec: UnpoolSpec, y: Array, indices: Array) -> Array:
    """Traced indices cannot be checked; those outside the plane are skipped."""
    xp, ndim = lib.xp, len(spec.spatial_shape)
    planes, size = math.prod(spec.batch) * spec.channels, math.prod(spec.spatial_shape)
    count = math.prod(spec.pooled_shape)
    if not count * size:
        return lib.zeros(spec.shape, lib.dtype(spec.dtype))

    def flat(a: Array) -> Array:
        a = cells.channels_first(lib, a, ndim, spec.channels_last)
        return xp.reshape(a, (planes, count // planes))

    indices, y = flat(lib.cast(indices, lib.index)), flat(lib.cast(y, lib.working(spec.dtype)))
    targets = xp.arange(planes * size, dtype=lib.index, device=lib.device)
    keys = indices + xp.reshape(targets[::size], (planes, 1))
    keys = xp.where((indices >= 0) & (indices < size), keys, xp.full_like(keys, -1))
    # Each cell looks up the last of the values that name it; a stable sort keeps their order.
    keys = xp.reshape(keys, (count,))
    order = xp.argsort(keys, stable=True)
    keys = xp.take(keys, order)
    targets = targets + xp.zeros_like(keys[:1])  # torch.vmap warns unless it maps both arrays.
    last = xp.searchsorted(keys, targets, side="right") - 1
    last = xp.maximum(last, xp.zeros_like(last))
    values = lib.take(xp.reshape(y, (count,)), xp.take(order, last), 0)
    image = xp.where(xp.take(keys, last) == targets, values, lib.zeros((), y.dtype))
    image = xp.reshape(image, (*spec.batch, spec.channels, *spec.spatial_shape))
    return cells.restore_layout(lib, lib.finish(image, spec.dtype), ndim, spec.channels_last)
