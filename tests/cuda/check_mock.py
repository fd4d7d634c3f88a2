"""What only the mock can show: a second device, transfers, and that it catches planted faults."""

import faulthandler
import multiprocessing

import cupy
import mock_api
import numpy as np
import on_device
import pytest
from check_route import W, X, Y
from device_cases import assert_close, recorded_launches, upload
from strategies import assert_same, in_form

import convkit as ck
from convkit._backends import cuda
from convkit._backends.cuda import device


def test_calls_run_on_the_device_of_their_arrays():
    with cupy.cuda.Device(1):
        x, out = upload(in_form(X, "fortran")), upload(in_form(0 * Y, "strided"))
    layer = ck.PreparedConv(W)
    assert layer(upload(X)).device.id == 0
    results = [layer(x), ck.conv(x, W, out=out)]
    assert cupy.cuda.Device().id == 0
    with cupy.cuda.Device(1):
        for result in results:
            assert_same(result.get(), Y)
    with pytest.raises(TypeError, match="GPU"):
        ck.conv(x, upload(W))
    with pytest.raises(TypeError, match="GPU"):
        ck.conv(upload(X), W, out=out)


def downloads():
    return [size for _, target, size in mock_api.copied if target == "host"]


def test_only_checks_read_values_back():
    x, w = upload(X), upload(W)
    mock_api.copied.clear()
    dy = ck.conv(x, w)
    ck.conv_grad_input(dy, w, X.shape)
    ck.conv_grad_weight(dy, x, (3,))
    ck.col2im(ck.im2col(x, (3,)), X.shape, (3,), reduce="mean")
    y, indices = ck.max_pool(x, (2,), return_indices=True)
    assert downloads() == []
    ck.max_unpool(y, indices, X.shape, spatial_ndim=1)
    assert downloads() == [indices.itemsize] * 2


def test_another_stream_waits_for_prepared_weights():
    waits = []

    class Stream(cupy.cuda.Stream):
        def wait_event(self, event):
            waits.append(self)
            super().wait_event(event)

    layer, x = ck.PreparedConv(W), cupy.asarray(X, blocking=True)
    with Stream(non_blocking=True):
        results = [layer(x), layer(x)]
    with Stream(non_blocking=True) as second:
        assert_same(layer(x).get(), Y)
    with Stream(non_blocking=True):
        assert_same(layer(x).get(), Y)
    assert waits == [second]
    cupy.cuda.Device().synchronize()
    assert_same(results[1].get(), Y)


def test_the_gpu_plugin_sends_numpy_calls_to_the_device(monkeypatch):
    on_device.redirect(monkeypatch)
    out = np.empty_like(Y)
    with recorded_launches() as names:
        ck.conv(X, W, out=out)
        _, indices = ck.max_pool(X, (2,), return_indices=True)
    assert names == ["gemm", "max_pool"]
    assert_same(out, Y)
    assert_same(indices, ck.reference.max_pool(X, (2,), return_indices=True)[1])


def test_the_gpu_plugin_moves_an_operation_with_no_kernel(monkeypatch):
    monkeypatch.delattr(cuda, "avg_pool")
    on_device.redirect(monkeypatch)
    mock_api.launched.clear()
    assert_close(ck.avg_pool(X, (2,)), ck.reference.avg_pool(X, (2,)))
    assert any(name.startswith("cupy_") for name in mock_api.launched)


def test_show_config_names_the_cards():
    assert device.describe().startswith("Mock (sm_90), Mock (sm_90)")


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8"])
def test_new_memory_is_not_a_number(dtype):
    with cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
        assert np.isnan(cupy.empty(5, dtype).get()).all()


def test_cupy_s_own_kernels_run():
    x = cupy.asarray(X)
    assert_same((abs(x[..., ::2] * 1j) + x.max()).get(), abs(X[..., ::2] * 1j) + X.max())
    assert_same(cupy.sort(x.astype("f2") * 2, axis=1).get(), np.sort(X.astype("f2") * 2, axis=1))


def kernel(body, parameters="int* x"):
    code = f'extern "C" __global__ void __launch_bounds__(4) faulty({parameters}) {{ {body} }}'
    return cupy.RawKernel(code, "faulty")


@pytest.mark.parametrize(
    ("body", "report"),
    [
        ("x[threadIdx.x + 1] = 0;", "heap-buffer-overflow"),
        ("x[(int)threadIdx.x - 1] = 0;", "heap-buffer-overflow"),
        ("extern __shared__ int s[]; s[threadIdx.x + 1] = 0;", "heap-buffer-overflow"),
        ("__shared__ int s[4]; int* p = s; p[threadIdx.x + 1] = 0;", "global-buffer-overflow"),
        ("*(long long*)(x + 1) = 0;", "misaligned address"),
        ("x[0] = 2147483647; x[1] = x[0] + (int)blockDim.x;", "signed integer overflow"),
        ("if (threadIdx.x) __syncthreads();", "never reach"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*fork")  # the child only launches a kernel
def test_the_host_catches_a_faulty_kernel(body, report, tmp_path, monkeypatch, capfd):
    """This needs ASan, and --no-memory-pool."""
    monkeypatch.setenv("CONVKIT_HOST_BUILD", str(tmp_path))

    def launch():
        faulthandler.disable()
        x = cupy.empty(4, "i4")
        kernel(body)((1,), (4,), (x,), shared_mem=16)
        x.get()

    child = multiprocessing.get_context("fork").Process(target=launch)
    child.start()
    child.join()
    assert child.exitcode != 0
    assert report in capfd.readouterr().err


@pytest.mark.parametrize(
    ("block", "arguments", "report"),
    [
        (1, [np.int64(0)], "takes [4] bytes, and got [8]"),
        (1, [np.int16(0)], "takes [4] bytes, and got [2]"),
        (1, [np.int32(0)] * 2, "takes [4] bytes, and got [4, 4]"),
        (1, [0], "widens a Python number"),
        (5, [np.int32(0)], "most_threads"),
    ],
)
def test_a_wrong_launch_is_refused(block, arguments, report, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CONVKIT_HOST_BUILD", str(tmp_path))
    with pytest.raises(cupy.cuda.driver.CUDADriverError):
        kernel("", "int")((1,), (block,), arguments)
    assert report in capsys.readouterr().err
