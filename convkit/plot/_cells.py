"""What a picture shows along one axis. The middle of a long axis is left out."""

import enum
from typing import NamedTuple

import numpy as np

from convkit.geometry._axis import Axis


class Kind(enum.IntEnum):
    """Where two axes cross, the larger kind shows."""

    INPUT = 0
    CROPPED = 1
    PADDING = 2
    OVERHANG = 3
    GAP = 4


class Cell(NamedTuple):
    position: int | None  # counted from the first input cell; None for the gap
    kind: Kind
    reads: int


def shortened(first: int, stop: int, most: int) -> list[int | None]:
    """The numbers from `first` up to `stop`; if they are too many, both ends around a None."""
    if stop - first <= most:
        return list(range(first, stop))
    half = (most - 1) // 2
    return [*range(first, first + half), None, *range(stop - half, stop)]


def _cell(axis: Axis, position: int | None) -> Cell:
    if position is None:
        return Cell(None, Kind.GAP, 0)
    if position in axis.kept:
        # Taps and windows play the same part, so count over whichever is fewer.
        (few, step), (many, other) = sorted(
            [(axis.kernel, axis.dilation), (axis.windows, axis.stride)]
        )
        index, rest = np.divmod(position + axis.low - np.arange(few) * step, other)
        return Cell(position, Kind.INPUT, int(((rest == 0) & (index >= 0) & (index < many)).sum()))
    if 0 <= position < axis.size:
        return Cell(position, Kind.CROPPED, 0)
    return Cell(position, Kind.PADDING if position < axis.size + axis.high else Kind.OVERHANG, 0)


def cells_of(axis: Axis, most: int) -> list[Cell]:
    """The cells to draw: the input, its padding and any overhang."""
    stop = max(axis.size, axis.size + axis.high + axis.overhang)
    return [_cell(axis, position) for position in shortened(min(0, -axis.low), stop, most)]


def taps_of(axis: Axis, window: int, cells: list[Cell]) -> list[int]:
    """The places in `cells` that a window's taps fall on."""
    start = window * axis.stride - axis.low
    taps = range(start, start + axis.span, axis.dilation)
    return [
        i for i, cell in enumerate(cells) if cell.position is not None and cell.position in taps
    ]
