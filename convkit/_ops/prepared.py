"""`PreparedConv`."""

import copy
import functools
from typing import Any

import numpy as np

from convkit._args import basic, dtypes
from convkit._args import conv as conv_args
from convkit._args import padding as padding_args
from convkit._args.basic import Array, Ints
from convkit._args.layout import is_channels_last
from convkit._args.padding import Padding
from convkit._backends.cpu import functions as cpu
from convkit._backends.operations import CONV, Signature
from convkit._dispatch import dispatch
from convkit._dispatch.libraries import numpy_dtype
from convkit._dispatch.tracing import is_compiling
from convkit._ext.core.cache import Cache
from convkit._ops.conv import conv, forward_spec, weights_signature
from convkit._ops.window import given_shape

_WEIGHTS = Signature(data=(), weights=CONV.weights, optional=CONV.optional)
_MOST_PACKINGS = 4  # each size of input may want its own, and Winograd's are large
_OPTIONS = (
    "stride",
    "padding",
    "dilation",
    "layout",
    "groups",
    "algorithm",
    "padding_mode",
    "fill_value",
    "flip",
)


class PreparedConv:
    """A `conv` whose weights are copied now, and packed once for the kernels that use them.

    Takes the options of `conv`. One instance serves any input shape and may be called from
    several threads. Weights that track gradients are refused, because the copy would not.

    Examples
    --------
    >>> import convkit as ck
    >>> difference = ck.PreparedConv([[[-1, 1]]])
    >>> difference([[1, 4, 9, 16]])
    array([[3, 5, 7]])
    """

    def __init__(
        self,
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
        padding_mode: str = "constant",
        fill_value: Any = 0,
        flip: bool = False,
    ) -> None:
        given = (w, bias)
        route, (w, bias) = dispatch(_WEIGHTS, given)
        self._signature = weights_signature(route, given, w, bias)
        shape, w_type, bias_shape, bias_type = self._signature
        kernel = conv_args.kernel_of(shape)
        ndim = len(kernel)
        strides = basic.per_axis(stride, ndim, "stride")
        conv_args.check_bias(bias_shape, shape[:1])
        # What can be checked without an input is checked now, against the most lenient one.
        self._given_dtype, self._dtype = dtype, numpy_dtype(dtype)
        dtypes.sum_dtype(self._dtype, x=np.dtype(bool), w=w_type, bias=bias_type)
        lenient = np.dtype(np.complex128 if self._dtype is None else self._dtype)
        dtypes.fill_cell(fill_value, dtypes.accumulator(lenient))
        self._options = (
            strides,
            padding_args.padding(padding, ndim),
            basic.per_axis(dilation, ndim, "dilation"),
            "channels_last" if is_channels_last(layout, ndim) else "channels_first",
            conv_args.group_count(groups, w=shape[0]),
            conv_args.algorithm(algorithm, kernel, strides, lenient),
            padding_args.padding_mode(padding_mode),
            copy.copy(fill_value),
            basic.flag(flip, "flip"),
        )
        self._w = route.snapshot(given[0], w)
        self._bias: Array = None if bias is None else route.snapshot(given[1], bias)
        self._packed = Cache(_MOST_PACKINGS)
        # The public arguments that would make it again. Lists stay lists, and so stay weak.
        self._keywords: dict[str, Any] = dict(zip(_OPTIONS, self._options), dtype=dtype)
        arrays: tuple[Array, Array] = (self._w, self._bias)
        self._arrays = tuple(
            array.tolist() if isinstance(kind, str) else array
            for array, kind in zip(arrays, (w_type, bias_type))
        )

    def __call__(self, x: Array, out: Array = None) -> Array:
        """Convolve `x`. If `out` is given, it is written and returned."""
        if is_compiling():
            return conv(x, *self._arrays, out=out, **self._keywords)
        route, (x, w, bias, add) = dispatch(CONV, (x, self._w, self._bias, None))
        dtype = route.parse_dtype(self._given_dtype)
        spec = forward_spec(
            tuple(x.shape), route.dtype_of(x), self._signature, dtype, self._options
        )
        return route.run(route.backend[CONV], spec, out, x, w, bias, add, self._packed)

    def explain(self, input_shape: Ints, input_dtype: Any = None) -> str:
        """Say which CPU algorithm a contiguous input of `input_shape` gets, and why.

        `input_dtype` defaults to that of the weights.
        """
        w_type = self._signature[1]
        w_type = w_type if isinstance(w_type, np.dtype) else np.dtype(numpy_dtype(self._w.dtype))
        x_type = w_type if input_dtype is None else np.dtype(numpy_dtype(input_dtype))
        spec = forward_spec(
            given_shape(input_shape), x_type, self._signature, self._dtype, self._options
        )
        return cpu.explain_conv(spec, x_type, w_type)

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in zip(_OPTIONS, self._options))
        return f"<PreparedConv of weights {self._signature[0]}, {options}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Packed weights suit one processor, so a pickle holds the public arguments only.
        return functools.partial(type(self), **self._keywords), self._arrays


PreparedConv.__module__ = "convkit"
