"""A route carries one call's arrays to a backend, and its result back."""

from collections.abc import Callable
from typing import Any

import numpy as np

from convkit._args.basic import Array, Shape
from convkit._args.dtypes import BFLOAT16, DType, NDArray, Operand, weak_type
from convkit._args.out import writable_numpy
from convkit._backends.cpu import functions as cpu
from convkit._backends.operations import CONV
from convkit._backends.portable.library import NumpyLibrary
from convkit._backends.protocol import Backend, Compiled
from convkit._backends.specs import ConvSpec, Spec
from convkit._dispatch.libraries import dtype_name

_ADD = CONV.names.index("add")


class Route:
    """The route of NumPy arrays. Other libraries override the steps that differ."""

    def __init__(self, name: str, backend: Backend) -> None:
        self.name = name
        self.backend = backend

    def dtype_of(self, array: Array) -> DType:
        """The NumPy dtype that stands for an operand's in the type rules."""
        return array.dtype

    def weight_type(self, given: Any, array: Array) -> Operand | None:
        """The type of optional weights, which is weak if they were `given` as a list."""
        if array is None:
            return None
        return self.dtype_of(array) if given is array else weak_type(given) or self.dtype_of(array)

    def parse_dtype(self, dtype: Any) -> Any:
        """A `dtype` argument, which may be the library's own, as NumPy would take it."""
        return dtype

    def follow(self, *arrays: Array) -> None:
        """Give only these operands a say in whether the result has a type that NumPy lacks."""

    def addend(self, add: Array, spec: Spec) -> Array:
        """A layer's `add` as the backend takes it, if it matches the result."""
        if add.dtype != spec.dtype or add.shape != spec.final_shape:
            check_add(add.shape, add.dtype, spec, spec.dtype.name)
        return loadable(add, spec.dtype)

    def within(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function that computes with the library of the backend's arrays."""
        return function(*args)

    def computable(self, given: Array) -> Array:
        """One of the caller's arrays, or a copy if its library could not compute with it."""
        return given

    def unread_fill(self, value: Any, dtype: DType) -> Array | None:
        """A fill as a 0-d operand, if reading it would wait and `dtype` is sure to hold it."""
        return None

    def reshape(self, array: Array, shape: Shape) -> Array:
        return array if array.shape == shape else array.reshape(shape)

    def permute(self, array: Array, axes: Shape) -> Array:
        return array.transpose(axes)

    def peek(self, array: Array) -> NDArray | None:
        """A small operand's values, for a check; None while they are traced or lazy."""
        return array

    def snapshot(self, given: Any, array: Array) -> Array:
        """A private copy of weights, in the library they were `given` in."""
        copy = np.array(array, order="C")
        copy.flags.writeable = False
        return copy

    def run(
        self,
        kernel: Callable[..., Array],
        spec: Spec,
        out: Array,
        *operands: Any,
        update: bool = False,
    ) -> Array:
        """Call a backend function, and return what the caller gets.

        `out` is the caller's own object or None. With `update`, the kernel reads it too.
        """
        if out is None:
            result = kernel(spec, *operands)
            if spec.shape == spec.final_shape:
                return result
            if isinstance(result, tuple):
                return tuple(self.reshape(part, spec.final_shape) for part in result)
            return self.reshape(result, spec.final_shape)
        target = self.writable(out)
        check_out(target.shape, self.dtype_of(target), spec)
        if self.can_write_directly(target, spec, operands):
            kernel(spec, *operands, out=self.reshape(target, spec.shape))
        elif update:
            total = self.reshape(target.copy(order="C"), spec.shape)
            self.assign(target, self.reshape(kernel(spec, *operands, out=total), spec.final_shape))
        else:
            self.assign(target, self.reshape(kernel(spec, *operands), spec.final_shape))
        return out

    def assign(self, target: Array, result: Array) -> None:
        target[...] = result

    def writable(self, out: Array) -> Array:
        """`out` as the backend's kind of array, if it can be written."""
        return writable_numpy(out)

    def can_write_directly(self, target: Array, spec: Spec, operands: tuple[Any, ...]) -> bool:
        flags = target.flags
        if not (flags.c_contiguous and flags.aligned):
            return False
        for position, operand in enumerate(operands):
            if isinstance(operand, np.ndarray) and np.may_share_memory(target, operand):
                is_add = position == _ADD and type(spec) is ConvSpec
                if not (is_add and _same_cells(operand, target)):
                    return False
        return True


NUMPY_ROUTE = Route("cpu", Compiled(cpu, NumpyLibrary))


def _same_cells(add: NDArray, target: NDArray) -> bool:
    """For a C-contiguous `target` of the same shape and type."""
    return add is target or (add.flags.c_contiguous and add.ctypes.data == target.ctypes.data)


def check_add(shape: Shape, dtype: Any, spec: Spec, expected: str) -> None:
    """Refuse an `add` that does not match the result, whose type has the `expected` name."""
    if tuple(shape) != spec.final_shape:
        raise ValueError(
            f"add has shape {tuple(shape)}, but the result has {spec.final_shape}. "
            "It is not broadcast: pass an add of that shape."
        )
    if (name := dtype_name(dtype)) != expected:
        raise TypeError(
            f"add has dtype {name}, but the result has {expected}. Convert add, or set dtype."
        )


def loadable(add: Array, dtype: DType) -> Array:
    """A NumPy `add` as aligned cells of `dtype`. Any other array is returned as it is."""
    if not isinstance(add, np.ndarray) or add.dtype is BFLOAT16:
        return add
    return add if add.dtype == dtype and add.flags.aligned else add.astype(dtype)


def check_out(shape: Shape, dtype: DType, spec: Spec) -> None:
    """Refuse an `out` that does not match the result."""
    if tuple(shape) != spec.final_shape:
        raise ValueError(
            f"out has shape {tuple(shape)}, but the result has {spec.final_shape}. "
            "Pass an out of that shape."
        )
    if dtype != spec.dtype:
        raise TypeError(
            f"out has dtype {dtype}, but the result has {spec.dtype}. Pass an out of that type, "
            "or set dtype where the function takes one."
        )
