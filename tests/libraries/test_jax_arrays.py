"""JAX: buffers without copies, default widths, and transforms."""

import os
import subprocess
import sys

import numpy as np
import pytest
from library_cases import FUNCTIONS, as_tuple, assert_close, random_call
from strategies import assert_same, normal

import convkit as ck
from convkit._backends.cpu import functions as cpu

jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.mark.cpu_backend
@pytest.mark.parametrize("public", [False, True])
def test_neither_the_input_nor_a_large_result_is_copied(monkeypatch, public):
    from convkit._dispatch import jax_host

    seen, pad = [], cpu.pad

    def spy(spec, x):
        seen.extend([x, pad(spec, x)])
        return seen[-1]

    assert isinstance(jax_host.fastest(), jax_host.Direct)
    if public:
        monkeypatch.setattr(jax_host, "fastest", jax_host.Public)
    monkeypatch.setattr(cpu, "pad", spy)
    for x in (jnp.ones((200, 200)), jax.device_put(jnp.ones((200, 200)), jax.devices()[0])):
        y = ck.pad(x, 1)
        assert [a.ctypes.data for a in seen[-2:]] == [a.unsafe_buffer_pointer() for a in (x, y)]
        assert (y.device, y.committed) == (x.device, x.committed)
        assert jnp.sum(y) == 40_000


@pytest.mark.parametrize("backend", [None, "portable"])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["concrete", "jit"])
def test_without_x64_results_have_jax_s_default_widths(wrap, backend):
    @ck.config(backend=backend)
    def results(x):
        return (
            ck.correlate(x, [1, 10]),
            ck.correlate(x.astype("u1"), [1, 10]),
            ck.correlate(x.astype("f4"), np.array([1.0, 10.0])),
            ck.avg_pool(x, 2),
            *ck.max_pool(x, 2, padding=(2, 0), return_indices=True),
        )

    want = [([21], "i4"), ([21], "u4"), ([21], "f4"), ([1.5], "f4")]
    want += [([-(2**31), 2], "i4"), ([-1, 1], "i4")]
    for got, (values, dtype) in zip(wrap(results)(jnp.array([1, 2])), want, strict=True):
        assert_same(np.asarray(got), np.array(values, dtype))


def test_conv_gradients_match_lax_under_jit():
    rng = np.random.default_rng(0)
    x, w = normal(rng, (2, 4, 7, 8), "f4"), normal(rng, (6, 2, 3, 2), "f4")

    def ours(x, w):
        return ck.conv(x, w, stride=2, padding="same", dilation=(2, 1), groups=2)

    def theirs(x, w):
        return jax.lax.conv_general_dilated(x, w, (2, 2), "SAME", None, (2, 1), None, 2)

    def derivatives(f):
        reverse = jax.grad(lambda x, w: jnp.sin(f(x, w)).sum(), (0, 1))
        return jax.jit(lambda *p: (*reverse(*p), *jax.jvp(f, p, p)))(x, w)

    for got, want in zip(derivatives(ours), derivatives(theirs), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


def test_a_tie_sends_the_whole_gradient_to_the_first_cell():
    for pool in (ck.max_pool, ck.min_pool):
        gradient = jax.grad(lambda x, pool=pool: pool(x, (2, 2)).sum())(jnp.ones((2, 2)))
        assert gradient.tolist() == [[1, 0], [0, 0]]
    assert jax.grad(lambda x: ck.lp_pool(x, 2).sum())(jnp.zeros(2)).tolist() == [0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_under_jit_vmap_and_both_modes(name):
    rng = np.random.default_rng(2)
    call = random_call(name, rng, "f8")
    while not call.want[0].size or not np.isfinite(call.want[0]).all():
        call = random_call(name, rng, "f8")
    with jax.enable_x64():
        x, *rest = map(jnp.array, call.arrays)

        def function(x):
            return as_tuple(call.on(x, *rest))[0]

        y = jax.jit(jax.vmap(function))(jnp.stack([x, x]))
        assert_close(np.asarray(y), np.stack([call.want[0]] * 2), call)
        x, dx, dy = (jnp.array(normal(rng, a.shape)) for a in (x, x, call.want[0]))
        forward, (reverse,) = jax.jvp(function, (x,), (dx,))[1], jax.vjp(function, x)[1](dy)
        np.testing.assert_allclose(jnp.vdot(forward, dy), jnp.vdot(dx, reverse), atol=1e-9)
        step = (function(x + 1e-7 * dx) - function(x - 1e-7 * dx)) / 2e-7
        np.testing.assert_allclose(forward, step, atol=1e-5)


def test_portable_traces_stay_short_ask_for_full_precision_and_allocate_nothing():
    def trace(function, *shapes):
        with ck.config(backend="portable"):
            return str(jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(s, "f4") for s in shapes)))

    assert trace(ck.correlate, (2000,), (1001,)).count("\n") < 200
    assert trace(lambda x: ck.max_pool(x, 100), (1, 1, 200, 200)).count("\n") < 300
    assert "HIGHEST" in trace(ck.conv, (10**6, 8, 1000, 1000), (8, 8, 3, 3))


def test_bfloat16():
    x = jnp.ones(1000, jnp.bfloat16)
    y = ck.correlate(x, x)
    assert (y.dtype, y.item(), ck.backend_of(x)) == (jnp.bfloat16, 1000, "cpu")
    assert ck.pad(x, 1).dtype == ck.correlate(x, np.asarray(x)).dtype == jnp.bfloat16
    assert ck.correlate(jnp.ones(3), [1], dtype=jnp.bfloat16).dtype == jnp.bfloat16


def test_prepared_conv_outlives_its_weights_and_works_under_jit():
    w = jnp.array([[[1.0, 10.0]]])
    prepared = ck.PreparedConv(w)
    w.delete()
    x = jnp.array([[1.0, 2.0]])
    assert prepared(x).tolist() == jax.jit(prepared)(x).tolist() == [[21]]


def test_refusals_name_what_is_wrong():
    torch = pytest.importorskip("torch")
    x = jnp.ones(3)
    for text, call in [
        ("immutable", lambda: ck.pad(x, 0, out=x)),
        ("immutable", lambda: jax.jit(lambda a: ck.pad(a, 0, out=a))(x)),
        ("JAX array, but kernel is a torch", lambda: ck.correlate(x, torch.ones(2))),
        ("not be tracked", lambda: jax.jit(ck.PreparedConv)(x[None, None])),
        ("must be a constant", lambda: jax.jit(lambda v: ck.pad(x, 1, constant_values=v))(1)),
        ("key", lambda: ck.pad(jax.random.split(jax.random.key(0)), 1)),
    ]:
        with pytest.raises(TypeError, match=text):
            call()
    with ck.config(backend="cuda"), pytest.raises(TypeError, match="tracer"):
        jax.jit(lambda a: ck.pad(a, 1))(x)


def test_a_deleted_array_raises():
    x = jnp.ones(3)
    x.delete()
    with pytest.raises(RuntimeError, match="deleted"):
        ck.pad(x, 1)


def test_a_result_may_be_donated_and_is_a_constant_under_jit():
    x = jax.device_put(np.ones(10_000, "f4"))
    double = jax.jit(lambda a: 2 * a + ck.pad(x, 1), donate_argnums=0)
    assert_same(np.asarray(double(ck.pad(x, 1))), np.pad(np.full(10_000, 3, "f4"), 1))


TWO_DEVICES = """
import jax, jax.numpy as jnp, numpy as np, pytest
import convkit as ck

first, second = jax.devices()
x, w = jax.device_put(jnp.arange(4.0), second), jnp.array([1.0, 10.0])
for backend in ("cpu", "portable"):
    with ck.config(backend=backend):
        y = ck.correlate(x, w)
        assert (y.device, y.tolist()) == (second, [10, 21, 32])
        with pytest.raises(TypeError, match="x is on device .*1, but kernel is on .*0"):
            ck.correlate(x, jax.device_put(w, first))
mesh = jax.sharding.Mesh(np.array([first, second]), ("batch",))
x = jax.device_put(jnp.arange(6.0).reshape(2, 3), jax.NamedSharding(mesh, jax.P("batch")))
y = ck.correlate(x, w)
assert ck.backend_of(x) == "portable"
assert (y.devices(), y.tolist()) == ({first, second}, [[10, 21], [43, 54]])
"""


@pytest.mark.slow
def test_two_devices_and_a_sharded_array(tmp_path):
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", TWO_DEVICES], env=environment, cwd=tmp_path, check=True)
