"""The training steps that the race and asv share. Importing this loads neither framework."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

CLASSES = 4


class Step(NamedTuple):
    """One side's model, with its batch and its optimiser."""

    # Forward, loss, backward and update.
    run: Callable
    # NumPy arrays: the loss, then its gradients. It updates no parameter.
    gradients: Callable


@dataclass(frozen=True)
class StepRow:
    name: str
    model: str
    x: tuple  # channels first
    channels_last: bool = False
    compiled: bool = False

    @property
    def peers(self):
        """The framework's own ways to take the step."""
        return ("jax NHWC", "jax NCHW") if self.model == "jax" else ("torch",)

    def step(self, side):
        """A new `Step` for "convkit" or one of `peers`. All start from the same numbers."""
        from . import jax_steps, torch_steps

        return (jax_steps if self.model == "jax" else torch_steps).step(self, side)

    def shrunken(self):
        return replace(self, x=(2, self.x[1], *(8 for _ in self.x[2:])))


UNET = StepRow("step-unet", "unet", (2, 1, 48, 48, 48))
_TORCH = (
    UNET,
    StepRow("step-resnet", "resnet", (16, 64, 56, 56)),
    StepRow("step-depthwise", "depthwise", (16, 128, 56, 56)),
)
PLAIN = (*_TORCH, StepRow("step-jax", "jax", (32, 3, 32, 32)))
CHANNELS_LAST = tuple(replace(row, name=f"{row.name}-last", channels_last=True) for row in _TORCH)
_POINTWISE = StepRow("step-inverted", "inverted", (16, 64, 14, 14))
# Mostly 1x1 layers, where every library does the same multiplications. They are in no mean.
POINTWISE = (_POINTWISE, replace(_POINTWISE, name="step-inverted-last", channels_last=True))
COMPILED = tuple(replace(row, name=f"{row.name}-compiled", compiled=True) for row in _TORCH)
