"""ONNX's tensors that hold none of NumPy's own numbers: strings, and the types of ml_dtypes."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from convkit._args import dtypes
from convkit._args.dtypes import NDArray

Tensors: TypeAlias = dict[str, NDArray | None]


def is_text(array: NDArray) -> bool:
    """Whether `array` has one of NumPy's string types, or objects that are all str or bytes."""
    if array.dtype.kind == "O":
        return all(isinstance(cell, str | bytes) for cell in array.flat)
    return array.dtype.kind in "SUT"


def is_small_number(array: NDArray) -> bool:
    """Whether `array` holds bfloat16, or floats or integers of a few bits."""
    return array.dtype.type.__module__.partition(".")[0] == "ml_dtypes"


def as_tensor(value: Any, name: str) -> NDArray:
    """`value` as a NumPy array of a fixed-size dtype, or of strings."""
    if type(value) is np.ndarray and is_text(value):
        return value
    return dtypes.as_numpy(value, name)


def compute(operator: Callable[..., Any], tensors: Tensors) -> list[NDArray]:
    """The results of an operator that does arithmetic.

    bfloat16 runs as float32. The results are rounded back, unless an input is another float.
    """
    given = {name: array for name, array in tensors.items() if array is not None}
    widened, bfloat16 = dict(tensors), None
    for name, array in given.items():
        if is_small_number(array) and array.dtype.name == "bfloat16":
            widened[name], bfloat16 = array.astype(np.float32), array.dtype
        elif is_small_number(array) or is_text(array):
            raise TypeError(
                f"{name} has dtype {array.dtype}, which only Pad takes: ONNX defines no arithmetic "
                "on it. Convert it with astype."
            )
    result = operator(*widened.values())
    results = list(result) if isinstance(result, tuple) else [result]
    if bfloat16 is None or any(array.dtype.kind == "f" for array in given.values()):
        return results
    return [y.astype(bfloat16) if y.dtype == np.float32 else y for y in results]
