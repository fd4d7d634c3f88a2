"""Checked descriptions of calls. A spec holds everything but the arrays.

Specs are cached by their arguments and compare by identity, so a backend can keep what it
derives from one in `plans`. Shapes are those of the arrays that a backend sees: any number of
batch axes (or none), always a channel axis, and the spatial axes.
"""

import math
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from convkit._args.activation import Activation, activated_dtype
from convkit._args.basic import Shape
from convkit._args.dtypes import DType, NDArray
from convkit._args.layout import Axes
from convkit._args.padding import Pads
from convkit._ext.core.cache import Cache
from convkit.geometry import Geometry
from convkit.geometry._maps import MappedGeometry

_MOST_PLANS = 32  # for one spec: inputs of ever new strides must not pile them up


@dataclass(frozen=True, eq=False, kw_only=True)
class Spec:
    shape: Shape  # of the backend's result
    final_shape: Shape  # of the caller's result: the same cells, in the same order
    dtype: DType  # of the result; `accumulator(dtype)` is the narrowest type to sum in
    plans: Cache = field(default_factory=lambda: Cache(_MOST_PLANS), init=False, repr=False)


_Spec = TypeVar("_Spec", bound=Spec)


def recast(spec: Spec, kind: type[_Spec], **changes: Any) -> _Spec:
    """A spec of `kind`, with `changes`, and otherwise the fields that `spec` has too."""
    names = (each.name for each in fields(kind) if each.init)
    return kind(**{name: getattr(spec, name) for name in names if hasattr(spec, name)} | changes)


@dataclass(frozen=True, eq=False, kw_only=True)
class PadSpec(Spec):
    pads: Pads  # for every axis of x; negative amounts crop first
    mode: str
    # 0-d (before, after) for every axis. In a corner the later axis wins, as in numpy.pad.
    fills: tuple[tuple[NDArray, NDArray], ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageSpec(Spec):
    """A call on an image: the input of a forward operation, or the result of its adjoint."""

    image_shape: Shape
    batch: Shape
    channels: int
    channels_last: bool

    def laid_out(self, spatial: Shape, channels: int | None = None) -> Shape:
        """A shape with this image's batch and layout, and by default its channels."""
        return Axes(self.batch, self.channels, (), self.channels_last, False).join(
            spatial, channels
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class WindowSpec(ImageSpec):
    geometry: Geometry  # always that of the forward operation


@dataclass(frozen=True, eq=False, kw_only=True)
class Im2colSpec(WindowSpec):
    order: str  # "CFO", "OCF" or "OFC"; `shape` is never flattened
    mode: str
    fill: NDArray  # 0-d, of `dtype`; also fills the overhang in every mode


@dataclass(frozen=True, eq=False, kw_only=True)
class Col2imSpec(WindowSpec):
    columns_shape: Shape  # never flattened
    order: str
    mode: str  # "constant" under `mean`, which discards the padding
    mean: bool
    fill: NDArray | None  # under `mean`, 0-d of `dtype`, for cells whose weights sum to zero
    accumulate: bool  # add the sum to `out`, which is then always given


@dataclass(frozen=True, eq=False, kw_only=True)
class ConvSpec(WindowSpec):
    """The forward convolution of `channels` into `filters`, whichever of its three arrays is
    the result. Weights are (filters, channels // groups, *kernel)."""

    filters: int
    groups: int
    mode: str
    fill: NDArray  # 0-d, of `accumulator(dtype)`; zero except in `conv` and `conv_grad_weight`
    flip: bool
    conjugate: bool  # the gradients conjugate w (for the input) or x (for the weights)
    algorithm: str  # "auto", "direct" or "winograd"; a backend without Winograd ignores it
    activation: Activation | None = None  # of `conv` and `conv_transpose`, after the bias and `add`

    def bare(self) -> "ConvSpec":
        """The call whose result is the sums that `add` and the activation start from."""
        found: ConvSpec | None = self.plans.get("bare")
        if found is None:
            dtype = activated_dtype(self.dtype)
            bare = recast(
                self, ConvSpec, dtype=dtype, fill=self.fill.astype(dtype), activation=None
            )
            return self.plans.put("bare", bare)
        return found


@dataclass(frozen=True, eq=False, kw_only=True)
class FilterSpec(WindowSpec):
    """One kernel, of the geometry's `kernel_size`, over an image of one channel, channels first.

    A separable one comes as an operand for each spatial axis: (terms, taps), or None for a single
    tap of 1. Each term is the outer product of its rows, and the terms' results are added.
    """

    modes: tuple[str, ...]  # for each spatial axis
    # 0-d, of the narrowest type to sum in. Under `saturate` it is int64 or uint64 if the sums are
    # whole, which must then be exact and may not wrap, and otherwise float64.
    fill: NDArray
    flip: bool
    algorithm: str  # "auto", "direct", "separable" or "fft"; a backend may always sum directly
    saturate: bool  # round to even and clip to `dtype`, an integer type; NaN gives 0
    sparse: bool  # a zero weight is outside the window; never with separable operands
    norm: bool  # the terms' results are joined as the root of the sum of their squares

    def as_conv(self) -> ConvSpec | None:
        """The same call with weights of (1, 1, *kernel), if `conv` has all its options."""
        if self.saturate or self.sparse or len(set(self.modes)) > 1:
            return None
        return self.plans.get(ConvSpec) or self.plans.put(
            ConvSpec,
            recast(
                self,
                ConvSpec,
                filters=1,
                groups=1,
                mode=self.modes[0],
                conjugate=False,
                algorithm="auto" if self.algorithm == "auto" else "direct",
            ),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class PoolSpec(WindowSpec):
    """The overhang of `ceil_mode` is never a cell of a window."""

    # It has none of the options from `modes` to `saturate`, and the pool's usual result type.
    plain: bool = True
    modes: tuple[str, ...] | None = None  # for each spatial axis; under None padding is no cell
    # 0-d, unless `plain`. Cells are converted to its type, and then compared or summed in it.
    fill: NDArray | None = None
    footprint: NDArray | None = None  # bool, of the kernel's size; None if all are true
    heights: NDArray | None = None  # of `fill`'s type: max_pool and min_pool add them to the taps
    skip_nan: bool = False
    saturate: bool = False  # round to even and clip to `dtype`, an integer type; NaN gives 0
    q: float = 0.5  # quantile_pool, which is never `plain`
    ddof: float = 0  # var_pool, the same
    indices: bool = False  # max_pool and min_pool, if `plain`
    count_include_pad: bool = False  # avg_pool and its gradient; False under `modes`
    divisor: float | None = None  # the same; nonzero
    p: float = 2.0  # lp_pool; finite and positive


@dataclass(frozen=True, eq=False, kw_only=True)
class AdaptiveSpec(ImageSpec):
    """Bin j of m, on an axis of n >= 1 cells, is floor(j n / m) up to ceil((j + 1) n / m)."""

    spatial_shape: Shape
    output_size: Shape
    indices: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class UnpoolSpec(ImageSpec):
    spatial_shape: Shape  # of the result
    pooled_shape: Shape  # of y and indices, with batch and channels

    def index_error(self, lowest: int, highest: int) -> ValueError:
        """The error for indices that range from `lowest` to `highest`, beyond the plane."""
        cells = math.prod(self.spatial_shape)
        return ValueError(
            f"indices holds {lowest if lowest < -1 else highest}, but a plane of shape "
            f"{self.spatial_shape} has positions 0 to {cells - 1} (and -1 for none). "
            "Pass the input_shape that was pooled."
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class MappedSpec(Spec):
    """A call of `convkit.mapped`. x is (*batch, *geometry.input_shape), y is
    (*batch, *geometry.output_shape) and w is (geometry.kernel_count, *geometry.kernel_shape)."""

    geometry: MappedGeometry  # use its `maps`, or its `axes`, which need none built
    batch: Shape
    conjugate: bool = False  # the gradients conjugate w (for the input) or x (for the weights)
    count_include_pad: bool = False  # mapped_avg_pool and its gradient
