"""Windows to columns, and back."""

import math
from typing import Any

import numpy as np

from convkit._args import basic, dtypes
from convkit._args.basic import Array, Ints, Shape
from convkit._args.dtypes import NDArray
from convkit._args.layout import column_order, volume_kernel, volume_layout
from convkit._args.padding import Padding, volume_padding
from convkit.reference import _arrays as arrays
from convkit.reference._windows import Windows, gather, place_windows, scatter


def _columns_shape(windows: Windows, order: str, flatten: bool) -> Shape:
    image = windows.image
    if flatten:
        rows = image.channels * math.prod(windows.kernel)
        matrix = (rows, windows.count) if order == "CFO" else (windows.count, rows)
        return image.batch + matrix
    sizes = {"C": () if image.bare else (image.channels,), "F": windows.kernel, "O": windows.output}
    return image.batch + sizes[order[0]] + sizes[order[1]] + sizes[order[2]]


def _columns_by_tap(cols: NDArray, windows: Windows, order: str) -> NDArray:
    """Columns as (taps, batch items, channels, windows); a view if `cols` is contiguous."""
    sizes = {"C": windows.image.channels, "F": math.prod(windows.kernel), "O": windows.count}
    cols = cols.reshape(math.prod(windows.image.batch), *(sizes[letter] for letter in order))
    return cols.transpose([f"N{order}".index(letter) for letter in "FNCO"])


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
    """The plain twin of `convkit.im2col`."""
    x = dtypes.as_numpy(x, "x")
    order = column_order(order)
    windows = place_windows(
        x.shape, kernel_size, stride, padding, dilation, layout, ceil_mode, padding_mode
    )
    fill = dtypes.fill_cell(fill_value, x.dtype)
    planes = arrays.to_planes(x, windows.image)
    cols = np.empty(_columns_shape(windows, order, basic.flag(flatten, "flatten")), x.dtype)
    for tap, source in zip(_columns_by_tap(cols, windows, order), windows.sources()):
        tap[...] = gather(planes, source, fill)
    return arrays.deliver(cols, x.dtype, out)


def _fold(taps: NDArray, windows: Windows) -> NDArray:
    """Sum (taps, ..., windows) into (..., cells)."""
    planes = np.zeros((*taps.shape[1:-1], math.prod(windows.image.spatial)), taps.dtype)
    for tap, source in zip(taps, windows.sources()):
        scatter(planes, source, tap)
    return planes


def _stitch(taps: NDArray, windows: Windows, weights: NDArray, fill: NDArray | None) -> NDArray:
    """The weighted mean of the taps that land on each cell. Padding is discarded."""
    windows = windows.with_modes("constant")
    weights = weights.astype(np.float64).reshape(-1, 1)
    sums = _fold(taps * weights[:, None, None], windows)
    totals = _fold(np.broadcast_to(weights, (weights.size, windows.count)), windows)
    if fill is None and sums.size and not totals.all():
        raise ValueError(
            "A cell has no window over it, or weights that sum to zero, so it has no mean. "
            "Cut the patches with padding='cover', or pass fill_value."
        )
    return sums / totals if fill is None else np.where(totals == 0, fill, sums / totals)


@arrays.quietly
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
    """The plain twin of `convkit.col2im`."""
    cols = dtypes.as_numpy(cols, "cols")
    weights, weights_type = arrays.optional_weights(weights, "weights")
    order = column_order(order)
    accumulate = basic.flag(accumulate, "accumulate")
    shape = arrays.whole_shape(input_shape)
    windows = place_windows(
        shape, kernel_size, stride, padding, dilation, layout, ceil_mode, padding_mode
    )
    arrays.require_shape(cols, "cols", *(_columns_shape(windows, order, f) for f in (False, True)))
    taps = _columns_by_tap(cols, windows, order)

    if basic.choice(reduce, "reduce", ("sum", "mean")) == "sum":
        if weights is not None or fill_value is not None:
            raise ValueError("weights and fill_value need reduce='mean'.")
        result = dtypes.sum_dtype(dtype, cols=cols.dtype)
        planes = _fold(taps.astype(arrays.wide(result)), windows)
    else:
        if accumulate:
            raise ValueError("accumulate=True needs reduce='sum'.")
        result = dtypes.mean_dtype(dtype, cols=cols.dtype, weights=weights_type)
        weights = np.ones(windows.kernel) if weights is None else weights
        if weights.dtype.kind == "c":
            raise TypeError(f"weights has dtype {weights.dtype}, but must be real.")
        arrays.require_shape(weights, "weights", windows.kernel)
        fill = None if fill_value is None else dtypes.fill_cell(fill_value, result)
        planes = _stitch(taps.astype(arrays.wide(result)), windows, weights, fill)

    image = arrays.from_planes(planes, windows.image)
    if accumulate:
        if out is None:
            raise ValueError("accumulate=True needs an out to add to.")
        arrays.check_out(out, shape, result)
        image = image + out.astype(image.dtype)
    return arrays.deliver(image, result, out)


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
    """The plain twin of `convkit.vol2col`."""
    kernel, padding, layout = _volume_arguments(kernel_size, padding, layout)
    window: dict[str, Any] = {"stride": stride, "dilation": dilation, "ceil_mode": ceil_mode}
    window.update(padding=padding, padding_mode=padding_mode, layout=layout, order=order)
    return im2col(x, kernel, **window, flatten=flatten, fill_value=fill_value, out=out)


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
    """The plain twin of `convkit.col2vol`."""
    kernel, padding, layout = _volume_arguments(kernel_size, padding, layout)
    options: dict[str, Any] = {"stride": stride, "dilation": dilation, "ceil_mode": ceil_mode}
    options.update(padding=padding, padding_mode=padding_mode, layout=layout, order=order)
    options.update(reduce=reduce, weights=weights, fill_value=fill_value, accumulate=accumulate)
    return col2im(cols, input_shape, kernel, **options, dtype=dtype, out=out)


def _volume_arguments(kernel_size: Any, padding: Any, layout: str) -> tuple[Shape, Any, str]:
    return volume_kernel(kernel_size), volume_padding(padding), volume_layout(layout)
