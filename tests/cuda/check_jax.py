"""JAX's arrays on a GPU: their values, types, traces and memory."""

import gc
import os

import cupy
import numpy as np
import pytest
import streams
from check_route import W, X, Y
from device_cases import recorded_launches
from library_calls import BIAS, CALLS, TAPS, assert_agrees
from strategies import assert_same

import convkit as ck
from convkit import ndimage

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or it takes most of the card
jax = pytest.importorskip("jax")
jnp = jax.numpy
upload, download = jnp.asarray, np.asarray


@pytest.fixture(autouse=True)
def on_a_gpu(monkeypatch):
    if streams.ON_MOCK:
        import mock_jax

        mock_jax.install(monkeypatch)
    elif jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")


@pytest.mark.parametrize("name", CALLS)
def test_every_function_runs_in_a_busy_side_stream(name):
    def held_up(values):
        streams.keep_busy()
        return upload(values)

    assert ck.backend_of(upload(X)) == "cuda"
    CALLS[name](lambda values: upload(np.ones_like(values)))
    with streams.side_stream():
        assert_agrees(name, held_up, download)


def test_the_per_thread_default_stream():
    with cupy.cuda.Stream.ptds:
        assert_same(download(ck.conv(upload(X), upload(W))), Y)


def test_results_have_jaxs_width():
    _, indices = ck.max_pool(upload(X), (2,), return_indices=True)
    want = ck.reference.max_pool(X, (2,), return_indices=True)[1]
    assert_same(download(indices), want.astype("i4"))


def test_a_result_lies_in_jaxs_memory():
    # JAX would free a block of CuPy's while its own reads were still queued.
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        y = ck.pad(upload(X), 1)
    jax.block_until_ready(y + 1)  # JAX lets go of what it has borrowed at its next call
    gc.collect()
    assert pool.total_bytes() > 0
    assert pool.used_bytes() == 0
    assert_same(download(y), np.pad(X, 1))


def test_bfloat16_reaches_the_kernels():
    x, w, bias, add = (upload(values, jnp.bfloat16) for values in (X, W, BIAS, Y))
    want = (Y + BIAS[:, None] + download(add).astype("f4")).astype(jnp.bfloat16)
    with recorded_launches() as names:
        results = ck.conv(x, w, bias, add=add), ck.PreparedConv(w, bias)(x, add=add)
    assert names
    for y in results:
        assert y.dtype == jnp.bfloat16
        assert_same(download(y).astype("f4"), want.astype("f4"))
    assert_same(download(ck.conv(x, upload(W))), Y)
    with pytest.raises(TypeError, match="add has dtype float32, but the result has bfloat16"):
        ck.conv(x, w, add=upload(Y))


def test_concrete_arrays_within_jit():
    x, footprint = upload(X), upload(TAPS[None, None] != 2)
    assert_same(download(jax.jit(lambda scale: scale * ck.pad(x, 1))(1.0)), np.pad(X, 1))
    eroded = jax.jit(lambda x: ndimage.minimum_filter(x, footprint=footprint))(x)
    assert_same(download(eroded), ndimage.minimum_filter(X, footprint=download(footprint)))
    with ck.config(backend="cuda"), pytest.raises(TypeError, match="within a trace"):
        jax.jit(lambda: ck.pad(x, 1))()


def test_a_layer_that_was_made_within_jit_outlasts_the_trace_and_its_weights():
    x, w, layers = upload(X), upload(W), []

    def first_use(x):
        layers.append(ck.PreparedConv(w))
        return layers[0](x)

    assert_same(download(jax.jit(first_use)(x)), Y)
    w.delete()
    assert_same(download(layers[0](x)), Y)


@pytest.mark.needs_card  # on the mock, JAX has one device
@streams.needs_two_gpus
def test_a_gpu_that_is_not_current():
    second = jax.devices()[1]
    y = ck.conv(jax.device_put(X, second), upload(W))
    assert (y.device, cupy.cuda.Device().id) == (second, 0)
    assert_same(download(y), Y)


@pytest.mark.parametrize("pooled", [True, False], ids=["pool", "no-pool"])
def test_lack_of_memory_is_a_memory_error(pooled):
    allocator = cupy.get_default_memory_pool().malloc if pooled else None
    with cupy.cuda.using_allocator(allocator):
        with pytest.raises(MemoryError):
            ck.pad(upload(X), streams.HUGE_PAD)
        assert_same(download(ck.pad(upload(X), 1)), np.pad(X, 1))


def test_lack_of_jaxs_own_memory_is_a_memory_error(monkeypatch):
    def exhausted(*_, **__):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    x = upload(X)
    monkeypatch.setattr(jnp, "array", exhausted)
    with pytest.raises(MemoryError, match="Out of memory"):
        ck.pad(x, 1)
