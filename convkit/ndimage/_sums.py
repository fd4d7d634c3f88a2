"""Weighted sums, as calls of `correlate` and `correlate_separable`."""

from collections.abc import Sequence
from typing import Any

from convkit._args.basic import Array
from convkit._args.conv import filter_algorithm
from convkit._args.dtypes import DType
from convkit._backends.operations import Operation
from convkit._ops.filter_spec import dense_filter, separable_filter
from convkit.ndimage._call import Call
from convkit.ndimage._windows import Window

_WEAK = {"b": "int", "u": "int", "i": "negative int", "f": "float", "c": "complex"}


def _options(window: Window, fill: Any, algorithm: str, saturate: bool) -> tuple[Any, ...]:
    return (window.axes, 1, window.pads, 1, window.modes, fill, algorithm, saturate)


def dense(
    call: Call,
    operation: Operation,
    window: Window,
    kernel: Array,
    dtype: DType,
    cval: Any,
    algorithm: Any,
    *,
    sparse: bool,
) -> Array:
    """Sum under a `kernel` of the window's size, whose type is `dtype`."""
    fill, method = window.fill(cval, call.dtype), filter_algorithm(algorithm)
    weak = _WEAK[dtype.kind]

    def step(x: Array, dtype: Any, saturate: bool, out: Array) -> Array:
        options = _options(window, fill, method, saturate)
        return dense_filter(operation, x, kernel, options, dtype, out, sparse=sparse, weak=weak)

    return call.run(step, call.working(fill))


def separable(
    call: Call,
    window: Window,
    kernels: Sequence[Array],
    dtype: DType,
    cval: Any,
    algorithm: Any,
    *,
    terms: int | None = None,
    norm: bool = False,
) -> Array:
    """Sum under a kernel for each axis of the window. `terms` and `norm` are `FilterSpec`'s."""
    fill, method = window.fill(cval, call.dtype), filter_algorithm(algorithm)
    weak = _WEAK[dtype.kind]

    def step(x: Array, dtype: Any, saturate: bool, out: Array) -> Array:
        options = _options(window, fill, method, saturate)
        return separable_filter(x, kernels, options, dtype, out, terms=terms, norm=norm, weak=weak)

    return call.run(step, call.working(fill))
