"""The pools and their adjoints."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from convkit._args.basic import Array
from convkit._args.dtypes import DType, NDArray, accumulator, extreme_of_none
from convkit._backends.portable import bins, cells, windows
from convkit._backends.portable.bins import Bins
from convkit._backends.portable.library import Library
from convkit._backends.portable.members import (
    Footprint,
    Members,
    Pooled,
    box_counts,
    input_bins,
    is_channels_last,
)
from convkit._backends.specs import AdaptiveSpec, MappedSpec, PoolSpec, UnpoolSpec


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


def _raised(
    members: Members, footprint: Footprint, heights: NDArray, neutral: NDArray
) -> Iterator[Array]:
    """The footprint's members, each plus its height."""
    lib, x = members.lib, members.x
    kept = footprint.members(lib, lib.xp.broadcast_to(members.kept, x.shape))
    for (part, chosen), taps, counts in zip(
        footprint.parts(lib, x), footprint.members(lib, x), kept
    ):
        added = cells.along(
            lib, windows.taps_of(heights, part)[chosen], footprint.axis - 1, x.dtype
        )
        yield lib.xp.where(counts, taps + added, lib.constant(neutral, x.dtype))


def max_pool(lib: Library, spec: Pooled, x: Array, smallest: bool = False) -> Array:
    members = Members(lib, spec, x, spec.dtype)
    xp, axes, footprint = lib.xp, members.bins, members.footprint
    neutral = extreme_of_none(members.dtype, smallest)
    if footprint is None:
        x = members.masked(members.x, neutral)
        values, rounds = _tournament(lib, x, axes, members.dtype, smallest)
    else:
        if isinstance(spec, PoolSpec) and spec.heights is not None:
            taps = _raised(members, footprint, spec.heights, neutral)
        else:
            taps = footprint.members(lib, members.masked(members.x, neutral))
        candidates = ((lib.order_key(part, members.dtype), part) for part in taps)
        values = bins.choose(lib, candidates, footprint.axis, smallest)

    empty = [members.size(lib.index) == 0] if footprint or any(0 in b.counts for b in axes) else []
    of_none = extreme_of_none(lib.stored(spec.dtype), smallest)
    values = members.result(values, *members.only_nan(), *((mask, of_none) for mask in empty))
    if isinstance(spec, MappedSpec) or not spec.indices:
        return values
    indices, step = rounds[0], axes[0].size
    for b, winner in zip(axes[1:], rounds[1:]):
        indices = indices if b.size else cells.surround(lib, indices, b.axis, 0, 1)
        indices = xp.take_along_axis(indices, winner, axis=x.ndim + b.axis) + winner * step
        step *= b.size
    if empty:
        indices = xp.where(empty[0], xp.full_like(indices, -1), indices)
    return values, cells.restore_layout(lib, indices, len(axes), spec.channels_last)


def min_pool(lib: Library, spec: PoolSpec, x: Array) -> Array:
    return max_pool(lib, spec, x, smallest=True)


def _given_divisor(spec: Pooled) -> float | None:
    return spec.divisor if isinstance(spec, PoolSpec) else None


def _at_least_one(lib: Library, counts: Array) -> Array:
    return lib.xp.where(counts == 0, lib.xp.ones_like(counts), counts)


def _counted(members: Members) -> Array:
    """How many cells each average counts, or 1 if none."""
    spec, dtype = members.spec, members.x.dtype
    padding = not isinstance(spec, AdaptiveSpec) and spec.count_include_pad
    if not members.skips_nan:
        return _at_least_one(members.lib, members.size(dtype, padding))
    pads = members.size(dtype, True) - members.size(dtype) if padding else 0
    return _at_least_one(members.lib, members.count(dtype) + pads)


def avg_pool(lib: Library, spec: Pooled, x: Array) -> Array:
    xp, members = lib.xp, Members(lib, spec, x, accumulator(spec.dtype))
    source, x = lib.numpy_dtype(x.dtype), members.masked(members.x)
    sums, divisor = members.total(x), _given_divisor(spec) or _counted(members)
    means = sums / divisor
    if spec.dtype.kind in "iu":  # A compiler may multiply by the reciprocal, and so miss a tie.
        halves = xp.round(means * 2) / 2
        means = xp.where(halves * divisor == sums, halves, means)
    large = members.has_modes or (source.kind in "fc" and source.itemsize > 2)
    if large and not lib.is_known_finite(sums):
        # Sums that overflowed are taken again in a larger unit, in which small cells could vanish.
        unit = 2.0 ** math.prod(b.taps for b in members.bins).bit_length()
        again, kept = members.total(x / unit) / divisor * unit, xp.isfinite(sums)
        if members.dtype.kind == "c":  # Scaling spreads an infinite part to the other.
            kept = kept | ~xp.isfinite(again)
        means = xp.where(kept, means, again)
    return members.result(means, *members.only_nan())


def lp_pool(lib: Library, spec: PoolSpec, x: Array) -> Array:
    if spec.plain and lib.numpy_dtype(x.dtype).kind == "c":
        x = lib.xp.abs(x)
    members = Members(lib, spec, x, accumulator(spec.dtype))
    x = lib.xp.abs(members.masked(members.x))
    for stage in members.stages:
        x = bins.total(lib, x, stage) if spec.p == 1 else bins.norm(lib, x, stage, spec.p)
    return members.result(x, *members.only_nan())


def _summable(lib: Library, spec: Pooled, dy: Array, ndim: int) -> Array:
    dy = lib.cast(dy, lib.summing(spec.dtype))
    return cells.channels_first(lib, dy, ndim, is_channels_last(spec))


def _result(lib: Library, spec: Pooled, dx: Array, ndim: int) -> Array:
    return cells.restore_layout(lib, lib.finish(dx, spec.dtype), ndim, is_channels_last(spec))


def max_pool_grad(lib: Library, spec: PoolSpec | MappedSpec, dy: Array, x: Array) -> Array:
    members = Members(lib, spec, x, lib.numpy_dtype(x.dtype))
    axes = members.bins
    _, rounds = _tournament(lib, lib.detach(members.x), axes, members.dtype)
    dx = _summable(lib, spec, dy, len(axes))
    for b, winner in zip(axes[::-1], rounds[::-1]):
        dx = bins.spread(lib, dx, b, winner if math.prod(x.shape) else None)
    return _result(lib, spec, dx, len(axes))


def at_indices(lib: Library, spec: PoolSpec, x: Array, indices: Array) -> Array:
    """The cells of `x` that a pool's `indices` name, or 0 for -1."""
    xp, axis = lib.xp, len(spec.batch) + (not spec.channels_last)
    x, indices = (xp.reshape(a, spec.laid_out((-1,))) for a in (x, indices))
    zero = xp.zeros_like(indices)
    found = xp.take_along_axis(x, xp.maximum(indices, zero), axis=axis)
    return xp.reshape(xp.where(indices < zero, xp.zeros_like(found), found), spec.shape)


def max_pool_tangent(lib: Library, spec: PoolSpec, dx: Array, x: Array) -> Array:
    pool = replace(spec, dtype=lib.numpy_dtype(x.dtype), indices=True)
    indices = max_pool(lib, pool, lib.detach(x))[1]
    return at_indices(lib, spec, lib.finish(dx, spec.dtype), indices)


def avg_pool_grad(lib: Library, spec: PoolSpec | MappedSpec, dy: Array) -> Array:
    axes = input_bins(spec)
    dx = _summable(lib, spec, dy, len(axes))
    counts = box_counts(lib, spec, spec.count_include_pad, dx.dtype)
    dx = dx / (_given_divisor(spec) or _at_least_one(lib, counts))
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
