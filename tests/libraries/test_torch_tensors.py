"""torch: views without copies, `out`, gradients and transforms."""

import numpy as np
import pytest
from library_cases import FUNCTIONS, as_tuple, assert_close, random_call
from strategies import assert_same

import convkit as ck
from convkit._backends.cpu import functions as cpu

torch = pytest.importorskip("torch")
F, forward_ad = torch.nn.functional, torch.autograd.forward_ad
# torch's forward mode warns about its own use of TorchScript.
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")


def randn(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, dtype=dtype, generator=generator).requires_grad_()


@pytest.mark.cpu_backend
def test_neither_the_input_nor_the_result_is_copied(monkeypatch):
    seen, pad = [], cpu.pad

    def spy(spec, x, out=None):
        seen.extend([x, pad(spec, x, out)])
        return seen[-1]

    monkeypatch.setattr(cpu, "pad", spy)
    x = torch.arange(24.0).reshape(4, 6).T[1::2]
    y = ck.pad(x, 1)
    assert [a.ctypes.data for a in seen] == [x.data_ptr(), y.data_ptr()]
    assert torch.equal(y, F.pad(x, (1, 1, 1, 1)))
    assert ck.pad(x, 1, out=y) is y
    assert seen[-1].ctypes.data == y.data_ptr()


def test_the_input_can_still_be_resized():
    x = torch.ones(2)
    ck.pad(x, 1)
    assert x.resize_(1000).shape == (1000,)


def test_lazy_conjugates_and_negations_are_resolved():
    z = torch.tensor([1 + 2j, 3 - 4j])
    assert ck.pad(z.conj(), 0).tolist() == [1 - 2j, 3 + 4j]
    assert ck.pad(z.conj().imag, 0).tolist() == [-2, 4]
    out = torch.zeros_like(z).conj()
    assert ck.pad(z, 0, out=out).tolist() == z.tolist()


def test_a_flipped_numpy_weight_never_reaches_torch_s_dlpack():
    # torch.from_dlpack aborts the process on negative strides.
    w = np.array([10.0, 1.0])[::-1]
    for x in (torch.tensor([1.0, 2.0]), torch.tensor([1.0, 2.0], requires_grad=True)):
        assert ck.correlate(x, w).tolist() == ck.convolve(x, w[::-1]).tolist() == [21]


@pytest.mark.parametrize("start", [0, 500])
def test_a_tensor_whose_storage_was_freed_is_refused(start):
    x = torch.ones(1000)[start:]
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="x has no memory"):
        ck.pad(x, 1)
    with pytest.raises(ValueError, match="out has no memory"):
        ck.pad(torch.ones(1000 - start), 0, out=x)


def test_parameters_reach_the_kernels_with_or_without_gradients():
    w = torch.nn.Parameter(torch.ones(2))
    assert ck.backend_of(w) == "cpu"
    assert ck.correlate(torch.ones(3), w).requires_grad
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert ck.backend_of(w) == "cpu"
            assert ck.pad(w, 1).tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("backend", [None, "portable"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_out(backend, dtype):
    x = torch.tensor([1, 2, 3, 4], dtype=dtype)
    with ck.config(backend=backend):
        out = torch.zeros(6, dtype=dtype)[::2]
        assert ck.correlate(x, [1, 10], out=out) is out
        assert out.tolist() == [21, 32, 43]
        ck.col2im(x.reshape(2, 2), (3,), 2, accumulate=True, out=out)
        assert out.tolist() == [22, 37, 47]
        ck.pad(x[:3], (1, 0), out=x)
        assert x.tolist() == [0, 1, 2, 3]
        for error, text, bad in [
            (ValueError, "shape", torch.zeros(5, dtype=dtype)),
            (TypeError, "dtype", torch.zeros(4, dtype=torch.float16)),
            (TypeError, "torch.*NumPy", np.zeros(4, "f4")),
            (TypeError, "tracked", torch.zeros(4, dtype=dtype, requires_grad=True)),
            (TypeError, "cpu.*meta", torch.zeros(4, dtype=dtype, device="meta")),
            (ValueError, "share memory", torch.zeros(1, dtype=dtype).expand(4)),
        ]:
            with pytest.raises(error, match=text):
                ck.pad(x, 0, out=bad)


@pytest.mark.parametrize("length", [0, 3])
def test_out_is_written_where_dlpack_gives_only_read_only_views(length, monkeypatch):
    # As it does before NumPy 2.2.5, and before torch 2.9.
    from_dlpack = np.from_dlpack

    def read_only(tensor):
        view = from_dlpack(tensor)
        view.flags.writeable = False
        return view

    monkeypatch.setattr(np, "from_dlpack", read_only)
    x, out = torch.arange(1.0, length + 1), torch.zeros(length)
    assert ck.pad(x, 0, out=out) is out
    assert out.tolist() == x.tolist()
    assert out.resize_(1000).shape == (1000,)


def test_autograd_notices_that_out_was_written():
    saved = torch.ones(3)
    loss = (randn(3) * saved).sum()
    ck.pad(torch.ones(1), 1, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_out_is_refused_for_a_tracked_input():
    with pytest.raises(TypeError, match="tracked"):
        ck.pad(randn(3), 0, out=torch.zeros(3, dtype=torch.float64))


def rounded(x):
    """Many equal values, which keep their gradients."""
    return x.detach().round() + (x - x.detach())


PAIRS = {
    "conv": (
        lambda x, w, b: ck.conv(x, w, b, stride=2, padding=(1, 2), dilation=(2, 1), groups=2),
        lambda x, w, b: F.conv2d(x, w, b, 2, (1, 2), (2, 1), 2),
    ),
    "reflect": (
        lambda x, w, b: ck.conv(x, w, b, padding=2, padding_mode="reflect", groups=2),
        lambda x, w, b: F.conv2d(F.pad(x, (2,) * 4, "reflect"), w, b, groups=2),
    ),
    "conv_transpose": (
        lambda x, w, b: ck.conv_transpose(x, w, b, stride=2, padding=1, output_padding=1, groups=2),
        lambda x, w, b: F.conv_transpose2d(x, w, b, 2, 1, 1, 2),
    ),
    "im2col": (
        lambda x, *_: ck.im2col(x, 3, stride=2, padding=1, flatten=True),
        lambda x, *_: F.unfold(x, 3, padding=1, stride=2),
    ),
    "col2im": (
        lambda x, *_: ck.col2im(x.flatten(2), (2, 1, 8, 9), 2),
        lambda x, *_: F.fold(x.flatten(2), (8, 9), 2),
    ),
    "min_pool with ties": (
        lambda x, *_: ck.min_pool(rounded(x), 3, stride=2, padding=1),
        lambda x, *_: -F.max_pool2d(-rounded(x), 3, 2, 1),
    ),
    "max_pool with ties": (
        lambda x, *_: ck.max_pool(rounded(x), 3, stride=2, padding=1),
        lambda x, *_: F.max_pool2d(rounded(x), 3, 2, 1),
    ),
    "avg_pool": (
        lambda x, *_: ck.avg_pool(x, 3, stride=2, padding=1, ceil_mode=True),
        lambda x, *_: F.avg_pool2d(x, 3, 2, 1, True, False),
    ),
    "lp_pool with zero windows": (
        lambda x, *_: ck.lp_pool(x.relu(), 2),
        lambda x, *_: F.lp_pool2d(x.relu(), 2, 2),
    ),
    "adaptive": (
        lambda x, *_: ck.adaptive_avg_pool(x, (3, 5)) * ck.adaptive_max_pool(x, (3, 5)),
        lambda x, *_: F.adaptive_avg_pool2d(x, (3, 5)) * F.adaptive_max_pool2d(x, (3, 5)),
    ),
    "max_unpool": (
        lambda x, *_: ck.max_unpool(*ck.max_pool(x, 2, return_indices=True), x.shape),
        lambda x, *_: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, 2, 0, (7, 8)),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_gradients_match_torch_s_own(name):
    complex_too = [torch.complex128] if name.startswith("conv") else []
    for dtype in (torch.float64, *complex_too):
        inputs = [randn(*shape, dtype=dtype) for shape in ((2, 4, 7, 8), (4, 2, 3, 3), (4,))]
        got, want = (function(*inputs) for function in PAIRS[name])
        torch.testing.assert_close(got, want)
        assert got.is_contiguous()
        dy = randn(*want.shape, dtype=dtype).detach()
        both = (torch.autograd.grad(y, inputs, dy, materialize_grads=True) for y in (got, want))
        torch.testing.assert_close(*both)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_differentiates_both_ways_and_maps(name):
    rng = np.random.default_rng(1)
    call = random_call(name, rng, "f8")
    while not 0 < call.want[0].size < 300 or not np.isfinite(call.want[0]).all():
        call = random_call(name, rng, "f8")
    # Distinct values away from zero keep maxima and norms smooth.
    arrays = [a if a.dtype.kind == "i" else rng.uniform(1, 2, a.shape) for a in call.arrays]
    tensors = [torch.from_numpy(a).requires_grad_(a.dtype.kind == "f") for a in arrays]

    def function(*operands):
        return as_tuple(call.on(*operands))[0]

    assert torch.autograd.gradcheck(function, tensors, fast_mode=True, check_forward_ad=True)
    stacked = [torch.stack([t.detach(), t.detach().flip(-1)]) for t in tensors]
    want = torch.stack([function(*operands) for operands in zip(*stacked)])
    assert_close(torch.vmap(function)(*stacked).numpy(), want.numpy(), call)


def test_a_dual_tensor_keeps_its_tangent_even_without_grad_mode():
    with forward_ad.dual_level(), torch.no_grad():
        x = forward_ad.make_dual(torch.tensor([1.0, 2.0]), torch.tensor([3.0, 4.0]))
        assert (ck.backend_of(x), ck.backend_of(torch.ones(1))) == ("portable", "cpu")
        assert [t.item() for t in forward_ad.unpack_dual(ck.correlate(x, [1, 10]))] == [21, 43]


@pytest.mark.slow
def test_export_and_compile():
    class Filter(torch.nn.Module):
        def forward(self, x):
            return ck.correlate(x, [1.0, 10.0])

    x = torch.tensor([1.0, 2.0, 3.0])
    assert torch.export.export(Filter(), (x * 0,)).module()(x).tolist() == [21, 32]
    correlate = torch.compiler.disable(ck.correlate)
    compiled = torch.compile(lambda x: correlate(2 * x, [1, 10]) + 1, backend="aot_eager")
    assert compiled(x).tolist() == [43, 65]
    compiled(x.requires_grad_()).sum().backward()
    assert x.grad.tolist() == [2, 22, 20]


def test_function_transforms_see_through_a_closure():
    x = torch.tensor([1.0, 2.0, 4.0])
    assert torch.func.grad(lambda w: ck.correlate(x, w).sum())(torch.ones(2)).tolist() == [3, 6]
    assert torch.func.grad(lambda s: s * ck.pad(x, 1).sum())(torch.tensor(1.0)) == 7


def test_a_traced_graph_holds_operations_and_not_the_result():
    from torch.fx.experimental.proxy_tensor import make_fx

    traced = make_fx(lambda x: ck.correlate(x, [1, 10]))(torch.zeros(3))
    assert traced(torch.tensor([1.0, 2.0, 3.0])).tolist() == [21, 32]


def test_a_portable_result_never_aliases_its_input():
    x = randn(3)
    for y in (ck.pad(x, 0), ck.pad(x, -1), ck.im2col(x, 1), ck.avg_pool(x, 1)):
        assert y.untyped_storage().data_ptr() != x.untyped_storage().data_ptr()


def test_bfloat16_sums_in_float32_and_moves_bit_for_bit():
    x = torch.ones(1000, dtype=torch.bfloat16)
    assert ck.backend_of(x) == "cpu"
    y = ck.correlate(x, x)
    assert (y.dtype, y.item()) == (torch.bfloat16, 1000)
    assert ck.correlate(x, [0.5]).dtype == ck.avg_pool(x, 2).dtype == torch.bfloat16
    assert ck.correlate(x, x.half()).dtype == ck.correlate(x, x.float()).dtype == torch.float32
    assert ck.correlate(x, x, dtype=torch.float32).dtype == torch.float32
    assert ck.correlate(x.float(), [1], dtype=torch.bfloat16).dtype == torch.bfloat16
    assert ck.max_pool_grad(x[:500], x.float(), 2).dtype == torch.bfloat16
    assert ck.PreparedConv(x[None, None])(x[None]).dtype == torch.bfloat16
    assert [t.dtype for t in ck.max_pool(x, 2, return_indices=True)] == [x.dtype, torch.int64]
    bits = torch.arange(-(2**15), 2**15, dtype=torch.int16)
    padded = ck.pad(bits.view(torch.bfloat16), 1, constant_values=2.0**100)
    assert torch.equal(padded[1:-1].view(torch.int16), bits)
    assert padded[0] == 2.0**100


def test_autocast_and_the_matmul_setting_cost_no_accuracy():
    x, w = randn(64, 90, dtype=torch.float32), randn(64, 64, 3, dtype=torch.float32)
    want = F.conv1d(x.double(), w.double())
    torch.set_float32_matmul_precision("medium")
    try:
        coarse = ck.conv(x, w)
    finally:
        torch.set_float32_matmul_precision("highest")
    with torch.autocast("cpu"):
        cast = ck.conv(x, w)
    for got in (coarse, cast):
        assert got.dtype == torch.float32
        assert (got - want).norm() < 1e-6 * want.norm()


def test_meta_tensors_give_shapes_without_memory():
    y = ck.conv(torch.empty(10**6, 8, 1000, 1000, device="meta"), np.ones((4, 8, 3, 3), "f4"))
    assert (y.device.type, y.shape) == ("meta", (10**6, 4, 998, 998))


def test_a_subclass_keeps_its_type():
    class Image(torch.Tensor):
        pass

    y = ck.correlate(torch.arange(3.0).as_subclass(Image), [1, 10])
    assert (type(y), y.tolist()) == (Image, [10, 21])


def test_refusals_name_what_is_wrong():
    x = torch.ones(4)
    for text, call in [
        ("sparse_coo", lambda: ck.pad(x.to_sparse(), 1)),
        ("x is on device cpu, but kernel is on meta", lambda: ck.correlate(x, x.to("meta"))),
        ("x is a NumPy array, but kernel is a torch", lambda: ck.correlate(x.numpy(), x)),
        ("dy is a torch tensor, but x is a NumPy", lambda: ck.max_pool_grad(x, x.numpy(), 1)),
        ("list that holds a torch", lambda: ck.pad([x, x], 1)),
        ("NumPy array, as x is, but got torch", lambda: ck.pad(x.numpy(), 0, out=x)),
        ("constant_values must be a constant", lambda: ck.pad(x, 1, constant_values=randn())),
        ("not be tracked", lambda: ck.PreparedConv(randn(1, 1, 2))),
        ("not be tracked", lambda: ck.PreparedConv(np.ones((1, 1, 2)), randn(1))),
        ("object", lambda: ck.correlate(x, np.array([1], object))),
        ("dtype", lambda: ck.correlate(x, x, dtype="nonsense")),
    ]:
        with pytest.raises(TypeError, match=text):
            call()


@pytest.mark.parametrize("backend", ["cuda", "dask"])
def test_a_backend_that_would_drop_gradients_is_refused(backend):
    with ck.config(backend=backend), pytest.raises(TypeError, match=f"{backend}.*tracked"):
        ck.correlate(torch.ones(3), randn(2))


def test_prepared_conv_copies_its_weights_and_passes_gradients_to_its_input():
    w = torch.tensor([[[1.0, 10.0]]])
    prepared = ck.PreparedConv(w, dtype=torch.float64)
    w.zero_()
    assert_same(prepared(torch.ones(1, 2)).numpy(), np.array([[11.0]]))
    x = randn(1, 3)
    prepared(x).sum().backward()
    assert x.grad.tolist() == [[1, 11, 10]]
