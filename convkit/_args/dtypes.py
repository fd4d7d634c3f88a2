"""The type rules: what promotes to what, and which fill values a type can hold."""

import contextlib
import numbers
import sys
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]
NDArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]
# A dtype, or for a list of Python numbers one of the keys of `_WEAK`.
Operand: TypeAlias = DType | str

_WEAK = {"bool": False, "int": 0, "negative int": 0, "float": 0.0, "complex": 0j}
_KIND_RANK = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
# How NumPy holds another library's bfloat16 cells. It can move them, but not compute with them.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])


def is_masked(value: object) -> bool:
    """Whether `value` is a masked array. `numpy.ma` is slow to import, so it is only looked up."""
    masked = getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())
    return isinstance(value, masked)


def _holds_masked(value: object, ndim: int) -> bool:
    if ndim > 1 and isinstance(value, list | tuple):
        return any(_holds_masked(row, ndim - 1) for row in value)
    return is_masked(value)


def as_numpy(value: Any, name: str) -> NDArray:
    """`value` as a plain NumPy array of a fixed-size dtype."""
    if type(value) is not np.ndarray:
        try:
            given, value = value, np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} is not a rectangular array: {error}") from None
        if _holds_masked(given, value.ndim):
            raise TypeError(
                f"{name} is or holds a masked array, whose mask would be lost. "
                "Fill its gaps with numpy.ma.filled."
            )
    if value.dtype.hasobject:
        raise TypeError(
            f"{name} has dtype {value.dtype}, whose cells are not plain bytes. "
            "Convert it to a fixed-size dtype with astype."
        )
    return value


def weak_type(given: object) -> str | None:
    """The weak type of weights given as Python numbers or lists; None for arrays."""
    if not isinstance(given, list | tuple | range | int | float | complex):
        return None
    values = np.asarray(given)
    if values.dtype.kind == "i" and (values < 0).any():
        return "negative int"
    return {"b": "bool", "i": "int", "u": "int", "f": "float", "c": "complex"}.get(
        values.dtype.kind
    )


def numeric(dtype: DType, name: str, *, ordered: bool = False) -> DType:
    """`dtype` in native byte order, if arithmetic (or with `ordered`, max) takes it."""
    if dtype.kind not in _KIND_RANK or dtype.itemsize > (16 if dtype.kind == "c" else 8):
        raise TypeError(
            f"{name} has dtype {dtype}, but arithmetic needs bool, an integer, float16, float32, "
            "float64, complex64 or complex128. Convert it with astype."
        )
    if ordered and dtype.kind == "c":
        raise TypeError(
            f"{name} has dtype {dtype}, and complex numbers have no order. Pass abs({name})."
        )
    return np.dtype(dtype.str[1:])


def _promote(operands: dict[str, Operand | None]) -> tuple[DType, bool]:
    """The common type, and whether it is a float only because uint64 met a signed type."""
    strong = [numeric(t, n) for n, t in operands.items() if isinstance(t, np.dtype)]
    weak = [t for t in operands.values() if isinstance(t, str)]
    if "negative int" in weak and np.result_type(*strong).kind == "u":
        # No wider type is signed. Sums of uint64 wrap as those of int64 do, bit for bit.
        strong = [np.dtype(np.int64) if t == np.uint64 else t for t in strong]
        strong.append(np.dtype(np.int8))
    common = np.result_type(*strong, *(_WEAK[t] for t in weak))
    exact = all(t.kind in "biu" for t in strong) and not {"float", "complex"} & set(weak)
    return common, exact and common.kind == "f"


def _requested(dtype: Any, natural: DType) -> DType:
    try:
        wanted = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise TypeError(f"dtype={dtype!r} is not a data type, such as 'float32'.") from None
    wanted = numeric(wanted, "The result")
    if _KIND_RANK[wanted.kind] < _KIND_RANK[natural.kind]:
        raise TypeError(
            f"dtype={wanted} cannot hold a result of type {natural} without losing part of it. "
            "Leave dtype out and convert the result with astype."
        )
    return wanted


def sum_dtype(dtype: Any = None, /, **operands: Operand | None) -> DType:
    """The type of a sum of products of `operands`, or `dtype` if that may stand for it."""
    common, mixed = _promote(operands)
    if mixed and (dtype is None or _requested(dtype, np.dtype(bool)).kind not in "fc"):
        listed = ", ".join(f"{n} is {t}" for n, t in operands.items() if t is not None)
        raise TypeError(
            f"No integer type holds both uint64 and signed values ({listed}). "
            "Convert one with astype, or pass dtype=float64."
        )
    if dtype is not None:
        return _requested(dtype, common)
    return accumulator(common) if common.kind in "biu" else common


def mean_dtype(dtype: Any = None, /, **operands: Operand | None) -> DType:
    """The type of a mean of `operands`, or `dtype` if that may stand for it."""
    common, _ = _promote(operands)
    natural = _FLOAT64 if common.kind in "biu" else common
    return natural if dtype is None else _requested(dtype, natural)


def saturated_dtype(dtype: Any, /, **operands: Operand | None) -> DType:
    """The type of a result under `saturate`: `dtype`, or else that of the operand `x`."""
    if _promote(operands)[0].kind == "c":
        raise TypeError("saturate=True needs real operands: complex numbers have no order.")
    result = _requested(operands["x"] if dtype is None else dtype, np.dtype(bool))
    if result.kind not in "iu":
        source = "x has dtype" if dtype is None else "dtype is"
        raise TypeError(
            f"saturate=True rounds and clips to an integer type, but {source} {result}. "
            "Pass a dtype such as 'uint8', or leave saturate out."
        )
    return result


def ordered_dtype(dtype: Any, x: DType) -> DType:
    """The type of a cell that is chosen from `x` by its order, or `dtype` if that may hold it."""
    natural = numeric(x, "x", ordered=True)
    if dtype is None:
        return natural
    return numeric(_requested(dtype, natural), "The result", ordered=True)


def accumulator(dtype: DType) -> DType:
    """The narrowest type in which a result of `dtype` may be summed."""
    if dtype.kind in "biu":
        return np.dtype(np.uint64 if dtype.kind == "u" else np.int64)
    return _FLOAT32 if dtype.itemsize == 2 else dtype


def real_dtype(dtype: DType) -> DType:
    """The type of one part of a complex `dtype`; any other is returned as it is."""
    if dtype.kind != "c":
        return dtype
    return np.dtype(f"{dtype.byteorder}f{dtype.itemsize // 2}")


def _constant(scalar: Any, name: str) -> Any:
    """The number in another library's 0-d array, if nothing is lost by reading it now."""
    if not getattr(scalar, "requires_grad", False):
        with contextlib.suppress(AttributeError, RuntimeError, TypeError):
            return scalar.item()
    raise TypeError(
        f"{name} must be a constant, but got a {type(scalar).__name__} that is tracked, traced or "
        "lazy. Pass a Python number."
    )


def fill_cell(value: Any, dtype: DType, name: str = "fill_value") -> NDArray:
    """`value` as a read-only 0-d array of `dtype`. Only floats may round."""
    cell = np.zeros((), dtype)
    if type(value) is int and value == 0 and dtype.kind in _KIND_RANK:
        cell.flags.writeable = False
        return cell
    if getattr(value, "ndim", None) == 0 and not isinstance(value, np.generic):
        value = value[()] if isinstance(value, np.ndarray) else _constant(value, name)
    if dtype.kind in _KIND_RANK:
        if not isinstance(value, numbers.Number | np.bool_):
            raise TypeError(f"{name} must be a single number, but got {value!r}.")
        number: Any = value
        if dtype.kind != "c" and isinstance(number, complex | np.complexfloating):
            if number.imag != 0:
                raise TypeError(f"{name}={value!r} is complex, but the data is {dtype}.")
            number = number.real
        try:
            with np.errstate(over="raise", invalid="ignore"):
                cell[()] = number if dtype.kind in "fc" else int(number)
            fits = dtype.kind in "fc" or int(cell) == number
        except (OverflowError, ValueError, FloatingPointError):
            fits = False
        if not fits:
            raise ValueError(
                f"{name}={value!r} cannot be stored as {dtype}. Choose a value of that type, or "
                "convert the data to a wider one."
            )
    elif not (dtype.kind == "V" and isinstance(value, int) and value == 0):
        try:
            cell[()] = value
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"{name}={value!r} cannot be stored as {dtype}: {error}") from None
        if dtype.kind in "SU" and cell != np.asarray(value).astype(dtype.kind):
            raise ValueError(f"{name}={value!r} is too long for {dtype}. Shorten it.")
    cell.flags.writeable = False
    return cell


def real_cell(value: Any, *exact: DType) -> NDArray:
    """A real fill value, as the first of the `exact` types that holds it; or else as float64."""
    rounded = fill_cell(value, _FLOAT64)
    for dtype in exact:
        with contextlib.suppress(ValueError):
            return fill_cell(value, dtype)
    return rounded


def saturated_fill(value: Any, **operands: Operand | None) -> NDArray:
    """The fill of sums under `saturate`. It has an integer type just if they are whole."""
    common, mixed = _promote(operands)
    whole = mixed or common.kind in "biu"
    return real_cell(value, *[np.dtype(np.int64), np.dtype(np.uint64)] * whole)


def extreme_of_none(dtype: DType, smallest: bool = False) -> NDArray:
    """The maximum of no cells, which is the lowest value; or their minimum, the highest. 0-d."""
    if dtype.kind == "b":
        return np.array(smallest)
    if dtype.kind == "f":
        return np.array(np.inf if smallest else -np.inf, dtype)
    return np.array(np.iinfo(dtype).max if smallest else np.iinfo(dtype).min, dtype)
