"""The geometry of a transposed convolution."""

from collections.abc import Callable
from typing import Any

from convkit._args import basic
from convkit._args import padding as padding_args
from convkit._args.basic import Shape
from convkit.geometry._geometry import Geometry
from convkit.geometry._rules import named_pads, span_of, window_count


def _least(reaches: Callable[[int], bool]) -> int:
    """The least length for which a monotone condition holds."""
    low, high = 0, 2 * basic.MAX_SIZE
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if reaches(middle) else (middle + 1, high)
    return low


def _length(
    index: int,
    n: int,
    span: int,
    s: int,
    pads: str | tuple[int, int],
    extra: int,
    wanted: int | None,
) -> tuple[int, tuple[int, int]]:
    """The result's length on one axis, and the forward pads."""

    def pads_at(length: int) -> tuple[int, int]:
        return named_pads(pads, length, span, s) if isinstance(pads, str) else pads

    def forward(length: int) -> int:
        return window_count(length, span, s, *pads_at(length))

    if wanted is not None:
        if forward(wanted) != n:
            first = max(1, _least(lambda length: forward(length) >= n))
            last = _least(lambda length: forward(length) > n) - 1
            works = f"Lengths {first} to {last} work." if first < last else f"Only {first} works."
            raise ValueError(
                f"output_shape has {wanted} on spatial axis {index}, which the forward convolution "
                f"maps to {forward(wanted)}, not to x's {n}. "
                + (works if first <= last else "No length works with this padding; use less.")
            )
        return wanted, pads_at(wanted)
    if isinstance(pads, str) and pads not in ("valid", "full"):
        if extra:
            raise ValueError(
                f"padding={pads!r} fixes the length, so output_padding={extra} on spatial axis "
                f"{index} is refused. Pass output_shape instead."
            )
        length = (n - 1) * s + span if pads == "cover" else n * s
        return length, pads_at(length)
    low, high = pads_at(0)
    length = (n - 1) * s + span - low - high + extra
    if length < 1:
        raise ValueError(
            f"padding={(low, high)} leaves spatial axis {index} of the result with {length} cells. "
            f"Use at least {1 - length} less padding."
        )
    # The extra cells come out of the high pad, so that exactly n windows fit.
    return length, (low, high - extra)


def output_options(
    strides: Shape, dilations: Shape, output_padding: Any, output_shape: Any
) -> tuple[Shape, Shape | None]:
    """`output_padding` and `output_shape` for each axis, checked as far as no input is needed."""
    ndim = len(strides)
    extras = basic.per_axis(output_padding, ndim, "output_padding", 0)
    wanted = None if output_shape is None else basic.per_axis(output_shape, ndim, "output_shape")
    if wanted and any(extras):
        raise ValueError(
            f"output_shape={wanted} fixes the lengths, so output_padding={extras} is refused. "
            "Pass one of the two."
        )
    for i, (s, d, extra) in enumerate(zip(strides, dilations, extras)):
        if extra >= max(s, d):
            raise ValueError(
                f"output_padding={extra} on spatial axis {i} must be below the larger of "
                f"stride={s} and dilation={d}."
            )
    return extras, wanted


def transposed_geometry(
    windows: Shape,
    kernel: Shape,
    stride: Any,
    padding: Any,
    dilation: Any,
    output_padding: Any,
    output_shape: Any,
) -> Geometry:
    """The geometry of the forward convolution that has `windows` as its output."""
    ndim = len(kernel)
    basic.integers(windows, "The spatial length of x", 1)
    strides = basic.per_axis(stride, ndim, "stride")
    dilations = basic.per_axis(dilation, ndim, "dilation")
    pads = padding_args.padding(padding, ndim)
    extras, wanted = output_options(strides, dilations, output_padding, output_shape)
    resolved = []
    for i, (n, k, s, d, extra) in enumerate(zip(windows, kernel, strides, dilations, extras)):
        pair = pads if isinstance(pads, str) else pads[i]
        length, pair = _length(i, n, span_of(k, d), s, pair, extra, wanted[i] if wanted else None)
        if length > basic.MAX_SIZE:
            raise ValueError(
                f"stride={s}, dilation={d} and padding={pair} give spatial axis {i} of the result "
                f"{length} cells, which overflows 64 bits. Use smaller values."
            )
        resolved.append((length, pair))
    lengths, forward_pads = zip(*resolved)
    return Geometry(lengths, kernel, stride=strides, padding=forward_pads, dilation=dilations)
