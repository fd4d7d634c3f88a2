"""Operands in, route out: the only place that asks what kind of array it has."""

from collections.abc import Sequence
from typing import Any

from numpy import ndarray

from convkit._args.basic import Array
from convkit._config import chosen_backend
from convkit._dispatch.route import NUMPY_ROUTE, Route
from convkit._dispatch.select import known_routers, select


def dispatch(
    names: tuple[str, ...], operands: tuple[Any, ...], required: int = 1
) -> tuple[Route, Sequence[Array]]:
    """Choose the route for `operands`, and convert them to the arrays its backend takes.

    The first operand is the data. Those after the first `required` may be None, and stay so.
    """
    kind, wanted = type(operands[0]), chosen_backend.get()
    for position, operand in enumerate(operands):
        if type(operand) is kind:
            if kind is ndarray and operand.dtype.hasobject:
                break
        elif operand is not None or position < required:
            break
    else:  # Arrays of one type, the usual case, need no search for their library.
        if kind is ndarray and wanted is None:
            return NUMPY_ROUTE, operands
        if router := known_routers.get(kind):
            return router(names, operands, 0, wanted)
    return select(names, operands, required, wanted)


def backend_of(x: Array) -> str:
    """Name the backend that would serve `x`: "cpu", "cuda", "portable" or "dask".

    The answer follows `config`. In a call, every operand has a say: weights that track
    gradients send an untracked `x` to the portable backend.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.backend_of([1, 2, 3])
    'cpu'
    """
    return dispatch(("x",), (x,))[0].name
