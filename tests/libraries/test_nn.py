"""`convkit.nn`, against torch's layers."""

import copy
import doctest
import io
import itertools
import pickle

import numpy as np
import pytest

import convkit as ck

torch = pytest.importorskip("torch")
nn = pytest.importorskip("convkit.nn")
prune = pytest.importorskip("torch.nn.utils.prune")
close = torch.testing.assert_close

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
FORMATS = {2: torch.channels_last, 3: torch.channels_last_3d}
MODES = ("zeros", "reflect", "replicate", "circular")
LAYERS = [
    ("Conv", (3,), {}),
    ("Conv", (3, 2), {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": 2}),
    ("Conv", (2, 1, 3), {"padding": "valid", "bias": False, "padding_mode": "reflect"}),
    *(("Conv", (4, 2), {"padding": "same", "dilation": (1, 3), "padding_mode": m}) for m in MODES),
    *(("Conv", (3, 2), {"padding": (2, 1), "stride": 2, "padding_mode": m}) for m in MODES[1:]),
    ("ConvTranspose", (3,), {"dilation": 3, "output_padding": 2, "bias": False}),
    ("ConvTranspose", (3, 2), {"stride": (2, 3), "padding": (1, 0), "output_padding": (1, 2)}),
    ("ConvTranspose", (2, 2, 2), {"stride": 2, "groups": 2}),
]
every_layer = pytest.mark.parametrize(("kind", "kernel", "options"), LAYERS, ids=str)
both_kinds = pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])


class Subclass(torch.Tensor):
    pass


class OwnLayer(nn.Conv):
    pass


def pair(kind, kernel, channels=4, **options):
    """Our layer and torch's, each made under the same seed."""
    torch.manual_seed(0)
    ours = getattr(nn, kind)(channels, 6, kernel, **options)
    torch.manual_seed(0)
    return ours, getattr(torch.nn, f"{kind}{len(kernel)}d")(channels, 6, kernel, **options)


def sample(ndim, channels=4, **options):
    return torch.randn(2, channels, *(6, 7, 5)[:ndim], **options)


def outcome(layer, x, *arguments):
    """The result after a ReLU in place, and the gradients for `x` and the parameters."""
    x = x.detach().requires_grad_()
    y = layer(x, *arguments).relu_()
    return y, torch.autograd.grad(y.square().mean(), [x, *layer.parameters()])


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(
        torch.nn.Conv2d(4, 6, 3, padding="same", padding_mode="reflect"),
        torch.nn.ReLU(inplace=True),
        torch.nn.Sequential(torch.nn.ConvTranspose2d(6, 4, 3, 2, bias=False), torch.nn.Tanh()),
        torch.nn.Conv2d(4, 4, 3, 2, 1, groups=2),
    )


@pytest.fixture
def layouts(monkeypatch):
    """The layout of each call that a layer makes to convkit."""
    seen = []
    for name in ("conv", "conv_transpose"):

        def spy(*arguments, function=getattr(ck, name), **options):  # noqa: B008
            seen.append(options.get("layout", "channels_first"))
            return function(*arguments, **options)

        monkeypatch.setattr(ck, name, spy)
    return seen


@pytest.mark.parametrize("name", nn.__all__)
def test_docstring(name):
    text = getattr(nn, name).__doc__
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, name, "", 0))
    assert result.attempted and not result.failed


@every_layer
def test_a_new_layer_has_torchs_attributes_and_initial_values(kind, kernel, options):
    ours, theirs = pair(kind, kernel, **options)
    assert isinstance(ours, getattr(nn, kind)) and isinstance(ours, type(theirs))
    assert repr(ours) == f"{kind}({theirs.extra_repr()})"
    assert vars(ours).keys() == vars(theirs).keys()
    assert all(getattr(ours, key) == value for key, value in vars(theirs).items() if key[0] != "_")
    close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    for source, target in (ours, theirs), (theirs, ours):
        source.reset_parameters()
        target.load_state_dict(source.state_dict())
        assert torch.equal(ours.weight, theirs.weight)


@every_layer
def test_values_and_gradients(kind, kernel, options, layouts):
    ours, theirs = pair(kind, kernel, dtype=torch.float64, **options)
    x = sample(len(kernel), dtype=torch.float64)
    for given in x, x[0]:
        close(outcome(ours, given), outcome(theirs, given))
    assert ours(x[:0]).shape == theirs(x[:0]).shape
    assert layouts == ["channels_first"] * 3


@every_layer
def test_subclasses_and_other_devices_get_torchs_convolution(kind, kernel, options, layouts):
    ours, theirs = pair(kind, kernel, **options)
    x = sample(len(kernel))
    y = ours(x.as_subclass(Subclass))
    assert type(y) is Subclass and torch.equal(y, theirs(x))
    assert ours.to("meta")(x.to("meta")).shape == y.shape
    assert layouts == []


@pytest.mark.parametrize(("kind", "name"), [("Conv", "conv"), ("ConvTranspose", "conv_transpose")])
@pytest.mark.parametrize("ndim", [4, 8])
def test_more_axes_than_torch_has(kind, name, ndim):
    layer = getattr(nn, kind)(2, 3, (2, 2) + (1,) * (ndim - 2), dtype=torch.float64)
    x = torch.randn(1, 2, *[2] * ndim, dtype=torch.float64)
    arrays = (tensor.detach().numpy() for tensor in (x, layer.weight, layer.bias))
    y, gradients = outcome(layer, x)
    close(y, torch.from_numpy(np.maximum(getattr(ck.reference, name)(*arrays), 0)))
    assert gradients[1].shape == layer.weight.shape
    assert layer.to("meta")(x.to("meta")).shape == y.shape


@both_kinds
@pytest.mark.parametrize("ndim", FORMATS)
@pytest.mark.parametrize(("channels", "size"), [(4, 2), (4, 1), (1, 2), (1, 1)])
def test_the_memory_format_follows_torchs_rule(kind, ndim, channels, size, layouts):
    formats = (torch.contiguous_format, FORMATS[ndim])
    for x_format, w_format in itertools.product(formats, formats):
        layers = pair(kind, (size,) * ndim, channels)
        ours, theirs = (layer.to(memory_format=w_format) for layer in layers)
        x = sample(ndim, channels).to(memory_format=x_format)
        for given in x, x[:, :, 1:, ::2], x[:1]:
            got = outcome(ours, given)
            close(got, outcome(theirs, given))
            # torch chooses its 3-D kernel by size, and only oneDNN's keeps the format.
            suggested = map(torch._prims_common.suggest_memory_format, (given, theirs.weight))
            last = FORMATS[ndim] in suggested
            assert got[0].is_contiguous(memory_format=formats[last])
            assert layouts[-1] == ("channels_last" if last else "channels_first")
            assert ndim == 3 or got[0].stride() == theirs(given).stride()


def test_output_size():
    ours, theirs = pair("ConvTranspose", (3, 2), stride=(2, 3), padding=(1, 0), output_padding=1)
    x = sample(2)
    for given, size in (x, (11, 22)), (x, torch.Size([2, 6, 12, 20])), (x[0], [6, 12, 21]):
        close(outcome(ours, given, size), outcome(theirs, given, size))
    for length in 19, 23:
        with pytest.raises(ValueError, match=f"{length} on spatial axis 1, .* gives 20 to 22"):
            ours(x, output_size=(11, length))
    with pytest.raises(ValueError, match="Give the 2 spatial lengths, or all 4"):
        ours(x, (6, 11, 22))


@both_kinds
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast(kind, dtype):
    ours, theirs = pair(kind, (3, 3))
    x, eps = sample(2), torch.finfo(dtype).eps
    lowered = copy.deepcopy(ours).to(dtype)(x.to(dtype))
    with torch.autocast("cpu", dtype):
        for given in x, x.to(dtype):
            close(outcome(ours, given), outcome(theirs, given), rtol=eps, atol=eps)
        close(ours(x), lowered, rtol=0, atol=0)
        close(ours.double()(x.double()), theirs.double()(x.double()))


@pytest.mark.parametrize(
    ("kind", "options", "error", "message"),
    [
        ("Conv", {"kernel_size": 3}, ValueError, r"\(3, 3\), or pass spatial_ndim"),
        ("Conv", {"spatial_ndim": 3}, ValueError, "2 entries, but there are 3"),
        ("Conv", {"kernel_size": 1, "spatial_ndim": 9}, ValueError, "1 to 8"),
        ("Conv", {"kernel_size": ()}, ValueError, "1 to 8"),
        ("Conv", {"kernel_size": (3, 0)}, ValueError, "kernel_size must be at least 1 on axis 1"),
        ("Conv", {"stride": 1.5}, TypeError, "stride must be an integer"),
        ("Conv", {"groups": 4}, ValueError, "out_channels=6 must be a multiple of groups=4"),
        ("Conv", {"padding": -1}, ValueError, "padding must be at least 0"),
        ("Conv", {"padding": "full"}, ValueError, "'same', 'valid'"),
        ("Conv", {"padding": "same", "stride": (1, 2)}, ValueError, "needs a stride of 1"),
        ("Conv", {"padding_mode": "symmetric"}, ValueError, "Choose from 'zeros'"),
        ("ConvTranspose", {"padding": "same"}, TypeError, "padding must be an integer"),
        ("ConvTranspose", {"output_padding": 1}, ValueError, "output_padding=1 on spatial axis 0"),
    ],
)
def test_the_constructors_refuse(kind, options, error, message):
    with pytest.raises(error, match=message):
        getattr(nn, kind)(4, 6, **{"kernel_size": (3, 3), **options})


@both_kinds
def test_an_input_that_does_not_fit_is_refused(kind):
    layer, x = pair(kind, (3, 3))[0], sample(2)
    for given in x[None], x[0, 0]:
        with pytest.raises(ValueError, match=r"2 spatial axes\. Give it 4 axes"):
            layer(given)
    with pytest.raises(ValueError, match="3 channels"):
        layer(x[:, :3])
    with pytest.raises(TypeError, match=r"input is torch\.float64, but the layer's weight"):
        layer(x.double())


@pytest.mark.parametrize("kind", [nn.Conv, nn.ConvTranspose, OwnLayer])
@pytest.mark.parametrize("ndim", [2, 4])
def test_pickles_and_copies(kind, ndim):
    layer, x = kind(2, 2, 2, spatial_ndim=ndim).eval(), torch.randn(2, *[3] * ndim)
    layer.owners = [layer]
    state, file = torch.get_rng_state(), io.BytesIO()
    torch.save(layer, file)
    file.seek(0)
    pickled = pickle.dumps(layer)
    assert b"convkit.nn._" not in pickled
    for twin in pickle.loads(pickled), copy.deepcopy(layer), torch.load(file, weights_only=False):
        assert type(twin) is type(layer) and twin.owners[0] is twin and not twin.training
        assert twin.weight is not layer.weight and torch.equal(twin(x), layer(x))
    assert torch.equal(state, torch.get_rng_state())


def test_convert_changes_nothing_but_the_class(layouts):
    model, x, calls = network().eval(), sample(2), []
    model.append(model[3])
    model[0].register_forward_hook(lambda layer, *_: calls.append(layer))
    model[0].register_buffer("mask", torch.ones(2))
    before = [(layer, dict(vars(layer))) for layer in model.modules()]
    parameters, want, state = list(model.parameters()), outcome(model, x), torch.get_rng_state()
    for _ in range(2):
        assert nn.convert(model) is model
        assert [(layer, vars(layer)) for layer in model.modules()] == before
    assert torch.equal(state, torch.get_rng_state())
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert isinstance(model[0], nn.Conv) and isinstance(model[2][0], nn.ConvTranspose)
    close(outcome(model, x), want)
    assert calls == [model[0]] * 2 and len(layouts) == 4


def test_an_earlier_optimiser_trains_the_converted_model():
    models, x = (network(), network()), sample(2)
    optimisers = [torch.optim.SGD(model.parameters(), 0.1) for model in models]
    nn.convert(models[0])
    for model, optimiser in [*zip(models, optimisers)] * 2:
        optimiser.zero_grad()
        model(x).square().mean().backward()
        optimiser.step()
    close(models[0].state_dict(), models[1].state_dict())


def test_convert_takes_one_layer_and_nothing_but_modules():
    layer, x = torch.nn.Conv2d(4, 6, 3, stride=[2], padding=(1,)), sample(2)
    want = layer(x)
    assert nn.convert(layer) is layer and isinstance(layer, nn.Conv)
    close(layer(x), want)
    assert type(layer)(4, 6, 3).kernel_size == (3, 3)
    with pytest.raises(TypeError, match="Module, but got a list"):
        nn.convert([layer])


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_convert_leaves_special_layers_alone():
    utils = torch.nn.utils
    changes = (
        utils.parametrizations.weight_norm,
        utils.weight_norm,
        utils.spectral_norm,
        lambda layer: prune.identity(layer, "weight"),
        lambda layer: prune.identity(layer, "bias"),
        lambda layer: setattr(layer, "forward", layer.forward) or layer,
    )
    model = torch.nn.ModuleList(change(torch.nn.Conv2d(2, 2, 1)) for change in changes)
    model += [torch.nn.LazyConv2d(2, 1), type("Own", (torch.nn.Conv2d,), {})(2, 2, 1)]
    before = list(map(type, model))
    assert list(map(type, nn.convert(model))) == before


@both_kinds
def test_a_layer_may_be_parametrized_later(kind, layouts):
    ours, theirs = map(torch.nn.utils.parametrizations.weight_norm, pair(kind, (3, 3)))
    x = sample(2)
    close(outcome(copy.deepcopy(ours), x), outcome(theirs, x))
    assert len(layouts) == 1


def test_attributes_are_read_at_each_call():
    ours, theirs = pair("Conv", (3, 3), stride=2)
    for layer in ours, theirs:
        layer.stride, layer.dilation, layer.padding = (1, 1), (2, 2), 2
    x = sample(2)
    close(ours(x), theirs(x))


def test_per_sample_gradients():
    def gradients(model):
        def loss(parameters, x):
            return torch.func.functional_call(model, parameters, x).square().mean()

        return torch.vmap(torch.func.grad(loss), (None, 0))(dict(model.named_parameters()), x)

    x = sample(2)
    close(gradients(nn.convert(network())), gradients(network()))


def test_fx_traces_a_layer_as_one_call(layouts):
    traced, x = torch.fx.symbolic_trace(nn.convert(network())), sample(2)
    close(traced(x), network()(x))
    assert len(layouts) == 3


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript():
    model, x = nn.convert(network()), sample(2)
    scripted, traced = torch.jit.script(model), torch.jit.trace(model, x)
    for module, given in (scripted, x), (scripted, x[0]), (traced, x[:1, :, 1:]):
        close(module(given), network()(given))


@pytest.mark.slow
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_model_holds_torchs_convolutions(strict):
    model, shapes = nn.convert(network()), ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(model, (sample(2),), dynamic_shapes=shapes, strict=strict)
    targets = [str(node.target) for node in program.graph.nodes if node.op == "call_function"]
    assert all(name.startswith("aten.") for name in targets)
    assert sum("conv" in name for name in targets) == 3
    x = torch.randn(5, 4, 6, 7)
    close(program.module()(x), network()(x))


@pytest.mark.slow
def test_a_layer_of_four_axes_exports():
    layer, x = nn.Conv(2, 2, (2, 1, 1, 2)), torch.randn(1, 2, 3, 3, 3, 3)
    close(torch.export.export(layer, (x,)).module()(x), layer(x))


@pytest.fixture
def compiled():
    """Compiles without a graph break, and gives the list of graphs too."""

    def compile(model, backend="aot_eager"):
        counter = testing.CompileCounterWithBackend(backend)
        return torch.compile(model, backend=counter, fullgraph=True, dynamic=True), counter.graphs

    testing = pytest.importorskip("torch._dynamo.testing")
    yield compile
    torch.compiler.reset()


@pytest.mark.slow
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_one_compiled_graph_serves_every_size(memory_format, compiled):
    theirs = network().to(memory_format=memory_format)
    ours, graphs = compiled(nn.convert(copy.deepcopy(theirs)))
    for size in (2, 4, 6, 7), (3, 4, 9, 8), (5, 4, 11, 20):
        x = torch.randn(size).to(memory_format=memory_format)
        got = outcome(ours, x)
        close(got, outcome(theirs, x))
        assert got[0].is_contiguous(memory_format=memory_format)
    (graph,) = graphs
    assert sum("convkit" in str(node.target) for node in graph.graph.nodes) >= 3


@pytest.mark.slow
def test_compiled_with_an_output_size_and_no_batch(compiled):
    layer, theirs = pair("ConvTranspose", (3, 3), stride=2, padding=1)
    ours, _ = compiled(layer)
    for side, extra in (5, 0), (6, 1), (7, 1):
        x, size = torch.randn(4, side, 9), (2 * side - 1 + extra, 18)
        close(outcome(ours, x, size), outcome(theirs, x, size))


@pytest.mark.slow
def test_compiled_under_autocast(compiled):
    model, x = nn.convert(network()), sample(2)
    with torch.autocast("cpu"):
        close(outcome(compiled(model)[0], x), outcome(model, x), rtol=0.01, atol=0.001)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_channels_last_result_is_no_view(dtype):
    layer = nn.Conv(2, 3, (1, 1), dtype=dtype)
    x, seen = torch.ones(1, 2, 4, 4, dtype=dtype).to(memory_format=torch.channels_last), []
    y = layer(x)
    y.register_hook(seen.append)
    y.relu_().sum().backward()
    assert [grad.shape for grad in seen] == [y.shape]
    assert not layer(x).detach_().requires_grad
    with torch.no_grad():
        y = layer(x)
    assert y.add_(layer.bias[:, None, None]).requires_grad


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("_conv_forward", lambda x, weight, bias: x),
        ("_reversed_padding_repeated_twice", [0, 2]),
        ("padding", (2,)),
    ],
)
def test_convert_leaves_a_patched_layer_alone(name, value):
    layer = torch.nn.Conv1d(1, 1, 3, padding=1, padding_mode="reflect")
    setattr(layer, name, value)
    assert type(nn.convert(layer)) is torch.nn.Conv1d


def test_torch_s_own_kinds_of_tensor_reach_its_convolution():
    from torch.nn.utils._per_sample_grad import call_for_per_sample_grads

    layer, x = nn.Conv(2, 3, (1, 1)), torch.randn(5, 2, 4, 4)
    call_for_per_sample_grads(layer)(x).sum().backward()
    torch.testing.assert_close(layer.weight.grad_sample[:, 0, :, 0, 0], x.sum((2, 3)))
    torch.testing.assert_close(layer(x.to_mkldnn()).to_dense(), layer(x))
