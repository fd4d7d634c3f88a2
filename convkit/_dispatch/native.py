"""NumPy and CuPy arrays: to their own backends, or to the portable one if `config` says so."""

from collections.abc import Sequence
from typing import Any

from convkit._args.basic import Array
from convkit._backends.portable.library import NumpyLibrary
from convkit._backends.specs import Spec
from convkit._dispatch import portable_route
from convkit._dispatch.cupy_route import route_serving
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
    if wanted == "portable":
        return portable_route.route_for(names, operands, lead, wanted)
    if wanted not in (None, "cuda"):
        raise wrong_backend(wanted, names[lead], "a CuPy array", "'cuda' or 'portable'")
    return route_serving(names, operands), operands
