from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

class Program:
    def __init__(
        self,
        options: Mapping[str, Any],
        axes: list[dict[str, int]],
        steps: np.ndarray[Any, Any],
        table: np.ndarray[Any, Any],
    ) -> None: ...
    @property
    def scratch_bytes(self) -> int: ...
    def run(
        self,
        x: np.ndarray[Any, Any],
        y: np.ndarray[Any, Any],
        threads: int,
        weights: np.ndarray[Any, Any] | None = ...,
        call: Callable[[memoryview, tuple[int, ...]], None] | None = ...,
    ) -> bool: ...
