"""`pad`."""

import functools
from collections.abc import Callable
from typing import Any

from convkit._args import padding
from convkit._args.basic import MAX_SIZE, Array, Ints, Shape, axis_numbers
from convkit._args.dtypes import DType, fill_cell
from convkit._backends.operations import PAD
from convkit._backends.specs import PadSpec
from convkit._dispatch import dispatch
from convkit._dispatch.tracing import compilable
from convkit._ext.core.cache import Memo


@Memo
def _spec(
    shape: Shape, dtype: DType, pad_width: Any, mode: Any, constant_values: Any, axes: Any
) -> PadSpec:
    mode = padding.padding_mode(mode, "mode")
    chosen = tuple(range(len(shape))) if axes is None else axis_numbers(axes, len(shape))
    if isinstance(pad_width, dict) and axes is not None:
        raise ValueError("A dict for pad_width names its own axes. Leave axes out.")
    widths = dict(zip(chosen, padding.pad_widths(pad_width, len(chosen))))
    values = dict(zip(chosen, padding.numpy_pairs(constant_values, len(chosen), "constant_values")))
    pads = tuple(widths.get(axis, (0, 0)) for axis in range(len(shape)))
    padding.check_source(shape, pads, mode, "pad_width")
    result = tuple(n + low + high for n, (low, high) in zip(shape, pads))
    if any(length > MAX_SIZE for length in result):
        raise ValueError(f"pad_width={pads} makes an axis that overflows 64 bits. Pad less.")
    fills = tuple(
        (fill_cell(before, dtype, "constant_values"), fill_cell(after, dtype, "constant_values"))
        for before, after in (values.get(axis, (0, 0)) for axis in range(len(shape)))
    )
    return PadSpec(shape=result, final_shape=result, dtype=dtype, pads=pads, mode=mode, fills=fills)


def _bordered(
    function: Callable[..., Array], spec: PadSpec, x: Array, fill: Array, out: Array = None
) -> Array:
    """A backend's `pad`, and then `fill`, a 0-d array beside `x`, in every constant border."""
    y = function(spec, x, out=out)
    if spec.mode == "constant":
        for axis, (length, (low, high)) in enumerate(zip(spec.shape, spec.pads)):
            for width, border in (low, slice(low)), (high, slice(max(length - high, 0), None)):
                if width > 0:
                    y[(slice(None),) * axis + (border,)] = fill
    return y


@compilable
def pad(
    x: Array,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = 0,
    axes: Ints | None = None,
    out: Array = None,
) -> Array:
    """Pad or crop `x`, as `numpy.pad` does.

    Parameters
    ----------
    x : array
        Of any fixed-size dtype. Cells are moved bit for bit.
    pad_width : int, (before, after), or a pair for each axis
        Cells to add. Negative widths crop first, and the rest pads what is left.
    mode : {"constant", "edge", "reflect", "symmetric", "wrap"}
        torch's "zeros", "replicate" and "circular" work too.
    constant_values : scalar, (before, after), or a pair for each axis
        The fill of constant mode. A value that the dtype cannot hold is refused.
    axes : int or tuple of int, optional
        The axes that `pad_width` and `constant_values` describe; by default all.
    out : array, optional
        Written and returned.

    Returns
    -------
    array
        Of length ``n + before + after`` on each axis.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.pad([1, 2, 3], (4, 0), "reflect")
    array([1, 2, 3, 2, 1, 2, 3])
    >>> ck.pad([[1, 2, 3]], (-1, 2), axes=-1)
    array([[2, 3, 0, 0]])
    """
    route, (x,) = dispatch(PAD, (x,))
    shape, dtype = tuple(x.shape), route.dtype_of(x)
    fill = None if type(constant_values) is int else route.unread_fill(constant_values, dtype)
    if fill is not None:
        spec = _spec(shape, dtype, pad_width, mode, 0, axes)
        return route.run(functools.partial(_bordered, route.backend[PAD]), spec, out, x, fill)
    spec = _spec(shape, dtype, pad_width, mode, constant_values, axes)
    return route.run(route.backend[PAD], spec, out, x)
