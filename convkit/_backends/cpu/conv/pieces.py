"""Cuts a long or strided kernel into short ones of stride 1, which share Winograd's points.

Each phase of the stride is cut evenly, so a piece has the most taps or one fewer. A short piece
ends in a zero tap, which is its weight at the point at infinity. The cell that only this tap meets
enters no other point. So that product is skipped, and the zero tap costs and spreads nothing.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convkit._args.basic import Shape, ceil_div
from convkit._args.conv import WINOGRAD_TAPS
from convkit._args.dtypes import NDArray
from convkit._backends.cpu.conv.problem import ConvAxis


def _cuts(axis: ConvAxis) -> int:
    """The pieces of one phase."""
    return ceil_div(axis.taps, axis.stride * WINOGRAD_TAPS)


def count(axis: ConvAxis) -> int:
    return axis.stride * _cuts(axis)


def most_taps(axis: ConvAxis) -> int:
    return ceil_div(axis.taps, count(axis))


def products(axis: ConvAxis, points: int) -> int:
    """Of all pieces, for one tile."""
    return axis.taps + count(axis) * (points - most_taps(axis))


def _taps(axis: ConvAxis) -> list[list[int]]:
    """The taps of each piece. The first piece is never short."""
    phases = (np.arange(phase, axis.taps, axis.stride) for phase in range(axis.stride))
    return [piece.tolist() for taps in phases for piece in np.array_split(taps, _cuts(axis))]


class Tables(NamedTuple):
    """Each has a row for each piece of the whole kernel."""

    starts: NDArray  # of its first tap, in the staged box
    taps: NDArray  # the number of each of its taps in the kernel, or -1 for a zero tap
    skipped: NDArray  # for each point, whether its weights are zero


def tables(axes: Sequence[ConvAxis], points: Shape, tap_steps: Shape) -> Tables:
    """`tap_steps` lead from one tap of each axis to the next, in the staged box."""
    kernel, shape = [axis.taps for axis in axes], tuple(map(most_taps, axes))
    numbers = np.arange(math.prod(kernel)).reshape(kernel)
    every = list(itertools.product(*map(_taps, axes)))
    firsts = np.array([[taps[0] for taps in piece] for piece in every], np.intp)
    found = Tables(
        firsts @ np.array(tap_steps, np.intp),
        np.full((len(every), *shape), -1, np.intp),
        np.zeros((len(every), *points), np.intp),
    )
    for piece, own, skipped in zip(every, found.taps, found.skipped):
        own[tuple(slice(len(taps)) for taps in piece)] = numbers[np.ix_(*piece)]
        for a, taps in enumerate(piece):
            if len(taps) < shape[a]:
                infinity = (points[a] - 1) // 2 * 2  # kernels/winograd.h orders the points
                skipped.swapaxes(0, a)[infinity] = 1
    return found
