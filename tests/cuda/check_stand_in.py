"""What only the stand-in for CuPy can show: a second device, transfers, and faults."""

import subprocess
import sys
from types import SimpleNamespace

import cupy
import numpy as np
import on_device
import pytest
from check_route import W, X, Y
from device_cases import recorded_launches, upload
from strategies import assert_same, in_form

import convkit as ck
from benchmarks import workloads
from convkit._backends import cuda
from convkit._backends.cuda import device
from racing import contest, gpu
from racing.peers import Entry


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


def test_only_checks_read_values_back():
    x, w = upload(X), upload(W)
    cupy.downloads.clear()
    dy = ck.conv(x, w)
    ck.conv_grad_input(dy, w, X.shape)
    ck.conv_grad_weight(dy, x, (3,))
    ck.col2im(ck.im2col(x, (3,)), X.shape, (3,), reduce="mean")
    y, indices = ck.max_pool(x, (2,), return_indices=True)
    assert cupy.downloads == []
    ck.max_unpool(y, indices, X.shape, spatial_ndim=1)
    assert cupy.downloads == [1, 1]


def test_another_stream_waits_for_prepared_weights():
    layer, x = ck.PreparedConv(W), upload(X)
    with cupy.cuda.Stream() as first:
        layer(x)
        layer(x)
    with cupy.cuda.Stream() as second:
        layer(x)
    assert first._awaited == []
    assert [event._stream for event in second._awaited] == [first]
    second._awaited[0].synchronize()
    with cupy.cuda.Stream() as third:
        layer(x)
    assert third._awaited == []


def test_the_gpu_plugin_sends_numpy_calls_to_the_device(monkeypatch):
    on_device.redirect(monkeypatch)
    out = np.empty_like(Y)
    with recorded_launches() as names:
        ck.conv(X, W, out=out)
        _, indices = ck.max_pool(X, (2,), return_indices=True)
    assert names == ["gemm", "max_pool"]
    assert_same(out, Y)
    assert_same(indices, ck.reference.max_pool(X, (2,), return_indices=True)[1])


def test_an_operation_with_no_kernel_runs_portable_code_on_aligned_cells(monkeypatch):
    # A crop needs nothing of the array API, which the stand-in lacks, but slices and a copy.
    xp = SimpleNamespace(array=lambda array, dtype, order: array.astype(dtype, order=order))
    monkeypatch.setitem(sys.modules, "array_api_compat.cupy", xp)
    monkeypatch.delattr(cuda, "pad")
    with recorded_launches() as names:
        assert_same(ck.pad(upload(X), -1, axes=-1).get(), X[..., 1:-1])
    assert names == []
    assert_same(ck.pad(upload(in_form(X, "unaligned")), -1, axes=-1).get(), X[..., 1:-1])


def test_the_gpu_race_compares_answers_and_judges_each_row():
    # The stand-in's events count a millisecond a launch, and half of one where there is none.
    rows = [
        workloads.Row("dense", "conv", X.shape, (3,), 9),
        gpu.enlarged(workloads.Row("pool", "max_pool", (1, 2, 40), (2,), stride=2), 1000),
    ]

    def twice(row, operands):
        call = row.call(operands)
        yield Entry("twice", lambda: (call(), call())[1], cupy.ndarray.get)

    def wrong(row, operands):
        yield Entry("wrong", lambda: Y)

    assert [(*line[:2], *line[5:]) for line in gpu.table(rows, twice, 0).lines] == [
        ("dense", "2", "2.00", "0.50", "0.7 torch", "met"),
        ("pool", "3", "2.00", "0.50", "0.7 copy", "MISSED"),
    ]
    with pytest.raises(contest.Disagreement):
        gpu.table(rows, wrong, 0)


def test_show_config_names_the_cards():
    assert device.describe().startswith("Host (sm_00), Host")


@pytest.mark.parametrize(
    ("body", "report"),
    [
        ("x[threadIdx.x + 1] = 0;", "heap-buffer-overflow"),
        ("extern __shared__ int s[]; s[threadIdx.x + 1] = 0;", "heap-buffer-overflow"),
        ("x[0] = 2147483647; x[1] = x[0] + (int)blockDim.x;", "signed integer overflow"),
        ("if (threadIdx.x) __syncthreads();", "never reach"),
    ],
)
def test_the_host_catches_a_faulty_kernel(body, report, tmp_path, monkeypatch):
    monkeypatch.setenv("CONVKIT_HOST_BUILD", str(tmp_path))
    code = f'extern "C" void __launch_bounds__(4) faulty(int* x) {{ {body} }}'
    script = (
        "import host_cupy as cupy\n"
        f"cupy.RawKernel({code!r}, 'faulty')((1,), (4,), (cupy.empty(4, 'i4'),), shared_mem=16)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode != 0
    assert report in done.stderr


def test_a_plan_of_the_wrong_size_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVKIT_HOST_BUILD", str(tmp_path))
    kernel = cupy.RawKernel('extern "C" void __launch_bounds__(1) sized(int) {}', "sized")
    with pytest.raises(AssertionError):
        kernel((1,), (1,), (np.int64(0),))
