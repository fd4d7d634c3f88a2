"""Passes that join the cells of a window: along one axis, or over a footprint by its runs."""

from collections.abc import Iterable, Sequence

import numpy as np

from convkit._args.basic import ceil_div, round_up
from convkit._args.dtypes import NDArray
from convkit._backends.cpu import machine
from convkit._backends.cpu.filter.program import (
    SOURCE,
    TARGET,
    TEMPORARY,
    Gate,
    Join,
    Kind,
    Step,
    View,
    bits_of,
    operand,
)
from convkit._backends.cpu.filter.streams import Pass, Stream

# Up to so many taps are joined at once. More take a scan, or first groups of `_GROUP`.
FEW_TAPS = 7
_GROUP = 4
_FEW_GROUPS = 16  # that are a vector long; more are scanned


def join_gate(to: int, cells: Sequence[int], extra: int = 0) -> list[int]:
    return [Gate.JOIN, extra, len(cells), to, *cells]


def _planes(s: Stream, join: int) -> int:
    """How many times a step is repeated. A join of moments takes all its planes at once."""
    return 1 if join == Join.MOMENTS else s.planes


def run_circuit(
    s: Stream, join: int, gates: Iterable[int], to: View, source: View, lead: int, chunk: int = 0
) -> None:
    """Make `to`, at most `chunk` bytes of a run at a time."""
    length, chunk = to.reach(lead) + s.size, chunk or machine.current.l1 // 4
    chunk = round_up(ceil_div(length, ceil_div(length, chunk)), s.vector)
    table = s.numbers((*gates, Gate.END))
    step = Step(Kind.CIRCUIT, length=length, table=table, variant=join, other=chunk)
    s.for_rows(step, to, source, lead, _planes(s, join))


def _scan(s: Stream, join: int, to: View, source: View, lead: int, scan: Sequence[int]) -> None:
    step = Step(Kind.SCAN, table=s.numbers(scan), variant=join)
    s.for_rows(step, to, source, lead, _planes(s, join))


def _scans_rows(s: Stream, axis: int, view: View) -> bool:
    return s.axes[axis].taps > FEW_TAPS and s.axes[axis].gap * view.steps[axis] >= 4 * s.vector


def works_in_place(s: Stream, ring: View) -> bool:
    """Whether a `line_pass` along the stream may overwrite the slabs that no later box needs."""
    whole_vectors = ring.steps[s.stream] % s.vector == 0 and s.axes[s.stream].gap == 1
    return whole_vectors and _scans_rows(s, s.stream, ring)


def _line(s: Stream, join: int, axis: int, to: View, source: View, lead: int) -> None:
    taps, gap = s.axes[axis].taps, s.axes[axis].gap
    pitch, run = gap * source.steps[axis], to.reach(lead) + s.size
    if _scans_rows(s, axis, source):
        width = pitch if gap > 1 or lead < axis else round_up(to.reach(axis + 1) + s.size, s.vector)
        width = min(width, pitch)
        _scan(s, join, to, source, lead, (ceil_div(run, pitch), taps, pitch, width))
        return

    def shortened(view: View, span: int) -> View:
        return view.part(axis, 0, source.shape[axis] - (span - 1) * gap)

    def at(view: View, tap: int) -> int:
        return operand(SOURCE, view.offset - source.offset + tap * pitch)

    # Each level holds the joins of `span` taps. It lies as the source does, so that one gate can
    # read all of them.
    levels = {1: source}
    span = 1
    while taps > FEW_TAPS * span:
        last, made = levels[span], s.placed(source)
        if span * pitch >= s.vector and taps >= _FEW_GROUPS * span:
            groups, step = taps // span, span * pitch
            rows = ceil_div(run + (taps - groups * span) * pitch, step)
            _scan(s, join, made, last, lead, (rows, groups, step, step))
            span *= groups
        else:
            gate = join_gate(operand(TARGET, 0), [at(last, i * span) for i in range(_GROUP)])
            span *= _GROUP
            run_circuit(s, join, gate, shortened(made, span), source, lead)
        levels[span] = made
    cells, done = [], 0
    if join in (Join.MAX, Join.MIN):  # Pieces may overlap.
        cells = [at(levels[span], tap) for tap in (*range(0, taps - span, span), taps - span)]
    else:
        for span in sorted(levels, reverse=True):
            count = (taps - done) // span
            cells += [at(levels[span], done + i * span) for i in range(count)]
            done += count * span
    run_circuit(s, join, join_gate(operand(TARGET, 0), cells), to, source, lead)
    for view in list(levels.values())[1:]:
        s.release(view.offset)


def line_pass(s: Stream, join: int, axis: int) -> Pass:
    """Joins the taps of one axis, at a cost that does not follow their number."""
    long = s.axes[axis].taps > FEW_TAPS and join in (Join.SUM, Join.MOMENTS)
    return Pass([axis], lambda *views: _line(s, join, axis, *views), by_rows=long, scans=True)


def tap_steps(s: Stream, view: View) -> NDArray:
    """The bytes from one tap to the next, on each axis."""
    return np.array([a.gap * step for a, step in zip(s.axes, view.steps)])


def last_sliding(window: NDArray) -> int:
    """The last axis with more than one tap, or else the last."""
    return max((a for a, n in enumerate(window.shape) if n > 1), default=window.ndim - 1)


def runs(footprint: NDArray, axis: int) -> tuple[NDArray, NDArray]:
    """The first tap of each run along `axis`, and the runs' lengths. No later axis has two taps."""
    edges = np.diff(footprint.astype(np.int8), axis=axis, prepend=0, append=0)
    starts, stops = np.argwhere(edges > 0), np.argwhere(edges < 0)
    return starts, (stops - starts)[:, axis]


def _pieces(footprint: NDArray, join: int) -> list[NDArray]:
    """For b = 0, 1, ...: the first taps of the pieces of 2**b taps that make up the runs."""
    axis = last_sliding(footprint)
    (starts, lengths), onward = runs(footprint, axis), np.eye(footprint.ndim, dtype=int)[axis]
    levels = []
    for bit in range(int(lengths.max()).bit_length()):
        if join in (Join.MAX, Join.MIN):  # Two that overlap cover any run.
            own = lengths >> bit == 1
            more = own & (lengths > 1 << bit)
            ends = starts[more] + np.outer(lengths[more] - (1 << bit), onward)
            levels.append(np.concatenate([starts[own], ends]))
        else:
            own = lengths >> bit & 1 == 1
            levels.append(starts[own] + np.outer(lengths[own] % (1 << bit), onward))
    if sum(map(len, levels)) + 3 * len(levels) - 3 >= footprint.sum():
        return [np.argwhere(footprint)]
    return levels


def footprint_loads(footprint: NDArray, join: int) -> int:
    """About the vectors that `footprint_pass` reads for each that it makes."""
    return sum(len(level) + 3 for level in _pieces(footprint, join))


def footprint_pass(
    s: Stream, join: int, footprint: NDArray, heights: NDArray | None = None
) -> Pass:
    """Joins the true taps of `footprint`, which has the stream's axes and at least one.

    The longest pieces are joined first, by their first taps alone. Joining that result with its
    own neighbour widens all of them at once, until they match the next shorter ones.
    """
    levels = [np.argwhere(footprint)] if heights is not None else _pieces(footprint, join)

    def write(to: View, source: View, lead: int) -> None:
        steps = tap_steps(s, source)
        pitch = int(steps[last_sliding(footprint)])
        extra = ((1 << len(levels) - 1) - 1) * pitch
        chunk = max(machine.current.l1 // 16, 8 * extra)
        total = s.claim(min(chunk, to.reach(lead) + s.size) + extra)
        gates: list[int] = []
        for bit, starts in reversed(list(enumerate(levels))):
            cells = operand(SOURCE, starts @ steps).tolist()  # type: ignore[attr-defined]
            if gates:
                cells += [operand(TEMPORARY, total + tap * pitch) for tap in (0, 1 << bit)]
            result = operand(TEMPORARY, total) if bit else operand(TARGET, 0)
            gates += join_gate(result, cells, ((1 << bit) - 1) * pitch)
        if heights is not None:
            pairs = zip(cells, map(bits_of, heights[footprint]))
            gates = [Gate.LIFT, *gates[1:4], *(number for pair in pairs for number in pair)]
        run_circuit(s, join, gates, to, source, lead, chunk)
        s.release(total)

    return Pass([a for a, n in enumerate(footprint.shape) if n > 1], write)
