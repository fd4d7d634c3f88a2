"""The arguments of `ConvolveGeometry`, and the operands of the functions that run on one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from convkit._args import basic
from convkit._args.basic import Shape

Flags: TypeAlias = bool | np.bool_ | Sequence[bool] | np.ndarray[Any, Any]
_Value = TypeVar("_Value")

MAX_AXES = basic.MAX_SPATIAL_AXES + 1  # and the channel


class Options(NamedTuple):
    """Checked options. Each tuple has the length it was given with: one, or the rank."""

    map_count: Shape
    stride: Shape
    sharing: tuple[bool, ...]
    auto_pad: tuple[bool, ...]
    lower_pad: Shape
    upper_pad: Shape
    dilation: Shape
    ceil_out_dim: bool
    groups: int

    def spread(self, ndim: int) -> "Options":
        """The same options with an entry for every axis. A lone map count is for axis 0."""
        fields: list[Any] = [v * (ndim // len(v)) if isinstance(v, tuple) else v for v in self]
        maps = self.map_count + (1,) * (ndim - len(self.map_count))
        return Options(*fields)._replace(map_count=maps)


def shapes(shape: Any, kernel_shape: Any, name: str) -> tuple[Shape, Shape]:
    """An input or output shape called `name`, and a kernel shape of the same rank."""
    sizes, kernel = basic.integers(shape, name, 1), basic.integers(kernel_shape, "kernel_shape", 1)
    if len(sizes) != len(kernel):
        raise ValueError(
            f"{name}={sizes} has rank {len(sizes)}, but kernel_shape={kernel} has rank "
            f"{len(kernel)}. Give the kernel an extent on every axis, the channel included."
        )
    if not 1 <= len(sizes) <= MAX_AXES:
        raise ValueError(
            f"{name}={sizes} has rank {len(sizes)}, but 1 to {MAX_AXES} are supported."
        )
    basic.checked_size(sizes, name)
    basic.checked_size(kernel, "kernel_shape")
    return sizes, kernel


def _flags(value: Any, name: str) -> tuple[bool, ...]:
    return tuple(basic.flag(v, name) for v in (value if basic.is_sequence(value) else (value,)))


def _counts(value: Any, name: str) -> Shape:
    return basic.integers(value, name, 1)


def options(ndim: int, *given: Any) -> Options:
    """Check the fields of `Options`, given in order."""

    def listed(parse: Callable[[Any, str], tuple[_Value, ...]], name: str) -> tuple[_Value, ...]:
        values = parse(named[name], name)
        if len(values) not in (1, ndim):
            raise ValueError(
                f"{name}={values} has {len(values)} entries, but the shapes have rank {ndim}. "
                "Give one value, or one for each axis."
            )
        return values

    named = dict(zip(Options._fields, given, strict=True))
    return Options(
        listed(_counts, "map_count"),
        listed(_counts, "stride"),
        listed(_flags, "sharing"),
        listed(_flags, "auto_pad"),
        listed(basic.integers, "lower_pad"),
        listed(basic.integers, "upper_pad"),
        listed(_counts, "dilation"),
        basic.flag(named["ceil_out_dim"], "ceil_out_dim"),
        basic.integer(named["groups"], "groups", 1),
    )


def not_a_geometry(g: object) -> TypeError:
    """The error for a `g` of the wrong type."""
    return TypeError(f"g must be a ConvolveGeometry, but got {type(g).__name__}.")


def batch_of(name: str, shape: Shape, item: Shape, attribute: str) -> Shape:
    """The axes of an operand that come before `item`, which is `g`'s `attribute`."""
    if shape[-len(item) :] != item:
        raise ValueError(
            f"{name} has shape {shape}, which does not end in g.{attribute}={item}. "
            f"Pass an array of shape (*batch, *g.{attribute})."
        )
    return shape[: -len(item)]


def common_batch(dy_shape: Shape, x_shape: Shape, output: Shape, input_shape: Shape) -> Shape:
    """The batch axes of `dy` and `x`, which must agree."""
    batch = batch_of("x", x_shape, input_shape, "input_shape")
    if batch_of("dy", dy_shape, output, "output_shape") != batch:
        raise ValueError(
            f"dy has shape {dy_shape}, but x of shape {x_shape} gives {batch + output}. "
            "Pass the arrays of one forward call."
        )
    return batch


def check_weights(shape: Shape, kernel_count: int, kernel_shape: Shape) -> None:
    """Refuse weights that are not one kernel for each kernel number."""
    if shape != (kernel_count, *kernel_shape):
        raise ValueError(
            f"w has shape {shape}, but must be (g.kernel_count, *g.kernel_shape), which is "
            f"{(kernel_count, *kernel_shape)}. Reshape it."
        )
