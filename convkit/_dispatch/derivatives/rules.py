"""The tangent and the transpose of a call in each operand, as its row's `adjoints` name them.

Both are made of further calls and of the library's own operations, so they can be differentiated
in turn. Nothing is conjugated: a framework that wants the Hermitian adjoint conjugates around it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from convkit._args.basic import MAX_SPATIAL_AXES, Array
from convkit._args.dtypes import DType, accumulator, real_dtype
from convkit._backends import operations as table
from convkit._backends.operations import Adjoint, Operation
from convkit._backends.portable import cells
from convkit._backends.portable.convolution import product
from convkit._backends.portable.library import Library
from convkit._backends.specs import AdaptiveSpec, FilterSpec, PadSpec, PoolSpec, Spec
from convkit._dispatch.derivatives import specs
from convkit._dispatch.derivatives.calls import Call


class Engine(Protocol):
    """A framework, which can record calls."""

    @property
    def library(self) -> Library: ...

    def run(self, call: Call, *operands: Array) -> Array:
        """The call's result, through which the framework can differentiate."""


def adjoint_of(call: Call, position: int) -> Adjoint | None:
    """None if, in that operand, only the portable code can be differentiated."""
    spec, adjoints = call.spec, call.operation.adjoints
    if spec.dtype.kind not in "fc":
        return Adjoint.ZERO
    if isinstance(spec, PoolSpec):
        known = not spec.skip_nan and spec.footprint is None and spec.heights is None
    elif isinstance(spec, AdaptiveSpec):
        known = all(n % m == 0 for n, m in zip(spec.spatial_shape, spec.output_size))
    elif isinstance(spec, FilterSpec):  # A NaN under a zero weight must not reach its gradient.
        known = not spec.norm and not (spec.sparse and position > 0)
    else:
        known = not isinstance(spec, PadSpec) or len(specs.copying_axes(spec)) <= MAX_SPATIAL_AXES
    return adjoints[position] if known and position < len(adjoints) else None


class _Step:
    """A call, its operands, and an array that travels through it: `d`.

    `goal` is the library's type for what comes out at the other end.
    """

    def __init__(
        self, engine: Engine, call: Call, operands: Sequence[Array], d: Array, goal: Any
    ) -> None:
        self.engine, self.lib, self.xp = engine, engine.library, engine.library.xp
        self.operation, self.operands, self.d = call.operation, operands, d
        spec = call.spec
        self.spec: Any = specs.windowed(spec) if isinstance(spec, AdaptiveSpec) else spec
        # A real operand of a complex result gets the real part of what comes back.
        self.drops_imaginary = (
            self.type_of(d).kind == "c" and self.lib.numpy_dtype(goal).kind != "c"
        )
        self.goal = goal
        self.last = d.dtype if self.drops_imaginary else goal  # for the last call
        self.wide = self.lib.summing(self.lib.numpy_dtype(self.last))  # for the earlier ones

    def type_of(self, array: Array) -> DType:
        return self.lib.numpy_dtype(array.dtype)

    def run(
        self, operation: Operation, make: Callable[[DType], Spec], dtype: Any, *operands: Array
    ) -> Array:
        """Call `operation` for a result of the library's `dtype`, which `make` gets NumPy's for."""
        spec = make(self.lib.numpy_dtype(dtype))
        return self.engine.run(Call(operation, spec, dtype == self.xp.bfloat16), *operands)

    def fold(self, make: Callable[[DType], Any], dtype: Any, columns: Array) -> Array:
        """`run` for `col2im`, on `columns` of any shape that has their cells in order."""
        columns = self.xp.reshape(columns, make(self.lib.numpy_dtype(dtype)).columns_shape)
        return self.run(table.COL2IM, make, dtype, columns, None)

    def finished(self, result: Array) -> Array:
        return self.lib.cast(self.xp.real(result) if self.drops_imaginary else result, self.goal)

    def pad(self, x: Array, filled: bool) -> Array:
        """`x` as `specs.padded` takes it. If it is `filled`, in the type that the pool compares."""
        if filled and "constant" in (self.spec.modes or ()):
            x = self.lib.cast(x, self.lib.dtype(self.spec.fill.dtype))
        for step in specs.paddings(self.spec, self.type_of(x), filled):
            x = self.engine.run(Call(table.PAD, step, x.dtype == self.xp.bfloat16), x)
        return x

    def unpad(self, spec: PadSpec, d: Array, dtype: Any) -> Array:
        if not specs.copying_axes(spec):
            return self.run(table.PAD, lambda t: specs.unpadding(spec, t), d.dtype, d)
        image = self.fold(lambda t: specs.unpadding(spec, t), dtype, d)
        return self.xp.reshape(image, specs.unpadded_shape(spec))

    def through_padding(self, transpose: Callable[[Any, Any], Array]) -> Array:
        """`transpose(spec, dtype)` serves the call on the padded image."""
        steps = specs.paddings(self.spec, self.spec.dtype)
        d = transpose(specs.padded(self.spec), self.wide if steps else self.last)
        for step in reversed(steps):
            d = self.unpad(step, d, self.last if step is steps[0] else self.wide)
        return d

    def choosing(self) -> Array:
        """The padded image whose maxima are the pool's winners."""
        x = self.pad(self.lib.detach(self.operands[-1]), True)
        return -x if self.operation is table.MIN_POOL else x


def _convolution(s: _Step, wanted: Adjoint) -> Array:
    known = dict(zip(s.operation.adjoints, s.operands))
    x, w, y = (known.get(role, s.d) for role in (Adjoint.IMAGE, Adjoint.WEIGHTS, Adjoint.WINDOWS))
    operation, *operands = {
        Adjoint.IMAGE: (table.CONV_TRANSPOSE, y, w),
        Adjoint.WEIGHTS: (table.CONV_GRAD_WEIGHT, y, x),
        Adjoint.WINDOWS: (table.CONV, x, w),
    }[wanted]
    return s.run(operation, lambda t: specs.convolution(s.spec, wanted, t), s.last, *operands)


def _bias(s: _Step) -> Array:
    spec, d = s.spec, s.d if s.d.dtype == s.last else s.lib.cast(s.d, s.wide)
    if spec.channels_last and s.operands[2].ndim > 1:
        d = cells.move_axis(s.lib, d, -1, len(spec.batch))
    first = d.ndim - 1 if spec.channels_last and s.operands[2].ndim == 1 else len(spec.batch)
    axes = (*range(first), *range(first + s.operands[2].ndim, d.ndim))
    return s.xp.sum(d, axis=axes) if axes else d


def _by_window(s: _Step) -> Array:
    """A local convolution's result, as (windows, images, filters)."""
    spec, d = s.spec, s.lib.cast(s.d, s.wide)
    d = cells.channels_first(s.lib, d, spec.geometry.ndim, spec.channels_last)
    return s.xp.permute_dims(s.xp.reshape(d, (math.prod(spec.batch), spec.filters, -1)), (2, 0, 1))


def _local_image(s: _Step) -> Array:
    xp, d = s.xp, _by_window(s)
    w = xp.reshape(s.lib.cast(s.operands[1], s.wide), (s.spec.filters, d.shape[0], -1))
    columns = xp.permute_dims(product(s.lib, d, xp.permute_dims(w, (1, 0, 2))), (1, 0, 2))
    return s.fold(lambda t: specs.folding(s.spec, "OCF", t), s.last, columns)


def _local_weights(s: _Step) -> Array:
    xp, d, x = s.xp, _by_window(s), s.lib.cast(s.operands[0], s.wide)
    columns = s.run(table.IM2COL, lambda t: specs.unfolding(s.spec, "OCF", t), s.wide, x)
    columns = xp.permute_dims(xp.reshape(columns, (d.shape[1], d.shape[0], -1)), (1, 0, 2))
    w = product(s.lib, xp.permute_dims(d, (0, 2, 1)), columns)
    return xp.reshape(xp.permute_dims(w, (1, 0, 2)), s.operands[1].shape)


def _filtered(s: _Step) -> Array:
    d, kernels, xp = s.d, s.operands[1:], s.xp
    dense = s.operation.function == table.CORRELATE.function
    strided = any(stride != 1 for stride in s.spec.geometry.stride)

    def transpose(spec: FilterSpec, dtype: Any) -> Array:
        if dense and strided:
            w = kernels[0][None, None]
            make = lambda t: specs.convolution(spec, Adjoint.IMAGE, t)  # noqa: E731
            return s.run(table.CONV_TRANSPOSE, make, dtype, d, w)
        spread = s.fold(lambda t: specs.stuffing(spec, t), d.dtype, d) if strided else d
        rows = [k if dense or k is None else xp.flip(k, axis=(-1,)) for k in kernels]
        flip = dense and not spec.flip
        return s.run(s.operation, lambda t: specs.reversal(spec, t, flip), dtype, spread, *rows)

    return s.through_padding(transpose)


def _kernel(s: _Step) -> Array:
    spec, x = s.spec, s.operands[0]
    if len(set(spec.modes)) > 1:
        spec, x = specs.padded(spec), s.pad(x, False)
    make = lambda t: specs.convolution(spec, Adjoint.WEIGHTS, t)  # noqa: E731
    return s.run(table.CONV_GRAD_WEIGHT, make, s.last, s.d, x)[0, 0]


def _fold(s: _Step) -> Array:
    make = lambda t: specs.folding(s.spec, s.spec.order, t)  # noqa: E731
    return s.run(table.COL2IM, make, s.last, s.d, None)


def _unfold(s: _Step) -> Array:
    lib, xp, spec, g, d = s.lib, s.xp, s.spec, s.spec.geometry, s.d
    weights = s.operands[1]
    if spec.mean:
        real = lib.dtype(accumulator(real_dtype(spec.dtype)))
        blend = lib.zeros(g.kernel_size, real) + 1 if weights is None else lib.cast(weights, real)
        columns = xp.reshape(blend, (1, *g.kernel_size, *[1] * g.ndim))
        columns = xp.broadcast_to(columns, (1, *g.kernel_size, *g.output_shape))
        totals = s.run(table.COL2IM, lambda t: specs.coverage(spec, t), real, columns, None)[0]
        totals = totals[..., None] if spec.channels_last else totals
        d = lib.cast(d, lib.summing(spec.dtype))
        d = xp.where(totals == 0, 0, d / xp.where(totals == 0, 1, totals))
    columns = s.run(table.IM2COL, lambda t: specs.unfolding(spec, spec.order, t), d.dtype, d)
    if weights is None:
        return columns
    after = {"CFO": g.ndim, "OCF": 0, "OFC": 1}[spec.order]
    return columns * xp.reshape(blend, (*g.kernel_size, *[1] * after))


def _spread(s: _Step, operation: Operation, *x: Array) -> Array:
    def transpose(spec: PoolSpec, dtype: Any) -> Array:
        return s.run(operation, lambda t: specs.pooling(spec, t, True), dtype, s.d, *x)

    return s.through_padding(transpose)


def _gathered(s: _Step, operation: Operation, *x: Array) -> Array:
    make = lambda t: specs.pooling(specs.padded(s.spec), t, False)  # noqa: E731
    return s.run(operation, make, s.last, s.pad(s.d, False), *x)


_TRANSPOSES: dict[Adjoint, Callable[[_Step], Array]] = {
    Adjoint.IMAGE: lambda s: _convolution(s, Adjoint.IMAGE),
    Adjoint.WEIGHTS: lambda s: _convolution(s, Adjoint.WEIGHTS),
    Adjoint.WINDOWS: lambda s: _convolution(s, Adjoint.WINDOWS),
    Adjoint.BIAS: _bias,
    Adjoint.LOCAL_IMAGE: _local_image,
    Adjoint.LOCAL_WEIGHTS: _local_weights,
    Adjoint.FILTERED: _filtered,
    Adjoint.KERNEL: _kernel,
    Adjoint.UNPAD: lambda s: s.unpad(s.spec, s.d, s.last),
    Adjoint.FOLD: _fold,
    Adjoint.UNFOLD: _unfold,
    Adjoint.SHARE: lambda s: _spread(s, table.AVG_POOL_GRAD),
    Adjoint.AVERAGE: lambda s: _gathered(s, table.AVG_POOL),
    Adjoint.SCATTER: lambda s: _spread(s, table.MAX_POOL_GRAD, s.choosing()),
    Adjoint.SELECT: lambda s: _gathered(s, table.MAX_POOL_TANGENT, s.choosing()),
}


def _chooses_by_itself(operation: Operation) -> bool:
    """Whether the operand that is differentiated also picks the winners."""
    return operation.adjoints == (Adjoint.SCATTER,)


def operands_read(operation: Operation, needed: Sequence[int], count: int) -> list[int]:
    """Which of `count` operands have values that the transposes in the `needed` ones read."""
    adjoints = dict(enumerate(operation.adjoints))
    readers = [i for i in needed if adjoints.get(i) not in (Adjoint.BIAS, Adjoint.ZERO)]
    return [
        other
        for other in range(count)
        if adjoints.get(other) is not Adjoint.BIAS
        and any(i != other or _chooses_by_itself(operation) for i in readers)
    ]


def transpose(
    engine: Engine, call: Call, operands: Sequence[Array], position: int, d: Array
) -> Array:
    """Take `d`, which is like the result, back to an operand that has an adjoint other than zero.

    An operand whose values are not needed may be anything with its `shape`, `ndim` and `dtype`.
    """
    step = _Step(engine, call, operands, d, operands[position].dtype)
    return step.finished(_TRANSPOSES[call.operation.adjoints[position]](step))


def tangent(
    engine: Engine, call: Call, operands: Sequence[Array], position: int, d: Array
) -> Array:
    """Take `d`, which is like an operand that has an adjoint other than zero, to the result."""
    lib, (operation, spec, narrow) = engine.library, call
    adjoint, goal = operation.adjoints[position], call.result_type(lib)
    if _chooses_by_itself(operation):
        step = _Step(engine, call, operands, d, goal)
        return _gathered(step, table.MAX_POOL_TANGENT, step.choosing())
    if adjoint is Adjoint.BIAS:
        layer: Any = spec
        ndim = layer.geometry.ndim
        d = lib.xp.reshape(lib.cast(d, goal), (*d.shape, *[1] * (1 + ndim - d.ndim)))
        d = cells.restore_layout(lib, d, ndim, layer.channels_last)
        return lib.xp.broadcast_to(d, spec.shape)
    if adjoint is Adjoint.KERNEL:
        spec = specs.for_any_kernel(spec)  # type: ignore[arg-type]
    elif adjoint not in (Adjoint.WEIGHTS, Adjoint.WINDOWS):  # Those two multiply the fill.
        spec = specs.unfilled(spec)
    moved = [*operands[:position], d, *operands[position + 1 :]]
    if Adjoint.BIAS in operation.adjoints:
        moved[2:] = [None] * len(moved[2:])
    return engine.run(Call(operation, spec, narrow), *moved)
