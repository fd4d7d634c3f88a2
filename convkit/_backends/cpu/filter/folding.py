"""Windows far longer than their axis, folded so that taps which always read the same cell are one.

That keeps a thin stack or a colour axis from costing as if all its padding were data.
"""

from typing import NamedTuple

import numpy as np

from convkit._args.dtypes import NDArray


class Fold(NamedTuple):
    """Of `taps`, `kept` remain, from `first` on. The others repeat
    those if it is `periodic`, and otherwise the nearest of them."""

    taps: int
    first: int
    kept: int
    periodic: bool

    def repeats(self) -> NDArray:
        """How many taps each kept one stands for."""
        if self.periodic:
            return self.taps // self.kept + (np.arange(self.kept) < self.taps % self.kept)
        repeats = np.ones(self.kept, np.int64)
        repeats[0] += self.first
        repeats[-1] += self.taps - self.first - self.kept
        return repeats

    def applied(self, taps: NDArray, axis: int) -> NDArray:
        """Add up the `taps` that become one along `axis`. Bools are joined by "or"."""
        moved, own = np.moveaxis(taps, axis, 0), np.arange(self.taps) - self.first
        folded = np.zeros((self.kept, *moved.shape[1:]), taps.dtype)
        np.add.at(folded, own % self.kept if self.periodic else own.clip(0, self.kept - 1), moved)
        return np.moveaxis(folded, 0, axis)


def find_fold(size: int, taps: int, starts: range, mode: str | None) -> Fold | None:
    """For windows at `starts`, on an axis that is padded but not cropped. None if it would not
    halve them."""
    period = {"wrap": size, "symmetric": 2 * size, "reflect": 2 * size - 2}.get(mode or "")
    if size == 1 and mode not in (None, "constant"):
        period = 1
    if period:
        fold = Fold(taps, 0, period, True)
    else:  # One tap at each end stands for all that never reach the cells.
        first = min(max(-starts[-1] - 1, 0), taps - 1)
        fold = Fold(taps, first, min(size - starts[0] + 1, taps) - first, False)
    # A single tap is left only of a single cell, which every tap reads.
    return fold if 1 - fold.periodic < fold.kept <= taps // 2 else None
