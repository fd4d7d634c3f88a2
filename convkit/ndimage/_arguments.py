"""The forms in which SciPy takes axes, modes, numbers and small arrays."""

import inspect
import math
import numbers
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from convkit._args import basic, dtypes
from convkit._args.basic import Array, Shape
from convkit._args.dtypes import DType, NDArray
from convkit._args.padding import NDIMAGE_MODES
from convkit._backends.operations import Signature
from convkit._dispatch import dispatch

_SIGNATURES = {name: Signature(data=(name,)) for name in ("weights", "footprint", "structure")}


def warn(message: str) -> None:
    """Warn at the line that called into this package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__package__") in (
        __package__,
        "convkit._dispatch",
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


def _entries(value: Any) -> list[Any] | None:
    """The entries of a sequence or an array; None for a single value."""
    ndim = getattr(value, "ndim", None)
    if ndim is not None:
        return [value[i, ...] for i in range(value.shape[0])] if ndim else None
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else None


def each(value: Any, name: str, count: int) -> list[Any]:
    """An entry for each of `count` axes, from one value or a sequence."""
    entries = _entries(value)
    if entries is None:
        return [value] * count
    if len(entries) != count:
        raise ValueError(
            f"{name}={value!r} has {len(entries)} entries, but {count} axes are filtered. "
            "Give one value, or one for each axis."
        )
    return entries


def each_by_axis(value: Any, name: str, axes: Shape, ndim: int) -> dict[int, Any]:
    """`each`, by axis, where a sequence may also have an entry for every axis of the input."""
    entries = _entries(value)
    if entries is None or len(entries) == ndim:
        return dict(enumerate(each(value, name, ndim)))
    return dict(zip(axes, each(value, name, len(axes))))


def one_axis(axis: Any, ndim: int, name: str = "axis") -> int:
    """An axis of the input, counted from the first."""
    try:
        number = basic.integer(axis, name)
    except TypeError:
        raise TypeError(f"{name}: {axis!r} cannot be interpreted as an integer.") from None
    if not -ndim <= number < ndim:
        raise ValueError(f"{name}: {number} is out of range, since input has {ndim} axes.")
    return number % ndim


def chosen_axes(axes: Any, ndim: int) -> Shape:
    """The `axes` argument, in the order given."""
    if axes is None:
        return tuple(range(ndim))
    entries = _entries(axes)
    chosen = tuple(one_axis(a, ndim, "axes") for a in ([axes] if entries is None else entries))
    if len(set(chosen)) != len(chosen):
        raise ValueError(f"axes must be unique, but axes={axes!r} names one twice.")
    return chosen


def one_mode(mode: Any) -> str:
    """A mode, by its name in `convkit.pad`."""
    if _entries(mode) is not None:
        raise TypeError(f"mode={mode!r} is a sequence, but this filter takes one for all axes.")
    name = mode.item() if isinstance(mode, np.ndarray) else mode
    return NDIMAGE_MODES[basic.choice(name, "mode", NDIMAGE_MODES)]


def modes(mode: Any, count: int) -> list[str]:
    return [one_mode(entry) for entry in each(mode, "mode", count)]


def origins(origin: Any, count: int) -> list[int]:
    return [basic.integer(entry, "origin") for entry in each(origin, "origin", count)]


def real(value: Any, name: str) -> float:
    """A finite number."""
    if type(value) in (int, float) and abs(value) <= basic.MAX_SIZE:
        return float(value)
    number = complex(dtypes.fill_cell(value, np.dtype(np.complex128), name))
    if number.imag or not math.isfinite(number.real):
        raise ValueError(f"{name} must be real and finite, but got {value!r}.")
    return number.real


def fill_value(cval: Any, data: DType) -> Any:
    """`cval` as a Python number. An integer of 64 bits keeps them all."""
    if type(cval) is float or (type(cval) is int and abs(cval) <= basic.MAX_SIZE):
        return cval
    number = complex(dtypes.fill_cell(cval, np.dtype(np.complex128), "cval"))
    if number.imag and data.kind != "c":
        raise TypeError(f"cval={cval!r} is complex, but input is {data}. Give a real number.")
    exact = cval.item() if hasattr(cval, "item") else cval
    if isinstance(exact, numbers.Integral) and -(2**63) <= int(exact) < 2**64:
        return int(exact)
    return number if number.imag else number.real


def small_array(value: Array, name: str) -> tuple[DType, NDArray | None]:
    """The type of weights, a footprint or a structure, and its values if they can be read."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value.dtype, value
    route, (array,) = dispatch(_SIGNATURES[name], (value,))
    dtype = route.dtype_of(array)
    if dtype.kind not in "biufc":
        raise TypeError(f"{name} has dtype {dtype}, but must hold numbers.")
    if isinstance(array, np.ndarray):
        return dtype, array
    return dtype, None if dtype.kind == "c" else route.peek(array)
