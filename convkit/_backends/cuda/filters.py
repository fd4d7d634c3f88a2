"""`correlate` and the window pools: on a kernel if one has all the call's options."""

from collections.abc import Callable

from convkit._args.basic import Array
from convkit._backends.cuda import pooling
from convkit._backends.cuda.convolution import conv
from convkit._backends.cuda.library import CupyLibrary
from convkit._backends.operations import AVG_POOL, CORRELATE, LP_POOL, MAX_POOL, MIN_POOL, Operation
from convkit._backends.protocol import run_portable
from convkit._backends.specs import FilterSpec, PoolSpec


def correlate(spec: FilterSpec, x: Array, w: Array, out: Array = None) -> Array:
    if layer := spec.as_conv():
        return conv(layer, x, w[None, None], None, None, None, out)
    return run_portable(CupyLibrary, CORRELATE, spec, x, w, out=out)


def _pool(operation: Operation) -> Callable[..., Array]:
    on_kernel = getattr(pooling, operation.function)

    def pool(spec: PoolSpec, x: Array, out: Array = None) -> Array:
        if spec.plain:
            return on_kernel(spec, x, out)
        return run_portable(CupyLibrary, operation, spec, x, out=out)

    return pool


avg_pool, lp_pool, max_pool, min_pool = map(_pool, (AVG_POOL, LP_POOL, MAX_POOL, MIN_POOL))
