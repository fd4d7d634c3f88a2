"""`correlate`, `convolve` and `correlate_separable`."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from convkit._args import basic, dtypes
from convkit._args import conv as conv_args
from convkit._args.basic import Array, Ints
from convkit._args.dtypes import NDArray, Operand
from convkit._args.factors import check_outer
from convkit._args.padding import Modes, Padding
from convkit.reference import _arrays as arrays
from convkit.reference._windows import gather, place_windows


@arrays.quietly
def _filter(
    x: Array,
    factors: dict[str, tuple[NDArray, Operand]],
    options: tuple[Any, ...],
    dtype: Any,
    out: Array,
    flip: bool = False,
) -> Array:
    """The kernel is the outer product of `factors`, which come by name and with their types."""
    axes, stride, padding, dilation, modes, fill_value, algorithm, saturate = options
    x = dtypes.as_numpy(x, "x")
    types = {"x": x.dtype, **{name: kind for name, (_, kind) in factors.items()}}
    if saturate := basic.flag(saturate, "saturate"):
        result = dtypes.saturated_dtype(dtype, **types)
        fill = dtypes.saturated_fill(fill_value, **types)
        # Python's integers never wrap.
        wide = fill.dtype if fill.dtype.kind == "f" else np.dtype(object)
    else:
        result = dtypes.sum_dtype(dtype, **types)
        fill, wide = dtypes.fill_cell(fill_value, dtypes.accumulator(result)), arrays.wide(result)
    size = tuple(n for factor, _ in factors.values() for n in factor.shape)
    last = range(-basic.spatial_rank(len(size), "kernel"), 0)
    chosen = basic.axis_numbers(last if axes is None else axes, x.ndim)
    if len(chosen) != len(size):
        raise ValueError(f"axes={axes!r} must name one axis for each of {size}.")
    x = np.moveaxis(x, chosen, last)
    windows = place_windows(x.shape, size, stride, padding, dilation, "channels_first")
    windows = windows.with_modes(modes)
    if conv_args.filter_algorithm(algorithm) == "separable" and len(factors) == 1:
        check_outer(*(factor for factor, _ in factors.values()))

    kernel = functools.reduce(np.multiply.outer, (f.astype(wide) for f, _ in factors.values()))
    planes = arrays.to_planes(x, windows.image).astype(wide)
    y = np.zeros((*planes.shape[:-1], windows.count), wide)
    # Reversing the taps in C order reverses every axis of the kernel.
    for weight, source in zip(kernel.ravel()[:: -1 if flip else 1], windows.sources()):
        y += weight * gather(planes, source, fill.astype(wide))
    y = np.moveaxis(arrays.from_planes(y, windows.result()), last, chosen)
    return arrays.deliver(arrays.saturated(y, result) if saturate else y, result, out)


def correlate(
    x: Array,
    kernel: Array,
    *,
    axes: Ints | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    padding_mode: Modes = "constant",
    fill_value: Any = 0,
    dtype: Any = None,
    out: Array = None,
    algorithm: str = "auto",
    saturate: bool = False,
) -> Array:
    """The plain twin of `convkit.correlate`. `algorithm` is checked, and changes nothing."""
    options = (axes, stride, padding, dilation, padding_mode, fill_value, algorithm, saturate)
    factors = {"kernel": arrays.weights_and_type(kernel, "kernel")}
    return _filter(x, factors, options, dtype, out)


def convolve(
    x: Array,
    kernel: Array,
    *,
    axes: Ints | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    padding_mode: Modes = "constant",
    fill_value: Any = 0,
    dtype: Any = None,
    out: Array = None,
    algorithm: str = "auto",
    saturate: bool = False,
) -> Array:
    """The plain twin of `convkit.convolve`."""
    options = (axes, stride, padding, dilation, padding_mode, fill_value, algorithm, saturate)
    factors = {"kernel": arrays.weights_and_type(kernel, "kernel")}
    return _filter(x, factors, options, dtype, out, flip=True)


def correlate_separable(
    x: Array,
    kernels: Sequence[Array],
    *,
    axes: Ints | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    padding_mode: Modes = "constant",
    fill_value: Any = 0,
    dtype: Any = None,
    out: Array = None,
    algorithm: str = "auto",
    saturate: bool = False,
) -> Array:
    """The plain twin of `convkit.correlate_separable`. It builds the whole kernel."""
    options = (axes, stride, padding, dilation, padding_mode, fill_value, algorithm, saturate)
    factors = {}
    for axis, kernel in enumerate(conv_args.separate_kernels(kernels)):
        name = f"kernels[{axis}]"
        factors[name] = arrays.weights_and_type(kernel, name)
        if factors[name][0].ndim != 1:
            raise ValueError(f"{name} has shape {factors[name][0].shape}, but must have one axis.")
    return _filter(x, factors, options, dtype, out)
