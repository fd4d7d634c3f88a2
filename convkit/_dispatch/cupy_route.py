"""The route of CuPy arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convkit._args.basic import Array
from convkit._args.dtypes import NDArray
from convkit._args.out import check_distinct_cells
from convkit._backends import cuda
from convkit._backends.cuda.device import is_aligned, load_cupy, may_overlap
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
        self.cupy = load_cupy()

    @classmethod
    def serving(cls, names: Sequence[str], operands: Sequence[Array]) -> "CupyRoute":
        """The route for `operands`, of which at least one is a CuPy array."""
        kind = load_cupy().ndarray
        arrays = {name: a for name, a in zip(names, operands) if isinstance(a, kind)}
        for name, array in arrays.items():
            if not array.dtype.isnative:
                raise TypeError(
                    f"{name} has dtype {array.dtype}, whose byte order a GPU cannot read. "
                    "Convert it to the native order before it is uploaded."
                )
        places = {name: array.device.id for name, array in arrays.items()}
        if len(set(places.values())) > 1:
            listed = ", ".join(f"{name} is on GPU {place}" for name, place in places.items())
            raise TypeError(f"The arrays are on different devices ({listed}). Move them to one.")
        return cls(next(iter(places.values())))

    def current(self) -> Any:
        """A context in which this route's GPU is the current one. It must not be shared."""
        return self.cupy.cuda.Device(self.device_id)

    def reshape(self, array: Array, shape: tuple[int, ...]) -> Array:
        if array.shape == shape:
            return array
        if isinstance(array, np.ndarray) or array.flags.c_contiguous:
            return array.reshape(shape)
        with self.current():  # this may copy
            return aligned(array).reshape(shape)

    def peek(self, array: Array) -> NDArray | None:
        if isinstance(array, np.ndarray):
            return array
        with self.current():
            return aligned(array).get()

    def snapshot(self, given: Any, array: Array) -> Array:
        if isinstance(array, np.ndarray):
            return super().snapshot(given, array)
        with self.current():
            return aligned(array).copy(order="C")

    def run(
        self,
        kernel: Callable[..., Array],
        spec: Spec,
        out: Array,
        *operands: Any,
        update: bool = False,
    ) -> Array:
        with self.current():
            return super().run(kernel, spec, out, *operands, update=update)

    def writable(self, out: Array) -> Array:
        if not isinstance(out, self.cupy.ndarray):
            raise TypeError(f"out must be a CuPy array, as x is, but got {type(out).__name__}.")
        if out.device.id != self.device_id:
            raise TypeError(
                f"out is on GPU {out.device.id}, but x is on GPU {self.device_id}. Move it there."
            )
        if not is_aligned(out):
            raise ValueError(
                f"out has address {out.data.ptr:#x} and strides {out.strides}, so its cells of "
                f"{out.dtype} are not aligned, as a GPU needs. Pass an array of its own."
            )
        check_distinct_cells(out.shape, out.strides, out.itemsize)
        return out

    def can_write_directly(self, target: Array, spec: Spec, operands: tuple[Any, ...]) -> bool:
        return target.flags.c_contiguous and not any(
            isinstance(operand, self.cupy.ndarray) and may_overlap(target, operand)
            for operand in operands
        )
