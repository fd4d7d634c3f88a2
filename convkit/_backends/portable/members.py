"""Which cells belong to each window of a pool, under all its options."""

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from convkit._args.basic import Array
from convkit._args.dtypes import DType, NDArray
from convkit._backends.portable import bins, cells, saturation, windows
from convkit._backends.portable.bins import Bins, Stage
from convkit._backends.portable.library import Library
from convkit._backends.portable.windows import Slide
from convkit._backends.specs import AdaptiveSpec, MappedSpec, PoolSpec

Pooled = PoolSpec | AdaptiveSpec | MappedSpec
NAN = np.array(np.nan)


def input_bins(spec: Pooled) -> list[Bins]:
    """The input cells of the windows on every spatial axis, last axis first."""
    if isinstance(spec, PoolSpec):
        return [bins.window_bins(a, -1 - i) for i, a in enumerate(spec.geometry._axes[::-1])]
    if isinstance(spec, MappedSpec):
        return [bins.mapped_bins(a, -1 - i) for i, a in enumerate(spec.geometry.axes[::-1])]
    sizes = zip(spec.spatial_shape[::-1], spec.output_size[::-1])
    return [bins.adaptive_bins(n, m, -1 - i) for i, (n, m) in enumerate(sizes)]


def is_channels_last(spec: Pooled) -> bool:
    return not isinstance(spec, MappedSpec) and spec.channels_last


def working(lib: Library, x: Array, dtype: DType) -> Array:
    """`x` as values of `dtype`, in a type that the library can compare or sum."""
    return lib.cast(x, lib.working(np.dtype(np.int8) if dtype.kind == "b" else dtype))


def box_counts(lib: Library, spec: Pooled, padding: bool, dtype: Any) -> Array:
    """How many taps of each whole window lie on the input, or also on its `padding`."""
    if isinstance(spec, PoolSpec):
        counts = [a.window_counts(padding) for a in spec.geometry._axes]
    elif isinstance(spec, MappedSpec):
        counts = [a.counts(padding) for a in spec.geometry.axes]
    else:
        counts = [b.counts for b in input_bins(spec)[::-1]]
    return math.prod(cells.along(lib, n, a, dtype) for a, n in enumerate(counts, -len(counts)))


class Footprint(NamedTuple):
    """A stage that takes the `chosen` taps of all the axes of an extended image at once."""

    slides: tuple[Slide, ...]
    chosen: NDArray

    @property
    def axis(self) -> int:
        return -len(self.slides)

    def parts(self, lib: Library, x: Array) -> Iterator[tuple[tuple[Slide, ...], NDArray]]:
        """Subkernels sized for reading `x`, each with its own part of `chosen`."""
        per_tap = math.prod(x.shape[: self.axis]) * math.prod(s.windows for s in self.slides)
        size = cells.taps_per_subkernel(self.chosen.size, per_tap, lib.traces)
        for subkernel in windows.subkernels(self.slides, size):
            if (chosen := windows.taps_of(self.chosen, subkernel)).any():
                yield subkernel, chosen

    def members(self, lib: Library, x: Array, fill: NDArray | None = None) -> Iterator[Array]:
        for subkernel, chosen in self.parts(lib, x):
            taps = windows.unfold(lib, x, subkernel)
            shape = (*x.shape[: self.axis], chosen.size, *taps.shape[self.axis :])
            taps = lib.xp.reshape(taps, shape)
            yield cells.gather(lib, taps, self.axis - 1, np.flatnonzero(chosen))


class Members:
    """The input of one pool, with its spatial axes last, and the windows on it.

    `x` is padded only where a mode or a footprint needs that. `bins` are the boxes on it, last
    axis first. `kept` marks the cells that count, or is None if all within the bins do.
    """

    def __init__(self, lib: Library, spec: Pooled, x: Array, dtype: DType) -> None:
        """`dtype` is the type of the cells, unless the spec's fill names one."""
        self.lib, self.spec = lib, spec
        self.options = spec if isinstance(spec, PoolSpec) and not spec.plain else None
        fill = None if self.options is None else self.options.fill
        if self.options is not None and fill is not None:
            if self.options.saturate and fill.dtype.kind in "iu":
                # Clipping keeps the order, and the device may have no type for both x and the fill.
                source, result = lib.numpy_dtype(x.dtype), lib.stored(spec.dtype)
                x = saturation.clipped(lib, working(lib, x, source), source, result)
                limits = np.iinfo(result)
                fill = np.array(min(max(int(fill), limits.min), limits.max), result)
            dtype = fill.dtype
        self.dtype, self.bins = lib.stored(dtype), input_bins(spec)
        x = working(lib, x, self.dtype)
        self.x = cells.channels_first(lib, x, len(self.bins), is_channels_last(spec))
        self.footprint: Footprint | None = None
        self.kept: Array = None
        self.has_modes = self.skips_nan = False
        if self.options is not None and fill is not None:
            self._apply(self.options, fill)

    def _apply(self, spec: PoolSpec, fill: NDArray) -> None:
        lib, g = self.lib, spec.geometry
        self.has_modes, self.skips_nan = spec.modes is not None, spec.skip_nan
        slides = windows.slides(g)
        if spec.footprint is not None or spec.heights is not None:
            chosen = np.ones(g.kernel_size, bool) if spec.footprint is None else spec.footprint
            # Every stage needs a tap. If there is none, `_on_cells` keeps nothing.
            self.footprint = Footprint(slides, chosen if chosen.any() else ~chosen)
            self.kept = self._on_cells(spec, self.has_modes)
        if self.has_modes or self.footprint:
            self.x = windows.extend(lib, self.x, g, spec.modes or "constant", fill)
            self.bins = []
            for axis, (a, s) in enumerate(zip(g._axes, slides), -g.ndim):
                counts = np.full(a.windows, a.kernel) if self.footprint else a.window_counts(True)
                first = np.arange(a.windows) * s.stride
                self.bins.insert(0, Bins(axis, s.length, first, counts, s.dilation))
        if spec.skip_nan:
            numbers = ~lib.xp.isnan(self.x)
            self.kept = numbers if self.kept is None else numbers & self.kept

    def _on_cells(self, spec: PoolSpec, padding: bool) -> Array:
        """Which cells of the extended axes are the input's, or also its `padding`."""
        g, boolean = spec.geometry, self.lib.dtype(np.dtype(bool))
        any_tap = spec.footprint is None or spec.footprint.any()
        lines = (
            cells.along(self.lib, windows.on_input(a, padding) & any_tap, axis, boolean)
            for axis, a in enumerate(g._axes, -g.ndim)
        )
        return functools.reduce(operator.and_, lines)

    @property
    def stages(self) -> list[Stage]:
        """Reducing each in turn reduces the windows."""
        return [self.footprint] if self.footprint else [*self.bins[::-1]]

    def masked(self, x: Array, neutral: NDArray | None = None) -> Array:
        """An array of the shape of `self.x`, with `neutral` or zero where a cell does not count."""
        if self.kept is None:
            return x
        cell = np.zeros(()) if neutral is None else neutral
        return self.lib.xp.where(self.kept, x, self.lib.constant(cell, x.dtype))

    def total(self, x: Array) -> Array:
        for stage in self.stages:
            x = bins.total(self.lib, x, stage)
        return x

    def size(self, dtype: Any, padding: bool = False) -> Array:
        """How many cells each window has, NaN or not; with `padding`, that counts too."""
        padding = padding or self.has_modes
        if self.options is None or self.footprint is None:
            return box_counts(self.lib, self.spec, padding, dtype)
        return self.total(self.lib.cast(self._on_cells(self.options, padding), dtype))

    def count(self, dtype: Any) -> Array:
        """How many cells of each window count."""
        return self.total(self.lib.cast(self.kept, dtype)) if self.skips_nan else self.size(dtype)

    def only_nan(self) -> list[tuple[Array, NDArray]]:
        """The exception, for `result`, of windows whose every cell was skipped."""
        index = self.lib.index
        return [((self.count(index) == 0) & (self.size(index) > 0), NAN)] if self.skips_nan else []

    def result(self, y: Array, *exceptions: tuple[Array, NDArray]) -> Array:
        """`y` in the result's type and layout. Each exception is a mask, and the value under it."""
        lib, dtype = self.lib, self.spec.dtype
        if self.options is not None and self.options.saturate and self.dtype.kind == "f":
            y = saturation.rounded(lib, y, dtype)
        for mask, value in exceptions:
            y = working(lib, y, dtype)
            value = value if dtype.kind in "fc" else np.nan_to_num(value).astype(dtype)
            y = lib.xp.where(mask, lib.constant(value, y.dtype), y)
        ndim, last = len(self.bins), is_channels_last(self.spec)
        return cells.restore_layout(lib, lib.finish(y, dtype), ndim, last)
