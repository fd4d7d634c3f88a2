"""What torch's layers do with their tensors before they convolve. Dynamo traces all of it."""

from __future__ import annotations

import torch
from torch import Tensor


def is_batched(x: Tensor, weight: Tensor) -> bool:
    """Whether `x` has a batch axis. Any rank but the two that fit `weight` is refused."""
    missing = weight.ndim - x.ndim
    if missing != 0 and missing != 1:
        raise ValueError(
            f"The input has shape {tuple(x.shape)}, but the layer has {weight.ndim - 2} spatial "
            f"axes. Give it {weight.ndim} axes, (batch, channels, *spatial), or {weight.ndim - 1} "
            "without the batch."
        )
    return missing == 0


def _lowered(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    exempt = not tensor.is_floating_point() or tensor.dtype == torch.float64
    return tensor if exempt else tensor.to(dtype)


def in_one_type(
    x: Tensor, weight: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The operands as autocast leaves them. An input of another type is refused, not promoted."""
    device = "cpu" if x.is_cpu else x.device.type
    if device != "meta" and torch.is_autocast_enabled(device):
        dtype = torch.get_autocast_dtype(device)
        x, weight = _lowered(x, dtype), _lowered(weight, dtype)
        bias = None if bias is None else _lowered(bias, dtype)
    if x.dtype != weight.dtype:
        raise TypeError(
            f"The input is {x.dtype}, but the layer's weight is {weight.dtype}. "
            "Convert one of them with .to()."
        )
    return x, weight, bias
