"""The table of operations: a row for each array function.

Dispatch, the derivatives, the Dask backend and `convkit.testing` learn of an operation only here.
"""

import enum
from dataclasses import dataclass, field, replace
from typing import Any

from convkit._args.basic import MAX_SPATIAL_AXES
from convkit._backends.specs import (
    AdaptiveSpec,
    Col2imSpec,
    ConvSpec,
    FilterSpec,
    Im2colSpec,
    MappedSpec,
    PadSpec,
    PoolSpec,
    Spec,
    UnpoolSpec,
)


class Split(enum.Enum):
    """What one block of the result reads, when the operands come in blocks."""

    PADDING = enum.auto()  # the cells that it copies
    WINDOWS = enum.auto()  # the cells under its windows, in its own channels, and all weights
    COLUMNS = enum.auto()  # the same, for a result that has the kernel's axes too
    GROUPS = enum.auto()  # the cells under its windows, in whole groups, and their filters
    LOCAL_GROUPS = enum.auto()  # the same, with weights for each window
    SUM = enum.auto()  # everything: each block of the windows gives a term
    COVERING_COLUMNS = enum.auto()  # the columns of the windows over its cells
    COVERING_GROUPS = enum.auto()  # the windows over its cells, in whole groups
    PLANES = enum.auto()  # whole planes, of its own batch items and channels
    BATCH = enum.auto()  # whole batch items
    NONE = enum.auto()  # the operation refuses blocks


class Cases(enum.Enum):
    """The arguments that `convkit.testing.check` draws."""

    PAD = enum.auto()  # x, pad_width
    FILTER = enum.auto()  # x, kernel
    SEPARABLE_FILTER = enum.auto()  # x, kernels
    WINDOWS = enum.auto()  # x, kernel_size
    QUANTILE = enum.auto()  # x, kernel_size, q
    BINS = enum.auto()  # x, output_size
    COLUMNS = enum.auto()  # cols, input_shape, kernel_size
    CONVOLUTION = enum.auto()  # x, w
    LOCAL_CONVOLUTION = enum.auto()  # x, w with the output's axes
    TRANSPOSED_CONVOLUTION = enum.auto()  # x shaped as a convolution's result, w
    INPUT_GRADIENT = enum.auto()  # dy, w, input_shape
    WEIGHT_GRADIENT = enum.auto()  # dy, x, kernel_size
    POOL_GRADIENT = enum.auto()  # dy, x or input_shape, kernel_size
    UNPOOL = enum.auto()  # y, indices, input_shape


class Adjoint(enum.Enum):
    """What carries a gradient from an operation's result back to one of its operands.

    torch's and JAX's rules are both derived from these, in `_dispatch/derivatives`.
    """

    # A convolution ties three arrays together, and each is made from the other two.
    IMAGE = enum.auto()  # `conv_transpose`
    WEIGHTS = enum.auto()  # `conv_grad_weight`
    WINDOWS = enum.auto()  # `conv`
    BIAS = enum.auto()  # a sum over the axes that the bias lacks
    LOCAL_IMAGE = enum.auto()  # a product for each window, and `col2im`
    LOCAL_WEIGHTS = enum.auto()  # `im2col`, and a product for each window
    FILTERED = enum.auto()  # the same filter, reversed
    KERNEL = enum.auto()  # `conv_grad_weight` of one channel
    UNPAD = enum.auto()  # a crop, or `col2im` of single taps
    FOLD = enum.auto()  # `col2im`
    UNFOLD = enum.auto()  # `im2col`
    SHARE = enum.auto()  # `avg_pool_grad`
    AVERAGE = enum.auto()  # `avg_pool`
    SCATTER = enum.auto()  # `max_pool_grad`
    SELECT = enum.auto()  # `max_pool_tangent`
    ZERO = enum.auto()  # nothing: the operand only chooses cells


@dataclass(frozen=True, eq=False, kw_only=True)
class Signature:
    """The names of a call's arrays, in their order."""

    data: tuple[str, ...] = ("x",)  # of one library, which the result shares
    weights: tuple[str, ...] = ()  # of that library, or NumPy's
    optional: tuple[str, ...] = ()  # weights that may be None
    addend: tuple[str, ...] = ()  # data that may be None, with the result's shape and dtype
    names: tuple[str, ...] = field(init=False)
    required: int = field(init=False)  # how many may not be None

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", self.data + self.weights + self.optional + self.addend)
        object.__setattr__(self, "required", len(self.data + self.weights))


@dataclass(frozen=True, eq=False, kw_only=True)
class Operation(Signature):
    """An array function. A backend serves it as ``function(spec, *operands)``."""

    name: str  # in `convkit`, and in `convkit.reference`
    function: str  # in a backend
    spec: type[Spec]
    split: Split
    cases: Cases | None  # None where `check` cannot draw the arguments
    exact: bool = False  # it only moves or selects values, so it has no rounding to excuse
    rank: int | None = None  # the number of spatial axes, if it takes only one
    # For its first operands. In any other, the portable code is differentiated.
    adjoints: tuple[Adjoint, ...] = ()


OPERATIONS: dict[str, Operation] = {}


def _row(
    name: str,
    spec: type[Spec],
    split: Split,
    cases: Cases | None = None,
    *adjoints: Adjoint,
    **fields: Any,
) -> Operation:
    """An operation with a backend function of its own."""
    fields.update(function=name.replace(".", "_"), adjoints=adjoints)
    row = Operation(name=name, spec=spec, split=split, cases=cases, **fields)
    OPERATIONS[name] = row
    return row


def _form(name: str, of: Operation, **changes: Any) -> Operation:
    """An operation that the backend function of another serves."""
    row = OPERATIONS[name] = replace(of, name=name, **changes)
    return row


_W: dict[str, Any] = {"weights": ("w",)}
_W_BIAS: dict[str, Any] = {"weights": ("w",), "optional": ("bias",)}
_LAYER: dict[str, Any] = {**_W_BIAS, "addend": ("add",)}
_DY: dict[str, Any] = {"data": ("dy",)}
_DY_X: dict[str, Any] = {"data": ("dy", "x")}

PAD = _row("pad", PadSpec, Split.PADDING, Cases.PAD, Adjoint.UNPAD, exact=True)
IM2COL = _row("im2col", Im2colSpec, Split.COLUMNS, Cases.WINDOWS, Adjoint.FOLD, exact=True)
# `weights` is real, and of the kernel's shape.
COL2IM = _row(
    "col2im",
    Col2imSpec,
    Split.COVERING_COLUMNS,
    Cases.COLUMNS,
    Adjoint.UNFOLD,
    data=("cols",),
    optional=("weights",),
)
VOL2COL = _form("vol2col", IM2COL, rank=3)
COL2VOL = _form("col2vol", COL2IM, rank=3)

# After `add`, a backend gets `packed`: None, or the store of a prepared layer, whose weights
# never change. It may keep its own forms of them there.
CONV = _row(
    "conv",
    ConvSpec,
    Split.GROUPS,
    Cases.CONVOLUTION,
    Adjoint.IMAGE,
    Adjoint.WEIGHTS,
    Adjoint.BIAS,
    **_LAYER,
)
CORRELATE = _row(
    "correlate",
    FilterSpec,
    Split.WINDOWS,
    Cases.FILTER,
    Adjoint.FILTERED,
    Adjoint.KERNEL,
    weights=("kernel",),
)
CONVOLVE = _form("convolve", CORRELATE)
CORRELATE_SEPARABLE = _row(
    "correlate_separable",
    FilterSpec,
    Split.WINDOWS,
    Cases.SEPARABLE_FILTER,
    Adjoint.FILTERED,
    optional=tuple(f"kernels[{axis}]" for axis in range(MAX_SPATIAL_AXES)),
)
# The transpose of `conv` in x, plus a bias of (channels,). It takes `add` and `packed` too.
CONV_TRANSPOSE = _row(
    "conv_transpose",
    ConvSpec,
    Split.COVERING_GROUPS,
    Cases.TRANSPOSED_CONVOLUTION,
    Adjoint.WINDOWS,
    Adjoint.WEIGHTS,
    Adjoint.BIAS,
    **_LAYER,
)
CONV_GRAD_INPUT = _form(
    "conv_grad_input", CONV_TRANSPOSE, cases=Cases.INPUT_GRADIENT, optional=(), addend=(), **_DY
)
CONV_GRAD_WEIGHT = _row(
    "conv_grad_weight",
    ConvSpec,
    Split.SUM,
    Cases.WEIGHT_GRADIENT,
    Adjoint.WINDOWS,
    Adjoint.IMAGE,
    **_DY_X,
)
# `bias` is (filters,) or (filters, *output_shape).
LOCAL_CONV = _row(
    "local_conv",
    ConvSpec,
    Split.LOCAL_GROUPS,
    Cases.LOCAL_CONVOLUTION,
    Adjoint.LOCAL_IMAGE,
    Adjoint.LOCAL_WEIGHTS,
    Adjoint.BIAS,
    **_W_BIAS,
)

# Under `spec.indices`, a pool returns (values, indices).
MAX_POOL = _row("max_pool", PoolSpec, Split.WINDOWS, Cases.WINDOWS, Adjoint.SCATTER, exact=True)
MIN_POOL = _row("min_pool", PoolSpec, Split.WINDOWS, Cases.WINDOWS, Adjoint.SCATTER, exact=True)
AVG_POOL = _row("avg_pool", PoolSpec, Split.WINDOWS, Cases.WINDOWS, Adjoint.SHARE)
LP_POOL = _row("lp_pool", PoolSpec, Split.WINDOWS, Cases.WINDOWS)
VAR_POOL = _row("var_pool", PoolSpec, Split.WINDOWS, Cases.WINDOWS)
QUANTILE_POOL = _row("quantile_pool", PoolSpec, Split.WINDOWS, Cases.QUANTILE, exact=True)
MEDIAN_POOL = _form("median_pool", QUANTILE_POOL, cases=Cases.WINDOWS)
ADAPTIVE_AVG_POOL = _row("adaptive_avg_pool", AdaptiveSpec, Split.PLANES, Cases.BINS, Adjoint.SHARE)
ADAPTIVE_MAX_POOL = _row(
    "adaptive_max_pool", AdaptiveSpec, Split.PLANES, Cases.BINS, Adjoint.SCATTER, exact=True
)
# The backend checks the values of `indices`, and raises `spec.index_error`.
MAX_UNPOOL = _row(
    "max_unpool", UnpoolSpec, Split.PLANES, Cases.UNPOOL, data=("y", "indices"), exact=True
)
MAX_POOL_GRAD = _row(
    "max_pool_grad",
    PoolSpec,
    Split.PLANES,
    Cases.POOL_GRADIENT,
    Adjoint.SELECT,
    Adjoint.ZERO,
    **_DY_X,
)
AVG_POOL_GRAD = _row(
    "avg_pool_grad", PoolSpec, Split.PLANES, Cases.POOL_GRADIENT, Adjoint.AVERAGE, **_DY
)
# The cell of `dx` at each window's winner in `x`, or 0. Only derivatives call it.
MAX_POOL_TANGENT = replace(
    MAX_POOL_GRAD,
    name="max_pool_tangent",
    function="max_pool_tangent",
    data=("dx", "x"),
    cases=None,
    adjoints=(Adjoint.SCATTER, Adjoint.ZERO),
)

MAPPED_CONV = _row("mapped.conv", MappedSpec, Split.BATCH, **_W)
MAPPED_CONV_GRAD_INPUT = _row("mapped.conv_grad_input", MappedSpec, Split.BATCH, **_DY, **_W)
MAPPED_CONV_GRAD_WEIGHT = _row("mapped.conv_grad_weight", MappedSpec, Split.NONE, **_DY_X)
MAPPED_MAX_POOL = _row("mapped.max_pool", MappedSpec, Split.BATCH, exact=True)
MAPPED_AVG_POOL = _row("mapped.avg_pool", MappedSpec, Split.BATCH)
MAPPED_MAX_POOL_GRAD = _row("mapped.max_pool_grad", MappedSpec, Split.BATCH, **_DY_X)
MAPPED_AVG_POOL_GRAD = _row("mapped.avg_pool_grad", MappedSpec, Split.BATCH, **_DY)
