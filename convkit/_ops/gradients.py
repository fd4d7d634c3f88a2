"""`conv_transpose` and the two gradients of `conv`."""

from typing import Any

from convkit._args import basic, dtypes
from convkit._args import conv as conv_args
from convkit._args import padding as padding_args
from convkit._args.activation import ActivationLike
from convkit._args.basic import Array, Ints, Shape
from convkit._args.dtypes import DType
from convkit._args.layout import split_axes
from convkit._args.padding import Padding
from convkit._backends.operations import CONV_GRAD_INPUT, CONV_GRAD_WEIGHT, CONV_TRANSPOSE
from convkit._backends.specs import ConvSpec
from convkit._dispatch import dispatch
from convkit._dispatch.tracing import compilable
from convkit._ext.core.cache import Memo
from convkit._ops.conv import weights_signature
from convkit._ops.conv_spec import conv_spec
from convkit._ops.window import expect_shape, given_shape, resolve_window
from convkit.geometry._transposed import transposed_geometry


@Memo
def transposed_spec(
    shape: Shape,
    x_type: DType,
    weights: tuple[Any, ...],
    dtype: Any,
    options: tuple[Any, ...],
    activation: Any = None,
) -> ConvSpec:
    """The spec of `conv_transpose`."""
    w_shape, w_type, bias_shape, bias_type = weights
    stride, padding, dilation, layout, groups, algorithm, *output = options
    result = dtypes.sum_dtype(dtype, x=x_type, w=w_type, bias=bias_type)
    kernel = conv_args.kernel_of(w_shape)
    given = split_axes(shape, len(kernel), layout, needs_channels=True)
    groups = conv_args.group_count(groups, w=w_shape[0])
    conv_args.check_channels("x", given.channels, w_shape[0], w_shape, groups)
    g = transposed_geometry(given.spatial, kernel, stride, padding, dilation, *output)
    axes = given._replace(channels=w_shape[1] * groups, spatial=g.spatial_shape)
    conv_args.check_bias(bias_shape, (axes.channels,))
    return conv_spec(
        axes.join(axes.spatial),
        result,
        axes,
        g,
        w_shape[0],
        groups=groups,
        algorithm=algorithm,
        activation=activation,
    )


@compilable
def conv_transpose(
    x: Array,
    w: Array,
    bias: Array = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    groups: int = 1,
    dtype: Any = None,
    algorithm: str = "auto",
    out: Array = None,
    output_padding: Ints = 0,
    output_shape: Ints | None = None,
    activation: ActivationLike = None,
    add: Array = None,
) -> Array:
    """The transpose of `conv` with the same `w`: spread each cell of `x` over a window.

    Parameters
    ----------
    x : array, shape (*batch, I, *spatial) or (*batch, *spatial, I)
    w : array, shape (I, O / groups, *kernel)
        Never conjugated.
    bias : array, shape (O,), optional
    stride, padding, dilation, layout, groups, dtype, algorithm, out
        Those of the forward `conv`. With span ``K``, the result's length is
        ``(n - 1) * stride + K - low - high + output_padding``. Under the "same" names and
        "causal" it is ``n * stride``.
    output_padding : int or tuple of int, default 0
        Extra cells at the high end; below the larger of `stride` and `dilation`.
    output_shape : tuple of int, optional
        The spatial lengths, instead of `output_padding`. The forward convolution must map them
        back to those of `x`.
    activation, add
        As in `conv`. They apply to every cell, also to those that no window reaches.

    See Also
    --------
    PreparedConvTranspose : Packs the weights once, for repeated calls.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.conv_transpose([[1, 2]], [[[1, 10, 100]]], stride=2)
    array([[  1,  10, 102,  20, 200]])
    """
    given = (w, bias)
    route, (x, w, bias, add) = dispatch(CONV_TRANSPOSE, (x, w, bias, add))
    if add is not None:
        route.follow(x, w, bias)
    spec = transposed_spec(
        tuple(x.shape),
        route.dtype_of(x),
        weights_signature(route, given, w, bias),
        route.parse_dtype(dtype),
        (stride, padding, dilation, layout, groups, algorithm, output_padding, output_shape),
        activation,
    )
    add = add if add is None else route.addend(add, spec)
    return route.run(route.backend[CONV_TRANSPOSE], spec, out, x, w, bias, add, None)


@Memo
def _grad_input_spec(
    shapes: tuple[Shape, Shape, Any], types: tuple[Any, ...], options: tuple[Any, ...]
) -> ConvSpec:
    dy_shape, w_shape, input_shape = shapes
    groups, algorithm, mode, fill, flip, *window = options
    result = dtypes.sum_dtype(types[2], dy=types[0], w=types[1])
    mode = padding_args.padding_mode(mode)
    shape, kernel = given_shape(input_shape), conv_args.kernel_of(w_shape)
    axes, g = resolve_window(
        shape, kernel, *window, mode=mode, name="input_shape", needs_channels=True
    )
    groups = conv_args.group_count(groups, w=w_shape[0])
    conv_args.check_channels("input_shape", axes.channels, w_shape[1] * groups, w_shape, groups)
    expect_shape("dy", dy_shape, axes.join(g.output_shape, w_shape[0]), f"conv of {shape}")
    dtypes.fill_cell(fill, dtypes.accumulator(result))
    return conv_spec(
        shape,
        result,
        axes,
        g,
        w_shape[0],
        groups=groups,
        algorithm=algorithm,
        mode=mode,
        flip=flip,
        conjugate=True,
    )


@compilable
def conv_grad_input(
    dy: Array,
    w: Array,
    input_shape: Ints,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    groups: int = 1,
    dtype: Any = None,
    algorithm: str = "auto",
    out: Array = None,
    padding_mode: str = "constant",
    fill_value: Any = 0,
    flip: bool = False,
) -> Array:
    """The gradient of `conv` with respect to `x`, given `dy` for its result.

    `input_shape` is the whole ``x.shape``, and the options are those of the forward call.
    Complex weights are conjugated, as in torch, which makes this the true adjoint. `fill_value`
    is checked, but the gradient does not depend on it.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.conv_grad_input([[1, 1]], [[[1, 10]]], (1, 3))
    array([[ 1, 11, 10]])
    """
    given = w
    route, (dy, w) = dispatch(CONV_GRAD_INPUT, (dy, w))
    spec = _grad_input_spec(
        (tuple(dy.shape), tuple(w.shape), input_shape),
        (route.dtype_of(dy), route.weight_type(given, w), route.parse_dtype(dtype)),
        (groups, algorithm, padding_mode, fill_value, flip, stride, padding, dilation, layout),
    )
    return route.run(route.backend[CONV_GRAD_INPUT], spec, out, dy, w, None, None, None)


@Memo
def _grad_weight_spec(
    shapes: tuple[Shape, Shape, Any], types: tuple[Any, ...], options: tuple[Any, ...]
) -> ConvSpec:
    dy_shape, shape, kernel_size = shapes
    groups, algorithm, mode, fill, flip, *window = options
    result = dtypes.sum_dtype(types[2], dy=types[0], x=types[1])
    mode = padding_args.padding_mode(mode)
    if basic.is_sequence(kernel_size) and len(kernel_size) == len(shape) > 2:
        raise ValueError(
            f"kernel_size={kernel_size!r} has as many entries as x of shape {shape} has axes, "
            "which leaves x no channel axis. Give the spatial lengths only: w.shape[2:]."
        )
    axes, g = resolve_window(shape, kernel_size, *window, mode=mode, needs_channels=True)
    filters = split_axes(dy_shape, g.ndim, window[-1], "dy", needs_channels=True).channels
    expect_shape("dy", dy_shape, axes.join(g.output_shape, filters), f"conv of {shape}")
    groups = conv_args.group_count(groups, x=axes.channels, dy=filters)
    return conv_spec(
        (filters, axes.channels // groups, *g.kernel_size),
        result,
        axes,
        g,
        filters,
        groups=groups,
        algorithm=algorithm,
        mode=mode,
        fill=fill,
        flip=flip,
        conjugate=True,
    )


@compilable
def conv_grad_weight(
    dy: Array,
    x: Array,
    kernel_size: Ints,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    groups: int = 1,
    dtype: Any = None,
    algorithm: str = "auto",
    out: Array = None,
    padding_mode: str = "constant",
    fill_value: Any = 0,
    flip: bool = False,
) -> Array:
    """The gradient of `conv` with respect to `w`, given `dy` for its result.

    The options are those of the forward call. The result is ``(O, I / groups, *kernel_size)``,
    summed over the batch. A complex `x` is conjugated, as in torch, and so is the `fill_value`
    that pads it. The gradient of the bias is the sum of `dy` over all but its channel axis.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.conv_grad_weight([[1, 1]], [[1, 2, 4]], (2,))
    array([[[3, 6]]])
    >>> ck.conv_grad_weight([[1, 1]], [[1, 2]], (2,), padding=[(1, 0)], fill_value=10)
    array([[[11,  3]]])
    """
    route, (dy, x) = dispatch(CONV_GRAD_WEIGHT, (dy, x))
    spec = _grad_weight_spec(
        (tuple(dy.shape), tuple(x.shape), kernel_size),
        (route.dtype_of(dy), route.dtype_of(x), route.parse_dtype(dtype)),
        (groups, algorithm, padding_mode, fill_value, flip, stride, padding, dilation, layout),
    )
    return route.run(route.backend[CONV_GRAD_WEIGHT], spec, out, dy, x)
