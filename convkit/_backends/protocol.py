"""What every backend provides: for each row of `operations`, ``function(spec, *operands)``.

Arguments are already checked. Operands have the shapes that the spec names, but any strides and
any dtype that the type rules allow; weights may be NumPy arrays on every backend. A function
returns a new array of `spec.shape` and `spec.dtype`, or fills and returns `out`. An `out` is
C-contiguous, aligned, and overlaps no operand. The cuda backend is given one only where the public
function takes one, the cpu backend by any function but `max_unpool` and those of `mapped`, and the
others never; `col2im` always is under `spec.accumulate`. Any array may be empty.

On the cpu backend a layer's `add` is aligned and in native byte order, and it alone may be `out`.
"""

import functools
from collections.abc import Callable
from typing import Protocol

from convkit._args.basic import Array
from convkit._backends.operations import Operation
from convkit._backends.portable import Portable
from convkit._backends.portable.library import NumpyLike
from convkit._backends.specs import Spec


class Backend(Protocol):
    def __getitem__(self, operation: Operation) -> Callable[..., Array]:
        """The function that serves `operation`."""


class Compiled:
    """A backend that writes only what it does better than the portable one.

    `functions` is its module. What that lacks runs as portable code on the backend's own arrays,
    in the library that `library()` gives.
    """

    def __init__(self, functions: object, library: Callable[[], NumpyLike]) -> None:
        self.functions = functions
        self.library = library

    def __getitem__(self, operation: Operation) -> Callable[..., Array]:
        own = getattr(self.functions, operation.function, None)
        return own or functools.partial(run_portable, self.library, operation)


def run_portable(
    make_library: Callable[[], NumpyLike],
    operation: Operation,
    spec: Spec,
    *operands: Array,
    out: Array = None,
) -> Array:
    """Serve a call of a compiled backend with the portable code."""
    library = make_library()
    library.check_room(spec)
    start = [out] if getattr(spec, "accumulate", False) else []
    result = Portable(library)[operation](spec, *operands, *start)
    if out is not None:
        out[...] = result
        return out
    if isinstance(result, tuple):
        return tuple(library.result(part, spec) for part in result)
    return library.result(result, spec)
