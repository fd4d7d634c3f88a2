"""One call of a backend as a framework records it, and the text that a compiled program holds."""

import dataclasses
import functools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from convkit._args.activation import Activation
from convkit._args.basic import Array
from convkit._args.dtypes import BFLOAT16, NDArray
from convkit._backends import specs
from convkit._backends.cpu import bfloat16
from convkit._backends.operations import MAX_POOL_TANGENT, OPERATIONS, Operation
from convkit._backends.portable import Portable
from convkit._backends.portable.library import Library
from convkit._backends.specs import Spec
from convkit._dispatch.route import NUMPY_ROUTE
from convkit._ext.core.cache import Cached
from convkit.geometry import Geometry
from convkit.geometry._axis import Axis

_OPERATIONS = {**OPERATIONS, MAX_POOL_TANGENT.name: MAX_POOL_TANGENT}
# A layer always takes a bias, `add` and a store for packed weights.
_ARGUMENTS = {"conv": 5, "conv_transpose": 5}


class Call(NamedTuple):
    """Everything but the operands, which are those of `operation.names` or fewer."""

    operation: Operation
    spec: Spec
    narrow: bool  # the result is bfloat16, for which float32 stands in the spec

    def __repr__(self) -> str:
        return self.operation.name

    @property
    def has_indices(self) -> bool:
        return getattr(self.spec, "indices", False)

    def result_type(self, library: Library) -> Any:
        """The library's type for the result's values."""
        return library.xp.bfloat16 if self.narrow else library.dtype(self.spec.dtype)

    def is_ordinary(self, operands: Sequence[Array]) -> bool:
        """Whether it can be described, makes a new array, and has none that is empty."""
        spec = self.spec
        if isinstance(spec, specs.MappedSpec) or getattr(spec, "accumulate", False):
            return False
        return 0 not in spec.shape and not any(0 in a.shape for a in operands if a is not None)

    def _arguments(self, operands: Sequence[Array]) -> Sequence[Array]:
        count = _ARGUMENTS.get(self.operation.function)
        return (*operands, None, None, None)[:count] if count else operands

    def on_host(self, views: Sequence[NDArray | None], **out: NDArray) -> Array:
        """Run the compiled kernels on NumPy arrays, of which any may be `BFLOAT16`."""
        operation, spec, narrow = self
        function = NUMPY_ROUTE.backend[operation]
        for view in views:
            if narrow or (view is not None and view.dtype is BFLOAT16):
                function = functools.partial(bfloat16.serve, function, operation, narrow)
                break
        return function(spec, *self._arguments(views), **out)

    def portable(self, library: Library, operands: Sequence[Array]) -> Array:
        """Run the portable code, to the same result."""
        result = Portable(library)[self.operation](self.spec, *self._arguments(operands))
        values, *indices = result if self.has_indices else (result,)
        values = library.own(library.cast(values, self.result_type(library)))
        return (values, library.own(*indices)) if indices else values


def describe(call: Call) -> tuple[str, list[Any]]:
    """The call as JSON, and the symbolic sizes that this refers to by number."""
    sizes: list[Any] = []

    def plain(value: Any) -> dict[str, Any]:
        if isinstance(value, Geometry):
            return {"axes": value._axes, "ceil_mode": value.ceil_mode}
        if isinstance(value, np.dtype):
            return {"type": value.str}
        if isinstance(value, np.ndarray):
            return {"cells": value.tobytes().hex(), "of": value.dtype, "lengths": value.shape}
        sizes.append(value)
        return {"size": len(sizes) - 1}

    operation, spec, narrow = call
    fields = {each.name: getattr(spec, each.name) for each in dataclasses.fields(spec) if each.init}
    parts = (operation.name, type(spec).__name__, fields, narrow)
    return json.dumps(parts, separators=(",", ":"), default=plain), sizes


def parse(text: str, sizes: Sequence[Any]) -> Call:
    """The inverse of `describe`."""

    def restored(value: Any) -> Any:
        match value:
            case list():
                return tuple(map(restored, value))
            case {"axes": axes, "ceil_mode": ceil_mode}:
                return Geometry._of((Axis(*axis) for axis in restored(axes)), ceil_mode)
            case {"type": code}:
                return np.dtype(code)
            case {"cells": cells, "of": dtype, "lengths": shape}:
                return np.frombuffer(bytes.fromhex(cells), restored(dtype)).reshape(shape)
            case {"size": number}:
                return sizes[number]
        return value

    name, kind, fields, narrow = json.loads(text)
    fields = {key: restored(value) for key, value in fields.items()}
    if fields.get("activation"):
        fields["activation"] = Activation(*fields["activation"])
    return Call(_OPERATIONS[name], getattr(specs, kind)(**fields), narrow)


@Cached
def remembered(text: str, sizes: tuple[int, ...]) -> Call:
    """`parse`, so that a program's calls keep their plans."""
    return parse(text, sizes)


def specialised(call: Call) -> Call:
    """With each symbolic size fixed at its present value."""
    text, sizes = describe(call)
    return remembered(text, tuple(map(int, sizes)))
