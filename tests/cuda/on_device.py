"""A pytest plugin that runs the suite's calls on CuPy arrays.

Whatever would reach the CPU backend is uploaded with its strides and alignment, and given to the
CUDA backend. The tests get the result back as a NumPy array.
"""

from types import SimpleNamespace

import numpy as np
import pytest

from convkit._backends import cuda
from convkit._backends.cpu import functions as cpu
from convkit._dispatch.route import NUMPY_ROUTE

pytest_plugins = ["memory_pool"]


def _on_device(name):
    from device_cases import upload

    def moved(value):
        return upload(value) if isinstance(value, np.ndarray) else value

    def call(spec, *operands, out=None):
        types = [value.dtype for value in operands if isinstance(value, np.ndarray)]
        if not all(dtype.isnative and dtype.fields is None for dtype in types):
            options = {} if out is None else {"out": out}
            return getattr(cpu, name)(spec, *operands, **options)
        options = {} if out is None else {"out": upload(out)}
        result = getattr(cuda, name)(spec, *map(moved, operands), **options)
        if out is None:
            return tuple(a.get() for a in result) if isinstance(result, tuple) else result.get()
        out[...] = result.get()
        return out

    return call


def redirect(patch):
    functions = SimpleNamespace(**{name: _on_device(name) for name in cuda.__all__})
    patch.setattr(NUMPY_ROUTE.backend, "functions", functions)


@pytest.fixture(scope="session", autouse=True)
def calls_on_device():
    with pytest.MonkeyPatch.context() as patch:
        redirect(patch)
        yield
