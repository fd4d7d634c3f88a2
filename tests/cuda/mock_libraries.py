"""NumPy acts out the compiled libraries that CuPy calls, since they bypass the mock's runtime."""

import cupy
import mock_kernels
import numpy as np
from cupy.cuda import thrust


def _awaited(address, shape, dtype):
    cupy.cuda.get_current_stream().synchronize()
    return mock_kernels.host_array(address, tuple(shape), np.dtype(dtype))


def _sort(dtype, data, keys, shape):
    _awaited(data, shape, dtype).sort(kind="stable")


def _argsort(dtype, indices, data, keys, shape):
    _awaited(indices, shape, np.intp)[...] = _awaited(data, shape, dtype).argsort(kind="stable")


def _matmul(a, b):
    with np.errstate(all="ignore"):
        return cupy.asarray(np.matmul(a.get(), b.get()))


def install():
    """Thrust's sorts, and cuBLAS's product. Unlike the real ones, they wait for the stream."""
    thrust.sort, thrust.argsort, cupy.matmul = _sort, _argsort, _matmul
