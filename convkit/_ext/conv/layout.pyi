from collections.abc import Sequence
from typing import Any

class CompiledLayout:
    def __init__(
        self,
        axes: list[dict[str, Any]],
        *,
        type: int,
        x_code: int,
        finish: dict[str, int],
        mode: int,
        part_axis: int,
        bank: int,
        run: int,
        bank_offsets: Sequence[int],
    ) -> None: ...

def kernel_widths(type: int) -> tuple[int, int, int, int]: ...
