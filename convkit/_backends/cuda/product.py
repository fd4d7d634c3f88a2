"""One convolution on views, and the choice of its kernel. See kernels/product.cuh."""

import math
from typing import Any, NamedTuple

import numpy as np

from convkit._args.basic import Array, Shape, ceil_div
from convkit._args.dtypes import DType, NDArray
from convkit._backends.cuda import launch, plan, tiling
from convkit._backends.cuda.device import scratch
from convkit._backends.cuda.launch import THREADS, WARP, Divisor, Launch, blocks_for
from convkit._backends.cuda.plan import View
from convkit._backends.specs import ConvSpec
from convkit.geometry._axis import Axis

# Work is split until there are about this many blocks: two for each processor of a large GPU.
# It is a constant so that the order of a sum does not depend on the card.
_ENOUGH_BLOCKS = 256

_LARGEST_GRID = 2**31 - 1
_THIN = 8  # with fewer filters a group, a matrix product has little to share
# A product of fewer multiplications is over in the time of a launch, and not worth a compilation.
_SMALL_PRODUCT = 2**20

_STRIP = 8  # the most rows that a thread of the depthwise kernel stages at a time
# Rows of results in a thread of the depthwise kernel. Seven divides the usual sides of images.
_ROWS = 7
_MOST_ROW_TAPS = 32


def weight_type(spec: ConvSpec, x: DType, w: DType) -> DType:
    """The type in which kernels take weights: that of the sum, or float16 for the tensor cores."""
    summed, half = plan.working_type(spec.dtype), np.dtype(np.float16)
    if x != half or w != half or summed != np.float32:
        return summed
    with np.errstate(all="ignore"):
        holds_fill = np.array_equal(spec.fill.astype(half), spec.fill, equal_nan=True)
    return half if holds_fill else summed


class Product(NamedTuple):
    """y[g, n, f, window] = bias[g, f] + sum over c, tap of w[g, f, c, tap] * x[g, n, c, ...]."""

    x: View
    w: View  # of its `weight_type`
    y: View
    axes: tuple[Axis, ...]
    mode: str = "constant"
    # Which of pixels and terms are numbered with their batch item, or channel, running fastest.
    items_last: bool = False
    channels_last: bool = False
    # For local_conv: the steps of w from window to window, and of a bias that varies so.
    w_windows: Shape = ()
    bias_windows: Shape = ()

    @property
    def working_type(self) -> DType:
        return plan.working_type(self.w.dtype)

    @property
    def groups(self) -> int:
        return self.y.shape[0]

    @property
    def filters(self) -> int:
        return self.y.shape[2]

    @property
    def pixels(self) -> int:
        return self.y.shape[1] * math.prod(self.y.shape[3:])

    @property
    def terms(self) -> int:
        return math.prod(self.w.shape[2:])

    @property
    def results(self) -> int:
        return math.prod(self.y.shape)

    def packed(self, split_terms: int) -> list[Any]:
        """The `Product` struct."""
        views, still = (self.x, self.w, self.y), (0,) * len(self.axes)
        counts = (self.pixels, self.filters, self.groups, self.splits(split_terms))
        return [
            plan.lattice(self.y.shape[1], self.y.shape[3:], self.items_last),
            plan.lattice(self.w.shape[2], self.w.shape[3:], self.channels_last),
            [Divisor(count) for count in counts],
            (self.terms, split_terms, self.results),
            [plan.window_axis(axis, self.mode) for axis in self.axes],
            [(view.origin, view.steps[1:]) for view in views],
            [view.steps[0] for view in views],
            self.w_windows or still,
            math.prod(self.y.shape[3:]) if self.bias_windows else 1,
            self.bias_windows or still,
        ]

    def splits(self, split_terms: int) -> int:
        return max(ceil_div(self.terms, max(split_terms, 1)), 1)

    @property
    def partials_inner(self) -> int:
        """The step from pixel to pixel in the partial sums, which are laid out much as y is."""
        return self.groups * self.filters if self.channels_last else 1

    def summed_into(self, split_terms: int) -> "Product":
        """The product that a kernel computes: if this one is split, y is its partial sums."""
        if self.splits(split_terms) == 1:
            return self
        inner, dtype = self.partials_inner, self.working_type
        pixels = plan.dense_image(dtype, (1, self.y.shape[1], *self.y.shape[3:]), self.items_last)
        item, *windows = (inner * step for step in pixels.steps[1:])
        row = self.pixels if inner == 1 else 1
        return self._replace(y=View(dtype, self.y.shape, (self.filters * row, item, row, *windows)))

    def reach(self, split_terms: int) -> int:
        """A bound on every index."""
        windows_reach = sum(abs(step) * n for step, n in zip(self.w_windows, self.y.shape[3:]))
        return max(
            self.x.reach,
            self.w.reach + windows_reach,
            self.y.reach,
            *map(abs, self.x.steps),
            self.results * self.splits(split_terms),
            plan.window_reach(self.axes),
        )

    def launch(self, kernel: str, split_terms: int, extra: Any = (), **options: Any) -> Launch:
        """A launch whose plan is this product, followed by `extra`."""
        return Launch(
            kernel,
            (self.packed(split_terms), extra),
            reach=self.reach(split_terms),
            RANK=len(self.axes),
            Acc=self.working_type,
            Out=self.y.dtype,
            **options,
        )

    def reading(self, kernel: str, split_terms: int, extra: Any = (), **options: Any) -> Launch:
        """`launch`, for a kernel that reads x and w."""
        options |= {"MODE": plan.mode_number(self.mode), "In": self.x.dtype, "Weight": self.w.dtype}
        return self.summed_into(split_terms).launch(kernel, split_terms, extra, **options)


class _Finish(NamedTuple):
    launch: Launch
    shape: Shape
    dtype: DType


class Step(NamedTuple):
    """The launches that compute a product."""

    main: Launch
    finish: _Finish | None = None

    def __call__(self, x: Array, w: Array, bias: Array, y: Array, fill: NDArray) -> None:
        main, finish = self
        if finish is None:
            main(x, w, bias, y, fill)
        else:
            partials = scratch(finish.shape, finish.dtype)
            main(x, w, None, partials, fill)
            finish.launch(partials, bias, y)


def _step(product: Product, main: Launch, split_terms: int) -> Step:
    splits = product.splits(split_terms)
    if splits == 1:
        return Step(main)
    inner, blocks = Divisor(product.partials_inner), blocks_for(product.results)
    finish = product.launch("finish", split_terms, [inner], blocks=blocks)
    return Step(main, _Finish(finish, (splits, product.results), product.working_type))


def _split_terms(terms: int, parts: int, fewest: int, unit: int) -> int:
    """Terms in each of at most `parts` ranges of at least `fewest`; a multiple of `unit`."""
    parts = max(min(parts, terms // fewest), 1)
    return ceil_div(terms, parts * unit) * unit


def _direct(product: Product) -> Step:
    # A warp shares a sum if results are few, or if each has weights of its own to read.
    few = product.results < _ENOUGH_BLOCKS * THREADS
    team = WARP if product.terms >= WARP and (few or product.w_windows) else 1
    parts = 8 * _ENOUGH_BLOCKS // blocks_for(product.results, team)
    split_terms = _split_terms(product.terms, parts, 16 * team + 16, team)
    blocks = blocks_for(product.results * product.splits(split_terms), team)
    main = product.reading("direct", split_terms, blocks=blocks, TEAM=team)
    return _step(product, main, split_terms)


def _gemm_split(product: Product, tile: tiling.Tile) -> int:
    """The terms that each block sums."""
    threads = product.groups * tile.to_cover(product.filters, product.pixels) * tile.threads
    enough = _ENOUGH_BLOCKS * THREADS
    # Long sums are cut for several waves of blocks, since the last wave leaves processors idle.
    waves = next((n for n in (4, 2) if product.terms * threads >= 2048 * n * enough), 1)
    depth = tiling.slab_terms(product.w.dtype)
    return _split_terms(product.terms, waves * enough // threads, 128, depth)


def _gemm_cost(product: Product, tile: tiling.Tile) -> float:
    """About how many instructions a tiling takes. Threads too few to fill a card count as idle."""
    split_terms = _gemm_split(product, tile)
    blocks = product.groups * tile.to_cover(product.filters, product.pixels)
    threads = blocks * product.splits(split_terms) * tile.threads
    return max(threads, _ENOUGH_BLOCKS * THREADS // 2) * split_terms * tile.instructions


def _along_terms(product: Product) -> bool:
    """Whether adjacent terms lie closer together in x than adjacent pixels do."""
    x, last = product.x, product.axes[-1]
    pixel_gap = x.steps[1] if product.items_last else x.steps[-1] * last.stride
    term_gap = x.steps[2] if product.channels_last else x.steps[-1] * last.dilation
    term_run = x.shape[2] if product.channels_last else last.kernel
    return abs(term_gap) <= abs(pixel_gap) and term_run >= min(last.windows, 8)


def _runs(product: Product) -> int:
    """Which results can be written as vectors."""
    y, width = product.y, plan.VECTOR_BYTES // product.working_type.itemsize
    groups, items, filters, *windows = zip(y.shape, y.steps)
    pixels = [items, *windows[::-1]] if product.items_last else [*windows[::-1], items]
    for kind, along, others in (
        (tiling.PIXEL_RUNS, pixels, [filters]),
        (tiling.FILTER_RUNS, [filters], pixels),
    ):
        offsets = [step for size, step in (groups, *others) if size > 1]
        if tiling.in_runs(along, (y.origin, *offsets), width):
            return kind
    return tiling.NO_RUNS


def _gemm(product: Product) -> Step:
    small = product.results * product.terms < _SMALL_PRODUCT
    border = tiling.FOLDED if small else tiling.border(product.axes, product.mode)
    if border != tiling.FOLDED:
        product = product._replace(mode="constant")
    # A mirroring mode's period is twice its axis.
    wide = 2 * product.reach(product.terms) >= launch.NARROW_LIMIT
    tiles = tiling.TILES[product.w.dtype.itemsize]
    folded = border == tiling.FOLDED
    if small or (folded and (wide or len(product.axes) > 3)):
        tiles = tiles[:1]
    elif folded or wide or product.x.dtype != product.w.dtype:  # the fetch needs more registers
        tiles = [tile for tile in tiles if tile.sums <= tiling.FEWER_SUMS]
    tile = min(tiles, key=lambda tile: _gemm_cost(product, tile))
    split_terms = _gemm_split(product, tile)
    grid = ceil_div(product.filters, tile.filters), ceil_div(product.pixels, tile.pixels)
    blocks = product.groups * math.prod(grid) * product.splits(split_terms)
    if blocks > _LARGEST_GRID:
        return _direct(product)
    runs = _runs(product.summed_into(split_terms))
    main = product.reading(
        "gemm",
        split_terms,
        (tiling.margins(product.axes, border), [*map(Divisor, grid)], runs, 0),
        blocks=blocks,
        loops=False,  # a loop would cost registers
        threads=tile.threads,
        THREADS=tile.threads,
        BLOCKS=tiling.resident_blocks(product.w.dtype, tile),
        WARPS_DOWN=tile.warps_down,
        THREAD_FILTERS=tile.thread_filters,
        THREAD_PIXELS=tile.thread_pixels,
        CARRY=tiling.carried_terms(product.w.dtype, product.y.dtype),
        BORDER=border,
        ALONG_TERMS=not small and _along_terms(product),
    )
    return _step(product, main, split_terms)


def _with_rows(product: Product) -> Product:
    """A product of one spatial axis as one of two, whose rows are its batch items."""
    batch = product.y.shape[1]
    x, y = (v.replaced(1, (1, batch), (0, 1)).permuted(0, 1, 3) for v in (product.x, product.y))
    w = product.w.replaced(2, (1, 1), (0, 0))
    return product._replace(x=x, w=w, y=y, axes=(plan.idle_axis(batch), *product.axes))


def _own_rows(product: Product, rows: Axis) -> int:
    """The rows of results in a thread. More of them share its index arithmetic and its loads."""
    tall = 2 * _ROWS
    overlap = rows.kernel > 1 and rows.stride == rows.dilation == 1
    fills_a_card = product.results >= tall * 2 * _ENOUGH_BLOCKS * THREADS
    fits = product.working_type.itemsize == 4 and -rows.windows % tall <= rows.windows // 10
    if overlap and fills_a_card and fits:
        return tall
    return _ROWS if rows.windows > _ROWS // 2 else 1


def _depthwise(product: Product, threads: int) -> Step | None:
    """Tiles for at most `threads` threads, if they fit in shared memory."""
    *early, rows, columns = map(plan.tamed, product.axes)
    filters = product.groups * product.filters
    own_rows = _own_rows(product, rows)
    strips = ceil_div(rows.windows, own_rows)
    last = product.channels_last and filters > 1
    depth = plan.even_part(filters, WARP) if last else 1
    width = plan.even_part(columns.windows, min(threads // depth, 64 if strips > 1 else threads))
    stacked = plan.even_part(strips, threads // (depth * width))
    if not last:
        depth = plan.even_part(filters, threads // (stacked * width))
    height = stacked * own_rows

    staged = (rows._replace(windows=height).reach, columns._replace(windows=width).reach)
    strip = min(rows._replace(windows=own_rows).reach, _STRIP)
    loads = (ceil_div(staged[0], strip), staged[1])
    itemsize = product.working_type.itemsize
    tap_run = min(2 ** (rows.kernel - 1).bit_length(), plan.VECTOR_BYTES // itemsize)
    tap_runs = ceil_div(rows.kernel, tap_run)
    # Odd pitches keep adjacent columns of cells, and adjacent filters' weights, in different banks.
    pitch, filter_pitch = loads[0] * strip | 1, (tap_runs * columns.kernel | 1) * tap_run
    channel_step, column_step = (pitch, depth * pitch) if last else (staged[1] * pitch, pitch)
    size = depth * (filter_pitch + staged[1] * pitch) * itemsize
    if size > plan.SHARED_BYTES:
        return None

    grid = (
        *(a.windows for a in early),
        ceil_div(strips, stacked),
        ceil_div(columns.windows, width),
    )
    tiles = product.y.shape[1] * ceil_div(filters, depth) * math.prod(grid)
    early_taps = (*(a.kernel for a in early), 1, 1)
    extra = (
        plan.lattice(ceil_div(filters, depth), grid, last),
        plan.lattice(1, early_taps, False),
        (tiles, math.prod(early_taps), depth, height, width),
        plan.lattice(depth, (stacked, width), last),
        plan.lattice(depth, loads, last),
        plan.lattice(depth, (rows.kernel, columns.kernel), False),
        (depth * math.prod(loads), depth * rows.kernel * columns.kernel, staged[0]),
        (depth * filter_pitch, 0, channel_step, 1, column_step),
        (0, 0, filter_pitch, 1, tap_runs * tap_run),
    )
    main = product.reading(
        "depthwise",
        product.terms,
        extra,
        blocks=tiles,
        threads=depth * stacked * width,
        shared_bytes=size,
        ROWS=own_rows,
        STRIP=strip,
        TAP_RUN=tap_run,
        ROW_TAPS=rows.kernel,
        ROW_STRIDE=rows.stride,
        ROW_DILATION=rows.dilation,
        LONG=plan.is_long(product.w.dtype, product.terms),
    )
    return Step(main)


def choose(product: Product) -> Step:
    """The launches that suit a product with at least one result."""
    if product.w_windows or product.terms == 0:
        return _direct(product)
    thin = product.filters < _THIN
    if thin and product.pixels < WARP:
        return _direct(product)
    if not thin or product.w.shape[2] > 1:
        return _gemm(product)
    flat = _with_rows(product) if len(product.axes) == 1 else product
    if flat.axes[-2].kernel <= _MOST_ROW_TAPS:
        for threads in (THREADS, THREADS // 2, THREADS // 4, WARP):
            if (step := _depthwise(flat, threads)) is not None:
                return step
    return _direct(product)
