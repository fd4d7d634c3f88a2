"""A layer's `add` and activation.

The drivers apply them to each box of floating sums. NumPy does it for integers, and for a result
that has cells which no driver makes.
"""

from collections.abc import Callable

import numpy as np

from convkit._args.dtypes import DType, NDArray
from convkit._backends.cpu import machine
from convkit._backends.cpu.bfloat16 import widened
from convkit._backends.cpu.conv.operands import write_bias
from convkit._backends.cpu.conv.temporaries import Box, boxes, slices, wide_boxes
from convkit._backends.cpu.finish import write_sums
from convkit._backends.portable.ending import end
from convkit._backends.portable.library import NumpyLibrary
from convkit._backends.specs import ConvSpec

_KINDS = (None, "clip", "gelu", "silu")  # as in _ext/kernels/types.h
_TEMPORARIES = 16  # more than the arrays that `end` holds at once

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


def end_apart(
    spec: ConvSpec, y: NDArray, add: NDArray | None, add_up: Callable[[Box, NDArray], None]
) -> None:
    """Fill y. `add_up` writes the result of `spec.bare()` in one box. `add` may be y."""
    for box, place, sums in wide_boxes(spec, y, spec.bare().dtype):
        add_up(box, sums)
        cells = machine.current.temporary_bytes // (_TEMPORARIES * sums.itemsize)
        for part in map(slices, boxes([*map(range, sums.shape)], cells)):
            term = None if add is None else widened(add[place][part])
            with np.errstate(all="ignore"):
                write_sums(y[place][part], end(NumpyLibrary(), spec, sums[part], term))


def end_bias(spec: ConvSpec, y: NDArray, bias: NDArray | None, add: NDArray | None) -> None:
    """Make y the result of a layer whose sums have no terms."""
    if spec.activation is None and add is None:
        write_bias(spec, y, bias)
    else:
        end_apart(spec, y, add, lambda _, sums: write_bias(spec, sums, bias))
