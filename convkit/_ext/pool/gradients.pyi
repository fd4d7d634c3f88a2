from typing import Any

import numpy as np

from convkit._ext.pool.forward import PoolPlan

class GradientPlan:
    forward: PoolPlan
    scratch_bytes: int
    def __init__(
        self, forward: PoolPlan, options: dict[str, Any], steps: list[dict[str, int]]
    ) -> None: ...
    def run(
        self,
        dy: np.ndarray[Any, Any],
        x: np.ndarray[Any, Any],
        winners: np.ndarray[Any, Any] | None,
        dx: np.ndarray[Any, Any],
        threads: int,
    ) -> None: ...
