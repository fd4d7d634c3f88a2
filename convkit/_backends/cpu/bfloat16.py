"""Calls whose operands or result are bfloat16, for which float32 stands in the spec.

Most functions are handed `BFLOAT16` arrays as they are, with a spec of that dtype if the result has
it. Their drivers convert cells as they stage and finish them. The rest get float32 copies.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from convkit._args.basic import Array
from convkit._args.dtypes import BFLOAT16, DType, NDArray
from convkit._backends.cpu.memory import empty
from convkit._backends.cpu.numbers import FLOAT32
from convkit._backends.operations import Operation
from convkit._backends.specs import Im2colSpec, PadSpec, Spec
from convkit._config import chosen_threads
from convkit._ext.core.arrange import arrange, deposit

# The functions that only move cells, and so need an input of the result's type.
_MOVING = {"pad", "im2col", "max_unpool"}
# Those that take any mixture of types, if the result is a real float.
_STAGING = {
    "conv", "conv_transpose", "conv_grad_weight", "local_conv", "correlate", "correlate_separable",
    "col2im", "max_pool", "min_pool", "avg_pool", "lp_pool", "var_pool", "quantile_pool",
    "adaptive_avg_pool", "adaptive_max_pool", "max_pool_grad", "avg_pool_grad",
}  # fmt: skip


def widened(cells: NDArray) -> NDArray:
    """`BFLOAT16` cells as float32. Any others are returned as they are."""
    if cells.dtype != BFLOAT16:
        return cells
    values = empty(cells.shape, FLOAT32)
    if cells.size:
        arrange(values.ravel(), cells.reshape(-1), chosen_threads.get())
    return values


def rounded(values: NDArray) -> NDArray:
    """float32 or float64 values as `BFLOAT16`, to nearest with ties to even."""
    cells = empty(values.shape, BFLOAT16)
    if cells.size:
        deposit(cells.ravel(), values.ravel(), chosen_threads.get())
    return cells


def _retyped(spec: Spec, dtype: DType) -> Spec:
    """The same call with a result of `BFLOAT16` in place of float32, or the reverse."""
    found: Spec | None = spec.plans.get("retyped")
    if found is not None:
        return found
    # Only a fill that is moved has the result's type. The others are summed or compared.
    convert = rounded if dtype == BFLOAT16 else widened
    fills: dict[str, Any] = {}
    if isinstance(spec, PadSpec):
        fills["fills"] = tuple(tuple(map(convert, pair)) for pair in spec.fills)
    elif isinstance(spec, Im2colSpec):
        fills["fill"] = convert(spec.fill)
    return spec.plans.put("retyped", dataclasses.replace(spec, dtype=dtype, **fills))


def on_copies(
    function: Callable[..., Array], spec: Spec, *operands: Any, out: NDArray | None = None
) -> Array:
    """Call a `function` that knows nothing of `BFLOAT16`, by converting whole arrays."""
    wide = [widened(a) if isinstance(a, np.ndarray) else a for a in operands]
    if spec.dtype != BFLOAT16:
        return function(spec, *wide) if out is None else function(spec, *wide, out=out)
    spec = _retyped(spec, FLOAT32)
    if out is not None and getattr(spec, "accumulate", False):
        result = function(spec, *wide, out=widened(out))
    else:
        result = function(spec, *wide)
    if isinstance(result, tuple):
        return rounded(result[0]), result[1]
    if out is None:
        return rounded(result)
    out[...] = rounded(result)
    return out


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
    name, real = operation.function, narrow or spec.dtype.kind == "f"
    if narrow:
        spec = _retyped(spec, BFLOAT16)
    if (real and name in _STAGING) or (name in _MOVING and operands[0].dtype == spec.dtype):
        return function(spec, *operands) if out is None else function(spec, *operands, out=out)
    return on_copies(function, spec, *operands, out=out)
