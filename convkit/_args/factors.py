"""Whether a kernel is an outer product, and of what."""

import functools

import numpy as np

from convkit._args.dtypes import NDArray

_ROUNDINGS = 4  # in the last place, that a weight may be off by for each axis


def is_whole(array: NDArray) -> bool:
    """Whether every cell is an integer, in both parts if it is complex."""
    return array.dtype.kind in "biu" or bool((np.isfinite(array) & (array == array.round())).all())


def _reduced(line: NDArray) -> NDArray:
    """A line of real, whole numbers without their common factor, as Python's integers."""
    numbers = np.array([int(value) for value in line], object)
    return numbers // max(np.gcd.reduce(np.abs(numbers)), 1)


def outer_factors(kernel: NDArray) -> list[NDArray] | None:
    """A line for each axis, whose outer product is `kernel` to rounding; or None.

    Real, whole weights give whole lines and an exact product, and non-negative weights give
    non-negative lines. Each weight is matched relative to itself, so small ones count too.
    """
    if sum(n > 1 for n in kernel.shape) < 2:
        longest = int(np.argmax(kernel.shape))
        one = np.ones(1, kernel.dtype)
        return [kernel.ravel() if axis == longest else one for axis in range(kernel.ndim)]
    wide = kernel.astype(np.result_type(kernel.dtype, np.float64))
    if not np.isfinite(wide).all():
        return None
    pivot = np.unravel_index(np.abs(wide).argmax(), kernel.shape)
    through = [(*pivot[:axis], slice(None), *pivot[axis + 1 :]) for axis in range(kernel.ndim)]
    lines = [wide[through[0]], *(wide[line] / (wide[pivot] or 1) for line in through[1:])]
    rounding = np.finfo(kernel.dtype if kernel.dtype.kind in "fc" else np.float64)
    slack = _ROUNDINGS * kernel.ndim * float(min(rounding.eps, np.finfo(np.float32).eps))
    error = np.abs(functools.reduce(np.multiply.outer, lines) - wide)
    underflow = kernel.ndim * float(min(rounding.smallest_subnormal, 1e-44))
    if (error > slack * np.abs(wide) + underflow).any():
        return None
    if kernel.dtype.kind == "c" or not is_whole(kernel):
        return lines
    whole = [_reduced(kernel[line]) for line in through]
    at_pivot = functools.reduce(int.__mul__, (line[i] for line, i in zip(whole, pivot)))
    whole[0] = whole[0] * (int(kernel[pivot]) // (at_pivot or 1))
    if kernel.dtype.kind == "f":
        whole = [line.astype(np.float64) for line in whole]
    else:  # These wrap as the sums do.
        signed = np.uint64 if kernel.dtype.kind == "u" else np.int64
        whole = [(line % 2**64).astype(np.uint64).view(signed) for line in whole]
    if (functools.reduce(np.multiply.outer, whole) == kernel).all():
        return whole
    # Floats too large to hold a fraction are whole by accident.
    large = kernel.dtype.kind == "f" and abs(wide[pivot]) * float(rounding.eps) >= 1
    return lines if large else None


def check_outer(kernel: NDArray) -> None:
    """Refuse a kernel that ``algorithm="separable"`` cannot serve."""
    if kernel.size and outer_factors(kernel) is None:
        raise ValueError(
            f"algorithm='separable' cannot apply: the kernel of shape {kernel.shape} is not an "
            "outer product of one line for each axis. Use 'auto', 'direct' or 'fft'."
        )
