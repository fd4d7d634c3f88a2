"""NumPy and CuPy arrays: to their own backends, or to the portable one if `config` says so."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from convkit._args.basic import Array, Shape
from convkit._args.dtypes import NDArray
from convkit._backends.portable.library import NumpyLibrary
from convkit._backends.specs import Spec
from convkit._dispatch import portable_route
from convkit._dispatch.cupy_route import route_on, route_serving
from convkit._dispatch.foreign import wrong_backend
from convkit._dispatch.route import NUMPY_ROUTE, Route, check_out


class _PortableNumpy(portable_route.PortableRoute):
    library: NumpyLibrary

    def parse_dtype(self, dtype: Any) -> Any:
        return dtype

    def check_writable(self, out: Array, spec: Spec) -> None:
        check_out(NUMPY_ROUTE.writable(out).shape, out.dtype, spec)

    def fills_host_memory(self) -> bool:
        return True

    def delivered(self, result: Array, spec: Spec) -> Array:
        return self.library.result(result, spec).reshape(spec.final_shape)


class _PortableCupy(portable_route.PortableRoute):
    """CuPy computes on the current GPU, whichever holds the arrays."""

    def within(self, function: Callable[..., Any], *args: Any) -> Any:
        return route_on(self.like.device.id).within(function, *args)

    def reshape(self, array: Array, shape: Shape) -> Array:
        return self.within(super().reshape, array, shape)

    def peek(self, array: Array) -> NDArray | None:
        return self.within(super().peek, array)

    def snapshot(self, given: Any, array: Array) -> Array:
        return route_on(self.like.device.id).snapshot(given, array)

    def run(self, *arguments: Any, update: bool = False) -> Array:
        return self.within(functools.partial(super().run, update=update), *arguments)


def numpy_route_for(
    names: tuple[str, ...], operands: Sequence[Array], lead: int, wanted: str | None
) -> tuple[Route, Sequence[Array]]:
    if wanted in (None, "cpu"):
        return NUMPY_ROUTE, operands
    if wanted != "portable":
        raise wrong_backend(wanted, names[lead], "a NumPy array", "'cpu' or 'portable'")
    return _PortableNumpy(NumpyLibrary(), operands, lead), operands


def cupy_route_for(
    names: tuple[str, ...], operands: Sequence[Array], lead: int, wanted: str | None
) -> tuple[Route, Sequence[Array]]:
    if wanted is None or wanted == "cuda":
        return route_serving(names, operands), operands
    if wanted != "portable":
        raise wrong_backend(wanted, names[lead], "a CuPy array", "'cuda' or 'portable'")
    library = portable_route.route_for(names, operands, lead, wanted)[0].library
    return _PortableCupy(library, operands, lead), operands
