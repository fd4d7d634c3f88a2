"""Which library an array or a dtype belongs to. Nothing here imports one."""

from typing import Any

import array_api_compat as compat
import numpy as np

from convkit._args.dtypes import BFLOAT16, DType
from convkit._ext.core.cache import Cache, Cached

NUMPY, TORCH, JAX, CUPY, DASK = "NumPy", "torch", "JAX", "CuPy", "Dask"

_TESTS = (
    (TORCH, compat.is_torch_array),
    (JAX, compat.is_jax_array),
    (CUPY, compat.is_cupy_array),
    (DASK, compat.is_dask_array),
)
_MOST_TYPES = 256
_libraries = Cache(_MOST_TYPES)


def library_of(operand: object) -> str:
    """The name of an operand's library. Whatever is no library's array goes through NumPy."""
    kind: Any = type(operand)
    library = _libraries.get(kind)
    if library is None:
        library = NUMPY
        if not isinstance(operand, np.ndarray | np.generic):
            other = kind.__module__.partition(".")[0] if _has_namespace(operand) else NUMPY
            library = next((name for name, test in _TESTS if test(operand)), other)
        _libraries.put(kind, library)
    return library


def namespace_of(array: object) -> Any:
    """The array-API functions of an array's library, for work cell by cell."""
    return compat.array_namespace(array)


def _has_namespace(operand: object) -> bool:
    return hasattr(type(operand), "__array_namespace__")


def describe(operand: object) -> str:
    """An operand's kind, for a message."""
    library = library_of(operand)
    if library == NUMPY and not isinstance(operand, np.ndarray):
        return f"a {type(operand).__name__}, which is read as a NumPy array"
    article = "an" if library[0] in "aeiou" else "a"
    return f"{article} {library} {'tensor' if library == TORCH else 'array'}"


def dtype_name(dtype: Any) -> str:
    """The name of any library's dtype, such as "float32"."""
    if dtype is BFLOAT16:
        return "bfloat16"
    try:
        return np.dtype(dtype).name
    except (TypeError, ValueError):
        return str(dtype).rpartition(".")[2]


@Cached
def stand_in(name: str) -> tuple[DType, bool]:
    """The NumPy dtype that stands for a library's in the type rules, and whether it is wider.

    bfloat16 and the 8-bit floats count as float32, which holds them exactly and in which they
    are summed. The route narrows the result.
    """
    if name == "bfloat16" or name.startswith("float8_"):
        return np.dtype(np.float32), True
    if name == "complex32":
        return np.dtype(np.complex64), True
    if name in np.sctypeDict and np.dtype(name).kind in "biufc" and np.dtype(name).isbuiltin == 1:
        return np.dtype(name), False
    raise TypeError(
        f"dtype {name} is not supported. Use bool, or an integer, floating or complex type."
    )


def numpy_dtype(dtype: Any) -> DType | None:
    """A `dtype` argument of any library, as the type rules see it."""
    return None if dtype is None else stand_in(dtype_name(dtype))[0]
