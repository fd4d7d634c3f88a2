"""torch's own convolutions, and the calls that a layer leaves to them."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from convkit._args.basic import Shape

_PLAIN = (Tensor, torch.nn.Parameter)
_CONV = (functional.conv1d, functional.conv2d, functional.conv3d)
_TRANSPOSE = (functional.conv_transpose1d, functional.conv_transpose2d, functional.conv_transpose3d)
_is_exporting = getattr(torch.compiler, "is_exporting", lambda: False)  # new in torch 2.7


def serves(x: Tensor, weight: Tensor) -> bool:
    """Whether torch has this convolution, and the compiled CPU kernels cannot take it."""
    return len(weight.shape) <= 5 and (
        not x.is_cpu
        or x.is_mkldnn
        or type(x) not in _PLAIN
        or type(weight) not in _PLAIN
        or _is_exporting()
        or torch.jit.is_tracing()
    )


def padding_widths(padding: str | Shape, kernel: Shape, dilation: Shape) -> list[int]:
    """`padding` as `functional.pad` takes it: low and high, from the last axis to the first."""
    if isinstance(padding, str):
        totals = [(k - 1) * d if padding == "same" else 0 for k, d in zip(kernel, dilation)]
    else:
        totals = [2 * amount for amount in padding]
    return [width for total in totals[::-1] for width in (total // 2, total - total // 2)]


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *,
    padding: Any,
    padding_mode: str,
    **window: Any,
) -> Tensor:
    if padding_mode != "zeros":
        widths = padding_widths(padding, weight.shape[2:], window["dilation"])
        x, padding = functional.pad(x, widths, padding_mode), 0
    return _CONV[len(weight.shape) - 3](x, weight, bias, padding=padding, **window)


def conv_transpose(x: Tensor, weight: Tensor, bias: Tensor | None, **window: Any) -> Tensor:
    return _TRANSPOSE[len(weight.shape) - 3](x, weight, bias, **window)
