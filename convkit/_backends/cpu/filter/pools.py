"""The window pools."""

from collections.abc import Callable

from convkit._args.basic import Array
from convkit._backends.cpu.pool import forward
from convkit._backends.operations import AVG_POOL, LP_POOL, MAX_POOL, MIN_POOL, Operation
from convkit._backends.portable.library import NumpyLibrary
from convkit._backends.protocol import run_portable
from convkit._backends.specs import PoolSpec


def _pool(operation: Operation) -> Callable[..., Array]:
    def pool(spec: PoolSpec, x: Array, out: Array = None) -> Array:
        if spec.plain:
            return getattr(forward, operation.name)(spec, x, out)
        return run_portable(NumpyLibrary, operation, spec, x, out=out)

    return pool


avg_pool, lp_pool, max_pool, min_pool = map(_pool, (AVG_POOL, LP_POOL, MAX_POOL, MIN_POOL))
