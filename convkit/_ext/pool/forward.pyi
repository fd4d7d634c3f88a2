from typing import Any

import numpy as np

class PoolPlan:
    def __init__(
        self, options: dict[str, Any], axes: list[dict[str, int]], lowest: bytes, divisor: bytes
    ) -> None: ...
    @property
    def scratch_bytes(self) -> int: ...
    def run(
        self,
        source: np.ndarray[Any, Any],
        target: np.ndarray[Any, Any],
        indices: np.ndarray[Any, Any] | None,
        threads: int,
    ) -> bool: ...
