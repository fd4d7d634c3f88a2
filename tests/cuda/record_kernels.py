"""Plan calls too large to run on the host, so that NVRTC gets the kernels that they would use."""

import cupy
import dry_calls
import mock_api
import pytest
from device_cases import launching

import convkit as ck
from benchmarks import gpu
from racing import gpu_rows


@pytest.fixture(autouse=True)
def record_only():
    mock_api.launched.clear()
    with dry_calls.dry():
        yield
    assert mock_api.launched


@pytest.mark.parametrize("row", gpu_rows.load(), ids=lambda row: row.name)
def test_benchmark(row):
    dry_calls.call_of(row)()


@pytest.mark.parametrize("name", gpu.Others.params[0])
def test_asv_benchmark(name):
    gpu.Others().setup(name)


@pytest.mark.parametrize("dtype", ["f4", "i8", "c16"])
def test_the_largest_tiles(dtype):
    for rank, mode in (3, "constant"), (8, "constant"), (8, "reflect"):
        x, w = cupy.empty((1, 8) + (3,) * rank, dtype), cupy.empty((64, 8) + (2,) * rank, dtype)
        with launching(wide=True):
            ck.conv(x, w, padding=1, padding_mode=mode)


def test_the_highest_rank():
    x, kernel = cupy.empty((2, 2) + (4,) * 8, "c16"), (2,) * 8
    with launching(wide=True):
        ck.col2im(ck.im2col(x, kernel), x.shape, kernel, padding_mode="reflect")
        ck.avg_pool_grad(ck.avg_pool(x, kernel), x.shape, kernel)
        ck.conv(x, cupy.empty((2, 1, *kernel), "c16"), groups=2, padding=1)
        ck.correlate(cupy.empty((64, 64), "c16"), cupy.empty((32, 3), "c16"))
