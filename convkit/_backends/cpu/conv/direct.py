"""Direct convolution as a matrix product, with vectors along the pixels or across the filters."""

import math
from collections.abc import Sequence
from typing import Any

from convkit._args.basic import Shape, ceil_div, round_up
from convkit._args.dtypes import NDArray
from convkit._backends.cpu.conv import costs, layout
from convkit._backends.cpu.conv.layout import INNER, OUTER, ROW, TERM, BoxAxis
from convkit._backends.cpu.conv.method import Method, PanelPlan, Plan
from convkit._backends.cpu.conv.problem import BODY, CHANNEL, GROUP, PART, Problem
from convkit._backends.cpu.finish import is_plain
from convkit._backends.cpu.machine import CALL, FMA, FMA_LATENCY, PACK
from convkit._ext.conv.direct import Direct

# The kernels of _ext/conv/direct.pyx.
BY_PIXELS, BY_FILTERS, STRIPS, FOLDED_STRIPS, LANEWISE_STRIPS = range(5)


_GATHERING_FILTERS = 24  # that repay a copy of the cells which they share


def inner_axes(problem: Problem, lanes: int) -> list[int]:
    """The axes that a vector runs along, innermost first.

    A short last axis with one tap, such as the colours of a filtered image, joins the one before.
    """
    last = len(problem.axes) - 1
    axis = problem.axes[last]
    if last > BODY and axis.taps == 1 and axis.windows < 2 * lanes and not problem.local:
        return [last, last - 1]
    return [last]


class DirectMethod(Method):
    """`roles` has one entry for each axis, and `inner` lists the INNER ones."""

    roles: list[int]
    inner: list[int]
    adjacent = True

    def __init__(self, problem: Problem, prepared: bool) -> None:
        super().__init__(problem, prepared)
        self.taps = layout.chunk_taps(problem, self.machine.chunk_terms)
        self.depth = math.prod(self.taps)

    def assign(self, inner: list[int], rows: Sequence[int]) -> None:
        self.inner = inner
        self.roles = [OUTER, TERM, TERM] + [OUTER] * len(self.body)
        for a in rows:
            self.roles[a] = ROW
        for a in inner:
            self.roles[a] = INNER
        if inner:
            units = list(self.units)
            units[inner[0]] = self.sizes[inner[0]]
            units[inner[-1]] = self.lanes
            self.units = tuple(units)

    def count(self, box: Shape, role: int) -> int:
        return math.prod(length for length, own in zip(box, self.roles) if own == role)

    def with_role(self, role: int) -> list[int]:
        """Innermost first."""
        return [a for a in reversed(range(len(self.roles))) if self.roles[a] == role]

    def writes_in_place(self, step: int) -> bool:
        """Whether y can take vectors as they are, along an axis with this step."""
        problem = self.problem
        alike = is_plain(problem.dtype, problem.y_dtype) and len(problem.bank_offsets) == 1
        return alike and problem.run == 1 and step == self.size

    def rows_are_adjacent_in_y(self) -> bool:
        first, last = (self.problem.axes[self.inner[i]] for i in (0, -1))
        joined = first is last or last.y_step == first.windows * first.y_step
        return joined and self.writes_in_place(first.y_step)

    def staged_axes(self, box: Shape) -> list[layout.Staged]:
        return layout.staged_axes(self.problem, box, self.taps, self.adjacent)

    def place(self, box: Shape) -> list[BoxAxis]:
        placed = list(
            map(BoxAxis, self.problem.axes, self.roles, box, self.taps, self.staged_axes(box))
        )
        placed[GROUP].set_step = sets = 1
        if self.problem.local:
            for a in self.body[1:]:
                placed[a].set_step = sets
                sets *= placed[a].axis.windows
        return placed

    def driver(self, placed: list[BoxAxis], terms: NDArray, box: Shape, **given: Any) -> Direct:
        unused = ("packed", "reads_x", "gathers", "fetches_w", "sweep", "x_row", "y_row")
        settings = dict.fromkeys(unused, 0)
        settings |= {"ahead_bytes": self.ahead_bytes, **given}
        settings["filter_range"] = box[-1]
        sweep = settings["sweep"] * settings["gathers"]
        tables = (
            terms,
            layout.steps(settings["depth_block"], sweep * self.vector),
            layout.steps(sweep, self.vector),
        )
        return Direct(layout.compile_layout(self.problem, placed), tables, settings)

    @property
    def x_is_plain(self) -> bool:
        """Whether the kernels could read the cells of x as they are."""
        return self.problem.x_dtype == self.problem.dtype and self.problem.axes[PART].taps == 1

    @property
    def is_pointwise(self) -> bool:
        return self.terms == self.problem.axes[CHANNEL].taps


class ByPixels(DirectMethod):
    """Suits few filters, and needs no packing of the weights."""

    name = "vectors of pixels"

    def __init__(self, problem: Problem, prepared: bool) -> None:
        super().__init__(problem, prepared)
        self.assign(inner_axes(problem, self.lanes), () if problem.local else self.body)
        self.units = (*self.units[:-1], math.lcm(24, problem.run))
        last = problem.axes[-1]
        in_rows = len(self.inner) == 1 and last.stride == 1 and last.x_step == self.size
        self.reads_x = self.x_is_plain and in_rows
        # The cells of a few tiles stay in the first cache, while all the filters pass over them.
        room, tile = int(0.55 * self.machine.l1), self.tile_vectors * self.vector
        shared = self.terms // problem.channels  # taps, which read much the same cells
        self.gathers = problem.filters >= _GATHERING_FILTERS and shared == 1 and self.terms > 32
        most = min(self.machine.partial_terms, max(32, room // tile) if self.gathers else 1 << 30)
        self.depth_block = layout.even_block(self.depth, most)
        self.sweep = self.tile_vectors * max(1, room // (tile * self.depth_block))
        self.sweep *= shared if self.terms <= 32 else min(shared, 8)
        most = max(96, self.machine.l2 // (4 * self.depth_block * self.size))
        self.filter_block = layout.even_block(problem.filters, most, math.lcm(12, problem.run))
        if not self.rows_are_adjacent_in_y():
            most = 96 if self.terms > 32 else 12
            self.filter_block = layout.even_block(problem.filters, most, math.lcm(12, problem.run))

    @property
    def floor(self) -> float:
        return super().floor * (1.06 if self.sizes[-1] > 2 else 1.3)

    def in_place(self, box: Shape) -> bool:
        """Whether whole boxes are summed in y. The driver decides for those at an edge."""
        columns = self.count(box, INNER)
        if not self.rows_are_adjacent_in_y() or columns < self.lanes:
            return False
        return (round_up(columns, self.lanes) - columns) * self.terms < 8 * columns

    def task(self, box: Shape) -> tuple[float, float]:
        cells = self.staged_axes(box)
        sets, rows, columns = (self.count(box, role) for role in (OUTER, ROW, INNER))
        filters, in_place = box[-1], self.in_place(box)
        vectors = rows * ceil_div(columns, self.lanes)
        pitch = math.prod(cells[a].length for a in self.inner)
        in_x = self.reads_x and columns >= self.lanes and not self.problem.reads_padding
        if not (in_place or in_x):
            vectors = min(vectors, ceil_div((rows - 1) * pitch + columns, self.lanes) + rows // 8)
        loads = 0.8 / min(filters, 4) + 0.55 / min(vectors, 3 if filters > 3 else 8)
        each = max(1.06 * FMA, 1.3 * loads, FMA_LATENCY / (vectors * filters))
        partials = ceil_div(self.terms, self.depth_block)
        cycles = sets * (
            vectors * filters * (self.terms * each + partials * 3) + partials * 4 * CALL
        )

        staged = math.prod(c.segments * c.length for c in cells) * self.size
        block = min(filters, self.filter_block)
        plane = math.prod(cells[a].length for a in self.body if self.roles[a] != OUTER) + self.lanes
        results = sets * block * plane * self.size
        stagings = 1 if self.depth == self.terms else filters / block * self.terms / self.depth
        stagings /= 3 if in_x else 1
        cycles += stagings * costs.staging(self.problem, cells, self.inner[0], self.lanes)
        if self.gathers:
            cycles += sets * vectors * self.terms * ceil_div(filters, block) * 2
            # Later partial sums find y out of the first cache, and maybe across its lines.
            split = self.problem.filter_step % self.vector != 0
            cycles += sets * vectors * filters * (partials - 1) * (10 if split else 4)
        store = costs.storing(self.problem, box[:-1], filters, self.inner[0], self.lanes)
        cycles += store / 3 if in_place else store
        weights = filters * self.terms * self.size
        cycles += sets * weights * costs.streaming(weights)
        # What lies in x or y is touched only once for each block of filters, or of terms.
        copied = (0 if in_x else staged) + (0 if in_place else results)
        reused = (filters > block) * staged + (partials > 1) * results
        cycles += costs.spilling(
            max(copied, reused) + block * self.depth_block * self.size,
            filters / block * (copied + staged + partials * results),
        )
        return cycles, staged + results + 16 * (rows + vectors) + 24 * sets

    def build(self, box: Shape) -> Plan:
        placed = self.place(box)
        shared = [a for a in self.body if self.roles[a] != OUTER]
        order = [*shared, *(a for a in self.body if a not in shared), None, CHANNEL, PART, GROUP]
        staged = layout.place_cells(placed, order, self.size, self.vector, (CHANNEL, GROUP))
        # Results lie as x does, so a vector may run from one row into the next.
        for a in shared:
            placed[a].result_step = placed[a].cell_step
        last = sum((placed[a].box - 1) * placed[a].cell_step for a in shared)
        plane = layout.staggered(round_up(last + self.vector, self.vector))
        block = min(box[-1], self.filter_block)
        driver = self.driver(
            placed,
            layout.term_offsets(placed),
            box,
            kernel=BY_PIXELS,
            in_place=self.in_place(box),
            reads_x=self.reads_x,
            gathers=self.gathers,
            fetches_w=box[-1] * self.terms * self.size > self.machine.l2 / 2,
            sweep=self.sweep,
            filter_block=block,
            depth_block=self.depth_block,
            staged_bytes=staged,
            result_bytes=layout.place_results(placed, self.with_role(OUTER), block * plane),
            result_step=plane,
        )
        return Plan(driver)


def memory_order(problem: Problem) -> list[int | None]:
    """An order for `place_cells` that follows x, so that staging transposes nothing."""
    body = range(len(problem.axes) - 1, BODY - 1, -1)
    channel, last = problem.axes[CHANNEL], problem.axes[-1]
    if channel.taps > 1 and (abs(channel.x_step) < abs(last.x_step) or last.stop <= 1):
        return [CHANNEL, *body, None, PART, GROUP]
    return [*body, None, CHANNEL, PART, GROUP]


class ByFilters(DirectMethod):
    """Suits many filters, whatever the stride and however small the planes."""

    name = "vectors of filters"
    adjacent = False

    def __init__(self, problem: Problem, prepared: bool) -> None:
        super().__init__(problem, prepared)
        self.assign([], self.body)
        self.units = (*self.units[:-1], self.panel)
        self.order = memory_order(problem)
        self.in_place = self.writes_in_place(problem.filter_step) and not problem.bank % self.lanes
        # Adjacent channels already lie as they would be staged, and so do the rows of a patch.
        last = problem.axes[-1]
        patches = last.x_step == self.size and last.dilation == 1 and last.stride >= last.taps > 3
        self.reads_x = self.x_is_plain and (problem.axes[CHANNEL].x_step == self.size or patches)
        most = self.machine.l1 // (2 * self.panel * self.size)  # terms of a panel
        if self.is_pointwise and problem.channels >= self.lanes and problem.axes[-1].stride == 1:
            self.order = [CHANNEL, *self.body, None, PART, GROUP]
        if self.is_pointwise and self.order[0] == CHANNEL:  # x then takes little of the cache
            most *= 4
        self.depth_block = layout.even_block(self.depth, min(most, self.machine.partial_terms), 4)
        self.filter_block = self.panel * (4 if abs(problem.filter_step) <= 16 else 1)
        if self.depth < self.terms:  # x is staged again for each block
            self.filter_block = 8 * self.panel

    @property
    def floor(self) -> float:
        return super().floor * round_up(self.sizes[-1], self.lanes) / self.sizes[-1]

    def packs_ahead(self, box: Shape) -> bool:
        """Otherwise each task packs what it needs, straight into the first-level cache."""
        return self.prepared or math.prod(map(ceil_div, self.sizes[BODY:-1], box[BODY:-1])) > 2

    def task(self, box: Shape) -> tuple[float, float]:
        cells = self.staged_axes(box)
        sets, rows, filters = box[GROUP], self.count(box, ROW), box[-1]
        vectors, panels = ceil_div(filters, self.lanes), ceil_div(filters, self.panel)
        partials = ceil_div(self.terms, self.depth_block)
        each = max(rows * vectors * FMA, rows * panels * 0.65, panels * FMA_LATENCY)
        cycles = sets * (self.terms * each * 1.03 + partials * panels * (rows / 6 + 2) * CALL)

        staged = math.prod(c.segments * c.length for c in cells) * self.size
        block = min(vectors * self.lanes, self.filter_block)
        results = sets * rows * block * self.size
        stagings = 1 if self.depth == self.terms else filters / block * self.terms / self.depth
        stagings /= 3 if self.reads_x and not self.problem.reads_padding else 1
        cycles += stagings * costs.staging(self.problem, cells, self.order[0] or 0, self.lanes)
        store = costs.storing(self.problem, box[:-1], filters, -1, self.lanes)
        cycles += store / 3 if self.in_place else store
        weights = sets * filters * self.terms
        cycles += weights * self.size * costs.streaming(weights * self.size) / 2
        if not self.prepared:
            share = rows / math.prod(self.sizes[BODY:-1])
            cycles += weights * PACK * (2 * share if self.packs_ahead(box) else 1)
        traffic = (panels + 1) * staged + filters / block * (partials + 1) * results
        cycles += costs.spilling(staged + results, traffic)
        return cycles, staged + results + 16 * rows + 24 * sets

    def build(self, box: Shape) -> Plan:
        placed = self.place(box)
        staged = layout.place_cells(placed, self.order, self.size, self.vector, range(len(placed)))
        block = min(round_up(box[-1], self.panel), self.filter_block)
        pixel = min(block, round_up(box[-1], self.lanes)) * self.size
        packed = self.packs_ahead(box)
        driver = self.driver(
            placed,
            layout.term_offsets(placed),
            box,
            kernel=BY_FILTERS,
            in_place=self.in_place,
            packed=packed,
            reads_x=self.reads_x,
            filter_block=block,
            depth_block=self.depth_block,
            staged_bytes=staged,
            result_bytes=layout.place_results(placed, [*self.body, GROUP], layout.staggered(pixel)),
            result_step=self.size,
        )
        return PanelPlan(driver, self.panel) if packed else Plan(driver)
