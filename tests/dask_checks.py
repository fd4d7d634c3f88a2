"""What the tests of Dask graphs share. Import it once Dask is known to be installed."""

import contextlib
from unittest import mock

import dask
import numpy as np
from library_cases import as_tuple, assert_close

from convkit._backends.dask import layer


def slabs(wanted=True):
    """While tasks are made, cut halos even from the small chunks of a test."""
    return mock.patch.object(layer, "_SMALL_CHUNK", 0) if wanted else contextlib.nullcontext()


def never_computes():
    def refuse(*_, **__):
        raise AssertionError("A Dask array was computed.")

    return dask.config.set(scheduler=refuse)


def check(call, arrays):
    with never_computes():
        results = as_tuple(call.on(*arrays))
    for lazy, want in zip(results, call.want, strict=True):
        assert (lazy.shape, lazy.dtype) == (want.shape, want.dtype)
        blocks = dask.compute(*lazy.to_delayed().ravel(), scheduler="sync")
        for index, block in zip(np.ndindex(lazy.numblocks), blocks):
            assert block.shape == tuple(chunks[i] for chunks, i in zip(lazy.chunks, index)), call
        assert_close(np.asarray(lazy.compute(scheduler="sync")), want, call)
    return results
