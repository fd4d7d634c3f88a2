"""`max_unpool` and the gradients of the pools."""

from typing import Any

from convkit._args import dtypes, pooling
from convkit._args.basic import Array, Ints, Shape
from convkit._args.dtypes import DType
from convkit._args.layout import split_axes
from convkit._args.padding import Padding
from convkit._backends.operations import AVG_POOL_GRAD, MAX_POOL_GRAD, MAX_UNPOOL
from convkit._backends.specs import PoolSpec, UnpoolSpec
from convkit._dispatch import dispatch
from convkit._dispatch.tracing import compilable
from convkit._ext.core.cache import Memo
from convkit._ops.pool_spec import average_fields, pool_window
from convkit._ops.window import expect_shape, given_shape, image_fields


@Memo
def _unpool_spec(
    shapes: tuple[Shape, Shape, Any], types: tuple[DType, DType], spatial_ndim: Any, layout: Any
) -> UnpoolSpec:
    y_shape, indices_shape, input_shape = shapes
    if types[1].kind not in "iu":
        raise TypeError(f"indices has dtype {types[1]}, but must be integers, as max_pool returns.")
    if indices_shape != y_shape:
        raise ValueError(f"indices has shape {indices_shape}, but must have y's, {y_shape}.")
    shape = given_shape(input_shape)
    ndim = pooling.unpool_rank(spatial_ndim, shape)
    axes = split_axes(shape, ndim, layout, "input_shape")
    pooled = split_axes(y_shape, ndim, layout, "y").spatial
    expect_shape("y", y_shape, axes.like_input(pooled), f"the batch and channels of {shape}")
    return UnpoolSpec(
        shape=axes.join(axes.spatial),
        final_shape=shape,
        dtype=dtypes.numeric(types[0], "y"),
        spatial_shape=axes.spatial,
        pooled_shape=axes.join(pooled),
        **image_fields(axes),
    )


@compilable
def max_unpool(
    y: Array,
    indices: Array,
    input_shape: Ints,
    *,
    spatial_ndim: int | None = None,
    layout: str = "channels_first",
) -> Array:
    """Put each value of `y` at its index, in an array of zeros.

    Parameters
    ----------
    y, indices : array
        As `max_pool` returns them. Index -1 is skipped, and of duplicates the last wins.
    input_shape : tuple of int
        The whole shape of the array that was pooled.
    spatial_ndim : int, optional
        Needed below four axes; otherwise it defaults to ``len(input_shape) - 2``.
    layout : str, default "channels_first"

    Examples
    --------
    >>> import convkit as ck
    >>> ck.max_unpool([3, 4], [0, 2], (5,), spatial_ndim=1)
    array([3, 0, 4, 0, 0])
    """
    route, (y, indices) = dispatch(MAX_UNPOOL, (y, indices))
    spec = _unpool_spec(
        (tuple(y.shape), tuple(indices.shape), input_shape),
        (route.dtype_of(y), route.dtype_of(indices)),
        spatial_ndim,
        layout,
    )
    y, indices = route.reshape(y, spec.pooled_shape), route.reshape(indices, spec.pooled_shape)
    return route.run(route.backend[MAX_UNPOOL], spec, None, y, indices)


def _gradient_spec(
    dy_shape: Shape, shape: Shape, window: tuple[Any, ...], dtype: DType, name: str, **fields: Any
) -> tuple[PoolSpec, Shape]:
    """The spec, and the shape in which its backend takes dy."""
    axes, g = pool_window(shape, window, name)
    expect_shape("dy", dy_shape, axes.like_input(g.output_shape), f"pooling {shape}")
    spec = PoolSpec(
        shape=axes.join(axes.spatial),
        final_shape=shape,
        dtype=dtype,
        geometry=g,
        **image_fields(axes),
        **fields,
    )
    return spec, axes.join(g.output_shape)


@Memo
def _max_grad_spec(
    dy_shape: Shape, shape: Shape, types: tuple[DType, DType], window: tuple[Any, ...]
) -> tuple[PoolSpec, Shape]:
    dtypes.numeric(types[1], "x", ordered=True)
    return _gradient_spec(dy_shape, shape, window, dtypes.sum_dtype(dy=types[0]), "x")


@Memo
def _avg_grad_spec(
    dy_shape: Shape, input_shape: Any, dtype: DType, window: tuple[Any, ...], *counting: Any
) -> tuple[PoolSpec, Shape]:
    shape, result = given_shape(input_shape), dtypes.mean_dtype(dy=dtype)
    return _gradient_spec(
        dy_shape, shape, window, result, "input_shape", **average_fields(*counting)
    )


@compilable
def max_pool_grad(
    dy: Array,
    x: Array,
    kernel_size: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
) -> Array:
    """The gradient of `max_pool`: add each value of `dy` to the cell that won its window.

    The result has the shape of `x`, and the type of a sum of `dy`.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.max_pool_grad([10, 20], [1, 5, 2], 2, stride=1)
    array([ 0, 30,  0])
    """
    route, (dy, x) = dispatch(MAX_POOL_GRAD, (dy, x))
    route.follow(dy)
    spec, pooled = _max_grad_spec(
        tuple(dy.shape),
        tuple(x.shape),
        (route.dtype_of(dy), route.dtype_of(x)),
        (kernel_size, stride, padding, dilation, layout, ceil_mode),
    )
    dy, x = route.reshape(dy, pooled), route.reshape(x, spec.image_shape)
    return route.run(route.backend[MAX_POOL_GRAD], spec, None, dy, x)


@compilable
def avg_pool_grad(
    dy: Array,
    input_shape: Ints,
    kernel_size: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    divisor: float | None = None,
) -> Array:
    """The gradient of `avg_pool`: share each value of `dy` among its window's cells.

    `input_shape` is the whole ``x.shape``, and the options are those of the forward call.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.avg_pool_grad([2, 4], (3,), 2, stride=1)
    array([1., 3., 2.])
    """
    route, (dy,) = dispatch(AVG_POOL_GRAD, (dy,))
    window = (kernel_size, stride, padding, dilation, layout, ceil_mode)
    spec, pooled = _avg_grad_spec(
        tuple(dy.shape), input_shape, route.dtype_of(dy), window, count_include_pad, divisor
    )
    return route.run(route.backend[AVG_POOL_GRAD], spec, None, route.reshape(dy, pooled))
