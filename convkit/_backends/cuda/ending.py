"""`add` and the activation, as one kernel after the sums of a layer."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from convkit._args.activation import activated_dtype
from convkit._args.basic import Array
from convkit._args.dtypes import NDArray
from convkit._backends.cuda.device import dense, empty
from convkit._backends.cuda.gather import aligned
from convkit._backends.cuda.launch import Launch, blocks_for, remembered, scalar
from convkit._backends.specs import ConvSpec

_KINDS = (None, "clip", "gelu", "silu")  # as in kernels/ending.cu


class _Ending(NamedTuple):
    launch: Launch
    low: NDArray
    high: NDArray


@remembered
def _plan(spec: ConvSpec, cells: int) -> _Ending:
    kind, low, high = spec.activation or (None, None, None)
    dtype = activated_dtype(spec.dtype)
    launch = Launch(
        "ending",
        (cells,),
        blocks=blocks_for(cells),
        reach=cells,
        KIND=_KINDS.index(kind),
        LOW=low is not None,
        HIGH=high is not None,
        Acc=dtype,
        Out=spec.dtype,
    )
    return _Ending(launch, *(scalar(np.array(bound or 0, dtype), dtype) for bound in (low, high)))


def ended(
    spec: ConvSpec, convolve: Callable[[ConvSpec, Array], Array], add: Array, out: Array
) -> Array:
    """The result of a layer. `convolve(spec, out)` serves one without `add` and activation."""
    out, bare = empty(spec.shape, spec.dtype, out), spec.bare()
    if out.size:
        sums = convolve(bare, out if bare.dtype == spec.dtype else None)
        launch, low, high = _plan(spec, out.size)
        launch(sums, None if add is None else dense(aligned(add), spec.dtype), out, low, high)
    return out
