"""The convolutions and their gradients, each recast as one or more forward products."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from convkit._args.basic import Array, Shape
from convkit._args.dtypes import DType, NDArray
from convkit._backends.cuda import images, plan
from convkit._backends.cuda.adjoint import unpad
from convkit._backends.cuda.device import dense, empty, is_dense, kept, load_cupy
from convkit._backends.cuda.ending import ended
from convkit._backends.cuda.gather import aligned
from convkit._backends.cuda.launch import remembered, scalar
from convkit._backends.cuda.plan import View
from convkit._backends.cuda.product import Product, Step, choose, weight_type
from convkit._backends.specs import ConvSpec
from convkit._ext.core.cache import Cache
from convkit.geometry._axis import Axis


class _Steps(NamedTuple):
    steps: list[Step]
    fill: NDArray

    @classmethod
    def of(cls, spec: ConvSpec, *products: Product) -> "_Steps":
        return cls(list(map(choose, products)), scalar(spec.fill, plan.working_type(spec.dtype)))

    def __call__(self, x: Array, w: Array, bias: Array, y: Array) -> None:
        for step in self.steps:
            step(x, w, bias, y, self.fill)


def _summable(array: Array, dtype: DType) -> Array:
    """Weights or a bias, dense and in `dtype`."""
    if array is None or is_dense(array, dtype):
        return array
    return dense(aligned(array), dtype)


class _Packing(NamedTuple):
    """A layer's weights are stored in the order in which a product numbers filters and terms."""

    dtype: DType
    bias_type: DType
    order: Shape | None  # of their axes in memory, unless that moves no cell
    view: View  # with the axes as they were

    @classmethod
    def of(cls, spec: ConvSpec, dtype: DType, outer: int, summed: int) -> "_Packing":
        """The weights' axis `outer` counts a product's filters, and `summed` its channels."""
        given = (spec.filters, spec.channels // spec.groups, *spec.geometry.kernel_size)
        axes, bias_type = range(len(given)), plan.working_type(spec.dtype)
        order = (outer, *axes[2:], summed) if spec.channels_last else (outer, summed, *axes[2:])
        shape, long = tuple(given[a] for a in order), [a for a in order if given[a] > 1]
        view = View.dense(dtype, shape).permuted(*map(order.index, axes))
        return cls(dtype, bias_type, None if long == sorted(long) else order, view)

    def packed(self, w: Array, bias: Array, store: Cache | None) -> tuple[Array, Array]:
        dtype, bias_type, order, _ = self
        if store is not None:
            return kept(store, (dtype, order), self.packed, w, bias, None)
        if not is_dense(w, dtype):
            w = dense(aligned(w if order is None else w.transpose(order)), dtype)
        elif order is not None:
            w = load_cupy().ascontiguousarray(w.transpose(order))  # the soonest of its copies
        return w, None if bias is None else _summable(bias, bias_type)


@remembered
def _forward_plan(spec: ConvSpec, x: View, w_type: DType) -> tuple[_Packing, Step, NDArray]:
    packing = _Packing.of(spec, weight_type(spec, x.dtype, w_type), 0, 1)
    w = packing.view
    g = spec.geometry
    y = images.result_view(spec, spec.dtype, spec.filters, g.output_shape)
    product = Product(
        x.grouped(1, spec.groups),
        (w.flipped(2) if spec.flip else w).grouped(0, spec.groups),
        y.grouped(1, spec.groups),
        g._axes,
        spec.mode,
        channels_last=spec.channels_last,
    )
    return packing, choose(product), scalar(spec.fill, plan.working_type(spec.dtype))


def conv(
    spec: ConvSpec,
    x: Array,
    w: Array,
    bias: Array,
    add: Array,
    packed: Cache | None,
    out: Array = None,
) -> Array:
    if spec.activation or add is not None:
        return ended(spec, lambda bare, sums: conv(bare, x, w, bias, None, packed, sums), add, out)
    out = empty(spec.shape, spec.dtype, out)
    if out.size:
        image, view = images.operand(spec, x)
        packing, step, fill = _forward_plan(spec, view, w.dtype)
        stored, shift = packing.packed(w, bias, packed)
        step(image, stored, shift, out, fill)
    return out


@remembered
def _local_plan(spec: ConvSpec, x: View, bias_varies: bool) -> _Steps:
    g = spec.geometry
    y = images.result_view(spec, spec.dtype, spec.filters, g.output_shape)
    window_shape = (spec.channels, *g.kernel_size)
    steps = plan.dense_steps((spec.filters, *g.output_shape, *window_shape))
    w = View(
        plan.working_type(spec.dtype),
        (spec.filters, *window_shape),
        (steps[0], *steps[g.ndim + 1 :]),
    )
    product = Product(
        x.grouped(1, 1),
        w.grouped(0, 1),
        y.grouped(1, 1),
        g._axes,
        w_windows=steps[1 : g.ndim + 1],
        bias_windows=plan.dense_steps(g.output_shape) if bias_varies else (),
    )
    return _Steps.of(spec, product)


def local_conv(spec: ConvSpec, x: Array, w: Array, bias: Array) -> Array:
    y = empty(spec.shape, spec.dtype)
    if y.size:
        x, view = images.operand(spec, x)
        steps = _local_plan(spec, view, bias is not None and bias.ndim > 1)
        dtype = plan.working_type(spec.dtype)
        steps(x, _summable(w, dtype), _summable(bias, dtype), y)
    return y


class _Phase(NamedTuple):
    """The cells of an axis that the same taps reach, and the convolution that fills them."""

    cells: range
    taps: range
    axis: Axis


def _phases(axis: Axis) -> Iterator[_Phase]:
    """Split a transposed axis by the remainder of its cells, so that no zero is ever multiplied."""
    common = math.gcd(axis.stride, axis.dilation)
    tap_gap = axis.stride // common
    for first in range(min(axis.kernel, tap_gap)):
        start = axis.kept.start + (first * axis.dilation - axis.low - axis.kept.start) % axis.stride
        cells = range(start, axis.kept.stop, axis.stride)
        taps = range(first, axis.kernel, tap_gap)[::-1]
        if cells:
            low = (taps[0] * axis.dilation - axis.low - start) // axis.stride
            forward = Axis(axis.windows, len(taps), 1, axis.dilation // common, low, 0, len(cells))
            yield _Phase(cells, taps, forward)


def _padded_axes(spec: ConvSpec) -> tuple[Axis, ...]:
    return tuple(a._replace(size=a.padded, low=0, high=0) for a in spec.geometry._axes)


@remembered
def _transposed_plan(spec: ConvSpec, dy: View, w_type: DType) -> tuple[_Packing, _Steps, View]:
    packing = _Packing.of(spec, weight_type(spec, dy.dtype, w_type), 1, 0)
    w, is_final = packing.view, spec.mode == "constant"
    axes = spec.geometry._axes if is_final else _padded_axes(spec)
    dtype = spec.dtype if is_final else plan.working_type(spec.dtype)
    image = images.result_view(spec, dtype, spec.channels, tuple(a.size for a in axes))
    whole = Product(
        dy.grouped(1, spec.groups),
        (w.flipped(2) if spec.flip else w).grouped(0, spec.groups).permuted(0, 2),
        image.grouped(1, spec.groups),
        axes,
        channels_last=spec.channels_last,
    )
    products = []
    for phases in itertools.product(*map(_phases, axes)):
        w, y = whole.w, whole.y
        for axis, phase in enumerate(phases, 3):
            w, y = w.sliced(axis, phase.taps), y.sliced(axis, phase.cells)
        products.append(whole._replace(w=w, y=y, axes=tuple(phase.axis for phase in phases)))
    if sum(product.results for product in products) < whole.results:
        # Cells that no tap reaches get the bias alone, from a product without terms.
        products.insert(0, whole._replace(w=whole.w.sliced(2, range(0))))
    return packing, _Steps.of(spec, *products), image


def conv_transpose(
    spec: ConvSpec,
    y: Array,
    w: Array,
    bias: Array,
    add: Array,
    packed: Cache | None,
    out: Array = None,
) -> Array:
    if spec.activation or add is not None:
        return ended(
            spec, lambda bare, sums: conv_transpose(bare, y, w, bias, None, packed, sums), add, out
        )
    out = empty(spec.shape, spec.dtype, out)
    if not out.size:
        return out
    y, y_view = images.operand(spec, y)
    packing, steps, view = _transposed_plan(spec, y_view, w.dtype)
    w, shift = packing.packed(w, bias, packed)
    if spec.conjugate:
        w = w.conj()
    if spec.mode == "constant":
        steps(y, w, shift, out)
    else:  # only conv_grad_input has modes, and it has no bias
        padded = empty(view.shape, view.dtype)
        steps(y, w, None, padded)
        unpad(spec, padded, view, spec.mode, out)
    return out


@remembered
def _weight_plan(spec: ConvSpec, x: View, dy_shape: Shape, dy_type: DType) -> tuple[_Steps, DType]:
    # A convolution of x by dy, in which batch and channels, and windows and taps, change places.
    dy = View.dense(weight_type(spec, x.dtype, dy_type), dy_shape)
    dw = View.dense(spec.dtype, spec.shape)
    product = Product(
        x.grouped(1, spec.groups).permuted(0, 2),
        dy.grouped(1, spec.groups).permuted(0, 2),
        (dw.flipped(2) if spec.flip else dw).grouped(0, spec.groups).permuted(0, 2),
        tuple(
            a._replace(kernel=a.windows, windows=a.kernel, stride=a.dilation, dilation=a.stride)
            for a in spec.geometry._axes
        ),
        spec.mode,
        items_last=spec.channels_last,
    )
    steps = _Steps.of(spec, product)
    if spec.conjugate:
        steps = steps._replace(fill=scalar(spec.fill.conj(), product.working_type))
    return steps, dy.dtype


def conv_grad_weight(spec: ConvSpec, dy: Array, x: Array, out: Array = None) -> Array:
    out = empty(spec.shape, spec.dtype, out)
    if out.size:
        dy = images.one_batch_axis(spec, dy)
        if spec.channels_last:
            dy = dy.transpose((0, dy.ndim - 1, *range(1, dy.ndim - 1)))
        if spec.conjugate and x.dtype.kind == "c":
            x = aligned(x).conj()
        x, x_view = images.operand(spec, x)
        steps, dtype = _weight_plan(spec, x_view, dy.shape, dy.dtype)
        steps(x, _summable(dy, dtype), None, out)
    return out
