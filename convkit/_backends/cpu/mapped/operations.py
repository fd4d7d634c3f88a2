"""`convkit.mapped` on NumPy arrays.

The maps are flat indices, so the driver takes contiguous arrays of the type it computes in.
Any other operand is converted first, and complex data goes through as its two parts.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeAlias

import numpy as np

from convkit._args.dtypes import DType, NDArray, accumulator, real_dtype
from convkit._backends.cpu.finish import mend_means
from convkit._backends.cpu.mapped.plan import MappedPlan, Result, make_plan
from convkit._backends.cpu.memory import empty
from convkit._backends.cpu.numbers import FLOAT32, FLOAT64, INT64
from convkit._backends.specs import MappedSpec
from convkit._config import check_memory, chosen_threads

_MOST_PLAIN_TERMS = 256  # that a float32 sum may add one by one
_SIGN_BIT = np.uint64(1 << 63)

_Operands = ParamSpec("_Operands")
_Function: TypeAlias = Callable[Concatenate[MappedSpec, _Operands], NDArray]


def _entry_point(function: _Function[_Operands]) -> _Function[_Operands]:
    """Refuse a result that cannot fit before any maps are built, and serve an empty batch."""

    @functools.wraps(function)
    def run(spec: MappedSpec, /, *args: _Operands.args, **kwargs: _Operands.kwargs) -> NDArray:
        check_memory(spec.shape, spec.dtype)
        if 0 in spec.batch:
            return np.zeros(spec.shape, spec.dtype)
        # Overflow and NaN are results like any other, as they are inside the kernels.
        with np.errstate(over="ignore", invalid="ignore"):
            return function(spec, *args, **kwargs)

    return run


def _plan(spec: MappedSpec, result: Result, weighted: bool = False) -> MappedPlan:
    return spec.plans.get(result) or spec.plans.put(
        result, make_plan(spec.geometry, math.prod(spec.batch), result, weighted)
    )


def _plain(array: NDArray, dtype: DType) -> NDArray:
    """`array` itself if it is contiguous, aligned and of `dtype`; else such a copy."""
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    copy = empty(array.shape, dtype)
    np.copyto(copy, array, casting="unsafe")
    return copy


def _sum_type(spec: MappedSpec) -> DType:
    return real_dtype(accumulator(spec.dtype))


def _scatter_type(spec: MappedSpec, terms: int) -> DType:
    """Overlapping windows add `terms` into a cell one by one, and many need a wider type."""
    dtype = _sum_type(spec)
    return FLOAT64 if dtype == FLOAT32 and terms > _MOST_PLAIN_TERMS else dtype


def _parts(array: NDArray, dtype: DType) -> list[NDArray]:
    """The real part, and the imaginary part if there is one."""
    parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
    return [_plain(part, dtype) for part in parts]


def _joined(spec: MappedSpec, real: NDArray, imaginary: NDArray | None = None) -> NDArray:
    if imaginary is None:
        return _plain(real, spec.dtype)
    result = empty(spec.shape, spec.dtype)
    result.real, result.imag = real, imaginary
    return result


def _call(spec: MappedSpec, method: Callable[..., None], first: NDArray, *others: Any) -> NDArray:
    """The result of one of the driver's methods, which has the type of its `first` operand."""
    result = empty(spec.shape, first.dtype)
    method(result, first, *others, chosen_threads.get())
    return result


def _linear(
    spec: MappedSpec, method: Callable[..., None], dtype: DType, a: NDArray, option: Any
) -> NDArray:
    return _joined(spec, *(_call(spec, method, part, option) for part in _parts(a, dtype)))


def _bilinear(
    spec: MappedSpec, method: Callable[..., None], dtype: DType, a: NDArray, b: NDArray
) -> NDArray:
    """A product of `a` and `b`, or of `a` and the conjugate of `b`."""
    sums: dict[int, NDArray] = {}
    rights = _parts(b, dtype)
    for i, left in enumerate(_parts(a, dtype)):
        for j, right in enumerate(rights):
            term, part = _call(spec, method, left, right), (i + j) % 2
            if j and bool(i) != spec.conjugate:
                np.negative(term, out=term)
            sums[part] = np.add(sums[part], term, out=term) if part in sums else term
    return _joined(spec, *sums.values())


def _comparable(x: NDArray) -> NDArray:
    """`x` in a type that the driver compares, with the same order."""
    if x.dtype.kind == "f":
        return _plain(x, FLOAT64 if x.itemsize == 8 else FLOAT32)
    if x.dtype.kind == "u" and x.itemsize == 8:
        return _plain(x ^ _SIGN_BIT, INT64)
    return _plain(x, INT64)


@_entry_point
def mapped_conv(spec: MappedSpec, x: NDArray, w: NDArray) -> NDArray:
    return _bilinear(spec, _plan(spec, "outputs", True).driver.forward, _sum_type(spec), x, w)


@_entry_point
def mapped_conv_grad_input(spec: MappedSpec, dy: NDArray, w: NDArray) -> NDArray:
    plan = _plan(spec, "inputs", True)
    return _bilinear(spec, plan.driver.backward, _scatter_type(spec, plan.overlap), dy, w)


@_entry_point
def mapped_conv_grad_weight(spec: MappedSpec, dy: NDArray, x: NDArray) -> NDArray:
    plan = _plan(spec, "weights", True)

    def weight_sums(dw: NDArray, dy: NDArray, x: NDArray, threads: int) -> None:
        if plan.lane_boxes == 1:
            plan.driver.weight_sums(dw[None], dy, x, threads)
        else:
            shares = empty((plan.lane_boxes, *dw.shape), dw.dtype)
            plan.driver.weight_sums(shares, dy, x, threads)
            shares.sum(axis=0, out=dw)

    return _bilinear(spec, weight_sums, _sum_type(spec), dy, x)


@_entry_point
def mapped_max_pool(spec: MappedSpec, x: NDArray) -> NDArray:
    y = _call(spec, _plan(spec, "outputs").driver.maximum, _comparable(x))
    if spec.dtype == np.uint64:
        y = y.view(np.uint64)
        y ^= _SIGN_BIT
    elif spec.dtype.kind in "biu" and spec.dtype != INT64:
        # An empty window holds the lowest int64.
        np.maximum(y, np.iinfo(spec.dtype).min if spec.dtype.kind == "i" else 0, out=y)
    return _plain(y, spec.dtype)


@_entry_point
def mapped_avg_pool(spec: MappedSpec, x: NDArray) -> NDArray:
    def means(cells: NDArray) -> NDArray:
        average = _plan(spec, "outputs").driver.average
        return _linear(spec, average, _sum_type(spec), cells, spec.count_include_pad)

    y = means(x)
    mend_means(y, x, lambda cells, result: np.copyto(result, means(cells)))
    return y


@_entry_point
def mapped_max_pool_grad(spec: MappedSpec, dy: NDArray, x: NDArray) -> NDArray:
    plan = _plan(spec, "winners")
    return _linear(spec, plan.driver.reward, _scatter_type(spec, plan.overlap), dy, _comparable(x))


@_entry_point
def mapped_avg_pool_grad(spec: MappedSpec, dy: NDArray) -> NDArray:
    plan = _plan(spec, "inputs")
    dtype = _scatter_type(spec, plan.overlap)
    return _linear(spec, plan.driver.share, dtype, dy, spec.count_include_pad)
