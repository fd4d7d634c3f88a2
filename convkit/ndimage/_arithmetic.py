"""Sums and differences of whole arrays, for the results that take several filters."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convkit._args.basic import Array
from convkit._args.dtypes import DType, NDArray
from convkit._dispatch.libraries import namespace_of
from convkit._ops.filters import correlate_separable
from convkit.ndimage._call import Call


def _beside_input(function: Callable[..., Array]) -> Callable[..., Array]:
    """For a function of a `Call` that computes with the functions of its input's library."""

    @functools.wraps(function)
    def placed(call: Call, *args: Any, **options: Any) -> Array:
        return call.route.within(lambda: function(call, *args, **options))

    return placed


def part_type(call: Call) -> DType:
    """The floating type in which to keep the terms of a sum until they are joined."""
    inexact = [dtype for dtype in (call.dtype, call.result) if dtype.kind in "fc"]
    return np.result_type(np.float32 if call.result.kind in "fc" else np.float64, *inexact)


def _exact_sum(call: Call, parts: Sequence[Array], signs: list[int]) -> Array:
    """Add integers as a filter across their stack, which neither wraps nor rounds."""
    if 0 in call.x.shape:
        return call.deliver(call.x, call.dtype)
    working, stack = call.working(), namespace_of(call.x).stack(parts)
    y = correlate_separable(stack, [signs], axes=0, dtype=working, saturate=working.kind in "iu")
    return call.deliver(y[0, ...], working)


@_beside_input
def total(call: Call, parts: Sequence[Array], dtype: DType) -> Array:
    """The call's result: the sum of `parts`, whose type is `dtype`."""
    if dtype.kind in "iu":
        return _exact_sum(call, parts, [1] * len(parts))
    with np.errstate(all="ignore"):
        return call.deliver(sum(parts[1:], parts[0]), dtype)


@_beside_input
def norm(call: Call, parts: Sequence[Array], dtype: DType) -> Array:
    """The call's result: the root of the sum of the squares of `parts`."""
    with np.errstate(all="ignore"):
        squares = sum(part * part for part in parts)
        return call.deliver(namespace_of(call.x).sqrt(squares), dtype)


def _stays_in_range(a: NDArray, b: NDArray, dtype: DType) -> bool:
    limits = np.iinfo(dtype)
    return limits.min <= int(a.min()) - int(b.max()) and int(a.max()) - int(b.min()) <= limits.max


@_beside_input
def difference(call: Call, y: Array, dtype: DType, *, input_first: bool) -> Array:
    """The call's result: its input less `y`, or the reverse.

    `y` may be overwritten. Its type is `dtype`, which holds the input's values too.
    """
    a, b = (call.x, y) if input_first else (y, call.x)
    if dtype.kind == "b" and call.result.kind == "b":
        return call.deliver(np.not_equal(a, b, out=y) if call.host else a != b, dtype)
    if call.host and y.size and dtype.kind != "b":
        clips = dtype.kind == "u" and call.result.kind in "bu"
        if clips:
            (np.minimum if input_first else np.maximum)(y, call.x, out=y)
        if clips or dtype.kind == "f" or _stays_in_range(a, b, dtype):
            direct = call.output is not None and call.result == dtype
            with np.errstate(all="ignore"):
                np.subtract(a, b, out=call.output if direct else y)
            return call.output if direct else call.deliver(y, dtype)
    xp = namespace_of(y)
    x = xp.astype(call.x, y.dtype, copy=False)
    if dtype.kind == "f":
        return call.deliver(x - y if input_first else y - x, dtype)
    return _exact_sum(call, [x, y], [1, -1] if input_first else [-1, 1])
