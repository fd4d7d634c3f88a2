"""The forms that padding, padding modes and pad widths may take."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from convkit._args.basic import Ints, choice, integer, is_sequence

Pads: TypeAlias = tuple[tuple[int, int], ...]
Padding: TypeAlias = str | Ints | Sequence[int | Sequence[int]]
Modes: TypeAlias = str | Sequence[str]

PADDING_NAMES = (
    "valid",
    "same",
    "same_upper",
    "same_lower",
    "same_centered",
    "full",
    "causal",
    "cover",
)
MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
_TORCH_MODES = {"zeros": "constant", "replicate": "edge", "circular": "wrap"}
# The names of `scipy.ndimage`, and convkit's for the same modes.
NDIMAGE_MODES = {
    "reflect": "symmetric",
    "constant": "constant",
    "nearest": "edge",
    "mirror": "reflect",
    "wrap": "wrap",
    "grid-mirror": "symmetric",
    "grid-constant": "constant",
    "grid-wrap": "wrap",
}
# The names that only SciPy has. They are refused, or its "reflect" would pass beside them with
# another meaning.
_SCIPY_MODES = {name: mode for name, mode in NDIMAGE_MODES.items() if name not in MODES}
_SCIPY_MODES |= {"fill": "constant", "symm": "symmetric"}
MODE_NAMES = (*MODES, *_TORCH_MODES, *_SCIPY_MODES)
_SCIPY_WARNING = "Beware that SciPy's 'reflect' is convkit's 'symmetric'."


def _spelling(value: object) -> str:
    return value.lower() if isinstance(value, str) else ""


def padding_mode(value: object, name: str = "padding_mode") -> str:
    """One of `MODES`."""
    spelling = _spelling(value)
    if spelling in _SCIPY_MODES:
        raise ValueError(
            f"{name}={value!r} is SciPy's name for convkit's {_SCIPY_MODES[spelling]!r}. Use that. "
            f"{_SCIPY_WARNING}"
        )
    if spelling in PADDING_NAMES:
        amounts = "Give amounts as pad_width" if name == "mode" else f"Pass padding={value!r}"
        raise ValueError(
            f"{name}={value!r} says how much to pad, not what the padding holds. {amounts}, and "
            f"choose {name} from {', '.join(map(repr, MODES))}."
        )
    mode = choice(value, name, (*MODES, *_TORCH_MODES))
    return _TORCH_MODES.get(mode, mode)


def padding_modes(value: Any, ndim: int) -> tuple[str, ...]:
    """One of `MODES` for each of `ndim` axes, from one name or a sequence of them."""
    if not is_sequence(value):
        return (padding_mode(value),) * ndim
    if len(value) != ndim:
        raise ValueError(
            f"padding_mode={value!r} has {len(value)} entries, but there are {ndim} spatial axes. "
            "Give one mode, or one for each axis."
        )
    return tuple(map(padding_mode, value))


def _refuse_mode(value: object, error: type[Exception], where: str = "") -> None:
    """Raise `error` if `value`, which was given as padding, is any library's name for a mode."""
    spelling = _spelling(value)
    if spelling in MODE_NAMES:
        mode = _SCIPY_MODES.get(spelling, spelling)
        warning = f" {_SCIPY_WARNING}" if spelling in (*_SCIPY_MODES, "reflect") else ""
        raise error(
            f"padding={value!r}{where} says what the padding holds, not how much to pad. Give "
            f"padding an amount or a name such as 'same', and pass padding_mode={mode!r} to a "
            f"function that takes it, such as conv.{warning}"
        )


def padding_name(value: str, names: Sequence[str] = PADDING_NAMES) -> str:
    """The entry of `names` that `value` spells."""
    _refuse_mode(value, ValueError)
    return choice(value, "padding", names)


def _pair(entry: Any, axis: int) -> tuple[int, int]:
    where = f" on axis {axis}"
    if isinstance(entry, str):
        _refuse_mode(entry, TypeError, where)
    if not is_sequence(entry):
        entry = (entry, entry)
    if len(entry) != 2:
        raise ValueError(f"padding{where} is {entry!r}. Give an integer or (low, high).")
    return integer(entry[0], "padding", where=where), integer(entry[1], "padding", where=where)


def axis_pairs(entries: Any) -> Pads:
    """(low, high) for each entry, which is an amount or a pair."""
    return tuple(_pair(entry, axis) for axis, entry in enumerate(entries))


def padding(value: Any, ndim: int) -> str | Pads:
    """A lower-case padding name, or (low, high) for each of `ndim` axes."""
    if isinstance(value, str):
        return padding_name(value)
    if not is_sequence(value):
        return ((integer(value, "padding"),) * 2,) * ndim  # type: ignore[return-value]
    if len(value) == ndim:
        return axis_pairs(value)
    if len(value) == 2 * ndim and not any(map(is_sequence, value)):
        if ndim == 1:
            return (_pair(value, 0),)
        raise ValueError(
            f"padding={value!r} is a flat list of two amounts per axis, which frameworks order "
            "differently. Give (low, high) pairs, or convert it with "
            "convkit.conventions.pads_from."
        )
    raise ValueError(
        f"padding={value!r} has {len(value)} entries, but there are {ndim} spatial axes. "
        "Give an integer, a name, or one integer or (low, high) pair for each axis."
    )


def volume_padding(value: Any) -> Any:
    """Turn Paddle's six flat paddings into pairs; leave every other form alone."""
    if is_sequence(value) and len(value) == 6 and not any(map(is_sequence, value)):
        return tuple((value[i], value[i + 1]) for i in (0, 2, 4))
    return value


def numpy_pairs(value: Any, ndim: int, name: str) -> list[tuple[Any, Any]]:
    """Broadcast `value` to (before, after) for each axis, as `numpy.pad` does."""

    def spread(entries: Any, length: int) -> list[Any]:
        entries = list(entries) if is_sequence(entries) else [entries]
        if len(entries) not in (1, length):
            raise ValueError(
                f"{name}={value!r} does not fit {ndim} axes. Give one value, (before, after), "
                "or a (before, after) pair for each axis."
            )
        return entries * length if len(entries) == 1 else entries

    nested = is_sequence(value) and any(map(is_sequence, value))
    rows = [spread(row, 2) for row in spread(value if nested else [value], ndim)]
    return [(before, after) for before, after in rows]


def pad_widths(value: Any, ndim: int) -> Pads:
    """`numpy.pad`'s `pad_width` as pairs. Negative widths are kept."""
    if isinstance(value, dict):
        rows: list[Any] = [0] * ndim
        for key, width in value.items():
            axis = integer(key, "An axis in pad_width")
            if not -ndim <= axis < ndim:
                raise ValueError(f"pad_width={value!r} names axis {axis}, but there are {ndim}.")
            rows[axis] = width
        value = [row if is_sequence(row) else (row, row) for row in rows]
    elif isinstance(value, np.ndarray):
        value = value.tolist()
    return tuple(
        (
            integer(low, "pad_width", where=f" on axis {axis}"),
            integer(high, "pad_width", where=f" on axis {axis}"),
        )
        for axis, (low, high) in enumerate(numpy_pairs(value, ndim, "pad_width"))
    )


def check_source(
    shape: Sequence[int], pads: Pads, modes: str | Sequence[str], name: str = "padding"
) -> None:
    """Refuse pads that leave a negative length, or leave an axis's mode no cell to copy."""
    for axis, (n, (low, high)) in enumerate(zip(shape, pads)):
        mode = modes if isinstance(modes, str) else modes[axis]
        if n + low + high < 0:
            raise ValueError(
                f"{name}={(low, high)} crops {-low - high} cells from axis {axis}, which has "
                f"only {n}. Crop less."
            )
        if mode == "constant":
            continue
        left = n + sum(pad for pad in (low, high) if pad < 0)
        if left < 0 or (left == 0 and max(low, high) > 0):
            raise ValueError(
                f"{name}={(low, high)} leaves none of the {n} cells of axis {axis} for mode "
                f"{mode!r} to copy. Crop less, or use mode 'constant'."
            )
