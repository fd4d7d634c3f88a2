"""One convolution on views, and the choice of its kernel. See kernels/product.cuh."""

import math
from typing import Any, NamedTuple

from convkit._args.basic import Array, Shape, ceil_div
from convkit._args.dtypes import DType, NDArray
from convkit._backends.cuda import plan
from convkit._backends.cuda.device import empty
from convkit._backends.cuda.launch import THREADS, WARP, Divisor, Launch, blocks_for
from convkit._backends.cuda.plan import View
from convkit.geometry._axis import Axis

# Work is split until there are about this many blocks: two for each processor of a large GPU.
# It is a constant so that the order of a sum does not depend on the card.
_ENOUGH_BLOCKS = 256
_SHARED_BYTES = 48 * 1024  # what every GPU gives a block without being asked

# As in kernels/gemm.cu and kernels/depthwise.cu.
_GEMM_THREADS, _GEMM_DOWN, _GEMM_ACROSS, _GEMM_DEPTH = 128, 8, 16, 8
_STRIP = 8
# Rows of results in a thread of the depthwise kernel. Seven divides the usual sides of images.
_ROWS = 7
_MOST_ROW_TAPS = 32


class Product(NamedTuple):
    """y[g, n, f, window] = bias[g, f] + sum over c, tap of w[g, f, c, tap] * x[g, n, c, ...]."""

    x: View
    w: View  # of the working type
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
            (self.terms, split_terms),
            [plan.window_axis(axis, self.mode) for axis in self.axes],
            [(view.origin, view.steps[1:]) for view in views],
            [view.steps[0] for view in views],
            self.w_windows or still,
            math.prod(self.y.shape[3:]) if self.bias_windows else 1,
            self.bias_windows or still,
        ]

    def splits(self, split_terms: int) -> int:
        return max(ceil_div(self.terms, max(split_terms, 1)), 1)

    def launch(self, kernel: str, split_terms: int, extra: Any = (), **options: Any) -> Launch:
        """A launch whose plan is this product, followed by `extra`."""
        windows_reach = sum(abs(step) * n for step, n in zip(self.w_windows, self.y.shape[3:]))
        return Launch(
            kernel,
            (self.packed(split_terms), extra),
            reach=max(
                self.x.reach,
                self.w.reach + windows_reach,
                self.y.reach,
                self.results * self.splits(split_terms),
                plan.window_reach(self.axes),
            ),
            RANK=len(self.axes),
            Acc=self.w.dtype,
            Out=self.y.dtype,
            **options,
        )

    def reading(self, kernel: str, split_terms: int, extra: Any = (), **options: Any) -> Launch:
        """`launch`, for a kernel that reads x."""
        mode = plan.mode_number(self.mode)
        return self.launch(kernel, split_terms, extra, MODE=mode, In=self.x.dtype, **options)


class Step(NamedTuple):
    """The launches that compute a product."""

    main: Launch
    finish: Launch | None = None
    partials: tuple[Shape, DType] | None = None

    def __call__(self, x: Array, w: Array, bias: Array, y: Array, fill: NDArray) -> None:
        partials = self.partials and empty(*self.partials)
        self.main(x, w, bias, y, partials, fill)
        if self.finish is not None:
            self.finish(partials, bias, y)


def _step(product: Product, main: Launch, split_terms: int) -> Step:
    splits = product.splits(split_terms)
    if splits == 1:
        return Step(main)
    finish = product.launch("finish", split_terms, blocks=blocks_for(product.results))
    return Step(main, finish, ((splits, product.results), product.w.dtype))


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


def _gemm(product: Product) -> Step:
    # A thread's sums and their compensations take at most half of its registers.
    down, across = {4: (8, 8), 8: (4, 4), 16: (4, 2)}[product.w.dtype.itemsize]
    if across == 8 and (len(product.axes) > 3 or product.mode != "constant"):
        across = 4  # the index arithmetic needs more of them
    while down > 1 and _GEMM_DOWN * down >= 2 * product.filters:
        down //= 2
    filter_tiles = ceil_div(product.filters, _GEMM_DOWN * down)
    pixel_tiles = ceil_div(product.pixels, _GEMM_ACROSS * across)
    tiles = product.groups * filter_tiles * pixel_tiles
    split_terms = _split_terms(product.terms, _ENOUGH_BLOCKS // tiles, _GEMM_THREADS, _GEMM_DEPTH)
    tiles *= product.splits(split_terms)

    # Adjacent threads fetch whichever of terms and pixels lie closer together in x.
    x, last = product.x, product.axes[-1]
    pixel_gap = x.steps[1] if product.items_last else x.steps[-1] * last.stride
    term_gap = x.steps[2] if product.channels_last else x.steps[-1] * last.dilation
    term_run = x.shape[2] if product.channels_last else last.kernel
    main = product.reading(
        "gemm",
        split_terms,
        (Divisor(filter_tiles), Divisor(pixel_tiles), tiles),
        blocks=tiles,
        threads=_GEMM_THREADS,
        THREAD_FILTERS=down,
        THREAD_PIXELS=across,
        ALONG_TERMS=abs(term_gap) <= abs(pixel_gap) and term_run >= min(last.windows, _GEMM_DEPTH),
    )
    return _step(product, main, split_terms)


def _even_part(length: int, most: int) -> int:
    """The size of the fewest equal parts, of at most `most`, that cover `length`."""
    return ceil_div(length, ceil_div(length, max(most, 1)))


def _with_rows(product: Product) -> Product:
    """A product of one spatial axis as one of two, whose rows are its batch items."""
    batch = product.y.shape[1]
    x, y = (v.replaced(1, (1, batch), (0, 1)).permuted(0, 1, 3) for v in (product.x, product.y))
    w = product.w.replaced(2, (1, 1), (0, 0))
    return product._replace(x=x, w=w, y=y, axes=(Axis(batch, 1, 1, 1, 0, 0, batch), *product.axes))


def _depthwise(product: Product, threads: int) -> Step | None:
    """Tiles for at most `threads` threads, if they fit in shared memory."""
    *early, rows, columns = map(plan.tamed, product.axes)
    filters = product.groups * product.filters
    own_rows = _ROWS if rows.windows > _ROWS // 2 else 1
    strips = ceil_div(rows.windows, own_rows)
    last = product.channels_last and filters > 1
    depth = _even_part(filters, WARP) if last else 1
    width = _even_part(columns.windows, min(threads // depth, 64 if strips > 1 else threads))
    stacked = _even_part(strips, threads // (depth * width))
    if not last:
        depth = _even_part(filters, threads // (stacked * width))
    height = stacked * own_rows

    staged = (rows._replace(windows=height).reach, columns._replace(windows=width).reach)
    cells = plan.dense_image(product.w.dtype, (1, depth, *staged), last)
    taps = rows.kernel * columns.kernel
    pitch = taps | 1  # an odd distance keeps the filters' weights in different banks
    size = (math.prod(cells.shape) + depth * pitch) * cells.dtype.itemsize
    if size > _SHARED_BYTES:
        return None

    grid = (
        *(a.windows for a in early),
        ceil_div(strips, stacked),
        ceil_div(columns.windows, width),
    )
    tiles = product.y.shape[1] * ceil_div(filters, depth) * math.prod(grid)
    early_taps = (*(a.kernel for a in early), 1, 1)
    loads = (ceil_div(staged[0], _STRIP), staged[1])
    extra = (
        plan.lattice(ceil_div(filters, depth), grid, last),
        plan.lattice(1, early_taps, False),
        (tiles, math.prod(early_taps), depth, height, width),
        plan.lattice(depth, (stacked, width), last),
        plan.lattice(depth, loads, last),
        plan.lattice(depth, (rows.kernel, columns.kernel), False),
        (depth * math.prod(loads), depth * taps, staged[0]),
        (0, 0, cells.steps[1:]),
        (math.prod(cells.shape), 0, pitch, 1, rows.kernel),
    )
    main = product.reading(
        "depthwise",
        product.terms,
        extra,
        blocks=tiles,
        threads=depth * stacked * width,
        shared_bytes=size,
        ROWS=own_rows,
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
    thin = product.filters < _GEMM_DOWN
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
