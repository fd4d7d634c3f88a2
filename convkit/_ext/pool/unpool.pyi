from typing import Any

import numpy as np

class UnpoolPlan:
    def __init__(self, options: dict[str, int], axes: list[dict[str, int]]) -> None: ...
    def run(
        self,
        y: np.ndarray[Any, Any],
        indices: np.ndarray[Any, Any],
        result: np.ndarray[Any, Any],
        threads: int,
    ) -> bool: ...
