"""`compare`: what each framework makes of one request for padding."""

from collections.abc import Callable
from typing import NamedTuple

from convkit._args.basic import Ints, Shape
from convkit._args.padding import Padding, Pads
from convkit.conventions._onnx_windows import ceil_count
from convkit.geometry import Geometry
from convkit.geometry._axis import Axis
from convkit.geometry._explain import table
from convkit.geometry._rules import named_pads, rounded_up_count, window_count


class Outcome(NamedTuple):
    """One framework's pads and output lengths, both None if it refuses, and the reason."""

    pads: Pads | None
    output_shape: Shape | None
    note: str


class Comparison(dict[str, Outcome]):
    """Maps each framework's name to its `Outcome`, and prints as a table."""

    def __repr__(self) -> str:
        rows = [("", "pads", "output", "")] + [
            (name, str(pads or "-"), str(shape or "-"), note)
            for name, (pads, shape, note) in self.items()
        ]
        return table(rows)


def _refused(reason: str) -> Outcome:
    return Outcome(None, None, reason)


def _wants_same(g: Geometry) -> bool:
    return (g._padding_name or "").startswith("same")


def _floor(a: Axis, low: int, high: int) -> int:
    return window_count(a.size, a.span, a.stride, low, high)


def _ceil(a: Axis, low: int, high: int) -> int:
    return window_count(a.size, a.span, a.stride, low, high, True)


def _ceil_dropping_none(a: Axis, low: int, high: int) -> int:
    return rounded_up_count(a.size, a.span, a.stride, low, high)


def _ceil_dropping_last(a: Axis, low: int, high: int) -> int:
    """Drops a last window that starts past the input, even one that rounding down keeps."""
    count = _ceil_dropping_none(a, low, high)
    return count - ((count - 1) * a.stride >= a.size + low)


def _outcome(
    g: Geometry,
    spellings: dict[str, str],
    ceil: Callable[[Axis, int, int], int] | None,
    crops: bool = False,
    unpadded: str = "explicit pads",
) -> Outcome:
    """`spellings` maps the framework's automatic rules to its names for them, the usual first."""
    if _wants_same(g):
        rule = g._padding_name if g._padding_name in spellings else next(iter(spellings))
        pads = tuple(named_pads(rule, a.size, a.span, a.stride) for a in g._axes)
        note = spellings[rule]
    else:
        pads, note = g.pads, "explicit pads" if any(map(any, g.pads)) else unpadded
        if not crops and min(map(min, pads)) < 0:
            return _refused("pads cannot be negative; slice the input first")
    if g.ceil_mode and ceil is None:
        note += "; has no ceil mode, so rounds down"
    count = ceil if g.ceil_mode and ceil else _floor
    return Outcome(pads, tuple(count(a, *pair) for a, pair in zip(g._axes, pads)), note)


def _torch(g: Geometry) -> Outcome:
    if g.ndim > 3:
        return _refused("takes at most 3 spatial axes")
    if _wants_same(g):
        if g.ceil_mode:
            return _refused("only pools have ceil_mode, and they have no padding='same'")
        if max(g.stride) > 1:
            return _refused("padding='same' needs stride 1")
    elif any(low != high or low < 0 for low, high in g.pads):
        return _refused("pads must be equal at both ends and not negative; call F.pad first")
    elif g.ceil_mode and any(a.low > a.kernel // 2 for a in g._axes):
        return _refused("a pool's pads must be at most half its kernel")
    return _outcome(g, {"same_upper": "padding='same'"}, _ceil_dropping_last)


def _onnx(g: Geometry) -> Outcome:
    spellings = {"same_upper": "auto_pad='SAME_UPPER'", "same_lower": "auto_pad='SAME_LOWER'"}
    outcome = _outcome(g, spellings, _ceil_dropping_last)
    if g.ceil_mode and outcome.pads:
        axes = zip(g._axes, outcome.pads)
        specified = tuple(ceil_count(a.size, a.span, a.stride, *pair) for a, pair in axes)
        if specified != outcome.output_shape:
            note = f"by shape inference; the specification and run_onnx give {specified}"
            return outcome._replace(note=f"{outcome.note}, {note}")
    return outcome


def _tensorflow_refusal(g: Geometry) -> str | None:
    """Why none of `tf.nn`'s convolutions takes `g`; or under `ceil_mode`, none of its max pools."""
    amounts = not _wants_same(g) and any(map(any, g.pads))
    if g.ndim > 3:
        return "takes at most 3 spatial axes"
    if not g.ceil_mode:
        if amounts and g.ndim != 2:
            return "only conv2d takes explicit pads; use 'SAME' or call tf.pad first"
    elif max(g.dilation) > 1 and (amounts or _wants_same(g) or max(g.stride) > 1):
        return "a dilated max pool needs stride 1 and padding='VALID'"
    elif amounts and g.ndim == 3:
        return "max_pool3d takes no explicit pads; use 'SAME' or call tf.pad first"
    elif amounts and any(max(a.low, a.high) >= a.kernel for a in g._axes):
        return "a pool's pads must be smaller than its kernel"
    return None


def _tensorflow(g: Geometry) -> Outcome:
    outcome = _outcome(g, {"same_upper": "padding='SAME'"}, None, unpadded="padding='VALID'")
    if outcome.pads is None:
        return outcome
    if reason := _tensorflow_refusal(g):
        return _refused(reason)
    if max(g.stride) > 1 and max(g.dilation) > 1:
        note = f"in conv{g.ndim}d; tf.nn.convolution and Keras refuse a stride with a dilation"
        return outcome._replace(note=f"{outcome.note} {note}")
    return outcome


def _if_it_fits(g: Geometry, outcome: Outcome) -> Outcome:
    """`outcome`, unless a window is longer than its padded axis, as only a ceil mode allows."""
    if outcome.pads and any(_floor(a, *pair) < 1 for a, pair in zip(g._axes, outcome.pads)):
        return _refused("a whole window must fit the padded input")
    return outcome


def compare(
    spatial_shape: Ints,
    kernel_size: Ints,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> Comparison:
    """Show each framework's pads and output size, side by side. No framework is imported.

    The arguments are those of `Geometry`. For any of the "same" names, a framework uses its
    nearest automatic rule, which its note names. Other padding is handed over as amounts. The
    operator is a convolution, or a max pool when `ceil_mode` is set.

    TensorFlow's row refuses what no convolution or max pool of ``tf.nn`` takes. ONNX's follows its
    shape inference, and CNTK's `ConvolveGeometry`, which drops a last window that misses the input.

    Returns
    -------
    dict
        Maps "convkit", "torch", "onnx", "jax", "tensorflow", "cntk" and "migraphx" to named
        tuples ``(pads, output_shape, note)``, and prints as a table. The first two fields are
        None where the framework refuses the request.

    Examples
    --------
    >>> import convkit as ck
    >>> table = ck.conventions.compare((224,), 7, stride=2, padding="same")
    >>> table
                pads       output
    convkit     ((2, 3),)  (112,)  padding='same'
    torch       -          -       padding='same' needs stride 1
    onnx        ((2, 3),)  (112,)  auto_pad='SAME_UPPER'
    jax         ((2, 3),)  (112,)  padding='SAME'
    tensorflow  ((2, 3),)  (112,)  padding='SAME'
    cntk        ((3, 2),)  (112,)  auto_padding=True
    migraphx    ((2, 3),)  (112,)  padding_mode=same_upper
    >>> table["cntk"].pads
    ((3, 2),)
    """
    g = Geometry(
        spatial_shape,
        kernel_size,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
    )
    name = g._padding_name
    jax = {"same_upper": "padding='SAME'", "same_lower": "padding='SAME_LOWER'"}
    migraphx = {rule: f"padding_mode={rule}" for rule in jax}
    migraphx_ceil = _floor if _wants_same(g) else _ceil_dropping_none
    return Comparison(
        convkit=Outcome(g.pads, g.output_shape, f"padding={name!r}" if name else "explicit pads"),
        torch=_torch(g),
        onnx=_onnx(g),
        jax=_outcome(g, jax, None, crops=True),
        tensorflow=_if_it_fits(g, _tensorflow(g)),
        cntk=_if_it_fits(g, _outcome(g, {"same_centered": "auto_padding=True"}, _ceil)),
        migraphx=_if_it_fits(g, _outcome(g, migraphx, migraphx_ceil)),
    )
