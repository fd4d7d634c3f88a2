"""The route of arrays that a framework follows, and yet the compiled kernels can serve."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from convkit._args.basic import Array
from convkit._backends.operations import Operation
from convkit._backends.specs import ConvSpec, MappedSpec, Spec
from convkit._dispatch import foreign
from convkit._dispatch.derivatives import specs
from convkit._dispatch.derivatives.calls import Call
from convkit._dispatch.derivatives.rules import Engine
from convkit._dispatch.portable_route import PortableRoute


class RecordingRoute(PortableRoute):
    """Operands stay the framework's own, and `engine` gets each call that it `can_record`.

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

    def can_record(self, call: Call, operands: Sequence[Array]) -> bool:
        raise NotImplementedError

    def fall_back(self, call: Call, operands: Sequence[Array]) -> Array:
        return call.portable(self.library, operands)

    def _serve(self, operation: Operation, spec: Spec, *given: Array) -> Array:
        lib = self.library
        given = given[:3] if operation.function == "conv" else given  # without its packed weights
        operands = [lib.constant(a, None) if type(a) is np.ndarray else a for a in given]
        if isinstance(spec, ConvSpec) and spec.conjugate:
            spec, operands[1] = specs.unconjugated(spec), lib.xp.conj(operands[1])
        call = Call(
            operation, spec, self.narrow is not None and self.narrow_name(spec) == "bfloat16"
        )
        unusual = isinstance(spec, MappedSpec) or getattr(spec, "accumulate", False)
        if not unusual and self.can_record(call, operands):
            return self.engine.run(call, *operands)
        if self.insists:
            what = f"tracked or traced in a call of {operation.name} that needs portable code"
            raise foreign.wrong_backend("cpu", "an operand", what, "'portable'")
        return self.fall_back(call, operands)

    def own(self, result: Array) -> Array:
        return result
