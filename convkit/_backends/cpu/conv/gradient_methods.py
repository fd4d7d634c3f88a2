"""Plans for the gradient of the weights. `_ext/conv/weight_grad.pyx` shows the layouts.

Nothing here depends on the thread count, because the boxes decide the order of the sums.
"""

import functools
import math
from abc import abstractmethod
from typing import Any

from convkit._args.basic import Shape, ceil_div, round_up
from convkit._backends.cpu.conv import costs, direct, layout, transforms
from convkit._backends.cpu.conv.layout import INNER, OUTER, ROW, TERM, Axis
from convkit._backends.cpu.conv.method import Estimate
from convkit._backends.cpu.conv.problem import BODY, CHANNEL, GROUP, PART, Problem
from convkit._backends.cpu.conv.transforms import dense_side, point_step, transform
from convkit._ext.conv.weight_grad import WeightGrad

_DOTS, _BY_FILTERS, _WINOGRAD = range(3)
_TASKS = 16  # enough for the cores of most machines
_TASK_CYCLES = 200_000  # and more than it costs to add up a share
_PARTIAL_SUMS = 64  # that may be added plainly
_TILE_SETTINGS = (
    "points",
    "taps",
    "tiles",
    "input_tile",
    "input_point",
    "dy_point",
    "product_point",
)


class Gradient(Estimate):
    """Blocks are the windows of each line in a box. A task has `taps` and `filter_block`."""

    taps: Shape
    filter_block: int
    phases = 1

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.groups = problem.lines[GROUP].windows
        self.sizes = (1, *(line.windows for line in problem.lines[1:]))
        self.units = (1,) * len(self.sizes)

    def settle_blocks(self, taps: Shape, filter_block: int) -> None:
        self.taps, self.filter_block, self.depth = taps, filter_block, math.prod(taps)
        self.filters = min(filter_block, self.problem.filters)
        passes = math.prod(ceil_div(line.taps, n) for line, n in zip(self.problem.lines, taps))
        self.owners = passes * ceil_div(self.problem.filters, filter_block)
        self.repeats = self.owners * self.phases * self.groups // self.sizes[GROUP]

    @property
    def sum_cycles(self) -> float:
        """To finish one share of one block."""
        return 2.0 * self.depth * self.filters

    @functools.cached_property
    def wanted_shares(self) -> int:
        tasks = self.owners * self.groups
        worthwhile = self.choice().cycles / tasks / max(_TASK_CYCLES, 12 * self.sum_cycles)
        whole = self.groups * self.problem.filters * self.terms * self.size
        most = min(ceil_div(_TASKS, tasks), int(worthwhile), self.machine.block_bytes // whole)
        return 1 << max(most, 1).bit_length() - 1

    @functools.cached_property
    def blocks(self) -> Shape:
        tasks = min(_TASKS, self.owners * self.groups * self.wanted_shares)
        many = self.choice().cycles > 2 * _TASK_CYCLES
        return self.choice(
            min(tasks, int(self.choice().cycles / _TASK_CYCLES)) if many else 1
        ).blocks

    @functools.cached_property
    def shares(self) -> int:
        boxes = self.phases * math.prod(map(ceil_div, self.sizes[BODY:], self.blocks[BODY:]))
        return min(self.wanted_shares, boxes)

    @functools.cached_property
    def driver(self) -> WeightGrad:
        return self.build(self.blocks)

    @abstractmethod
    def build(self, blocks: Shape) -> WeightGrad: ...

    def compile(
        self, axes: list[Axis], tables: tuple[Any, ...], passes: tuple[Any, ...] = (), **given: int
    ) -> WeightGrad:
        # Unless a method says otherwise, the sums lie as [term][filter].
        settings = dict.fromkeys(_TILE_SETTINGS, 0) | {
            "shares": self.shares,
            "filter_block": self.filter_block,
            "dy_step": self.size,
            "sum_group": 0,
            "sum_filter": self.size,
            "sum_term": self.sum_row,
            "sums_bytes": self.depth * self.sum_row,
        }
        return WeightGrad(
            layout.compile_tiling(self.problem, axes), passes, tables, settings | given
        )

    @property
    def sum_row(self) -> int:
        return layout.staggered(round_up(self.filters, self.lanes) * self.size)


class Dots(Gradient):
    """Suits few filters in a group."""

    name = "dot products along rows"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.sizes = (self.groups, *self.sizes[1:])
        self.inner = direct.inner_lines(problem, self.lanes)
        units = list(self.units)
        units[self.inner[0]] = self.sizes[self.inner[0]]
        units[self.inner[-1]] = self.lanes
        self.units = tuple(units)
        most = min(256, self.machine.pass_terms)
        self.settle_blocks(layout.tap_blocks(problem, most), layout.even_block(problem.filters, 8))

    def task(self, blocks: Shape) -> tuple[float, float]:
        cuts = layout.cuts(self.problem, blocks, self.taps, True)
        columns = math.prod(blocks[a] for a in self.inner)
        rows, tiles = math.prod(blocks[BODY:]) // columns, ceil_div(self.depth, 10)
        each = max(0.75 * self.depth + tiles, tiles * costs.FMA_LATENCY)
        plane = (
            rows * (ceil_div(columns, self.lanes) * each + 5 * tiles) + 5 * self.depth + costs.CALL
        )
        cycles = blocks[GROUP] * self.filters * plane
        cycles += costs.staging(self.problem, cuts, self.inner[0], self.lanes)
        cycles += costs.storing(self.problem, blocks, self.filters, self.inner[0], self.lanes)
        staged = math.prod(c.segments * c.length for c in cuts) * self.size
        held = staged + self.filters * math.prod(blocks) * self.size
        cycles += costs.spilling(self.machine, held, (self.filters + 1) * held)
        if columns > self.machine.run_terms * self.lanes:  # a lane's sum would grow too long
            return cycles * columns / self.machine.run_terms, math.inf
        return cycles, held + 3 * blocks[GROUP] * self.filters * self.depth * self.size + 16 * rows

    def build(self, blocks: Shape) -> WeightGrad:
        roles = [OUTER, TERM, TERM, *(INNER if a in self.inner else ROW for a in self.body[::-1])]
        cuts = layout.cuts(self.problem, blocks, self.taps, True)
        axes = list(map(Axis, self.problem.lines, roles, blocks, self.taps, cuts))
        order = [*self.body, None, CHANNEL, PART, GROUP]
        staged = layout.place_cells(axes, order, self.size, self.vector, (CHANNEL, GROUP))
        plane = layout.place_results(axes, self.body, self.size)
        columns = math.prod(blocks[a] for a in self.inner)
        rows = max(1, self.machine.run_terms // ceil_div(columns, self.lanes))
        sums = self.filters * self.depth * self.size
        return self.compile(
            axes,
            (layout.term_offsets(axes),) * 2,
            kernel=_DOTS,
            depth_block=rows,
            settle_every=max(
                1, _PARTIAL_SUMS // ceil_div(math.prod(blocks[BODY:]), rows * columns)
            ),
            staged_bytes=staged,
            dy_bytes=layout.place_results(axes, [GROUP], self.filters * plane),
            dy_step=plane,
            sum_group=sums,
            sum_filter=self.depth * self.size,
            sum_term=self.size,
            sums_bytes=round_up(blocks[GROUP] * sums, self.vector),
        )


class Panels(Gradient):
    name = direct.ByFilters.name

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.order = direct.memory_order(problem)
        filters = layout.even_block(problem.filters, 128, self.panel)
        most = min(self.machine.pass_terms, self.machine.l2 // (3 * max(filters, 64) * self.size))
        unit = self.lanes if self.order[0] == CHANNEL and problem.channels > 2 * self.lanes else 1
        self.settle_blocks(layout.tap_blocks(problem, most, unit), filters)
        self.run = min(self.machine.run_terms, self.machine.l1 // (2 * self.panel * self.size))

    def task(self, blocks: Shape) -> tuple[float, float]:
        cuts = layout.cuts(self.problem, blocks, self.taps, False)
        rows, vectors = math.prod(blocks), ceil_div(self.filters, self.lanes)
        panels, runs = ceil_div(self.filters, self.panel), ceil_div(rows, self.run)
        each = max(self.depth * max(vectors * costs.FMA, panels * 0.65), panels * costs.FMA_LATENCY)
        cycles = 1.03 * rows * each + runs * panels * (self.depth / 6 + 4) * costs.CALL + 3 * rows
        cycles += costs.staging(self.problem, cuts, self.order[0] or 0, self.lanes)
        cycles += costs.storing(self.problem, blocks, self.filters, -1, self.lanes)
        staged = math.prod(c.segments * c.length for c in cuts) * self.size
        held = staged + rows * (self.panel * self.size + 16) + self.depth * self.sum_row
        return cycles + costs.spilling(self.machine, held, (panels + 1) * held), held

    def build(self, blocks: Shape) -> WeightGrad:
        roles = [OUTER, TERM, TERM, *[ROW] * len(self.body)]
        cuts = layout.cuts(self.problem, blocks, self.taps, False)
        axes = list(map(Axis, self.problem.lines, roles, blocks, self.taps, cuts))
        staged = layout.place_cells(axes, self.order, self.size, self.vector, range(len(axes)))
        rows = math.prod(blocks)
        return self.compile(
            axes,
            (layout.term_offsets(axes), layout.steps(self.depth, self.sum_row)),
            kernel=_BY_FILTERS,
            depth_block=layout.even_block(rows, self.run, 4),
            settle_every=max(1, _PARTIAL_SUMS // ceil_div(rows, self.run)),
            staged_bytes=staged,
            dy_bytes=rows * self.panel * self.size,
        )


class Tiled(Gradient):
    def __init__(self, problem: Problem, points: Shape) -> None:
        super().__init__(problem)
        self.tiles = tiles = transforms.Tiles(problem, points)
        self.name = f"Winograd {tiles}"
        self.sizes, self.units, self.phases = (1, *tiles.sizes[1:]), tiles.units, tiles.phases
        self.points = math.prod(points)
        side = 64 if self.points <= 64 else 32
        filters = layout.even_block(problem.filters, max(side, self.panel), self.panel)
        self.settle_blocks(tiles.channel_taps(side, self.lanes), filters)
        self.channels = self.taps[PART] * self.taps[CHANNEL]
        self.input_tile = point_step(round_up(self.channels, self.lanes) * self.size)

    @property
    def floor(self) -> float:
        vectors = ceil_div(self.problem.filters, self.lanes)
        products = self.tiles.total * self.points * self.problem.channels * vectors
        return costs.FMA * products + self.owners * self.groups * self.sum_cycles

    @property
    def sum_cycles(self) -> float:
        each = transforms.cycles(self.tiles.points, self.tiles.taps) + 2 * self.points
        return super().sum_cycles + self.channels * ceil_div(self.filters, self.lanes) * each

    def task(self, blocks: Shape) -> tuple[float, float]:
        tiles, points = self.tiles.count(blocks), self.tiles.points
        vectors, panels = ceil_div(self.filters, self.lanes), ceil_div(self.filters, self.panel)
        product = 1.03 * tiles * self.channels * vectors * costs.FMA
        cycles = self.points * (product + panels * (self.channels / 6 + 1) * costs.CALL)
        cycles += tiles * ceil_div(self.channels, self.lanes) * transforms.cycles(points, points)
        cycles += tiles * vectors * transforms.cycles(self.tiles.results, points)
        cycles += self.sum_cycles * tiles * self.groups / self.tiles.total
        cuts = self.tiles.cuts(blocks, self.taps)
        cycles += costs.staging(self.problem, cuts, CHANNEL, self.lanes)
        cycles += costs.storing(self.problem, blocks, self.filters, -1, self.lanes)
        staged = math.prod(c.segments * c.length for c in cuts) * self.size
        held = staged + self.points * (
            tiles * (self.input_tile + panels * self.panel * self.size)
            + self.channels * self.sum_row
        )
        cycles += costs.spilling(self.machine, held, held)
        if tiles > self.machine.run_terms // 2:  # a sum would grow too long
            return cycles * (1 + tiles / self.machine.run_terms), math.inf
        return cycles, held

    def build(self, blocks: Shape) -> WeightGrad:
        tiles, vector, panel = self.tiles, self.vector, self.panel * self.size
        axes, staged = tiles.axes(blocks, self.taps, self.size, vector)
        dy = layout.place_results(axes, self.body, panel)
        count = tiles.count(blocks)
        inputs = point_step(count * self.input_tile)
        gradients = point_step(ceil_div(self.filters, self.panel) * count * panel)
        products = point_step(self.channels * self.sum_row)
        passes = (
            transform(tiles.staged_side(axes), dense_side(tiles.points, inputs), vector),
            transform(tiles.result_side(axes), dense_side(tiles.points, gradients), vector),
            transform(
                dense_side(tiles.points, products), dense_side(tiles.taps, self.sum_row), vector
            ),
        )
        tables = (
            layout.steps(self.channels, self.size),
            layout.steps(self.channels, self.sum_row),
            layout.steps(count, self.input_tile),
        )
        return self.compile(
            axes,
            tables,
            passes,
            kernel=_WINOGRAD,
            depth_block=count,
            settle_every=_PARTIAL_SUMS // 2,
            staged_bytes=staged,
            dy_bytes=dy,
            points=self.points,
            taps=math.prod(tiles.taps),
            tiles=count,
            input_tile=self.input_tile,
            input_point=inputs,
            dy_point=gradients,
            product_point=products,
        )
