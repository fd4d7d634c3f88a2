"""`max_pool_tangent`, which forward mode and second derivatives ask of a maximum."""

from dataclasses import replace

import numpy as np

from convkit._args.dtypes import NDArray, numeric
from convkit._backends.cpu.memory import empty
from convkit._backends.cpu.pool.forward import max_pool
from convkit._backends.portable.library import NumpyLibrary
from convkit._backends.portable.pooling import at_indices
from convkit._backends.specs import PoolSpec


def max_pool_tangent(
    spec: PoolSpec, dx: NDArray, x: NDArray, out: NDArray | None = None
) -> NDArray:
    pool = spec.plans.get(x.dtype) or spec.plans.put(
        x.dtype, replace(spec, dtype=numeric(x.dtype, "x"), indices=True)
    )
    dy = empty(spec.shape, spec.dtype) if out is None else out
    with np.errstate(over="ignore"):
        dy[...] = at_indices(NumpyLibrary(), spec, dx, max_pool(pool, x)[1])
    return dy
