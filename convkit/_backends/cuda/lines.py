"""Separable filters and box pools, as a pass for each axis. See kernels/line.cuh."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from convkit._args.basic import Array, Shape, ceil_div
from convkit._args.dtypes import DType, NDArray
from convkit._backends.cuda import plan
from convkit._backends.cuda.device import dense, scratch
from convkit._backends.cuda.launch import THREADS, WARP, Divisor, Launch, blocks_for, by_value
from convkit._backends.cuda.plan import View
from convkit._backends.cuda.reduction import Kind, Reduction
from convkit._backends.specs import WindowSpec
from convkit._ext.core.cache import Cached
from convkit.geometry._axis import Axis

_BYTE = np.dtype(np.uint8)
_MOST_ACROSS = 9  # as in kernels/line.cuh
_NEAR_BYTES, _NO_NEAR_BYTES = 1024, 16  # of the weights that travel as an argument
_NO_NEAR, _NO_WEIGHTS = (by_value(bytes(size)) for size in (_NEAR_BYTES, _NO_NEAR_BYTES))
# A thread joins a box of up to this many times its windows by itself. Longer ones share middles.
_MOST_CHUNKS = 9


class _Lines(NamedTuple):
    """Windows along one `axis` of `source`, whose other axes are lengthened to `shape`."""

    source: View  # cropped already; its dtype is that of x in every pass
    shape: Shape
    axis: int
    window: Axis
    mode: str
    first: bool  # `source` is x, and not states
    skip: int = 0  # positions before the first window

    @property
    def inner(self) -> int:
        return math.prod(self.shape[self.axis + 1 :])

    @property
    def total(self) -> int:
        return math.prod(self.shape[: self.axis]) * self.inner

    @property
    def target(self) -> View:
        before, after = self.shape[: self.axis], self.shape[self.axis + 1 :]
        return View.dense(self.source.dtype, (*before, self.window.windows, *after))

    def packed(self) -> list[Any]:
        across: list[tuple[int, int, int]] = []
        for axis, sizes in enumerate(zip(self.shape, self.source.steps, self.source.shape)):
            count, step, real = sizes
            if axis == self.axis or count == real == 1:
                continue
            if across and count == real and across[-1][1] == count * step:
                outer, _, outer_real = across.pop()
                count, real = count * outer, real * outer_real
            across.append((count, step, real))
        unused = [(1, 0, 1)] * (_MOST_ACROSS - len(across))
        a = self.window
        lead, _, *rest = plan.extent(a.size, a.low, a.high, self.mode)
        return [
            (self.total, self.source.origin, len(across)),
            [(Divisor(count), step, real) for count, step, real in (*across[::-1], *unused)],
            Divisor(self.inner),
            (lead, 0, rest),
            (plan.mode_number(self.mode), self.source.steps[self.axis]),
            (self.skip - lead, a.kernel, a.windows, a.dilation, Divisor(a.stride)),
        ]


@Cached
def _near(weights: bytes) -> NDArray:
    return by_value(weights.ljust(_NEAR_BYTES, b"\0"))


class _Pass(NamedTuple):
    launch: Launch
    how: NDArray
    size: Shape  # the bytes of its results, unless it is the last
    weight: DType | None = None
    middles: tuple["_Pass", ...] = ()

    def __call__(self, x: Array, y: Array = None, weights: Array = None) -> Array:
        far, near, middles = None, _NO_WEIGHTS, None
        if self.weight is not None:
            if type(weights) is np.ndarray and weights.size * self.weight.itemsize <= _NEAR_BYTES:
                near = _near(weights.astype(self.weight).tobytes())
            else:
                far, near = dense(weights, self.weight), _NO_NEAR
        if self.middles:
            middles = self.middles[1](self.middles[0](x))
        y = scratch(self.size, _BYTE) if y is None else y
        self.launch(x, y, self.how, middles, far, near)
        return y


def _tiles(how: Reduction, lines: _Lines, weighted: bool) -> tuple[Any, dict[str, Any], int]:
    """The rest of a plan of kernels/line_tiles.cu, its launch's options, and its middles."""
    a, run, size = lines.window, how.windows, how.state_bytes
    chunks = ceil_div((a.windows - 1) * a.stride + 1, run)
    slab = min(a.kernel, plan.SHORT_SUM) if weighted else a.kernel
    middle_end = a.kernel // run * run if not weighted and a.kernel > _MOST_CHUNKS * run else 0
    room = plan.SHARED_BYTES // size - slab * weighted
    threads = THREADS if size <= 24 else THREADS // 2
    inner, outer = 2 * min(lines.inner, WARP), 0
    while not outer:
        inner //= 2
        along = plan.even_part(chunks, threads // inner)
        pitch = (2 * along * run + a.kernel - middle_end if middle_end else along * run + slab) | 1
        outer = min(threads // (inner * along), room // (inner * pitch), lines.total)
    depth, tiles_along = outer * inner, ceil_div(chunks, along)
    tiles = tiles_along * ceil_div(lines.total, depth)
    rest = (
        [Divisor(n) for n in (inner, along, tiles_along)],
        (depth, tiles, pitch, slab, middle_end, chunks),
    )
    shared = (depth * pitch + slab * weighted) * size
    options = {"blocks": tiles, "threads": depth * along, "shared_bytes": shared, "RESULTS": run}
    return rest, options, chunks if middle_end else 0


def _middles(how: Reduction, lines: _Lines, count: int, scale: float) -> tuple[_Pass, _Pass]:
    """The passes that join each chunk of cells, and then the chunks amid each thread's windows."""
    run = how.windows
    amid = lines.window.kernel // run - 1
    chunks = lines.window._replace(kernel=run, stride=run, windows=count + amid - 1)
    each = lines._replace(window=chunks, skip=run)
    window = Axis(chunks.windows, amid, 1, 1, 0, 0, count)
    joined = _Lines(each.target, each.target.shape, lines.axis, window, "constant", first=False)
    return _pass(how, each, scale), _pass(how, joined)


def _pass(
    how: Reduction,
    lines: _Lines,
    scale: float = 1,
    shrunk: float = 1,
    weight: DType | None = None,
    last: bool = False,
) -> _Pass:
    a, weighted, cells = lines.window, weight is not None, math.prod(lines.target.shape)
    long_box = not weighted and a.kernel > _MOST_CHUNKS * how.windows
    if a.dilation == 1 and a.stride <= (a.kernel if long_box else 1):
        kernel, (rest, options, middles) = "line_tiles", _tiles(how, lines, weighted)
    else:
        kernel, rest, middles = "line_windows", (Divisor(a.windows), cells, plan.SHORT_SUM), 0
        options = {"blocks": blocks_for(cells), "RESULTS": 1}
    own = how if last else how.unfinished()
    tile = 2 * THREADS * how.windows  # positions that threads may count past the last window
    launch = Launch(
        kernel,
        (lines.packed(), rest),
        reach=max(lines.source.reach, cells, plan.window_reach((a,)) + lines.skip + tile),
        FIRST=lines.first,
        LAST=last,
        LONG=how.is_long(a.kernel) and (weighted or kernel == "line_windows"),
        WEIGHTS=weighted,
        NEAR_BYTES=_NEAR_BYTES if weighted else _NO_NEAR_BYTES,
        Weight=how.cell if weight is None else weight,
        **options,
        **own.constants(lines.source.dtype if lines.first else None),
    )
    return _Pass(
        launch,
        own.packed(scale, shrunk),
        (cells * how.state_bytes,),
        weight,
        _middles(how, lines, middles, scale) if middles else (),
    )


@dataclass(frozen=True)
class Passes:
    axes: tuple[int, ...]  # the spatial axis of each pass
    passes: tuple[_Pass, ...]

    def __call__(self, x: Array, y: Array, weights: Sequence[Array] = ()) -> None:
        """`weights` has a line for each pass, or nothing."""
        for step, line in itertools.zip_longest(self.passes, weights):
            x = step(x, y if step is self.passes[-1] else None, line)


def passes(
    spec: WindowSpec,
    how: Reduction,
    x: View,
    modes: Sequence[str],
    weights: Sequence[DType | None] = (),
) -> Passes:
    """For a result with cells. `weights` has a type for each spatial axis that has any."""
    axes, first = plan.image_axes(spec), 1 if spec.channels_last else 2
    spatial = range(first, first + spec.geometry.ndim)
    if how.kind is Kind.WEIGHTED:
        todo = [n for n in spatial if weights[n - first] is not None]
    else:
        todo = [n for n in spatial if not plan.is_idle(axes[n])] or [spatial[-1]]
    # Axes that shrink go first, so that no array outgrows both ends. Otherwise the last goes first,
    # and rows keep their length.
    todo.sort(key=lambda n: (round(math.log2(axes[n].windows / max(axes[n].size, 1))), -n))

    source = plan.stored_order(x, spec.channels_last)
    shape = list(source.shape)
    for n in todo:
        a = axes[n]
        source = source.sliced(n, a.kept or range(0))
        shape[n] = len(a.kept) + (modes[n - first] == "constant" and a.padded > len(a.kept))
    steps, shrunk = [], 1.0
    for n in todo:
        lines = _Lines(source, tuple(shape), n, axes[n], modes[n - first], n == todo[0])
        scale = how.scale(axes[n].kernel)
        shrunk *= scale
        weight = weights[n - first] if weights else None
        steps.append(_pass(how, lines, scale, shrunk, weight, n == todo[-1]))
        source, shape[n] = lines.target, axes[n].windows
    return Passes(tuple(n - first for n in todo), tuple(steps))
