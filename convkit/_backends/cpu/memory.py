"""The layout and allocation of results."""

import math

import numpy as np

from convkit._args.basic import Shape
from convkit._args.dtypes import DType, NDArray
from convkit._config import check_memory
from convkit._ext.core.pages import Lease
from convkit._ext.core.runtime import address

_ALIGNMENT = 64
_ALIGN_ABOVE = 1 << 15
# glibc recycles smaller blocks itself, and a larger one is too much to keep.
_LEASED_BYTES = range(32 << 20, 256 << 20)


def dense_steps(shape: Shape, size: int) -> Shape:
    """The strides of a C-contiguous array."""
    steps = []
    for length in reversed(shape):
        steps.append(size)
        size *= length
    return tuple(reversed(steps))


def empty(shape: Shape, dtype: DType) -> NDArray:
    """A C-contiguous array. A large one starts on a cache line, which suits vector stores and
    lets JAX take it without a copy. NumPy allocates, because it asks for huge pages."""
    size = math.prod(shape) * dtype.itemsize
    if size < _ALIGN_ABOVE:
        return np.empty(shape, dtype)
    check_memory(shape, dtype)
    size += _ALIGNMENT
    block = np.asarray(Lease(size)) if size in _LEASED_BYTES else np.empty(size, np.uint8)
    return np.ndarray(shape, dtype, block, -address(block) % _ALIGNMENT)
