"""What the routes of other libraries share."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convkit._args.basic import Array, Shape
from convkit._args.dtypes import BFLOAT16, DType, NDArray
from convkit._backends.cpu import bfloat16
from convkit._backends.operations import Operation
from convkit._backends.specs import Spec
from convkit._dispatch.libraries import describe, dtype_name, library_of, stand_in
from convkit._dispatch.route import NUMPY_ROUTE, Route, check_add, check_out, loadable

_FLOAT32 = np.dtype(np.float32)


def wrong_backend(wanted: str, name: str, what: str, able: str) -> TypeError:
    """The error for a choice in `config` that cannot serve an operand."""
    return TypeError(
        f"config(backend={wanted!r}) cannot serve {name}, which is {what}. "
        f"Choose {able}, or leave the backend unset."
    )


def mixed_devices(name: str, device: Any, other_name: str, other_device: Any) -> TypeError:
    return TypeError(
        f"{name} is on device {device}, but {other_name} is on {other_device}. Move one of them."
    )


def check_out_library(out: Array, like: Array) -> None:
    if library_of(out) != library_of(like):
        raise TypeError(f"out must be {describe(like)}, as the input is, but is {describe(out)}.")


def no_out(reason: str) -> TypeError:
    return TypeError(f"out cannot be used, because {reason}. Leave it out, and use the result.")


@functools.cache
def find_cupy() -> Any:
    """CuPy, if it is installed and sees a GPU; otherwise None."""
    try:
        cupy = importlib.import_module("cupy")
        return cupy if cupy.cuda.runtime.getDeviceCount() else None
    except (ImportError, RuntimeError):
        return None


class ForeignRoute(Route):
    """A route that serves one call, and so can remember that call's types."""

    # The name of a type that NumPy lacks, which a result of its stand-in is narrowed to.
    narrow: str | None = None

    def parse_dtype(self, dtype: Any) -> Any:
        if dtype is None:
            return None
        name = dtype_name(dtype)
        parsed, wider = stand_in(name)
        self.narrow_to(name if wider else None)
        return parsed

    def follow(self, *arrays: Array) -> None:
        self.narrow_to(narrow_of([self.given_type(a) for a in arrays if a is not None]))

    def given_type(self, array: Array) -> Any:
        """The type that an operand had as the caller gave it."""
        return array.dtype

    def stored(self, dtype: DType) -> DType:
        """The type that the caller's library gives a result of `dtype`."""
        return dtype

    def addend(self, add: Array, spec: Spec) -> Array:
        expected = self.narrow_name(spec) or self.stored(spec.dtype).name
        check_add(add.shape, self.given_type(add), spec, expected)
        return loadable(add, spec.dtype)

    def narrow_to(self, name: str | None) -> None:
        self.narrow = name

    def narrow_name(self, spec: Spec) -> str | None:
        """The result's type, if that is one which NumPy lacks."""
        return self.narrow if self.narrow and stand_in(self.narrow)[0] == spec.dtype else None

    def check_result(self, out: Array, spec: Spec) -> None:
        """Refuse an `out`, in the caller's library, that does not match the result."""
        check_out(out.shape, spec.dtype, spec)
        name, expected = dtype_name(out.dtype), self.narrow_name(spec) or spec.dtype.name
        if name != expected:
            raise TypeError(
                f"out has dtype {name}, but the result has {expected}. Pass an out of that "
                "type, or set dtype where the function takes one."
            )


def stood_in(dtype: DType) -> DType:
    """The type of a host view, in the type rules."""
    return _FLOAT32 if dtype is BFLOAT16 else dtype


class _Bfloat16:
    """The CPU's backend, for `BFLOAT16` operands or results."""

    def __init__(self, narrows: bool) -> None:
        self.narrows = narrows  # a float32 result

    def __getitem__(self, operation: Operation) -> Callable[..., Array]:
        function, narrows = NUMPY_ROUTE.backend[operation], self.narrows

        def serve(spec: Spec, *operands: Array, out: Array = None) -> Array:
            narrow = narrows and spec.dtype == _FLOAT32
            return bfloat16.serve(function, operation, narrow, spec, *operands, out=out)

        return serve


class Bridge(ForeignRoute):
    """Another library's arrays, which the `inner` route sees as NumPy or CuPy views.

    `like` is the caller's first array.
    """

    widened: tuple[Array, ...] = ()  # views of the float32 copies that a GPU gets for bfloat16

    def __init__(self, inner: Route, like: Array) -> None:
        self.name = inner.name
        self.backend = inner.backend
        self.inner = inner
        self.like = like

    def take_bfloat16(self, views: Sequence[Array]) -> None:
        """Prepare for host `views`, of which some are `BFLOAT16`."""
        self.narrow = narrow_of([view.dtype for view in views if view is not None])
        self.backend = _Bfloat16(self.narrow == "bfloat16")

    def dtype_of(self, array: Array) -> DType:
        return stood_in(array.dtype)

    def given_type(self, array: Array) -> Any:
        is_copy = self.widened and any(array is view for view in self.widened)
        return BFLOAT16 if is_copy else array.dtype

    def narrow_to(self, name: str | None) -> None:
        self.narrow = name
        if self.name == "cpu" and (name == "bfloat16" or type(self.backend) is _Bfloat16):
            self.backend = _Bfloat16(name == "bfloat16")

    def reshape(self, array: Array, shape: Shape) -> Array:
        return self.inner.reshape(array, shape)

    def peek(self, array: Array) -> NDArray | None:
        return bfloat16.widened(array) if array.dtype is BFLOAT16 else self.inner.peek(array)

    def wrap(self, result: Array, spec: Spec) -> Array:
        """A backend's result as the library's array, without a copy."""
        raise NotImplementedError

    def write(
        self, kernel: Callable[..., Array], spec: Spec, out: Array, operands: Any, update: bool
    ) -> None:
        """Run a kernel into the caller's `out`, or refuse it."""
        raise NotImplementedError

    def run(
        self,
        kernel: Callable[..., Array],
        spec: Spec,
        out: Array,
        *operands: Any,
        update: bool = False,
    ) -> Array:
        if out is not None:
            self.write(kernel, spec, out, operands, update)
            return out
        result = self.inner.run(kernel, spec, None, *operands)
        if type(result) is tuple:
            return self.wrap(result[0], spec), self.wrap(result[1], spec)
        return self.wrap(result, spec)


def narrow_of(dtypes: list[Any]) -> str | None:
    """The type, lacking in NumPy, that operands of `dtypes` promote to in place of its stand-in."""
    names = {dtype_name(dtype) for dtype in dtypes}
    narrow = [name for name in names if _is_narrow(name)]
    return narrow[0] if len(narrow) == 1 and not names & {"float16", "float32"} else None


def _is_narrow(name: str) -> bool:
    try:
        return stand_in(name)[1]
    except TypeError:  # The type rules refuse it later, by its operand's name.
        return False
