"""What the window pools share: which cells belong to each window, and the result's form."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from convkit._args import basic, dtypes, pooling
from convkit._args.basic import Array, Shape
from convkit._args.dtypes import NDArray
from convkit.reference import _arrays as arrays
from convkit.reference._windows import PADDING, Windows, gather, place_windows


def pool_windows(shape: Shape, kernel_size: Any, stride: Any, *rest: Any) -> Windows:
    return place_windows(shape, kernel_size, kernel_size if stride is None else stride, *rest)


class Pool:
    """A checked call, whose `kind` of result is a "cell", a "mean" or a "real" number.

    `window` is (stride, padding, dilation, layout, ceil_mode), and `options` is (axes,
    padding_mode, fill_value, skip_nan, dtype, saturate). `planes` is (batch items, channels,
    cells), and ends in one more cell, the fill.
    """

    def __init__(
        self, kind: str, x: Array, size: Any, window: tuple[Any, ...], options: tuple[Any, ...]
    ) -> None:
        axes, self.padding_mode, fill, skip_nan, dtype, saturate = options
        x = dtypes.as_numpy(x, "x")
        self.skip_nan = basic.flag(skip_nan, "skip_nan")
        self.saturate = basic.flag(saturate, "saturate")
        types = (x.dtype, dtype, fill, self.saturate)
        if kind == "cell":
            own, self.dtype, fill = pooling.ordered_types(*types)
            if self.padding_mode is None and not self.saturate:  # A float may round cells to a tie.
                fill = np.zeros((), own)
        else:
            _, self.dtype, fill = pooling.summed_types(*types, real=kind == "real")
            fill = fill.astype(arrays.wide(fill.dtype))

        self.footprint = pooling.footprint(size)
        size = size if self.footprint is None else self.footprint.shape
        self.chosen: Shape = ()
        if axes is not None:
            ndim = pooling.rank_on_axes(axes, size, x.shape, window[3])
            self.chosen = basic.axis_numbers(axes, x.ndim)
            if len(self.chosen) != ndim:
                raise ValueError(f"axes={axes!r} must name one axis for each of {size}.")
            size = basic.per_axis(size, ndim, "kernel_size")
            x = np.moveaxis(x, self.chosen, range(-ndim, 0))
        self.windows = pool_windows(x.shape, size, *window)
        if self.padding_mode is not None:
            self.windows = self.windows.with_modes(self.padding_mode)
        planes = arrays.to_planes(x, self.windows.image).astype(fill.dtype)
        self.planes = np.concatenate([planes, np.full((*planes.shape[:-1], 1), fill)], axis=-1)

    def sources(self) -> Iterator[NDArray]:
        """`Windows.sources` for the footprint's taps. Under a mode, PADDING becomes the fill."""
        chosen = itertools.repeat(True) if self.footprint is None else self.footprint.flat
        for source in itertools.compress(self.windows.sources(), chosen):
            is_fill = (source == PADDING) & (self.padding_mode is not None)
            yield np.where(is_fill, self.planes.shape[-1] - 1, source)

    def taps(self, planes: NDArray | None = None) -> Iterator[tuple[NDArray, NDArray]]:
        """For each tap, what every window reads there, or 0; and whether that cell counts."""
        for source in self.sources():
            values = gather(self.planes if planes is None else planes, source)
            counts = (source >= 0) & ~(np.isnan(values) & self.skip_nan)
            yield np.where(counts, values, np.zeros_like(values)), counts

    def zeros(self, dtype: Any) -> NDArray:
        """A cell for each window."""
        return np.zeros((*self.planes.shape[:-1], self.windows.count), dtype)

    def count(self) -> NDArray:
        """How many cells of each window count."""
        return sum((counts for _, counts in self.taps()), self.zeros(np.int64))

    def only_nan(self) -> NDArray:
        """Whether each window has cells, and all are skipped."""
        return (self.count() == 0) & (sum(source >= 0 for source in self.sources()) > 0)

    def converted(self, values: NDArray, undefined: NDArray) -> NDArray:
        """`values` in the result's type, with NaN, or an integer's 0, where they are undefined."""
        y = arrays.saturated(values, self.dtype) if self.saturate else values.astype(self.dtype)
        y[undefined] = np.nan if self.dtype.kind in "fc" else 0
        return y

    def deliver(self, y: NDArray, out: Array = None) -> Array:
        """`y`, with the axes that `x` had."""
        y = arrays.from_planes(y, self.windows.result())
        y = np.moveaxis(y, range(-len(self.chosen), 0), self.chosen)
        return arrays.deliver(y, y.dtype, out)
