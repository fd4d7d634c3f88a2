"""NumPy arrays: pick an algorithm, allocate, and call the compiled drivers."""

from convkit._backends.cpu.folding import col2im
from convkit._backends.cpu.lowering import im2col, pad

__all__ = ["col2im", "im2col", "pad"]
