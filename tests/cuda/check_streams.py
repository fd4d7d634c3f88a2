"""CuPy arrays in side streams, on a second GPU, in threads, and without enough memory."""

import gc
from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy as np
import pytest
from check_route import W, X, Y
from device_cases import assert_close, upload
from strategies import assert_same, in_form
from streams import HUGE_PAD, capturing, fresh_pool, keep_busy, needs_two_gpus, settle, side_stream

import convkit as ck
from convkit import ndimage


@pytest.fixture(autouse=True)
def fresh_memory():
    with fresh_pool():
        yield


def resident(*arrays):
    """Device copies that every stream may read."""
    copies = [upload(array) for array in arrays]
    settle()
    return copies


def test_a_missing_wait_would_show():
    x, w, out = resident(X, W, 0 * Y)
    ck.conv(x, w).get()
    with side_stream() as stream:
        keep_busy()
        ck.conv(x, w, out=out)
    assert not out.get().any()
    assert_same(out.get(stream), Y)


def test_a_call_runs_in_the_current_stream_and_does_not_wait():
    x, w, add = resident(X, W, Y)
    with side_stream() as stream:
        ck.conv(-x, w, add=add)
        keep_busy()
        earlier_work = stream.record()
        y = ck.conv(x.copy(), w, add=add)
        assert not earlier_work.done
        assert_same(y.get(), 2 * Y)


def test_the_per_thread_default_stream_hands_prepared_weights_to_others():
    layer, (x,) = ck.PreparedConv(2 * W), resident(X)
    ck.conv(x, W)

    def in_own_stream():
        with cupy.cuda.Stream.ptds:
            return layer(x).get()

    with cupy.cuda.Stream.ptds:
        keep_busy()
        first = layer(x)
    with ThreadPoolExecutor(1) as thread:
        assert_same(thread.submit(in_own_stream).result(), 2 * Y)
    with side_stream():
        assert_same(layer(x).get(), 2 * Y)
    assert_same(first.get(), 2 * Y)


def test_a_layer_that_was_made_in_a_busy_stream_serves_another():
    x, w, thrice = resident(X, W, 3 * W)
    ck.PreparedConv(w)(x)
    with side_stream():
        keep_busy()
        layer = ck.PreparedConv(thrice)
        with side_stream():
            assert_same(layer(x).get(), 3 * Y)


@pytest.mark.parametrize("place", [np.array, upload])
def test_a_layer_may_be_dropped_while_another_stream_reads_its_weights(place):
    layer, (x,) = ck.PreparedConv(place(W)), resident(X)
    layer(x).get()
    cupy.full(W.shape, 7, W.dtype).get()
    with side_stream() as stream:
        keep_busy()
        y = layer(x)
    del layer
    gc.collect()
    successors = [cupy.full(W.shape, 7, W.dtype) for _ in range(16)]
    successors[-1].get()
    assert_same(y.get(stream), Y)


def test_weights_that_were_arranged_for_a_graph_are_not_kept():
    x, w, other = resident(X, 4 * W.astype("i2"), W.astype("i2"))
    layer = ck.PreparedConv(w)
    with side_stream() as stream:
        ck.conv(x, other)
        with capturing(stream):
            layer(x)
        assert_same(layer(x).get(), 4 * Y)


def test_reading_strided_weights_keeps_a_stream_that_was_set_by_use():
    cols, weights = resident(ck.im2col(X, (2,)), in_form(np.array([1, 3], "f4"), "strided"))
    stream = cupy.cuda.Stream(non_blocking=True).use()
    try:
        y = ck.col2im(cols, X.shape, (2,), reduce="mean", weights=weights)
        assert cupy.cuda.get_current_stream() is stream
        assert_same(y.get(), X)
    finally:
        cupy.cuda.Stream.null.use()


@pytest.mark.parametrize("fill_type", ["f4", "i2"])
def test_a_fill_on_the_device_makes_no_pad_wait(fill_type):
    x, fill = resident(X, np.array(9, fill_type))
    pads = ((0, 1), (2, -1), (-3, 2))
    ck.pad(x, pads, constant_values=0 * fill)
    keep_busy()
    earlier_work = cupy.cuda.get_current_stream().record()
    y = ck.pad(x, pads, constant_values=fill)
    assert not earlier_work.done
    assert_same(y.get(), ck.reference.pad(X, pads, constant_values=9))


def test_a_fill_on_the_device_may_lie_in_out_or_go_unused():
    x, out = resident(X, np.full((2, 2, 42), 5, "f4"))
    ck.pad(x, 1, axes=-1, constant_values=out[0, 0, 0], out=out)
    assert_same(out.get(), ck.reference.pad(X, 1, axes=-1, constant_values=5))
    y = ck.pad(x, 1, "edge", axes=-1, constant_values=out[0, 0, 0])
    assert_same(y.get(), ck.reference.pad(X, 1, "edge", axes=-1))


def test_a_fill_on_the_device_that_may_not_fit_is_checked():
    x, fill = resident(X, np.array(1e300))
    with pytest.raises(ValueError, match="cannot be stored as float32"):
        ck.pad(x, 1, constant_values=fill)


def portable_crop(x):
    with ck.config(backend="portable"):
        return ck.pad(x, -1, axes=-1)


@needs_two_gpus
@pytest.mark.filterwarnings("error")  # CuPy only warns when it reads another GPU's memory
@pytest.mark.parametrize(
    "call",
    [
        lambda a: ck.conv(a(X), W, add=a(in_form(Y, "strided")), out=a(in_form(Y, "reversed"))),
        lambda a: ck.PreparedConv(a(in_form(W, "fortran")))(a(X)),
        lambda a: ck.pad(a(X), 1, constant_values=a(np.array(2, "f4"))),
        lambda a: ndimage.minimum_filter(a(X), 1, output="f8"),
        lambda a: ndimage.white_tophat(a(X), (1, 1, 3)),
        lambda a: portable_crop(a(X)),
    ],
    ids=["conv", "prepared", "fill", "cast", "difference", "portable"],
)
def test_a_call_runs_in_the_current_stream_of_its_arrays_gpu(call):
    def on_the_second(array):
        with cupy.cuda.Device(1):
            keep_busy()
            return upload(array)

    with side_stream(1):
        with cupy.cuda.Device(0):
            y = call(on_the_second)
            assert (y.device.id, cupy.cuda.Device().id) == (1, 0)
        assert_close(y.get(), call(np.array))


def everywhere(shape):
    return cupy.broadcast_to(upload(np.ones(1, "f4")), shape)


@pytest.mark.parametrize("pooled", [True, False], ids=["pool", "no-pool"])
@pytest.mark.parametrize(
    "call",
    [
        lambda: ck.pad(upload(X), HUGE_PAD),
        lambda: ck.conv_grad_weight(*[everywhere((2**20, 1, 2**20))] * 2, (1,)),
        lambda: ck.PreparedConv(everywhere((2**20, 2**20, 1))),
        lambda: ndimage.minimum_filter(everywhere((2**20, 2**20)), 1, output="f8"),
    ],
    ids=["result", "dense-copy", "snapshot", "ndimage"],
)
def test_lack_of_memory_is_a_memory_error(call, pooled):
    allocator = cupy.get_default_memory_pool().malloc if pooled else None
    with cupy.cuda.using_allocator(allocator):
        with pytest.raises(MemoryError):
            call()
        assert_same(ck.conv(upload(X), W).get(), Y)
