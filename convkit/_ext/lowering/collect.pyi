from convkit._args.dtypes import NDArray

class CollectPlan:
    def __init__(
        self,
        landings: NDArray,
        masks: NDArray,
        *,
        type: int,
        width: int,
        stride: int,
        odd_first: int,
        plane_step: int,
        down_step: int,
        tap_steps: tuple[int, int],
        before: int,
        after: int,
        ahead: int,
        w_down: int,
        cycles: float,
    ) -> None: ...
    def run(
        self,
        cols: NDArray,
        out: NDArray,
        threads: int,
        w: NDArray | None = None,
        bias: NDArray | None = None,
    ) -> None: ...
