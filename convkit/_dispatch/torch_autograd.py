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
    on_torch_threads,
)


def compute(call: Call, operands: Sequence[Any]) -> Any:
    """Run the kernels on plain host tensors, unseen by autograd."""
    result = on_torch_threads(call.on_host, [a if a is None else host_view(a) for a in operands])
    return tuple(map(from_host, result)) if type(result) is tuple else from_host(result)


class _Described(NamedTuple):
    """An operand whose values no gradient reads, so that it need not be kept."""

    shape: Shape
    ndim: int
    dtype: Any


def save(context: Any, call: Call, operands: Sequence[Any], needed: Sequence[bool]) -> None:
    """Keep the operands that the `needed` gradients read. torch notices if those then change."""
    read = rules.operands_read(call.operation, tuple(needed))
    context.call = call
    context.operands = [
        None if kept or a is None else _Described(a.shape, a.ndim, a.dtype)
        for a, kept in zip(operands, read)
    ]
    context.save_for_backward(*[a if kept else None for a, kept in zip(operands, read)])


def _conjugate(tensor: Any) -> Any:
    return tensor.conj().clone() if tensor.is_complex() else tensor


def gradients(engine: rules.Engine, context: Any, needed: Sequence[bool], dy: Any) -> list[Any]:
    """For each operand that `save` was given. torch's adjoint is the Hermitian one."""
    call, saved = context.call, context.saved_tensors
    operands = [other if a is None else a for a, other in zip(saved, context.operands)]
    if dy is None:
        return [None] * len(needed)
    dy = _conjugate(dy)
    return [
        _conjugate(rules.transpose(engine, call, operands, i, dy))
        if wanted and call.operation.adjoints[i] is not Adjoint.ZERO
        else None
        for i, wanted in enumerate(needed)
    ]


class Convkit(Function):  # type: ignore[misc]
    """With the context in `forward`, a call costs a third of what it does with `setup_context`."""

    @staticmethod
    def forward(context: Any, call: Call, *operands: Any) -> Any:
        save(context, call, operands, context.needs_input_grad[1:])
        return compute(call, operands)

    @staticmethod
    def backward(context: Any, dy: Any, *_: Any) -> tuple[Any, ...]:
        return None, *gradients(_ANY_ENGINE, context, context.needs_input_grad[1:], dy)


class _Plain:
    """Records calls on plain host tensors."""

    library = HOST_LIBRARY

    def run(self, call: Call, *operands: Array) -> Array:
        if torch.is_grad_enabled() and call.spec.dtype.kind in "fc":
            return Convkit.apply(call, *operands)
        return compute(call, operands)


class _Any(_Plain):
    """Also takes what `backward` may be handed, such as a batched or dual gradient."""

    def run(self, call: Call, *operands: Array) -> Array:
        tensors = [a for a in operands if a is not None]
        if not (is_transformed() or any(map(obstacle, tensors))):
            return super().run(call, *operands)
        if any(map(internals._functorch.is_legacy_batchedtensor, tensors)):
            # As from `jacobian(vectorize=True)`, which can loop over an operator.
            from convkit._dispatch import torch_operator

            return torch_operator.ENGINE.run(call, *operands)
        return call.portable(self.library, operands)


PLAIN_ENGINE, _ANY_ENGINE = _Plain(), _Any()
