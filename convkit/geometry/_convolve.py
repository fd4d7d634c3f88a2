"""CNTK's `ConvolveGeometry`, in NumPy's axis order."""

import functools
from dataclasses import dataclass, field
from typing import Any

from numpy.exceptions import AxisError

from convkit._args import basic
from convkit._args import mapped as mapped_args
from convkit._args.basic import Ints, Shape
from convkit._args.mapped import Flags, Options
from convkit._ext.core.cache import Cache
from convkit.geometry._mapped_axis import check_fit, input_lengths, resolve_axes
from convkit.geometry._maps import ConvolveMaps, MappedGeometry

_MOST_SPECS = 32


def _tolerates_misfit(needs_dynamic_validation: object, is_final_validation_pass: object) -> bool:
    final = basic.flag(is_final_validation_pass, "is_final_validation_pass")
    return basic.flag(needs_dynamic_validation, "needs_dynamic_validation") and not final


@dataclass(frozen=True, init=False, repr=False)
class ConvolveGeometry:
    """Windows on every axis of an input, the channel included, and the maps that index them.

    This is CNTK's class with its shapes reversed into NumPy's order, so the maps index
    ``x.ravel()`` and equal CNTK's. Immutable and hashable. `convkit.mapped` runs on it.

    Each option takes one value for all axes, or one for each. The attributes of the same names
    hold one for each.

    Parameters
    ----------
    input_shape, kernel_shape : tuple of int
        Of the same rank, without batch axes. On axis 0, the kernel's extent is one group's.
    map_count : int or tuple of int, default 1
        Kernels applied to each window. A single value is for axis 0 only. Window j of map m is
        output coordinate ``m * windows + j``.
    stride, dilation : int or tuple of int, default 1
        The distance between windows, and between taps.
    sharing : bool or tuple of bool, default True
        Whether the windows along an axis use the same weights.
    auto_pad : bool or tuple of bool, default False
        Pad by the "same_centered" rule, for ``ceil(n / stride)`` windows, and ignore
        `lower_pad` and `upper_pad`.
    lower_pad, upper_pad : int or tuple of int, default 0
        Cells added before and after an axis. Negative amounts crop.
    ceil_out_dim : bool, default False
        Keep a last window that hangs over the end, unless it starts past the input.
    groups : int, default 1
        A window on axis 0 holds this many kernel extents, and map m reads the one numbered
        ``m * groups // map_count``.

    Attributes
    ----------
    output_shape : tuple of int
        Windows times maps, on each axis.
    kernel_count : int
        Distinct kernels: the product of the maps on shared axes and the output's length on the
        others. They are numbered in C order, by the map or by that coordinate.

    Examples
    --------
    >>> import convkit as ck
    >>> g = ck.ConvolveGeometry(
    ...     (3, 224, 224), (3, 7, 7), map_count=64, stride=(3, 2, 2), auto_pad=(False, True, True)
    ... )
    >>> g.output_shape, g.kernel_count
    ((64, 112, 112), 64)
    >>> g.get_lower_pad(1), g.get_upper_pad(1)
    (3, 2)
    """

    input_shape: Shape
    kernel_shape: Shape
    map_count: Shape
    stride: Shape
    sharing: tuple[bool, ...]
    auto_pad: tuple[bool, ...]
    lower_pad: Shape
    upper_pad: Shape
    dilation: Shape
    ceil_out_dim: bool
    groups: int
    output_shape: Shape
    kernel_count: int
    _given: Options = field(compare=False)  # CNTK's string shows which options were single
    _resolved: MappedGeometry = field(compare=False)
    _specs: Cache = field(compare=False)  # `convkit.mapped` keeps its specs here

    def __init__(
        self,
        input_shape: Ints,
        kernel_shape: Ints,
        *,
        map_count: Ints = 1,
        stride: Ints = 1,
        sharing: Flags = True,
        auto_pad: Flags = False,
        lower_pad: Ints = 0,
        upper_pad: Ints = 0,
        dilation: Ints = 1,
        ceil_out_dim: bool = False,
        groups: int = 1,
    ) -> None:
        shape, kernel = mapped_args.shapes(input_shape, kernel_shape, "input_shape")
        window = (stride, sharing, auto_pad, lower_pad, upper_pad, dilation, ceil_out_dim)
        given = mapped_args.options(len(shape), map_count, *window, groups)
        options = given.spread(len(shape))
        axes = resolve_axes(shape, kernel, options)
        check_fit(axes)
        resolved = MappedGeometry(axes)
        vars(self).update(
            options._asdict(),
            input_shape=shape,
            kernel_shape=kernel,
            output_shape=resolved.output_shape,
            kernel_count=resolved.kernel_count,
            _given=given,
            _resolved=resolved,
            _specs=Cache(_MOST_SPECS),
        )

    @staticmethod
    def compute_output_shape(
        input_shape: Ints,
        kernel_shape: Ints,
        *,
        map_count: Ints = 1,
        stride: Ints = 1,
        sharing: Flags = True,
        auto_pad: Flags = False,
        lower_pad: Ints = 0,
        upper_pad: Ints = 0,
        dilation: Ints = 1,
        ceil_out_dim: bool = False,
        groups: int = 1,
        needs_dynamic_validation: bool = False,
        is_final_validation_pass: bool = False,
    ) -> Shape:
        """The `output_shape` of the geometry with these arguments.

        Under `needs_dynamic_validation`, and until `is_final_validation_pass`, the input's
        lengths may be stand-ins: an axis that the kernel does not fit gives 1, not an error.

        Examples
        --------
        >>> import convkit as ck
        >>> ck.ConvolveGeometry.compute_output_shape((3, 8), (3, 3), map_count=4, stride=2)
        (4, 3)
        """
        shape, kernel = mapped_args.shapes(input_shape, kernel_shape, "input_shape")
        window = (stride, sharing, auto_pad, lower_pad, upper_pad, dilation, ceil_out_dim)
        given = mapped_args.options(len(shape), map_count, *window, groups)
        axes = resolve_axes(shape, kernel, given.spread(len(shape)))
        if not _tolerates_misfit(needs_dynamic_validation, is_final_validation_pass):
            check_fit(axes)
        output = tuple(axis.length or 1 for axis in axes)
        basic.checked_size(output, "output_shape")
        return output

    @staticmethod
    def compute_input_shape(
        output_shape: Ints,
        kernel_shape: Ints,
        *,
        map_count: Ints = 1,
        stride: Ints = 1,
        sharing: Flags = True,
        auto_pad: Flags = False,
        lower_pad: Ints = 0,
        upper_pad: Ints = 0,
        dilation: Ints = 1,
        ceil_out_dim: bool = False,
        groups: int = 1,
        needs_dynamic_validation: bool = False,
        is_final_validation_pass: bool = False,
    ) -> Shape:
        """The input that gives `output_shape` with no cell to spare, as a deconvolution needs.

        With o windows, an axis has ``(o - 1) * stride + 1`` cells under `auto_pad`, and else
        ``(o - 1) * stride + span - lower_pad - upper_pad``. As in CNTK, `ceil_out_dim` and the
        validation flags change nothing.

        Examples
        --------
        >>> import convkit as ck
        >>> ck.ConvolveGeometry.compute_input_shape((4, 3), (3, 3), map_count=4, stride=2)
        (3, 7)
        """
        output, kernel = mapped_args.shapes(output_shape, kernel_shape, "output_shape")
        window = (stride, sharing, auto_pad, lower_pad, upper_pad, dilation, ceil_out_dim)
        given = mapped_args.options(len(output), map_count, *window, groups)
        _tolerates_misfit(needs_dynamic_validation, is_final_validation_pass)
        shape = input_lengths(output, kernel, given.spread(len(output)))
        basic.checked_size(shape, "input_shape")
        return shape

    @property
    def maps(self) -> ConvolveMaps:
        """The six index maps, built on first use: int32, or int64 where that is too narrow.

        Raises `MemoryError` at once if they cannot fit in memory.

        Examples
        --------
        >>> import convkit as ck
        >>> ck.ConvolveGeometry((5,), (3,), stride=2).maps.mp_row_col
        array([1, 3], dtype=int32)
        """
        return self._resolved.maps

    def _axis_number(self, axis: object) -> int:
        number, ndim = basic.integer(axis, "axis"), len(self.input_shape)
        if not -ndim <= number < ndim:
            raise AxisError(
                f"axis={number} is out of range for input_shape={self.input_shape}. "
                f"Use {-ndim} to {ndim - 1}."
            )
        return number

    def get_lower_pad(self, axis: int) -> int:
        """The cells of padding before `axis`. `auto_pad` may crop, and then this is negative."""
        return self._resolved.axes[self._axis_number(axis)].low

    def get_upper_pad(self, axis: int, try_symmetric: bool = False) -> int:
        """The cells of padding after `axis`.

        With `try_symmetric`, an automatic pad that is one less than the lower pad is raised to
        match it, for libraries that only pad evenly. No window reads the added cell.
        """
        number = self._axis_number(axis)
        low, high = self._resolved.axes[number].low, self._resolved.axes[number].high
        evened = basic.flag(try_symmetric, "try_symmetric") and self.auto_pad[number]
        return low if evened and low == high + 1 else high

    def get_extra_cells_count(self, axis: int) -> int:
        """The cells from the first window's start to the last one's end, less the input's."""
        resolved = self._resolved.axes[self._axis_number(axis)]
        return resolved.whole.reach - resolved.size

    def is_asymmetric_padding(self, use_mkl: bool = False) -> bool:
        """Whether the pads differ on some axis. `use_mkl` sets `try_symmetric`."""
        evened = basic.flag(use_mkl, "use_mkl")
        axes = range(len(self.input_shape))
        return any(self.get_lower_pad(i) != self.get_upper_pad(i, evened) for i in axes)

    def is_padding_over_channel_axis(self) -> bool:
        """Whether axis 0 has padding at either end."""
        return self.get_lower_pad(0) > 0 or self.get_upper_pad(0) > 0

    def to_cntk_string(self) -> str:
        """CNTK's own description, with the axes in its order: fastest first."""

        def shape(values: Shape) -> str:
            return " x ".join(map(str, reversed(values)))

        def flags(values: tuple[bool, ...]) -> str:
            return f"({', '.join(str(int(value)) for value in reversed(values))})"

        given = self._given
        return (
            f"Input: {shape(self.input_shape)}, Output: {shape(self.output_shape)}, "
            f"Kernel: {shape(self.kernel_shape)}, Map: {shape(given.map_count)}, "
            f"Stride: {shape(given.stride)}, Sharing: {flags(given.sharing)}, "
            f"AutoPad: {flags(given.auto_pad)}, LowerPad: {shape(given.lower_pad)}, "
            f"UpperPad: {shape(given.upper_pad)}"
        )

    def _keywords(self) -> dict[str, Any]:
        """The options as they were given, less those at their defaults."""
        defaults = ConvolveGeometry.__init__.__kwdefaults__ or {}
        given = {
            name: value[0] if isinstance(value, tuple) and len(value) == 1 else value
            for name, value in self._given._asdict().items()
        }
        return {name: value for name, value in given.items() if value != defaults[name]}

    def __repr__(self) -> str:
        options = "".join(f", {name}={value}" for name, value in self._keywords().items())
        return f"ConvolveGeometry({self.input_shape}, {self.kernel_shape}{options})"

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickles hold the public arguments only: no maps, and nothing that may change.
        build = functools.partial(type(self), **self._keywords())
        return build, (self.input_shape, self.kernel_shape)


ConvolveGeometry.__module__ = "convkit.geometry"
