"""Winograd's tiles: which sizes are accurate enough, and the passes that transform one."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from convkit._args.basic import Shape, ceil_div, round_up
from convkit._args.dtypes import NDArray
from convkit._backends.cpu import machine
from convkit._backends.cpu.conv import layout, pieces
from convkit._backends.cpu.conv.layout import BoxAxis, Staged
from convkit._backends.cpu.conv.problem import BODY, CHANNEL, PART, ConvAxis, Problem
from convkit._backends.cpu.machine import CACHE_LINE

# The most points on each axis, by the number of axes. On normal float32 data these give relative
# errors of up to 1e-6, 5e-6 and 3e-6. Eight points on three axes would give 4e-5.
MOST_POINTS = {1: 8, 2: 8, 3: 6}
# Fewer channels in a group save too little, and average away too little of the rounding.
FEWEST_CHANNELS = 16
# Each piece of a kernel transforms the cells again, and keeps them in the scratch.
MOST_PIECES = 64
# A larger dilation is split into its phases even along the last axis.
_WIDEST_WEAVE = 8


def tapped_axes(problem: Problem) -> list[int]:
    return [a for a in range(BODY, len(problem.axes)) if problem.axes[a].taps > 1]


def tile_count(axis: ConvAxis, points: int) -> int:
    """Each phase of the dilation has its own tiles."""
    phases = min(axis.dilation, axis.windows)
    results = points - pieces.most_taps(axis) + 1
    return phases * ceil_div(ceil_div(axis.windows, axis.dilation), results)


def _best_points(axis: ConvAxis, limit: int) -> int:
    least = pieces.most_taps(axis) + 1
    return min(
        range(least, max(limit, least) + 1),
        key=lambda n: tile_count(axis, n) * (pieces.products(axis, n) + 0.2 * pieces.count(axis)),
    )


def point_choices(problem: Problem) -> Iterator[Shape]:
    """Points for each tapped axis: those with the fewest products, under ever lower limits."""
    axes = [problem.axes[a] for a in tapped_axes(problem)]
    most = MOST_POINTS[len(axes)]
    if machine.current.points:
        forced = min(machine.current.points, most)
        yield tuple(max(forced, pieces.most_taps(axis) + 1) for axis in axes)
        return
    limits = list(range(most, 3, -2))
    if any(axis.stride > 1 for axis in axes):  # whose transformed weights grow the fastest
        limits.append(3)
    seen = set()
    for limit in limits:
        points = tuple(_best_points(axis, limit) for axis in axes)
        if points not in seen:
            seen.add(points)
            yield points


class Pass(NamedTuple):
    rows: NDArray
    rows_in_item: int
    from_step: int
    to_step: int
    points: int
    cells: int


class Transform(NamedTuple):
    """See _ext/conv/transforms.pxd."""

    passes: list[Pass]
    width: int
    vector_bytes: int
    spare_bytes: int


class Side(NamedTuple):
    """How a tile lies before or after a transform."""

    counts: Shape
    steps: Shape
    item_step: int = 0


def dense_side(counts: Shape, step: int, item_step: int = 0) -> Side:
    steps = tuple(step * math.prod(counts[a + 1 :]) for a in range(len(counts)))
    return Side(counts, steps, item_step)


def transform(source: Side, target: Side, vector: int, width: int = 0, items: int = 1) -> Transform:
    """The passes between two sides, one of which has the points."""
    points = math.prod(map(max, source.counts, target.counts))
    width = width or max(
        CACHE_LINE // vector, min(8, machine.current.spare_bytes // (points * vector))
    )
    item = points * width * vector
    passes, before, ndim = [], source, len(source.counts)
    for a in range(ndim):
        counts = (*target.counts[: a + 1], *source.counts[a + 1 :])
        after = target if a == ndim - 1 else dense_side(counts, width * vector, item)
        offsets = [
            layout.grid_offsets(
                [layout.steps(items, side.item_step)]
                + [layout.steps(counts[b], side.steps[b]) for b in range(ndim) if b != a]
            )
            for side in (before, after)
        ]
        cells, along = sorted((source.counts[a], target.counts[a]))
        rows = np.stack(offsets, 1)
        passes.append(Pass(rows, len(rows) // items, before.steps[a], after.steps[a], along, cells))
        before = after
    return Transform(passes, width, vector, items * item)


def cycles(source: Shape, target: Shape) -> float:
    """To transform one vector of a tile."""
    return sum(
        math.prod(target[:a]) * math.prod(source[a + 1 :]) * (0.85 * (n + m) + 1)
        for a, (n, m) in enumerate(zip(source, target))
    )


class Tiles:
    """A problem's windows, gathered into tiles.

    A dilated axis is as many plain ones as it has phases. A box takes one phase (it is spread),
    except along the last axis, where taking them all (woven) keeps the cells adjacent.

    A long or strided kernel is taken in `pieces`, each of which has its own view of the same
    staged cells. `taps` are those of one piece.
    """

    def __init__(self, problem: Problem, points: Shape) -> None:
        self.problem, self.points, self.tapped = problem, points, tapped_axes(problem)
        self.axes = [problem.axes[a] for a in self.tapped]
        self.taps = tuple(map(pieces.most_taps, self.axes))
        self.pieces = math.prod(map(pieces.count, self.axes))
        self.products = math.prod(map(pieces.products, self.axes, points))
        self.results = tuple(n - r + 1 for n, r in zip(points, self.taps))
        count = len(problem.axes)
        self.tile, self.spread, self.weave = [1] * count, [1] * count, [1] * count
        for a, results in zip(self.tapped, self.results):
            axis = problem.axes[a]
            woven = a == count - 1 and axis.dilation <= _WIDEST_WEAVE
            self.tile[a] = results
            (self.weave if woven else self.spread)[a] = axis.dilation
        # Boxes are whole units. A spread axis's size is that of one phase.
        self.units = tuple(tile * weave for tile, weave in zip(self.tile, self.weave))
        self.sizes = tuple(
            round_up(ceil_div(axis.windows, spread), unit)
            for axis, spread, unit in zip(problem.axes, self.spread, self.units)
        )
        self.phases = math.prod(min(s, axis.windows) for s, axis in zip(self.spread, problem.axes))
        self.total = self.phases * self.count(self.sizes)

    def __str__(self) -> str:
        tile = f"F({'×'.join(map(str, self.results))}, {'×'.join(map(str, self.taps))})"
        return tile if self.pieces == 1 else f"{tile} on {self.pieces} pieces of the kernel"

    def count(self, box: Sequence[int]) -> int:
        return math.prod(length // tile for length, tile in zip(box, self.tile))

    def staged_axes(self, box: Sequence[int], taps: Shape) -> list[Staged]:
        found = layout.staged_axes(self.problem, box, taps, True)
        for a in self.tapped:
            stride = self.problem.axes[a].stride
            length = (box[a] - 1) * stride + (taps[a] - 1) * self.weave[a] + 1
            found[a] = Staged(1, length, self.spread[a], stride, self.weave[a])
        return found

    def place(
        self, box: Sequence[int], taps: Shape, size: int, vector: int
    ) -> tuple[list[BoxAxis], int]:
        """The axes of a box that is staged with its channels adjacent, and its bytes."""
        roles = [layout.OUTER, layout.TERM, layout.TERM] + [layout.ROW] * len(taps[BODY:])
        columns = (
            roles,
            box,
            taps,
            self.staged_axes(box, taps),
            self.spread,
            self.tile,
            self.weave,
        )
        placed = list(map(BoxAxis, self.problem.axes, *columns))
        body = range(len(placed) - 1, BODY - 1, -1)
        placed[CHANNEL].cell_step, placed[PART].segment_step = size, taps[CHANNEL] * size
        pixel = layout.staggered(round_up(taps[PART] * taps[CHANNEL] * size, vector))
        for a in body:
            placed[a].cell_step = pixel
            pixel = layout.staggered(pixel * placed[a].staged.length)
        return placed, pixel

    def staged_side(self, placed: Sequence[BoxAxis]) -> Side:
        return Side(self.points, tuple(placed[a].window_step * self.weave[a] for a in self.tapped))

    def piece_tables(self, placed: Sequence[BoxAxis]) -> pieces.Tables:
        steps = tuple(placed[a].cell_step * self.weave[a] for a in self.tapped)
        return pieces.tables(self.axes, self.points, steps)

    def result_side(self, placed: Sequence[BoxAxis]) -> Side:
        return Side(self.results, tuple(placed[a].result_step * self.weave[a] for a in self.tapped))

    def channel_taps(self, most: int, unit: int) -> Shape:
        """The taps of a chunk that takes about `most` channels."""
        axes = self.problem.axes
        channels = layout.even_block(axes[CHANNEL].taps, most, unit)
        parts = axes[PART].taps if self.problem.channels <= most else 1
        return (1, parts, channels, *(axis.taps for axis in axes[BODY:]))


def point_step(size: int) -> int:
    """An odd number of cache lines, so that a tile's points fall in different sets."""
    return (ceil_div(size, CACHE_LINE) | 1) * CACHE_LINE
