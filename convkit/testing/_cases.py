"""Turn choices into the arguments of each array function."""

import inspect
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from convkit import Geometry, reference
from convkit._args.basic import Shape
from convkit._args.dtypes import DType, NDArray
from convkit._args.padding import MODES
from convkit._backends.operations import OPERATIONS, VAR_POOL, Cases, Operation
from convkit._backends.specs import AdaptiveSpec, FilterSpec, PoolSpec, Spec, UnpoolSpec
from convkit.testing._choices import Choices

FUNCTIONS = tuple(name for name, operation in OPERATIONS.items() if operation.cases)
# Not a keyword: allows pads that crop, and pads that leave a pool's window no input cell.
ANY_PADDING = "any_padding"
# Nor are these: they allow a footprint as a pool's size, and a padding mode for each axis.
FOOTPRINT, AXIS_MODES = "footprint", "axis_modes"
_NEVER_DRAWN = ("activation", "add")

# Keywords whose values do not depend on the case, with the simplest value first.
_PLAIN: dict[str, Sequence[Any]] = {
    "layout": ("channels_first", "channels_last"),
    "groups": (1, 2, 3),
    "ceil_mode": (False, True),
    "order": ("CFO", "OCF", "OFC"),
    "flatten": (False, True),
    "padding_mode": MODES,
    "mode": MODES,
    "fill_value": (0, 1),
    "constant_values": (0, 1, (1, 0)),
    "flip": (False, True),
    "algorithm": ("auto", "direct"),
    "reduce": ("sum", "mean"),
    "accumulate": (False, True),
    "return_indices": (False, True),
    "count_include_pad": (False, True),
    "divisor": (None, 1, 3),
    "p": (2, 1, 3, 1.5),
    "ddof": (0, 1),
    "skip_nan": (False, True),
    "saturate": (False, True),
}
# Where a kind of function takes more values than the others do.
_OWN: dict[type[Spec], dict[str, Sequence[Any]]] = {
    FilterSpec: {"algorithm": ("auto", "direct", "fft", "separable")},
    PoolSpec: {"padding_mode": (None, *MODES)},
}


class Case(NamedTuple):
    """The arguments of one call, by name."""

    positional: dict[str, Any]
    keywords: dict[str, Any]


def keywords_of(name: str) -> list[str]:
    """The optional arguments of a function."""
    parameters = inspect.signature(getattr(reference, name)).parameters.values()
    return [each.name for each in parameters if each.default is not each.empty]


def options_of(name: str) -> list[str]:
    """What `options` may name for a function."""
    keywords, spec = keywords_of(name), OPERATIONS[name].spec
    window_pool = spec is PoolSpec and "padding_mode" in keywords
    forms = [AXIS_MODES] * (window_pool or spec is FilterSpec) + [FOOTPRINT] * window_pool
    return [*(key for key in keywords if key not in _NEVER_DRAWN), ANY_PADDING, *forms]


class _Builder:
    """Draws a geometry and the plain keywords. Each family's method adds the operands."""

    def __init__(
        self, operation: Operation, choices: Choices, rank: int, dtype: DType, options: set[str]
    ):
        self.operation, self.pick = operation, choices.pick
        self.dtype, self.options = dtype, options
        plain = {**_PLAIN, **_OWN.get(operation.spec, {})}
        self.keywords = {key: self.pick(key, plain[key]) for key in plain if key in options}
        if AXIS_MODES in options and self.pick(AXIS_MODES, (False, True)):
            self.keywords["padding_mode"] = tuple(self.pick("mode", MODES, i) for i in range(rank))
        sizes, kernel, stride, pads, dilation = zip(*(self._axis(i, rank) for i in range(rank)))
        window = {"stride": stride, "padding": pads, "dilation": dilation}
        self.ceil_mode = self.keywords.get("ceil_mode", False)
        self.g = Geometry(sizes, kernel, **window, ceil_mode=self.ceil_mode)
        if "stride" in keywords_of(operation.name):
            self.keywords = {**window, **self.keywords}
        self.groups = self.keywords.get("groups", 1)
        self.batch = self.pick("batch", (1, 2, 3))
        self.channels = self.groups * self.pick("channels", range(1, 18), usual=3)
        self.x_shape = self.image(self.channels, sizes)
        self._arrays = 0

    def _axis(self, axis: int, rank: int) -> tuple[int, int, int, tuple[int, int], int]:
        kernel = self.pick("kernel", range(1, 8 if rank < 3 else 4), axis, usual=4)
        stride = self.pick("stride", range(1, 5), axis, usual=3)
        dilation = self.pick("dilation", range(1, 4 if rank < 4 else 3), axis, usual=2)
        amounts = (0, 1, -1, 2, -2, 5) if ANY_PADDING in self.options else (0, 1, 2, 3)
        low, high = (self.pick(side, amounts, axis, usual=5) for side in ("low", "high"))
        slack = self.pick("slack", range(max(3, 72 // rank**2)), axis, usual=6)
        size = max(1, dilation * (kernel - 1) + 1 - low - high) + slack
        pools = issubclass(self.operation.spec, PoolSpec | AdaptiveSpec | UnpoolSpec)
        if pools and ANY_PADDING not in self.options:
            # Libraries disagree about a window with no input cell. These limits leave none.
            low, high = (min(amount, dilation * (kernel - 1)) for amount in (low, high))
            size = max(dilation, dilation * (kernel - 1) + 1 - low - high) + slack
        return size, kernel, stride, (low, high), dilation

    def image(self, channels: int, spatial: Shape) -> Shape:
        if self.keywords.get("layout") == "channels_last":
            return (self.batch, *spatial, channels)
        return (self.batch, channels, *spatial)

    def array(self, shape: Shape) -> NDArray:
        """Counting numbers, which are easy to read; small integers, which tie; or noise."""
        self._arrays += 1
        style = self.pick("values", ("counting", "integers", "noise", "noise"))
        rng = np.random.default_rng([self.pick("seed", range(16)), self._arrays])
        kind, parts = self.dtype.kind, (2, *shape)
        values: NDArray
        if style == "counting":
            values = np.arange(math.prod(parts)).reshape(parts) % 11 + 1
        elif style == "noise" and kind in "fc":
            values = rng.standard_normal(parts)
        else:
            values = rng.integers(0 if kind in "bu" else -4, 5, parts)
        if kind == "b":
            values = values % 2
        return np.array(values[0] + 1j * values[1] if kind == "c" else values[0], self.dtype)

    def offer(self, keyword: str, value: Any) -> None:
        """If `options` names the keyword, pass either None or `value`."""
        if keyword in self.options:
            self.keywords[keyword] = self.pick(keyword, (None, value))

    def _some_axes(self) -> Shape:
        """The shape of a bare array, with one more axis if the case passes `axes`."""
        shape, rank = self.g.spatial_shape, self.g.ndim
        other = self.pick("other axis", range(rank + 1)) if "axes" in self.options else 0
        self.offer("axes", tuple(axis for axis in range(rank + 1) if axis != other))
        return (*shape[:other], 2, *shape[other:]) if self.keywords.get("axes") else shape

    def pad(self) -> dict[str, Any]:
        return {"x": self.array(self._some_axes()), "pad_width": self.g.pads}

    def filter(self) -> dict[str, Any]:
        return {"x": self.array(self._some_axes()), "kernel": self.array(self.g.kernel_size)}

    def separable_filter(self) -> dict[str, Any]:
        x = self.array(self._some_axes())
        return {"x": x, "kernels": tuple(self.array((k,)) for k in self.g.kernel_size)}

    def _mask(self, name: str, shape: Shape, share: float) -> NDArray:
        return np.random.default_rng(self.pick(name, range(16))).random(shape) < share

    def windows(self) -> dict[str, Any]:
        bare = self._some_axes()
        x = self.array(bare if self.keywords.get("axes") else self.x_shape)
        if "skip_nan" in self.options and self.dtype.kind in "fc" and self.pick("NaN", (0, 1)):
            x[self._mask("NaN cells", x.shape, 0.2)] = np.nan
        if FOOTPRINT in self.options and self.pick(FOOTPRINT, (False, True)):
            footprint = self._mask("true cells", self.g.kernel_size, 0.7)
            if ANY_PADDING not in self.options:  # Leave no window without an input cell.
                if self.keywords.get("padding_mode") is None:
                    self.keywords["padding"] = ((0, 0),) * self.g.ndim
                footprint.flat[0] = True
            return {"x": x, "kernel_size": footprint}
        return {"x": x, "kernel_size": self.g.kernel_size}

    def quantile(self) -> dict[str, Any]:
        return {**self.windows(), "q": self.pick("q", (0.5, 0, 1, 0.25, 0.29, 0.9))}

    def result_type(self) -> None:
        """Offer a `dtype`, and withdraw `saturate` where it could have no integer one."""
        if self.keywords.get("saturate") and self.dtype.kind != "c":
            self.offer("dtype", self.pick("saturated type", ("uint8", "int8", "int64", "uint64")))
            if np.dtype(self.keywords.get("dtype") or self.dtype).kind in "iu":
                return
        if "saturate" in self.keywords:
            self.keywords["saturate"] = False
        self.offer("dtype", np.result_type(self.dtype, np.float64).name)

    def bins(self) -> dict[str, Any]:
        return {"x": self.array(self.x_shape), "output_size": self.g.kernel_size}

    def columns(self) -> dict[str, Any]:
        g, keywords = self.g, self.keywords
        parts = {"C": (self.channels,), "F": g.kernel_size, "O": g.output_shape}
        shape = (self.batch, *(n for part in keywords.get("order", "CFO") for n in parts[part]))
        if keywords.get("reduce") == "mean":
            self.offer("weights", 1 + np.arange(math.prod(g.kernel_size)).reshape(g.kernel_size))
            if keywords.get("weights") is not None and self.dtype.kind in "fc":
                keywords["weights"] = keywords["weights"].astype(np.finfo(self.dtype).dtype)
        else:
            keywords.pop("fill_value", None)
        return {
            "cols": self.array(shape),
            "input_shape": self.x_shape,
            "kernel_size": g.kernel_size,
        }

    def convolution(self) -> dict[str, Any]:
        g, cases = self.g, self.operation.cases
        filters = self.groups * self.pick("filters", range(1, 18), usual=3)
        y_shape = self.image(filters, g.output_shape)
        w_shape = (filters, self.channels // self.groups, *g.kernel_size)
        if cases is Cases.INPUT_GRADIENT:
            return {
                "dy": self.array(y_shape),
                "w": self.array(w_shape),
                "input_shape": self.x_shape,
            }
        if cases is Cases.WEIGHT_GRADIENT:
            return {"dy": self.array(y_shape), **self.windows()}
        if cases is Cases.LOCAL_CONVOLUTION:
            w_shape = (filters, *g.output_shape, *w_shape[1:])
        transposed = cases is Cases.TRANSPOSED_CONVOLUTION
        operands = {
            "x": self.array(y_shape if transposed else self.x_shape),
            "w": self.array(w_shape),
        }
        self.offer("bias", self.array((self.channels if transposed else filters,)))
        self.offer("output_shape", g.spatial_shape)
        if "output_padding" in self.options and not self.keywords.get("output_shape"):
            self.keywords["output_padding"] = tuple(
                self.pick("output_padding", range(max(pair)), axis)
                for axis, pair in enumerate(zip(g.stride, g.dilation))
            )
        return operands

    def pool_gradient(self) -> dict[str, Any]:
        dy = self.array(self.image(self.channels, self.g.output_shape))
        if "x" in self.operation.data:
            return {"dy": dy, **self.windows()}
        return {"dy": dy, "input_shape": self.x_shape, "kernel_size": self.g.kernel_size}

    def unpool(self) -> dict[str, Any]:
        g = self.g
        if "spatial_ndim" in self.options:
            self.keywords["spatial_ndim"] = g.ndim
        elif g.ndim == 1:
            # Without spatial_ndim, max_unpool needs four axes.
            g = Geometry((1, *g.spatial_shape), (1, *g.kernel_size), padding=(0, *g.pads))
        shape = self.image(self.channels, g.spatial_shape)
        y, indices = reference.max_pool(
            self.array(shape).real,
            g.kernel_size,
            stride=g.stride,
            padding=g.pads,
            layout=self.keywords.get("layout", "channels_first"),
            return_indices=True,
        )
        return {"y": y.astype(self.dtype), "indices": indices, "input_shape": shape}


_FAMILIES: dict[Cases | None, Callable[[_Builder], dict[str, Any]]] = {
    Cases.PAD: _Builder.pad,
    Cases.FILTER: _Builder.filter,
    Cases.SEPARABLE_FILTER: _Builder.separable_filter,
    Cases.WINDOWS: _Builder.windows,
    Cases.QUANTILE: _Builder.quantile,
    Cases.BINS: _Builder.bins,
    Cases.COLUMNS: _Builder.columns,
    Cases.CONVOLUTION: _Builder.convolution,
    Cases.LOCAL_CONVOLUTION: _Builder.convolution,
    Cases.TRANSPOSED_CONVOLUTION: _Builder.convolution,
    Cases.INPUT_GRADIENT: _Builder.convolution,
    Cases.WEIGHT_GRADIENT: _Builder.convolution,
    Cases.POOL_GRADIENT: _Builder.pool_gradient,
    Cases.UNPOOL: _Builder.unpool,
}


def build(
    name: str,
    choices: Choices,
    ranks: Sequence[int],
    dtypes: Sequence[DType],
    options: Collection[str],
) -> Case:
    """The call that these choices stand for. The reference may still refuse it."""
    operation = OPERATIONS[name]
    rank = operation.rank or choices.pick("rank", ranks)
    dtype = choices.pick("input type", dtypes)
    builder = _Builder(operation, choices, rank, dtype, set(options))
    positional = _FAMILIES[operation.cases](builder)
    builder.result_type()
    keywords = builder.keywords

    def result(**changes: Any) -> Any:
        given = {key: value for key, value in keywords.items() if key != "accumulate"}
        y = getattr(reference, name)(*positional.values(), **given | changes)
        return y[0] if isinstance(y, tuple) else y

    if operation is VAR_POOL and keywords.get("saturate"):
        variances = result(saturate=False, dtype="float64")
        if np.isclose(np.nan_to_num(variances) % 1, 0.5).any():
            raise ValueError("Rounding decides on which side of a tie a variance falls.")
    if "out" in options or keywords.get("accumulate"):
        keywords["out"] = np.ones_like(result())
    return Case(positional, keywords)
