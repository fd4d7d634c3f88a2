"""Plans for the gradient of the weights. `_ext/conv/weight_grad.pyx` shows the layouts.

The settings that order a sum, `depth_block` and `settle_every`, may follow the box's windows, but
never its groups or the block's terms and filters, which follow the threads.
"""

import math

import numpy as np

from convkit._args.basic import Shape, ceil_div, round_up
from convkit._args.dtypes import NDArray
from convkit._backends.cpu.conv import costs, direct, layout, transforms
from convkit._backends.cpu.conv.gradient_tasks import Gradient
from convkit._backends.cpu.conv.layout import INNER, OUTER, ROW, TERM, BoxAxis
from convkit._backends.cpu.conv.problem import BODY, CHANNEL, GROUP, PART, Problem
from convkit._backends.cpu.conv.transforms import dense_side, point_step, transform
from convkit._backends.cpu.machine import CACHE_LINE, CALL, FMA, FMA_LATENCY
from convkit._ext.conv.weight_grad import WeightGrad

_DOTS, _LANEWISE_DOTS, _BY_FILTERS, _WINOGRAD = range(4)
_FEW_FILTERS = 64  # whose products take so little time that a copy of x would show
_PARTIAL_SUMS = 64  # that may be added plainly


class Dots(Gradient):
    """Suits few filters in a group, or so few terms that they would not repay transposing dy."""

    name = "dot products along rows"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.sizes = (self.groups, *self.sizes[1:])
        self.inner = direct.inner_axes(problem, self.lanes)
        units = list(self.units)
        units[self.inner[0]] = self.sizes[self.inner[0]]
        units[self.inner[-1]] = self.lanes
        self.units, self.filter_units = tuple(units), (1,)
        most = min(256, self.machine.chunk_terms)
        filters = layout.even_block(problem.filters, 64, self.tile_vectors)
        self.set_blocks(layout.chunk_taps(problem, most), filters)
        self.reads_dy = (
            problem.y_dtype == problem.dtype
            and problem.bank == problem.filters
            and len(self.inner) == 1
            and problem.axes[-1].y_step == self.size
            and not problem.axes[-1].windows % self.lanes
        )

    def task(self, box: Shape) -> tuple[float, float]:
        cells = layout.staged_axes(self.problem, box, self.taps, True)
        columns = math.prod(box[a] for a in self.inner)
        rows, tiles = math.prod(box[BODY:]) // columns, ceil_div(self.depth, 10)
        # Taps along a row start anywhere in a vector, so many of their loads span two lines.
        load = 1.0 if self.taps[self.inner[0]] > 1 else 0.75
        each = max(load * self.depth + tiles, tiles * FMA_LATENCY)
        plane = rows * (ceil_div(columns, self.lanes) * each + 5 * tiles) + 5 * self.depth + CALL
        # Some filters share each load. Those that are left over go one by one.
        tiled, single = divmod(self.filters, self.tile_vectors)
        vectors = rows * (ceil_div(columns, self.lanes) + 0.5)
        tile = self.tile_vectors * self.depth * (1.3 * FMA * vectors + 6)
        cycles = box[GROUP] * (tiled * tile + single * plane)
        cycles += costs.staging(self.problem, cells, self.inner[0], self.lanes)
        if not self.reads_dy or columns % self.lanes:
            cycles += costs.storing(self.problem, box, self.filters, self.inner[0], self.lanes)
        staged = math.prod(c.segments * c.length for c in cells) * self.size
        held = staged + self.filters * math.prod(box) * self.size
        traffic = (tiled + single) * staged + 2 * held if tiled else (single + 1) * held
        cycles += costs.spilling(held, traffic)
        if columns > self.machine.partial_terms * self.lanes:  # a lane's sum would grow too long
            return cycles * columns / self.machine.partial_terms, math.inf
        return cycles, held + 3 * box[GROUP] * self.filters * self.depth * self.size + 16 * rows

    def build(self, box: Shape) -> WeightGrad:
        roles = [OUTER, TERM, TERM, *(INNER if a in self.inner else ROW for a in self.body[::-1])]
        cells = layout.staged_axes(self.problem, box, self.taps, True)
        placed = list(map(BoxAxis, self.problem.axes, roles, box, self.taps, cells))
        order = [*self.body, None, CHANNEL, PART, GROUP]
        staged = layout.place_cells(placed, order, self.size, self.vector, (CHANNEL, GROUP))
        plane = layout.place_results(placed, self.body, self.size)
        columns = math.prod(box[a] for a in self.inner)
        rows = max(1, self.machine.partial_terms // ceil_div(columns, self.lanes))
        sums = self.filters * self.depth * self.size
        return self.compile(
            placed,
            (layout.term_offsets(placed),) * 2,
            kernel=_DOTS,
            reads_dy=self.reads_dy,
            depth_block=rows,
            settle_every=max(1, _PARTIAL_SUMS // ceil_div(math.prod(box[BODY:]), rows * columns)),
            staged_bytes=staged,
            dy_bytes=layout.place_results(placed, [GROUP], self.filters * plane),
            dy_step=plane,
            sum_group=sums,
            sum_filter=self.depth * self.size,
            sum_term=self.size,
            sums_bytes=round_up(box[GROUP] * sums, self.vector),
        )


class LanewiseDots(Gradient):
    """Suits many groups of few filters, above all if they are adjacent or their rows are short."""

    name = "dot products across groups"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.sizes = (round_up(self.groups, self.lanes), *self.sizes[1:])
        self.units, self.filter_units = (self.lanes, *self.units[1:]), (1,)
        most = min(256, self.machine.chunk_terms)
        self.set_blocks(layout.chunk_taps(problem, most), layout.even_block(problem.filters, 8))

    @property
    def sum_cycles(self) -> float:
        return super().sum_cycles / 2

    def _rows_at_once(self, box: Shape) -> int:
        """So few that the cache keeps their lines for the other terms and vectors."""
        return max(
            1, min(self.machine.partial_terms, self.machine.l1 // (4 * CACHE_LINE)) // box[-1]
        )

    def task(self, box: Shape) -> tuple[float, float]:
        cells = layout.staged_axes(self.problem, box, self.taps, False)
        rows, columns, tiles = math.prod(box[BODY:-1]), box[-1], ceil_div(self.depth, 10)
        each = max(0.6 * (self.depth + tiles), tiles * FMA_LATENCY)
        partials = ceil_div(rows, self._rows_at_once(box))
        plane = rows * (columns * each + 3 * tiles) + partials * (2 * self.depth + tiles * CALL)
        cycles = ceil_div(box[GROUP], self.lanes) * self.filters * plane
        cycles += costs.staging(self.problem, cells, GROUP, self.lanes)
        cycles += costs.storing(self.problem, box, self.filters, GROUP, self.lanes)
        pixel = round_up(box[GROUP], self.lanes) * self.size
        staged = math.prod(c.segments * c.length for c in cells[PART:])
        held = (staged + self.filters * rows * columns) * pixel
        cycles += costs.spilling(held, held)
        if columns > self.machine.partial_terms:  # a lane's sum would grow too long
            return cycles * columns / self.machine.partial_terms, math.inf
        return cycles, held + 3 * self.filters * self.depth * pixel + 16 * rows

    def build(self, box: Shape) -> WeightGrad:
        roles = [OUTER, TERM, TERM, *[ROW] * (len(self.body) - 1), INNER]
        cells = layout.staged_axes(self.problem, box, self.taps, False)
        placed = list(map(BoxAxis, self.problem.axes, roles, box, self.taps, cells))
        pixel = layout.staggered(round_up(box[GROUP], self.lanes) * self.size)
        placed[GROUP].cell_step = placed[GROUP].result_step = self.size
        order = [*self.body, None, CHANNEL, PART]
        staged = layout.place_cells(placed, order, pixel, self.vector, range(len(placed)))
        plane, rows = layout.place_results(placed, self.body, pixel), self._rows_at_once(box)
        return self.compile(
            placed,
            (layout.term_offsets(placed),) * 2,
            kernel=_LANEWISE_DOTS,
            depth_block=rows,
            settle_every=max(1, _PARTIAL_SUMS // ceil_div(math.prod(box[BODY:-1]), rows)),
            staged_bytes=staged,
            dy_bytes=self.filters * plane,
            dy_step=plane,
            sum_group=self.size,
            sum_filter=self.depth * pixel,
            sum_term=pixel,
            sums_bytes=self.filters * self.depth * pixel,
        )


class Panels(Gradient):
    name = direct.ByFilters.name

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.order = direct.memory_order(problem)
        filters = layout.even_block(problem.filters, 128, self.panel)
        most = min(self.machine.chunk_terms, self.machine.l2 // (3 * max(filters, 64) * self.size))
        unit = self.lanes if self.order[0] == CHANNEL and problem.channels > 2 * self.lanes else 1
        self.set_blocks(layout.chunk_taps(problem, most, unit), filters)
        self.partial = min(
            self.machine.partial_terms, self.machine.l1 // (2 * self.panel * self.size)
        )

    @property
    def _may_skip_staging(self) -> bool:
        """A 1x1 layer's rows are read where they lie, unless many panels would each read them."""
        problem = self.problem
        return (
            self.filters <= _FEW_FILTERS
            and problem.windows * self.terms * self.size > self.machine.l1
            and problem.x_dtype == problem.dtype
            and problem.axes[-1].x_step == self.size
            and problem.axes[PART].taps == 1
            and all(axis.taps == axis.stride == 1 for axis in problem.axes[BODY:])
        )

    @property
    def _panels_at_once(self) -> int:
        """Of dy. Where its filters are adjacent, one at a time would jump through memory."""
        problem = self.problem
        adjacent = (
            problem.filter_step == problem.y_dtype.itemsize and problem.bank == problem.filters
        )
        return max(1, self.filters // self.panel) if adjacent else 1

    def task(self, box: Shape) -> tuple[float, float]:
        cells = layout.staged_axes(self.problem, box, self.taps, False)
        rows, vectors = math.prod(box), ceil_div(self.filters, self.lanes)
        panels, partials = ceil_div(self.filters, self.panel), ceil_div(rows, self.partial)
        each = max(self.depth * max(vectors * FMA, panels * 0.65), panels * FMA_LATENCY)
        cycles = 1.03 * rows * each + partials * panels * (self.depth / 6 + 4) * CALL + 3 * rows
        cycles += costs.staging(self.problem, cells, self.order[0] or 0, self.lanes)
        cycles += costs.storing(self.problem, box, self.filters, -1, self.lanes)
        staged = math.prod(c.segments * c.length for c in cells) * self.size
        held = staged + rows * (self.panel * self.size + 16) + self.depth * self.sum_row
        waiting = rows * (self._panels_at_once - 1) * self.panel * self.size
        traffic = (panels + 1) * held + 2 * waiting
        return cycles + costs.spilling(held + waiting, traffic), held + waiting

    def _terms_in_memory_order(self, offsets: NDArray) -> tuple[NDArray, NDArray]:
        """Where each term is staged and summed, so that the terms of a tile share cache lines."""
        axes = self.problem.axes
        edge = math.prod(axis.taps % n or n for axis, n in zip(axes, self.taps))
        order = np.concatenate([offsets[:depth].argsort() for depth in (self.depth, edge)])
        return offsets[order], order * self.sum_row

    def build(self, box: Shape) -> WeightGrad:
        roles = [OUTER, TERM, TERM, *[ROW] * len(self.body)]
        cells = layout.staged_axes(self.problem, box, self.taps, False)
        placed = list(map(BoxAxis, self.problem.axes, roles, box, self.taps, cells))
        staged = layout.place_cells(placed, self.order, self.size, self.vector, range(len(placed)))
        rows = math.prod(box)
        panel = point_step(rows * self.panel * self.size)
        return self.compile(
            placed,
            self._terms_in_memory_order(layout.term_offsets(placed)),
            kernel=_BY_FILTERS,
            may_skip_staging=self._may_skip_staging,
            depth_block=layout.even_block(rows, self.partial, 4),
            settle_every=max(1, _PARTIAL_SUMS // ceil_div(rows, self.partial)),
            staged_bytes=staged,
            dy_bytes=self._panels_at_once * panel,
            dy_step=panel,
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
        self.set_blocks(tiles.channel_taps(side, self.lanes), filters)

    def set_blocks(self, taps: Shape, filter_block: int) -> None:
        super().set_blocks(taps, filter_block)
        self.channels = taps[PART] * taps[CHANNEL]
        self.input_tile = point_step(round_up(self.channels, self.lanes) * self.size)

    def fewer_taps(self, pieces: int, unit: int) -> Shape:
        return self.tiles.channel_taps(ceil_div(self.channels, pieces), unit)

    @property
    def floor(self) -> float:
        vectors = ceil_div(self.problem.filters, self.lanes)
        products = self.tiles.total * self.points * self.problem.channels * vectors
        return FMA * products + self.owners * self.groups * self.sum_cycles

    @property
    def sum_cycles(self) -> float:
        each = transforms.cycles(self.tiles.points, self.tiles.taps) + 2 * self.points
        return super().sum_cycles + self.channels * ceil_div(self.filters, self.lanes) * each

    def task(self, box: Shape) -> tuple[float, float]:
        tiles, points = self.tiles.count(box), self.tiles.points
        vectors, panels = ceil_div(self.filters, self.lanes), ceil_div(self.filters, self.panel)
        product = 1.03 * tiles * self.channels * vectors * FMA
        cycles = self.points * (product + panels * (self.channels / 6 + 1) * CALL)
        cycles += tiles * ceil_div(self.channels, self.lanes) * transforms.cycles(points, points)
        cycles += tiles * vectors * transforms.cycles(self.tiles.results, points)
        cycles += self.sum_cycles * tiles * self.groups / self.tiles.total
        cells = self.tiles.staged_axes(box, self.taps)
        cycles += costs.staging(self.problem, cells, CHANNEL, self.lanes)
        cycles += costs.storing(self.problem, box, self.filters, -1, self.lanes)
        staged = math.prod(c.segments * c.length for c in cells) * self.size
        held = staged + self.points * (
            tiles * (self.input_tile + panels * self.panel * self.size)
            + self.channels * self.sum_row
        )
        cycles += costs.spilling(held, held)
        if tiles > self.machine.partial_terms // 2:  # a sum would grow too long
            return cycles * (1 + tiles / self.machine.partial_terms), math.inf
        return cycles, held

    def build(self, box: Shape) -> WeightGrad:
        tiles, vector, panel = self.tiles, self.vector, self.panel * self.size
        placed, staged = tiles.place(box, self.taps, self.size, vector)
        dy = layout.place_results(placed, self.body, panel)
        count = tiles.count(box)
        inputs = point_step(count * self.input_tile)
        gradients = point_step(ceil_div(self.filters, self.panel) * count * panel)
        products = point_step(self.channels * self.sum_row)
        passes = (
            transform(tiles.staged_side(placed), dense_side(tiles.points, inputs), vector),
            transform(tiles.result_side(placed), dense_side(tiles.points, gradients), vector),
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
            placed,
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
