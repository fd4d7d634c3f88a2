"""The door by which `torch.compile` enters a public function. It cannot trace the checks."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])

FUNCTIONS: dict[str, Callable[..., Any]] = {}
PARAMETERS: dict[str, tuple[str, ...]] = {}  # those that may be given by position
_modules = sys.modules


def is_compiling() -> bool:
    """Whether Dynamo is reading the caller's code."""
    return "torch._dynamo" in _modules and _modules["torch"].compiler.is_dynamo_compiling()


def untraced(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function that Dynamo must not read. If it is at work, its graph breaks here."""
    if is_compiling():
        from convkit._dispatch.torch_compile import outside_the_graph

        return outside_the_graph(function, *args)
    return function(*args)


def compilable(function: _Function) -> _Function:
    """Make an array function one step of a compiled graph."""
    name = f"{function.__module__}.{function.__name__}"
    code = function.__code__
    FUNCTIONS[name], PARAMETERS[name] = function, code.co_varnames[: code.co_argcount]

    def enter(*args: Any, **keywords: Any) -> Any:
        if "torch._dynamo" in _modules and is_compiling():
            from convkit._dispatch.torch_compile import record

            return record(name, args, keywords)
        return function(*args, **keywords)

    # Dynamo allows each code object only a few compilations.
    enter.__code__ = enter.__code__.replace(co_name=function.__name__)
    return cast(_Function, functools.update_wrapper(enter, function))
