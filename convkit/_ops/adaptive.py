"""The adaptive pools."""

from typing import Any

from convkit._args import basic, dtypes, pooling
from convkit._args.basic import Array, Ints, Shape
from convkit._args.dtypes import DType
from convkit._args.layout import split_axes, window_rank
from convkit._backends.operations import ADAPTIVE_AVG_POOL, ADAPTIVE_MAX_POOL
from convkit._backends.specs import AdaptiveSpec
from convkit._dispatch import dispatch
from convkit._dispatch.tracing import compilable
from convkit._ext.core.cache import Memo
from convkit._ops.window import image_fields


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


@compilable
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


@compilable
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
