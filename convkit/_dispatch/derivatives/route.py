"""The route of arrays that a framework follows, and yet the compiled kernels can serve."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convkit._args.basic import Array
from convkit._args.dtypes import NDArray
from convkit._backends.operations import Operation
from convkit._backends.portable.ending import end
from convkit._backends.specs import ConvSpec, Spec
from convkit._dispatch import foreign
from convkit._dispatch.derivatives import specs
from convkit._dispatch.derivatives.calls import Call
from convkit._dispatch.derivatives.rules import Engine
from convkit._dispatch.portable_route import PortableRoute


class RecordingRoute(PortableRoute):
    """Operands stay the framework's own, and each call is offered to `record`.

    The route is its own backend, since a call depends on the types that the route has seen.
    """

    def __init__(
        self, engine: Engine, like: Array, narrow: str | None, name: str, insists: bool
    ) -> None:
        """With `insists`, `config` has ruled the portable backend out."""
        self.engine, self.library = engine, engine.library
        self.like, self.narrow, self.name, self.insists = like, narrow, name, insists

    @property
    def backend(self) -> "RecordingRoute":  # type: ignore[override]
        return self

    def __getitem__(self, operation: Operation) -> Callable[..., Array]:
        return functools.partial(self._serve, operation)

    def adopt(self, weights: NDArray) -> Array:
        """A copy of NumPy weights as the framework's array."""
        return self.library.constant(weights, None)

    def record(self, call: Call, operands: Sequence[Array]) -> Array | None:
        """The result, if the kernels can serve the call and its derivatives."""
        raise NotImplementedError

    def may_differentiate(self) -> bool:
        """If so, a layer ends in the framework's own operations: the rules know only its sums."""
        return True

    def fall_back(self, call: Call, operands: Sequence[Array]) -> Array:
        return call.portable(self.library, operands)

    def _serve(self, operation: Operation, spec: Spec, *operands: Array) -> Array:
        if type(spec) is ConvSpec:
            operands = operands[: len(operation.names)]  # without a store for packed weights
        if np.ndarray in map(type, operands):
            operands = tuple([self.adopt(a) if type(a) is np.ndarray else a for a in operands])
        if type(spec) is ConvSpec and spec.conjugate:
            spec = specs.unconjugated(spec)
            operands = (operands[0], self.library.xp.conj(operands[1]), *operands[2:])
        narrow = self.narrow is not None and self.narrow_name(spec) == "bfloat16"
        call = Call(operation, spec, narrow)
        if type(spec) is ConvSpec and operation.addend and self.may_differentiate():
            operands, add = operands[:-1], operands[-1]
            if spec.activation or add is not None:
                sums = self._result(Call(operation, spec.bare(), False), operands)
                values = self.library.call(end, spec, (sums, add))
                return self.library.cast(values, call.result_type(self.library))
        return self._result(call, operands)

    def _result(self, call: Call, operands: Sequence[Array]) -> Array:
        if (result := self.record(call, operands)) is not None:
            return result
        if self.insists:
            what = f"tracked or traced in a call of {call.operation.name} that needs portable code"
            raise foreign.wrong_backend("cpu", "an operand", what, "'portable'")
        return self.fall_back(call, operands)

    def own(self, result: Array) -> Array:
        return result

    def run(
        self,
        kernel: Callable[..., Array],
        spec: Spec,
        out: Array,
        *operands: Any,
        update: bool = False,
    ) -> Array:
        if out is None and self.narrow is None and spec.shape == spec.final_shape:
            return kernel(spec, *operands)
        return super().run(kernel, spec, out, *operands, update=update)
