"""From a kernel's name and a plan to a launch: source, argument packing and the grid."""

import functools
import re
from collections.abc import Callable, Hashable, Iterator
from importlib import resources
from typing import Any, NamedTuple, TypeVar

import numpy as np

from convkit._args.basic import Array, ceil_div
from convkit._args.dtypes import DType, NDArray
from convkit._backends.cuda.device import load_cupy
from convkit._ext.core.cache import Cached

THREADS = 256
WARP = 32
# Kernels loop over what a grid of this size does not cover.
MOST_BLOCKS = 2**20
# 32-bit indices serve below this. The spare bit lets a kernel add two of them.
NARROW_LIMIT = 2**30

OPTIONS = ("-std=c++17",)
_C_TYPES = {
    "b1": "bool",
    "i1": "signed char",
    "u1": "unsigned char",
    "i2": "short",
    "u2": "unsigned short",
    "i4": "int",
    "u4": "unsigned",
    "i8": "int64",
    "u8": "uint64",
    "f2": "Half",
    "f4": "float",
    "f8": "double",
    "c8": "Complex<float>",
    "c16": "Complex<double>",
    "V24": "struct Exact",  # of kernels/saturation.cuh
}

Constants = tuple[tuple[str, int | str], ...]
T = TypeVar("T")


class Divisor(NamedTuple):
    """A number in a plan that the kernel divides by."""

    value: int

    def words(self, bits: int) -> tuple[int, int, int]:
        """The value, and m and s such that n // value == ((n * m >> bits) + n) >> s."""
        value = max(self.value, 1)  # an empty axis is never divided by
        shift = (value - 1).bit_length()
        return value, (((1 << shift) - value) << bits) // value + 1, shift


class _Struct(np.ndarray[Any, Any]):
    """Keeps its interface, which CuPy reads at each launch and NumPy would build anew each time."""

    __slots__ = ("__array_interface__",)
    __array_interface__: dict[str, Any]


def by_value(data: bytes) -> NDArray:
    """`data` in the form in which CuPy passes a struct: a NumPy array of one element."""
    plain = np.frombuffer(data, f"V{len(data)}")
    struct = plain.view(_Struct)
    struct.__array_interface__ = plain.__array_interface__
    return struct


def scalar(value: Any, dtype: DType) -> NDArray:
    """A kernel argument of exactly `dtype`; CuPy would widen a Python number."""
    with np.errstate(over="ignore"):
        return by_value(np.asarray(value).astype(dtype).tobytes())


def _leaves(plan: Any) -> Iterator[int | Divisor]:
    if isinstance(plan, int | Divisor):
        yield plan
    else:
        for part in plan:
            yield from _leaves(part)


def _with_headers(name: str) -> str:
    # Headers are pasted in, because CuPy's cache on disk would not notice a change in one.
    text = (resources.files(__package__) / "kernels" / name).read_text()
    return re.sub(r'^#include "(.+)"$', lambda match: _with_headers(match[1]), text, flags=re.M)


def source(file: str, constants: Constants) -> str:
    """The whole text of one specialisation of kernels/`file`.cu."""
    lines = [
        f"using {name} = {value};"
        if isinstance(value, str)
        else f"[[maybe_unused]] constexpr int {name} = {value};"
        for name, value in constants
    ]
    return "\n".join([_with_headers("numbers.cuh"), *lines, _with_headers(f"{file}.cu")])


@functools.cache
def _kernel(file: str, name: str, constants: Constants) -> Any:
    # A RawKernel compiles at its first call on each device, and keeps the result.
    return load_cupy().RawKernel(source(file, constants), name, options=OPTIONS)


def _spelt(value: int | str | DType) -> int | str:
    if isinstance(value, np.dtype):
        return _C_TYPES[value.str[1:]]
    return value if isinstance(value, str) else int(value)


class Launch:
    """A specialised kernel with its grid and its plan, to be called with the other arguments.

    `kernel` is "name" in kernels/name.cu, or "file.name". `plan` is the kernel's first argument,
    as nested sequences of integers and `Divisor`s. `reach` bounds whatever else the kernel
    computes as an index. `constants` are integers and types, by their names in the source.
    A kernel that `loops` over its blocks' work may get fewer of them.
    """

    def __init__(
        self,
        kernel: str,
        plan: Any,
        *,
        blocks: int,
        reach: int,
        threads: int = THREADS,
        shared_bytes: int = 0,
        loops: bool = True,
        **constants: int | str | DType,
    ) -> None:
        leaves = list(_leaves(plan))
        largest = max(reach, *(n.value if isinstance(n, Divisor) else abs(n) for n in leaves))
        size = 4 if largest < NARROW_LIMIT else 8
        self.unsigned = np.dtype(f"u{size}")
        words = [w for n in leaves for w in (n.words(8 * size) if isinstance(n, Divisor) else (n,))]
        self.plan = by_value(np.array([w % 256**size for w in words], self.unsigned).tobytes())

        constants |= {"Index": np.dtype(f"i{size}"), "Unsigned": self.unsigned}
        spelt = tuple((name, _spelt(value)) for name, value in constants.items())
        self.kernel = _kernel(kernel.partition(".")[0], kernel.rpartition(".")[2], spelt)
        self.grid, self.block = (min(blocks, MOST_BLOCKS) if loops else blocks,), (threads,)
        self.shared_bytes = shared_bytes

    def __call__(self, *arguments: Array) -> None:
        """Launch in the current stream. An argument is an array, `scratch`, None or `by_value`."""
        passed = (self.plan, *arguments)
        if not self.grid[0]:  # CuPy would turn an empty grid into one block
            return
        if self.shared_bytes:  # passing a keyword costs a fifth of a launch
            self.kernel(self.grid, self.block, passed, shared_mem=self.shared_bytes)
        else:
            self.kernel(self.grid, self.block, passed)


def blocks_for(count: int, team: int = 1) -> int:
    """The blocks that give each of `count` items a team of threads."""
    return ceil_div(count * team, THREADS)


@Cached
def _planned(planner: Callable[..., Any], *arguments: Hashable) -> Any:
    return planner(*arguments)


def remembered(planner: Callable[..., T]) -> Callable[..., T]:
    """Cache a planner: a function from specs and layouts, never arrays, to launches."""
    return functools.partial(_planned, planner)
