"""A layer's `add` and activation.

The drivers apply them to each box of floating sums. NumPy does it for integers, whose sums wrap
first, and for a result that has cells which no driver makes.
"""

import numpy as np

from convkit._args.dtypes import DType, NDArray
from convkit._backends.cpu.bfloat16 import widened
from convkit._backends.cpu.finish import write_sums
from convkit._backends.cpu.memory import empty
from convkit._backends.portable.ending import end
from convkit._backends.portable.library import NumpyLibrary
from convkit._backends.specs import ConvSpec

_KINDS = (None, "clip", "gelu", "silu")  # as in _ext/kernels/types.h

# The activation's kind and the cells of its bounds; and `add`, with the strides of the result.
Ending = tuple[tuple[int, bytes, bytes], NDArray | None]


def fused(spec: ConvSpec, dtype: DType, add: NDArray | None) -> Ending:
    """For a driver that sums in `dtype`."""
    key = ("activation", dtype.char)
    activation = spec.plans.get(key)
    if activation is None:
        kind, low, high = spec.activation or (None, None, None)
        bounds = np.array(
            [-np.inf if low is None else low, np.inf if high is None else high], dtype
        )
        activation = spec.plans.put(key, (_KINDS.index(kind), *(b.tobytes() for b in bounds)))
    return activation, None if add is None else np.ascontiguousarray(add)


def ended(spec: ConvSpec, sums: NDArray, add: NDArray | None, out: NDArray | None) -> NDArray:
    """The result, from that of `spec.bare()`. `add` may be `out`."""
    y = empty(spec.shape, spec.dtype) if out is None else out
    with np.errstate(all="ignore"):
        write_sums(y, end(NumpyLibrary(), spec, sums, None if add is None else widened(add)))
    return y
