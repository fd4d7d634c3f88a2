"""JAX's tracers on the compiled kernels, and the programs that must stay portable."""

import os
import subprocess
import sys

import numpy as np
import pytest
from strategies import assert_same, normal
from training_cases import DIFFERENTIABLE, as_function, trainable_call

import convkit as ck

jax = pytest.importorskip("jax")
jnp = jax.numpy


def whole(like, seed):
    return jnp.array(np.random.default_rng(seed).integers(-2, 3, like.shape), like.dtype)


def derivatives(function, inputs):
    """Forward mode, reverse mode, one over the other, and a map over each operand."""
    directions = [whole(a, i) for i, a in enumerate(inputs)]

    def backward(*inputs):
        y, pull = jax.vjp(function, *inputs)
        return pull(y * whole(y, 9))

    def mapped(i):
        stacked = [*inputs[:i], jnp.stack([inputs[i], directions[i]], 1), *inputs[i + 1 :]]
        return jax.vmap(backward, [1 if j == i else None for j in range(len(inputs))])(*stacked)

    return (
        jax.jvp(function, inputs, directions),
        jax.jvp(backward, inputs, directions),
        [mapped(i) for i in range(len(inputs))],
    )


def assert_trees_close(got, want, note="", tolerance=1e-11):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        np.testing.assert_allclose(a, b, tolerance, tolerance, err_msg=str(note), strict=True)


@pytest.mark.parametrize("dtype", ["f8", pytest.param("c16", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_every_rule_agrees_with_torch_s_portable_gradients(name, dtype, portable_calls):
    torch = pytest.importorskip("torch")
    call, moved = trainable_call(name, np.random.default_rng(6), dtype)
    with jax.enable_x64():
        arrays = [jnp.array(a) for a in call.arrays]
        inputs, function = [arrays[i] for i in moved], as_function(call, moved, arrays)
        dy, directions = whole(call.want[0], 0), [whole(a, 1) for a in inputs]

        def both_modes(*inputs):
            return jax.jvp(function, inputs, tuple(directions)), jax.vjp(function, *inputs)[1](dy)

        got = jax.jit(both_modes)(*inputs)
    assert portable_calls == []
    tensors = [torch.tensor(a) for a in call.arrays]
    inputs, function = tuple(tensors[i] for i in moved), as_function(call, moved, tensors)
    forward = torch.func.jvp(function, inputs, tuple(torch.tensor(np.array(d)) for d in directions))
    reverse = torch.func.vjp(function, *inputs)[1](torch.tensor(np.array(dy)))
    want = [t.numpy() for t in forward], [t.conj().resolve_conj().numpy() for t in reverse]
    assert_trees_close(got, want, call)


@pytest.mark.slow
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_nested_transforms_agree_with_the_portable_code(name, portable_calls):
    call, moved = trainable_call(name, np.random.default_rng(7), "f8")
    with jax.enable_x64():
        arrays = [jnp.array(a) for a in call.arrays]
        inputs, function = [arrays[i] for i in moved], as_function(call, moved, arrays)
        got = jax.jit(lambda inputs: derivatives(function, inputs))(inputs)
        assert portable_calls == []
        with ck.config(backend="portable"):
            want = jax.jit(lambda inputs: derivatives(function, inputs))(inputs)
    assert portable_calls
    assert_trees_close(got, want, call)


def loss(conv):
    return lambda w, x: jnp.sin(conv(x, w)).sum()


def ours(x, w):
    return ck.conv(x, w, padding="same")


def theirs(x, w):
    return jax.lax.conv(x, w, (1,), "SAME")


def scanned(conv):
    layer = jax.checkpoint(lambda x, w: (jnp.tanh(conv(x, w)), None))
    return lambda w, x: jax.lax.scan(layer, x, jnp.stack([w, -w]))[0].sum()


TRANSFORMS = {
    "grad without jit": lambda conv: jax.grad(loss(conv), (0, 1)),
    "hessian": lambda conv: jax.jit(jax.hessian(loss(conv))),
    "a gradient for each image": lambda conv: jax.vmap(
        lambda w, x: jax.grad(loss(conv))(w, x[None]), (None, 0)
    ),
    "scan and checkpoint": lambda conv: jax.jit(jax.grad(scanned(conv))),
    "linear_transpose": lambda conv: lambda w, x: jax.linear_transpose(lambda x: conv(x, w), x)(x),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_match_lax(name, portable_calls):
    rng = np.random.default_rng(0)
    w, x = jnp.array(normal(rng, (2, 2, 3), "f4")), jnp.array(normal(rng, (3, 2, 5), "f4"))
    assert_trees_close(*(TRANSFORMS[name](conv)(w, x) for conv in (ours, theirs)), tolerance=2e-5)
    assert portable_calls == []


def test_a_function_without_an_adjoint_runs_on_the_kernels_until_it_is_differentiated(
    portable_calls,
):
    x = jnp.array([3.0, 4.0, 0.0, 2.0])
    assert jax.jit(jax.vmap(lambda x: ck.lp_pool(x, 2)))(x[None]).tolist() == [[5, 2]]
    assert portable_calls == []
    np.testing.assert_allclose(jax.grad(lambda x: ck.lp_pool(x, 2).sum())(x), [0.6, 0.8, 0, 1])
    spread = jax.linear_transpose(lambda k: ck.correlate_separable(x, [k]), x[:2])
    assert spread(x[:3])[0].tolist() == [25, 12]


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["bare", "jit"])
def test_bfloat16_gradients_sum_in_float32(wrap, portable_calls):
    def total(x, w, bias):
        return ck.max_pool(ck.conv(x, w, bias), (1,)).astype("f4").sum()

    inputs = [jnp.ones(shape, jnp.bfloat16) for shape in ((1, 1001), (1, 1, 2), (1,))]
    dx, dw, bias = wrap(jax.grad(total, (0, 1, 2)))(*inputs)
    assert {dx.dtype, dw.dtype, bias.dtype} == {jnp.dtype(jnp.bfloat16)}
    assert (dx[0, :2].tolist(), dw.tolist(), bias.tolist()) == ([1, 2], [[[1000, 1000]]], [1000])
    assert portable_calls == []


@pytest.mark.cpu_backend
def test_subnormals_survive_though_xla_s_threads_flush_them():
    x = np.full(200_000, 1e-40, "f4")
    assert_same(np.asarray(jax.jit(lambda x: ck.correlate(x, [1, 1]))(x)), x[1:] * 2)


@pytest.mark.cpu_backend
def test_the_thread_count_is_that_of_the_trace(monkeypatch):
    from convkit._backends.cpu import functions as cpu
    from convkit._config import chosen_threads

    seen, pad = [], cpu.pad
    jax.jit(lambda x: ck.pad(x, 0))(jnp.ones(1)).block_until_ready()
    monkeypatch.setattr(
        cpu, "pad", lambda *a, **k: seen.append(chosen_threads.get()) or pad(*a, **k)
    )
    with ck.config(threads=3):
        compiled = (
            jax.jit(jax.grad(lambda x: jnp.sin(ck.pad(x, 1)).sum())).lower(np.ones(2)).compile()
        )
    compiled(np.ones(2)).block_until_ready()
    assert seen == [3, 3]


@pytest.mark.cpu_backend
def test_a_kernel_s_error_reaches_the_caller(monkeypatch):
    from convkit._backends.cpu import functions as cpu

    def fail(*_, **__):
        raise MemoryError("no room")

    monkeypatch.setattr(cpu, "im2col", fail)
    with pytest.raises(jax.errors.JaxRuntimeError, match="MemoryError: no room"):
        jax.jit(lambda x: ck.im2col(x, 2))(jnp.ones(3)).block_until_ready()


@pytest.mark.cpu_backend
@pytest.mark.parametrize("error", [KeyboardInterrupt(), TimeoutError("alarm")])
def test_what_a_signal_s_handler_raises_in_a_kernel_reaches_the_caller_as_it_is(error, monkeypatch):
    from convkit._backends.cpu import functions as cpu

    def interrupted(*_, **__):
        monkeypatch.undo()
        raise error

    twice, x = jax.jit(lambda x: ck.pad(ck.pad(x, 1), 1)), jnp.ones(1)
    twice(x).block_until_ready()
    monkeypatch.setattr(cpu, "pad", interrupted)
    with pytest.raises(type(error)) as caught:
        for _ in range(100):
            twice(x).block_until_ready()
    assert caught.value is error
    assert twice(x).tolist() == [0, 0, 1, 0, 0]


def test_jet_checkify_and_the_transfer_guard():
    from jax.experimental import checkify, jet

    x = jnp.array([1.0, 2.0, 4.0])
    series = [(x + 1, x * x)] * 2
    got = jet.jet(jax.jit(ck.correlate), (x, x), series)
    assert_trees_close(got, jet.jet(lambda a, b: (a * b).sum(keepdims=True), (x, x), series))
    checked = checkify.checkify(lambda x: ck.correlate(2 * x, [1, -1]), checkify.nan_checks)
    assert checked(x)[0].get() is None
    assert "nan generated" in checked(x * jnp.inf)[0].get()
    with jax.transfer_guard("disallow"):
        (dx,) = jax.vjp(lambda x: ck.pad(x, (1, -1)), x)[1](x)
    assert dx.tolist() == [2, 4, 0]


def test_exported_programs_hold_no_call_of_ours():
    w, x = jnp.ones((2, 2, 3)), jnp.arange(30.0).reshape(3, 2, 5) / 30
    step = jax.jit(jax.grad(loss(ours)))
    assert "convkit_call" in step.lower(w, x).as_text()
    exported = jax.export.export(step)(w, x)
    assert "convkit_call" not in exported.mlir_module()
    assert_trees_close(exported.call(w, x), step(w, x), tolerance=1e-5)
    any_batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 2, 5"), x.dtype)
    exported = jax.export.export(jax.jit(jax.vmap(ours, (0, None))))(any_batch, w)
    assert_trees_close(exported.call(x, w), theirs(x, w), tolerance=1e-5)


def run(script, folder, devices=1):
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [sys.executable, "-c", PRELUDE + script]
    subprocess.run(command, env=environment, cwd=folder, check=True, timeout=120)


PRELUDE = """
import pickle
import jax, jax.numpy as jnp, numpy as np
from jax.experimental import serialize_executable
import convkit as ck

w, x = jnp.arange(12.0).reshape(2, 2, 3) / 9, jnp.arange(40.0).reshape(4, 2, 5) / 40
ours = lambda w, x: jnp.sin(ck.conv(x, w, padding="same")).sum()
want = jax.grad(lambda w, x: jnp.sin(jax.lax.conv(x, w, (1,), "SAME")).sum())(w, x)
check = lambda got: np.testing.assert_allclose(got, want, atol=1e-5)
"""
SHARDED = """
P, kinds = jax.P, jax.sharding.AxisType
mesh = jax.make_mesh((2,), ("batch",), (kinds.Auto,))
split = jax.device_put(x, jax.NamedSharding(mesh, P("batch")))
check(jax.jit(jax.grad(ours))(w, split))
check(jax.grad(ours)(w, split))
y = jax.jit(ck.conv)(split, w)
assert y.sharding.is_equivalent_to(split.sharding, 3)

jitted = jax.jit(ours)
jitted(w, x[:2])
for inner in (ours, jitted):
    total = lambda w, x: jax.lax.psum(inner(w, x), "batch")
    mapped = jax.shard_map(total, mesh=mesh, in_specs=(P(), P("batch")), out_specs=P())
    check(jax.grad(mapped)(w, split))
    check(jax.jit(jax.grad(mapped))(w, split))
check(jax.pmap(jax.grad(ours), in_axes=(None, 0))(w, x.reshape(2, 2, 2, 5)).sum(0))

explicit = jax.make_mesh((2,), ("batch",), (kinds.Explicit,))
split = jax.device_put(x, jax.NamedSharding(explicit, P("batch")))
y = jax.jit(lambda x: ck.pad(x, 1, axes=2))(split)
assert jax.typeof(y).sharding.spec[0] == "batch"
second = jax.device_put(x, jax.devices()[1])
assert jax.grad(ours, 1)(w, second).device == jax.jit(ck.conv)(second, w).device == second.device
"""
STORE = """
compiled = jax.jit(jax.grad(ours)).lower(w, x).compile()
assert "convkit_call" in compiled.as_text()
with open("step", "wb") as file:
    pickle.dump(serialize_executable.serialize(compiled), file)

# Python must also be able to end while XLA still has our calls to make.
big = jnp.ones((8, 32, 2000))
step = jax.jit(lambda x: jax.lax.fori_loop(0, 20, lambda _, x: ours_again(x), x))
ours_again = lambda x: ck.conv(x, big[:1, :, :3].repeat(32, 0) / 96, padding=1)
for _ in range(5):
    step(big)
"""
LOAD = """
with open("step", "rb") as file:
    check(serialize_executable.deserialize_and_load(*pickle.load(file))(w, x))
"""
LACKING = """
del jax.ffi.ffi_lowering
step = jax.jit(jax.grad(ours))
check(step(w, x))
assert "convkit_call" not in step.lower(w, x).as_text()
"""


@pytest.mark.slow
def test_shard_map_and_sharded_arrays(tmp_path):
    run(SHARDED, tmp_path, devices=2)


@pytest.mark.slow
def test_a_serialised_executable_runs_in_another_process(tmp_path):
    run(STORE, tmp_path)
    run(LOAD, tmp_path)


@pytest.mark.slow
def test_a_jax_that_lacks_a_part_gets_the_portable_backend(tmp_path):
    run(LACKING, tmp_path)
