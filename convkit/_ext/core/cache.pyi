from collections.abc import Callable
from typing import Generic, TypeVar, TypeVarTuple

_Args = TypeVarTuple("_Args")
_Result = TypeVar("_Result")

class Memo(Generic[_Result, *_Args]):
    def __init__(self, function: Callable[[*_Args], _Result]) -> None: ...
    def __call__(self, *args: *_Args) -> _Result: ...
