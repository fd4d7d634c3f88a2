"""The route of CuPy arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convkit._args.basic import Array
from convkit._args.dtypes import NDArray
from convkit._args.out import check_distinct_cells
from convkit._backends import cuda
from convkit._backends.cuda.device import load_cupy
from convkit._backends.specs import Spec
from convkit._dispatch.route import Route


class CupyRoute(Route):
    """Runs on one GPU, in the stream that is current there.

    Operands are CuPy arrays on that GPU, or NumPy weights, which the backend uploads.
    """

    def __init__(self, device_id: int) -> None:
        super().__init__("cuda", cuda)
        self.device_id = device_id
        self.cupy = load_cupy()

    @classmethod
    def serving(cls, names: Sequence[str], operands: Sequence[Array]) -> "CupyRoute":
        """The route for `operands`, of which at least one is a CuPy array."""
        kind = load_cupy().ndarray
        places = {n: a.device.id for n, a in zip(names, operands) if isinstance(a, kind)}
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
        with self.current():  # a reshape may copy
            return array.reshape(shape)

    def peek(self, array: Array) -> NDArray | None:
        if isinstance(array, np.ndarray):
            return array
        with self.current():
            return array.get()

    def snapshot(self, given: Any, array: Array) -> Array:
        if isinstance(array, np.ndarray):
            return super().snapshot(given, array)
        with self.current():
            return array.copy(order="C")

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
        check_distinct_cells(out.shape, out.strides, out.itemsize)
        return out

    def can_write_directly(self, target: Array, operands: tuple[Any, ...]) -> bool:
        return (
            target.flags.c_contiguous
            and target.data.ptr % max(target.itemsize, 1) == 0
            and not any(
                isinstance(operand, self.cupy.ndarray)
                and self.cupy.may_share_memory(target, operand)
                for operand in operands
            )
        )
