"""Sorting networks that find one rank of a footprint, for a vector of windows at a time.

Columns are sorted, and then merged in pairs, in fours and so on. Neighbouring windows share
columns, and a gate that differs from another only by a shift along the row is built once: its
results are simply read further on. A merge drops the cells that can no longer have the rank.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convkit._args.basic import round_up
from convkit._args.dtypes import NDArray
from convkit._backends.cpu import machine
from convkit._backends.cpu.filter.joins import last_sliding, run_circuit, tap_steps
from convkit._backends.cpu.filter.program import (
    SOURCE,
    TARGET,
    TEMPORARY,
    Gate,
    Join,
    View,
    odd_lines,
    operand,
)
from convkit._backends.cpu.filter.streams import Pass, Stream
from convkit._ext.core.cache import Cached

_MOST_SORTED, _MOST_MERGED = 9, 12  # as in _ext/kernels/circuit.h
_CHUNK_VECTORS = range(16, 65)  # of a run, that go through all the gates together


class _Wire(NamedTuple):
    value: int  # a row of the footprint, or after those a gate's result
    shift: int  # in taps along the row


class _Gate(NamedTuple):
    kind: int
    inputs: tuple[_Wire, ...]
    outputs: range


class Network(NamedTuple):
    """The gates in order, each with the taps beyond a run that it must make. The last has the
    result. `slots` says where each value lies, if any gate reads it; slot 0 takes the others."""

    gates: list[tuple[_Gate, int]]
    slots: dict[int, int]

    @property
    def cycles(self) -> float:
        """For a vector of windows."""
        return sum(
            n / 2
            if gate.kind == Gate.SELECT
            else n * (1.7 if gate.kind == Gate.SORT and n > 4 else 1.4)
            for gate, _ in self.gates
            if (n := len(gate.inputs))
        )


class _Builder:
    def __init__(self, rows: int) -> None:
        self.values = rows
        self.gates: dict[tuple[int, tuple[_Wire, ...]], _Gate] = {}

    def gate(self, kind: int, wires: Sequence[_Wire]) -> list[_Wire]:
        shift = min(wire.shift for wire in wires)
        key = kind, tuple(_Wire(value, at - shift) for value, at in wires)
        if key not in self.gates:
            first = self.values
            self.values += len(wires) if kind in (Gate.SORT, Gate.MERGE) else 1
            self.gates[key] = _Gate(*key, range(first, self.values))
        return [_Wire(value, shift) for value in self.gates[key].outputs]

    def sort(self, wires: list[_Wire]) -> list[_Wire]:
        if len(wires) <= _MOST_SORTED:
            return self.gate(Gate.SORT, wires) if len(wires) > 1 else wires
        half = len(wires) // 2
        return self.merge(self.sort(wires[:half]), self.sort(wires[half:]))

    def merge(self, a: list[_Wire], b: list[_Wire]) -> list[_Wire]:
        """Batcher's odd-even merge."""
        if len(a) < len(b):
            a, b = b, a
        if not b:
            return a
        if 2 < len(a + b) <= _MOST_MERGED and len(a) - len(b) <= 1:
            return self.gate(Gate.MERGE, a + b)
        if len(a + b) <= 6:
            return self.sort(a + b)
        even, odd = self.merge(a[::2], b[::2]), self.merge(a[1::2], b[1::2])
        pairs = [self.sort(list(pair)) for pair in zip(odd, even[1:])]
        return [even[0], *itertools.chain(*pairs), *odd[len(pairs) :], *even[len(pairs) + 1 :]]

    def ranks(self, columns: list[list[_Wire]], low: int, high: int) -> list[_Wire]:
        """The cells of `columns` that have the ranks `low` to `high`."""
        if len(columns) == 1:
            return self.sort(columns[0])[low : high + 1]
        if low == high == 4 and list(map(len, columns)) == [3, 3, 3]:
            return self.gate(Gate.MIDDLE, [wire for c in columns for wire in self.sort(c)])
        cut = 1 << (len(columns) - 1).bit_length() - 1
        total, lists, dropped = sum(map(len, columns)), [], 0
        for part in columns[:cut], columns[cut:]:
            count = sum(map(len, part))
            first = max(low - (total - count), 0)
            lists.append(self.ranks(part, first, min(high, count - 1)))
            dropped += first
        (a, b), low, high = lists, low - dropped, high - dropped
        if low < high:
            return self.merge(a, b)[low : high + 1]
        # The cell is the greatest of the first i of a and the first j of b, for the best split.
        splits = [(i, low + 1 - i) for i in range(len(a) + 1) if 0 <= low + 1 - i <= len(b)]
        pairs = [(a[i - 1] if i else b[j - 1], b[j - 1] if j else a[i - 1]) for i, j in splits]
        return self.gate(Gate.SELECT, list(itertools.chain(*pairs)))


@Cached
def _network(cells: bytes, width: int, rank: int) -> Network:
    taps = np.frombuffer(cells, bool).reshape(-1, width)
    builder = _Builder(len(taps))
    columns = [[_Wire(int(row), at) for row in np.flatnonzero(taps[:, at])] for at in range(width)]
    (answer,) = builder.ranks([column for column in columns if column], rank, rank)
    gates = list(builder.gates.values())
    if answer.shift or not gates or gates[-1].outputs != range(answer.value, answer.value + 1):
        gates.append(_Gate(Gate.SELECT, (answer, answer), range(0)))

    # Backwards: which gates are needed, how far, and where each value is last read.
    needed: list[tuple[_Gate, int, list[int]]] = []
    beyond: dict[int, int] = {}
    for gate in reversed(gates):
        reads = [beyond[value] for value in gate.outputs if value in beyond]
        if reads or not needed:
            extra = max(reads, default=0)
            needed.append((gate, extra, list({w.value for w in gate.inputs} - beyond.keys())))
            for value, shift in gate.inputs:
                beyond[value] = max(beyond.get(value, 0), extra + shift)

    slots: dict[int, int] = {}
    free: list[int] = []
    fresh = itertools.count(1)
    for gate, _, last_reads in reversed(needed):
        free += [slots[value] for value in last_reads if value in slots]
        for value in gate.outputs:
            if value in beyond:
                slots[value] = free.pop() if free else next(fresh)
    return Network([row[:2] for row in reversed(needed)], slots)


def network_for(footprint: NDArray, rank: int) -> Network:
    return _network(footprint.tobytes(), footprint.shape[last_sliding(footprint)], rank)


def network_pass(s: Stream, footprint: NDArray, network: Network) -> Pass:
    """A window that holds a NaN gives any value."""
    axis = last_sliding(footprint)

    def write(to: View, source: View, lead: int) -> None:
        steps = tap_steps(s, source)
        rows = (np.argwhere(np.ones(footprint.shape[:axis])) @ steps[:axis]).tolist()
        pitch, slots = int(steps[axis]), max(network.slots.values(), default=0) + 1
        vectors = machine.current.l1 // 2 // slots // s.vector // 8 * 8
        chunk = min(max(vectors, _CHUNK_VECTORS[0]), _CHUNK_VECTORS[-1]) * s.vector
        extra = max(extra for _, extra in network.gates) * pitch
        chunk = max(chunk, round_up(4 * extra, s.vector))
        slot_bytes = odd_lines(chunk + extra + s.vector)
        spare = s.claim(slots * slot_bytes)

        def place(value: int, shift: int = 0) -> int:
            if value < len(rows):
                return operand(SOURCE, rows[value] + shift * pitch)
            slot = network.slots.get(value, 0)
            return operand(TEMPORARY, spare + slot * slot_bytes + shift * pitch)

        gates: list[int] = []
        for gate, beyond in network.gates:
            count = len(gate.inputs) // (2 if gate.kind == Gate.SELECT else 1)
            last = gate is network.gates[-1][0]
            results = [operand(TARGET, 0)] if last else map(place, gate.outputs)
            gates += (
                gate.kind,
                beyond * pitch,
                count,
                *results,
                *itertools.starmap(place, gate.inputs),
            )
        run_circuit(s, Join.MAX, gates, to, source, lead, chunk)
        s.release(spare)

    return Pass([a for a, n in enumerate(footprint.shape) if n > 1], write)
