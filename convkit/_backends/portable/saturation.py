"""`saturate`: from sums or cells to an integer type, with no wrapping."""

import numpy as np

from convkit._args.basic import Array
from convkit._args.dtypes import DType
from convkit._backends.portable.library import Library

_INT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)


def _limited(lib: Library, values: Array, below: Array, above: Array, dtype: DType) -> Array:
    """`values` as `dtype`, but for its limits where the true ones lie `below` or `above` it."""
    limits = np.iinfo(dtype)
    values = lib.cast(lib.finish(values, dtype), lib.working(dtype))
    for beyond, limit in ((below, limits.min), (above, limits.max)):
        values = lib.xp.where(beyond, lib.constant(np.array(limit, dtype), values.dtype), values)
    return lib.finish(values, dtype)


def rounded(lib: Library, values: Array, dtype: DType) -> Array:
    """Floats to the nearest integers of `dtype`, ties to even. NaN gives 0."""
    xp, dtype = lib.xp, lib.stored(dtype)
    limits = np.iinfo(dtype)
    values = xp.round(lib.cast(lib.detach(values), lib.dtype(_FLOAT64)))
    # Both bounds are zero or a power of two, so a float holds them.
    below, above = values < float(limits.min), values >= float(limits.max + 1)
    values = xp.where(below | above | xp.isnan(values), xp.zeros_like(values), values)
    return _limited(lib, values, below, above, dtype)


def settled(lib: Library, wrapped: Array, estimate: Array, dtype: DType) -> Array:
    """Whole numbers of any size, clipped exactly to `dtype`.

    `wrapped` holds them modulo 2**64, as int64. `estimate` holds them as float64, with an error
    below 2**62: it only has to tell how often they wrapped. For NumPy arrays, pass `NumpyLibrary`.
    """
    xp, dtype = lib.xp, lib.stored(dtype)
    limits, widest = np.iinfo(dtype), np.iinfo(lib.stored(_INT64))
    turns = xp.round((estimate - lib.cast(wrapped, estimate.dtype)) * 2.0**-widest.bits)
    if limits.max > widest.max:  # Read as unsigned, a negative number has one turn fewer.
        turns = turns - lib.cast(wrapped < 0, turns.dtype)
        return _limited(lib, wrapped, turns < 0, turns > 0, dtype)
    below = (turns < 0) | ((turns == 0) & (wrapped < int(limits.min)))
    above = (turns > 0) | ((turns == 0) & (wrapped > int(limits.max)))
    return _limited(lib, wrapped, below, above, dtype)


def clipped(lib: Library, values: Array, source: DType, dtype: DType) -> Array:
    """Integers, which hold `source` in its `working` type, clipped to `dtype`."""
    estimate = lib.cast(lib.finish(values, source), lib.dtype(_FLOAT64))
    return settled(lib, lib.cast(values, lib.index), estimate, dtype)
