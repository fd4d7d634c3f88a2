"""MIGraphX's padding functions. Pads are all the begins, then all the ends."""

from typing import Any

from convkit._args import basic
from convkit._args.basic import Ints, Shape
from convkit.geometry._rules import named_pads, span_of, window_count


def _checked_span(n: int, kernel: int, dilation: int, padding: int = 0) -> int:
    span = span_of(kernel, dilation)
    if max(span, n + padding) > basic.MAX_SIZE:
        raise ValueError(
            f"An axis of {n + padding} cells, with a kernel of {kernel} and dilation={dilation}, "
            "overflows 64 bits. Use smaller values."
        )
    return span


def _same_pads(n: int, kernel: int, stride: int, dilation: int, upper: object) -> tuple[int, int]:
    name = "same_upper" if basic.flag(upper, "same_upper") else "same_lower"
    return named_pads(name, n, _checked_span(n, kernel, dilation), stride)


def _parse(
    input_shape: Any, weight_shape: Any, strides: Any, dilations: Any
) -> tuple[Shape, list[tuple[int, int, int, int]]]:
    """The output's (N, O), and each spatial axis's size, kernel, stride and dilation."""
    shape = basic.integers(input_shape, "input_shape", 0)
    weights = basic.integers(weight_shape, "weight_shape", 0)
    if len(shape) < 3 or len(weights) != len(shape):
        raise ValueError(
            f"input_shape={shape} has rank {len(shape)} and weight_shape={weights} has rank "
            f"{len(weights)}. Give (N, C, *spatial) and (O, I, *kernel), of one rank from 3 up."
        )
    if 0 in weights[2:]:
        raise ValueError(
            f"weight_shape={weights} has no taps on axis {weights.index(0, 2)}. Give at least 1."
        )
    ndim = len(shape) - 2
    steps = basic.per_axis(strides, ndim, "strides"), basic.per_axis(dilations, ndim, "dilations")
    return (shape[0], weights[0]), list(zip(shape[2:], weights[2:], *steps))


def calculate_padding(
    input_dim: int, stride: int, dilation: int, weight_dim: int, same_upper: bool = True
) -> tuple[int, int]:
    """The ``(low, high)`` pads that give one axis ``ceil(input_dim / stride)`` windows.

    `same_upper` puts an odd cell at the high end; otherwise it goes at the low end.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.geometry.calculate_padding(224, 2, 1, 7)
    (2, 3)
    """
    return _same_pads(
        basic.integer(input_dim, "input_dim", 0),
        basic.integer(weight_dim, "weight_dim", 1),
        basic.integer(stride, "stride", 1),
        basic.integer(dilation, "dilation", 1),
        same_upper,
    )


def calc_dyn_auto_pad(
    input_shape: Ints, weight_shape: Ints, strides: Ints, dilations: Ints, same_upper: bool = True
) -> Shape:
    """`calculate_padding` on every spatial axis: all the begins, then all the ends.

    Parameters
    ----------
    input_shape, weight_shape : tuple of int
        ``(N, C, *spatial)`` and ``(O, I, *kernel)``.
    strides, dilations : int or tuple of int
        For the spatial axes.
    same_upper : bool, default True

    Examples
    --------
    >>> import convkit as ck
    >>> ck.geometry.calc_dyn_auto_pad((1, 3, 224, 9), (64, 3, 7, 3), (2, 1), (1, 1))
    (2, 1, 3, 1)
    """
    _, axes = _parse(input_shape, weight_shape, strides, dilations)
    begins, ends = zip(*(_same_pads(*axis, same_upper) for axis in axes))
    return begins + ends


def compute_padded_shape(
    input_shape: Ints, weight_shape: Ints, pads: Ints, strides: Ints, dilations: Ints
) -> Shape:
    """The shape ``(N, O, *windows)`` of a convolution's result.

    `pads` holds all the begins, then all the ends. The other arguments are those of
    `calc_dyn_auto_pad`. A kernel that does not fit raises `ValueError`.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.geometry.compute_padded_shape((1, 3, 224, 9), (64, 3, 7, 3), (2, 1, 3, 1), (2, 1), 1)
    (1, 64, 112, 9)
    """
    shape, axes = _parse(input_shape, weight_shape, strides, dilations)
    amounts = basic.integers(pads, "pads")
    if len(amounts) != 2 * len(axes):
        raise ValueError(
            f"pads={amounts} has {len(amounts)} entries, but {len(axes)} spatial axes need "
            f"{2 * len(axes)}. Give all the begins, then all the ends."
        )
    for i, ((n, k, s, d), low, high) in enumerate(zip(axes, amounts, amounts[len(axes) :])):
        span, padded = _checked_span(n, k, d, low + high), n + low + high
        if span > padded:
            raise ValueError(
                f"The kernel does not fit spatial axis {i}: weight_shape[{i + 2}]={k} with "
                f"dilation={d} spans {span} cells, but the input has only {padded} after pads "
                f"{(low, high)}. Add at least {span - padded} more padding, or shrink the kernel."
            )
        shape += (window_count(n, span, s, low, high),)
    basic.checked_size(shape, "the output")
    return shape
