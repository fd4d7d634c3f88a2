from typing import Any

from convkit._args.dtypes import NDArray
from convkit._ext.conv.layout import Tiling

class Direct:
    def __init__(self, tiling: Tiling, terms: NDArray, settings: dict[str, Any]) -> None: ...
    @property
    def scratch_bytes(self) -> int: ...
    def run(
        self, x: NDArray, w: NDArray, bias: NDArray | None, fill: NDArray, y: NDArray, threads: int
    ) -> None: ...

def fma_peak(threads: int, type: int) -> float: ...
