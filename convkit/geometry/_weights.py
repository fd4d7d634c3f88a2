"""What the weights of the taps over a cell add up to."""

import math
from collections.abc import Sequence

import numpy as np

from convkit._args.basic import Shape, ceil_div
from convkit._args.dtypes import NDArray
from convkit.geometry._axis import Axis


def _class_sums(weights: NDArray, axis: Axis, first: NDArray, counts: NDArray) -> NDArray:
    """Sum the leading axis of `weights` over each set of `axis.readers`.

    A difference of running sums would lose small weights after large ones. So taps are summed both
    ways within sections, which are no longer than a set that neither end of the kernel cuts short.
    Every set is then the end of one section, the start of one, or both (van Herk's method).
    """
    spacing = min(axis.tap_spacing, axis.kernel)
    rows = ceil_div(axis.kernel, spacing)
    window_spacing = axis.dilation // math.gcd(axis.stride, axis.dilation)
    length = min(max(axis.windows // window_spacing, 1), rows)
    sections = np.zeros((ceil_div(rows, length), length, spacing, *weights.shape[1:]))
    sections.reshape(-1, *weights.shape[1:])[: axis.kernel] = weights

    row, residue = np.divmod(first, spacing)
    section, start = np.divmod(row, length)
    last_section, stop = np.divmod(row + counts - 1, length)
    has_end = (counts > 0) & ((start > 0) | (last_section > section))
    has_start = (counts > 0) & ((last_section > section) | (start == 0))
    sums = np.zeros((len(first), *weights.shape[1:]))
    ends = sections[:, ::-1].cumsum(axis=1)[:, ::-1]
    sums[has_end] = ends[section[has_end], start[has_end], residue[has_end]]
    starts = sections.cumsum(axis=1, out=sections)
    sums[has_start] += starts[last_section[has_start], stop[has_start], residue[has_start]]
    return sums


def weightless_cell(axes: Sequence[Axis], weights: NDArray) -> Shape | None:
    """A cell over which the `weights`, of the kernel's shape, sum to zero; None if there is none.

    Time and memory follow the span and stride of the windows, not the size of the input.
    """
    totals, cells = weights, []
    for axis in axes:
        examples, first, counts = axis.tap_classes()
        with np.errstate(all="ignore"):
            totals = np.moveaxis(_class_sums(totals, axis, first, counts), 0, -1)
        cells.append(examples)
    if totals.all():
        return None
    classes = np.unravel_index(np.argmax(totals == 0), totals.shape)
    return tuple(int(examples[i]) for examples, i in zip(cells, classes))
