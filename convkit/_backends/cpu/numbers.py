"""The three types that the kernels compute in, and which of them an operation takes."""

import numpy as np

from convkit._args.dtypes import DType, real_dtype
from convkit._ext.core.staging import cell_code

FLOAT32, FLOAT64, INT64 = np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.int64)


def ordering_type(dtype: DType, plane: int) -> DType:
    """The arithmetic type that holds every value of `dtype`, and is as wide as the indices into
    a plane of so many cells."""
    if dtype.kind in "iu" and dtype.itemsize == 8:
        return INT64
    exact = dtype.itemsize <= (4 if dtype.kind == "f" else 2)
    return FLOAT32 if exact and plane < 2**31 else FLOAT64


def summing_type(dtype: DType, divisor: float | None = None) -> DType:
    """The arithmetic type for a floating or complex result."""
    narrow = real_dtype(dtype).itemsize <= 4 and 1e-30 < abs(divisor or 1) < 1e30
    return FLOAT32 if narrow else FLOAT64


def code_of(dtype: DType, arithmetic: DType) -> int:
    """`cell_code`, except that uint64 needs no conversion to or from int64."""
    return cell_code(INT64 if arithmetic == INT64 and dtype == np.uint64 else dtype)
