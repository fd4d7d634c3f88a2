"""The layout and allocation of results."""

import math

from convkit._args.basic import Shape
from convkit._args.dtypes import DType, NDArray
from convkit._backends.cpu import machine
from convkit._backends.cpu.machine import CACHE_LINE
from convkit._config import check_memory
from convkit._ext.core.pages import allocate


def dense_steps(shape: Shape, size: int) -> Shape:
    """The strides of a C-contiguous array."""
    steps = []
    for length in reversed(shape):
        steps.append(size)
        size *= length
    return tuple(reversed(steps))


def allocation(shape: Shape, dtype: DType) -> tuple[Shape, DType, int, bool]:
    """The arguments of `allocate`. A large array starts on a cache line, which suits vector stores
    and lets JAX take it without a copy."""
    size = math.prod(shape) * dtype.itemsize
    if size < machine.current.aligned_bytes:
        return shape, dtype, 0, False
    check_memory(shape, dtype)
    size += CACHE_LINE
    return shape, dtype, size, size in machine.current.leased_bytes


def empty(shape: Shape, dtype: DType) -> NDArray:
    """A C-contiguous array."""
    return allocate(*allocation(shape, dtype))
