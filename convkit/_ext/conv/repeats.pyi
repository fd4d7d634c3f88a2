from collections.abc import Callable
from typing import Any

from convkit._args.basic import Shape
from convkit._args.dtypes import DType, NDArray

class Repeat:
    def __init__(
        self,
        result: tuple[Shape, DType, int, bool],
        run: Callable[..., int],
        problem: Any,
        matrices: tuple[NDArray, NDArray | None],
        fill: NDArray,
        ending: Any,
        cycles: float,
        threads: int,
    ) -> None: ...

class Repeats:
    def __init__(self, capacity: int) -> None: ...
    def put(self, x: NDArray, repeat: Repeat) -> None: ...
    def call(self, x: object, add: object, requested: int) -> NDArray | None: ...
