"""Which cells some results read along one axis, through any number of layers.

A tap that lands in padding reads nothing, and the next tap may be a dilation away. So the ends of
what is read do not follow from the ends of the layer after, and are searched for.
"""

import math
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

from convkit._args.basic import ceil_div
from convkit.geometry._axis import Axis


def _from(cells: range, least: int) -> range:
    """Those of the ascending `cells` that are `least` or more."""
    return cells[max(0, ceil_div(least - cells.start, cells.step)) :]


def _negated(cells: range) -> range:
    return range(-cells.start, -cells.stop, -cells.step)[::-1]


class _Layer(NamedTuple):
    """Window j reads the cells j * stride + tap, for those `taps` that put it in `kept`."""

    stride: int
    taps: range
    kept: range

    def candidates(self, windows: range) -> range:
        """Evenly spaced cells, among which are all that `windows` read."""
        if not windows:
            return windows
        between_windows = windows.step * self.stride if windows[1:] else 0
        step = math.gcd(between_windows, self.taps.step if self.taps[1:] else 0) or 1
        stop = min(windows[-1] * self.stride + self.taps[-1] + 1, self.kept.stop)
        return _from(range(windows[0] * self.stride + self.taps[0], stop, step), self.kept.start)

    def search(self, cells: range) -> Generator[int, int | None, int | None]:
        """The first of `cells` that is read, or None.

        Yields a window's number, and is sent the first window from there on that is itself read.
        """
        best, taps = cells.stop, self.taps
        while taps and best > cells.start:
            window = yield ceil_div(cells.start - taps[-1], self.stride)
            if window is None:
                break
            origin = window * self.stride
            tap = _from(taps, cells.start - origin).start
            best = min(best, origin + tap)
            # A later window can do better only with an earlier tap.
            taps = range(taps.start, tap, taps.step)
        return best if best < cells.stop else None


class _Search:
    """Finds the first cell that is read from a given one on, and remembers its answers."""

    def __init__(self, layers: Sequence[_Layer], results: range) -> None:
        self.layers, self.candidates = layers, [results]
        for layer in reversed(layers):
            self.candidates.append(layer.candidates(self.candidates[-1]))
        self.candidates.reverse()
        self.found: dict[tuple[int, int], int | None] = {}

    def first(self, level: int, least: int | None = None) -> int | None:
        # Layers that wait for an answer are kept in a list, since recursion would limit the depth.
        waiting = []
        cells = self.candidates[level] if least is None else _from(self.candidates[level], least)
        while True:
            answer = None
            if cells and level == len(self.layers):
                answer = cells.start
            elif cells and (level, cells.start) in self.found:
                answer = self.found[level, cells.start]
            elif cells:
                waiting.append((level, cells.start, self.layers[level].search(cells)))
            while waiting:
                level, start, search = waiting[-1]
                try:
                    window = search.send(answer)
                    break
                except StopIteration as done:
                    answer = self.found[level, start] = done.value
                    waiting.pop()
            else:
                return answer
            level += 1
            cells = _from(self.candidates[level], window)


class Trace:
    """What the ascending `results` of the last of `axes` read.

    Level i is the input of layer i, and the level after the last layer is the output.
    """

    def __init__(self, axes: Sequence[Axis], results: range) -> None:
        layers = [_Layer(a.stride, range(-a.low, a.span - a.low, a.dilation), a.kept) for a in axes]
        mirrored = [_Layer(stride, _negated(taps), _negated(kept)) for stride, taps, kept in layers]
        self._upwards = _Search(layers, results)
        self._downwards = _Search(mirrored, _negated(results))

    def extent(self, level: int) -> range:
        """From the first cell of `level` that is read to the last; empty if there is none."""
        first, last = self._upwards.first(level), self._downwards.first(level)
        return range(0) if first is None or last is None else range(first, 1 - last)

    def cells(self, level: int) -> Iterator[int]:
        """Each cell of `level` that is read, in order."""
        cell = self._upwards.first(level)
        while cell is not None:
            yield cell
            cell = self._upwards.first(level, cell + 1)
