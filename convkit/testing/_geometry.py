"""Turn choices and pins into the geometry of a case."""

from collections.abc import Mapping
from typing import Any

from convkit import Geometry
from convkit._backends.operations import Cases
from convkit._backends.specs import PoolSpec, UnpoolSpec
from convkit.geometry._rules import named_pads, span_of
from convkit.testing._choices import Choices
from convkit.testing._request import ANY_PADDING, Request

_LENGTHS = range(1, 100_000)
_SIDES = ("low", "high")
_PADS = tuple(range(200))
_ANY_PADS = (0, 1, -1, 2, -2, *_PADS[3:])


def scales_length(padding: Any) -> bool:
    """Whether this padding makes a transposed convolution's result `stride` times as long."""
    return isinstance(padding, str) and padding not in ("valid", "full", "cover")


def _axis(
    request: Request, pins: Mapping[str, Any], choices: Choices, axis: int, unpadded: bool
) -> tuple[int, int, int, tuple[int, int], int]:
    """The length, kernel size, stride, pads and dilation of one axis."""
    cases, free_pads = request.operation.cases, ANY_PADDING in request.options

    def size(name: str) -> int:
        if cases in (Cases.PAD, Cases.BINS):
            return 1
        if name in pins:
            return pins[name][axis] if pins[name] else size("kernel_size")  # a pool's stride
        return choices.pick(name, _LENGTHS, axis)

    kernel, stride, dilation = map(size, ("kernel_size", "stride", "dilation"))
    span, pads = span_of(kernel, dilation), pins.get("padding")
    # Libraries disagree about a pool's window with no input cell. The limits below leave none.
    filled = issubclass(request.operation.spec, PoolSpec | UnpoolSpec) and not free_pads
    scaled = cases is Cases.TRANSPOSED_CONVOLUTION and scales_length(pads)
    if isinstance(pads, str):
        low, high = named_pads(pads, span if pads == "cover" else span * stride, span, stride)
        if scaled:  # Where the stride exceeds the span, only a negative pad says as much.
            high = span - stride - low
    elif pads:
        low, high = pads[axis]
    elif unpadded or cases is Cases.BINS:
        low = high = 0
    else:
        sides = [choices.pick(side, _ANY_PADS if free_pads else _PADS, axis) for side in _SIDES]
        low, high = (min(amount, span - 1) if filled else amount for amount in sides)

    if filled and max(low, high) >= span and "kernel_size" not in pins:
        raise ValueError("The padding leaves a window no cell. Add any_padding to options.")
    least = dilation if filled else 1
    if isinstance(pins.get("output_shape"), tuple):
        length = pins["output_shape"][axis]
    elif "spatial_shape" in pins:
        length = pins["spatial_shape"][axis]
        if cases is Cases.TRANSPOSED_CONVOLUTION:
            length = (length - 1) * stride + span - low - high
    else:
        length = max(least, span - low - high) + choices.pick("slack", range(len(_LENGTHS)), axis)
        length -= length % stride * scaled
    if length < 1 or (length < least and "dilation" not in pins):
        raise ValueError(f"Spatial axis {axis} is too short for the window.")
    return length, kernel, stride, (low, high), dilation


def geometry(
    request: Request, rank: int, choices: Choices, ceil_mode: bool, unpadded: bool
) -> Geometry:
    """That of the forward operation. With `unpadded`, only a pin can give it pads."""
    pins = request.pins[rank]
    axes = (_axis(request, pins, choices, axis, unpadded) for axis in range(rank))
    lengths, kernel, stride, pads, dilation = zip(*axes)
    transposed = request.operation.cases is Cases.TRANSPOSED_CONVOLUTION
    named = isinstance(pins.get("padding"), str) and not transposed
    g = Geometry(
        lengths,
        kernel,
        stride=stride,
        padding=pins["padding"] if named else pads,
        dilation=dilation,
        ceil_mode=ceil_mode,
    )
    if transposed and g.output_shape != pins.get("spatial_shape", g.output_shape):
        raise ValueError(f"spatial_shape does not give output_shape={g.spatial_shape}.")
    return g
