"""`conv` and `local_conv`."""

from typing import Any

from convkit._args import basic, dtypes
from convkit._args import conv as conv_args
from convkit._args import padding as padding_args
from convkit._args.activation import ActivationLike
from convkit._args.basic import Array, Ints, Shape
from convkit._args.layout import split_axes
from convkit._args.padding import Padding
from convkit._backends.operations import CONV, LOCAL_CONV
from convkit._backends.specs import ConvSpec
from convkit._dispatch import dispatch
from convkit._dispatch.route import Route
from convkit._dispatch.tracing import compilable
from convkit._ext.core.cache import Memo
from convkit._ops.conv_spec import conv_spec
from convkit._ops.window import resolve_window


def weights_signature(
    route: Route, given: tuple[Any, Any], w: Array, bias: Array
) -> tuple[Any, ...]:
    """The shapes and types of weights and bias, as a cache key."""
    return (
        tuple(w.shape),
        route.weight_type(given[0], w),
        None if bias is None else tuple(bias.shape),
        route.weight_type(given[1], bias),
    )


@Memo
def forward_spec(
    shape: Shape,
    x_type: dtypes.DType,
    weights: tuple[Any, ...],
    dtype: Any,
    options: tuple[Any, ...],
    activation: Any = None,
) -> ConvSpec:
    """The spec of `conv`."""
    w_shape, w_type, bias_shape, bias_type = weights
    stride, padding, dilation, layout, groups, algorithm, mode, fill, flip = options
    result = dtypes.sum_dtype(dtype, x=x_type, w=w_type, bias=bias_type)
    mode = padding_args.padding_mode(mode)
    kernel = conv_args.kernel_of(w_shape)
    groups = conv_args.group_count(groups, w=w_shape[0])
    # Channels first: under the wrong layout, they explain more than a window that does not fit.
    channels = split_axes(shape, len(kernel), layout, needs_channels=True).channels
    conv_args.check_channels("x", channels, w_shape[1] * groups, w_shape, groups)
    axes, g = resolve_window(shape, kernel, stride, padding, dilation, layout, mode=mode)
    conv_args.check_bias(bias_shape, w_shape[:1])
    return conv_spec(
        axes.join(g.output_shape, w_shape[0]),
        result,
        axes,
        g,
        w_shape[0],
        groups=groups,
        algorithm=algorithm,
        mode=mode,
        fill=fill,
        flip=flip,
        activation=activation,
    )


@compilable
def conv(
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
    padding_mode: str = "constant",
    fill_value: Any = 0,
    flip: bool = False,
    activation: ActivationLike = None,
    add: Array = None,
) -> Array:
    """Cross-correlate `x` with a bank of filters, as a convolution layer does.

    Parameters
    ----------
    x : array, shape (*batch, I, *spatial) or (*batch, *spatial, I)
        The batch axes are optional.
    w : array, shape (O, I / groups, *kernel)
        The same in both layouts. Its rank gives the number of spatial axes. A list is weak, like
        a Python scalar: it does not widen `x`.
    bias : array, shape (O,), optional
    stride, padding, dilation
        As in `Geometry`.
    layout : str, default "channels_first"
        Or "channels_last", or a name such as "NHWC". The result has the same layout.
    groups : int, default 1
        Splits both channel axes into this many independent convolutions.
    dtype : dtype, optional
        The result's type; sums run in it or wider. By default the operands promote as in NumPy,
        and integers widen as in `numpy.sum`.
    algorithm : {"auto", "direct", "winograd"}
        Under "auto", a huge cell, a NaN or an infinity changes only the results whose window
        holds it: where Winograd's transforms would spread one, those windows are summed directly.
        "auto" may transform long and strided kernels too, in pieces, which "winograd" refuses.
        Transforms round more than direct sums, and relative to the largest value in the window.
        Ask for "direct" when a kernel's far tails matter, or when small integers stored as floats
        must sum exactly.
    out : array, optional
        Written and returned.
    padding_mode : {"constant", "edge", "reflect", "symmetric", "wrap"}
        As in `pad`.
    fill_value : scalar, default 0
        The value of constant padding.
    flip : bool, default False
        Reverse the kernel, which makes this a true convolution.
    activation : {"relu", "gelu", "silu"} or (low, high), optional
        The result is ``activation(sum + bias + add)``, rounded once. "gelu" is
        ``v * (1 + erf(v / sqrt(2))) / 2``, and "silu" is ``v / (1 + exp(-v))``. A pair clips, and
        either bound may be None. A NaN stays NaN. Complex results take no activation, and integer
        ones only "relu" and whole bounds. Those are clipped before they wrap, so ``(0, 255)``
        saturates a uint8 result, and "relu" does not.
    add : array, optional
        Of the result's shape, dtype and library, and never broadcast. It may overlap `out`, or be
        `out` itself.

    Returns
    -------
    array, shape (*batch, O, *output) or (*batch, *output, O)

    See Also
    --------
    PreparedConv : Packs the weights once, for repeated calls.
    correlate : Filters a bare array with a bare kernel.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.conv([[1, 2, 3, 4]], [[[1, 10]], [[1, -1]]])
    array([[21, 32, 43],
           [-1, -1, -1]])
    >>> ck.conv([[1, 2, 3, 4]], [[[1, -1]]], add=[[0, 3, 9]], activation=(0, 6))
    array([[0, 2, 6]])
    """
    given = (w, bias)
    route, (x, w, bias, add) = dispatch(CONV, (x, w, bias, add))
    if add is not None:
        route.follow(x, w, bias)
    spec = forward_spec(
        tuple(x.shape),
        route.dtype_of(x),
        weights_signature(route, given, w, bias),
        route.parse_dtype(dtype),
        (stride, padding, dilation, layout, groups, algorithm, padding_mode, fill_value, flip),
        activation,
    )
    add = add if add is None else route.addend(add, spec)
    return route.run(route.backend[CONV], spec, out, x, w, bias, add, None)


@Memo
def _local_spec(
    shape: Shape, x_type: dtypes.DType, weights: tuple[Any, ...], window: tuple[Any, ...]
) -> ConvSpec:
    w_shape, w_type, bias_shape, bias_type = weights
    result = dtypes.sum_dtype(x=x_type, w=w_type, bias=bias_type)
    if len(w_shape) < 4 or len(w_shape) % 2:
        raise ValueError(f"w has shape {w_shape}, but must be (O, *output_spatial, I, *kernel).")
    ndim = basic.spatial_rank(len(w_shape) // 2 - 1, f"w of shape {w_shape}")
    axes, g = resolve_window(shape, w_shape[-ndim:], *window, needs_channels=True)
    expected = (w_shape[0], *g.output_shape, axes.channels, *g.kernel_size)
    if w_shape != expected:
        raise ValueError(
            f"w has shape {w_shape}, but x of shape {shape} needs (O, *output_spatial, I, *kernel) "
            f"= {expected}."
        )
    conv_args.check_bias(bias_shape, w_shape[:1], w_shape[: ndim + 1])
    return conv_spec(axes.join(g.output_shape, w_shape[0]), result, axes, g, w_shape[0])


@compilable
def local_conv(
    x: Array,
    w: Array,
    bias: Array = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
) -> Array:
    """Like `conv`, with separate weights at every output position.

    Parameters
    ----------
    x : array, shape (*batch, I, *spatial) or (*batch, *spatial, I)
    w : array, shape (O, *output_spatial, I, *kernel)
    bias : array, shape (O,) or (O, *output_spatial), optional
    stride, padding, dilation, layout
        As in `conv`.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.local_conv([[1, 2, 3]], [[[[1, 10]], [[100, 1000]]]])
    array([[  21, 3200]])
    """
    given = (w, bias)
    route, (x, w, bias) = dispatch(LOCAL_CONV, (x, w, bias))
    spec = _local_spec(
        tuple(x.shape),
        route.dtype_of(x),
        weights_signature(route, given, w, bias),
        (stride, padding, dilation, layout),
    )
    return route.run(route.backend[LOCAL_CONV], spec, None, x, w, bias)
