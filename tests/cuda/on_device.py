"""A pytest plugin that runs the suite's calls on CuPy arrays.

Whatever would reach the CPU backend is uploaded with its strides and alignment, and given to the
CUDA backend. The tests get the result back as a NumPy array. Those marked `cpu_backend` stay.
"""

import inspect
from types import SimpleNamespace

import numpy as np
import pytest

from convkit._backends import cuda
from convkit._backends.cpu import functions as cpu
from convkit._backends.cuda.library import CupyLibrary
from convkit._backends.operations import OPERATIONS
from convkit._backends.portable.library import NumpyLibrary
from convkit._backends.protocol import Compiled
from convkit._dispatch.route import NUMPY_ROUTE

pytest_plugins = ["memory_pool"]

_HOST, _DEVICE = Compiled(cpu, NumpyLibrary), Compiled(cuda, CupyLibrary)


def _on_device(operation):
    from device_cases import upload

    def moved(value):
        if not isinstance(value, np.ndarray):
            return value
        native = value.dtype.newbyteorder("=")
        return upload(value if value.dtype.isnative else value.astype(native))

    def call(spec, *operands, out=None):
        types = [value.dtype for value in operands if isinstance(value, np.ndarray)]
        # Records, such as the CPU's bfloat16, and swapped results have no place on a GPU.
        if not spec.dtype.isnative or any(dtype.fields for dtype in (spec.dtype, *types)):
            options = {} if out is None else {"out": out}
            return _HOST[operation](spec, *operands, **options)
        # Some functions take an `out` on the CPU alone, where JAX hands them its buffers.
        function = _DEVICE[operation]
        takes_out = out is not None and "out" in inspect.signature(function).parameters
        options = {"out": upload(out)} if takes_out else {}
        result = function(spec, *map(moved, operands), **options)
        if out is None:
            return tuple(a.get() for a in result) if isinstance(result, tuple) else result.get()
        out[...] = result.get()
        return out

    return call


def redirect(patch):
    functions = {row.function: _on_device(row) for row in OPERATIONS.values()}
    patch.setattr(NUMPY_ROUTE.backend, "functions", SimpleNamespace(**functions))


@pytest.fixture(autouse=True)
def calls_on_device(request):
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("cpu_backend"):
            redirect(patch)
        yield
