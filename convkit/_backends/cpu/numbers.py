"""The three types that the kernels compute in, and which of them an operation takes."""

from typing import NamedTuple

import numpy as np

from convkit._args.dtypes import BFLOAT16, DType, NDArray, real_dtype
from convkit._ext.core.staging import cell_code

FLOAT32, FLOAT64, INT64 = np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.int64)


def value_type(dtype: DType) -> DType:
    """A type that NumPy can tell the kind and limits of: float32 stands for `BFLOAT16`."""
    return FLOAT32 if dtype == BFLOAT16 else dtype


def ordering_type(dtype: DType, plane: int) -> DType:
    """The arithmetic type that holds every value of `dtype`, and is as wide as the indices into
    a plane of so many cells."""
    if dtype.kind in "iu" and dtype.itemsize == 8:
        return INT64
    exact = dtype.itemsize <= (4 if dtype.kind == "f" else 2)
    return FLOAT32 if exact and plane < 2**31 else FLOAT64


class Order(NamedTuple):
    """How a filter compares `cells`."""

    cells: DType
    arithmetic: DType
    flips: bool  # the highest bit of `cells`, to turn signed order into unsigned, or the reverse

    def staged(self, value: NDArray) -> NDArray:
        """A value of `cells`, as it lies in scratch before any flip."""
        cell = np.asarray(value, self.cells)
        return (cell.view(f"u{cell.itemsize}") if self.flips else cell).astype(self.arithmetic)


def order_of(x: DType, cells: DType, result: DType) -> Order | None:
    """For an `x` that is converted to `cells`. None if no arithmetic type serves."""
    cells = value_type(cells)
    if cells.kind != "f" and cells.itemsize <= 4 and x.newbyteorder("=") == cells == result:
        return Order(cells, np.dtype(f"u{cells.itemsize}"), cells.kind == "i")
    if cells == np.uint64:
        return Order(cells, INT64, True) if result == cells else None
    return Order(cells, ordering_type(cells, 0), False)


def summing_type(dtype: DType, divisor: float | None = None) -> DType:
    """The arithmetic type for a floating or complex result."""
    narrow = real_dtype(dtype).itemsize <= 4 and 1e-30 < abs(divisor or 1) < 1e30
    return FLOAT32 if narrow else FLOAT64


def code_of(dtype: DType, arithmetic: DType) -> int:
    """`cell_code`, except that uint64 needs no conversion to or from int64."""
    return cell_code(INT64 if arithmetic == INT64 and dtype == np.uint64 else dtype)
