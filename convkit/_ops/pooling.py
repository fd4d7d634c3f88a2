"""The window pools and the adaptive pools."""

from typing import Any

from convkit._args import basic, dtypes, pooling
from convkit._args.basic import Array, Ints, Shape
from convkit._args.dtypes import DType
from convkit._args.layout import Axes, split_axes, window_rank
from convkit._args.padding import Padding
from convkit._backends.operations import (
    ADAPTIVE_AVG_POOL,
    ADAPTIVE_MAX_POOL,
    AVG_POOL,
    LP_POOL,
    MAX_POOL,
    MIN_POOL,
)
from convkit._backends.specs import AdaptiveSpec, PoolSpec
from convkit._dispatch import dispatch
from convkit._ext.core.cache import Memo
from convkit._ops.window import image_fields, resolve_window
from convkit.geometry import Geometry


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


def _spec(shape: Shape, window: tuple[Any, ...], dtype: DType, **fields: Any) -> PoolSpec:
    axes, g = pool_window(shape, window)
    return PoolSpec(
        shape=axes.join(g.output_shape),
        final_shape=axes.like_input(g.output_shape),
        dtype=dtype,
        geometry=g,
        **image_fields(axes),
        **fields,
    )


@Memo
def _extreme_spec(shape: Shape, dtype: DType, window: tuple[Any, ...], indices: Any) -> PoolSpec:
    result = dtypes.numeric(dtype, "x", ordered=True)
    return _spec(shape, window, result, indices=basic.flag(indices, "return_indices"))


@Memo
def _avg_spec(shape: Shape, dtype: DType, window: tuple[Any, ...], *counting: Any) -> PoolSpec:
    return _spec(shape, window, dtypes.mean_dtype(x=dtype), **average_fields(*counting))


@Memo
def _lp_spec(shape: Shape, dtype: DType, window: tuple[Any, ...], p: Any) -> PoolSpec:
    result = dtypes.real_dtype(dtypes.mean_dtype(x=dtype))
    return _spec(shape, window, result, p=pooling.exponent(p))


def max_pool(
    x: Array,
    kernel_size: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array:
    """The largest value in each window.

    Padding never wins, NaN always does, and ties go to the first cell in C order. A window with
    no input cell gives ``-inf`` (or the lowest integer) and index -1.

    Parameters
    ----------
    x, kernel_size, layout
        As in `im2col`.
    stride, padding, dilation, ceil_mode
        As in `Geometry`. The stride defaults to the kernel's size.
    return_indices : bool, default False
        Also return each winner's flat position within its spatial plane, as int64.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.max_pool([3, 1, 4, 4], 2, return_indices=True)
    (array([3, 4]), array([0, 2]))
    """
    route, (x,) = dispatch(MAX_POOL, (x,))
    window = (kernel_size, stride, padding, dilation, layout, ceil_mode)
    spec = _extreme_spec(tuple(x.shape), route.dtype_of(x), window, return_indices)
    return route.run(route.backend[MAX_POOL], spec, None, route.reshape(x, spec.image_shape))


def min_pool(
    x: Array,
    kernel_size: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Array:
    """The smallest value in each window. The arguments are those of `max_pool`.

    Padding never wins, NaN always does, and ties go to the first cell in C order. A window with
    no input cell gives ``inf`` (or the highest integer, or True) and index -1.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.min_pool([3, 1, 4, 4], 2, return_indices=True)
    (array([1, 4]), array([1, 2]))
    """
    route, (x,) = dispatch(MIN_POOL, (x,))
    window = (kernel_size, stride, padding, dilation, layout, ceil_mode)
    spec = _extreme_spec(tuple(x.shape), route.dtype_of(x), window, return_indices)
    return route.run(route.backend[MIN_POOL], spec, None, route.reshape(x, spec.image_shape))


def avg_pool(
    x: Array,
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
    """The mean of each window; 0 for a window with no input cell. Integers give float64.

    Parameters
    ----------
    x, kernel_size, stride, padding, dilation, layout, ceil_mode
        As in `max_pool`.
    count_include_pad : bool, default False
        Count padding, but not the overhang of `ceil_mode`. torch's default is True.
    divisor : number, optional
        Divide by this instead of a count.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.avg_pool([1, 2, 3, 4, 5], 2, ceil_mode=True)
    array([1.5, 3.5, 5. ])
    """
    route, (x,) = dispatch(AVG_POOL, (x,))
    window = (kernel_size, stride, padding, dilation, layout, ceil_mode)
    spec = _avg_spec(tuple(x.shape), route.dtype_of(x), window, count_include_pad, divisor)
    return route.run(route.backend[AVG_POOL], spec, None, route.reshape(x, spec.image_shape))


def lp_pool(
    x: Array,
    kernel_size: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    layout: str = "channels_first",
    ceil_mode: bool = False,
    p: float = 2,
) -> Array:
    """The p-norm of each window, ``sum(abs(x) ** p) ** (1 / p)``. The result is real.

    `p` is positive and finite. The other arguments are those of `max_pool`.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.lp_pool([3, -4, 5, 12], 2)
    array([ 5., 13.])
    """
    route, (x,) = dispatch(LP_POOL, (x,))
    window = (kernel_size, stride, padding, dilation, layout, ceil_mode)
    spec = _lp_spec(tuple(x.shape), route.dtype_of(x), window, p)
    return route.run(route.backend[LP_POOL], spec, None, route.reshape(x, spec.image_shape))


@Memo
def _adaptive_spec(
    shape: Shape, dtype: DType, output_size: Any, layout: Any, average: bool, indices: Any
) -> AdaptiveSpec:
    result = dtypes.mean_dtype(x=dtype) if average else dtypes.numeric(dtype, "x", ordered=True)
    axes = split_axes(shape, window_rank(output_size, shape, "output_size"), layout)
    bins = pooling.bin_counts(output_size, axes.spatial)
    return AdaptiveSpec(
        shape=axes.join(bins),
        final_shape=axes.like_input(bins),
        dtype=result,
        spatial_shape=axes.spatial,
        output_size=bins,
        indices=basic.flag(indices, "return_indices"),
        **image_fields(axes),
    )


def adaptive_avg_pool(x: Array, output_size: Ints, *, layout: str = "channels_first") -> Array:
    """Average `x` into `output_size` bins on each spatial axis.

    Bin j of m runs from ``floor(j * n / m)`` up to ``ceil((j + 1) * n / m)``, as in torch.
    `output_size` gives the number of spatial axes, as `kernel_size` does in `im2col`.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.adaptive_avg_pool([1, 2, 3, 4, 5], 2)
    array([2., 4.])
    """
    route, (x,) = dispatch(ADAPTIVE_AVG_POOL, (x,))
    spec = _adaptive_spec(tuple(x.shape), route.dtype_of(x), output_size, layout, True, False)
    x = route.reshape(x, spec.image_shape)
    return route.run(route.backend[ADAPTIVE_AVG_POOL], spec, None, x)


def adaptive_max_pool(
    x: Array, output_size: Ints, *, layout: str = "channels_first", return_indices: bool = False
) -> Array:
    """The largest value in each bin of `adaptive_avg_pool`, by the rules of `max_pool`.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.adaptive_max_pool([1, 5, 3, 4, 2], 2)
    array([5, 4])
    """
    route, (x,) = dispatch(ADAPTIVE_MAX_POOL, (x,))
    spec = _adaptive_spec(
        tuple(x.shape), route.dtype_of(x), output_size, layout, False, return_indices
    )
    x = route.reshape(x, spec.image_shape)
    return route.run(route.backend[ADAPTIVE_MAX_POOL], spec, None, x)
