"""Calls that are too large for the mock: they are planned and launched, but nothing is computed."""

import contextlib

import cupy
import mock_kernels
import pytest

from benchmarks import workloads


@contextlib.contextmanager
def dry():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mock_kernels, "record_only", True)
        yield


def call_of(row):
    """A benchmark row's call on CuPy arrays."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workloads, "random", lambda shape, dtype, seed: cupy.empty(shape, dtype))
        return row.call([cupy.asarray(array) for array in row.operands()])
