"""The route of CuPy arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convkit._args.basic import Array
from convkit._args.dtypes import DType, NDArray
from convkit._args.out import check_distinct_cells
from convkit._backends import cuda
from convkit._backends.cuda import device
from convkit._backends.cuda.gather import aligned
from convkit._backends.cuda.library import CupyLibrary
from convkit._backends.protocol import Compiled
from convkit._backends.specs import Spec
from convkit._dispatch.route import Route

_BACKEND = Compiled(cuda, CupyLibrary)


class CupyRoute(Route):
    """Runs on one GPU, in the stream that is current there.

    Operands are CuPy arrays on that GPU, or NumPy weights, which the backend uploads.
    """

    def __init__(self, device_id: int) -> None:
        super().__init__("cuda", _BACKEND)
        self.device_id = device_id
        self.cupy = device.load_cupy()
        self.current_device = self.cupy.cuda.runtime.getDevice

    def within(self, function: Callable[..., Any], *args: Any) -> Any:
        try:
            if self.current_device() == self.device_id:
                return function(*args)
            with self.cupy.cuda.Device(self.device_id):
                return function(*args)
        except RuntimeError as error:
            if isinstance(error, MemoryError) or not device.lacks_memory(error):
                raise
            raise MemoryError(
                f"GPU {self.device_id} has too little free memory for a copy that this call "
                "needs. Work on parts of the input."
            ) from error

    def computable(self, given: Array) -> Array:
        return self.within(aligned, given) if isinstance(given, self.cupy.ndarray) else given

    def unread_fill(self, value: Any, dtype: DType) -> Array | None:
        if not isinstance(value, self.cupy.ndarray) or value.device.id != self.device_id:
            return None
        numbers = {value.dtype.char, dtype.char} <= device.NUMBERS and value.dtype.isnative
        fits = numbers and np.can_cast(value.dtype, dtype)
        return value if fits and value.ndim == 0 and device.is_aligned(value) else None

    def reshape(self, array: Array, shape: tuple[int, ...]) -> Array:
        if array.shape == shape:
            return array
        if isinstance(array, np.ndarray) or array.flags.c_contiguous:
            return array.reshape(shape)
        return self.within(lambda: aligned(array).reshape(shape))  # this may copy

    def peek(self, array: Array) -> NDArray | None:
        if isinstance(array, np.ndarray):
            return array
        # `get` would make a strided array dense in a way that forgets a stream set by `use`.
        return self.within(lambda: device.dense(aligned(array), array.dtype).get())

    def snapshot(self, given: Any, array: Array) -> Array:
        if isinstance(array, np.ndarray):
            return super().snapshot(given, array)
        copy = self.within(lambda: aligned(array).copy(order="C"))
        self.within(device.wait)  # Any stream may read it.
        return copy

    def run(
        self,
        kernel: Callable[..., Array],
        spec: Spec,
        out: Array,
        *operands: Any,
        update: bool = False,
    ) -> Array:
        if out is None and spec.shape == spec.final_shape:
            return self.within(kernel, spec, *operands)
        run = functools.partial(super().run, update=update)
        return self.within(run, kernel, spec, out, *operands)

    def assign(self, target: Array, result: Array) -> None:
        device.assign(target, result)

    def writable(self, out: Array) -> Array:
        if not isinstance(out, self.cupy.ndarray):
            raise TypeError(f"out must be a CuPy array, as x is, but got {type(out).__name__}.")
        if out.device.id != self.device_id:
            raise TypeError(
                f"out is on GPU {out.device.id}, but x is on GPU {self.device_id}. Move it there."
            )
        if not device.is_aligned(out):
            raise ValueError(
                f"out has address {out.data.ptr:#x} and strides {out.strides}, so its cells of "
                f"{out.dtype} are not aligned, as a GPU needs. Pass an array of its own."
            )
        check_distinct_cells(out.shape, out.strides, out.itemsize)
        return out

    def can_write_directly(self, target: Array, spec: Spec, operands: tuple[Any, ...]) -> bool:
        return target.flags.c_contiguous and not any(
            isinstance(operand, self.cupy.ndarray) and device.may_overlap(target, operand)
            for operand in operands
        )


route_on = functools.cache(CupyRoute)


def route_serving(names: Sequence[str], operands: Sequence[Array]) -> CupyRoute:
    """The route for `operands`, of which at least one is a CuPy array."""
    place = -1
    for operand in operands:
        if operand is not None and type(operand) is not np.ndarray:
            own = operand.data.device_id
            if not operand.dtype.isnative or (own != place and place >= 0):
                raise _refusal(names, operands)
            place = own
    return route_on(place)


def _refusal(names: Sequence[str], operands: Sequence[Array]) -> TypeError:
    kind = device.load_cupy().ndarray
    arrays = {name: a for name, a in zip(names, operands) if isinstance(a, kind)}
    for name, array in arrays.items():
        if not array.dtype.isnative:
            return TypeError(
                f"{name} has dtype {array.dtype}, whose byte order a GPU cannot read. "
                "Convert it to the native order before it is uploaded."
            )
    listed = ", ".join(f"{name} is on GPU {array.device.id}" for name, array in arrays.items())
    return TypeError(f"The arrays are on different devices ({listed}). Move them to one.")
