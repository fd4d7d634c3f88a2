"""Arrays that live in a file, such as Zarr's, and are read whole when passed as they are."""

import numpy as np
import pytest

import convkit as ck


class Dataset:
    """Has what h5py's has. Reading one of more than a few cells fails the test."""

    def __init__(self, *shape):
        self.shape, self.dtype = shape, np.dtype("u2")

    def __array__(self, dtype=None, copy=None):
        assert max(self.shape) < 10
        return np.ones(self.shape, self.dtype)


HUGE = Dataset(2**20, 2**20, 2**20)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ck.max_pool(HUGE, (2**20, 2**20)),
        lambda: ck.correlate(np.ones(3), HUGE),
        lambda: ck.pad([HUGE, HUGE], 1),
        lambda: ck.ndimage.gaussian_filter(HUGE, 2),
    ],
)
def test_one_larger_than_memory_is_refused_unread(call):
    with pytest.raises(MemoryError, match=r"Dataset.*dask\.array\.from_array"):
        call()


def test_a_small_one_is_read():
    assert ck.correlate(Dataset(3), [1, 1]).tolist() == [2, 2]


def test_zarr():
    zarr = pytest.importorskip("zarr")
    with pytest.raises(MemoryError, match=r"zarr.*dask\.array\.from_array"):
        ck.median_pool(zarr.zeros((2**28, 2**28), chunks=(64, 64), dtype="u1"), (3, 3))
    assert ck.median_pool(zarr.ones(6, dtype="u1"), 3).tolist() == [1, 1]


def test_a_numpy_view_of_any_size_is_not_refused():
    view = np.broadcast_to(np.float32(1), (2**28, 2**28)).view(np.recarray)
    assert ck.max_pool(view, (1, 1), stride=2**28).tolist() == [[1]]
