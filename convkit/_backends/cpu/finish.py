"""How sums become a result. `_ext/core/finish.pxd` carries it out."""

from collections.abc import Callable

import numpy as np

from convkit._args.dtypes import BFLOAT16, DType, NDArray, real_dtype
from convkit._backends.cpu.bfloat16 import rounded
from convkit._backends.cpu.numbers import code_of
from convkit._ext.core.cache import Cached
from convkit._ext.core.staging import cell_code

_SATURATED = 32  # as in _ext/kernels/types.h


@Cached
def plan_finish(arithmetic: DType, result: DType) -> dict[str, int]:
    """For sums of one type, and a result of another; or of its parts, if it is complex."""
    return {
        "type": cell_code(arithmetic),
        "code": code_of(result, arithmetic),
        "in_place": is_plain(arithmetic, result),
    }


def plan_saturation(arithmetic: DType, result: DType) -> dict[str, int]:
    """The same, if sums are rounded to even and clipped to an integer type."""
    return {
        "type": cell_code(arithmetic),
        "code": cell_code(result) + _SATURATED,
        "in_place": False,
    }


def is_plain(arithmetic: DType, result: DType) -> bool:
    """Whether the result's cells can hold the sums while they are added up."""
    return code_of(result, arithmetic) == cell_code(arithmetic)


def write_sums(y: NDArray, sums: NDArray) -> None:
    """Finish sums that NumPy holds. They are broadcast to y."""
    if y.dtype == BFLOAT16:
        exact = sums.astype(np.float32 if sums.dtype == np.float32 else np.float64, copy=False)
        y, sums = y.view(np.uint16), rounded(exact).view(np.uint16)
    y[...] = sums


def write_zeros(y: NDArray) -> None:
    # NumPy fills records many times more slowly than numbers.
    (y.view(np.uint16) if y.dtype == BFLOAT16 else y).fill(0)


def mend_means(y: NDArray, x: NDArray, average: Callable[[NDArray, NDArray], object]) -> None:
    """Make again, from a copy of x that is scaled down, the means in y whose sums overflowed.

    `average(x, y)` writes means.
    """
    if x.dtype.kind not in "fc" or x.itemsize == 2 or np.isfinite(y).all():
        return
    scaled, means = x.astype(y.dtype, order="C"), np.empty_like(y)
    # By parts, since a complex product would spread an infinity.
    real = real_dtype(scaled.dtype)
    with np.errstate(all="ignore"):
        scaled.view(real)[...] *= 2.0**-64
        average(scaled, means)
        parts = y.view(real)
        np.multiply(means.view(real), 2.0**64, out=parts, where=~np.isfinite(parts))
