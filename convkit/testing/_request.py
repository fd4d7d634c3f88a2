"""What `check` was asked for: the functions, options and pins that it knows, and their checks."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from convkit import reference
from convkit._args import basic, layout, padding, pooling
from convkit._args.dtypes import DType
from convkit._backends.operations import OPERATIONS, Cases, Operation
from convkit._backends.specs import ConvSpec, FilterSpec, PoolSpec

# A prepared layer is held to the function that it stands for.
LAYERS = {"PreparedConv": "conv", "PreparedConvTranspose": "conv_transpose"}
FUNCTIONS = tuple(name for name, operation in OPERATIONS.items() if operation.cases)
USUAL_RANKS = (1, 2, 3)

# Options that are not keywords. Each allows a form of argument that is otherwise never passed.
ANY_PADDING, NAN, EXTREMES, VIEWS = "any_padding", "nan", "extremes", "views"
FOOTPRINT, AXIS_MODES = "footprint", "axis_modes"

COUNTS = ("batch", "channels", "filters")
WINDOW = ("stride", "padding", "dilation")
# The pins that a case is built around, or that go with every case if they go with one.
SAFE_PINS = frozenset(
    {"kernel_size", "spatial_shape", "output_size", "q", FOOTPRINT, *COUNTS, *WINDOW}
    | {"layout", "groups", "ceil_mode", "order", "flatten", "flip", "padding_mode", "mode"}
    | {"count_include_pad", "divisor", "p", "ddof", "skip_nan"}
)
# The argument that takes the place of `kernel_size`, or joins it.
_WINDOW_PINS = {
    Cases.PAD: ("pad_width",),
    Cases.BINS: ("output_size",),
    Cases.QUANTILE: ("kernel_size", "q"),
}


@functools.cache
def keywords_of(name: str) -> tuple[str, ...]:
    """The optional arguments of a function."""
    parameters = inspect.signature(getattr(reference, name)).parameters.values()
    return tuple(each.name for each in parameters if each.default is not each.empty)


def _is_window_pool(name: str) -> bool:
    return OPERATIONS[name].spec is PoolSpec and "padding_mode" in keywords_of(name)


def options_of(name: str) -> list[str]:
    """What `options` may name for a function."""
    pool, is_filter = _is_window_pool(name), OPERATIONS[name].spec is FilterSpec
    forms = [AXIS_MODES] * (pool or is_filter) + [FOOTPRINT] * pool
    return [*keywords_of(name), ANY_PADDING, NAN, EXTREMES, VIEWS, *forms]


def _pins_of(name: str) -> list[str]:
    """What `fixed` may name for a function."""
    operation = OPERATIONS[name]
    counts = COUNTS[: 0 if operation.cases is Cases.PAD else 3 if operation.spec is ConvSpec else 2]
    assert operation.cases
    window = _WINDOW_PINS.get(operation.cases, ("kernel_size",))
    return [*window, "spatial_shape", *counts, *keywords_of(name)]


@dataclass(frozen=True)
class Request:
    """The checked arguments of `check`."""

    name: str  # of a function or a prepared layer
    operation: Operation
    dtypes: Sequence[DType]
    options: frozenset[str]
    # For each rank, `fixed` with an entry for each axis. Its counts are those of the forward
    # convolution, and a footprint has a key of its own.
    pins: Mapping[int, Mapping[str, Any]]


def _counts(name: str, fixed: Mapping[str, Any]) -> dict[str, int]:
    counts = {key: basic.integer(fixed[key], key, 1) for key in (*COUNTS, "groups") if key in fixed}
    if basic.is_sequence(fixed.get("bias")):
        counts.setdefault("filters", len(fixed["bias"]))
    for key in ("channels", "filters"):
        if key in counts and counts[key] % counts.get("groups", 1):
            raise ValueError(f"groups={counts['groups']} does not divide {key}={counts[key]}.")
    if name == "conv_transpose":
        forward = {"channels": "filters", "filters": "channels"}
        return {forward.get(key, key): count for key, count in counts.items()}
    return counts


def _pins(name: str, fixed: Mapping[str, Any], rank: int) -> dict[str, Any]:
    """`fixed` on `rank` spatial axes. It raises ValueError if they do not go together."""
    pins = {key: fixed[key] for key in fixed if key not in COUNTS} | _counts(name, fixed)
    if _is_window_pool(name) and (cells := pooling.footprint(pins.get("kernel_size"))) is not None:
        pins.update({FOOTPRINT: cells, "kernel_size": cells.shape})
    for key in ("kernel_size", "stride", "dilation", "spatial_shape", "output_size"):
        pool_stride = key == "stride" and OPERATIONS[name].spec is PoolSpec
        if key in pins and not (pool_stride and pins[key] is None):
            pins[key] = basic.per_axis(pins[key], rank, key)
    if pins.get("output_shape") is not None and pins["output_shape"] is not True:
        pins["output_shape"] = basic.per_axis(pins["output_shape"], rank, "output_shape")
    if "output_padding" in pins:
        pins["output_padding"] = basic.per_axis(pins["output_padding"], rank, "output_padding", 0)
    if "pad_width" in pins:
        pins["padding"] = padding.pad_widths(pins.pop("pad_width"), rank)
    elif "padding" in pins:
        given = pins["padding"]
        volume = OPERATIONS[name].rank is not None
        pins["padding"] = padding.padding(padding.volume_padding(given) if volume else given, rank)
    if "layout" in pins:
        layout.is_channels_last(pins["layout"], None if OPERATIONS[name].rank else rank)
    if pins.get("padding_mode") is not None:
        padding.padding_modes(pins["padding_mode"], rank)
    if pins.get("axes") is not None and len(basic.integers(pins["axes"], "axes")) != rank:
        raise ValueError(f"axes={pins['axes']!r} does not name {rank} spatial axes.")
    if pins.get("spatial_ndim") not in (None, rank):
        raise ValueError(f"spatial_ndim={pins['spatial_ndim']!r} is not the rank, {rank}.")
    return pins


def _pins_by_rank(name: str, fixed: Any, ranks: Sequence[int]) -> dict[int, dict[str, Any]]:
    """The pins on each of `ranks` that they fit. They may add a rank to the usual ones."""
    if not isinstance(fixed, Mapping):
        raise TypeError(f"fixed must be a dict, such as dict(kernel_size=3), but got {fixed!r}.")
    fixed = {basic.choice(key, "A key of fixed", _pins_of(name)): fixed[key] for key in fixed}
    refusals = []
    others = range(1, basic.MAX_SPATIAL_AXES + 1) if tuple(ranks) == USUAL_RANKS else ()
    for tried in (ranks, others):
        pins = {}
        for rank in tried:
            try:
                pins[rank] = _pins(name, fixed, rank)
            except ValueError as error:
                refusals.append(str(error))
            except TypeError as error:
                raise TypeError(f"In fixed, {error}") from None
        if pins:
            return pins
    # A fault that no rank would mend is the one that most of them meet.
    raise ValueError(
        f"fixed={fixed!r} fits none of ranks={tuple(ranks)}. {max(refusals, key=refusals.count)}"
    )


def _listed(value: Any) -> list[Any]:
    return list(value) if basic.is_sequence(value) or isinstance(value, set) else [value]


def parse(name: Any, ranks: Any, dtypes: Any, options: Any, fixed: Any) -> Request:
    """Check the arguments of `check` that say which cases it draws."""
    name = basic.choice(name, "name", (*FUNCTIONS, *LAYERS))
    operation = OPERATIONS[LAYERS.get(name, name)]
    known = options_of(operation.name)
    chosen = frozenset(basic.choice(option, "options", known) for option in _listed(options))
    spatial = sorted({basic.spatial_rank(n, "ranks") for n in basic.integers(ranks, "ranks")})
    types = [np.dtype(each) for each in _listed(dtypes)]
    if not spatial or not types:
        raise ValueError(
            f"ranks={ranks!r} with dtypes={dtypes!r} leaves no case. Give one of each."
        )
    if any(each.kind not in "biufc" for each in types):
        raise TypeError(f"dtypes={dtypes!r} must hold numeric types only.")
    spatial = [operation.rank] if operation.rank else spatial
    pins = _pins_by_rank(operation.name, {} if fixed is None else fixed, spatial)
    return Request(name, operation, types, chosen, pins)
