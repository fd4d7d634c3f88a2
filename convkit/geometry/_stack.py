"""The geometry of layers that follow each other."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from convkit._args import basic
from convkit._args.basic import Ints, Shape
from convkit.geometry import _explain
from convkit.geometry._geometry import Geometry, notebook_png
from convkit.geometry._trace import Trace

_KEYS = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")
_EXAMPLE = "dict(kernel_size=3, stride=2)"


def _resolve(number: int, shape: Shape, layer: object) -> Geometry:
    arguments = layer._window() if isinstance(layer, Geometry) else layer
    if not isinstance(arguments, Mapping):
        raise TypeError(
            f"layer {number} must be a Geometry or a dict such as {_EXAMPLE}, but got {layer!r}."
        )
    for key in arguments:
        if key not in _KEYS:
            raise TypeError(
                f"layer {number} has the unknown key {key!r}. Choose from {', '.join(_KEYS)}."
            )
    if "kernel_size" not in arguments:
        raise TypeError(f"layer {number} has no kernel_size. Give one, as in {_EXAMPLE}.")
    try:
        return Geometry(shape, **arguments)
    except (TypeError, ValueError) as error:
        raise type(error)(f"In layer {number}, whose input is {shape}: {error}") from None


def _results(entry: object, count: int, axis: int) -> range:
    """The results, in ascending order, that an integer or a slice picks among `count`."""
    where = f" on axis {axis}"
    if isinstance(entry, slice):
        try:
            results = range(count)[entry]
        except (TypeError, ValueError) as error:
            raise type(error)(f"index has {entry}{where}: {error}.") from None
        return results if results.step > 0 else results[::-1]
    number = basic.integer(entry, "index", where=f" or a slice{where}")
    if not -count <= number < count:
        raise IndexError(
            f"index has {number}{where}, where the output has {count} results. "
            f"Use {-count} to {count - 1}."
        )
    return range(number % count, number % count + 1)


@dataclass(frozen=True, init=False, repr=False)
class Stack:
    """Convolutions and pools that follow each other, on the spatial axes only.

    Immutable and hashable. Two stacks are equal when their layers are.

    Parameters
    ----------
    spatial_shape : tuple of int
        The input's length on each spatial axis.
    layers : sequence of dict or Geometry
        From first to last. A dict holds `Geometry`'s arguments: ``kernel_size``, and any of
        ``stride``, ``padding``, ``dilation`` and ``ceil_mode``. A `Geometry` stands for the same
        arguments, whatever its own shape, so one stack's `layers` serve for another input.

    Attributes
    ----------
    layers : tuple of Geometry
        Each on the output of the one before.
    output_shape : tuple of int
        The last layer's.
    receptive_field : tuple of int
        Cells from a result's first tap on the input to its last, counting any in padding.
    stride : tuple of int
        Input cells between the receptive fields of neighbouring results.

    Examples
    --------
    >>> import convkit as ck
    >>> s = ck.geometry.Stack((224, 224), [dict(kernel_size=7, stride=2, padding=3),
    ...                                    dict(kernel_size=3, stride=2, padding=1)])
    >>> s.output_shape, s.receptive_field, s.stride
    ((56, 56), (11, 11), (4, 4))
    >>> s.layers[1].spatial_shape
    (112, 112)
    """

    spatial_shape: Shape
    layers: tuple[Geometry, ...]
    output_shape: Shape
    receptive_field: Shape
    stride: Shape
    # The receptive field and the stride after each layer.
    _totals: tuple[tuple[Shape, Shape], ...] = field(compare=False)

    def __init__(self, spatial_shape: Ints, layers: Iterable[Mapping[str, Any] | Geometry]) -> None:
        shape = basic.integers(spatial_shape, "spatial_shape", 0)
        ndim = basic.spatial_rank(len(shape), f"spatial_shape={shape}")
        if isinstance(layers, Mapping | str) or not isinstance(layers, Iterable):
            raise TypeError(
                f"layers must be a list, such as [{_EXAMPLE}], but got {layers!r}. "
                "Put a single layer in a list too."
            )
        resolved, totals = [], []
        spans = steps = (1,) * ndim
        for number, layer in enumerate(layers):
            g = _resolve(number, shape, layer)
            spans = tuple(n + (a.span - 1) * step for n, a, step in zip(spans, g._axes, steps))
            steps = tuple(step * stride for step, stride in zip(steps, g.stride))
            shape = g.output_shape
            resolved.append(g)
            totals.append((spans, steps))
        if not resolved:
            raise ValueError(f"layers is empty. Give at least one layer, as in [{_EXAMPLE}].")
        vars(self).update(
            spatial_shape=resolved[0].spatial_shape,
            layers=tuple(resolved),
            output_shape=shape,
            receptive_field=spans,
            stride=steps,
            _totals=tuple(totals),
        )

    def input_region(self, index: Ints | slice | Sequence[int | slice]) -> tuple[slice, ...]:
        """The least slices of the input that hold every cell which some results read.

        Padding holds no cell, as in the mode "constant": a tap that lands there reads nothing, in
        any layer.

        Parameters
        ----------
        index : tuple of int or slice
            One result, or a block of them, with an entry for each axis. As in indexing, negative
            numbers count from the end, and slices stop at the ends.

        Returns
        -------
        tuple of slice
            One for each axis. All are ``slice(0, 0)`` if no cell is read.

        Raises
        ------
        IndexError
            If an integer lies outside `output_shape`.

        Examples
        --------
        >>> import convkit as ck
        >>> s = ck.geometry.Stack((20,), [dict(kernel_size=3, padding=1),
        ...                               dict(kernel_size=3, dilation=4, padding=4)])
        >>> s.input_region((10,))
        (slice(5, 16, None),)
        >>> s.input_region((slice(8, 12),))
        (slice(3, 17, None),)

        The first tap of result 3 lands in padding, and its next reads cells 2 to 4.

        >>> s.input_region((3,))
        (slice(2, 9, None),)
        """
        traces = self._traces(index)
        extents = [trace.extent(0) for trace in traces]
        if not all(extents):
            return (slice(0, 0),) * len(extents)
        return tuple(slice(extent.start, extent.stop) for extent in extents)

    def _traces(self, index: Any) -> list[Trace]:
        """For each axis, what the results at `index` read."""
        entries = tuple(index) if basic.is_sequence(index) else (index,)
        if len(entries) != len(self.output_shape):
            raise ValueError(
                f"index={index!r} has {len(entries)} entries, but there are "
                f"{len(self.output_shape)} spatial axes. Give an integer or a slice for each."
            )
        return [
            Trace([g._axes[axis] for g in self.layers], _results(entry, count, axis))
            for axis, (entry, count) in enumerate(zip(entries, self.output_shape))
        ]

    def explain(self) -> str:
        """Tabulate each layer's window and output, and the receptive field and stride so far."""
        return _explain.explain_stack(self)

    def __repr__(self) -> str:
        return f"Stack({self.spatial_shape}, {[g._window() for g in self.layers]})"

    def _repr_png_(self) -> bytes | None:
        return notebook_png(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.spatial_shape, [g._window() for g in self.layers])


Stack.__module__ = "convkit.geometry"
