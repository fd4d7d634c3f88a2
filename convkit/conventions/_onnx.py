"""`run_onnx`: check a node against its operator's signature, and run it."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from convkit._args import basic
from convkit._args.dtypes import NDArray
from convkit.conventions._onnx_operators import OPERATORS
from convkit.conventions._onnx_types import Tensors, as_tensor, compute


def _bind_inputs(op_type: str, inputs: Sequence[Any], slots: list[inspect.Parameter]) -> Tensors:
    names = ", ".join(slot.name for slot in slots)
    if not isinstance(inputs, list | tuple):
        raise TypeError(f"inputs must be a list ({names}), but got {type(inputs).__name__}.")
    if any(extra is not None for extra in inputs[len(slots) :]):
        raise ValueError(f"{op_type} takes the inputs {names}, but got {len(inputs)} inputs.")
    tensors = {}
    for slot, value in zip(slots, [*inputs, *[None] * len(slots)]):
        if value is None and slot.default is slot.empty:
            raise ValueError(f"{op_type} needs the input {slot.name}. Its inputs are {names}.")
        tensors[slot.name] = None if value is None else as_tensor(value, slot.name)
    return tensors


def _bind_attributes(
    op_type: str, attributes: Mapping[str, Any], slots: list[inspect.Parameter]
) -> dict[str, Any]:
    if not isinstance(attributes, Mapping):
        raise TypeError(f"attributes must map names to values, but got {attributes!r}.")
    names = [slot.name for slot in slots]
    for name in attributes:
        if name not in names:
            known = ", ".join(names) or "none"
            raise ValueError(f"{op_type} has no attribute {name!r}. It has {known}.")
    for slot in slots:
        if slot.default is slot.empty and attributes.get(slot.name) is None:
            raise ValueError(f"{op_type} needs the attribute {slot.name}.")
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value
        for name, value in attributes.items()
        if value is not None
    }


def run_onnx(
    op_type: str, inputs: Sequence[Any], attributes: Mapping[str, Any] | None = None
) -> list[NDArray]:
    """Run one ONNX operator on NumPy arrays. The onnx package is not needed.

    Parameters
    ----------
    op_type : str
        Conv, ConvInteger, QLinearConv, ConvTranspose, MaxPool, AveragePool, LpPool,
        GlobalMaxPool, GlobalAveragePool, MaxUnpool, Col2Im or Pad.
    inputs : list of array or None
        In the operator's order, with None for an absent one. ml_dtypes' bfloat16 is computed in
        float32 and rounded once. Pad also takes its smaller types, and strings.
    attributes : dict, optional
        As ONNX gives them; strings may be bytes. Pad also takes its older attributes.

    Returns
    -------
    list of array
        Every output that the operator can have, so MaxPool gives values and indices.

    Notes
    -----
    ONNX's rules apply where they differ from convkit's.

    - Pools have a stride of 1 by default. ``ceil_mode`` drops every window that starts past the
      input, and is ignored under ``auto_pad``. ``count_include_pad=1`` counts the overhang too,
      as ONNX's reference does and ONNX Runtime does not.
    - Where the stride exceeds the kernel, ``auto_pad`` crops nothing.
    - Indices number the whole tensor, not one plane.
    - ConvTranspose crops both ends to reach ``output_shape``, or the length of ``auto_pad``. A
      longer result gains cells that hold the bias: at the end, or at both under ``SAME_*``.
    - QLinearConv sums exactly. As in ONNX Runtime, it scales in float32, rounds ties to even, adds
      the zero point and saturates.

    Examples
    --------
    >>> import convkit as ck
    >>> x = [[[1, 5, 2]], [[7, 3, 4]]]
    >>> values, indices = ck.conventions.run_onnx("MaxPool", [x], {"kernel_shape": [2]})
    >>> values.tolist(), indices.tolist()
    ([[[5, 5]], [[7, 4]]], [[[1, 1]], [[3, 5]]])
    """
    op_type = basic.choice(op_type, "op_type", OPERATORS)
    operator = OPERATORS[op_type]
    # An operator's positional parameters are its inputs, and the rest its attributes.
    slots = inspect.signature(operator).parameters.values()
    tensors = _bind_inputs(op_type, inputs, [s for s in slots if s.kind != s.KEYWORD_ONLY])
    named = [s for s in slots if s.kind == s.KEYWORD_ONLY]
    options = _bind_attributes(op_type, {} if attributes is None else attributes, named)
    if op_type == "Pad":  # It only moves cells, so every type stays as it is.
        return [operator(*tensors.values(), **options)]
    return compute(functools.partial(operator, **options), tensors)
