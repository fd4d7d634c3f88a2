"""`torch.ops.convkit.call`, the one operator by which a compiled graph reaches the kernels.

Its text describes the whole call, so a cached graph works in another process.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from convkit._args.basic import Array
from convkit._backends.operations import OPERATIONS
from convkit._config import chosen_backend
from convkit._dispatch import torch_autograd
from convkit._dispatch.derivatives.calls import Call, describe, parse, remembered
from convkit._dispatch.torch_library import HOST_LIBRARY
from convkit._dispatch.torch_tensors import internals

# torch can loop over a batch of single tensors, but not of lists.
_MOST_OPERANDS = max(len(row.names) for row in OPERATIONS.values())
_OPERANDS = ", ".join(f"Tensor? operand{i}" for i in range(_MOST_OPERANDS))
_SCHEMA = f"(str call, SymInt[] sizes, {_OPERANDS}) -> (Tensor values, Tensor indices)"


def takes(tensor: Any) -> bool:
    """Whether a tensor that is being traced stands for a plain one, with no transform or tangent.

    A graph's dual level is entered where Python's `forward_ad` does not see it.
    """
    if type(tensor) not in (FakeTensor, FunctionalTensor):
        return False
    transformed = internals._functorch.peek_interpreter_stack() is not None
    return not transformed and torch._unpack_dual(tensor, 0).tangent is None


def _own(call: Call, operands: Sequence[Any]) -> Sequence[Any]:
    count = getattr(getattr(call.spec, "geometry", None), "ndim", 0) + 1
    separable = call.operation.name == "correlate_separable"
    return operands[: count if separable else len(call.operation.names)]


def _run(text: str, sizes: Sequence[int], *operands: Any) -> tuple[Any, Any]:
    call = remembered(text, tuple(sizes))
    if chosen_backend.get() == "portable":  # A graph is not traced again when that changes.
        result = call.portable(HOST_LIBRARY, _own(call, operands))
    else:
        result = torch_autograd.compute(call, _own(call, operands))
    return result if call.has_indices else (result, result.new_empty(0, dtype=torch.int64))


def _shapes(text: str, sizes: Sequence[Any], *operands: Any) -> tuple[Any, Any]:
    call = parse(text, sizes)
    dtype = call.result_type(HOST_LIBRARY)
    indices = call.spec.shape if call.has_indices else (0,)
    new = operands[0].new_empty
    return new(call.spec.shape, dtype=dtype), new(indices, dtype=torch.int64)


def _save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    call = parse(*inputs[:2])
    operands = _own(call, inputs[2:])
    needed = ctx.needs_input_grad[2 : 2 + len(operands)]
    torch_autograd.Node(call, operands, needed).save(ctx, operands)


def _backward(context: Any, dy: Any, _: Any) -> tuple[Any, ...]:
    found = torch_autograd.gradients(ENGINE, context, dy)
    return None, None, *found, *[None] * (_MOST_OPERANDS - len(found))


_operator = torch.library.custom_op("convkit::call", _run, mutates_args=(), schema=_SCHEMA)
_operator.register_fake(_shapes)
_operator.register_autograd(_backward, setup_context=_save)


class _Engine:
    library = HOST_LIBRARY

    def run(self, call: Call, *operands: Array) -> Array:
        absent = [None] * (_MOST_OPERANDS - len(operands))
        text, sizes = describe(call)
        # Some versions of torch take an empty list for one of tensors.
        result = _operator(text, sizes or [0], *operands, *absent)
        return result if call.has_indices else result[0]


ENGINE = _Engine()
