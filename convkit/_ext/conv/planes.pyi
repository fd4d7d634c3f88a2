from typing import Any

from convkit._ext.conv.direct import Direct
from convkit._ext.conv.layout import CompiledLayout

class Planes:
    def __init__(self, compiled: CompiledLayout, settings: dict[str, Any]) -> None: ...
    @property
    def scratch_bytes(self) -> int: ...
    run = Direct.run
