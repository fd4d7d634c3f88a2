"""Options that only the pools take."""

import math
import numbers
from typing import Any

from convkit._args import basic
from convkit._args.basic import Shape


def _real(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, but got {value!r}.")
    try:
        return float(value)
    except OverflowError:
        return math.inf


def divisor(value: Any) -> float | None:
    """The `divisor` of an average."""
    if value is None:
        return None
    number = _real(value, "divisor")
    if number == 0 or not math.isfinite(number):
        raise ValueError(f"divisor={value!r} must be finite and not zero. None counts the cells.")
    return number


def exponent(value: Any) -> float:
    """The `p` of `lp_pool`."""
    number = _real(value, "p")
    if not 0 < number < math.inf:
        raise ValueError(
            f"p={value!r} must be positive and finite. For p=inf, use max_pool(abs(x), ...)."
        )
    return number


def bin_counts(output_size: Any, spatial: Shape) -> Shape:
    """The `output_size` of an adaptive pool. An entry of None keeps that axis's length."""
    basic.integers(spatial, "The spatial length of x", 1)
    if basic.is_sequence(output_size):
        output_size = [n if m is None else m for m, n in zip(output_size, spatial)]
    return basic.per_axis(output_size, len(spatial), "output_size")


def unpool_rank(spatial_ndim: Any, shape: Shape) -> int:
    """The number of spatial axes in `max_unpool`."""
    if spatial_ndim is not None:
        return basic.spatial_rank(basic.integer(spatial_ndim, "spatial_ndim"), "spatial_ndim")
    if len(shape) < 4:
        raise ValueError(
            f"input_shape={shape} may or may not have batch and channel axes. Pass spatial_ndim."
        )
    return basic.spatial_rank(len(shape) - 2, f"input_shape={shape}")
