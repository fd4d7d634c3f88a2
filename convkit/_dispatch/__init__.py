"""Operands in, route out: the only place that asks what kind of array it has."""

import importlib
import sys
from collections.abc import Sequence
from typing import Any

from numpy import ndarray

from convkit._args.basic import Array
from convkit._backends.operations import Signature
from convkit._config import chosen_backend
from convkit._dispatch.route import NUMPY_ROUTE, Route
from convkit._dispatch.select import known_routers, select
from convkit._dispatch.tracing import untraced

_ONE_ARRAY = Signature()

if "jax" in sys.modules:  # A stored executable may be loaded before any JAX array reaches convkit.
    importlib.import_module("convkit._dispatch.jax_ffi").register()


def dispatch(signature: Signature, operands: tuple[Any, ...]) -> tuple[Route, Sequence[Array]]:
    """Choose the route for `operands`, and convert them to the arrays its backend takes.

    `signature` is usually a row of the table of operations. Optional operands stay None.
    """
    kind: Any = type(operands[0])
    wanted, count = chosen_backend.get(), 0
    for operand in operands:
        count += 1  # noqa: SIM113 (`enumerate` would show in the time of a tiny call)
        if type(operand) is kind:
            if kind is ndarray and operand.dtype.hasobject:
                break
        elif operand is not None or count <= signature.required:
            break
    else:  # Arrays of one type, the usual case, need no search for their library.
        if kind is ndarray and wanted is None:
            return NUMPY_ROUTE, operands
        if router := known_routers.get(kind):
            return router(signature.names, operands, 0, wanted)
    return select(signature, operands, wanted)


def backend_of(x: Array) -> str:
    """Name the backend that would serve `x`: "cpu", "cuda", "portable" or "dask".

    The answer is that for `conv`, and follows `config`. In a call, every operand has a say:
    weights with a forward-mode tangent send a plain `x` to the portable backend.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.backend_of([1, 2, 3])
    'cpu'
    """
    return untraced(dispatch, _ONE_ARRAY, (x,))[0].name
