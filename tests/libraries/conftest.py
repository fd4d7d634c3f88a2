"""The `xp` fixture: the same test on every array library. And a watch on the portable code."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

import convkit as ck
from convkit._backends.portable import Portable

# JAX would put its arrays on a GPU if it found one. tests/cuda/check_jax.py tests those.
os.environ["JAX_PLATFORMS"] = "cpu"


@dataclass
class Library:
    name: str
    backend: str
    convert: Callable  # from NumPy
    to_numpy: Callable = np.asarray
    context: Callable = contextlib.nullcontext
    lacks: tuple = ()  # dtypes

    def __call__(self, values, dtype=None):
        return self.convert(np.array(values, dtype))


def _torch(name):
    torch = pytest.importorskip("torch")

    def convert(a):
        return torch.from_numpy(a).requires_grad_(name == "torch-tracked" and a.dtype.kind in "fc")

    if name == "torch":
        return Library(name, "cpu", convert)
    # Integers cannot track gradients, so only config keeps them portable.
    return Library(name, "portable", convert, lambda t: t.detach().numpy(), _portable)


def _jax(name):
    jax = pytest.importorskip("jax")

    @contextlib.contextmanager
    def context():
        with jax.enable_x64(), ck.config(backend=None if name == "jax" else "portable"):
            yield

    return Library(name, "cpu" if name == "jax" else "portable", jax.device_put, context=context)


def _strict(name):
    strict = pytest.importorskip("array_api_strict")
    # NumPy cannot read arrays on this device, and it refuses constants made on another.
    device, host = strict.Device("device1"), strict.Device("CPU_DEVICE")

    def to_numpy(a):
        assert a.device == device
        return np.from_dlpack(a.to_device(host))

    return Library(
        name, "portable", lambda a: strict.asarray(a, device=device), to_numpy, lacks=("f2",)
    )


def _dask(name):
    da = pytest.importorskip("dask.array")
    return Library(name, "dask", da.from_array, lambda a: np.asarray(a.compute(scheduler="sync")))


def _portable():
    return ck.config(backend="portable")


LIBRARIES = {
    "numpy-portable": lambda name: Library(name, "portable", np.asarray, context=_portable),
    "torch": _torch,
    "torch-tracked": _torch,
    "jax": _jax,
    "jax-portable": _jax,
    "strict": _strict,
    "dask": _dask,
}


@pytest.fixture(params=LIBRARIES)
def xp(request):
    """Call it to make one of the library's arrays; `xp.to_numpy` reads one back."""
    library = LIBRARIES[request.param](request.param)
    with library.context():
        yield library


@pytest.fixture
def portable_calls(monkeypatch):
    """The operations that have run on torch's or JAX's portable backend."""
    seen, find = [], Portable.__getitem__

    def spy(self, operation):
        if self.library.traces:
            seen.append(operation.name)
        return find(self, operation)

    monkeypatch.setattr(Portable, "__getitem__", spy)
    return seen
