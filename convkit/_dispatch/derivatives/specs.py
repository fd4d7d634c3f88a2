"""The specs of a call's adjoints, tangents and batches. Sizes may be symbolic."""

import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from convkit._args.basic import Shape
from convkit._args.dtypes import DType, NDArray, accumulator
from convkit._args.layout import in_column_order
from convkit._args.padding import Pads
from convkit._backends.operations import Adjoint
from convkit._backends.specs import (
    AdaptiveSpec,
    Col2imSpec,
    ConvSpec,
    FilterSpec,
    Im2colSpec,
    PadSpec,
    PoolSpec,
    Spec,
    WindowSpec,
    recast,
)
from convkit.geometry import Geometry
from convkit.geometry._axis import Axis

_Spec = TypeVar("_Spec", bound=Spec)
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _kept(make: _Function) -> _Function:
    """Keep what is made from a spec in its plans, so that it keeps plans of its own."""

    def find(spec: Spec, *rest: Any) -> Any:
        key = (make, rest)
        return spec.plans.get(key) or spec.plans.put(key, make(spec, *rest))

    return cast(_Function, find)


def _giving(spec: Spec, kind: type[_Spec], shape: Shape, dtype: DType, **changes: Any) -> _Spec:
    return recast(spec, kind, shape=shape, final_shape=shape, dtype=dtype, **changes)


def _cell(value: Any, dtype: DType) -> NDArray:
    with np.errstate(over="ignore"):
        return np.asarray(value).astype(dtype)


@_kept
def unconjugated(spec: ConvSpec) -> ConvSpec:
    """For a second operand that is already conjugated."""
    return recast(spec, ConvSpec, conjugate=False, fill=np.asarray(spec.fill.conj()))


@_kept
def unfilled(spec: _Spec) -> _Spec:
    """With zeros for a fill, which makes the call linear in its image."""
    if isinstance(spec, PadSpec):
        zero = np.zeros((), spec.dtype)
        return recast(spec, type(spec), fills=((zero, zero),) * len(spec.pads))
    fill = getattr(spec, "fill", None)
    return spec if fill is None else recast(spec, type(spec), fill=np.zeros_like(fill))


@_kept
def for_any_kernel(spec: FilterSpec) -> FilterSpec:
    return recast(spec, FilterSpec, algorithm=spec.algorithm.replace("separable", "auto"))


@_kept
def convolution(spec: ConvSpec | FilterSpec, result: Adjoint, dtype: DType) -> ConvSpec:
    """The convolution that makes one of its three arrays. A filter must have one mode."""
    if isinstance(spec, FilterSpec):
        spec = cast(ConvSpec, recast(spec, FilterSpec, sparse=False).as_conv())
    g = spec.geometry
    shape = {
        Adjoint.IMAGE: spec.image_shape,
        Adjoint.WEIGHTS: (spec.filters, spec.channels // spec.groups, *g.kernel_size),
        Adjoint.WINDOWS: spec.laid_out(g.output_shape, spec.filters),
    }[result]
    fill = _cell(0 if result is Adjoint.IMAGE else spec.fill, accumulator(dtype))
    return _giving(spec, ConvSpec, shape, dtype, fill=fill)


def _columns(spec: WindowSpec, order: str) -> Shape:
    g = spec.geometry
    return in_column_order(order, spec.batch, spec.channels, g.kernel_size, g.output_shape)


@_kept
def unfolding(spec: WindowSpec, order: str, dtype: DType) -> Im2colSpec:
    fill = np.zeros((), dtype)
    return _giving(spec, Im2colSpec, _columns(spec, order), dtype, order=order, fill=fill)


def _sum(spec: Spec, columns: Shape, order: str, dtype: DType, **image: Any) -> Col2imSpec:
    options = {"order": order, "mean": False, "fill": None, "accumulate": False}
    shape = image["image_shape"]
    return _giving(spec, Col2imSpec, shape, dtype, columns_shape=columns, **options, **image)


@_kept
def folding(spec: WindowSpec, order: str, dtype: DType) -> Col2imSpec:
    return _sum(spec, _columns(spec, order), order, dtype, image_shape=spec.image_shape)


@_kept
def coverage(spec: Col2imSpec, dtype: DType) -> Col2imSpec:
    """The sum of one plane's columns, which are (1, *taps, *windows)."""
    g = spec.geometry
    image = {"image_shape": (1, *g.spatial_shape), "batch": (), "channels_last": False}
    return _sum(spec, (1, *g.kernel_size, *g.output_shape), "CFO", dtype, channels=1, **image)


def copying_axes(spec: PadSpec) -> range:
    """From the first axis that is padded or cropped to the last, if any cell is copied twice."""
    if spec.mode == "constant" or not any(low > 0 or high > 0 for low, high in spec.pads):
        return range(0)
    changed = [axis for axis, (low, high) in enumerate(spec.pads) if low != 0 or high != 0]
    return range(changed[0], changed[-1] + 1)


def _pad(shape: Shape, pads: Pads, mode: str, fill: NDArray) -> PadSpec:
    shape = tuple(n + low + high for n, (low, high) in zip(shape, pads))
    fills = ((fill, fill),) * len(pads)
    return PadSpec(
        shape=shape, final_shape=shape, dtype=fill.dtype, pads=pads, mode=mode, fills=fills
    )


def unpadded_shape(spec: PadSpec) -> Shape:
    return tuple(n - low - high for n, (low, high) in zip(spec.shape, spec.pads))


@_kept
def unpadding(spec: PadSpec, dtype: DType) -> PadSpec | Col2imSpec:
    """A crop; or a sum of windows of one tap, in which the trailing axes are channels."""
    axes = copying_axes(spec)
    if not axes:
        opposite = tuple((-low, -high) for low, high in spec.pads)
        return _pad(spec.shape, opposite, "constant", np.zeros((), dtype))
    sizes, last = unpadded_shape(spec), axes.stop < len(spec.shape)
    g = Geometry._of(Axis(sizes[a], 1, 1, 1, *spec.pads[a], spec.shape[a]) for a in axes)
    batch, channels = sizes[: axes.start], math.prod(sizes[axes.stop :])
    if last:
        image, columns = (*g.spatial_shape, channels), (*g.output_shape, *g.kernel_size, channels)
    else:
        image, columns = (1, *g.spatial_shape), (1, *g.kernel_size, *g.output_shape)
    return _sum(
        spec,
        (*batch, *columns),
        "OFC" if last else "CFO",
        dtype,
        image_shape=(*batch, *image),
        batch=batch,
        channels=channels,
        channels_last=last,
        geometry=g,
    )


def _apart(spec: FilterSpec | PoolSpec) -> list[str | None]:
    """For each spatial axis, the mode of padding that an adjoint cannot take in its stride."""
    modes = spec.modes or (None,) * spec.geometry.ndim
    kept = "constant" if isinstance(spec, FilterSpec) else None
    return [
        None if mode == kept or all(n <= 0 for n in (a.low + a.high, a.low, a.high)) else mode
        for mode, a in zip(modes, spec.geometry._axes)
    ]


@_kept
def padded(spec: FilterSpec | PoolSpec) -> Any:
    """The call on an image that `paddings` has padded. A pool is then plain."""
    old, modes = spec.geometry, _apart(spec)
    axes = (a._replace(size=a.padded, low=0, high=0) if m else a for a, m in zip(old._axes, modes))
    g = Geometry._of(axes, old.ceil_mode)
    image = {"geometry": g, "image_shape": spec.laid_out(g.spatial_shape)}
    if isinstance(spec, FilterSpec):
        return recast(spec, FilterSpec, modes=("constant",) * g.ndim, **image)
    return recast(spec, PoolSpec, plain=True, modes=None, fill=None, indices=False, **image)


@_kept
def paddings(spec: FilterSpec | PoolSpec, dtype: DType, filled: bool = False) -> list[PadSpec]:
    """A step for each mode. The constant one is last, since it wins in the corners."""
    modes, shape, steps = _apart(spec), spec.image_shape, []
    before = len(spec.batch) + (not spec.channels_last)
    for mode in sorted(set(filter(None, modes)), key=lambda mode: (mode == "constant", mode)):
        spatial = [pair if m == mode else (0, 0) for pair, m in zip(spec.geometry.pads, modes)]
        pads = (*[(0, 0)] * before, *spatial, *[(0, 0)] * spec.channels_last)
        fill = _cell(spec.fill if filled and mode == "constant" else 0, dtype)
        steps.append(_pad(shape, pads, mode, fill))
        shape = steps[-1].shape
    return steps


@_kept
def stuffing(spec: FilterSpec, dtype: DType) -> Col2imSpec:
    """Spreads a strided filter's result out, with zeros for the windows that it skipped."""
    axes = spec.geometry._axes
    g = Geometry._of(Axis(a.padded - a.span + 1, 1, a.stride, 1, 0, 0, a.windows) for a in axes)
    image = {"image_shape": spec.laid_out(g.spatial_shape), "geometry": g, "mode": "constant"}
    return _sum(spec, (*spec.batch, 1, *g.kernel_size, *g.output_shape), "CFO", dtype, **image)


@_kept
def reversal(spec: FilterSpec, dtype: DType, flip: bool) -> FilterSpec:
    """The filter that takes a result at stride 1 back to its image, under constant padding."""
    g = Geometry._of(
        Axis(a.padded - gap, a.kernel, 1, a.dilation, gap - a.low, gap - a.high, a.size)
        for a in spec.geometry._axes
        for gap in (a.span - 1,)
    )
    return _giving(
        spec,
        FilterSpec,
        spec.image_shape,
        dtype,
        geometry=g,
        image_shape=spec.laid_out(g.spatial_shape),
        fill=np.zeros((), accumulator(dtype)),
        flip=flip,
    )


@_kept
def windowed(spec: AdaptiveSpec) -> PoolSpec:
    """The same pool, if its bins on each axis are equally long."""
    axes = (
        Axis(n, n // m, n // m, 1, 0, 0, m) for n, m in zip(spec.spatial_shape, spec.output_size)
    )
    return recast(spec, PoolSpec, geometry=Geometry._of(axes))


@_kept
def pooling(spec: PoolSpec, dtype: DType, spreads: bool) -> PoolSpec:
    """A plain pool's windows, for a result that is the image if it `spreads`."""
    shape = spec.image_shape if spreads else spec.laid_out(spec.geometry.output_shape)
    return _giving(spec, PoolSpec, shape, dtype)


@_kept
def batched(spec: _Spec, count: int) -> _Spec:
    """With a batch axis in front of the result and of every image."""
    names = ("shape", "final_shape", "image_shape", "columns_shape", "batch")
    changes = {name: (count, *getattr(spec, name)) for name in names if hasattr(spec, name)}
    if isinstance(spec, PadSpec):
        zero = np.zeros((), spec.dtype)
        changes.update(pads=((0, 0), *spec.pads), fills=((zero, zero), *spec.fills))
    return recast(spec, type(spec), **changes)
