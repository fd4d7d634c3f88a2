"""Writes the program that `_ext/filter/program.pyx` runs on each box."""

import enum
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from convkit._args.basic import Shape, round_up
from convkit._args.dtypes import DType, NDArray
from convkit._backends.cpu import machine
from convkit._backends.cpu.filter.axes import FilterAxis
from convkit._backends.cpu.finish import plan_finish, plan_saturation
from convkit._backends.cpu.machine import CACHE_LINE
from convkit._backends.cpu.memory import dense_steps
from convkit._backends.cpu.numbers import Order, code_of
from convkit._ext.conv.layout import kernel_widths
from convkit._ext.core.staging import cell_code
from convkit._ext.filter.program import Program

LONG_ROW = 256  # bytes; a shorter row is not worth a call, or padding to a cache line
_OVERRUN_VECTORS = 16  # that a kernel may read or write beyond its run


class Kind(enum.IntEnum):
    """A step. `to`, `source` and `other` are offsets in scratch, and `table` is an index of the
    program's numbers. From COPY to HISTOGRAM, a step is repeated for each of its rows."""

    STAGE = 0  # the view at `table`, which starts `variant` along the stream, from x
    BLANK = 1  # its positions that are no cell, with the number at the index `other`
    FINISH = 2  # such a view, into the result
    COPY = 3  # `length` bytes
    CIRCUIT = 4  # the gates at `table` with the join `variant`, on `length` bytes, `other` a time
    SCAN = 5  # the `ck_scan` at `table`, with the join `variant`
    STRIPS = 6  # rows, columns, a row's step and strips at `table`; the weights start at `other`
    # The action `variant`, on `length` cells. Unless it reports, `skip` steps are skipped. A report
    # with none to skip stops the call.
    CELLWISE = 7
    HISTOGRAM = 8  # the `ck_histogram` at `table`, with its own scratch at `other`
    RANKS = 9  # the same for the `ck_walk` at the index `length`, over the view at `table`
    CALL = 10  # Python


# As in _ext/kernels/circuit.h and cellwise.h.
Join = enum.IntEnum("Join", "MAX MIN SUM MOMENTS", start=0)
Gate = enum.IntEnum("Gate", "END JOIN LIFT SORT MERGE SELECT MIDDLE WEIGH", start=0)
Action = enum.IntEnum(
    "Action",
    "FLIP QUOTIENT FIND_LARGE FIND_NAN MULTIPLY DIVIDE TAG TAG_NAN NO_SQUARES POWER SQUARE ROOT "
    "BY_TAG ONLY_NAN VARIANCE SPOIL",
    start=0,
)
SOURCE, TARGET, TEMPORARY, WEIGHTS = range(4)  # the bases of a gate's operands


def operand(base: int, offset: int) -> int:
    return 4 * offset + base


def bits_of(value: Any, dtype: Any = np.float64) -> int:
    """The number that starts with the bytes of `value`."""
    return int.from_bytes(np.asarray(value).astype(dtype).tobytes(), "little", signed=True)


def odd_lines(size: int) -> int:
    """A step that spreads rows over all the sets of a cache."""
    return round_up(size, CACHE_LINE) | CACHE_LINE


class Step(NamedTuple):
    kind: Kind
    to: int = 0
    source: int = 0
    length: int = 0
    rows: int = 1
    to_row: int = 0
    source_row: int = 0
    table: int = 0
    variant: int = 0
    other: int = 0
    skip: int = 0


class View(NamedTuple):
    """A box in scratch. Steps are in bytes."""

    offset: int
    shape: Shape
    steps: Shape

    def reach(self, first: int = 0) -> int:
        """From the first cell of the axes from `first` on, to the last."""
        return sum((n - 1) * step for n, step in zip(self.shape[first:], self.steps[first:]))

    def part(self, axis: int, start: int, count: int) -> "View":
        shape = (*self.shape[:axis], count, *self.shape[axis + 1 :])
        return View(self.offset + start * self.steps[axis], shape, self.steps)


class Writer:
    """Collects steps, and lends out scratch. Scratch is `planes` copies of one layout."""

    def __init__(
        self, axes: Sequence[FilterAxis], box: Shape, stream: int, dtype: DType, planes: int = 1
    ) -> None:
        self.axes, self.box, self.stream, self.dtype, self.planes = axes, box, stream, dtype, planes
        self.size = dtype.itemsize
        self.vector = vector_bytes()
        self.slack = _OVERRUN_VECTORS * self.vector
        self.steps: list[Step] = []
        self.marks: list[int] = []
        self._planes: list[tuple[int, bool]] = []
        self._numbers: list[int] = []
        self._known: dict[Shape, int] = {}
        self._claimed = {0: CACHE_LINE}  # the driver's own
        self._top = CACHE_LINE
        # Scratch holds unsigned numbers only where the result holds every one of them.
        self._unsigned = dtype.kind == "u"

    def claim(self, size: int) -> int:
        """The lowest free place for `size` bytes, and for what kernels overrun."""
        size, offset = round_up(size + self.slack, CACHE_LINE), 0
        for start in sorted(self._claimed):
            if start - offset >= size:
                break
            offset = start + self._claimed[start]
        self._claimed[offset] = size
        self._top = max(self._top, offset + size)
        return offset

    def release(self, offset: int) -> None:
        del self._claimed[offset]

    def placed(self, view: View) -> View:
        """A view of that layout in a place of its own."""
        spans = (n * step for n, step in zip(view.shape, view.steps) if n > 1)
        return view._replace(offset=self.claim(max(spans, default=self.size)))

    def dense(self, shape: Sequence[int]) -> View:
        """A view without gaps, in a place of its own."""
        return self.placed(View(0, tuple(shape), dense_steps(tuple(shape), self.size)))

    def windows_in(self, view: View) -> View:
        """The box's results, in a view that also has the windows that the strides skip."""
        steps = tuple(step * a.stride for step, a in zip(view.steps, self.axes))
        return View(view.offset, self.box, steps)

    def layout(self, shape: Sequence[int], inner: Shape = (), run: int = 0) -> View:
        """C order around the steps `inner`, which span `run` bytes. Long rows are padded."""
        steps, step = list(inner), run or self.size
        for axis in reversed(range(len(shape) - len(inner))):
            padded = step >= LONG_ROW and (self.axes[axis].taps > 1 or len(steps) == len(inner))
            steps.insert(0, odd_lines(step) if padded else step)
            step = steps[0] * shape[axis]
        return View(0, tuple(shape), tuple(steps))

    def numbers(self, values: Iterable[int]) -> int:
        """Where the program's table holds `values`."""
        key = tuple(values)
        if key not in self._known:
            self._known[key] = len(self._numbers)
            self._numbers += key
        return self._known[key]

    def described(self, view: View) -> int:
        """A view in the table."""
        return self.numbers(itertools.chain(*zip(view.shape, view.steps)))

    def add(self, step: Step, plane: int = 0, *, other_plane: bool = False) -> None:
        """With `other_plane`, the step's `other` is the distance to the next plane."""
        self.steps.append(step)
        self._planes.append((plane, other_plane))

    def mark(self) -> None:
        """End the steps that begin a column of boxes, and then those that carry one on."""
        self.marks.append(len(self.steps))

    def for_rows(self, step: Step, to: View, source: View, lead: int, planes: int = 1) -> None:
        """Repeat a step at each place of `to` on the axes before `lead`."""
        loops = _joined(zip(to.shape[:lead], to.steps, source.steps)) or [(1, 0, 0)]
        *outer, (rows, to_row, source_row) = loops
        for plane, (to_at, source_at) in itertools.product(range(planes), _offsets(outer)):
            step = step._replace(to=to.offset + to_at, source=source.offset + source_at)
            self.add(step._replace(rows=rows, to_row=to_row, source_row=source_row), plane)

    def cellwise(
        self, action: int, view: View, *constants: float, other: int | None = None
    ) -> None:
        """An action that may touch the gaps between rows. Tags lie a plane on, or at `other`."""
        step = self._action(action, view.reach() // self.size + 1, constants)
        step = step._replace(to=view.offset, other=0 if other is None else other - view.offset)
        self.add(step, other_plane=other is None)

    def flip(self, view: View, order: Order) -> None:
        if order.flips:
            self._unsigned = True
            self.cellwise(Action.FLIP, view, 2 ** (8 * order.cells.itemsize - 1))

    def examine(self, action: int, view: View, *constants: float) -> None:
        """An action that reports, and so must keep to the cells."""
        lead, count = len(view.shape), 1
        while lead and (view.shape[lead - 1] == 1 or view.steps[lead - 1] == count * self.size):
            lead, count = lead - 1, count * view.shape[lead - 1]
        self.for_rows(self._action(action, count, constants), view, view, lead)

    def _action(self, action: int, count: int, constants: Sequence[float]) -> Step:
        table = self.numbers(map(bits_of, (*constants, 0, 0, 0)[:3]))
        return Step(Kind.CELLWISE, length=count, table=table, variant=action)

    def stage(self, view: View, first: int = 0) -> None:
        """The view starts at the box's position `first` on the stream."""
        self.add(Step(Kind.STAGE, view.offset, table=self.described(view), variant=first))

    def blank(self, view: View, first: int, values: Sequence[Any]) -> None:
        """Give the positions that are no cell a value for each plane."""
        step = Step(Kind.BLANK, view.offset, table=self.described(view), variant=first)
        for plane, value in enumerate(values):
            self.add(step._replace(other=self.numbers([bits_of(value, self.dtype)])), plane)

    def finish(self, view: View, first: int = 0) -> None:
        """Store a view whose first window is the box's window `first` on the stream."""
        self.add(Step(Kind.FINISH, source=view.offset, table=self.described(view), variant=first))

    def repeat(self, steps: range, moved: Sequence[View], shifts: Iterable[int]) -> None:
        """Add some `steps` again for each of `shifts`: so much further along the stream, in x, in
        the result and in the `moved` views."""
        spans = [
            (range(view.offset, view.offset + view.reach() + 1), view.steps[self.stream])
            for view in moved
        ]
        rates = [
            (
                *(sum(step * (at in span) for span, step in spans) for at in self.steps[i][1:3]),
                self.steps[i].kind in (Kind.STAGE, Kind.BLANK, Kind.FINISH),
            )
            for i in steps
        ]
        for shift in shifts:
            self._planes += self._planes[steps.start : steps.stop]
            self.steps += [
                Step(
                    s[0],
                    s.to + shift * to,
                    s.source + shift * source,
                    *s[3:8],
                    s.variant + shift * placed,
                    *s[9:],
                )
                for s, (to, source, placed) in zip(self.steps[steps.start : steps.stop], rates)
            ]

    def program(
        self, x: DType, y: DType, fill: NDArray, cycles: float, saturate: bool, **options: Any
    ) -> Program:
        """`x` and `y` are the arrays' types, and `cycles` is about the whole call's work."""
        plane_bytes = odd_lines(self._top + self.slack)
        steps = np.array(self.steps, np.intp)
        plane, other_plane = np.array(self._planes, np.intp).T
        steps[:, 1:3] += plane_bytes * plane[:, None]
        steps[:, Step._fields.index("other")] += plane_bytes * other_plane
        cells = math.prod(a.size for a in self.axes)
        finish = plan_saturation if saturate and not self._unsigned else plan_finish
        carry, body = self.marks or (0, 0)
        options = {
            "type": cell_code(self.dtype),
            "x_code": code_of(x, self.dtype),
            "stream": self.stream,
            "finish": finish(self.dtype, y),
            "planes": self.planes,
            "plane_bytes": plane_bytes,
            "carry": carry,
            "body": body,
            "steps": len(steps),
            "most_tasks": math.prod(a.windows for a in self.axes),
            "fill": self.numbers([bits_of(fill, self.dtype)]),
            "carries": body > carry,
            "clears": False,
            "prefetches": cells * x.itemsize > machine.current.prefetch_bytes,
            "vector": self.vector,
            "cycles": cycles,
            **options,
        }
        axes = [axis.describe(n) for axis, n in zip(self.axes, self.box)]
        return Program(options, axes, steps, np.array(self._numbers, np.intp))


def vector_bytes() -> int:
    return 4 * kernel_widths(cell_code(np.dtype(np.float32)))[0]


def _joined(loops: Iterable[tuple[int, int, int]]) -> list[tuple[int, int, int]]:
    """Drop the loops of one step, and join those that continue each other."""
    kept: list[tuple[int, int, int]] = []
    for count, to, source in loops:
        if count > 1 and kept and kept[-1][1:] == (count * to, count * source):
            count *= kept.pop()[0]
        if count > 1:
            kept.append((count, to, source))
    return kept


def _offsets(loops: Sequence[tuple[int, int, int]]) -> Iterator[tuple[int, int]]:
    for index in itertools.product(*(range(loop[0]) for loop in loops)):
        to, source = (sum(i * loop[side] for i, loop in zip(index, loops)) for side in (1, 2))
        yield to, source
