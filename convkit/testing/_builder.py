"""Turn choices into what all functions' cases share: keywords, counts and arrays."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convkit._args import padding
from convkit._args.basic import Shape, ceil_div
from convkit._args.dtypes import DType, NDArray
from convkit._args.layout import is_channels_last
from convkit._args.padding import MODES
from convkit._backends.operations import VAR_POOL
from convkit._backends.specs import ConvSpec, FilterSpec, PoolSpec, Spec
from convkit.testing import _operands
from convkit.testing._cases import Case
from convkit.testing._choices import Choices
from convkit.testing._geometry import geometry
from convkit.testing._operands import Operand
from convkit.testing._request import (
    ANY_PADDING,
    AXIS_MODES,
    EXTREMES,
    FOOTPRINT,
    NAN,
    WINDOW,
    Request,
    keywords_of,
)

_COUNTS, _SEEDS = range(1, 1000), range(1000)
# Keywords whose values do not depend on the case, with the simplest value first.
_PLAIN: dict[str, Sequence[Any]] = {
    "layout": ("channels_first", "channels_last"),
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
# Cells to plant, and the share of the array that each takes. 0 is a few, which spoil few results.
_NANS = (((), 0), ((np.nan,), 0), ((np.nan,), 0.2), ((np.nan,), 0.8))
_INFINITIES = (
    *(((), 0), ((), 0), ((np.nan,), 0), ((np.inf,), 0), ((-np.inf,), 0)),
    *(((np.inf, -np.inf, np.nan), 0.05), ((-np.inf,), 0.95), ((np.inf,), 0.95)),
)
# The keywords that hold an array, or something else that suits one case. True pins a drawn one.
_DRAWN = ("bias", "weights", "add", "out", "output_shape")


class Builder:
    """Draws a geometry and the plain keywords."""

    def __init__(self, request: Request, choices: Choices) -> None:
        self.operation, self.pick = request.operation, choices.pick
        rank = self.pick("rank", list(request.pins))
        self.dtype = self.pick("input type", request.dtypes)
        self.pins = request.pins[rank]
        self.options = request.options - self.pins.keys()
        self.keywords = self._plain_keywords(rank)
        self.channels_last = is_channels_last(self.keywords.get("layout", "channels_first"), None)
        self.footprint = FOOTPRINT in self.pins or (
            self._wants(FOOTPRINT) and not self.keywords.get("return_indices")
        )
        # A padded footprint could leave a window no cell.
        unpadded = self.footprint and self.keywords.get("padding_mode") is None
        unpadded &= ANY_PADDING not in self.options
        ceil_mode = self.keywords.get("ceil_mode", False)
        self.g = g = geometry(request, rank, choices, ceil_mode, unpadded)
        modes = self.keywords.get("padding_mode") or self.keywords.get("mode") or "constant"
        padding.check_source(g.spatial_shape, g.pads, padding.padding_modes(modes, rank))
        if "stride" in keywords_of(self.operation.name):
            self.keywords = dict(zip(WINDOW, (g.stride, g.pads, g.dilation))) | self.keywords
        self.groups = self._groups()
        self.batch = self.pins.get("batch") or self.pick("batch", _COUNTS)
        self.channels = self._count("channels")
        self.filters = self._count("filters") if self.operation.spec is ConvSpec else 0
        self.x_shape = self.image(self.channels, g.spatial_shape)
        self.terms = math.prod(g.kernel_size)
        self.planes = self.batch * self.channels
        self.cells = 0  # that are drawn, or cost as much
        self._arrays = 0

    def _wants(self, option: str) -> bool:
        return option in self.options and self.pick(option, (False, True))

    def _plain_keywords(self, rank: int) -> dict[str, Any]:
        plain = {**_PLAIN, **_OWN.get(self.operation.spec, {})}
        drawn = {key: self.pick(key, plain[key]) for key in plain if key in self.options}
        if "padding_mode" not in self.pins and self._wants(AXIS_MODES):
            drawn["padding_mode"] = tuple(self.pick("mode", MODES, axis) for axis in range(rank))
        handed_on = set(keywords_of(self.operation.name)) - {*WINDOW, *_DRAWN}
        keywords = drawn | {key: self.pins[key] for key in self.pins if key in handed_on}

        def withdraw(key: str, default: Any) -> None:
            if key in drawn and key not in self.pins:
                keywords[key] = default

        if keywords.get("return_indices"):
            refusing = {"padding_mode": None, "skip_nan": False, FOOTPRINT: None}
            if any(self.pins.get(key, off) is not off for key, off in refusing.items()):
                withdraw("return_indices", False)
            else:
                withdraw("padding_mode", None)
                withdraw("skip_nan", False)
        if keywords.get("accumulate") and keywords.get("reduce") == "mean":
            withdraw(*(("reduce", "sum") if "accumulate" in self.pins else ("accumulate", False)))
        if keywords.get("axes") is not None:
            withdraw("layout", "channels_first")
        return keywords

    def _groups(self) -> int:
        if "groups" not in self.options:
            return int(self.pins.get("groups", 1))
        pinned = math.gcd(*(self.pins.get(key, 0) for key in ("channels", "filters")))
        divisors = [n for n in range(1, pinned + 1) if pinned % n == 0]
        self.keywords["groups"] = self.pick("groups", divisors or _COUNTS)
        return int(self.keywords["groups"])

    def _count(self, name: str) -> int:
        return int(self.pins.get(name) or self.groups * self.pick(name, _COUNTS))

    def image(self, channels: int, spatial: Shape) -> Shape:
        if self.channels_last:
            return (self.batch, *spatial, channels)
        return (self.batch, channels, *spatial)

    def seed(self) -> int:
        self._arrays += 1
        return self.pick("seed", _SEEDS) * 16 + self._arrays

    def _styles(self) -> list[str]:
        """The styles of value, with the most readable first and the most telling repeated."""
        if self.dtype.kind == "b":
            return ["counting", "noise", "noise"]
        if self.dtype.kind in "iu":
            return ["counting", "ties", *["noise"] * 3, "high", "high", "low", "ends"]
        styles = ["ties", "ties", *["noise"] * 5]
        if self.operation.exact or self.terms <= 500:  # Longer sums of one sign outgrow float16.
            styles = ["counting", *styles, "negative"]
        real, wide = self.dtype.kind == "f", self.dtype.itemsize > 2
        if wide and EXTREMES in self.options:
            styles += ["large", "small"] + ["huge"] * 2 * (real and self.operation.exact)
        if real and self.keywords.get("saturate"):
            styles += ["halves"] * 4
        if wide and self.operation is VAR_POOL:
            styles += ["offset"] * 2
        return styles

    def array(self, shape: Shape, dtype: DType | None = None) -> Operand:
        """Values in the case's style. One of another `dtype` holds small ones."""
        self.cells += math.prod(shape)
        if dtype is not None and dtype != self.dtype:
            style = "noise" if dtype.kind in "fc" else "ties"
            return _operands.draw(style, shape, dtype, self.seed(), None)
        # Without "extremes", the sums of wider integers pass 16 bits, but fit float32 exactly.
        whole_range = EXTREMES in self.options or self.dtype.itemsize == 1
        largest = None if whole_range else max(4, min(127, math.isqrt(2**24 // (self.terms + 1))))
        style = self.pick("values", self._styles())
        return _operands.draw(style, shape, self.dtype, self.seed(), largest)

    def data(self, shape: Shape) -> Operand:
        """The array that the windows read. Only this one gets NaNs and infinities: a kernel may
        multiply a weight by its padding, or skip it."""
        x, skips = self.array(shape), "skip_nan" in self.keywords
        if self.dtype.kind not in "fc" or not (skips or NAN in self.options):
            return x
        # What complex products and smooth activations make of an infinity depends on the formula.
        smooth = self.keywords.get("activation") in ("gelu", "silu")
        infinite = NAN in self.options and self.dtype.kind == "f" and not smooth
        cells, share = self.pick("planted", _NANS + _INFINITIES * infinite)
        count = max(1, int(x.values.size * (share or 0.25 / self.terms)))
        return x.with_cells(cells, count, self.seed()) if cells else x

    def offer(self, keyword: str, value: Callable[[], Any]) -> None:
        """Pass None or `value()` if `options` names the keyword, and else any pin of it."""
        pinned = self.pins.get(keyword)
        if keyword in self.options:
            self.keywords[keyword] = value() if self._wants(keyword) else None
        elif keyword in self.pins and keyword in _DRAWN:
            given = None if pinned is False else pinned
            given = Operand(given.copy()) if isinstance(given, np.ndarray) else given
            self.keywords[keyword] = value() if pinned is True else given

    def result_type(self) -> None:
        """Offer a `dtype`, and withdraw `saturate` where it could have no integer one."""
        if self.keywords.get("saturate") and self.dtype.kind != "c":
            if "dtype" in self.options:
                names = [None] * (self.dtype.kind in "iu") + ["uint8", "int8", "int64", "uint64"]
                self.keywords["dtype"] = self.pick("saturated type", names)
            if np.dtype(self.keywords.get("dtype") or self.dtype).kind in "iu":
                return
        if "saturate" in self.options:
            self.keywords["saturate"] = False
        self.offer("dtype", lambda: np.result_type(self.dtype, np.float64).name)

    def destinations(self, case: Case) -> None:
        """Offer `add` and `out`, which take the shape and the type of the result."""

        @functools.cache
        def result() -> NDArray:
            changes: dict[str, Any] = {"accumulate": False} if "accumulate" in self.keywords else {}
            y, case.prepaid = case.reference(**changes), True
            return y[0] if isinstance(y, tuple) else y

        def like_result() -> Operand:
            return self.array(result().shape, result().dtype)

        self.offer("add", like_result)
        if "out" in self.options or self.pins.get("out") is True or self.keywords.get("accumulate"):
            drawn_add = isinstance(self.keywords.get("add"), Operand)
            shared = drawn_add and self.pick("add is out", (False, False, True))
            out = self.keywords["add"] if shared else like_result()
            unread = not (shared or self.keywords.get("accumulate"))
            if unread and NAN in self.options and out.values.dtype.kind in "fc":
                out = out.with_cells((np.nan,), ceil_div(out.values.size, 2), self.seed())
            self.keywords["out"] = out
        else:
            self.offer("out", like_result)

    def views(self, arguments: dict[str, Any]) -> None:
        """Give each operand a layout of its own."""
        laid: dict[Operand, Operand] = {}

        def view(value: Any, name: str) -> Any:
            if isinstance(value, tuple):
                return tuple(view(each, f"{name}[{i}]") for i, each in enumerate(value))
            if not isinstance(value, Operand):
                return value
            if value not in laid:
                layout = self.pick(f"layout of {name}", (None, None, None, *_operands.LAYOUTS))
                axes = range(value.values.ndim)[::-1]
                laid[value] = value
                if layout:
                    laid[value] = value.laid_out(layout, self.pick(f"axis of {name}", axes))
            return laid[value]

        arguments.update({name: view(value, name) for name, value in arguments.items()})

    def effort(self) -> float:
        """`Case.effort`, from the calls for each tap, the cells read, drawn and multiplied."""
        taps, filters = math.prod(self.g.kernel_size), self.filters / self.groups
        reads = self.planes * taps * math.prod(self.g.output_shape)
        return 500 + 30 * taps + reads * (0.02 + 0.0005 * filters) + 0.03 * self.cells
