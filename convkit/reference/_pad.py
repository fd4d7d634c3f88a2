"""Padding."""

from typing import Any

import numpy as np

from convkit._args import basic, dtypes, padding
from convkit._args.basic import Array, Ints
from convkit.reference._arrays import deliver
from convkit.reference._windows import source_cells


def pad(
    x: Array,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = 0,
    axes: Ints | None = None,
    out: Array = None,
) -> Array:
    """The plain twin of `convkit.pad`: one axis at a time, so a later axis fills the corners."""
    x = dtypes.as_numpy(x, "x")
    mode = padding.padding_mode(mode, "mode")
    if isinstance(pad_width, dict) and axes is not None:
        raise ValueError("Give either a dict for pad_width, or axes.")
    chosen = basic.axis_numbers(range(x.ndim) if axes is None else axes, x.ndim)
    widths = padding.pad_widths(pad_width, len(chosen))
    constants = padding.numpy_pairs(constant_values, len(chosen), "constant_values")
    padding.check_source([x.shape[axis] for axis in chosen], widths, mode, "pad_width")
    padded = x
    for axis, (low, high), pair in sorted(zip(chosen, widths, constants), key=lambda row: row[0]):
        before, after = (dtypes.fill_cell(value, x.dtype, "constant_values") for value in pair)
        n = x.shape[axis]
        positions = np.arange(basic.integer(n + low + high, "The padded length"))
        source = source_cells(positions, n, low, high, mode)
        rows = np.moveaxis(padded, axis, 0)
        longer = np.empty((positions.size, *rows.shape[1:]), x.dtype)
        longer[positions < low], longer[positions >= low] = before, after
        longer[source >= 0] = rows[source[source >= 0]]
        padded = np.moveaxis(longer, 0, axis)
    return deliver(padded, x.dtype, out)
