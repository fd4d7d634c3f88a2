from typing import Any

from convkit._args.dtypes import NDArray
from convkit._ext.conv.layout import Tiling

class Winograd:
    def __init__(
        self,
        tiling: Tiling,
        transforms: tuple[Any, ...],
        tables: tuple[NDArray, ...],
        settings: dict[str, Any],
    ) -> None: ...
    @property
    def scratch_bytes(self) -> int: ...
    def packed_bytes(self, sets: int) -> int: ...
    def pack(self, w: NDArray, transformed: NDArray, threads: int) -> None: ...
    def run(
        self, x: NDArray, w: NDArray, bias: NDArray | None, fill: NDArray, y: NDArray, threads: int
    ) -> bool: ...
