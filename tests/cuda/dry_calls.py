"""Calls that are too large for the mock: they are planned and launched, but nothing is computed."""

import contextlib

import cupy
import mock_kernels
import pytest

from benchmarks import workloads
from convkit._backends.portable import Portable


@contextlib.contextmanager
def dry():
    """Yields a list of the operations that would have run as portable code, which is left out."""
    portable = []

    def left_out(_, operation):
        portable.append(operation.name)
        return lambda spec, *operands: cupy.empty(spec.shape, spec.dtype)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mock_kernels, "record_only", True)
        patch.setattr(Portable, "__getitem__", left_out)
        yield portable


def call_of(row):
    """A benchmark row's call on CuPy arrays."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workloads, "random", lambda shape, dtype, seed: cupy.empty(shape, dtype))
        return row.call([cupy.asarray(array) for array in row.operands()])
