from typing import Any

from convkit._args.dtypes import NDArray
from convkit._ext.conv.layout import CompiledLayout

class Winograd:
    def __init__(
        self,
        compiled: CompiledLayout,
        transforms: tuple[Any, ...],
        tables: tuple[NDArray, ...],
        settings: dict[str, Any],
        guard: Any,
    ) -> None: ...
    @property
    def scratch_bytes(self) -> int: ...
    def packed_bytes(self, sets: int) -> int: ...
    def pack(self, w: NDArray, transformed: NDArray, requested: int, cycles: float) -> None: ...
    def run(
        self,
        problem: Any,
        x: NDArray,
        w: NDArray,
        bias: NDArray | None,
        fill: NDArray,
        y: NDArray,
        ending: Any,
        requested: int,
        cycles: float,
    ) -> int: ...
