"""Calls whose operands or result are bfloat16, for which float32 stands in the spec."""

from collections.abc import Callable
from typing import Any

import numpy as np

from convkit._args.basic import Array
from convkit._args.dtypes import BFLOAT16, NDArray
from convkit._backends.operations import Operation
from convkit._backends.specs import Spec


def widened(cells: NDArray) -> NDArray:
    """`BFLOAT16` cells as float32."""
    return (cells.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def rounded(values: NDArray) -> NDArray:
    """float32 values as `BFLOAT16`, to nearest with ties to even."""
    bits = values.view(np.uint32)
    bits = np.where(np.isnan(values), bits | 0x400000, bits + 0x7FFF + (bits >> 16 & 1))
    return np.asarray(bits >> 16, np.uint16).view(BFLOAT16)


def serve(
    function: Callable[..., Array],
    operation: Operation,
    narrow: bool,
    spec: Spec,
    *operands: Any,
    out: NDArray | None = None,
) -> Array:
    """Call the `function` that serves `operation` on the CPU. Any operand may be `BFLOAT16`.

    With `narrow`, the result and `out` are `BFLOAT16` too, and `spec.dtype` is float32.
    """
    wide = [widened(a) if getattr(a, "dtype", None) == BFLOAT16 else a for a in operands]
    if out is not None:
        values = function(spec, *wide, out=widened(out) if narrow else out)
        if narrow:
            out[...] = rounded(values)
        return out
    result = function(spec, *wide)
    if isinstance(result, tuple):
        return (rounded(result[0]) if narrow else result[0]), result[1]
    return rounded(result) if narrow else result
