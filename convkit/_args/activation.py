"""The `activation` of a layer."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from convkit._args import basic
from convkit._args.dtypes import DType, accumulator

Bound: TypeAlias = int | float | None
ActivationLike: TypeAlias = str | tuple[Any, Any] | list[Any] | None

_NAMES = ("relu", "gelu", "silu")


class Activation(NamedTuple):
    """For an integer result the bounds are ints within its range. For a floating one they are
    floats that its accumulator holds."""

    kind: str  # "clip", "gelu" or "silu"
    low: Bound = None
    high: Bound = None


def activated_dtype(dtype: DType) -> DType:
    """The type in which `add` and the activation meet the sums of a result of `dtype`."""
    return np.dtype(np.int64) if dtype.kind == "u" and dtype.itemsize < 8 else accumulator(dtype)


def _bound(value: Any, given: Any) -> Bound:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if value is None:
        return None
    if isinstance(value, int | np.integer) and not isinstance(value, bool | np.timedelta64):
        return int(value)
    if not isinstance(value, float | np.floating):
        raise TypeError(
            f"activation={given!r} has the bound {value!r} ({type(value).__name__}). "
            "Give a real number, or None for no bound."
        )
    if math.isnan(value):
        raise ValueError(f"activation={given!r} has a bound that is NaN. Give None for no bound.")
    return float(value)


def checked(value: Any) -> str | tuple[Bound, Bound] | None:
    """The argument as a name, a pair of Python numbers or None, whatever the result's type."""
    if value is None:
        return None
    if isinstance(value, str):
        return basic.choice(value, "activation", _NAMES)
    if not isinstance(value, tuple | list):
        raise TypeError(
            f"activation must be {', '.join(map(repr, _NAMES))}, a pair (low, high) or None, "
            f"but got {value!r}."
        )
    if len(value) != 2:
        raise ValueError(
            f"activation={value!r} has {len(value)} entries. Give (low, high), with None for "
            "no bound."
        )
    low, high = (_bound(each, value) for each in value)
    if low is not None and high is not None and low > high:
        raise ValueError(f"activation={value!r} has low above high. Give (low, high).")
    return None if low is None and high is None else (low, high)


def _rounded(bound: Bound, dtype: DType) -> float | None:
    if bound is None:
        return None
    try:
        with np.errstate(over="ignore"):
            return float(accumulator(dtype).type(bound))
    except OverflowError:
        return math.inf if bound > 0 else -math.inf


def _whole(low: Bound, high: Bound, dtype: DType, given: Any) -> tuple[Bound, Bound]:
    """A bound beyond the range of `dtype` moves to its end."""
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if any(isinstance(b, float) and math.isfinite(b) and b % 1 for b in (low, high)):
        raise ValueError(
            f"activation={given!r} has a fractional bound, but the result is {dtype}. "
            "Give whole numbers, or a floating dtype."
        )
    if (low is not None and low > most) or (high is not None and high < least):
        raise ValueError(
            f"activation={given!r} leaves no value that the result's {dtype} can hold. "
            f"Give bounds that meet {least} to {most}, or a wider dtype."
        )
    return (
        None if low is None else int(max(low, least)),
        None if high is None else int(min(high, most)),
    )


def resolve(value: Any, dtype: DType) -> Activation | None:
    """The activation of a result of `dtype`."""
    chosen = checked(value)
    if chosen is None:
        return None
    if dtype.kind == "c":
        raise TypeError(
            f"activation={value!r} needs a real result, but this one is {dtype}. Leave it out."
        )
    if chosen == "relu":
        chosen = (0, None)
    if isinstance(chosen, str):
        if dtype.kind != "f":
            raise TypeError(
                f"activation={value!r} needs a floating result, but this one is {dtype}. "
                "Pass dtype='float32'."
            )
        return Activation(chosen)
    if dtype.kind == "f":
        return Activation("clip", *(_rounded(bound, dtype) for bound in chosen))
    return Activation("clip", *_whole(*chosen, dtype, value))
