"""The functions of `convkit.mapped`."""

from collections.abc import Callable
from typing import Any

from convkit._args import basic, dtypes
from convkit._args import mapped as mapped_args
from convkit._args.basic import Array, Shape
from convkit._args.dtypes import DType
from convkit._backends.operations import (
    MAPPED_AVG_POOL,
    MAPPED_AVG_POOL_GRAD,
    MAPPED_CONV,
    MAPPED_CONV_GRAD_INPUT,
    MAPPED_CONV_GRAD_WEIGHT,
    MAPPED_MAX_POOL,
    MAPPED_MAX_POOL_GRAD,
)
from convkit._backends.specs import MappedSpec
from convkit._dispatch import dispatch
from convkit._dispatch.tracing import compilable
from convkit.geometry import ConvolveGeometry


def _spec(g: object, describe: Callable[..., MappedSpec], *signature: Any) -> MappedSpec:
    """`describe(g, *signature)`. It is kept on `g`, so no cache holds the maps beyond its life."""
    if not isinstance(g, ConvolveGeometry):
        raise mapped_args.not_a_geometry(g)
    # A weak type is a string, which a dtype may equal.
    key = (describe, signature, tuple(map(type, signature)))
    return g._specs.get(key) or g._specs.put(key, describe(g, *signature))


def _result(
    g: ConvolveGeometry, batch: Shape, shape: Shape, dtype: DType, **fields: bool
) -> MappedSpec:
    basic.checked_size(shape, "the result")
    return MappedSpec(
        shape=shape, final_shape=shape, dtype=dtype, geometry=g._resolved, batch=batch, **fields
    )


def _forward(g: ConvolveGeometry, x_shape: Shape, dtype: DType, **fields: bool) -> MappedSpec:
    batch = mapped_args.batch_of("x", x_shape, g.input_shape, "input_shape")
    return _result(g, batch, batch + g.output_shape, dtype, **fields)


def _backward(g: ConvolveGeometry, dy_shape: Shape, dtype: DType, **fields: bool) -> MappedSpec:
    batch = mapped_args.batch_of("dy", dy_shape, g.output_shape, "output_shape")
    return _result(g, batch, batch + g.input_shape, dtype, **fields)


def _conv_spec(g: ConvolveGeometry, shapes: tuple[Shape, Shape], x: DType, w: Any) -> MappedSpec:
    mapped_args.check_weights(shapes[1], g.kernel_count, g.kernel_shape)
    return _forward(g, shapes[0], dtypes.sum_dtype(x=x, w=w))


@compilable
def conv(x: Array, w: Array, g: ConvolveGeometry) -> Array:
    """Multiply each window of `x` by its kernel, and sum. Padding counts as zero.

    Parameters
    ----------
    x : array, shape (*batch, *g.input_shape)
    w : array, shape (g.kernel_count, *g.kernel_shape)
        Never flipped or conjugated.
    g : ConvolveGeometry

    Returns
    -------
    array, shape (*batch, *g.output_shape)

    Examples
    --------
    Each of two windows has a kernel of its own:

    >>> import convkit as ck
    >>> g = ck.ConvolveGeometry((3,), (2,), sharing=False)
    >>> ck.mapped.conv([1, 2, 3], [[1, 1], [10, 100]], g)
    array([  3, 320])
    """
    given = w
    route, (x, w) = dispatch(MAPPED_CONV, (x, w))
    shapes = tuple(x.shape), tuple(w.shape)
    spec = _spec(g, _conv_spec, shapes, route.dtype_of(x), route.weight_type(given, w))
    return route.run(route.backend[MAPPED_CONV], spec, None, x, w)


def _grad_input_spec(
    g: ConvolveGeometry, shapes: tuple[Shape, Shape], dy: DType, w: Any
) -> MappedSpec:
    mapped_args.check_weights(shapes[1], g.kernel_count, g.kernel_shape)
    dtype = dtypes.sum_dtype(dy=dy, w=w)
    return _backward(g, shapes[0], dtype, conjugate=dtype.kind == "c")


@compilable
def conv_grad_input(dy: Array, w: Array, g: ConvolveGeometry) -> Array:
    """The gradient of `conv` with respect to `x`, given `dy` for its result.

    Complex weights are conjugated, which makes this the true adjoint.

    Examples
    --------
    >>> import convkit as ck
    >>> g = ck.ConvolveGeometry((3,), (2,), sharing=False)
    >>> ck.mapped.conv_grad_input([1, 1], [[1, 2], [10, 100]], g)
    array([  1,  12, 100])
    """
    given = w
    route, (dy, w) = dispatch(MAPPED_CONV_GRAD_INPUT, (dy, w))
    shapes = tuple(dy.shape), tuple(w.shape)
    spec = _spec(g, _grad_input_spec, shapes, route.dtype_of(dy), route.weight_type(given, w))
    return route.run(route.backend[MAPPED_CONV_GRAD_INPUT], spec, None, dy, w)


def _grad_weight_spec(
    g: ConvolveGeometry, shapes: tuple[Shape, Shape], dy: DType, x: DType
) -> MappedSpec:
    batch = mapped_args.common_batch(*shapes, g.output_shape, g.input_shape)
    dtype = dtypes.sum_dtype(dy=dy, x=x)
    return _result(g, batch, (g.kernel_count, *g.kernel_shape), dtype, conjugate=dtype.kind == "c")


@compilable
def conv_grad_weight(dy: Array, x: Array, g: ConvolveGeometry) -> Array:
    """The gradient of `conv` with respect to `w`, summed over the batch.

    A complex `x` is conjugated, which makes this the true adjoint.

    Examples
    --------
    >>> import convkit as ck
    >>> g = ck.ConvolveGeometry((3,), (2,), sharing=False)
    >>> ck.mapped.conv_grad_weight([1, 10], [1, 2, 3], g)
    array([[ 1,  2],
           [20, 30]])
    """
    route, (dy, x) = dispatch(MAPPED_CONV_GRAD_WEIGHT, (dy, x))
    shapes = tuple(dy.shape), tuple(x.shape)
    spec = _spec(g, _grad_weight_spec, shapes, route.dtype_of(dy), route.dtype_of(x))
    return route.run(route.backend[MAPPED_CONV_GRAD_WEIGHT], spec, None, dy, x)


def _max_spec(g: ConvolveGeometry, shape: Shape, x: DType) -> MappedSpec:
    return _forward(g, shape, dtypes.numeric(x, "x", ordered=True))


@compilable
def max_pool(x: Array, g: ConvolveGeometry) -> Array:
    """The largest value in each window.

    Padding never wins, and NaN always does. A window with no input cell gives ``-inf``, or the
    lowest integer. Maps that read the same group give the same values.

    Examples
    --------
    The larger of each pair of channels, known as maxout:

    >>> import convkit as ck
    >>> g = ck.ConvolveGeometry((2, 3), (2, 1))
    >>> ck.mapped.max_pool([[1, 5, 2], [4, 3, 6]], g)
    array([[4, 5, 6]])
    """
    route, (x,) = dispatch(MAPPED_MAX_POOL, (x,))
    spec = _spec(g, _max_spec, tuple(x.shape), route.dtype_of(x))
    return route.run(route.backend[MAPPED_MAX_POOL], spec, None, x)


def _avg_spec(g: ConvolveGeometry, shape: Shape, x: DType, include: bool) -> MappedSpec:
    return _forward(g, shape, dtypes.mean_dtype(x=x), count_include_pad=include)


@compilable
def avg_pool(x: Array, g: ConvolveGeometry, count_include_pad: bool = False) -> Array:
    """The mean of each window; 0 for a window with no input cell. Integers give float64.

    `count_include_pad` counts the padding, but not the overhang of ``ceil_out_dim``.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.mapped.avg_pool([2, 4, 9], ck.ConvolveGeometry((3,), (3,), auto_pad=True))
    array([3. , 5. , 6.5])
    """
    route, (x,) = dispatch(MAPPED_AVG_POOL, (x,))
    include = basic.flag(count_include_pad, "count_include_pad")
    spec = _spec(g, _avg_spec, tuple(x.shape), route.dtype_of(x), include)
    return route.run(route.backend[MAPPED_AVG_POOL], spec, None, x)


def _max_grad_spec(
    g: ConvolveGeometry, shapes: tuple[Shape, Shape], dy: DType, x: DType
) -> MappedSpec:
    dtypes.numeric(x, "x", ordered=True)
    batch = mapped_args.common_batch(*shapes, g.output_shape, g.input_shape)
    return _result(g, batch, shapes[1], dtypes.sum_dtype(dy=dy))


@compilable
def max_pool_grad(dy: Array, x: Array, g: ConvolveGeometry) -> Array:
    """The gradient of `max_pool`: add each value of `dy` to the cell that won its window.

    Ties go to the first cell in C order. The result has the type of a sum of `dy`.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.mapped.max_pool_grad([10, 20], [1, 5, 2], ck.ConvolveGeometry((3,), (2,)))
    array([ 0, 30,  0])
    """
    route, (dy, x) = dispatch(MAPPED_MAX_POOL_GRAD, (dy, x))
    route.follow(dy)
    shapes = tuple(dy.shape), tuple(x.shape)
    spec = _spec(g, _max_grad_spec, shapes, route.dtype_of(dy), route.dtype_of(x))
    return route.run(route.backend[MAPPED_MAX_POOL_GRAD], spec, None, dy, x)


def _avg_grad_spec(g: ConvolveGeometry, shape: Shape, dy: DType, include: bool) -> MappedSpec:
    return _backward(g, shape, dtypes.mean_dtype(dy=dy), count_include_pad=include)


@compilable
def avg_pool_grad(dy: Array, g: ConvolveGeometry, count_include_pad: bool = False) -> Array:
    """The gradient of `avg_pool`: share each value of `dy` among its window's cells.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.mapped.avg_pool_grad([2, 4], ck.ConvolveGeometry((3,), (2,)))
    array([1., 3., 2.])
    """
    route, (dy,) = dispatch(MAPPED_AVG_POOL_GRAD, (dy,))
    include = basic.flag(count_include_pad, "count_include_pad")
    spec = _spec(g, _avg_grad_spec, tuple(dy.shape), route.dtype_of(dy), include)
    return route.run(route.backend[MAPPED_AVG_POOL_GRAD], spec, None, dy)
