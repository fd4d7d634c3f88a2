"""The end of a layer: `add`, and then the activation."""

import math
from typing import Any

import numpy as np

from convkit._args import activation as activations
from convkit._args import dtypes
from convkit._args.basic import Array
from convkit._args.dtypes import DType, NDArray
from convkit.reference import _arrays as arrays

_erfc = np.vectorize(math.erfc, otypes=[np.float64])


def ended(sums: NDArray, add: Array, activation: Any, result: DType) -> NDArray:
    """`activation(sums + add)`, before it is rounded to the `result` type."""
    chosen = activations.resolve(activation, result)
    if result.kind == "u" and result.itemsize < 8:
        sums = sums.astype(np.int64)  # A negative sum is clipped before it can wrap.
    if add is not None:
        add = dtypes.as_numpy(add, "add")
        arrays.require_shape(add, "add", sums.shape)
        if add.dtype.newbyteorder("=") != result:
            raise TypeError(f"add has dtype {add.dtype}, but the result has {result}.")
        sums = sums + add.astype(sums.dtype)
    if chosen is None:
        return sums
    kind, low, high = chosen
    if kind == "clip":
        sums = sums if low is None else np.maximum(sums, low)
        return sums if high is None else np.minimum(sums, high)
    gate = _erfc(-sums / math.sqrt(2)) / 2 if kind == "gelu" else 1 / (1 + np.exp(-sums))
    return np.where(sums == -np.inf, 0, sums * gate)
