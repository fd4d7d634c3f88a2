"""How the implicit matrix product is cut up: kernels/gemm.cu, tile.cuh and fetch.cuh."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from convkit._args.basic import ceil_div
from convkit._args.dtypes import DType
from convkit._backends.cuda.launch import WARP
from convkit.geometry._axis import Axis

UNPADDED, MARGINS, FOLDED = range(3)
NO_RUNS, PIXEL_RUNS, FILTER_RUNS = range(3)
FEWER_SUMS = 32  # for a thread that needs registers for other things
_LANES_DOWN, _LANES_ACROSS = 4, 8
_FIELD_BITS = 29  # any more would make the plan's words wide


class Tile(NamedTuple):
    """The sums of a block."""

    warps_down: int
    warps_across: int
    thread_filters: int
    thread_pixels: int

    @property
    def threads(self) -> int:
        return WARP * self.warps_down * self.warps_across

    @property
    def filters(self) -> int:
        return self.warps_down * _LANES_DOWN * self.thread_filters

    @property
    def pixels(self) -> int:
        return self.warps_across * _LANES_ACROSS * self.thread_pixels

    @property
    def sums(self) -> int:
        """In each thread."""
        return self.thread_filters * self.thread_pixels

    def to_cover(self, filters: int, pixels: int) -> int:
        """The tiles that cover one group."""
        return ceil_div(filters, self.filters) * ceil_div(pixels, self.pixels)

    @property
    def instructions(self) -> float:
        """About how many a thread issues for one term: to multiply, to load, and to fetch."""
        loads = (self.thread_filters + self.thread_pixels) / 2
        return self.sums + loads + (10 * self.pixels + 4 * self.filters) / self.threads


# By the bytes of a weight, which is float16 on the tensor cores. The first of each is the
# smallest, and has registers to spare for any rank and mode.
_THIN = [(1, 4, filters) for filters in (8, 4, 2, 1)]
TILES = {
    2: [Tile(1, 2, 8, 4), Tile(4, 2, 8, 8), Tile(2, 2, 8, 8), Tile(4, 1, 8, 8), Tile(1, 4, 8, 4)],
    4: [
        Tile(2, 2, 4, 4),
        *(Tile(*t, 8) for t in [(4, 2, 8), (2, 2, 8), (4, 1, 8), (4, 2, 4), *_THIN]),
    ],
    8: [Tile(2, 2, 4, 2), *(Tile(*t, 4) for t in [(2, 2, 8), *_THIN])],
    16: [Tile(2, 2, 2, 2), *(Tile(*t, 2) for t in [(2, 2, 4), *_THIN[1:]])],
}


def resident_blocks(weight: DType, tile: Tile) -> int:
    """The blocks that must fit a processor. 512 threads get 128 registers each."""
    return ceil_div({2: 384, 4: 512}.get(weight.itemsize, 256), tile.threads)


def slab_terms(weight: DType) -> int:
    return 16 if weight.itemsize == 2 else 8


def carried_terms(weight: DType, result: DType) -> int:
    """The terms after which a sum is carried, so equal terms err by about half the bound."""
    if weight.kind not in "fc":
        return 0
    if weight.itemsize == 2:  # tensor cores truncate, which errs twice as much as rounding
        return 2048 if result.itemsize == 2 else 128
    return 128 if weight.kind == "c" else 256  # a complex product rounds each part twice


def _depths(axis: Axis) -> tuple[int, int]:
    """How far the windows reach into the padding at each end."""
    lead = max(axis.low, 0)
    return lead, max(axis.reach - lead - len(axis.kept), 0)


def border(axes: Sequence[Axis], mode: str) -> int:
    """The cheapest way in which a fetch can find the padding."""
    bits = sum(depth.bit_length() + 1 for axis in axes for depth in _depths(axis) if depth)
    if not bits:
        return UNPADDED
    return MARGINS if mode == "constant" and bits <= _FIELD_BITS else FOLDED


def margins(axes: Sequence[Axis], kind: int) -> tuple[Any, ...]:
    """The `Margins` of a `border`."""
    ends, unit, start, top_bits = [], 1, 0, 0
    for side in zip(*map(_depths, axes)):
        for depth in side if kind == MARGINS else [0] * len(side):
            ends.append((depth, unit))
            if depth:
                top = unit << depth.bit_length()
                start, top_bits, unit = start + top - depth * unit, top_bits + top, 2 * top
    return ends, start, top_bits


def in_runs(axes: Iterable[tuple[int, int]], offsets: Iterable[int], width: int) -> bool:
    """Whether cells, counted along `axes` of (size, step), fastest first, lie in aligned runs.

    Any multiples of `offsets` may be added to them.
    """
    run, others = 1, list(offsets)
    broken = False
    for size, step in axes:
        if size > 1:
            broken |= step != run
            if broken:
                others.append(step)
            else:
                run *= size
    return all(n % width == 0 for n in (run, *others))
