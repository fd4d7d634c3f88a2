"""How a box of windows lies in scratch. `_ext/conv/layout.pxd` has the same structure in C."""

import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convkit._args.basic import Shape, ceil_div, round_up
from convkit._args.dtypes import NDArray
from convkit._backends.cpu.conv.problem import PART, Line, Problem
from convkit._ext.conv.layout import Tiling
from convkit._ext.core.staging import cell_code

# Roles. A driver loops over the OUTER axes and gives a kernel the windows of the ROW axes, each
# the start of a run of adjacent ones along the INNER axes. A TERM axis has only taps.
OUTER, ROW, INNER, TERM = range(4)
CACHE_LINE = 64


def even_block(count: int, most: int, unit: int = 1) -> int:
    """The size of the fewest nearly equal blocks of about `most`, in whole units."""
    return min(count, round_up(ceil_div(count, ceil_div(count, max(most, 1))), unit))


def staggered(step: int) -> int:
    """A step, no smaller, whose multiples do not crowd into a few sets of the cache."""
    return step + CACHE_LINE if step % (4 * CACHE_LINE) == 0 else step


def tap_blocks(problem: Problem, most: int, unit: int = 1) -> Shape:
    """Taps of each line in one pass: about `most` terms that follow each other in the weights."""
    blocks = []
    for line in reversed(problem.lines):
        blocks.append(even_block(line.taps, most, unit))
        most, unit = (most // line.taps, unit) if blocks[-1] == line.taps else (1, 1)
    return tuple(reversed(blocks))


class Cut(NamedTuple):
    """The cells of one line that a box stages: `segments` runs of `length`, `gather` apart in x.

    Tap t of window j is cell j * window_cells + t // segments * tap_cells of run t % segments.
    """

    segments: int
    length: int
    gather: int
    window_cells: int
    tap_cells: int


def phased(line: Line, windows: int, taps: int) -> Cut:
    """One run for each remainder that the taps leave when divided by the stride."""
    common = math.gcd(line.stride, line.dilation)
    phases = min(line.stride // common, taps)
    shift = line.dilation // common if phases < taps else 1
    return Cut(phases, windows + (taps - 1) // phases * shift, line.stride, 1, shift)


def cut(line: Line, windows: int, taps: int, adjacent: bool) -> Cut:
    """The smallest cut. With `adjacent`, neighbouring windows get neighbouring cells."""
    if taps == 1:
        return Cut(1, windows, line.stride, 1, 1)
    if windows == 1:
        return Cut(1, taps, line.dilation, 1, 1)
    best = phased(line, windows, taps)
    if taps * windows < best.segments * best.length:
        best = Cut(taps, windows, line.stride, 1, 1)
    span = (windows - 1) * line.stride + (taps - 1) * line.dilation + 1
    if not adjacent and span <= 1.5 * best.segments * best.length:
        return Cut(1, span, 1, line.stride, line.dilation)
    return best


def cuts(problem: Problem, blocks: Sequence[int], taps: Shape, adjacent: bool) -> list[Cut]:
    found = [cut(*each, adjacent) for each in zip(problem.lines, blocks, taps)]
    found[PART] = Cut(taps[PART], 1, 1, 1, 1)  # apart, because each has its own fill
    return found


@dataclass
class Axis:
    line: Line
    role: int
    block: int  # windows in a box
    tap_block: int  # taps in a pass
    cut: Cut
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
        return self.cell_step * self.cut.window_cells


def place_cells(
    axes: Sequence[Axis],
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
            for axis in reversed(axes):
                axis.segment_step = step
                step *= axis.cut.segments
            continue
        if a in aligned and axes[a].cut.length > 1 and step >= 3 * vector:
            step = staggered(round_up(step, vector))
        axes[a].cell_step = step
        step *= axes[a].cut.length
    return step


def place_results(axes: Sequence[Axis], order: Iterable[int], step: int) -> int:
    """Lay results of `step` bytes along the axes of `order`, innermost first. Returns the bytes."""
    for a in order:
        axes[a].result_step = step
        step *= round_up(axes[a].block, axes[a].tile * axes[a].weave)
    return step


def grid_offsets(offsets: Iterable[NDArray]) -> NDArray:
    """Every sum of one offset from each array, in C order."""
    grid = np.zeros(1, np.intp)
    for along in offsets:
        grid = np.add.outer(grid, along).ravel()
    return grid


def steps(count: int, step: int) -> NDArray:
    return np.arange(count, dtype=np.intp) * step


def term_offsets(axes: Sequence[Axis]) -> NDArray:
    """Where each term of a pass lies in the staged box, for the first window."""

    def along(axis: Axis) -> NDArray:
        shift, segment = np.divmod(steps(axis.tap_block, 1), axis.cut.segments)
        return segment * axis.segment_step + shift * (axis.cut.tap_cells * axis.cell_step)

    return grid_offsets(along(axis) for axis in axes if axis.tap_block > 1)


def compile_tiling(problem: Problem, axes: Sequence[Axis]) -> Tiling:
    return Tiling(
        [
            axis.line._asdict()
            | axis.cut._asdict()
            | vars(axis)
            | {"steps": [axis.window_step, axis.result_step, axis.set_step]}
            for axis in axes
        ],
        type=cell_code(problem.dtype),
        x_code=cell_code(problem.x_dtype),
        y_code=cell_code(problem.y_dtype),
        mode=problem.mode,
        part_axis=PART,
        run=problem.run,
        filter_step=problem.filter_step,
        run_offsets=problem.run_offsets,
    )
