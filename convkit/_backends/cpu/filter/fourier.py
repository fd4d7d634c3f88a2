"""Large kernels, by overlap-save: each box of cells is transformed by `numpy.fft` on its own."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from convkit._args.basic import Shape, ceil_div
from convkit._args.dtypes import DType, NDArray
from convkit._backends.cpu import machine
from convkit._backends.cpu.filter.axes import FilterAxis, sliding_last
from convkit._backends.cpu.filter.program import Kind, Step, Writer
from convkit._backends.cpu.filter.transforms import Blocks, Transform
from convkit._backends.cpu.filter.weighted import Linear, Method
from convkit._backends.cpu.filter.weights import Weights
from convkit._backends.cpu.filter.window_rule import GuardedTransform
from convkit._backends.cpu.numbers import FLOAT32
from convkit._ext.filter.program import Program

_ROWS = 4  # that NumPy transforms side by side
_CANDIDATES = 200  # shapes of block that are compared
# Cycles: for each float32 cell and axis, there and back; to plan a length, for each of its cells;
# and in Python, for each box.
_AXIS_CYCLES, _PLAN_CYCLES, _BOX_CYCLES = 11, 10, 500e3


@functools.cache
def _quick_lengths() -> NDArray:
    """Those that have no factor above 5, and mostly 2s."""
    odd = [3**i * 5**j for i in range(4) for j in range(3) if i + j <= 3]
    return np.unique([n << shift for n in odd for shift in range(1, 48)])


def _lengths(axis: FilterAxis, most: int, rank: int) -> list[int]:
    """Up to `most` lengths of block, each the least that covers the axis in some number."""
    quick = _quick_lengths()
    counts = np.unique(np.geomspace(1, axis.length, 48).astype(int))
    needed = axis.dense(ceil_div(axis.length, counts)) + axis.halo  # type: ignore[arg-type]
    lengths = np.unique(quick[np.searchsorted(quick, needed)])
    # The best are a few times the kernel, and make a box that repays a call to Python.
    usual = (
        12 * axis.halo + 2000
        if rank == 1
        else 2 * axis.halo + machine.current.transform_cells.start ** (1 / rank)
    )
    distance = np.abs(np.log(lengths / usual))
    return lengths[np.argsort(distance)[:most]].tolist()


class _Cut(NamedTuple):
    cycles: float
    box: Shape
    blocks: Blocks


def _cuts(axes: Sequence[FilterAxis], dtype: DType) -> Iterator[_Cut]:
    m = machine.current
    sliding = [a for a in axes if a.taps > 1]
    batch = axes[: len(axes) - len(sliding)]
    scale = 1 if dtype == FLOAT32 else 2
    # Past a few times the kernel a larger block gains little, and scratch would follow the array.
    useful = math.prod(5 * a.halo for a in sliding) * (_ROWS if len(sliding) == 1 else 1)
    limit = min(max(useful, 3 * m.transform_cells.start // scale), m.transform_cells.stop // scale)
    limit = max(limit, math.prod(2 * a.halo + 2 for a in sliding))
    most = max(int(_CANDIDATES ** (1 / len(sliding))), 1)
    for lengths in itertools.product(*(_lengths(a, most, len(sliding)) for a in sliding)):
        cells = math.prod(lengths)
        windows = [ceil_div(n - a.halo, a.stride) for a, n in zip(sliding, lengths)]
        # Small blocks are taken many at a time: of a batch axis, or else along a signal.
        wanted = max(ceil_div(m.transform_cells.start, cells), _ROWS if len(sliding) == 1 else 1)
        wanted = min(wanted, max(limit // cells, 1))
        planes = [1] * len(batch)
        if batch and batch[-1].stride == 1:
            planes[-1] = min(wanted, batch[-1].length)
        chain = 1
        if len(sliding) == 1:
            chain = min(wanted // math.prod(planes), ceil_div(sliding[0].length, windows[0]))
            chain -= chain % _ROWS * (chain > _ROWS)
        box = (*planes, windows[0] * chain, *windows[1:])
        boxes = math.prod(a.spread * ceil_div(a.length, n) for a, n in zip(axes, box))
        rows = chain * math.prod(planes)
        each = _AXIS_CYCLES * len(sliding) + 4 + 0.5 * max(math.log2(max(lengths) / 1024), 0) ** 1.5
        each *= 2 if len(sliding) == 1 and rows < _ROWS else 1
        work = rows * cells * each * scale + 2 * _PLAN_CYCLES * sum(lengths) + _BOX_CYCLES
        # The kernel's transform runs on one thread, and a last box may too.
        cycles = ((boxes + 0.5) * work + cells * each * scale) * max(cells / limit, 1) ** 8
        yield _Cut(cycles, box, Blocks(lengths, chain, windows[0] * sliding[0].stride))


class Fourier(Method):
    """It needs an axis with more than one tap, and finite weights."""

    def __init__(self, problem: Linear, weights: Weights, guarded: bool) -> None:
        self.problem, self.axes, self.guarded = problem, sliding_last(problem.axes), guarded
        self.cycles, self.box, self.blocks = min(_cuts(self.axes, problem.arithmetic))
        self.first = len(self.axes) - len(self.blocks.lengths)

    def write(self, weights: Weights) -> Program:
        p, blocks = self.problem, self.blocks
        w = Writer(self.axes, self.box, len(self.axes) - 1, p.arithmetic)
        shape = (*self.box[: self.first], *blocks.staged)
        self.cells = w.dense(shape)
        self.spectrum = w.claim(2 * w.size * math.prod(blocks.spectrum(shape)))
        w.stage(self.cells)
        w.add(Step(Kind.CALL))
        w.finish(w.windows_in(self.cells))
        return w.program(p.x, p.y, p.fill, self.cycles, p.saturate)

    def _dilated(self, taps: NDArray) -> NDArray:
        sliding = self.axes[self.first :]
        taps = taps.reshape([a.taps for a in sliding])
        dilated = np.zeros([a.halo + 1 for a in sliding], taps.dtype)
        dilated[tuple(slice(None, None, a.gap) for a in sliding)] = taps
        return dilated

    def run(self, x: NDArray, y: NDArray, weights: Weights, threads: int) -> None:
        self._program = self._program or self.write(weights)
        dtype, kernel = self.problem.arithmetic, weights.window(self.axes)
        support = self._dilated(kernel != 0 if weights.sparse else np.ones(kernel.shape, bool))
        transform = Transform(self.blocks, self._dilated(kernel))
        guarded = GuardedTransform(transform, support, dtype, weights.whole, self.guarded)

        def call(scratch: memoryview, counts: Shape) -> None:
            cells: NDArray = np.ndarray(self.cells.shape, dtype, scratch, self.cells.offset)
            windows = tuple(a.dense(n) for a, n in zip(self.axes, counts))
            with np.errstate(all="ignore"):
                guarded.overwrite(cells, windows, scratch[self.spectrum :])

        self._program.run(x, y, threads, call=call)
