"""The complementary error function, which the array-API standard lacks.

For z >= 0, erfc(z) exp(z²) is smooth in u = z / (z + `_KNEE`), so a short polynomial fits it.
"""

import functools
import math
from typing import Any

import numpy as np

from convkit._args.basic import Array

_KNEE = 3.0
_REACH = 26.0  # of the fit: exp(z²) overflows soon after it, and erfc is below 1e-295
_SCALE = 2 * (_REACH + _KNEE) / _REACH  # u * _SCALE - 1 runs from -1 to 1
_DEGREES = {32: 10, 64: 22}  # by the bits of a float


@functools.cache
def _coefficients(degree: int) -> list[float]:
    """Of the polynomial in u * `_SCALE` - 1, from the highest power down."""

    def scaled(point: float) -> float:
        u = (point + 1) / _SCALE
        z = _KNEE * u / (1 - u)
        return math.erfc(z) * math.exp(z * z)

    chebyshev = np.polynomial.chebyshev
    points = chebyshev.chebpts1(degree + 1)
    series = chebyshev.chebfit(points, [scaled(point) for point in points], degree)
    return [float(c) for c in chebyshev.cheb2poly(series)[::-1]]


def erfc(xp: Any, x: Array) -> Array:
    """Of finite float32 or float64 cells, to a few roundings of 1."""
    negative = x < 0
    z = xp.where(negative, -x, x)
    point = z / (z + _KNEE) * _SCALE - 1
    first, *rest = _coefficients(_DEGREES[xp.finfo(x.dtype).bits])
    total: Array = first
    for coefficient in rest:
        total = total * point + coefficient
    tail = total * xp.exp(-z * z)
    return xp.where(negative, 2 - tail, tail)
