"""Flat lists of pads, in each framework's order."""

from convkit._args import basic
from convkit._args import padding as padding_args
from convkit._args.basic import Ints
from convkit._args.padding import Padding, Pads

_FRAMEWORKS = ("onnx", "paddle", "torch")


def pads_from(flat: Ints, source: str) -> Pads:
    """Turn a framework's flat list of two amounts per axis into ``(low, high)`` pairs.

    Parameters
    ----------
    flat : sequence of int
    source : {"onnx", "paddle", "torch"}
        ONNX lists every low amount, then every high one. Paddle's convolutions and pools list
        low and high for each axis in turn. torch's ``pad`` does too, from the last axis back.

    Returns
    -------
    tuple of (int, int)
        In NumPy's axis order, as `padding` takes them.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.conventions.pads_from([1, 2, 3, 4], "onnx")
    ((1, 3), (2, 4))
    >>> ck.conventions.pads_from([1, 2, 3, 4], "torch")
    ((3, 4), (1, 2))
    """
    source = basic.choice(source, "source", _FRAMEWORKS)
    amounts = basic.integers(flat, "flat")
    ndim, odd = divmod(len(amounts), 2)
    if odd:
        raise ValueError(
            f"flat={flat!r} has an odd number of entries. Give a low and a high amount for each "
            "axis. One amount per axis needs no conversion: pass it as padding."
        )
    if source == "onnx":
        return tuple(zip(amounts[:ndim], amounts[ndim:]))
    pairs = tuple(zip(amounts[::2], amounts[1::2]))
    return pairs[::-1] if source == "torch" else pairs


def pads_to(pads: Padding, target: str) -> tuple[int, ...]:
    """The inverse of `pads_from`.

    Parameters
    ----------
    pads : sequence
        ``(low, high)``, or one amount for both ends, for each axis; `Geometry.pads`, for example.
    target : {"onnx", "paddle", "torch"}

    Examples
    --------
    >>> import convkit as ck
    >>> g = ck.Geometry((8, 8), (2, 5), padding="same")
    >>> ck.conventions.pads_to(g.pads, "torch")
    (2, 2, 0, 1)
    """
    target = basic.choice(target, "target", _FRAMEWORKS)
    if not basic.is_sequence(pads):
        raise TypeError(
            f"pads must have an entry for each axis, but got {pads!r}. Resolve it with "
            "Geometry(...).pads."
        )
    pairs = padding_args.axis_pairs(pads)
    if target == "onnx":
        return tuple(pair[end] for end in (0, 1) for pair in pairs)
    return tuple(n for pair in (pairs[::-1] if target == "torch" else pairs) for n in pair)
