"""A public function as one node of Dynamo's graph, which the later stages trace by running it.

They run it on stand-ins for tensors, whose sizes may be symbolic. So its checks and its spec are
the eager ones, and what is left in the graph is `torch_operator`.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from convkit._args.basic import symbolic_integer
from convkit._backends.operations import OPERATIONS
from convkit._dispatch.tracing import FUNCTIONS, PARAMETERS

# The arguments that may follow the sizes of tensors. A graph serves one value of any other.
_SIZES = {"input_shape", "output_shape", "output_padding", "kernel_size", "padding", "pad_width"}
_OPERANDS = {"input", "kernels", "out", "output"}.union(*(row.names for row in OPERATIONS.values()))
_PYTHON_TYPES = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


def _fixed(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_fixed, value)) if isinstance(value, list) else tuple(map(_fixed, value))
    return _PYTHON_TYPES[type(value)](value) if type(value) in _PYTHON_TYPES else value


@torch.compiler.disable  # type: ignore[untyped-decorator]
def outside_the_graph(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _unseen(name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    # An exported program must hold torch's own operators only. Before 2.7, torch does not tell.
    exporting = getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)()
    bound = inspect.signature(FUNCTIONS[name]).bind(*args, **keywords)
    for key in bound.arguments.keys() - _SIZES:
        bound.arguments[key] = _fixed(bound.arguments[key])
    token = symbolic_integer.set(None if exporting else torch.SymInt)
    try:
        return FUNCTIONS[name](*bound.args, **bound.kwargs)
    finally:
        symbolic_integer.reset(token)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def convkit_function(name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return _unseen(name, args, keywords)


def _holds_array(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(_holds_array(item) for item in value)
    return isinstance(value, torch.Tensor | np.ndarray)


def record(name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Dynamo reads this. In a graph every array is a tensor whose values are not known. So the
    graph breaks at an input of NumPy's, and at an option that is an array, such as a footprint."""
    parameters = PARAMETERS[name]
    given = {**dict(zip(parameters, args)), **keywords}
    options = [value for key, value in given.items() if key not in _OPERANDS]
    if isinstance(given.get(parameters[0]), torch.Tensor) and not _holds_array(options):
        return convkit_function(name, args, keywords)
    return _unseen(name, args, keywords)
