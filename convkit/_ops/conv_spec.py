"""The spec that the convolutions and their adjoints share."""

from typing import Any

from convkit._args import activation as activations
from convkit._args import basic, dtypes
from convkit._args import conv as conv_args
from convkit._args.basic import Shape
from convkit._args.dtypes import DType
from convkit._args.layout import Axes
from convkit._backends.specs import ConvSpec
from convkit._ops.window import image_fields
from convkit.geometry import Geometry


def conv_spec(
    shape: Shape,
    dtype: DType,
    axes: Axes,
    geometry: Geometry,
    filters: int,
    *,
    final: Shape | None = None,
    groups: int = 1,
    algorithm: Any = "auto",
    mode: str = "constant",
    fill: Any = 0,
    flip: Any = False,
    conjugate: bool = False,
    activation: Any = None,
) -> ConvSpec:
    """Describe a call whose result has `shape` and `dtype`, on the image that `axes` describes."""
    return ConvSpec(
        shape=shape,
        final_shape=shape if final is None else final,
        dtype=dtype,
        geometry=geometry,
        filters=filters,
        groups=groups,
        mode=mode,
        fill=dtypes.fill_cell(fill, dtypes.accumulator(dtype)),
        flip=basic.flag(flip, "flip"),
        conjugate=conjugate and dtype.kind == "c",
        algorithm=conv_args.algorithm(algorithm, geometry.kernel_size, geometry.stride, dtype),
        activation=activations.resolve(activation, dtype),
        **image_fields(axes),
    )
