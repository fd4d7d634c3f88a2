"""Integers, flags, names and shapes."""

import math
import operator
from collections.abc import Collection, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

import numpy as np

Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
Ints: TypeAlias = int | np.integer[Any] | Sequence[int] | np.ndarray[Any, Any]
_Counts = TypeVar("_Counts", int, np.ndarray[Any, Any])

MAX_SPATIAL_AXES = 8
MAX_SIZE = 2**63 - 1
# While a compiler traces a call, the type of its symbolic integers. They pass for ints, so that the
# rules which give a result its shape leave that symbolic too. A graph serves the sizes for which
# every comparison comes out the same, so those rules avoid ones that ordinary sizes split.
symbolic_integer: ContextVar[type | None] = ContextVar("convkit.symbolic", default=None)


def ceil_div(count: _Counts, size: int) -> _Counts:
    """How many pieces of `size` it takes to hold `count`."""
    return -(-count // size)


def round_up(count: int, unit: int) -> int:
    return ceil_div(count, unit) * unit


def is_sequence(value: object) -> bool:
    """Whether `value` is a tuple, list, range or array with at least one axis."""
    return isinstance(value, (tuple, list, range)) or getattr(value, "ndim", 0) > 0


def integer(value: Any, name: str, minimum: int | None = None, where: str = "") -> int:
    """`value` as an int that fits 64 bits. Floats and bools are refused."""
    if type(value) is int and 1 <= value <= MAX_SIZE and (minimum or 0) <= value:
        return value
    try:
        if isinstance(value, bool) or "bool" in str(getattr(value, "dtype", "")):
            raise TypeError
        number: Any = value if type(value) is symbolic_integer.get() else operator.index(value)
    except TypeError:
        raise TypeError(
            f"{name} must be an integer{where}, but got {value!r} ({type(value).__name__})."
        ) from None
    if minimum is not None and number < minimum:
        raise ValueError(f"{name} must be at least {minimum}{where}, but got {number}.")
    if abs(number) > MAX_SIZE:
        raise ValueError(f"{name}={number}{where} overflows 64 bits. Use a smaller value.")
    return number


def integers(value: Any, name: str, minimum: int | None = None) -> Shape:
    """A sequence of integers as a tuple; one integer gives a tuple of one."""
    if not is_sequence(value):
        return (integer(value, name, minimum),)
    if type(value) is tuple and set(map(type, value)) == {int}:
        least = -MAX_SIZE if minimum is None else minimum
        if least <= min(value) and max(value) <= MAX_SIZE:
            return value
    return tuple(integer(v, name, minimum, f" on axis {i}") for i, v in enumerate(value))


def per_axis(value: Any, ndim: int, name: str, minimum: int | None = 1) -> Shape:
    """One integer for each of `ndim` axes, from an integer or a sequence."""
    if not is_sequence(value):
        return (integer(value, name, minimum),) * ndim
    values = integers(value, name, minimum)
    if len(values) != ndim:
        raise ValueError(
            f"{name}={values} has {len(values)} entries, but there are {ndim} spatial axes. "
            "Give one integer, or one for each axis."
        )
    return values


def flag(value: object, name: str) -> bool:
    """`value` as a bool. The integers 0 and 1 serve too."""
    if isinstance(value, int | np.bool_ | np.integer) and value in (0, 1):
        return bool(value)
    raise TypeError(f"{name} must be True or False, but got {value!r}.")


def choice(value: object, name: str, options: Collection[str]) -> str:
    """The entry of `options` that `value` spells, in any case."""
    if type(value) is str and value in options:
        return value
    listed = ", ".join(map(repr, options))
    if not isinstance(value, str):
        raise TypeError(f"{name} must be one of {listed}, but got {value!r}.")
    for option in options:
        if option.lower() == value.lower():
            return option
    raise ValueError(f"{name}={value!r} is not known. Choose from {listed}.")


def axis_numbers(axes: Any, ndim: int) -> Shape:
    """Distinct, non-negative axis numbers of an array with `ndim` axes."""
    given = integers(axes, "axes")
    for axis in given:
        if not -ndim <= axis < ndim:
            raise ValueError(
                f"axes={given} names axis {axis}, but x has {ndim} axes. Use {-ndim} to {ndim - 1}."
            )
    numbers = tuple(axis % ndim for axis in given)
    if len(set(numbers)) != len(numbers):
        raise ValueError(f"axes={given} names an axis twice. List each axis once.")
    return numbers


def checked_size(shape: Sequence[int], name: str) -> int:
    """The number of cells in `shape`, which must fit 64 bits."""
    size = math.prod(shape)
    if (size or math.prod(max(n, 1) for n in shape)) > MAX_SIZE:
        raise ValueError(f"The size of {name}, {tuple(shape)}, overflows 64 bits. Shrink it.")
    return size


def spatial_rank(ndim: int, name: str) -> int:
    """`ndim`, if that many spatial axes are supported."""
    if not 1 <= ndim <= MAX_SPATIAL_AXES:
        raise ValueError(
            f"{name} gives {ndim} spatial axes, but 1 to {MAX_SPATIAL_AXES} are supported."
        )
    return ndim
