"""One resolved axis of a geometry, and the index tables that backends derive from it."""

import math
from typing import NamedTuple

import numpy as np

from convkit._args.basic import ceil_div
from convkit._args.dtypes import NDArray
from convkit.geometry._rules import span_of

# Keeps the temporaries of `Axis.readers` small.
_CELLS_AT_ONCE = 1 << 14


def fold_indices(cells: NDArray, n: int, low: int, high: int, mode: str) -> NDArray:
    """The input cell that each position of the padded axis copies; -1 for fill.

    Negative pads crop first, so the modes mirror and wrap what the crop leaves.
    Positions past the padded length (the overhang) are fill in every mode.
    """
    first, count = max(-low, 0), n + min(low, 0) + min(high, 0)
    i = cells - max(low, 0)
    if mode == "constant" or count <= 0:
        return np.where((i >= 0) & (i < count), i + first, -1)
    if mode == "edge" or count == 1:
        i = np.clip(i, 0, count - 1)
    elif mode == "wrap":
        i = i % count
    else:
        period = 2 * count - 2 * (mode == "reflect")
        i = i % period
        i = np.where(i < count, i, period - i - (mode == "symmetric"))
    return np.where(cells < n + low + high, i + first, -1)


class Axis(NamedTuple):
    """Tap t of window j reads input cell j * stride + t * dilation - low."""

    size: int
    kernel: int
    stride: int
    dilation: int
    low: int
    high: int
    windows: int

    @property
    def span(self) -> int:
        return span_of(self.kernel, self.dilation)

    @property
    def padded(self) -> int:
        return self.size + self.low + self.high

    @property
    def reach(self) -> int:
        """Padded cells from the first window's start to the last one's end."""
        return (self.windows - 1) * self.stride + self.span

    @property
    def overhang(self) -> int:
        return max(0, self.reach - self.padded)

    @property
    def kept(self) -> range:
        """The input cells that cropping leaves."""
        return range(max(-self.low, 0), self.size + min(self.high, 0))

    @property
    def tap_spacing(self) -> int:
        """How far apart the taps that read one cell are."""
        return self.stride // math.gcd(self.stride, self.dilation)

    def readers(self, cells: NDArray) -> tuple[NDArray, NDArray]:
        """For each of the input's `cells`, the first tap that reads it (or 0), and how many do."""
        common, s = math.gcd(self.stride, self.dilation), self.tap_spacing
        d = self.dilation // common
        # Taps land only on padded positions p * common, where j * s + t * d == p. The taps t that
        # solve this are s apart. Their remainder is a product, which may need Python's integers.
        p, between = np.divmod(cells + self.low, common)
        p = p if s < 2**31 else p.astype(object)
        first = np.maximum(ceil_div(p - (self.windows - 1) * s, d), 0)
        first += (p % s * pow(d, -1, s) - first) % s
        counts = (np.minimum(p // d, self.kernel - 1) - first) // s + 1
        read = (counts > 0) & (between == 0) & (cells < self.kept.stop)
        return np.where(read, first, 0).astype(np.int64), np.where(read, counts, 0).astype(np.int64)

    def coverage(self) -> NDArray:
        """For each input cell, how many taps read it."""
        counts = np.zeros(self.size, np.int64)
        for start in range(0, self.size, _CELLS_AT_ONCE):
            part = counts[start : start + _CELLS_AT_ONCE]
            part[:] = self.readers(np.arange(start, start + len(part)))[1]
        return counts

    def first_unread(self) -> int | None:
        """The first input cell that no tap reads, if there is one."""
        if self.dilation == 1:
            if self.low < 0:
                return 0 if self.size else None
            # Windows that leave gaps: the first gap is after the last window to start by cell 0.
            last = self.windows - 1
            if self.stride > self.kernel:
                last = min(last, self.low // self.stride)
            cell = max(0, min(last * self.stride + self.kernel - self.low, self.kept.stop))
            return cell if cell < self.size else None
        # The taps read at most kernel * windows cells, so one more is far enough to look.
        beyond = max(0, self.size - self.kernel * self.windows - 1)
        counts = self._replace(size=self.size - beyond, high=self.high + beyond).coverage()
        return None if counts.all() else int(counts.argmin())

    def tap_classes(self) -> tuple[NDArray, NDArray, NDArray]:
        """Group the input cells by the set of taps that read them.

        Returns the first cell of each class, and its `readers`.
        """
        # Away from both ends of the windows' reach the sets repeat with the stride, and outside
        # it they are empty.
        start, end = self.kept.start, min(self.reach - self.low, self.kept.stop)
        period = min(self.stride, self.reach)
        parts = ((0, 1), (start, start + self.span + period), (end - self.span, end + 1))
        clipped = ((min(max(edge, 0), self.size) for edge in part) for part in parts)
        cells = np.concatenate([np.arange(*part) for part in clipped])
        first, counts = self.readers(cells)
        _, chosen = np.unique(first * (self.kernel + 1) + counts, return_index=True)
        return cells[chosen], first[chosen], counts[chosen]

    def window_counts(self, include_pad: bool) -> NDArray:
        """For each window, its taps on the input, or on the input and its padding."""
        starts = np.arange(self.windows) * self.stride
        begin, end = self.kept.start + self.low, self.kept.stop + self.low
        if include_pad:
            begin, end = 0, self.padded
        first = np.maximum(0, ceil_div(begin - starts, self.dilation))
        stop = np.minimum(self.kernel, ceil_div(end - starts, self.dilation))
        return np.maximum(stop - first, 0)
