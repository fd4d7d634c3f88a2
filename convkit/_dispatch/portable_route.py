"""The route to the portable backend, for any array-API library."""

from collections.abc import Callable, Sequence
from typing import Any

import array_api_compat as compat
import numpy as np

from convkit._args.basic import Array, Shape
from convkit._args.dtypes import DType, NDArray
from convkit._backends.portable import Portable
from convkit._backends.portable.library import Library
from convkit._backends.specs import Spec
from convkit._config import check_memory
from convkit._dispatch import foreign
from convkit._dispatch.libraries import describe, dtype_name, stand_in
from convkit._dispatch.route import NUMPY_ROUTE

_DLPACK_CPU = 1


class PortableRoute(foreign.ForeignRoute):
    """Keeps to the array-API standard; torch, JAX and NumPy override what differs."""

    def __init__(self, library: Library, operands: Sequence[Array], lead: int) -> None:
        super().__init__("portable", Portable(library))
        self.library = library
        self.like = operands[lead]
        self.narrow = foreign.narrow_of([a.dtype for a in operands if a is not None])

    def dtype_of(self, array: Array) -> DType:
        if isinstance(array, np.ndarray):
            return array.dtype
        return self.library.numpy_dtype(array.dtype)

    def stored(self, dtype: DType) -> DType:
        return self.library.stored(dtype)

    def reshape(self, array: Array, shape: Shape) -> Array:
        if isinstance(array, np.ndarray):
            return array.reshape(shape)
        return array if array.shape == shape else self.library.xp.reshape(array, shape)

    def permute(self, array: Array, axes: Shape) -> Array:
        if isinstance(array, np.ndarray):
            return array.transpose(axes)
        return array if list(axes) == sorted(axes) else self.library.xp.permute_dims(array, axes)

    def peek(self, array: Array) -> NDArray | None:
        lib = self.library
        if isinstance(array, np.ndarray):
            return array
        flat = lib.cast(lib.xp.reshape(lib.detach(array), (-1,)), lib.dtype(np.dtype(np.float64)))
        if not lib.is_concrete(flat):
            return None
        cells = range(flat.shape[0])
        values = flat.tolist() if hasattr(flat, "tolist") else [float(flat[i]) for i in cells]
        return np.reshape(values, tuple(array.shape))

    def snapshot(self, given: Any, array: Array) -> Array:
        if isinstance(array, np.ndarray):
            return NUMPY_ROUTE.snapshot(given, array)
        if self.is_tracked(array):
            raise TypeError(
                "A prepared layer copies its weights, so they must not be tracked: no gradient "
                "would reach them. Detach them, or call conv or conv_transpose."
            )
        return self.library.own(self.library.detach(array))

    def is_tracked(self, array: Array) -> bool:
        """Whether a gradient or a transform follows what is done with `array`."""
        return False

    def fills_host_memory(self) -> bool:
        """Whether the result is made now, in the machine's main memory."""
        if compat.is_lazy_array(self.like) or not hasattr(self.like, "__dlpack_device__"):
            return False
        return self.like.__dlpack_device__()[0] == _DLPACK_CPU

    def check_writable(self, out: Array, spec: Spec) -> None:
        foreign.check_out_library(out, self.like)
        if not compat.is_writeable_array(out) or compat.is_lazy_array(out):
            raise foreign.no_out(f"{describe(out)} is immutable or lazy")
        if compat.device(out) != self.library.device:
            raise foreign.mixed_devices("the input", self.library.device, "out", compat.device(out))
        self.check_result(out, spec)

    def delivered(self, result: Array, spec: Spec) -> Array:
        """A backend's result in the caller's type, with memory of its own."""
        narrow = self.narrow_name(spec)
        if narrow and self.dtype_of(result) == spec.dtype:
            result = self.library.cast(result, getattr(self.library.xp, narrow))
        return self.reshape(self.own(result), spec.final_shape)

    def own(self, result: Array) -> Array:
        return self.library.own(result)

    def run(
        self,
        kernel: Callable[..., Array],
        spec: Spec,
        out: Array,
        *operands: Any,
        update: bool = False,
    ) -> Array:
        if out is not None:
            self.check_writable(out, spec)
        if self.fills_host_memory():
            check_memory(spec.final_shape, spec.dtype)
        result = kernel(spec, *operands, *([self.reshape(out, spec.shape)] if update else []))
        if isinstance(result, tuple):
            return tuple(self.delivered(part, spec) for part in result)
        if out is None:
            return self.delivered(result, spec)
        out[...] = self.delivered(result, spec)
        return out


class NamedLibrary(Library):
    """A library whose dtypes go by NumPy's names, and may include some that NumPy lacks."""

    def numpy_dtype(self, dtype: Any) -> DType:
        return stand_in(dtype_name(dtype))[0]


def route_for(
    names: tuple[str, ...], operands: Sequence[Array], lead: int, wanted: str | None
) -> tuple[PortableRoute, Sequence[Array]]:
    like = operands[lead]
    if wanted not in (None, "portable"):
        raise foreign.wrong_backend(wanted, names[lead], describe(like), "'portable'")
    device = compat.device(like)
    for name, operand in zip(names, operands):
        if operand is None or isinstance(operand, np.ndarray):
            continue
        if compat.device(operand) != device:
            raise foreign.mixed_devices(names[lead], device, name, compat.device(operand))
        if None in operand.shape:
            raise ValueError(f"{name} has shape {operand.shape}, but every length must be known.")
    return PortableRoute(Library(compat.array_namespace(like), device), operands, lead), operands
