"""Which sizes are tried: the windows that kernels special-case, and lengths around their tiles.

A fault usually needs a kind of window and a kind of size at once. So the window is dealt first,
and every other choice goes through its values again for each window.
"""

import math
import random
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from convkit._args.basic import ceil_div
from convkit._backends.operations import Cases
from convkit._backends.specs import ConvSpec, FilterSpec, PoolSpec, UnpoolSpec
from convkit.geometry._rules import span_of, window_count
from convkit.testing._choices import Dealer, Key
from convkit.testing._request import ANY_PADDING, AXIS_MODES, WINDOW, Request

# What a case may cost, short of pins: the cells that all its taps read, and its products.
_MOST_READS, _MOST_PRODUCTS, _MOST_TAPS = 250_000, 4_000_000, 125


class _Window(NamedTuple):
    """The same on every axis but the `flat` ones, which are pointwise. None is left to chance."""

    kernel_size: int | None = None
    stride: int | None = None
    padding: tuple[int, int] | None = None
    dilation: int | None = None
    flat: tuple[int, ...] = ()


_ARGUMENTS = ("kernel_size", *WINDOW)
_NONE, _ONE = (0, 0), (1, 1)
_SAME, _HALVING = _Window(3, 1, _ONE, 1), _Window(3, 2, _ONE, 1)
_POINTWISE, _TILES = _Window(1, 1, _NONE, 1), _Window(2, 2, _NONE, 1)
_STEM = _Window(7, 2, (3, 3), 1)
_COMMON_LAYERS = (*[_SAME] * 5, *[_POINTWISE, _HALVING] * 2, _TILES)
_COMMON_POOLS = (*[_TILES, _HALVING, _SAME] * 3, _POINTWISE)
_WINDOWS = (
    *[_Window()] * 7,
    *(_Window(3, 1, _NONE, 1), _Window(3, 2, _NONE, 1), _Window(3, 2, (0, 1), 1)),
    *(_Window(5, 1, (2, 2), 1), _STEM, _Window(4, 2, _ONE, 1), _Window(4, 4, _NONE, 1)),
    # Near misses, for a fast path whose condition forgets one argument.
    *(_Window(3, 1, None, 1), _Window(3, 1, _ONE, 2), _Window(3, None, _ONE, None)),
    *(_Window(1, 2, _NONE, 1), _Window(1, 1, _ONE, 1), _Window(2, 2, None, None)),
    _Window(None, 1, None, 1),
)
_SEVEN, _ATROUS = _Window(7, 1, (3, 3), 1), _Window(3, 1, (2, 2), 2)
_CAUSAL = _Window(3, 1, (2, 0), 1)
_LINES = [window._replace(flat=(axis,)) for window in (_SAME, _SEVEN) for axis in (0, 1)]
# Less common windows, by rank. They share a few turns, so as not to crowd out the rest.
_SHARED_TURNS = (None,) * 4
_LESS_COMMON = {
    1: (_SEVEN, _ATROUS, _CAUSAL),
    2: (_SEVEN, _ATROUS, _Window(5, 2, (2, 2), 1), *_LINES),
    3: (_SAME._replace(flat=(0,)), _SAME._replace(flat=(1, 2))),  # a video's frames, and its time
}
# Around the widths of vectors and of register tiles. The last tier is for the late cases alone.
_WIDTHS = ((4, 5, 7, 8, 8, 9, 12), (15, 16, 16, 17, 24), (31, 32, 32, 33), (63, 64, 65, 65, 67))
_WIDEST = (127, 128, 129, 257)
_FEW, _SHORT = (1, 2, 3), (1, 2, 3, 4, 5, 6)
# The windows on the last axis and on the first, for each kind of extent.
_PAST_64, _PAST_256 = (65, 66, 67, 70, 100, 129, 131), (257, 258, 259, 263, 300)
_MIDDLING = (7, 9, 10, 12, 13, 14, 15, 17, 20, 28, 31, 33)
_ROUND = (8, 16, 32, 64, 128, 256)
_EXTENTS = (
    *[(_SHORT, _SHORT)] * 2,
    (_MIDDLING, _MIDDLING),
    (_ROUND, (1, 2, 4, 8, 16)),
    (_PAST_64, _SHORT),
    (_PAST_64, (9, 17, 33, 66)),
    *[(_PAST_256, _SHORT)] * 2,
    (_SHORT, (*_PAST_64, *_PAST_256)),
)


class _Rarity(NamedTuple):
    """A kind of case that chance would seldom give. None is dealt as usual."""

    window: _Window | None = None
    windows: int | None = None  # on each axis
    channels: int | None = None
    values: str | None = None


# Pads that a mode must copy from the axis more than once.
_LONG_PADS = _Rarity(_Window(4, 1, (3, 3), 1), 2)


def _rarity(dealer: Dealer, rank: int) -> _Rarity:
    """One of the rarities, about three times in a run each; or else none."""
    if rank > 3:
        return _Rarity()
    side, patch, length = ((300, 16, 70_000), (17, 16, 265), (7, 4, 42))[rank - 1]
    small = dealer.rng.choice((_SAME, _TILES)) if rank < 3 else _TILES
    rarities = (
        # Offsets in a plane, and sums and counts in a window, that outgrow 16 or 8 bits.
        _Rarity(small, length // (small.stride or 1), 1),
        _Rarity(_Window(side, 1, _NONE, 1), side, 1, "high"),
        # A transformer's patches; a window that is the whole input; channels past any panel.
        _Rarity(_Window(patch, patch, _NONE, 1), dealer.rng.choice(_FEW)),
        _Rarity(_Window(7 if rank < 3 else 3, 1, _NONE, 1), 1),
        _Rarity(None, 2, dealer.rng.choice((257, 300, 513))),
    )
    return dealer.deal("rarity", (*rarities, *[_Rarity()] * 29))


def _within(rng: random.Random, values: Sequence[int], most: float) -> int:
    """One of `values` up to `most`; or else `most` itself, or 1."""
    return rng.choice([value for value in values if value <= most] or [max(int(most), 1)])


def _per_axis(rng: random.Random, values: Sequence[Any], rank: int) -> list[Any]:
    """Often the same on every axis."""
    return [rng.choice(values)] * rank if rng.random() < 0.4 else rng.choices(values, k=rank)


def _free_window(rng: random.Random, rank: int, late: bool) -> dict[str, list[Any]]:
    kernels = (1, 2, 2, 3, 3, 3, 4, 5, 5, 6, 7)[: 11 if rank < 3 else 8 if rank == 3 else 6]
    steps = (1, 1, 1, 2, 2, 3, 4)[: 7 if rank < 4 else 5]
    free = {"kernel_size": kernels if rank < 6 else (1, 1, 2), "stride": steps}
    free["dilation"] = steps[:6] if rank < 6 else steps[:4]
    if late and rank < 3 and rng.random() < 0.3:
        free["kernel_size"] = (3, 8, 9, 11, 15, 16, 17, *(33, 65) * (rank == 1))
    elif late and rank < 3 and rng.random() < 0.2:
        free[rng.choice(["stride", "dilation"])] = (4, 5, 6, 8)
    return {key: _per_axis(rng, values, rank) for key, values in free.items()}


def _free_pads(rng: random.Random, spans: Sequence[int], any_padding: bool) -> list[Any]:
    amounts = (0, 0, 1, 1, 2, 3, *(-1, -1, -2, 5) * any_padding)[: 4 if len(spans) > 5 else None]
    style = rng.random()
    if style < 0.2:
        return [((span - 1) // 2, span // 2) for span in spans]
    if style < 0.45:
        return [(amount, amount) for amount in _per_axis(rng, amounts, len(spans))]
    return [tuple(rng.choices(amounts, k=2)) for _ in spans]


def _window(
    dealer: Dealer, request: Request, rank: int, special: _Window | None, late: bool
) -> dict[str, Sequence[Any]]:
    """Each argument of the window, for each axis. It becomes the dealer's context."""
    pins, rng = request.pins[rank], dealer.rng
    if request.operation.cases in (Cases.PAD, Cases.BINS):
        special = _Window(padding=(3, 3) if special is _LONG_PADS.window else None)
    elif special is None:
        pool = issubclass(request.operation.spec, PoolSpec | UnpoolSpec)
        turns = (*_WINDOWS, *(_COMMON_POOLS if pool else _COMMON_LAYERS), *_SHARED_TURNS)
        special = dealer.deal("window", turns)
        special = special or dealer.deal("less common", _LESS_COMMON.get(rank, (_Window(),)))
        special = special if (special.kernel_size or 1) ** rank <= _MOST_TAPS else _Window()
    flat = () if "kernel_size" in pins else special.flat
    special = special._replace(flat=flat, **{key: None for key in _ARGUMENTS if key in pins})
    dealer.context = (rank, special)
    window: dict[str, Sequence[Any]] = {**_free_window(rng, rank, late)}
    for key in _ARGUMENTS:
        if getattr(special, key) is not None:
            window[key] = [getattr(_POINTWISE if i in flat else special, key) for i in range(rank)]
    window |= {key: pins[key] for key in window if pins.get(key)}
    if request.operation.cases in (Cases.PAD, Cases.BINS):
        window |= {key: [1] * rank for key in window if key != "padding"}
    if pins.get("stride", ()) is None:
        window["stride"] = window["kernel_size"]
    if "padding" not in window:
        spans = list(map(span_of, window["kernel_size"], window["dilation"]))
        if request.operation.cases is Cases.PAD:  # pads that are longer than a short axis too
            spans = rng.choices((4, 11, 19, 35)[: 4 if rank < 4 else 1], k=rank)
        window["padding"] = _free_pads(rng, spans, ANY_PADDING in request.options)
    # Pads make windows of their own, and over many axes far too many.
    while rank > 2 and math.prod(_least_windows(window)) > 27:
        dropped = rng.randrange(rank)
        window["padding"] = [_NONE if i == dropped else p for i, p in enumerate(window["padding"])]
    return window


def _least_windows(window: Mapping[str, Sequence[Any]]) -> list[int]:
    """On each axis, the windows that a single cell gives."""
    axes = zip(*(window[key] for key in _ARGUMENTS))
    return [max(window_count(1, span_of(k, d), s, *pads), 1) for k, s, pads, d in axes]


def _windows(dealer: Dealer, rank: int, room: float, late: bool) -> list[int]:
    """The number of windows on each axis: about `room` in all, though one row may be longer."""
    rng = dealer.rng
    last, first = dealer.deal("extent", _EXTENTS)
    if rank == 1:
        past_1024 = late and last is _PAST_256 and rng.random() < 0.2
        return [_within(rng, (1025, 2051, 4099) if past_1024 else last, max(20 * room, 67))]
    lists = [_SHORT[: max(2, 9 - rank)]] * rank
    lists[-1], lists[rng.randrange(rank - 1)] = last, first
    counts: dict[int, int] = {}
    for axis in sorted(range(rank), key=lambda axis: -min(lists[axis])):
        most = room ** (1 / (rank - len(counts))) if counts else max(20 * room, 67)
        # However costly a window is, some must lie clear of every border.
        counts[axis] = _within(rng, lists[axis], max(most, {2: 9, 3: 4, 4: 2}.get(rank, 1)))
        room /= counts[axis]
    square = last is first and rng.random() < 0.5
    return [min(counts.values()) if square else counts[axis] for axis in range(rank)]


def _width(dealer: Dealer, name: str, most: float, late: bool) -> int:
    """A count of channels or filters. Few are always allowed, so that the count varies."""
    tier = dealer.deal(name, (_FEW, _FEW, *_WIDTHS))
    if late and tier is _WIDTHS[-1] and dealer.rng.random() < 0.4:
        tier = _WIDEST
    tiers = [each for each in (_FEW, *_WIDTHS, _WIDEST) if each[0] <= min(tier[0], max(most, 1))]
    return _within(dealer.rng, tiers[-1], max(most, _FEW[-1] if most > 0.5 else 2))


def _counts(
    dealer: Dealer, request: Request, pins: Mapping[str, Any], reads: int, late: bool
) -> dict[str, int]:
    """The batch, the groups, and the channels and filters of a group. A plane takes `reads`."""
    rng, cases = dealer.rng, request.operation.cases
    batch = pins.get("batch") or dealer.deal("batch", (1, 1, 2, 2, 3, 0 if late else 2))
    batch = batch or _within(rng, (4, 5, 8, 9, 17, 33), _MOST_READS / reads / 8)
    if "batch" not in pins and reads * pins.get("channels", 1) > _MOST_READS:
        batch = rng.choice((1, 1, 1, 2))
    planes = _MOST_READS / reads / batch
    if request.operation.spec is not ConvSpec:
        return {"batch": batch, "channels": _width(dealer, "channels", planes, late)}
    pairs = (_MOST_READS if cases is Cases.LOCAL_CONVOLUTION else _MOST_PRODUCTS / batch) / reads
    groups = pins.get("groups", 1)
    if "groups" in request.options and "groups" not in pins:
        groups = dealer.deal("groups", (1, 2, 3, 0 if late else 2))
        groups = groups or _within(rng, rng.choice(_WIDTHS), max(planes, _FEW[-1]))
    planes, pairs = planes / groups, pairs / groups
    many = groups > _FEW[-1] and "groups" not in pins
    if many or (groups > 1 and dealer.deal("depthwise", (True, False, False))):
        channels, filters = 1, rng.choice((1, 1, 2))
    else:
        channels = _width(dealer, "channels", min(planes, pairs / 4), late)
        most = pairs / (pins["channels"] / groups if "channels" in pins else channels)
        alike = channels <= most and rng.random() < 0.2
        filters = channels if alike else _width(dealer, "filters", most, late)
    return {"batch": batch, "groups": groups, "channels": channels, "filters": filters}


def wishes(dealer: Dealer, request: Request, late: bool) -> dict[Key, Any]:
    """The sizes of the next case. The rarer kinds wait until it is `late` in a run."""
    dealer.context = None
    rank = dealer.deal("rank", [*request.pins, *[2, 2] * (2 in request.pins)])
    dealer.context, pins = rank, request.pins[rank]
    rarity = _rarity(dealer, rank) if late else _Rarity()
    copies = not {"mode", "padding_mode", AXIS_MODES}.isdisjoint({*request.options, *pins})
    if copies and rank < 4 and rarity == _Rarity() and not dealer.index("long pads", 8):
        rarity = _LONG_PADS
    window = _window(dealer, request, rank, rarity.window, late)
    kernel, stride = window["kernel_size"], window["stride"]
    each = math.prod(map(max, kernel, stride))
    bare = request.operation.spec is FilterSpec
    depth = pins.get("batch", 1) * pins.get("channels", 1 if bare else 2)
    room = min(_MOST_READS, _MOST_PRODUCTS / pins.get("filters", 1)) / depth / each
    least = _least_windows(window)
    windows = _windows(dealer, rank, min(room, 5000) / math.prod(least[:-1]), late)
    if "spatial_shape" in pins:
        windows = [ceil_div(n, s) for n, s in zip(pins["spatial_shape"], stride)]
    elif rarity.windows and each * rarity.windows**rank * depth <= 8 * _MOST_READS:
        windows = [rarity.windows] * rank
    reads = each * math.prod(n + extra - 1 for n, extra in zip(windows, least))
    reads += 4 * math.prod(pins.get("output_size", ()))
    counts = _counts(dealer, request, pins, reads, late)
    if rarity.channels and reads * rarity.channels <= 3 * _MOST_READS:
        filters = min(counts.get("filters", 1), 1 + _MOST_PRODUCTS // (reads * rarity.channels))
        counts |= {"channels": rarity.channels, "filters": filters, "groups": 1}
        counts["batch"] = min(counts["batch"], 2)
    elif tuple(kernel) == (_STEM.kernel_size,) * 2 and dealer.deal("RGB", (True, True, False)):
        counts["channels"] = 3

    chosen: dict[Key, Any] = {(key, None): n for key, n in {"rank": rank, **counts}.items()}
    chosen["values", None] = rarity.values
    for axis, (count, s, pads) in enumerate(zip(windows, stride, window["padding"])):
        # `slack` is how much longer the axis is than its first window needs.
        slack = (count - 1) * s + dealer.index(("unread cells", axis), s)
        on_axis = {"slack": slack, "low": pads[0], "high": pads[1]}
        on_axis |= {key: window[key][axis] for key in ("kernel_size", "stride", "dilation")}
        chosen |= {(key, axis): value for key, value in on_axis.items()}
    return chosen
