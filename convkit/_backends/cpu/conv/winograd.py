"""Plans for convolution by Winograd's transforms. `_ext/conv/winograd.pyx` shows the layouts."""

import math
from collections.abc import Hashable

import numpy as np

from convkit._args.basic import Shape, ceil_div, round_up
from convkit._args.dtypes import NDArray
from convkit._backends.cpu.conv import costs, guard, layout, transforms
from convkit._backends.cpu.conv.method import Matrices, Method, Plan
from convkit._backends.cpu.conv.problem import BODY, CHANNEL, GROUP, Problem
from convkit._backends.cpu.conv.transforms import dense_side, point_step, transform
from convkit._backends.cpu.machine import CALL, FMA, FMA_LATENCY, L2_READ
from convkit._backends.cpu.memory import empty
from convkit._config import chosen_threads
from convkit._ext.conv.winograd import Winograd

_STAGED_CHANNELS = 32  # in a chunk, so that staged cells are transformed while still in the cache
_CHANNEL_BATCH = 8  # whose weights are transformed together
_MOST_GROWTH = 20  # of the weights, when they are transformed in pieces


class _TransformedPlan(Plan):
    def __init__(self, driver: Winograd, packing: Hashable) -> None:
        super().__init__(driver)
        self.driver, self.packing = driver, packing

    def pack(self, w: NDArray, bias: NDArray | None) -> Matrices:
        transformed = empty((self.driver.packed_bytes(len(w)),), np.dtype(np.uint8))
        self.driver.pack(w, transformed, chosen_threads.get(), transformed.size)
        return transformed, bias


class WinogradMethod(Method):
    def __init__(self, problem: Problem, prepared: bool, points: Shape) -> None:
        super().__init__(problem, prepared)
        self.tiles = tiles = transforms.Tiles(problem, points)
        self.name = f"Winograd {tiles}"
        self.points, self.channels = math.prod(points), problem.channels
        # A task has one group.
        self.groups = problem.axes[GROUP].windows
        self.sizes = (1, *tiles.sizes[1:], problem.filters)
        self.units = (*tiles.units, self.panel)
        self.repeats = self.groups * tiles.phases
        self.taps = tiles.channel_taps(max(_STAGED_CHANNELS, 2 * self.lanes), self.lanes)
        # Longer partial sums lose too much to rounding. Shorter ones let weights that are
        # transformed as they are needed stay in the cache.
        fitting = self.machine.l2 // (2 * self.points * self.panel * self.size)
        self.always_packs = prepared or tiles.pieces > 1
        most = min(self.machine.partial_terms // 2, 128 if self.always_packs else max(32, fitting))
        # Further pieces add their partial sums to the same total, and get half of the depth.
        most = min(most, guard.deepest_sum(tiles) // min(tiles.pieces, 2))
        self.channel_block = layout.even_block(self.channels, most, 4)
        self.partials = ceil_div(self.channels, self.channel_block)
        self.depth = self.channel_block + (tiles.pieces - 1) * self.partials
        self.input_tile = point_step(self.channels * self.size + self.vector)
        self.weights = tiles.products * self.channels * round_up(problem.filters, self.panel)
        self.panel_bytes = self.terms * self.panel * self.size  # of plain weights, for mending
        self.filter_block = self.panel * max(1, 32 // self.panel)
        self.transform_cycles = (
            tiles.pieces * transforms.cycles(points, points),
            tiles.pieces * (transforms.cycles(tiles.taps, points) + 5 * math.prod(tiles.taps)),
            transforms.cycles(points, tiles.results),
        )

    @property
    def is_sound(self) -> bool:
        """Whether the pieces, if there are several, round little and take little enough room."""
        tiles = self.tiles
        growth = tiles.pieces * self.points * self.channels / self.terms
        small = growth <= _MOST_GROWTH or self.machine.points is not None
        return tiles.pieces == 1 or (small and self.depth <= guard.deepest_sum(tiles))

    @property
    def floor(self) -> float:
        vectors = ceil_div(self.problem.filters, self.lanes)
        return FMA * self.tiles.total * self.tiles.products * self.channels * vectors

    def packs_ahead(self, box: Shape) -> bool:
        """Otherwise each task transforms the weights that it needs, as it needs them."""
        boxes = self.tiles.phases * math.prod(map(ceil_div, self.sizes[:-1], box[:-1]))
        if self.always_packs or self.panel_bytes > self.machine.scratch // 4:
            return True
        return boxes > (1 if self.weights * self.size < self.machine.l3 / 4 else 3)

    def task(self, box: Shape) -> tuple[float, float]:
        tiles, filters, packed = self.tiles.count(box), box[-1], self.packs_ahead(box)
        vectors, panels = ceil_div(filters, self.lanes), ceil_div(filters, self.panel)
        partials, pieces = self.partials, self.tiles.pieces
        each = max(tiles * vectors * FMA, panels * FMA_LATENCY) * 1.03
        calls = partials * panels * (tiles / 6 + 1)
        products = self.tiles.products * (self.channels * each + calls * CALL)

        inputs, weights, results = self.transform_cycles
        weights *= self.channels * vectors
        weight_bytes = self.tiles.products * self.channels * panels * self.panel * self.size
        if packed:
            stream = weight_bytes * costs.streaming(self.weights * self.size)
            share = tiles * self.groups / self.tiles.total
            cycles = max(products, stream) + 0.3 * min(products, stream)
            cycles += 0 if self.prepared else share * (weights + 1.5 * stream)
        else:
            cycles = products + weights + weight_bytes / L2_READ
        cycles += tiles * (ceil_div(self.channels, self.lanes) * inputs + vectors * results)

        cells = self.tiles.staged_axes(box, self.taps)
        chunks = self.terms / math.prod(self.taps)
        cycles += chunks * costs.staging(self.problem, cells, CHANNEL, self.lanes)
        pixels = math.prod(c.length for c in cells[BODY:])
        cycles += guard.cycles(pixels, chunks, ceil_div(self.channels, self.lanes))
        cycles += costs.storing(self.problem, box[:-1], filters, -1, self.lanes)
        block = self.filter_block if packed else self.panel
        staged = math.prod(c.segments * c.length for c in cells) * self.size
        transformed = pieces * self.points * tiles * self.input_tile
        sums = self.points * tiles * block * self.size
        held = staged + transformed + sums + (0 if packed else weight_bytes / panels / partials)
        swept = (transformed + 2 * pieces * partials * sums) * self.tiles.products
        traffic = transformed + ceil_div(filters, block) * swept / (pieces * self.points)
        mending = guard.scratch_bytes(self.problem, box[:-1], pixels)
        mending += 0 if packed else self.panel_bytes
        cycles += costs.spilling(held, traffic / 2)
        # Measured: each further phase of a stride costs about this much more than is counted here.
        phases = math.prod(axis.stride for axis in self.tiles.axes)
        return cycles * (1 + 0.08 * (phases - 1)), held + sums + mending

    def build(self, box: Shape) -> Plan:
        tiles, size, vector = self.tiles, self.size, self.vector
        count, packed, panel = tiles.count(box), self.packs_ahead(box), self.panel * size
        block = self.filter_block if packed else self.panel
        block = min(block, round_up(self.problem.filters, self.panel))
        placed, staged = tiles.place(box, self.taps, size, vector)
        placed[GROUP].set_step = 1
        results = layout.place_results(placed, self.body, layout.staggered(block * size))
        taps = math.prod(tiles.taps)
        input_point = point_step(count * self.input_tile)
        weight_point = point_step(self.channel_block * block * size)
        product_point = point_step(count * block * size)
        cells = tiles.staged_side(placed)
        # A zero tap meets one cell more on each axis, which may lie past the staged ones.
        overhang = sum(cells.steps) if tiles.pieces > 1 else 0
        passes = (
            transform(cells, dense_side(tiles.points, input_point), vector),
            transform(
                dense_side(tiles.taps, panel, taps * panel),
                dense_side(tiles.points, weight_point, panel),
                vector,
                self.panel // self.lanes,
                _CHANNEL_BATCH,
            ),
            transform(dense_side(tiles.points, product_point), tiles.result_side(placed), vector),
        )
        tables = (
            layout.steps(self.channel_block, size),
            layout.steps(count, self.input_tile),
            layout.steps(count, block * size),
            *tiles.piece_tables(placed),
        )
        settings = {
            "packed": packed,
            "points": self.points,
            "pieces": tiles.pieces,
            "products": tiles.products,
            "taps": self.terms // self.channels,
            "piece_taps": taps,
            "channels": self.channels,
            "tiles": count,
            "filter_range": round_up(box[-1], block),
            "filter_block": block,
            "channel_block": self.channel_block,
            "channel_batch": _CHANNEL_BATCH,
            "staged_bytes": staged + overhang,
            "result_bytes": results,
            "ahead_bytes": self.ahead_bytes,
            "input_tile": self.input_tile,
            "input_point": input_point,
            "weight_point": weight_point,
            "product_point": product_point,
        }
        compiled = layout.compile_layout(self.problem, placed)
        mending = guard.plan_guard(tiles, placed, staged, self.depth)
        driver = Winograd(compiled, passes, tables, settings, mending)
        if packed:
            strides = tuple(axis.stride for axis in tiles.axes)
            packing = (tiles.points, strides, self.panel, block, self.channel_block)
            return _TransformedPlan(driver, packing)
        return Plan(driver)
