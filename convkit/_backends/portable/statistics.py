"""`var_pool` and `quantile_pool`."""

import math
from collections.abc import Iterator

import numpy as np

from convkit._args.basic import Array
from convkit._args.dtypes import NDArray, extreme_of_none
from convkit._backends.portable import bins, cells
from convkit._backends.portable.bins import Bins, Stage
from convkit._backends.portable.library import Library
from convkit._backends.portable.members import NAN, Members
from convkit._backends.specs import PoolSpec

_LOWEST = np.array(-np.inf)
# Of some cells: their count, the largest, their mean less the largest, and their variance.
_Moments = tuple[Array, Array, Array, Array]


def _joined(lib: Library, moments: _Moments, stage: Stage) -> _Moments:
    """The moments of each of the stage's windows, from those of its members.

    Distances are taken from a cell of the window itself, so equal cells give exactly 0, and
    neither a large mean nor a cell outside the window costs any precision.
    """
    xp, axis = lib.xp, stage.axis
    counts, tops, means, variances = moments
    count, top = bins.total(lib, counts, stage), bins.largest(lib, tops, stage, _LOWEST)
    whole = xp.expand_dims(xp.maximum(count, xp.ones_like(count)), axis=axis - 1)

    def shares_and_means() -> Iterator[tuple[Array, Array]]:
        for n, own_top, mean in zip(*(stage.members(lib, a) for a in (counts, tops, means))):
            yield n / whole, xp.where(n > 0, own_top - top, xp.zeros_like(n)) + mean

    mean = cells.sum_all(bins.sum_taps(lib, share * m, axis) for share, m in shares_and_means())
    centre = xp.expand_dims(mean, axis=axis - 1)
    variance = cells.sum_all(
        bins.sum_taps(lib, share * (m - centre) * (m - centre) + share * own, axis)
        for (share, m), own in zip(shares_and_means(), stage.members(lib, variances))
    )
    return count, xp.squeeze(top, axis=axis - 1), mean, variance


def _variance(members: Members, x: Array) -> tuple[Array, Array]:
    """The count and the variance of each window of a real `x`."""
    lib = members.lib
    x = members.masked(x) / 2  # No difference of halves overflows.
    top, ones = lib.detach(x), members.masked(lib.xp.ones_like(x))
    # x - top is zero, but carries the gradient, and makes NaN of an infinity.
    moments = (ones, members.masked(top, _LOWEST), x - top, lib.xp.zeros_like(x))
    for stage in members.stages:
        moments = _joined(lib, moments, stage)
    return moments[0], moments[3] * 4


def var_pool(lib: Library, spec: PoolSpec, x: Array) -> Array:
    xp, members = lib.xp, Members(lib, spec, x, spec.dtype)
    if members.dtype.kind == "c":
        count, variance = _variance(members, xp.real(members.x))
        variance = variance + _variance(members, xp.imag(members.x))[1]
    else:
        count, variance = _variance(members, members.x)
    few = count <= float(math.floor(spec.ddof))
    if spec.ddof:
        variance = variance * (count / xp.where(few, xp.ones_like(count), count - spec.ddof))
    return members.result(variance, (few, NAN))


def _ranked(
    lib: Library, x: Array, rank: Array, axes: list[Bins], highest: NDArray, chosen: NDArray | None
) -> Array:
    """The cell of each `rank`, from one copy of all the windows. `highest` fills short ones."""
    xp, ndim, tables = lib.xp, len(axes), [b.table() for b in axes]
    for b, table in zip(axes, tables):  # Cut every axis first, so that no copy outgrows the last.
        first = int(table.min(where=table >= 0, initial=b.size))
        x = cells.cut(x, b.axis, first, max(int(table.max()) + 1 - first, 0))
        table[table >= 0] -= first
    for axis, table in enumerate(tables[::-1], -ndim):
        x = cells.gather(lib, x, axis, table.T, highest)
    # From (planes, windows, taps, windows, taps, ...) to (planes, *windows, taps).
    x = xp.permute_dims(x, (0, *range(1, x.ndim, 2), *range(2, x.ndim, 2)))
    x = xp.reshape(x, (*rank.shape, math.prod(map(len, tables))))
    if chosen is not None:
        x = cells.gather(lib, x, -1, np.flatnonzero(chosen))
    x = lib.sort(x, highest.dtype)
    return xp.take_along_axis(x, rank[..., None], axis=x.ndim - 1)[..., 0]


def _in_slabs(members: Members, x: Array, rank: Array, highest: NDArray) -> Array:
    """`_ranked` for (planes, *spatial), halving the windows until their copy is small."""
    lib, chosen = members.lib, members.footprint.chosen if members.footprint else None
    taps = math.prod(b.taps for b in members.bins)
    most = max(1, cells.taps_per_subkernel(math.prod(rank.shape), taps, lib.traces))

    def halved(x: Array, rank: Array, axes: list[Bins]) -> Array:
        if math.prod(rank.shape) <= most:
            return _ranked(lib, x, rank, axes, highest, chosen)
        axis = next(axis for axis in range(-rank.ndim, 0) if rank.shape[axis] > 1)
        n, halves = rank.shape[axis], []
        for start, count in ((0, n // 2), (n // 2, n - n // 2)):
            planes = cells.cut(x, axis, start, count) if axis == -rank.ndim else x
            part = [b.part(start, count) if b.axis == axis else b for b in axes]
            halves.append(halved(planes, cells.cut(rank, axis, start, count), part))
        return lib.xp.concat(halves, axis=axis)

    return halved(x, rank, members.bins)


def quantile_pool(lib: Library, spec: PoolSpec, x: Array) -> Array:
    xp, members = lib.xp, Members(lib, spec, x, spec.dtype)
    highest, ndim = extreme_of_none(members.dtype, smallest=True), len(members.bins)
    count, x = members.count(lib.index), members.masked(members.x, highest)
    undefined = count == 0
    if members.dtype.kind == "f" and not spec.skip_nan:
        nans = xp.isnan(x)
        undefined = undefined | (members.total(lib.cast(nans, lib.index)) > 0)
        x = xp.where(nans, lib.constant(highest, x.dtype), x)

    # The rank for every count, in float64 whatever the library has.
    n = np.arange(math.prod(b.taps for b in members.bins) + 1)
    ranks = np.minimum(np.floor(spec.q * n).astype(np.int64), np.maximum(n - 1, 0))
    rank = xp.take(lib.constant(ranks, lib.index), xp.reshape(count, (math.prod(count.shape),)))
    batch, output = x.shape[:-ndim], spec.geometry.output_shape
    rank = xp.broadcast_to(xp.reshape(rank, count.shape), (*batch, *output))
    x, rank = (xp.reshape(a, (math.prod(batch), *a.shape[-ndim:])) for a in (x, rank))
    y = xp.reshape(_in_slabs(members, x, rank, highest), (*batch, *output))
    return members.result(y, (undefined, NAN))
