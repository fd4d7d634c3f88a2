"""What the linear filters share: their checks, their spec and their call.

`options` is always (axes, stride, padding, dilation, padding_mode, fill_value, algorithm,
saturate).
"""

from typing import Any

from convkit._args import basic, dtypes
from convkit._args import padding as padding_args
from convkit._args.basic import Array, Shape
from convkit._args.conv import filter_algorithm, separate_kernels
from convkit._args.factors import check_outer
from convkit._backends.operations import CONVOLVE, CORRELATE_SEPARABLE, Operation
from convkit._backends.specs import FilterSpec
from convkit._dispatch import dispatch
from convkit._ext.core.cache import Memo
from convkit._ops.placement import Placement, chosen_axes, place, run_placed
from convkit.geometry import Geometry


@Memo
def _spec(
    shape: Shape,
    types: tuple[Any, ...],
    dtype: Any,
    kernel: Shape,
    options: tuple[Any, ...],
    flags: tuple[bool, bool, bool],
) -> tuple[FilterSpec, Placement]:
    axes, stride, padding, dilation, mode, fill, algorithm, saturate = options
    flip, sparse, norm = flags
    names = ("x", "kernel") if len(types) == 2 else CORRELATE_SEPARABLE.names
    operands = dict(zip(names, types))
    saturate = basic.flag(saturate, "saturate")
    if saturate:
        result = dtypes.saturated_dtype(dtype, **operands)
        fill = dtypes.saturated_fill(fill, **operands)
    else:
        result = dtypes.sum_dtype(dtype, **operands)
        fill = dtypes.fill_cell(fill, dtypes.accumulator(result))
    ndim = basic.spatial_rank(len(kernel), f"kernel of shape {kernel}")
    modes = padding_args.padding_modes(mode, ndim)
    chosen = chosen_axes(axes, ndim, shape, f"kernel has shape {kernel}")
    sizes = tuple(shape[axis] for axis in chosen)
    g = Geometry(sizes, kernel, stride=stride, padding=padding, dilation=dilation)
    padding_args.check_source(sizes, g.pads, modes)
    placed = place(shape, chosen, g)
    spec = FilterSpec(
        **placed.fields(),
        dtype=result,
        modes=placed.spread(modes, modes[0]),
        fill=fill,
        flip=flip,
        algorithm=filter_algorithm(algorithm),
        saturate=saturate,
        sparse=sparse,
        norm=norm,
    )
    return spec, placed


def dense_filter(
    operation: Operation,
    x: Array,
    given: Array,
    options: tuple[Any, ...],
    dtype: Any,
    out: Array,
    *,
    sparse: bool = False,
    weak: str | None = None,
) -> Array:
    """`correlate` or `convolve`. With `sparse`, zero weights are outside the window.

    `weak` names a weak type, such as "float", which stands for the kernel's own.
    """
    route, (x, kernel) = dispatch(operation, (x, given))
    types = (route.dtype_of(x), weak or route.weight_type(given, kernel))
    flags = (operation is CONVOLVE, sparse, False)
    spec, placed = _spec(
        tuple(x.shape), types, route.parse_dtype(dtype), tuple(kernel.shape), options, flags
    )
    if spec.algorithm == "separable" and (values := route.peek(kernel)) is not None:
        check_outer(values)
    w = route.reshape(route.permute(kernel, placed.kernel_axes), spec.geometry.kernel_size)
    return run_placed(route, route.backend[operation], spec, placed.x_axes, out, x, w)


def separable_filter(
    x: Array,
    given: Any,
    options: tuple[Any, ...],
    dtype: Any,
    out: Array,
    *,
    terms: int | None = None,
    norm: bool = False,
    weak: str | None = None,
) -> Array:
    """`correlate_separable`. With `terms`, each kernel has that many rows: see `FilterSpec`.

    `weak` names a weak type, such as "float", which stands for the kernels' own.
    """
    given = separate_kernels(given)
    route, (x, *kernels) = dispatch(CORRELATE_SEPARABLE, (x, *given))
    for axis, kernel in enumerate(kernels):
        if terms is None and len(kernel.shape) != 1:
            raise ValueError(
                f"kernels[{axis}] has shape {tuple(kernel.shape)}, but must have one axis. "
                "For a whole kernel, use correlate."
            )
    types = (route.dtype_of(x), *(weak or route.weight_type(*pair) for pair in zip(given, kernels)))
    taps = tuple(kernel.shape[-1] for kernel in kernels)
    spec, placed = _spec(
        tuple(x.shape), types, route.parse_dtype(dtype), taps, options, (False, False, norm)
    )
    rows = [route.reshape(kernel, (terms or 1, n)) for kernel, n in zip(kernels, taps)]
    function = route.backend[CORRELATE_SEPARABLE]
    return run_placed(route, function, spec, placed.x_axes, out, x, *placed.spread(rows, None))
