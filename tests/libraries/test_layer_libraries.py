"""`activation` and `add` on every library, and their derivatives in torch and JAX."""

import numpy as np
import pytest
from api_calls import assert_close
from layer_cases import ACTIVATIONS, LAYERS, SPECIAL, assert_smooth_is_accurate, layer_call
from strategies import LAYOUTS, assert_same, in_form

import convkit as ck
from convkit._backends.cpu import functions as cpu

both_layers = pytest.mark.parametrize("name", LAYERS)
ONE = [[[1]]]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.fixture
def fused(monkeypatch):
    """Whether the CPU's `conv` has been handed an activation and an `add` together."""
    seen, conv = [], cpu.conv

    def spy(spec, x, w, bias, add, *rest, **out):
        seen.append(spec.activation is not None and add is not None)
        return conv(spec, x, w, bias, add, *rest, **out)

    monkeypatch.setattr(cpu, "conv", spy)
    return seen


def as_function(name, activation, options, module=ck):
    function = getattr(module, name)
    return lambda x, w, bias, add: function(x, w, bias, add=add, activation=activation, **options)


@pytest.mark.parametrize(
    ("name", "dtype", "activation", "layout"),
    [
        ("conv", "f4", "gelu", LAYOUTS[1]),
        ("conv_transpose", "f8", "silu", LAYOUTS[0]),
        ("conv_transpose", "i2", (-1, 2), LAYOUTS[1]),
        ("conv", "c8", None, LAYOUTS[0]),
    ],
)
def test_every_library(xp, rng, name, dtype, activation, layout):
    arrays, options = layer_call(name, rng, dtype, layout)
    want = as_function(name, activation, options, ck.reference)(*arrays)
    assert_close(xp.to_numpy(as_function(name, activation, options)(*map(xp, arrays))), want)
    x, w, bias, add = arrays
    layer = getattr(ck, LAYERS[name])(w, bias, activation=activation, **options)
    assert_close(xp.to_numpy(layer(xp(x), add=xp(add))), want)


@pytest.mark.parametrize(("name", "dtype"), [("gelu", "f4"), ("gelu", "f8"), ("silu", "f4")])
def test_accuracy(xp, name, dtype):
    assert_smooth_is_accurate(
        lambda x: xp.to_numpy(ck.conv(xp(x), ONE, activation=name)), name, dtype
    )


def test_clips(xp):
    got = ck.conv(xp([SPECIAL], "f4"), ONE, activation=(-1, 1e300))
    assert_same(xp.to_numpy(got), np.float32([[np.nan, np.inf, -1]]))
    x, big = xp([[1, 2**64 - 1]], "u8"), 2**63 + 1
    assert_same(xp.to_numpy(ck.conv(x, ONE, activation=(2, big))), np.uint64([[2, big]]))
    got = ck.conv(xp([[-300, 300]], "i2"), ONE, dtype="uint8", activation=(0, 255))
    assert_same(xp.to_numpy(got), np.uint8([[0, 255]]))


def test_a_bad_add(xp):
    x = xp([[1, 2]], "f4")
    with pytest.raises(ValueError, match="add has shape"):
        ck.conv(x, ONE, add=xp([1, 2], "f4"))
    with pytest.raises(TypeError, match="add has dtype float64, but the result has float32"):
        ck.conv(x, ONE, add=xp([[1, 2]], "f8"))
    if not isinstance(x, np.ndarray):
        for image, add in (x, np.float32([[1, 2]])), (np.float32([[1, 2]]), x):
            with pytest.raises(TypeError, match="but add is"):
                ck.conv(image, ONE, add=add)


@both_layers
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_dask_add_may_have_any_chunks(rng, name, layout):
    da = pytest.importorskip("dask.array")
    (x, w, bias, add), options = layer_call(name, rng, "f4", layout)
    want = as_function(name, "relu", options, ck.reference)(x, w, bias, add)
    function, lazy = as_function(name, "relu", options), da.from_array(x, chunks=(1, 2, 2, 2))
    for chunks, form in (-1, "swapped"), ((2, 3, 3, 3), "unaligned"):
        got = function(lazy, w, bias, da.from_array(in_form(add, form), chunks=chunks))
        assert got.chunks == function(lazy, w, bias, None).chunks
        assert_same(got.compute(scheduler="sync"), want)
    assert function(lazy[:0], w, bias, da.from_array(add)[:0]).compute().shape == want[:0].shape


def torchs_own(torch, name, activation, options):
    functional = torch.nn.functional
    convolve = functional.conv2d if name == "conv" else functional.conv_transpose2d
    options = {key: value for key, value in options.items() if key != "layout"}

    def layer(x, w, bias, add):
        v = convolve(x, w, bias, **options) + add
        if isinstance(activation, tuple):
            return functional.hardtanh(v, activation[0] or -np.inf, activation[1])
        return getattr(functional, activation)(v) if activation else v

    return layer


def tensors(torch, arrays):
    return tuple(torch.from_numpy(array).requires_grad_() for array in arrays)


def derivatives(torch, function, inputs):
    """The result, and two orders of gradients."""
    y = function(*inputs)
    first = torch.autograd.grad((y + 1).square().sum(), inputs, create_graph=True)
    return y, first, torch.autograd.grad(sum(g.square().sum() for g in first), inputs)


@both_layers
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_torch_derivatives_are_torchs_also_at_the_kinks(
    torch, rng, portable_calls, name, activation
):
    arrays, options = layer_call(name, rng, "f8")
    ours = as_function(name, activation, options)
    theirs, inputs = torchs_own(torch, name, activation, options), tensors(torch, arrays)
    torch.testing.assert_close(*(derivatives(torch, f, inputs) for f in (ours, theirs)))
    only_add = [*(a.detach() for a in inputs[:3]), inputs[3]]
    slopes = (torch.autograd.grad(f(*only_add).sum(), inputs[3]) for f in (ours, theirs))
    torch.testing.assert_close(*slopes)
    assert not portable_calls


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("name", "activation"), [("conv", "gelu"), ("conv_transpose", (-1, 2))])
def test_torch_forward_mode(torch, rng, name, activation):
    arrays, options = layer_call(name, rng, "f8")
    inputs = tuple(map(torch.from_numpy, arrays))
    both = as_function(name, activation, options), torchs_own(torch, name, activation, options)
    torch.testing.assert_close(*(torch.func.jvp(f, inputs, inputs) for f in both))


@pytest.mark.cpu_backend
def test_untracked_tensors_are_fused_also_into_out(torch, fused):
    x, total = torch.tensor([[1.0, -5]]), torch.ones(1, 2)
    assert ck.conv(x, ONE, add=total, out=total, activation="relu") is total
    assert (total.tolist(), fused) == ([[2, 0]], [True])


@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize(("dtype", "big"), [("bfloat16", 256), ("float16", 2048)])
def test_torch_rounds_once(torch, dtype, big, tracked):
    x = torch.tensor([[big, 1]], dtype=getattr(torch, dtype), requires_grad=tracked)
    y = ck.conv(x, [[[1, 1]]], add=-x[:, :1], activation="relu")
    assert (y.dtype, y.item()) == (x.dtype, 1)
    if tracked:
        assert torch.autograd.grad(y, x)[0].tolist() == [[0, 1]]
    for image, add in (x, y.float()), (x.float(), y):
        with pytest.raises(TypeError, match="add has dtype"):
            ck.conv(image, [[[1, 1]]], add=add)
    assert ck.conv(x.float(), [[[1, 1]]], add=-x[:, :1], dtype=x.dtype).item() == 1


@pytest.mark.cpu_backend
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torch_compile_and_export(torch, rng, fused):
    torch.compiler.reset()
    inputs = tensors(torch, [rng.normal(size=n) for n in ((2, 5), (2, 2, 1), 2, (2, 5))])
    layer = as_function("conv", (-1, 2), {})
    up = ck.PreparedConvTranspose(inputs[1].detach(), activation="gelu")

    class Model(torch.nn.Module):
        def forward(self, x, w, bias, add):
            return up(layer(x, w, bias, add), add=x)

    model = Model()
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    got, want = compiled(*inputs), model(*inputs)
    torch.testing.assert_close(*([y, torch.autograd.grad(y.sum(), inputs)] for y in (got, want)))
    assert not any(fused)
    with torch.no_grad():
        torch.testing.assert_close(compiled(*inputs), want)
    assert any(fused)
    program = torch.export.export(model, inputs)
    assert "convkit" not in str([node.target for node in program.graph.nodes])
    torch.testing.assert_close(program.module()(*inputs), want)


@pytest.mark.parametrize(("name", "activation"), [("conv", "relu"), ("conv_transpose", "gelu")])
def test_jax_transforms(jax, torch, rng, portable_calls, name, activation):
    arrays, options = layer_call(name, rng, "f4")
    ours, inputs = as_function(name, activation, options), tensors(torch, arrays)
    y = torchs_own(torch, name, activation, options)(*inputs)
    slopes = torch.autograd.grad(y.sum(), inputs)

    @jax.jit
    def transformed(*a):
        return (
            jax.vmap(ours, (0, None, None, 0))(*a),
            jax.jvp(ours, a, a)[1].sum(),
            *jax.grad(lambda *b: ours(*b).sum(), range(4))(*a),
        )

    along = sum((slope * a).sum() for slope, a in zip(slopes, inputs))
    for got, want in zip(transformed(*arrays), (y, along, *slopes), strict=True):
        assert_close(np.asarray(got), want.detach().numpy())
    assert not portable_calls


@pytest.mark.cpu_backend
@pytest.mark.parametrize("traced", [False, True])
def test_jax_types(jax, fused, traced):
    def layer(x):
        return ck.conv(x, [[[1, 1]]], add=-x[:, :1], activation=(0, 2**40))

    for dtype in "bfloat16", "int32":  # Without x64, int32 stands for the result's int64.
        y = (jax.jit(layer) if traced else layer)(jax.numpy.array([[256, 1]], dtype))
        assert (y.dtype, y.item()) == (dtype, 1)
    assert traced or fused == [True, True]
