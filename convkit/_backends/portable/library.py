"""What the portable code asks of an array library."""

from collections.abc import Callable
from typing import Any

import array_api_compat as compat
import numpy as np

from convkit._args.basic import Array, Shape
from convkit._args.dtypes import DType, NDArray, accumulator
from convkit._backends.portable.erfc import erfc
from convkit._backends.specs import Spec
from convkit._config import check_memory

NARROWER = {
    np.dtype(wide): np.dtype(narrow)
    for wide, narrow in (("f8", "f4"), ("c16", "c8"), ("i8", "i4"), ("u8", "u4"))
}


class Library:
    """An array-API namespace on one device.

    Everything here keeps to the standard. A subclass supplies what the standard leaves out:
    gradients, tracing, and the precision of a matrix product.
    """

    traces = True  # Its steps may be recorded, so they must be few, even if that takes memory.

    def __init__(self, xp: Any, device: Any) -> None:
        self.xp = xp
        self.device = device

    def call(self, function: Callable[..., Array], spec: Spec, operands: tuple[Any, ...]) -> Array:
        """Run a portable function. Libraries built on NumPy must not warn about NaNs."""
        with np.errstate(all="ignore"):
            return function(self, spec, *operands)

    def offered(self) -> dict[str, Any]:
        """The device's dtypes, by NumPy's names."""
        standard = self.xp.__array_namespace_info__().dtypes(device=self.device)
        return {**standard, "float16": self.xp.float16} if hasattr(self.xp, "float16") else standard

    def dtype(self, dtype: DType) -> Any:
        """The library's type for a result of `dtype`: 32 bits wide on a device without 64."""
        offered = self.offered()
        for candidate in (dtype, NARROWER.get(dtype, dtype)):
            if candidate.name in offered:
                return offered[candidate.name]
        raise TypeError(f"{self.xp.__name__} has no dtype {dtype}. Choose another with dtype.")

    def numpy_dtype(self, dtype: Any) -> DType:
        """The NumPy dtype that stands for one of the library's in the type rules."""
        if isinstance(dtype, np.dtype):
            return dtype
        for name, offered in self.offered().items():
            if dtype == offered:
                return np.dtype(name)
        raise TypeError(f"dtype {dtype} is not supported. Convert the array to a standard type.")

    def stored(self, dtype: DType) -> DType:
        """`dtype`, or the narrower one that the device has in its place."""
        return self.numpy_dtype(self.dtype(dtype))

    def working(self, dtype: DType) -> Any:
        """The library's type in which to compute values of `dtype`."""
        return self.dtype(dtype)

    def summing(self, dtype: DType) -> Any:
        """The library's type in which to sum a result of `dtype`."""
        return self.working(accumulator(dtype))

    @property
    def index(self) -> Any:
        return self.dtype(np.dtype(np.int64))

    def constant(self, values: NDArray, dtype: Any) -> Array:
        """A NumPy array on the device, as the library's `dtype`."""
        plain = values.astype(values.dtype.newbyteorder("="), order="C")
        return self.xp.asarray(plain, dtype=dtype, device=self.device)

    def cast(self, array: Array, dtype: Any) -> Array:
        """An operand, which may be NumPy weights, as the library's `dtype`."""
        if isinstance(array, np.ndarray):
            return self.constant(array, dtype)
        return array if array.dtype == dtype else self.xp.astype(array, dtype)

    def finish(self, array: Array, dtype: DType) -> Array:
        """`array` as a result of `dtype`."""
        return self.cast(array, self.dtype(dtype))

    def zeros(self, shape: Shape, dtype: Any) -> Array:
        return self.xp.zeros(shape, dtype=dtype, device=self.device)

    def take(self, array: Array, cells: Array, axis: int) -> Array:
        """The given `cells` of an axis, for every type that the library can store."""
        return self.xp.take(array, cells, axis=axis)

    def matmul(self, a: Array, b: Array) -> Array:
        """The product of stacks of matrices, at the full precision of their type."""
        return self.xp.matmul(a, b)

    def erfc(self, array: Array) -> Array:
        """The complementary error function."""
        return erfc(self.xp, array)

    def detach(self, array: Array) -> Array:
        """The same values, through which no gradient flows."""
        return array

    def order_key(self, array: Array, dtype: DType) -> Array:
        """Values that sort as `array` does, which holds `dtype` in its `working` type."""
        return self.detach(array)

    def sort(self, array: Array, dtype: DType) -> Array:
        """`array`, which holds `dtype` in its `working` type, sorted along its last axis."""
        return self.xp.sort(array, axis=-1, stable=False)

    def is_known_finite(self, array: Array) -> bool:
        """Whether every value is finite. False too if looking would break a trace, or wait."""
        return False

    def is_concrete(self, array: Array) -> bool:
        """Whether the values of `array` can be read now."""
        return True

    def own(self, array: Array) -> Array:
        """A result that shares no memory with an operand."""
        return self.xp.asarray(array, copy=True)


class NumpyLike(Library):
    """A library that has NumPy's dtypes and `array`. It takes every dtype, as `pad` must."""

    traces = False

    def dtype(self, dtype: DType) -> Any:
        return dtype

    def own(self, array: Array) -> Array:
        return self.xp.array(array, order="C")

    def check_room(self, spec: Spec) -> None:
        """Refuse a result too large to allocate, where the library would not in time."""

    def result(self, array: Array, spec: Spec) -> Array:
        """What portable code returned, C-contiguous and with memory of its own."""
        # NumPy's functions may change the byte order, and nothing else about the type.
        dtype = spec.dtype if np.can_cast(array.dtype, spec.dtype, "equiv") else None
        return self.xp.array(array, dtype, order="C")


class NumpyLibrary(NumpyLike):
    def __init__(self) -> None:
        super().__init__(compat.array_namespace(np.empty(0)), "cpu")

    def constant(self, values: NDArray, dtype: Any) -> Array:
        return np.asarray(values, dtype)

    def is_known_finite(self, array: Array) -> bool:
        return bool(np.isfinite(array).all())

    def check_room(self, spec: Spec) -> None:
        check_memory(spec.final_shape, spec.dtype)
