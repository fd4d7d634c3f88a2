from collections.abc import Sequence
from typing import Any

from convkit._args.dtypes import NDArray

class FoldPlan:
    def __init__(
        self,
        axes: Sequence[Any],
        weight_steps: Sequence[int],
        *,
        mode: int,
        type: int,
        cols_code: int,
        finish: dict[str, int],
        mean: bool,
        compensated: bool,
        accumulate: bool,
        fill: tuple[float, float],
        cycles: float,
    ) -> None: ...
    def run(self, cols: NDArray, weights: NDArray | None, out: NDArray, threads: int) -> None: ...
