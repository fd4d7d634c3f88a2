from typing import Any

from convkit._args.dtypes import NDArray
from convkit._ext.conv.layout import CompiledLayout

class Planes:
    def __init__(self, compiled: CompiledLayout, settings: dict[str, Any]) -> None: ...
    @property
    def scratch_bytes(self) -> int: ...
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
