"""`PreparedConv` and `PreparedConvTranspose`."""

import copy
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from convkit._args import activation as activations
from convkit._args import basic, dtypes
from convkit._args import conv as conv_args
from convkit._args import padding as padding_args
from convkit._args.activation import ActivationLike
from convkit._args.basic import Array, Ints, Shape
from convkit._args.dtypes import DType
from convkit._args.layout import is_channels_last
from convkit._args.padding import Padding
from convkit._backends.cpu import functions as cpu
from convkit._backends.cpu.conv.forward import repeat_of
from convkit._backends.operations import CONV, CONV_TRANSPOSE, Operation, Signature
from convkit._backends.specs import ConvSpec
from convkit._config import chosen_backend, chosen_threads
from convkit._dispatch import dispatch
from convkit._dispatch.libraries import numpy_dtype
from convkit._dispatch.route import NUMPY_ROUTE
from convkit._dispatch.tracing import is_compiling
from convkit._ext.conv.repeats import Repeats
from convkit._ext.core.cache import Cache
from convkit._ops.conv import conv, forward_spec, weights_signature
from convkit._ops.gradients import conv_transpose, transposed_spec
from convkit._ops.window import given_shape
from convkit.geometry._transposed import output_options

_WEIGHTS = Signature(data=(), weights=CONV.weights, optional=CONV.optional)
_MOST_PACKINGS = 4  # each size of input may want its own, and Winograd's are large
_MOST_SPECS = 16  # that are found without a look at the options


class _Prepared:
    """A layer with its own copy of the weights. A subclass adds its options to `_options`."""

    _operation: ClassVar[Operation]
    _function: ClassVar[Callable[..., Array]]
    _make_spec: ClassVar[Callable[..., ConvSpec]]

    def __init__(
        self, w: Array, bias: Array, dtype: Any, activation: Any, shared: tuple[Any, ...]
    ) -> None:
        stride, padding, dilation, layout, groups, algorithm = shared
        given = (w, bias)
        route, (w, bias) = dispatch(_WEIGHTS, given)
        self._signature = weights_signature(route, given, w, bias)
        shape, w_type, bias_shape, bias_type = self._signature
        kernel = conv_args.kernel_of(shape)
        ndim = len(kernel)
        strides = basic.per_axis(stride, ndim, "stride")
        groups = conv_args.group_count(groups, w=shape[0])
        conv_args.check_bias(bias_shape, (self._output_channels(shape, groups),))
        # What can be checked without an input is checked now, against the most lenient one.
        self._given_dtype, self._dtype = dtype, numpy_dtype(dtype)
        least = dtypes.sum_dtype(self._dtype, x=np.dtype(bool), w=w_type, bias=bias_type)
        self._lenient = np.dtype(np.complex128 if self._dtype is None else self._dtype)
        self._activation = activations.checked(activation)
        if self._dtype is not None or least.kind == "c":
            activations.resolve(activation, least)
        self._options: dict[str, Any] = {
            "stride": strides,
            "padding": padding_args.padding(padding, ndim),
            "dilation": basic.per_axis(dilation, ndim, "dilation"),
            "layout": "channels_last" if is_channels_last(layout, ndim) else "channels_first",
            "groups": groups,
            "algorithm": conv_args.algorithm(algorithm, kernel, strides, self._lenient),
        }
        self._w = route.snapshot(given[0], w)
        self._bias: Array = None if bias is None else route.snapshot(given[1], bias)
        self._packed, self._specs = Cache(_MOST_PACKINGS), Cache(_MOST_SPECS)
        self._repeats = Repeats(_MOST_SPECS)
        # Lists stay lists, and so stay weak.
        arrays: tuple[Array, Array] = (self._w, self._bias)
        self._arrays = tuple(
            array.tolist() if isinstance(kind, str) else array
            for array, kind in zip(arrays, (w_type, bias_type))
        )

    def _output_channels(self, w_shape: Shape, groups: int) -> int:
        raise NotImplementedError

    def _keywords(self) -> dict[str, Any]:
        """With `_arrays`, the public arguments that would make it again."""
        return {**self._options, "dtype": self._given_dtype, "activation": self._activation}

    def _spec(self, shape: Shape, x_type: DType, dtype: Any) -> ConvSpec:
        options = tuple(self._options.values())
        make = type(self)._make_spec
        return make(shape, x_type, self._signature, dtype, options, self._activation)

    def __call__(self, x: Array, out: Array = None, *, add: Array = None) -> Array:
        """Apply the layer to `x`. `out` and `add` are as in `conv`."""
        if is_compiling():
            return type(self)._function(x, *self._arrays, out=out, add=add, **self._keywords())
        if out is None and chosen_backend.get() is None:
            y = self._repeats.call(x, add, chosen_threads.get())
            if y is not None:
                return y
        operation, given = self._operation, x
        route, (x, w, bias, add) = dispatch(operation, (x, self._w, self._bias, add))
        if add is not None:
            route.follow(x, w, bias)
        dtype = self._given_dtype
        key = x.shape, route.dtype_of(x), None if dtype is None else route.parse_dtype(dtype)
        if type(x) is np.ndarray or route.name == "cuda":  # Other shapes may be symbolic.
            spec = self._specs.get(key) or self._specs.put(key, self._spec(*key))
        else:
            spec = self._spec(tuple(x.shape), *key[1:])
        add = add if add is None else route.addend(add, spec)
        y = route.run(route.backend[operation], spec, out, x, w, bias, add, self._packed)
        repeats = x is given and out is None and route is NUMPY_ROUTE and operation is CONV
        if repeats and (repeat := repeat_of(spec, x, w, self._packed)):
            self._repeats.put(x, repeat)
        return y

    def __repr__(self) -> str:
        shown = self._options | ({"activation": self._activation} if self._activation else {})
        options = ", ".join(f"{name}={value!r}" for name, value in shown.items())
        return f"<{type(self).__name__} of weights {self._signature[0]}, {options}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Packed weights suit one processor, so a pickle holds the public arguments only.
        return functools.partial(type(self), **self._keywords()), self._arrays


class PreparedConv(_Prepared):
    """A `conv` whose weights are copied now, and packed once for the kernels that use them.

    Takes the options of `conv`. One instance serves any input shape and may be called from
    several threads. Weights that track gradients are refused, because the copy would not.

    Examples
    --------
    >>> import convkit as ck
    >>> difference = ck.PreparedConv([[[-1, 1]]])
    >>> difference([[1, 4, 9, 16]])
    array([[3, 5, 7]])
    >>> ck.PreparedConv([[[-1, 1]]], activation="relu")([[1, 4, 9, 16]], add=[[-5, -5, -5]])
    array([[0, 0, 2]])
    """

    _operation, _function, _make_spec = CONV, conv, forward_spec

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
        activation: ActivationLike = None,
    ) -> None:
        shared = (stride, padding, dilation, layout, groups, algorithm)
        super().__init__(w, bias, dtype, activation, shared)
        dtypes.fill_cell(fill_value, dtypes.accumulator(self._lenient))
        self._options.update(
            padding_mode=padding_args.padding_mode(padding_mode),
            fill_value=copy.copy(fill_value),
            flip=basic.flag(flip, "flip"),
        )

    def _output_channels(self, w_shape: Shape, groups: int) -> int:
        return w_shape[0]

    def explain(self, input_shape: Ints, input_dtype: Any = None) -> str:
        """Say which CPU algorithm a contiguous input of `input_shape` gets, and why.

        `input_dtype` defaults to that of the weights.
        """
        w_type = self._signature[1]
        w_type = w_type if isinstance(w_type, np.dtype) else np.dtype(numpy_dtype(self._w.dtype))
        x_type = w_type if input_dtype is None else np.dtype(numpy_dtype(input_dtype))
        spec = self._spec(given_shape(input_shape), x_type, self._dtype)
        return cpu.explain_conv(spec, x_type, w_type)


class PreparedConvTranspose(_Prepared):
    """A `conv_transpose` whose weights are copied now, and packed once.

    Takes the options of `conv_transpose`, and is called as `PreparedConv` is.

    Examples
    --------
    >>> import convkit as ck
    >>> upsample = ck.PreparedConvTranspose([[[1, 1]]], stride=2, activation="relu")
    >>> upsample([[1, -2, 3]])
    array([[1, 1, 0, 0, 3, 3]])
    """

    _operation, _function, _make_spec = CONV_TRANSPOSE, conv_transpose, transposed_spec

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
        output_padding: Ints = 0,
        output_shape: Ints | None = None,
        activation: ActivationLike = None,
    ) -> None:
        shared = (stride, padding, dilation, layout, groups, algorithm)
        super().__init__(w, bias, dtype, activation, shared)
        steps = self._options["stride"], self._options["dilation"]
        extras, lengths = output_options(*steps, output_padding, output_shape)
        self._options.update(output_padding=extras, output_shape=lengths)

    def _output_channels(self, w_shape: Shape, groups: int) -> int:
        return w_shape[1] * groups


PreparedConv.__module__ = PreparedConvTranspose.__module__ = "convkit"
