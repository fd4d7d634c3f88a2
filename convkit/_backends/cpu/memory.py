"""The layout and allocation of results."""

import math

import numpy as np

from convkit._args.basic import Shape
from convkit._args.dtypes import DType, NDArray
from convkit._backends.cpu import machine
from convkit._backends.cpu.machine import CACHE_LINE
from convkit._config import check_memory
from convkit._ext.core.pages import Lease
from convkit._ext.core.runtime import address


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
    if size < machine.current.aligned_bytes:
        return np.empty(shape, dtype)
    check_memory(shape, dtype)
    size += CACHE_LINE
    leased = size in machine.current.leased_bytes
    block = np.asarray(Lease(size)) if leased else np.empty(size, np.uint8)
    return np.ndarray(shape, dtype, block, -address(block) % CACHE_LINE)
