"""`im2col`, `col2im`, and their three-axis forms."""

import math
from typing import Any

import numpy as np

from convkit._args import basic, dtypes
from convkit._args import padding as padding_args
from convkit._args.basic import Array, Ints, Shape
from convkit._args.dtypes import DType, NDArray, Operand
from convkit._args.layout import Axes, column_order, in_column_order, volume_kernel, volume_layout
from convkit._args.padding import Padding
from convkit._backends.operations import COL2IM, IM2COL
from convkit._backends.specs import Col2imSpec, Im2colSpec
from convkit._dispatch import dispatch
from convkit._dispatch.tracing import compilable
from convkit._ext.core.cache import Memo
from convkit._ops.window import given_shape, image_fields, resolve_window
from convkit.geometry import Geometry
from convkit.geometry._weights import weightless_cell

_COVER = "Cut the patches with padding='cover', or pass fill_value."


def _column_shapes(axes: Axes, g: Geometry, order: str) -> tuple[Shape, Shape, Shape]:
    """The columns' shape for a backend, for the caller, and flattened."""
    whole = in_column_order(order, axes.batch, axes.channels, g.kernel_size, g.output_shape)
    plain = in_column_order(order.replace("C", ""), (), None, g.kernel_size, g.output_shape)
    matrix = (axes.channels * math.prod(g.kernel_size), math.prod(g.output_shape))
    flat = (*axes.batch, *(matrix if order == "CFO" else matrix[::-1]))
    return whole, plain if axes.bare else whole, flat


@Memo
def _im2col_spec(
    shape: Shape,
    dtype: DType,
    window: tuple[Any, ...],
    order: Any,
    flatten: Any,
    mode: Any,
    fill: Any,
) -> Im2colSpec:
    mode, order = padding_args.padding_mode(mode), column_order(order)
    axes, g = resolve_window(shape, *window, mode=mode)
    whole, plain, flat = _column_shapes(axes, g, order)
    return Im2colSpec(
        shape=whole,
        final_shape=flat if basic.flag(flatten, "flatten") else plain,
        dtype=dtype,
        geometry=g,
        order=order,
        mode=mode,
        fill=dtypes.fill_cell(fill, dtype),
        **image_fields(axes),
    )


@compilable
def im2col(
    x: Array,
    kernel_size: Ints,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    order: str = "CFO",
    flatten: bool = False,
    padding_mode: str = "constant",
    fill_value: Any = 0,
    out: Array = None,
) -> Array:
    """Copy every sliding window of `x`.

    Parameters
    ----------
    x : array, shape (*batch, C, *spatial) or (*batch, *spatial, C)
        Of any fixed-size dtype. It may lack the batch axes, or both batch and channel, and the
        result then lacks them too.
    kernel_size : tuple of int
        Taps on each spatial axis. An int serves when `x` is a bare signal, or has one batch axis,
        a channel axis and at least two spatial axes.
    stride, padding, dilation, ceil_mode
        As in `Geometry`.
    layout : str, default "channels_first"
        Or "channels_last", or a name such as "NHWC".
    order : {"CFO", "OCF", "OFC"}
        The result's axes after the batch: C is the channel, F the kernel's axes and O the
        output's.
    flatten : bool, default False
        Return ``(*batch, C * taps, windows)`` for "CFO", as torch's ``unfold`` does, and
        ``(*batch, windows, C * taps)`` for the other orders.
    padding_mode : {"constant", "edge", "reflect", "symmetric", "wrap"}
        As in `pad`.
    fill_value : scalar, default 0
        Fills constant padding, and the overhang of `ceil_mode` in every mode.
    out : array, optional
        Written and returned.

    See Also
    --------
    col2im : The adjoint, which sums or averages overlapping windows.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.im2col([1, 2, 3, 4, 5], 3, stride=2, padding=1, order="OCF")
    array([[0, 1, 2],
           [2, 3, 4],
           [4, 5, 0]])
    """
    route, (x,) = dispatch(IM2COL, (x,))
    window = (kernel_size, stride, padding, dilation, layout, ceil_mode)
    spec = _im2col_spec(
        tuple(x.shape), route.dtype_of(x), window, order, flatten, padding_mode, fill_value
    )
    return route.run(route.backend[IM2COL], spec, out, route.reshape(x, spec.image_shape))


def _check_covered(g: Geometry) -> None:
    """Refuse a mean over a cell that no window covers."""
    for index, axis in enumerate(g._axes):
        cell = axis.first_unread()
        if cell is not None:
            raise ValueError(
                f"No window covers cell {cell} of spatial axis {index}, so it has no mean. {_COVER}"
            )


@Memo
def _col2im_spec(
    columns: Shape,
    types: tuple[DType, Operand | None, Any],
    input_shape: Any,
    window: tuple[Any, ...],
    options: tuple[Any, ...],
) -> Col2imSpec:
    cols_type, weights_type, dtype = types
    order, mode, reduce, fill, accumulate = options
    mode, order = padding_args.padding_mode(mode), column_order(order)
    mean = basic.choice(reduce, "reduce", ("sum", "mean")) == "mean"
    accumulate = basic.flag(accumulate, "accumulate")
    shape = given_shape(input_shape)
    axes, g = resolve_window(shape, *window, mode=mode, name="input_shape")
    whole, plain, flat = _column_shapes(axes, g, order)
    if columns not in (plain, flat):
        raise ValueError(
            f"cols has shape {columns}, but im2col of input_shape={shape} in order {order!r} gives "
            f"{plain}, or {flat} flattened. Pass the options of the im2col call."
        )
    if mean and accumulate:
        raise ValueError("accumulate=True adds a sum into out. Use it with reduce='sum'.")
    if not mean and (weights_type is not None or fill is not None):
        raise ValueError("weights and fill_value belong to a mean. Pass reduce='mean' too.")
    if (
        weights_type is not None
        and dtypes.mean_dtype(cols=np.dtype(bool), weights=weights_type).kind == "c"
    ):
        raise TypeError("weights is complex, but a blend needs real weights.")
    if mean and fill is None and 0 not in shape:
        _check_covered(g)
    rule = dtypes.mean_dtype if mean else dtypes.sum_dtype
    result = rule(dtype, cols=cols_type, weights=weights_type)
    return Col2imSpec(
        shape=axes.join(axes.spatial),
        final_shape=shape,
        dtype=result,
        geometry=g,
        columns_shape=whole,
        order=order,
        mode="constant" if mean else mode,
        mean=mean,
        fill=None if fill is None else dtypes.fill_cell(fill, result),
        accumulate=accumulate,
        **image_fields(axes),
    )


def _check_weights(g: Geometry, weights: NDArray | None) -> None:
    """Refuse weights under which some cell's mean would be divided by zero."""
    if weights is None or (weights > 0).all():
        return
    cell = weightless_cell(g._axes, weights)
    if cell is not None:
        raise ValueError(
            f"The weights of the windows over cell {cell} sum to zero, so it has no mean. Use "
            f"positive weights. Or: {_COVER}"
        )


@compilable
def col2im(
    cols: Array,
    input_shape: Ints,
    kernel_size: Ints,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    order: str = "CFO",
    padding_mode: str = "constant",
    reduce: str = "sum",
    weights: Array = None,
    fill_value: Any = None,
    dtype: Any = None,
    accumulate: bool = False,
    out: Array = None,
) -> Array:
    """Put windows back where `im2col` took them from.

    Parameters
    ----------
    cols : array
        Shaped like a result of `im2col`, flattened or not.
    input_shape : tuple of int
        The whole shape of the image, batch and channels included.
    kernel_size, stride, padding, dilation, layout, ceil_mode, order, padding_mode
        As given to `im2col`.
    reduce : {"sum", "mean"}
        "sum" is the exact adjoint of `im2col` with zero fill. "mean" stitches: it discards the
        padding and averages the overlaps, so that ``col2im(im2col(x))`` restores `x`.
    weights : array of the kernel's shape, optional
        Blends the windows of a mean.
    fill_value : scalar, optional
        The mean of a cell that no window covers, or whose weights sum to zero. Without it such a
        cell is an error.
    dtype : dtype, optional
        The result's type. By default integer sums widen as in `numpy.sum`, and integer means are
        float64.
    accumulate : bool, default False
        Add the sum to what `out` holds.
    out : array, optional
        Written and returned.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.col2im([[1, 2], [4, 8]], (3,), 2, order="OCF")
    array([1, 6, 8])
    >>> ck.col2im([[1, 2], [4, 8]], (3,), 2, order="OCF", reduce="mean")
    array([1., 3., 8.])
    """
    given = weights
    route, (cols, weights) = dispatch(COL2IM, (cols, weights))
    spec = _col2im_spec(
        tuple(cols.shape),
        (route.dtype_of(cols), route.weight_type(given, weights), route.parse_dtype(dtype)),
        input_shape,
        (kernel_size, stride, padding, dilation, layout, ceil_mode),
        (order, padding_mode, reduce, fill_value, accumulate),
    )
    if spec.accumulate and out is None:
        raise ValueError("accumulate=True adds the sum into out. Pass out, or leave it False.")
    if weights is not None and tuple(weights.shape) != spec.geometry.kernel_size:
        raise ValueError(
            f"weights has shape {tuple(weights.shape)}, but must have the kernel's, "
            f"{spec.geometry.kernel_size}."
        )
    if weights is not None and spec.fill is None and 0 not in spec.shape:
        _check_weights(spec.geometry, route.peek(weights))
    cols = route.reshape(cols, spec.columns_shape)
    return route.run(route.backend[COL2IM], spec, out, cols, weights, update=spec.accumulate)


@compilable
def vol2col(
    x: Array,
    kernel_size: Ints,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    order: str = "CFO",
    flatten: bool = False,
    padding_mode: str = "constant",
    fill_value: Any = 0,
    out: Array = None,
) -> Array:
    """`im2col` on three spatial axes.

    An int `kernel_size` means ``(k, k, k)``. `padding` may also be Paddle's six amounts: depth
    low and high, then height, then width.

    Examples
    --------
    >>> import numpy as np, convkit as ck
    >>> ck.vol2col(np.zeros((5, 4, 4, 4)), 3).shape
    (5, 3, 3, 3, 2, 2, 2)
    """
    return im2col(
        x,
        volume_kernel(kernel_size),
        stride=stride,
        padding=padding_args.volume_padding(padding),
        dilation=dilation,
        layout=volume_layout(layout),
        ceil_mode=ceil_mode,
        order=order,
        flatten=flatten,
        padding_mode=padding_mode,
        fill_value=fill_value,
        out=out,
    )


@compilable
def col2vol(
    cols: Array,
    input_shape: Ints,
    kernel_size: Ints,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    order: str = "CFO",
    padding_mode: str = "constant",
    reduce: str = "sum",
    weights: Array = None,
    fill_value: Any = None,
    dtype: Any = None,
    accumulate: bool = False,
    out: Array = None,
) -> Array:
    """`col2im` on three spatial axes, with the argument forms of `vol2col`.

    Examples
    --------
    >>> import numpy as np, convkit as ck
    >>> ck.col2vol(np.ones((2, 2, 2, 1, 1, 2)), (2, 2, 3), 2)[0]
    array([[1., 2., 1.],
           [1., 2., 1.]])
    """
    return col2im(
        cols,
        input_shape,
        volume_kernel(kernel_size),
        stride=stride,
        padding=padding_args.volume_padding(padding),
        dilation=dilation,
        layout=volume_layout(layout),
        ceil_mode=ceil_mode,
        order=order,
        padding_mode=padding_mode,
        reduce=reduce,
        weights=weights,
        fill_value=fill_value,
        dtype=dtype,
        accumulate=accumulate,
        out=out,
    )
