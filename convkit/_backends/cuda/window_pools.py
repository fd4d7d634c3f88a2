"""The pools of fixed windows, and the choice of their kernels."""

import functools
import math
from collections.abc import Callable
from typing import Any

from convkit._args.basic import Array
from convkit._backends.cuda import footprints, images, lines, plan, pooling, small_pools
from convkit._backends.cuda.device import empty
from convkit._backends.cuda.launch import remembered
from convkit._backends.cuda.plan import View
from convkit._backends.cuda.reduction import Kind, of_pool
from convkit._backends.specs import PoolSpec

# A pass for each axis is quicker than a loop over each window, where this many hold a cell.
_MUCH_OVERLAP = 24


def _overlaps_much(spec: PoolSpec) -> bool:
    """Passes cover the padding too, which the loop skips."""
    axes = spec.geometry._axes
    reads = math.prod(a.windows * min(a.kernel, a.size) for a in axes)
    return reads >= _MUCH_OVERLAP * math.prod(min(a.reach, a.windows * a.kernel) for a in axes)


@remembered
def _plan(spec: PoolSpec, kind: Kind, x: View, alignment: int) -> Callable[[Array, Array], None]:
    """How to fill a result that has cells, and no indices."""
    how, modes = of_pool(spec, kind, x.dtype), spec.modes or ("constant",) * spec.geometry.ndim
    # Each small box has a kernel of its own, which a small call would not repay.
    large = math.prod(spec.shape) >= plan.FEW_RESULTS
    if large and small_pools.suits(spec, how, x.dtype):
        return small_pools.small_pool(spec, how, x, alignment)
    if spec.plain and not (large and _overlaps_much(spec)):
        return pooling.by_window(spec, kind, x)
    if spec.heights is not None:
        heights = View.dense(spec.heights.dtype, spec.heights.shape)
        runs = footprints.runs(spec, how, x, modes, spec.footprint, heights)
        return functools.partial(runs, weights=spec.heights)
    if spec.footprint is not None or kind is Kind.QUANTILE:
        return footprints.runs(spec, how, x, modes, spec.footprint)
    return lines.passes(spec, how, x, modes)


def _pool(kind: Kind) -> Callable[..., Any]:
    def pool(spec: PoolSpec, x: Array, out: Array = None) -> Any:
        if spec.indices:
            return pooling.extremes(spec, x, out, kind is Kind.SMALLEST)
        y = empty(spec.shape, spec.dtype, out)
        if y.size:
            x, view = images.operand(spec, x)
            _plan(spec, kind, view, math.gcd(x.data.ptr, y.data.ptr, plan.VECTOR_BYTES))(x, y)
        return y

    return pool


avg_pool, lp_pool, var_pool = map(_pool, (Kind.MEAN, Kind.NORM, Kind.VARIANCE))
max_pool, min_pool, quantile_pool = map(_pool, (Kind.LARGEST, Kind.SMALLEST, Kind.QUANTILE))
