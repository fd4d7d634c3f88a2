"""The layers' forward passes, as functions of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

import convkit as ck
from convkit._args.basic import Shape
from convkit.nn import _native
from convkit.nn._memory_format import channels_second, is_channels_last
from convkit.nn._operands import in_one_type, is_batched


def _run(
    ours: Callable[..., Tensor],
    theirs: Callable[..., Tensor],
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    options: dict[str, Any],
) -> Tensor:
    if _native.serves(x, weight):
        return theirs(x, weight, bias, **options)
    if not is_batched(x, weight):
        return _run(ours, theirs, x.unsqueeze(0), weight, bias, options).squeeze(0)
    x, weight, bias = in_one_type(x, weight, bias)
    if is_channels_last(x) or is_channels_last(weight):
        y = ours(x.movedim(1, -1), weight, bias, layout="channels_last", **options)
        return channels_second(y)
    return ours(x, weight, bias, **options)


def _output_padding(x: Tensor, weight: Tensor, size: Sequence[int], window: Any) -> Shape:
    """The `output_padding` that gives the result this `size`."""
    ndim = weight.ndim - 2
    whole = ndim + 1 + is_batched(x, weight)
    if len(size) not in (ndim, whole):
        raise ValueError(
            f"output_size={tuple(size)} has {len(size)} entries. Give the {ndim} spatial lengths, "
            f"or all {whole} of the result's."
        )
    extras = []
    for axis in range(-ndim, 0):
        stride, padding = window["stride"][axis], window["padding"][axis]
        span = (weight.shape[axis] - 1) * window["dilation"][axis] + 1
        least = (x.shape[axis] - 1) * stride + span - 2 * padding
        if not least <= size[axis] < least + stride:
            raise ValueError(
                f"output_size has {size[axis]} on spatial axis {ndim + axis}, but an input of "
                f"{x.shape[axis]} cells gives {least} to {least + stride - 1}."
            )
        extras.append(size[axis] - least)
    return tuple(extras)


def conv(x: Tensor, weight: Tensor, bias: Tensor | None, **options: Any) -> Tensor:
    return _run(ck.conv, _native.conv, x, weight, bias, options)


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    output_size: Sequence[int] | None,
    **options: Any,
) -> Tensor:
    if output_size is not None:
        options["output_padding"] = _output_padding(x, weight, output_size, options)
    return _run(ck.conv_transpose, _native.conv_transpose, x, weight, bias, options)
