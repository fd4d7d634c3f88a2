"""The end of a layer: `add`, and then the activation.

Every branch is taken by `where`, so a NaN passes through, and a clipped cell has no gradient.
"""

import math
from collections.abc import Callable

import numpy as np

from convkit._args.activation import Bound, activated_dtype
from convkit._args.basic import Array
from convkit._args.dtypes import DType
from convkit._backends.portable.library import Library
from convkit._backends.specs import ConvSpec


def _constant(lib: Library, bound: float, dtype: DType) -> Array:
    """`dtype` may be narrower than the result's own, on a device without 64 bits."""
    if dtype.kind != "f":
        bound = min(max(bound, np.iinfo(dtype).min), np.iinfo(dtype).max)
    return lib.constant(np.array(bound, dtype), lib.working(dtype))


def _clip(lib: Library, values: Array, low: Bound, high: Bound, dtype: DType) -> Array:
    xp, key = lib.xp, lib.order_key(values, dtype)
    if low is not None:
        bound = _constant(lib, low, dtype)
        values = xp.where(key <= lib.order_key(bound, dtype), bound, values)
    if high is not None:
        bound = _constant(lib, high, dtype)
        values = xp.where(key >= lib.order_key(bound, dtype), bound, values)
    return values


def _normal(lib: Library, t: Array) -> Array:
    return 0.5 * lib.erfc(t * -math.sqrt(0.5))


def _logistic(lib: Library, t: Array) -> Array:
    xp, negative = lib.xp, t < 0
    small = xp.exp(xp.where(negative, t, -t))
    return xp.where(negative, small, xp.ones_like(t)) / (1 + small)


# What multiplies the input, and a magnitude beyond which that is 0 or 1 even in float64.
_GATES: dict[str, tuple[Callable[[Library, Array], Array], float]] = {
    "gelu": (_normal, 40.0),
    "silu": (_logistic, 750.0),
}


def end(lib: Library, spec: ConvSpec, sums: Array, add: Array) -> Array:
    """`activation(sums + add)`, still in the type that `activated_dtype` names."""
    dtype = lib.stored(activated_dtype(spec.dtype))
    values = lib.cast(sums, lib.working(dtype))
    if add is not None:
        values = values + lib.cast(add, values.dtype)
    if spec.activation is None:
        return values
    kind, low, high = spec.activation
    if kind == "clip":
        return _clip(lib, values, low, high, dtype)
    gate, reach = _GATES[kind]
    near = _clip(lib, values, -reach, reach, dtype)  # An infinity must not meet a zero.
    return lib.xp.where(values >= reach, values, near * gate(lib, near))
