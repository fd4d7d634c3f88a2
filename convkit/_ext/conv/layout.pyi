from collections.abc import Sequence
from typing import Any

class Tiling:
    def __init__(
        self,
        axes: list[dict[str, Any]],
        *,
        type: int,
        x_code: int,
        y_code: int,
        mode: int,
        part_axis: int,
        run: int,
        filter_step: int,
        run_offsets: Sequence[int],
    ) -> None: ...

def kernel_sizes(type: int) -> tuple[int, int, int]: ...
