"""torch's CUDA tensors: their values, types, streams, devices and memory."""

from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy as np
import pytest
import streams
from check_route import W, X, Y
from device_cases import recorded_launches
from library_calls import BIAS, CALLS, assert_agrees
from strategies import assert_same

import convkit as ck

torch = pytest.importorskip("torch")
gpu = pytest.importorskip("mock_torch" if streams.ON_MOCK else "card_torch")
upload, download, side_stream = gpu.upload, gpu.download, gpu.side_stream

PADDED = np.pad(X, 1)


@pytest.fixture(autouse=True)
def warm_kernel_and_fresh_memory(monkeypatch):
    gpu.install(monkeypatch)
    for device in streams.DEVICES:
        with cupy.cuda.Device(device):
            download(ck.pad(upload(0 * X), 1).clone())
    with streams.fresh_pool():
        yield


def in_torch_stream():
    """Make torch's current stream CuPy's too."""
    return cupy.cuda.stream._BaseStream(torch.cuda.current_stream().cuda_stream, -1)


def keep_busy():
    with in_torch_stream():
        streams.keep_busy()


def late(values):
    """A tensor that is written only after a long wait in torch's current stream."""
    tensor = upload(values)
    keep_busy()
    return tensor.clone()


@pytest.mark.parametrize("name", CALLS)
def test_every_function_runs_in_a_side_stream(name):
    assert ck.backend_of(upload(X)) == "cuda"
    CALLS[name](lambda values: upload(np.ones_like(values)))
    with side_stream():
        assert_agrees(name, late, download)


@pytest.mark.parametrize("device", streams.DEVICES)
def test_a_result_is_read_before_its_memory_is_used_again(device):
    with side_stream(device):
        x, negated = upload(X), upload(-X)
        keep_busy()
        first = ck.pad(x, 1).clone()
        assert_same(download(ck.pad(negated, 1)), np.pad(-X, 1))
        assert_same(download(first), PADDED)


def test_two_streams_that_share_no_tensor():
    negated = upload(-X)
    streams.settle()
    with side_stream():
        y = ck.pad(upload(X), 1)
        download(y)
        keep_busy()
        first = y.clone()
        del y
        with side_stream():
            assert_same(download(ck.pad(negated, 1)), np.pad(-X, 1))
        assert_same(download(first), PADDED)


def test_a_result_outlives_its_stream():
    with side_stream():
        y = ck.pad(upload(X), 1)
    streams.settle()
    with side_stream():
        ck.pad(upload(-X), 1)
    streams.settle()
    assert_same(download(y), PADDED)


@streams.needs_two_gpus
@pytest.mark.parametrize("with_out", [False, True])
def test_a_gpu_that_is_not_current(with_out):
    with side_stream(1):
        out = upload(0 * PADDED) if with_out else None
        x = late(X)
        with cupy.cuda.Device(0):
            y = ck.pad(x, 1, out=out)
            assert cupy.cuda.Device().id == 0
        assert y.device == x.device
        assert_same(download(y), PADDED)


@streams.needs_two_gpus
def test_tensors_on_two_gpus_are_refused():
    with cupy.cuda.Device(1):
        w = upload(W)
    with pytest.raises(TypeError, match="cuda:1"):
        ck.conv(upload(X), w)


@pytest.mark.parametrize("kind", [{"ptds": True}, {"non_blocking": True}], ids=str)
def test_cupys_stream_has_no_say_and_stays_current(kind):
    x = late(X)
    stream = cupy.cuda.Stream(**kind).use()
    try:
        y = ck.pad(x, 1)
        assert cupy.cuda.get_current_stream() is stream
    finally:
        cupy.cuda.Stream.null.use()
    assert_same(download(y), PADDED)


def test_a_call_does_not_wait_even_for_its_fill():
    with side_stream():
        x, fill = upload(X), upload(np.array(3, "f4"))
        ck.pad(x, 1, constant_values=x[0, 0, 0])
        keep_busy()
        earlier_work = in_torch_stream().record()
        y = ck.pad(x, 1, constant_values=fill)
        assert not earlier_work.done
        assert_same(download(y), np.pad(X, 1, constant_values=3))


def test_a_new_thread():
    x = late(X)
    with ThreadPoolExecutor(1) as thread:
        assert_same(download(thread.submit(ck.pad, x, 1).result()), PADDED)


def test_a_layer_that_was_made_in_a_busy_stream_serves_another():
    x, w = upload(X), upload(5 * W)
    download(ck.conv(x, W))
    with side_stream():
        keep_busy()
        layer = ck.PreparedConv(w)
        with side_stream():
            assert_same(download(layer(x)), 5 * Y)


def test_views_are_read_and_written_where_they_lie():
    with side_stream():
        whole = upload(np.zeros((2, 9, 77), "f4"))
        x = late(X.transpose(2, 1, 0)).permute(2, 1, 0)
        out, version = whole[..., 1::2], whole._version
        assert ck.conv(x, upload(W), out=out) is out
        assert whole._version > version
        assert_same(download(whole)[..., 1::2], Y)
        assert not download(whole)[..., ::2].any()
        assert_same(download(ck.pad(x[:1].expand(2, -1, -1), 1)), np.pad(X[[0, 0]], 1))


def test_out_may_be_add_or_overlap_the_input():
    x, y = upload(X), upload(Y)
    assert_same(download(ck.conv(x, W, add=y, out=y)), 2 * Y)
    ck.pad(x[1:], (3, -3), axes=-1, out=x[1:])
    assert_same(download(x)[1:], ck.reference.pad(X[1:], (3, -3), axes=-1))


def test_lazy_conjugates_are_resolved():
    z = (X + 2j * X).astype("c8")
    with side_stream():
        out = upload(np.pad(0 * z, 1))
        assert_same(download(ck.pad(late(z).conj(), 1)), np.pad(z.conj(), 1))
        ck.pad(late(z), 1, out=out.conj())
        assert_same(download(out), np.pad(z, 1).conj())


def test_bfloat16_reaches_the_kernels():
    def narrow(values):
        return upload(values).to(torch.bfloat16)

    def rounded(values):
        return download(narrow(values).to(torch.float32))

    with side_stream():
        x, w, add, out = map(narrow, (X, W, Y, 0 * Y))
        with recorded_launches() as names:
            y = ck.conv(x, w, narrow(BIAS), add=add)
        assert names
        want = rounded(Y + BIAS[:, None] + rounded(Y))
        layer = ck.PreparedConv(w, narrow(BIAS))
        for result in y, layer(x, add=add), layer(x, out, add=add), out:
            assert result.dtype is torch.bfloat16
            assert_same(download(result.to(torch.float32)), want)
        assert_same(download(ck.conv(x, upload(W))), Y)
        assert_same(download(ck.conv(x, w, dtype=torch.float32)), Y)
        with pytest.raises(TypeError, match="add has dtype float32, but the result has bfloat16"):
            ck.conv(x, w, add=upload(Y))
        with pytest.raises(TypeError, match="add has dtype bfloat16, but the result has float32"):
            ck.conv(upload(X), w, add=add)


def test_only_a_gradient_that_is_wanted_keeps_a_tensor_from_the_kernels():
    w = torch.nn.Parameter(upload(W))
    assert ck.backend_of(w) == "portable"
    with torch.no_grad():
        assert ck.backend_of(w) == "cuda"
        assert_same(download(ck.conv(upload(X), w)), Y)


def test_a_cupy_that_cannot_take_torchs_stream_goes_unused(monkeypatch):
    monkeypatch.delattr(cupy.cuda.Stream, "from_external")
    assert ck.backend_of(upload(X)) == "portable"


def test_a_graph_captures_the_portable_code():
    x = upload(X)
    with gpu.capturing():
        assert ck.backend_of(x.clone()) == "portable"


@pytest.mark.parametrize("pooled", [True, False], ids=["pool", "no-pool"])
@pytest.mark.parametrize("in_torch", [False, True], ids=["result", "widened"])
def test_lack_of_memory_is_both_kinds_of_error(pooled, in_torch):
    x = upload(X)
    huge = x.to(torch.bfloat16)[:1, :1, :1].expand(2**20, 1, 2**20) if in_torch else x
    allocator = cupy.get_default_memory_pool().malloc if pooled else None
    with cupy.cuda.using_allocator(allocator):
        with pytest.raises(MemoryError) as raised:
            ck.pad(huge, 0 if in_torch else streams.HUGE_PAD)
        assert isinstance(raised.value, torch.cuda.OutOfMemoryError)
        assert_same(download(ck.pad(x, 1)), PADDED)


def test_a_call_takes_nothing_from_cupys_pool():
    x, pool = upload(X), cupy.get_default_memory_pool()
    before = pool.total_bytes()
    y = ck.conv(x, W)
    assert pool.total_bytes() == before
    assert not y._is_view()
    assert_same(download(y), Y)


def test_record_stream_protects_a_result():
    x, negated = upload(X), upload(-X)
    y = ck.pad(x, 1)
    streams.settle()
    with side_stream():
        keep_busy()
        copy = y.clone()
        y.record_stream(torch.cuda.current_stream())
    del y
    assert_same(download(ck.pad(negated, 1)), np.pad(-X, 1))
    streams.settle()
    assert_same(download(copy), PADDED)
