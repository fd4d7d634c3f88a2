from typing import Any

from convkit._args.dtypes import NDArray
from convkit._ext.conv.layout import Tiling

class WeightGrad:
    def __init__(
        self,
        tiling: Tiling,
        transforms: tuple[Any, ...],
        tables: tuple[NDArray, ...],
        settings: dict[str, Any],
    ) -> None: ...
    @property
    def scratch_bytes(self) -> int: ...
    def run(
        self, x: NDArray, dy: NDArray, fill: NDArray, dw: NDArray, dw_code: int, threads: int
    ) -> bool: ...
