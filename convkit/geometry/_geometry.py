"""The resolved geometry of a sliding window."""

import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from convkit._args import basic
from convkit._args import padding as padding_args
from convkit._args.basic import Ints, Shape
from convkit._args.dtypes import NDArray
from convkit._args.padding import Padding, Pads
from convkit._config import check_memory
from convkit.geometry import _explain
from convkit.geometry._axis import Axis
from convkit.geometry._rules import named_pads, span_of, window_count


def _resolve(
    index: int, n: int, k: int, s: int, d: int, pads: str | tuple[int, int], ceil_mode: bool
) -> Axis:
    span = span_of(k, d)
    window = f"kernel_size={k} with dilation={d} spans {span} cells"
    if span > basic.MAX_SIZE:
        raise ValueError(f"{window} on spatial axis {index}, which overflows 64 bits. Shrink it.")
    low, high = named_pads(pads, n, span, s) if isinstance(pads, str) else pads
    count = window_count(n, span, s, low, high, ceil_mode)
    padded = n + low + high
    if count == 0 or padded < 0:
        raise ValueError(
            f"{window}, but spatial axis {index} has only {padded} after padding={(low, high)}. "
            f"Add at least {span - padded} more padding on that axis, or shrink the window."
        )
    extents = n + abs(low) + abs(high), (count - 1) * s + span + abs(low)
    if any(extent > basic.MAX_SIZE for extent in extents):
        raise ValueError(
            f"padding={(low, high)} with stride={s} takes spatial axis {index}, of {n} cells, "
            "past 64 bits. Use smaller values."
        )
    return Axis(n, k, s, d, low, high, count)


def _fields(axes: tuple[Axis, ...], ceil_mode: bool) -> dict[str, Any]:
    sizes, kernel, strides, dilations, lows, highs, windows = zip(*axes)
    return {
        "spatial_shape": sizes,
        "kernel_size": kernel,
        "stride": strides,
        "dilation": dilations,
        "pads": tuple(zip(lows, highs)),
        "ceil_mode": ceil_mode,
        "output_shape": windows,
        "_axes": axes,
    }


def notebook_png(subject: Any) -> bytes | None:
    """The picture that a notebook shows; None without matplotlib, which leaves the text."""
    try:
        from convkit.plot._figure import png

        return png(subject)
    except ImportError:
        return None


@dataclass(frozen=True, init=False, repr=False)
class Geometry:
    """Where the windows of a convolution or pool fall, on the spatial axes only.

    Immutable and hashable. Two geometries are equal when their sizes and resolved pads are.

    Parameters
    ----------
    spatial_shape : tuple of int
        The input's length on each spatial axis.
    kernel_size, stride, dilation : int or tuple of int
        Taps in a window, the distance between windows, and the distance between taps.
    padding : int, str or sequence, default 0
        An amount for every side; an amount or ``(low, high)`` for each axis; or "valid",
        "same", "same_upper", "same_lower", "same_centered", "full", "causal" or "cover".
        Negative amounts crop.
    ceil_mode : bool, default False
        Keep a last window that hangs over the end, unless it starts past the input.

    Attributes
    ----------
    output_shape : tuple of int
        Windows on each axis.
    pads : tuple of (int, int)
        ``(low, high)`` on each axis.

    Examples
    --------
    >>> import convkit as ck
    >>> g = ck.Geometry((6,), 3, stride=2, padding="same")
    >>> g.output_shape, g.pads
    ((3,), ((0, 1),))
    >>> g.coverage()
    array([1, 1, 2, 1, 2, 1])
    """

    spatial_shape: Shape
    kernel_size: Shape
    stride: Shape
    dilation: Shape
    pads: Pads
    ceil_mode: bool
    output_shape: Shape
    _axes: tuple[Axis, ...] = field(compare=False)
    _padding_name: str | None = field(compare=False)

    def __init__(
        self,
        spatial_shape: Ints,
        kernel_size: Ints,
        *,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
    ) -> None:
        shape = basic.integers(spatial_shape, "spatial_shape", 0)
        ndim = basic.spatial_rank(len(shape), f"spatial_shape={shape}")
        kernel = basic.per_axis(kernel_size, ndim, "kernel_size")
        strides = basic.per_axis(stride, ndim, "stride")
        dilations = basic.per_axis(dilation, ndim, "dilation")
        pads = padding_args.padding(padding, ndim)
        ceil = basic.flag(ceil_mode, "ceil_mode")
        axes = tuple(
            _resolve(i, n, k, s, d, pads if isinstance(pads, str) else pads[i], ceil)
            for i, (n, k, s, d) in enumerate(zip(shape, kernel, strides, dilations))
        )
        vars(self).update(
            _fields(axes, ceil), _padding_name=pads if isinstance(pads, str) else None
        )
        for name, sizes in (
            ("spatial_shape", shape),
            ("kernel_size", kernel),
            ("the output", self.output_shape),
        ):
            basic.checked_size(sizes, name)

    @classmethod
    def _of(cls, axes: Iterable[Axis], ceil_mode: bool = False) -> "Geometry":
        """From axes that are already resolved. Nothing is checked."""
        geometry = cls.__new__(cls)
        vars(geometry).update(_fields(tuple(axes), ceil_mode), _padding_name=None)
        return geometry

    @property
    def ndim(self) -> int:
        """The number of spatial axes."""
        return len(self.spatial_shape)

    def coverage(self) -> NDArray:
        """For each input cell, how many taps read it: int64, of `spatial_shape`."""
        check_memory(self.spatial_shape, np.dtype(np.int64), "The coverage")
        return functools.reduce(np.multiply.outer, (axis.coverage() for axis in self._axes))

    def windows(self) -> Iterator[tuple[slice, ...]]:
        """Yield each window's slices of the padded input, in C order.

        Under `ceil_mode` the last slice on an axis may end past the padded input.
        """
        spans = [(axis.stride, axis.span, axis.dilation) for axis in self._axes]
        for number in range(math.prod(self.output_shape)):
            slices = []
            for count, (stride, span, dilation) in zip(self.output_shape[::-1], spans[::-1]):
                number, j = divmod(number, count)
                slices.append(slice(j * stride, j * stride + span, dilation))
            yield tuple(slices[::-1])

    def explain(self) -> str:
        """Describe the sizes, the pads and any cells that no window reads, and say why."""
        return _explain.explain(self._axes, self._padding_name, self.ceil_mode)

    def __repr__(self) -> str:
        ceil = ", ceil_mode=True" if self.ceil_mode else ""
        return (
            f"Geometry({self.spatial_shape}, {self.kernel_size}, stride={self.stride}, "
            f"padding={self.pads}, dilation={self.dilation}{ceil})"
        )

    def _repr_png_(self) -> bytes | None:
        return notebook_png(self)

    def _window(self) -> dict[str, Any]:
        """The public arguments besides the shape. Pickles hold these, and no internals."""
        return {
            "kernel_size": self.kernel_size,
            "stride": self.stride,
            "padding": self._padding_name or self.pads,
            "dilation": self.dilation,
            "ceil_mode": self.ceil_mode,
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), **self._window()), (self.spatial_shape,)


Geometry.__module__ = "convkit.geometry"
