"""ONNX's Pad, which takes every type of tensor."""

from typing import Any

import numpy as np

import convkit as ck
from convkit._args import basic, dtypes
from convkit._args.dtypes import DType, NDArray
from convkit.conventions._onnx_types import is_small_number, is_text
from convkit.conventions._onnx_windows import pad_pairs


def _text_fill(data: NDArray, value: Any) -> NDArray:
    """`value`, or the empty string, as one cell that joins `data` whole."""
    holds_bytes = data.dtype.kind == "S" or (data.size > 0 and isinstance(data.flat[0], bytes))
    text = "" if value is None else np.asarray(value).item()
    if not isinstance(text, str | bytes):
        raise TypeError(f"constant_value={text!r} must be a string, as the cells of data are.")
    if holds_bytes and isinstance(text, str):
        text = text.encode()
    elif not holds_bytes and isinstance(text, bytes):
        text = text.decode()
    # ONNX's strings have no width, so a fixed one grows to hold the fill.
    return np.array([text], data.dtype.kind if data.dtype.kind in "SU" else data.dtype)


def _small_fill(dtype: DType, value: Any) -> NDArray:
    """`value` as a cell of one of ml_dtypes' types, or else no set bits. Only floats may round."""
    if value is None:
        return np.zeros((), dtype)
    given = np.asarray(value)
    if given.dtype == dtype:
        return given
    real = given.astype(np.float64) if is_small_number(given) else value
    number = dtypes.fill_cell(real, np.dtype(np.float64), "constant_value")
    with np.errstate(all="ignore"):
        cell = number.astype(dtype)
    stored = cell.astype(np.float64)
    if stored != number and ("int" in dtype.name or np.isfinite(stored) != np.isfinite(number)):
        raise ValueError(f"constant_value={number} cannot be stored as {dtype.name}.")
    return cell


def pad(
    data: NDArray,
    pads_input: NDArray | None = None,
    constant_value: NDArray | None = None,
    axes: NDArray | None = None,
    *,
    mode: Any = "constant",
    pads: Any = None,  # the last three are attributes of opsets before 11
    paddings: Any = None,
    value: Any = None,
) -> NDArray:
    given = [amounts for amounts in (pads_input, pads, paddings) if amounts is not None]
    if len(given) != 1:
        raise ValueError("Pad needs its pads exactly once: as the second input, or an attribute.")
    chosen = basic.axis_numbers(range(data.ndim) if axes is None else axes, data.ndim)
    widths = pad_pairs(given[0], len(chosen), None) or 0
    mode = basic.choice(mode, "mode", ("constant", "reflect", "edge", "wrap"))
    if constant_value is not None:
        if constant_value.size != 1:
            raise ValueError(f"constant_value has shape {constant_value.shape}, but is one value.")
        value = constant_value.reshape(())
    if mode != "constant":
        value = None

    def padded(array: NDArray, fill: Any) -> NDArray:
        return ck.pad(array, widths, mode, constant_values=fill, axes=chosen)

    if is_text(data):  # The cells' numbers are padded in their place.
        cells = np.concatenate([data.ravel(), _text_fill(data, value)])
        numbers = padded(np.arange(data.size).reshape(data.shape), data.size)
        return cells[numbers.ravel()].reshape(numbers.shape)
    if is_small_number(data):
        bits = np.dtype(f"u{data.itemsize}")
        return padded(data.view(bits), _small_fill(data.dtype, value).view(bits)).view(data.dtype)
    if value is not None and is_small_number(np.asarray(value)):
        value = np.asarray(value).astype(np.float64)
    return padded(data, np.zeros((), data.dtype) if value is None else value)
