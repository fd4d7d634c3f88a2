"""`torch.compile`, the operator that its graphs hold, and `torch.export`, whose programs do not."""

import numpy as np
import pytest
from library_cases import FUNCTIONS, as_tuple, assert_close, random_call
from training_cases import DIFFERENTIABLE, as_function, in_every_mode, trainable_call

import convkit as ck
from convkit import ndimage

torch = pytest.importorskip("torch")
F, forward_ad = torch.nn.functional, torch.autograd.forward_ad
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning")]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def randn(*shape, seed=0):
    generator = torch.Generator().manual_seed(seed + sum(shape))
    return torch.randn(shape, dtype=torch.float64, generator=generator).requires_grad_()


class Recorder:
    """A backend that runs the forward and backward graphs as they are, and keeps them."""

    def __init__(self):
        from functorch.compile import make_boxed_func
        from torch._dynamo.backends.common import aot_autograd

        def keep(graph, _):
            self.graphs.append(graph)
            return make_boxed_func(graph)

        self.graphs, self.backend = [], aot_autograd(fw_compiler=keep)

    def compile(self, function, **options):
        return torch.compile(function, backend=self.backend, fullgraph=True, **options)

    def calls(self):
        """How often each graph holds our operator."""
        return [sum("convkit" in str(n.target) for n in g.graph.nodes) for g in self.graphs]


def with_gradients(function, *inputs):
    y = function(*inputs)
    return [y, *torch.autograd.grad(y, inputs, y.detach().cos(), materialize_grads=True)]


def public_call(call):
    """The call as a user would write it, which Dynamo can read."""
    function, args, options = getattr(ck, call.name), call.args, call.options
    if call.name == "correlate_separable":
        return lambda x, *kernels: function(x, kernels, **options)
    return lambda *arrays: function(*arrays, *args, **options)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_forward_and_backward_run_on_the_kernels_with_symbolic_sizes(name, portable_calls):
    call, moved = trainable_call(name, np.random.default_rng(5), "f8")
    tensors = [torch.tensor(a) for a in call.arrays]
    inputs = [tensors[i].requires_grad_() for i in moved]
    recorder = Recorder()
    compiled = recorder.compile(public_call(call), dynamic=True)
    got = with_gradients(lambda *_: as_tuple(compiled(*tensors))[0], *inputs)
    want = with_gradients(as_function(call, moved, tensors), *inputs)
    torch.testing.assert_close(got, want, rtol=0, atol=1e-12)
    assert portable_calls == []
    assert len(recorder.calls()) == 2
    assert all(recorder.calls())


@pytest.mark.parametrize("name", sorted(set(FUNCTIONS) - set(DIFFERENTIABLE)))
def test_the_other_functions_compile_too(name):
    call = random_call(name, np.random.default_rng(1), "f8")
    # A mapped geometry or a footprint breaks the graph.
    breaks = name.startswith("mapped") or any(isinstance(a, np.ndarray) for a in call.args)
    function = call.on if breaks else public_call(call)
    compiled = torch.compile(function, backend="aot_eager", fullgraph=not breaks, dynamic=True)
    for tracked in (False, True):
        tensors = [torch.tensor(a, requires_grad=tracked and a.dtype == "f8") for a in call.arrays]
        got, want = as_tuple(compiled(*tensors))[0], as_tuple(call.on(*tensors))[0]
        assert got.requires_grad == want.requires_grad
        assert_close(got.detach().numpy(), want.detach().numpy(), call)


def network(x, w, bias):
    y = ck.conv(x, w, bias, stride=2, padding="same", padding_mode="reflect").relu_()
    y = ck.conv_transpose(
        ck.max_pool(y, 3, stride=2, padding=1, ceil_mode=True), w, stride=2, padding=1
    )
    y = ck.pad(y, ((0, 0), (0, 0), (1, x.shape[2] - y.shape[2] + 1), (2, 0)), "wrap")
    y = ck.col2im(ck.im2col(ck.convolve(y, [[1.0, -2.0]]), 2), (*y.shape[:3], y.shape[3] - 1), 2)
    return ck.avg_pool(y, y.shape[2:])


def test_one_graph_serves_every_size(portable_calls):
    recorder, w, bias = Recorder(), randn(4, 2, 3, 3), randn(4)
    compiled = recorder.compile(network, dynamic=True)
    for sizes in [(5, 2, 17, 19), *np.random.default_rng(0).integers(12, 30, (12, 4)).tolist()]:
        x = randn(sizes[0], 2, *sizes[2:])
        torch.testing.assert_close(*(with_gradients(f, x, w, bias) for f in (compiled, network)))
    assert len(recorder.graphs) == 2
    assert portable_calls == []


def test_inductor_trains_in_bfloat16_and_channels_last():
    x, w = (t.detach().bfloat16() for t in (randn(2, 4, 9, 9), randn(4, 4, 3, 3)))
    inputs = [t.to(memory_format=torch.channels_last).requires_grad_() for t in (x, w)]

    def function(x, w):
        return ck.max_pool(ck.conv(x, w, padding=1), 2, return_indices=True)[0]

    compiled = torch.compile(function, fullgraph=True)
    got, want = with_gradients(compiled, *inputs), with_gradients(function, *inputs)
    torch.testing.assert_close(got, want, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [*(case for case in in_every_mode(4) if "conv-" in case.id or "reflect" in case.id)],
)
def test_opcheck(function, shapes, monkeypatch):
    from convkit._dispatch import torch_operator

    seen, operator = [], torch.ops.convkit.call.default
    inputs = [randn(*shape, seed=i) for i, shape in enumerate(shapes)]
    with monkeypatch.context() as patch:
        patch.setattr(torch_operator, "_operator", lambda *a: seen.append(a) or operator(*a))
        Recorder().compile(function)(*inputs)
    text, sizes, *traced = seen[0]
    given = [randn(*a.shape) if isinstance(a, torch.Tensor) else a for a in traced]
    arguments = (text, sizes, *given)
    assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


def test_every_form_of_call_compiles():
    prepared, listed = ck.PreparedConv(torch.ones(1, 1, 2)), ck.PreparedConv([[[0.5, 2]]])
    kernel = np.array([1, 2], "f4")

    def function(x, out, fill):
        ck.pad(x.detach(), 1, constant_values=fill, axes=-1, out=out)
        y = ck.correlate(x=prepared(x) + listed(x), kernel=kernel, dtype=torch.float64)
        return ndimage.gaussian_filter(y, 1.0, axes=-1) + ck.conv(x, [[[1, 0, 1]]], dtype="float32")

    compiled = Recorder().compile(function)
    for fill in (0.5, 1.5, 2.5):
        x, out = randn(1, 6).detach().float().requires_grad_(), torch.zeros(1, 8)
        got = with_gradients(lambda x: compiled(x, out, fill), x)  # noqa: B023
        assert out.tolist() == [[fill, *x[0].tolist(), fill]]
        torch.testing.assert_close(got, with_gradients(lambda x: function(x, out, 0), x))  # noqa: B023


def test_a_function_itself_compiles_and_numpy_s_arrays_stay_numpy_s():
    x = randn(4)
    for name in ("max_pool", "min_pool", "avg_pool", "im2col", "pad") * 2:
        compiled = torch.compile(getattr(ck, name), backend="eager", fullgraph=True)
        for size in (2, 3):
            assert torch.equal(compiled(x, size), getattr(ck, name)(x, size))
    y = torch.compile(lambda a: ck.pad(a + 1, 1), backend="eager")(np.zeros(1))
    assert (type(y), y.tolist()) == (np.ndarray, [0, 1, 0])


def test_a_bad_call_names_its_cause_at_any_size():
    compiled = torch.compile(lambda x: ck.max_pool(x, 5), backend="aot_eager", dynamic=True)
    assert compiled(randn(12)).shape == (2,)
    with pytest.raises((ValueError, RuntimeError), match="spans 5 cells"):
        compiled(randn(4))


def test_transforms_inside_a_compiled_function_keep_their_derivatives():
    x, w = randn(1, 2, 5).detach(), randn(2, 2, 3).detach()

    def derivatives(conv):
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(conv(forward_ad.make_dual(x, x.cos()), w)).tangent
        slope = torch.func.grad(lambda w: conv(x, w).square().sum())(w)
        return tangent, slope, torch.func.jvp(conv, (x, w), (x, w))[1]

    got = torch.compile(lambda: derivatives(ck.conv), backend="aot_eager", fullgraph=True)()
    torch.testing.assert_close(got, derivatives(F.conv1d))


def test_config_forces_the_portable_backend_before_and_after_compiling(portable_calls):
    x, recorder = randn(4), Recorder()
    compiled = recorder.compile(lambda x: ck.pad(x, 1))
    compiled(x)
    with ck.config(backend="portable"):
        assert torch.equal(compiled(x), F.pad(x, (1, 1)))
        assert portable_calls == ["pad"]
        recorder.compile(lambda x: ck.pad(x, 2))(x)
    assert (recorder.calls()[0], recorder.calls()[-1]) == (1, 0)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_holds_no_operator_of_ours(strict):
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.w = torch.nn.Parameter(randn(2, 2, 3).detach())

        def forward(self, x):
            return ck.max_pool(ck.conv(x, self.w), (2,))

    x, layer = randn(1, 2, 6).detach(), Layer()
    program = torch.export.export(layer, (x * 0,), strict=strict)
    targets = {str(node.target) for node in program.graph.nodes if node.op == "call_function"}
    assert [target for target in targets if "convkit" in target] == []
    torch.testing.assert_close(program.module()(x), layer(x))


def test_a_portable_call_is_compiled_for_each_size():
    def function(x, kernel):
        return ck.correlate_separable(x, [kernel], padding=2, padding_mode="reflect")

    compiled = Recorder().compile(function, dynamic=True)
    for inputs in [(randn(3, 9), randn(4)), (randn(5, 7), randn(2))]:
        torch.testing.assert_close(*(with_gradients(f, *inputs) for f in (compiled, function)))


def test_compiled_autograd_takes_an_eager_forward_pass(portable_calls):
    x, w = randn(2, 2, 6), randn(2, 2, 3)
    loss = ck.max_pool(ck.conv(x, w), (2,)).square().sum()
    want = torch.autograd.grad(loss, (x, w), retain_graph=True)
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda: loss.backward(), backend="aot_eager")()
    torch.testing.assert_close((x.grad, w.grad), want)
    assert portable_calls == []


def test_backend_of_answers_inside_a_compiled_function():
    assert torch.compile(lambda x: ck.backend_of(x + 1), backend="eager")(randn(2)) == "cpu"


def test_a_call_without_tensors_works_inside_a_compiled_function():
    prepared = ck.PreparedConv([[[1, 10]]])

    def function(x):
        return x + 1, ck.pad([1, 2], 1), prepared([[1, 2]]), ck.backend_of([1])

    _, padded, y, backend = torch.compile(function, backend="eager")(randn(2))
    assert (padded.tolist(), y.tolist(), backend) == ([0, 1, 2, 0], [[21]], "cpu")
