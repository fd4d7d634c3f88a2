"""How a box of windows lies in scratch. `_ext/conv/layout.pxd` has the same structure in C."""

import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convkit._args.basic import Shape, ceil_div, round_up
from convkit._args.dtypes import NDArray
from convkit._backends.cpu.conv.problem import PART, ConvAxis, Problem
from convkit._backends.cpu.finish import plan_finish
from convkit._backends.cpu.machine import CACHE_LINE
from convkit._ext.conv.layout import CompiledLayout
from convkit._ext.core.staging import cell_code

# Roles. A driver loops over the OUTER axes and gives a kernel the windows of the ROW axes, each
# the start of a run of adjacent ones along the INNER axes. A TERM axis has only taps.
OUTER, ROW, INNER, TERM = range(4)


def even_block(count: int, most: int, unit: int = 1) -> int:
    """The size of the fewest nearly equal pieces of about `most`, in whole units."""
    return min(count, round_up(ceil_div(count, ceil_div(count, max(most, 1))), unit))


def staggered(step: int) -> int:
    """A step, no smaller, whose multiples do not crowd into a few sets of the cache."""
    return step + CACHE_LINE if step % (4 * CACHE_LINE) == 0 else step


def chunk_taps(problem: Problem, most: int, unit: int = 1) -> Shape:
    """Taps of each axis in one chunk: about `most` terms that follow each other in the weights."""
    chunk = []
    for axis in reversed(problem.axes):
        chunk.append(even_block(axis.taps, most, unit))
        most, unit = (most // axis.taps, unit) if chunk[-1] == axis.taps else (1, 1)
    return tuple(reversed(chunk))


class Staged(NamedTuple):
    """The cells of one axis that a box stages: `segments` of `length`, `gather` apart in x.

    Tap t of window j is cell j * window_cells + t // segments * tap_cells of segment t % segments.
    """

    segments: int
    length: int
    gather: int
    window_cells: int
    tap_cells: int


def phased(axis: ConvAxis, windows: int, taps: int) -> Staged:
    """One segment for each remainder that the taps leave when divided by the stride."""
    common = math.gcd(axis.stride, axis.dilation)
    phases = min(axis.stride // common, taps)
    shift = axis.dilation // common if phases < taps else 1
    return Staged(phases, windows + (taps - 1) // phases * shift, axis.stride, 1, shift)


def stage_axis(axis: ConvAxis, windows: int, taps: int, adjacent: bool) -> Staged:
    """The fewest cells. With `adjacent`, neighbouring windows get neighbouring cells."""
    if taps == 1:
        return Staged(1, windows, axis.stride, 1, 1)
    if windows == 1:
        return Staged(1, taps, axis.dilation, 1, 1)
    best = phased(axis, windows, taps)
    if taps * windows < best.segments * best.length:
        best = Staged(taps, windows, axis.stride, 1, 1)
    span = (windows - 1) * axis.stride + (taps - 1) * axis.dilation + 1
    if not adjacent and span <= 1.5 * best.segments * best.length:
        return Staged(1, span, 1, axis.stride, axis.dilation)
    return best


def staged_axes(problem: Problem, box: Sequence[int], taps: Shape, adjacent: bool) -> list[Staged]:
    found = [stage_axis(*each, adjacent) for each in zip(problem.axes, box, taps)]
    found[PART] = Staged(taps[PART], 1, 1, 1, 1)  # apart, because each has its own fill
    return found


@dataclass
class BoxAxis:
    axis: ConvAxis
    role: int
    box: int  # windows in a box
    chunk: int  # taps in a chunk
    staged: Staged
    # A box takes every `spread`-th window. A tile is `tile` windows that lie `weave` apart.
    spread: int = 1
    tile: int = 1
    weave: int = 1
    # Bytes in the staged box and in its results, and weight sets, from one to the next.
    cell_step: int = 0
    segment_step: int = 0
    result_step: int = 0
    set_step: int = 0

    @property
    def window_step(self) -> int:
        return self.cell_step * self.staged.window_cells


def place_cells(
    placed: Sequence[BoxAxis],
    order: Iterable[int | None],
    size: int,
    vector: int,
    aligned: Container[int],
) -> int:
    """Set the steps of the staged box, and return its bytes.

    `order` lists the axes from the innermost out, with None where all segments go. The steps of
    `aligned` axes become whole vectors, if that wastes little.
    """
    step = size
    for a in order:
        if a is None:
            for one in reversed(placed):
                one.segment_step = step
                step *= one.staged.segments
            continue
        if a in aligned and placed[a].staged.length > 1 and step >= 3 * vector:
            step = staggered(round_up(step, vector))
        placed[a].cell_step = step
        step *= placed[a].staged.length
    return step


def place_results(placed: Sequence[BoxAxis], order: Iterable[int], step: int) -> int:
    """Lay results of `step` bytes along the axes of `order`, innermost first. Returns the bytes."""
    for a in order:
        placed[a].result_step = step
        step *= round_up(placed[a].box, placed[a].tile * placed[a].weave)
    return step


def grid_offsets(offsets: Iterable[NDArray]) -> NDArray:
    """Every sum of one offset from each array, in C order."""
    grid = np.zeros(1, np.intp)
    for along in offsets:
        grid = np.add.outer(grid, along).ravel()
    return grid


def steps(count: int, step: int) -> NDArray:
    return np.arange(count, dtype=np.intp) * step


def term_offsets(placed: Sequence[BoxAxis]) -> NDArray:
    """Where each term of a chunk lies in the staged box, for the first window."""

    def along(one: BoxAxis) -> NDArray:
        shift, segment = np.divmod(steps(one.chunk, 1), one.staged.segments)
        return segment * one.segment_step + shift * (one.staged.tap_cells * one.cell_step)

    return grid_offsets(along(one) for one in placed if one.chunk > 1)


def compile_layout(problem: Problem, placed: Sequence[BoxAxis]) -> CompiledLayout:
    return CompiledLayout(
        [
            one.axis._asdict()
            | one.staged._asdict()
            | vars(one)
            | {"steps": [one.window_step, one.result_step, one.set_step, 0, 0]}
            for one in placed
        ],
        type=cell_code(problem.dtype),
        x_code=cell_code(problem.x_dtype),
        finish=plan_finish(problem.dtype, problem.y_dtype),
        mode=problem.mode,
        part_axis=PART,
        bank=problem.bank,
        run=problem.run,
        bank_offsets=problem.bank_offsets,
    )
