"""Checks on the weights, groups and algorithm of a convolution."""

from typing import Any

from convkit._args import basic
from convkit._args.basic import Shape
from convkit._args.dtypes import DType

WINOGRAD_AXES = 3
WINOGRAD_TAPS = 5


def kernel_of(weights: Shape) -> Shape:
    """The kernel's shape, from that of the weights."""
    if len(weights) < 3:
        raise ValueError(
            f"w has shape {weights}, but must be (O, I / groups, *kernel). "
            "To filter with a bare kernel, use correlate or convolve."
        )
    basic.spatial_rank(len(weights) - 2, f"w of shape {weights}")
    return basic.integers(weights[2:], "The kernel's length", 1)


def group_count(groups: Any, **channels: int) -> int:
    """`groups`, which must divide every count in `channels`."""
    count = basic.integer(groups, "groups", 1)
    for name, number in channels.items():
        if number % count:
            raise ValueError(
                f"groups={count} does not divide the {number} channels on {name}'s channel axis. "
                "Choose a divisor."
            )
    return count


def check_channels(name: str, channels: int, expected: int, weights: Shape, groups: int) -> None:
    """Refuse an array whose channel count is not the one that the weights take."""
    if channels != expected:
        raise ValueError(
            f"{name} has {channels} channels, but w of shape {weights} with groups={groups} takes "
            f"{expected}. Check layout, groups and the first two axes of w."
        )


def check_bias(bias: Shape | None, *allowed: Shape) -> None:
    if bias is not None and bias not in allowed:
        shapes = " or ".join(map(str, allowed))
        raise ValueError(f"bias has shape {bias}, but must be {shapes}: one per output channel.")


def winograd_obstacle(kernel: Shape, stride: Shape, dtype: DType) -> str | None:
    """Why Winograd's transforms cannot serve a convolution, or None if they can."""
    if dtype.kind not in "fc":
        return f"it rounds, and the result is {dtype}"
    if max(stride) > 1:
        return f"it needs stride 1, and stride={stride}"
    if not 1 <= sum(k > 1 for k in kernel) <= WINOGRAD_AXES or max(kernel) > WINOGRAD_TAPS:
        return (
            f"it needs 2 to {WINOGRAD_TAPS} taps on 1 to {WINOGRAD_AXES} axes and one tap on the "
            f"rest, and the kernel is {kernel}"
        )
    return None


def separate_kernels(kernels: Any) -> tuple[Any, ...]:
    """The `kernels` of `correlate_separable`, one for each axis."""
    if not basic.is_sequence(kernels):
        raise TypeError(f"kernels must be a list with a kernel for each axis, but got {kernels!r}.")
    count = len(kernels) if hasattr(kernels, "__len__") else kernels.shape[0]
    basic.spatial_rank(count, f"kernels, of length {count},")
    lines = tuple(kernels[axis] for axis in range(count))
    if any(line is None for line in lines):
        raise TypeError("kernels holds None. Give [1] for an axis that stays, or name the axes.")
    return lines


def filter_algorithm(value: Any) -> str:
    """The `algorithm` of `correlate` and its kin."""
    return basic.choice(value, "algorithm", ("auto", "direct", "separable", "fft"))


def algorithm(value: Any, kernel: Shape, stride: Shape, dtype: DType) -> str:
    """One of "auto", "direct" and "winograd", the last only where it applies."""
    name = basic.choice(value, "algorithm", ("auto", "direct", "winograd"))
    obstacle = winograd_obstacle(kernel, stride, dtype) if name == "winograd" else None
    if obstacle:
        raise ValueError(f"algorithm='winograd' cannot apply: {obstacle}. Use 'auto' or 'direct'.")
    return name
