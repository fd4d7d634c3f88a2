"""What planning knows about the machine, and the choices that a test may force."""

from dataclasses import dataclass

from convkit._ext.core import runtime


@dataclass(frozen=True, eq=False)
class Machine:
    l1: int = runtime.cache_bytes(1)
    l2: int = runtime.cache_bytes(2)
    l3: int = min(runtime.cache_bytes(3), 24 << 20)  # a larger one has many cores to serve
    # Scratch that a plan may ask for. It leaves room under the promised 32 MiB for the tables.
    scratch: int = 12 << 20
    # A longer sum is staged in several passes.
    pass_terms: int = 1 << 14
    # Terms added in a row before the sum joins a total. Rounding errors grow with this.
    run_terms: int = 256
    # Memory for a block of an intermediate array.
    block_bytes: int = 8 << 20
    # Use this direct kernel, or this many Winograd points on each axis, wherever they apply.
    kernel: str | None = None
    points: int | None = None


current = Machine()
