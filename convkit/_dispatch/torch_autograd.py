"""Reverse mode for calls of the compiled kernels, in eager torch.

There is no rule for forward mode or `torch.func`, which go to the portable backend: under nested
transforms, torch silently drops the derivatives of a `Function`'s own `jvp`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.autograd import Function

from convkit._args.basic import Array, Shape
from convkit._backends.operations import Adjoint
from convkit._dispatch.derivatives import rules
from convkit._dispatch.derivatives.calls import Call
from convkit._dispatch.torch_library import HOST_LIBRARY
from convkit._dispatch.torch_tensors import (
    from_host,
    host_view,
    internals,
    is_transformed,
    obstacle,
    torch_threads,
)
from convkit._dispatch.tracing import untraced


def compute(call: Call, operands: Sequence[Any]) -> Any:
    """Run the kernels on plain host tensors, unseen by autograd."""
    result = torch_threads()(call.on_host, list(map(host_view, operands)))
    return tuple(map(from_host, result)) if type(result) is tuple else from_host(result)


class _Described(NamedTuple):
    """An operand whose values no gradient reads, so that it need not be kept."""

    shape: Shape
    ndim: int
    dtype: Any


def _savable(tensor: Any) -> Any:
    """An inference tensor has no version, by which torch could tell that it has changed."""
    return tensor.clone() if tensor is not None and tensor.is_inference() else tensor


class Node:
    """What the backward pass knows of a call, apart from the operands that it keeps."""

    def __init__(self, call: Call, operands: Sequence[Any], needed: Sequence[bool]) -> None:
        self.call = call
        self.needed = [i for i, wanted in enumerate(needed) if wanted]
        adjoints = [rules.adjoint_of(call, i) for i in self.needed]
        self.can_record = call.is_ordinary(operands) and None not in adjoints
        self.kept = rules.operands_read(call.operation, self.needed, len(operands))
        self.operands = [a if a is None else _Described(a.shape, a.ndim, a.dtype) for a in operands]

    def save(self, context: Any, operands: Sequence[Any]) -> None:
        """torch notices if an operand that is kept then changes."""
        context.node = self
        if self.kept:
            context.save_for_backward(*map(_savable, map(operands.__getitem__, self.kept)))


def node_for(call: Call, operands: Sequence[Any]) -> Node:
    kinds = [a if a is None else (a.dtype, a.requires_grad) for a in operands]
    key, plans = (call.operation, call.narrow, *kinds), call.spec.plans
    return plans.get(key) or plans.put(key, Node(call, operands, [bool(k and k[1]) for k in kinds]))


def _conjugate(tensor: Any) -> Any:
    return tensor.conj().clone() if tensor.is_complex() else tensor


def gradients(engine: rules.Engine, context: Any, dy: Any) -> list[Any]:
    """For each operand of the node that saved `context`. torch's adjoint is the Hermitian one."""
    node = context.node
    call, operands = node.call, list(node.operands)
    found = [None] * len(operands)
    for i, tensor in zip(node.kept, context.saved_tensors):
        operands[i] = tensor
    if dy is not None:
        dy = _conjugate(dy)
        for i in node.needed:
            if call.operation.adjoints[i] is not Adjoint.ZERO:
                found[i] = _conjugate(rules.transpose(engine, call, operands, i, dy))
    return found


class Convkit(Function):  # type: ignore[misc]
    """With the context in `forward`, a call costs a third of what it does with `setup_context`."""

    @staticmethod
    def forward(context: Any, node: Node, *operands: Any) -> Any:
        node.save(context, operands)
        return compute(node.call, operands)

    @staticmethod
    def backward(context: Any, dy: Any, *_: Any) -> tuple[Any, ...]:
        return None, *untraced(gradients, ENGINE, context, dy)


# `Function.apply` is slow, and only prepares for transforms, which never get here.
record = super(Function, Convkit).apply


class _Engine:
    """Takes whatever `backward` may be handed, such as a batched or dual gradient."""

    library = HOST_LIBRARY

    def run(self, call: Call, *operands: Array) -> Array:
        tensors = [a for a in operands if a is not None]
        if not (is_transformed() or any(map(obstacle, tensors))):
            if torch.is_grad_enabled():
                return record(node_for(call, operands), *operands)
            return compute(call, operands)
        if any(map(internals._functorch.is_legacy_batchedtensor, tensors)):
            # As from `jacobian(vectorize=True)`, which can loop over an operator.
            from convkit._dispatch import torch_operator

            return torch_operator.ENGINE.run(call, *operands)
        return call.portable(self.library, operands)


ENGINE = _Engine()
