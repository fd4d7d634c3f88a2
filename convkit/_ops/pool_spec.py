"""What the window pools share: their checks, their spec and their call."""

from typing import Any

import numpy as np

from convkit._args import basic, dtypes, pooling
from convkit._args import padding as padding_args
from convkit._args.basic import Array, Shape
from convkit._args.dtypes import DType, NDArray
from convkit._args.layout import Axes
from convkit._backends.operations import (
    AVG_POOL,
    LP_POOL,
    MAX_POOL,
    MIN_POOL,
    OPERATIONS,
    VAR_POOL,
    Operation,
)
from convkit._backends.specs import PoolSpec
from convkit._dispatch import dispatch
from convkit._ext.core.cache import Memo
from convkit._ops.placement import chosen_axes, place, run_placed
from convkit._ops.window import image_fields, resolve_window
from convkit.geometry import Geometry

_PLAIN_POOLS = (MAX_POOL, MIN_POOL, AVG_POOL, LP_POOL)


def pool_window(shape: Shape, window: tuple[Any, ...], name: str = "x") -> tuple[Axes, Geometry]:
    """`resolve_window`, with a stride that defaults to the kernel's size."""
    kernel_size, stride, *rest = window
    return resolve_window(
        shape, kernel_size, kernel_size if stride is None else stride, *rest, name=name
    )


def average_fields(count_include_pad: Any, divisor: Any) -> dict[str, Any]:
    """The fields of a `PoolSpec` that say what an average divides by."""
    return {
        "count_include_pad": basic.flag(count_include_pad, "count_include_pad"),
        "divisor": pooling.divisor(divisor),
    }


def _own_fields(operation: Operation, own: tuple[Any, ...]) -> dict[str, Any]:
    """The arguments that only this pool takes."""
    if operation is AVG_POOL:
        return average_fields(*own)
    if operation is LP_POOL:
        return {"p": pooling.exponent(*own)}
    if operation is VAR_POOL:
        return {"ddof": pooling.degrees(*own)}
    if operation in (MAX_POOL, MIN_POOL):
        return {"indices": basic.flag(own[0], "return_indices")}
    return {"q": pooling.quantile(*own)}


@Memo
def _spec(
    name: str,
    shape: Shape,
    types: tuple[DType, Any],
    kernel: tuple[Any, str | None],
    window: tuple[Any, ...],
    options: tuple[Any, ...],
    own: tuple[Any, ...],
    heights: NDArray | None,
) -> tuple[PoolSpec, Shape | None]:
    """The spec, and any transposition of x. `kernel` is a size, and a footprint's bits in hex."""
    operation, (size, bits) = OPERATIONS[name], kernel
    stride, padding, dilation, layout, ceil_mode = window
    axes, mode, fill, skip_nan, saturate = options
    saturate, skip_nan = basic.flag(saturate, "saturate"), basic.flag(skip_nan, "skip_nan")
    if operation.exact:
        usual, result, fill = pooling.ordered_types(*types, fill, saturate)
    else:
        real = operation is not AVG_POOL
        usual, result, fill = pooling.summed_types(*types, fill, saturate, real=real)
    fields = _own_fields(operation, own)
    if fields.get("indices"):
        pooling.check_indices(bits is not None, mode, skip_nan)

    if axes is None:
        image, g = pool_window(shape, (size, *window))
        output = g.output_shape
        fields.update(shape=image.join(output), final_shape=image.like_input(output), geometry=g)
        fields.update(image_fields(image))
        placed = None
    else:
        ndim = pooling.rank_on_axes(axes, size, shape, layout)
        chosen = chosen_axes(axes, ndim, shape, f"the kernel has size {size}")
        g = Geometry(
            [shape[axis] for axis in chosen],
            size,
            stride=size if stride is None else stride,
            padding=padding,
            dilation=dilation,
            ceil_mode=ceil_mode,
        )
        padding_args.check_source(g.spatial_shape, g.pads, "constant")
        placed = place(shape, chosen, g, alone=fields.get("indices", False))
        fields.update(placed.fields())

    def arranged(taps: NDArray) -> NDArray:
        taps = taps.reshape(g.kernel_size)
        taps = taps if placed is None else taps.transpose(placed.kernel_axes)
        return np.array(taps.reshape(fields["geometry"].kernel_size), order="C")

    if mode is not None:
        modes = padding_args.padding_modes(mode, g.ndim)
        padding_args.check_source(g.spatial_shape, g.pads, modes)
        fields["modes"] = modes if placed is None else placed.spread(modes, modes[0])
        fields.pop("count_include_pad", None)
    if bits is not None:
        cells = np.unpackbits(np.frombuffer(bytes.fromhex(bits), np.uint8), count=np.prod(size))
        fields["footprint"] = None if cells.all() else arranged(cells.astype(bool))
    if heights is not None:
        fill = dtypes.fill_cell(options[2], np.result_type(usual, heights.dtype))
        fields["heights"] = arranged(heights).astype(fill.dtype)
    skip_nan = skip_nan and (types[0].kind in "fc" or bool(np.isnan(fill)))
    saturate = saturate and not (operation.exact and fill.dtype == usual == result)
    extras = [fields.get(key) is not None for key in ("modes", "footprint", "heights")]
    if any(extras) or skip_nan or saturate or result != usual or operation not in _PLAIN_POOLS:
        fields.update(plain=False, fill=fill, skip_nan=skip_nan, saturate=saturate)
    return PoolSpec(dtype=result, **fields), placed and placed.x_axes


def pool(
    operation: Operation,
    x: Array,
    kernel_size: Any,
    window: tuple[Any, ...],
    options: tuple[Any, ...],
    own: tuple[Any, ...],
    dtype: Any,
    out: Array,
    heights: NDArray | None = None,
) -> Array:
    """Check and run a pool.

    `window` is (stride, padding, dilation, layout, ceil_mode), `options` is (axes, padding_mode,
    fill_value, skip_nan, saturate), and `own` holds the arguments that only this pool takes.
    A maximum or minimum first adds `heights`, floats of the kernel's size, to the taps.
    """
    route, (cells,) = dispatch(operation, (x,))
    kernel: tuple[Any, str | None] = (kernel_size, None)
    if type(kernel_size) not in (int, tuple):
        footprint = pooling.footprint(kernel_size)
        if footprint is not None:  # As a string, a large one can be part of a key too.
            kernel = (footprint.shape, np.packbits(footprint).tobytes().hex())
    types = (route.dtype_of(cells), route.parse_dtype(dtype))
    spec, x_axes = _spec(
        operation.name, tuple(cells.shape), types, kernel, window, options, own, heights
    )
    if spec.indices and not (spec.plain and out is None):
        found = pool(operation, x, kernel_size, window, (*options[:2], 0, 0, 0), own, None, None)
        return pool(operation, x, kernel_size, window, options, (False,), dtype, out), found[1]
    return run_placed(route, route.backend[operation], spec, x_axes, out, cells)
