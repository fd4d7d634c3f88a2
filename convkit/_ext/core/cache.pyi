from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar, TypeVarTuple

_Args = TypeVarTuple("_Args")
_Value = TypeVar("_Value")

class Cache:
    """Holds at most `capacity` values, none of which is None. It pickles as an empty one."""

    def __init__(self, capacity: int) -> None: ...
    def get(self, key: Hashable) -> Any:
        """The value, or None."""

    def put(self, key: Hashable, value: _Value) -> _Value: ...
    def pop(self, key: Hashable) -> Any: ...
    def clear(self) -> None: ...
    def __len__(self) -> int: ...

class Cached(Generic[_Value, *_Args]):
    """A decorator for a pure function of hashable, positional arguments."""

    def __init__(self, function: Callable[[*_Args], _Value]) -> None: ...
    def __call__(self, *args: *_Args) -> _Value: ...

class Memo(Cached[_Value, *_Args]):
    """`Cached` for a user's arguments. It takes lists, and never confuses 1, 1.0 and True."""

def clear_all() -> None: ...
