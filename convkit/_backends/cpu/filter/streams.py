"""Boxes that follow each other along one axis, the stream, and hand their halos on.

A slab is one position of the stream. A few slabs at a time, a band, are staged and filtered along
the inner axes while they are in the first cache. They then join the ring, which holds all the
slabs that a box's windows span, and the last pass runs across those. So no slab is filtered twice.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from convkit._args.basic import Shape, ceil_div, round_up
from convkit._backends.cpu import machine
from convkit._backends.cpu.conv.layout import even_block
from convkit._backends.cpu.filter.axes import FilterAxis, result_count
from convkit._backends.cpu.filter.program import LONG_ROW, Kind, Step, View, Writer, vector_bytes
from convkit._ext.filter.program import Program

_WINDOW_COPIES = 8  # scratch may pass its limit by so many copies of a window


class Needs(NamedTuple):
    """What a method asks of its boxes."""

    cell_bytes: int  # over all planes
    cycles: float  # for each window
    separable: bool = True  # whether the ring's slabs have lost their halos
    rings: int = 1
    unit: int = 1  # the number of slabs that the last pass likes to make at a time
    halo_cost: float = 0.15  # of a box's halo on the stream, as a share of so many new slabs


class Boxes(NamedTuple):
    box: Shape
    stream: int
    band: int  # slabs
    most_tasks: int


def _stream_axis(axes: Sequence[FilterAxis], cell_bytes: int) -> int:
    """The first axis with a halo, or one before it if whole planes are small."""
    stream = next((i for i, a in enumerate(axes) if a.halo), len(axes) - 1)
    staged = [a.dense(a.length) + a.halo for a in axes]
    while stream and 2 * math.prod(staged[stream:]) * cell_bytes <= machine.current.band_bytes:
        stream -= 1
    return stream


def _tiles(inner: Sequence[FilterAxis], cell_bytes: int) -> Iterator[Shape]:
    """Ever smaller cuts of the inner axes. Each halves the axis that loses least by it."""
    tile = [a.length for a in inner]
    yield tuple(tile)
    while halves := [
        (_waste(inner, half, cell_bytes), half)
        for i, (a, n) in enumerate(zip(inner, tile))
        if n > 1 and (half := [*tile[:i], even_block(a.length, ceil_div(n, 2)), *tile[i + 1 :]])
    ]:
        tile = min(halves, key=lambda pair: pair[0])[1]
        yield tuple(tile)


def _waste(inner: Sequence[FilterAxis], tile: Sequence[int], cell_bytes: int) -> float:
    """How much the halos and the ends of rows add to a slab's work."""
    halos = math.prod(1 + a.halo / a.dense(n) for a, n in zip(inner, tile))
    row = cell_bytes
    for a, n in zip(inner[::-1], tile[::-1]):
        row *= n
        if a.halo or n < a.length:
            break
    return (1 + halos) / 2 + (LONG_ROW / row if inner else 0)


def _heights(along: FilterAxis, band: int, unit: int) -> list[int]:
    """Numbers of windows for a box: a band or a few halos, in whole units or nearly equal."""
    slabs = {round_up(max(band, n * along.halo), unit) for n in (0, 1, 2, 4, 8)}
    wanted = [ceil_div(count, along.stride) for count in slabs]
    return sorted({even_block(along.length, n, step) for n in wanted for step in (unit, 1)})


def choose_boxes(axes: Sequence[FilterAxis], needs: Needs) -> Boxes:
    """The cut with the least waste that suits the caches. It never depends on the threads."""
    m = machine.current
    stream = _stream_axis(axes, needs.cell_bytes)
    along, inner = axes[stream], axes[stream + 1 :]
    window = math.prod(a.halo + 1 for a in axes) * needs.cell_bytes * needs.rings
    limit = m.scratch + _WINDOW_COPIES * window
    cycles = needs.cycles * result_count(axes)
    # What each doubling of scratch past the cache costs; less, the more is done with each cell.
    spill = m.spill / max(needs.cycles * vector_bytes() / needs.cell_bytes / 20, 1)
    best = None
    for tile in _tiles(inner, needs.cell_bytes):
        dense = [a.dense(n) for a, n in zip(inner, tile)]
        staged = math.prod(n + a.halo for a, n in zip(inner, dense)) * needs.cell_bytes
        made = math.prod(dense) * needs.cell_bytes
        kept = made if needs.separable else staged
        band = max(m.band_bytes // staged, 1)
        columns = result_count(axes[:stream]) * along.spread
        columns *= math.prod(a.spread * ceil_div(a.length, n) for a, n in zip(inner, tile))
        waste = _waste(inner, tile, needs.cell_bytes)
        if best and waste >= best[0]:
            break
        for windows in _heights(along, band, needs.unit):
            height = along.dense(windows)
            results = 4 if not inner else needs.unit <= along.halo  # A scan works in place.
            scratch = (needs.rings * (height + along.halo) + results * height) * kept
            scratch += 3 * min(band, height + along.halo) * staged
            boxes = columns * ceil_div(along.length, windows)
            cost = waste + needs.halo_cost * along.halo / height
            cost += (round_up(height, needs.unit) / height - 1) / 6
            cost *= round_up(along.length, windows) / along.length  # The last box is made whole.
            past = (math.log2(2 * scratch / m.l2), math.log2(4 * scratch / m.l3))
            cost *= 1 + spill * max(past[0], 0) + m.spill * max(past[1], 0)
            cost *= 1 + (0.5 / boxes if cycles > m.thread_cycles else 0)
            cost *= max(scratch / limit, 1) ** 8 * max(cycles / boxes / m.longest_box_cycles, 1)
            if best is None or cost < best[0]:
                tasks = columns * max(along.length // (8 * along.halo or 1), 1)
                best = cost, Boxes((*[1] * stream, windows, *tile), stream, band, tasks)
    assert best is not None
    return best[1]


class Pass(NamedTuple):
    """Filters a view by the windows of some `axes`. `write(to, source, lead)` adds the steps, which
    take the axes from `lead` on as one run."""

    axes: Sequence[int]
    write: Callable[[View, View, int], None]
    by_rows: bool = False  # its results depend on where a run starts
    across_rows: bool = False  # it gains from runs that span its last two axes
    scans: bool = False  # it is a `line_pass`


class Stream(Writer):
    """A `Writer` for methods that are passes over a ring."""

    def __init__(self, axes: Sequence[FilterAxis], dtype: Any, needs: Needs) -> None:
        self.boxes = choose_boxes(axes, needs)
        super().__init__(axes, *self.boxes[:2], dtype, needs.cell_bytes // dtype.itemsize)
        along, windows = axes[self.stream], self.box[self.stream]
        self.carries = along.halo > 0 and windows < along.length and along.stride <= along.halo
        # A box that is carried on must reach the start of the next.
        self.height = windows * along.stride if self.carries else along.dense(windows)
        shape = [a.dense(n) + a.halo for a, n in zip(axes, self.box)]
        shape[self.stream] = self.height + along.halo
        self.staged = self.layout(shape)
        self.slack += max(a.gap * step * (a.gap > 1) for a, step in zip(axes, self.staged.steps))

    def _result(self, source: View, p: Pass) -> tuple[View, int]:
        """The layout of a pass's result, and the first axis of its runs."""
        shape = [n - self.axes[a].halo * (a in p.axes) for a, n in enumerate(source.shape)]
        made = source._replace(shape=tuple(shape))
        lead = min(p.axes[-1 - p.across_rows :], default=self.stream)
        while lead > self.stream and not p.by_rows and source.steps[lead - 1] < LONG_ROW:
            # Short rows run into each other, unless that would mostly compute their halos.
            if math.prod(source.shape[lead:]) > 3 * math.prod(shape[lead:]):
                break
            lead -= 1
        if lead == self.stream:
            return made, lead
        return self.layout(shape, source.steps[lead:], shape[lead] * source.steps[lead]), lead

    def apply(self, p: Pass, source: View, offset: int | None = None) -> View:
        """Add a pass. Its result lies at `offset`, or in a place of its own."""
        made, lead = self._result(source, p)
        made = self.placed(made) if offset is None else made._replace(offset=offset)
        p.write(made, source, lead)
        return made

    def fill_rings(
        self, terms: Sequence[Sequence[Pass]], prepare: Callable[[View, int], None] | None = None
    ) -> list[View]:
        """Start the program. Each term has a ring, and passes along the inner axes that lead there.

        `prepare(view, first)` adds what is done to slabs as soon as they are staged.
        """
        if len(terms) > 1 and not any(terms):
            return self.fill_rings([[]], prepare) * len(terms)
        rings = []
        for passes in terms:
            ring = self.staged
            for p in passes:
                ring = self._result(ring, p)[0]
            rings.append(self.placed(ring))
        halo = self.axes[self.stream].halo
        if self.carries:
            self._fill(rings, terms, prepare, range(halo))
            self.mark()
            for ring, plane in itertools.product(rings, range(self.planes)):
                step = ring.steps[self.stream]
                self.add(
                    Step(Kind.COPY, ring.offset, ring.offset + self.height * step, halo * step),
                    plane,
                )
            self.mark()
        self._fill(rings, terms, prepare, range(halo * self.carries, halo + self.height))
        return rings

    def _fill(
        self,
        rings: Sequence[View],
        terms: Sequence[Sequence[Pass]],
        prepare: Callable[[View, int], None] | None,
        slabs: range,
    ) -> None:
        direct = not any(terms)

        def write(first: int, count: int) -> None:
            if direct:
                staged = rings[0].part(self.stream, first, count)
            else:
                staged = self.placed(self.staged.part(self.stream, 0, count))
            self.stage(staged, first)
            if prepare:
                prepare(staged, first)
            for ring, passes in zip(rings, terms):
                view, place = staged, ring.part(self.stream, first, 0).offset
                for p in passes:
                    made = self.apply(p, view, place if p is passes[-1] else None)
                    if view is not staged:
                        self.release(view.offset)
                    view = made
            if not direct:
                self.release(staged.offset)

        self._in_bands(
            write, slabs, len(slabs) if direct and not prepare else self.boxes.band, rings
        )

    def _in_bands(
        self, write: Callable[[int, int], None], slabs: range, most: int, moved: Sequence[View]
    ) -> None:
        """`write(first, count)` adds a band's steps. Equal bands repeat those of the first."""
        band, start = even_block(len(slabs), most), len(self.steps)
        whole, rest = divmod(len(slabs), band)
        write(slabs.start, band)
        self.repeat(range(start, len(self.steps)), moved, range(band, whole * band, band))
        if rest:
            write(slabs.stop - rest, rest)

    def program(self, *arguments: Any, **options: Any) -> Program:
        return super().program(*arguments, most_tasks=self.boxes.most_tasks, **options)

    def finish_dense(self, view: View, settle: Callable[[View], None] | None = None) -> None:
        """Store a view that also has the windows that the strides skip.

        `settle(part)` adds what is first done to each part of it.
        """
        along, windows = self.axes[self.stream], self.box[self.stream]
        results = self.windows_in(view)

        def write(first: int, count: int) -> None:
            if settle:
                settle(view.part(self.stream, first * along.stride, along.dense(count)))
            self.finish(results.part(self.stream, first, count), first)

        # A quotient of integers would run on into the next band.
        banded = settle and self.dtype.kind == "f"
        self._in_bands(write, range(windows), self.boxes.band if banded else windows, [results])

    def inner_axes(self) -> list[int]:
        """Those after the stream that have more than one tap, last first."""
        return [a for a in reversed(range(self.stream + 1, len(self.axes))) if self.axes[a].halo]
