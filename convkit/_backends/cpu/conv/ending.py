"""`add` and the activation, applied by NumPy to the finished sums of a layer."""

import numpy as np

from convkit._args.dtypes import NDArray
from convkit._backends.cpu.bfloat16 import widened
from convkit._backends.cpu.finish import write_sums
from convkit._backends.cpu.memory import empty
from convkit._backends.portable.ending import end
from convkit._backends.portable.library import NumpyLibrary
from convkit._backends.specs import ConvSpec


def ended(spec: ConvSpec, sums: NDArray, add: NDArray | None, out: NDArray | None) -> NDArray:
    """The result, from that of `spec.bare()`. `add` may be `out`."""
    y = empty(spec.shape, spec.dtype) if out is None else out
    with np.errstate(all="ignore"):
        write_sums(y, end(NumpyLibrary(), spec, sums, None if add is None else widened(add)))
    return y
