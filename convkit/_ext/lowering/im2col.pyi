from collections.abc import Sequence
from typing import Any

from convkit._args.dtypes import NDArray

class CopyPlan:
    def run(self, x: NDArray, out: NDArray, threads: int) -> None: ...

def plan_pad(
    shape: Sequence[int],
    pads: Sequence[tuple[int, int]],
    mode: int,
    fills: Sequence[tuple[bytes, bytes]],
) -> CopyPlan: ...
def plan_copy(shape: Sequence[int]) -> CopyPlan: ...
def plan_im2col(
    batch: Sequence[int],
    channels: int,
    channels_last: bool,
    axes: Sequence[Any],
    order: int,
    mode: int,
    fill: bytes,
) -> CopyPlan: ...
