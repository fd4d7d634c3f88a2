"""One resolved axis of a geometry, and the index tables that backends derive from it."""

import math
from typing import NamedTuple

import numpy as np

from convkit._args.dtypes import NDArray
from convkit.geometry._rules import span_of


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

    def tap_windows(self, tap: int) -> range:
        """The windows whose `tap` lands on the input, not on padding."""
        shift, kept = tap * self.dilation - self.low, self.kept
        first = max(0, -((shift - kept.start) // self.stride))
        return range(first, max(first, min(self.windows, -((shift - kept.stop) // self.stride))))

    def tap_cells(self, tap: int) -> slice:
        """The input cells that `tap` reads, one for each of `tap_windows`."""
        windows = self.tap_windows(tap)
        if not windows:
            return slice(0, 0, 1)
        start = windows.start * self.stride + tap * self.dilation - self.low
        return slice(start, start + (len(windows) - 1) * self.stride + 1, self.stride)

    def coverage(self) -> NDArray:
        """For each input cell, how many taps read it."""
        common = math.gcd(self.stride, self.dilation)
        s, d = self.stride // common, self.dilation // common
        # Taps land only on padded positions p * common, where j * s + t * d == p. The taps t that
        # solve this are s apart. Their remainder is a product, which may need Python's integers.
        cells = self.kept[-(self.kept.start + self.low) % common :: common]
        counts = np.zeros(self.size, np.int64)
        if not cells:
            return counts
        p = np.arange(len(cells), dtype=np.int64 if s < 2**31 else object)
        p += (cells.start + self.low) // common
        remainder = p % s * pow(d, -1, s) % s
        before_first = np.maximum((p - (self.windows - 1) * s - 1) // d, -1)
        last = np.minimum(p // d, self.kernel - 1)
        solutions = (last - remainder) // s - (before_first - remainder) // s
        counts[cells.start : self.kept.stop : common] = np.maximum(solutions, 0)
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

    def tap_classes(self) -> tuple[NDArray, NDArray]:
        """Group the input cells by the set of taps that read them.

        Returns each cell's class, and a bool matrix of (classes, taps).
        """
        # The taps that read a cell are evenly spaced, so the first and last name the set.
        first, last = np.full(self.size, -1), np.full(self.size, -1)
        for tap in range(self.kernel):
            last[self.tap_cells(tap)] = tap
            first[self.tap_cells(self.kernel - 1 - tap)] = self.kernel - 1 - tap
        _, cells, labels = np.unique(
            first * (self.kernel + 1) + last, return_index=True, return_inverse=True
        )
        taps, first, last = np.arange(self.kernel), first[cells, None], last[cells, None]
        spacing = self.stride // math.gcd(self.stride, self.dilation)
        return labels, (taps >= first) & (taps <= last) & ((taps - first) % spacing == 0)

    def window_counts(self, include_pad: bool) -> NDArray:
        """For each window, its taps on the input, or on the input and its padding."""
        starts = np.arange(self.windows) * self.stride
        begin, end = self.kept.start + self.low, self.kept.stop + self.low
        if include_pad:
            begin, end = 0, self.padded
        first = np.maximum(0, -((starts - begin) // self.dilation))
        stop = np.minimum(self.kernel, -((starts - end) // self.dilation))
        return np.maximum(stop - first, 0)
