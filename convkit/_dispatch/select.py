"""Find the one library of a call's operands, and hand them to that library's module.

Each such module has a `route_for(names, operands, lead, wanted)`. Its operands are None, plain
NumPy weights or the library's arrays, of which the one at position `lead` is the first.
`wanted` is the backend that `config` chose, or None.
"""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from convkit._args.basic import Array
from convkit._args.dtypes import NDArray, as_numpy
from convkit._backends.operations import Signature
from convkit._config import check_memory
from convkit._dispatch.libraries import CUPY, DASK, JAX, NUMPY, TORCH, describe, library_of
from convkit._dispatch.route import Route
from convkit._ext.core.cache import Cache

_MODULES = {TORCH: "torch_route", JAX: "jax_route", DASK: "dask_route"}
_MOST_TYPES = 64

Router: TypeAlias = Callable[..., tuple[Route, Sequence[Array]]]
# The `route_for` of each type of array that `select` has met, NumPy's aside.
known_routers = Cache(_MOST_TYPES)


@functools.cache
def _router(library: str) -> Router:
    if library in (NUMPY, CUPY):
        module = importlib.import_module("convkit._dispatch.native")
        return module.numpy_route_for if library == NUMPY else module.cupy_route_for
    name = _MODULES.get(library, "portable_route")
    return importlib.import_module(f"convkit._dispatch.{name}").route_for


def _check_stored(array: Any, outer: list[int], name: str) -> None:
    """Refuse an array such as Zarr's or h5py's, or lists of them, that would not fit once read."""
    if hasattr(type(array), "__array_interface__") or not hasattr(type(array), "__array__"):
        return
    shape, dtype = getattr(array, "shape", None), getattr(array, "dtype", None)
    if isinstance(shape, tuple) and isinstance(dtype, np.dtype):
        check_memory(
            (*outer, *shape),
            dtype,
            f"{name}, a {type(array).__module__}.{type(array).__name__} that would be read whole",
            "Wrap it with dask.array.from_array, which reads a chunk at a time.",
        )


def _host_array(operand: Any, name: str) -> NDArray:
    """`as_numpy`, unless that would compute, copy from a device or drop gradients silently."""
    inner, outer = operand, []
    for _ in range(64):  # NumPy's most axes; a list may hold itself
        if not (isinstance(inner, list | tuple) and inner):
            break
        outer.append(len(inner))
        inner = inner[0]
    if library_of(inner) != NUMPY:
        raise TypeError(
            f"{name} is a {type(operand).__name__} that holds {describe(inner)}. "
            "Stack its items into one array of that library."
        )
    if hasattr(type(inner), "__dask_graph__") and inner.__dask_graph__() is not None:
        raise TypeError(
            f"{name} is a lazy {type(inner).__name__}, which would be computed whole. "
            "Pass the Dask array inside it, or compute it first."
        )
    _check_stored(inner, outer, name)
    return as_numpy(operand, name)


def select(
    signature: Signature, operands: tuple[Any, ...], wanted: str | None
) -> tuple[Route, Sequence[Array]]:
    """`dispatch`, with the choice of backend as an argument."""
    names, arrays = signature.names, list(operands)
    library, lead = None, 0
    for position, operand in enumerate(operands):
        if operand is None:
            if position < signature.required:
                raise TypeError(f"{names[position]} must be an array, but got None.")
            continue
        own = library_of(operand)
        is_weights = position >= len(signature.data) and names[position] not in signature.addend
        if own == NUMPY:
            arrays[position] = _host_array(operand, names[position])
            if is_weights:
                continue
        if library is None:
            library, lead = own, position
        elif own != library and not (
            library == DASK and is_weights and own == library_of(operands[lead]._meta)
        ):
            raise TypeError(
                f"{names[lead]} is {describe(operands[lead])}, but {names[position]} is "
                f"{describe(operand)}. Convert one of them: only NumPy weights may accompany "
                "another library's array."
            )
    router = _router(library or NUMPY)
    if library not in (None, NUMPY):
        kind: Any = type(operands[lead])
        known_routers.put(kind, router)
    return router(names, arrays, lead, wanted)
