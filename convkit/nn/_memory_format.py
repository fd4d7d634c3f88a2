"""torch's `channels_last` memory format: how to tell it, and how to give it back."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import convkit as ck


def is_channels_last(tensor: Tensor) -> bool:
    """Whether torch takes `tensor` for `channels_last` or `channels_last_3d`.

    Its axes nest in that order, with or without gaps, so a crop counts. Where axes of length 1
    leave the order open, the strides that they were given decide.
    """
    steps = tensor.stride()
    if len(steps) not in (4, 5) or not 0 < steps[1] <= steps[-1]:
        return False
    sizes = tensor.shape
    extent = steps[1] * sizes[1]
    for axis in range(len(steps) - 1, 1, -1):
        if steps[axis] < extent:
            return False
        extent = steps[axis] * sizes[axis]
    return steps[1] < extent <= steps[0]


class _ChannelsSecond(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, y: Tensor) -> Tensor:
        return y.movedim(-1, 1).detach()

    @staticmethod
    def backward(context: Any, dy: Tensor) -> Tensor:
        return dy.permute(0, *range(2, dy.ndim), 1)


def channels_second(y: Tensor) -> Tensor:
    """A new, channels-last result with torch's order of axes, in the same memory.

    To autograd it is no view, if that can be helped. A view that is changed in place, as by a ReLU,
    loses its hooks, and copies its gradient.
    """
    if torch.compiler.is_compiling() or ck.backend_of(y) != "cpu":
        return y.movedim(-1, 1)
    return _ChannelsSecond.apply(y)
