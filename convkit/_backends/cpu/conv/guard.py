"""Plans the mending that keeps the window rule under Winograd. See `_ext/conv/guard.pxd`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from convkit._args.basic import Shape, round_up
from convkit._args.dtypes import NDArray
from convkit._backends.cpu import machine
from convkit._backends.cpu.conv import layout
from convkit._backends.cpu.conv.layout import BoxAxis
from convkit._backends.cpu.conv.problem import BODY, MOST_AXES, Problem
from convkit._backends.cpu.conv.transforms import Tiles

# The error that a tile's peak leaves in a window without it, in units of eps * sum(abs(w)) * peak,
# is at most the product of the axes' growths, times (depth + 16) / (3 * taps). This fits the worst
# cases measured: one tap that is not zero, cells of random signs, and all `depth` channels of a
# partial sum alike, so that they round alike. Unlike channels give a fifth of it or less.
_GROWTH = {3: 2, 4: 2, 5: 4.4, 6: 4.4, 7: 12.8, 8: 12.8}  # by an axis's points
_FIXED_DEPTH = 16  # stands for the rounding of the transforms themselves
_LEAST_RATIO = 3  # normal data, rectified or not, stay below this
_WINDOW_BYTES = 168  # of a verdict, its infinities and its place in a direct sum


class Guard(NamedTuple):
    settings: dict[str, Any]
    offsets: NDArray  # of each pixel in the staged box
    tap_pixels: NDArray  # from a window's first pixel to each tap's
    terms: NDArray  # of a chunk


def _allowance(tiles: Tiles) -> float:
    """The greatest ratio of peaks that keeps the window rule, times a partial sum's depth."""
    dtype = tiles.problem.dtype
    growth = math.prod(_GROWTH[n] for n in tiles.points) / (3 * min(tiles.taps))
    return (1e-3 if dtype.itemsize == 4 else 1e-9) / (float(np.finfo(dtype).eps) * growth)


def deepest_sum(tiles: Tiles) -> int:
    """The most channels in a partial sum, if ordinary data are to need no mending."""
    return int(_allowance(tiles) / _LEAST_RATIO) - _FIXED_DEPTH


def cycles(pixels: int, chunks: float, vectors: int) -> float:
    """To find that a box needs no mending. A pixel has `vectors` of channels in all."""
    return pixels * (0.7 * vectors + 2 * chunks + 1)


def scratch_bytes(problem: Problem, box: Shape, pixels: int) -> int:
    """Most of it is touched only by a box that needs mending."""
    pixel = (2 * problem.channels + 3) * problem.dtype.itemsize + 2 * machine.CACHE_LINE
    return pixels * pixel + math.prod(box) * _WINDOW_BYTES


def plan_guard(tiles: Tiles, placed: Sequence[BoxAxis], staged_bytes: int, depth: int) -> Guard:
    """`depth` is the most roundings in a row, in a sum of the products."""
    body, lanes = placed[BODY:], tiles.problem.kernel_widths[0]
    lengths = [one.staged.length for one in body]
    steps = [math.prod(lengths[a + 1 :]) for a in range(len(body))]
    pixels = math.prod(lengths)
    offsets = np.zeros(round_up(pixels, lanes), np.intp)
    offsets[:pixels] = layout.grid_offsets(
        layout.steps(one.staged.length, one.cell_step) for one in body
    )
    tap_pixels = layout.grid_offsets(
        layout.steps(one.axis.taps, one.staged.tap_cells * step) for one, step in zip(body, steps)
    )
    terms = layout.term_offsets(placed)
    settings = {
        "ratio": _allowance(tiles) / (depth + _FIXED_DEPTH),
        "pixels": pixels,
        "windows": math.prod(one.box for one in body),
        "channels": tiles.problem.channels,
        "taps": len(tap_pixels),
        "staged_bytes": staged_bytes,
        "depth_block": layout.even_block(len(terms), machine.current.partial_terms),
        "pixel_steps": [0] * BODY + steps + [0] * (MOST_AXES - len(placed)),
    }
    return Guard(settings, offsets, tap_pixels, terms)
