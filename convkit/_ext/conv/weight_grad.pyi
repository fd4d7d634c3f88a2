from typing import Any

from convkit._args.dtypes import NDArray
from convkit._ext.conv.layout import CompiledLayout

class WeightGrad:
    def __init__(
        self,
        compiled: CompiledLayout,
        transforms: tuple[Any, ...],
        tables: tuple[NDArray, ...],
        settings: dict[str, Any],
    ) -> None: ...
    @property
    def scratch_bytes(self) -> int: ...
    def run(
        self,
        problem: Any,
        x: NDArray,
        dy: NDArray,
        fill: NDArray,
        dw: NDArray,
        finish: dict[str, int],
        requested: int,
        cycles: float,
    ) -> bool: ...
