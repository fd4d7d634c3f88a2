"""Tracked torch tensors on the compiled kernels, in eager mode."""

import numpy as np
import pytest
from strategies import MODES
from training_cases import (
    DIFFERENTIABLE,
    as_function,
    in_every_mode,
    trainable_call,
)

import convkit as ck
from convkit import ndimage

torch = pytest.importorskip("torch")
F, forward_ad, functional = (
    torch.nn.functional,
    torch.autograd.forward_ad,
    torch.autograd.functional,
)
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")


def randn(*shape, dtype=torch.float64, seed=0):
    generator = torch.Generator().manual_seed(seed + sum(shape))
    return torch.randn(shape, dtype=dtype, generator=generator).requires_grad_()


def whole(like, seed):
    return torch.from_numpy(np.random.default_rng(seed).integers(-2, 3, like.shape)).to(like.dtype)


def two_orders(function, inputs):
    """The result, its gradients, and those of a weighted sum of the gradients."""
    y = function(*inputs)
    if not y.requires_grad:
        return [y]
    dy = (whole(y, 0) * (1 + 1j if y.is_complex() else 1)).requires_grad_()
    first = torch.autograd.grad(y, inputs, dy, create_graph=True, materialize_grads=True)
    total = sum((g * whole(g, i)).sum() for i, g in enumerate(first, 1)) + 0 * dy.sum()
    second = torch.autograd.grad(
        total, [*inputs, dy], torch.ones_like(total), materialize_grads=True
    )
    return [y, *first, *second]


@pytest.mark.parametrize("dtype", ["f8", "f4", "c16"])
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_two_orders_of_gradients_are_those_of_the_portable_code(name, dtype, portable_calls):
    rng = np.random.default_rng(3)
    for _ in range(8):
        call, moved = trainable_call(name, rng, dtype)
        tensors = [torch.tensor(a) for a in call.arrays]
        inputs = [tensors[i].requires_grad_() for i in moved]
        function = as_function(call, moved, tensors)
        got = two_orders(function, inputs)
        assert portable_calls == [], call
        assert got[0].is_contiguous() or "axes" in call.options
        with ck.config(backend="portable"):
            want = two_orders(function, inputs)
        assert portable_calls
        portable_calls.clear()
        torch.testing.assert_close(got, want, msg=lambda text, call=call: f"{call}: {text}")


@pytest.mark.parametrize(("function", "shapes"), [*in_every_mode(1), *in_every_mode(4)])
def test_gradcheck_and_gradgradcheck(function, shapes, portable_calls):
    inputs = [randn(*shape, seed=i) for i, shape in enumerate(shapes)]
    options = {"fast_mode": len(shapes[0]) > 3, "check_batched_grad": True}
    assert torch.autograd.gradcheck(function, inputs, **options)
    assert torch.autograd.gradgradcheck(function, inputs, **options)
    assert portable_calls == []


@pytest.mark.parametrize(
    "types",
    [
        (torch.float32, torch.float64, torch.float16),
        (torch.float64, torch.complex128, torch.float32),
        (torch.complex64, torch.float32, torch.complex128),
        (torch.bfloat16, torch.float32, torch.bfloat16),
        (torch.float16, torch.float16, torch.float16),
        (torch.uint8, torch.float32, torch.float32),
    ],
)
@pytest.mark.parametrize("mode", ["constant", "wrap"])
def test_each_gradient_has_the_type_of_its_operand(types, mode, portable_calls):
    shapes = (2, 2, 5), (3, 2, 2), (3,)
    tensors = [whole(torch.empty(s), i).abs().to(t) for i, (s, t) in enumerate(zip(shapes, types))]
    moved = [i for i, t in enumerate(tensors) if t.dtype != torch.uint8]
    inputs = [tensors[i].requires_grad_() for i in moved]

    def function(*_):
        return ck.conv(*tensors, padding=2, padding_mode=mode, fill_value=2)

    got = two_orders(function, inputs)
    assert portable_calls == []
    with ck.config(backend="portable"):
        torch.testing.assert_close(got, two_orders(function, inputs), rtol=0, atol=0)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_bfloat16_gradients_are_float32_s_rounded_once(name, portable_calls):
    rng = np.random.default_rng(4)
    for _ in range(4):
        call, moved = trainable_call(name, rng, "f4")
        call.options.pop("dtype", None)
        if call.options.get("weights") is not None:
            call.options["weights"] = call.options["weights"].tolist()
        results = []
        for dtype in (torch.bfloat16, torch.float32):
            tensors = [torch.tensor(a).to(dtype) for a in call.arrays]
            inputs = [tensors[i].requires_grad_() for i in moved]
            y = as_function(call, moved, tensors)(*inputs)
            results.append(
                [y, *torch.autograd.grad(y, inputs, whole(y, 0), materialize_grads=True)]
            )
        torch.testing.assert_close(results[0], [t.bfloat16() for t in results[1]], rtol=0, atol=0)
    assert portable_calls == []


def saved_by(function):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        function()
    return [t.data_ptr() for t in saved]


def test_backward_keeps_only_the_operands_that_it_reads():
    x, w, bias = randn(1, 2, 6, 6), randn(2, 2, 3, 3), randn(2)
    for function, kept in [
        (lambda: ck.conv(x, w, bias, padding=2, padding_mode="reflect"), [x, w]),
        (lambda: ck.conv(x, w.detach(), bias), [w]),
        (lambda: ck.conv_transpose(x.detach(), w), [x]),
        (lambda: ck.conv(x.detach(), w.detach(), bias), []),
        (lambda: ck.min_pool(x, 3, stride=1, padding=1, padding_mode="wrap"), [x]),
        (lambda: (ck.avg_pool(x, 2), ck.im2col(x, 3), ck.pad(x, 2, "edge")), []),
    ]:
        assert saved_by(function) == [t.data_ptr() for t in kept]


@pytest.mark.parametrize("changed", [0, 1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex64])
def test_an_operand_changed_in_place_raises_torch_s_error(changed, dtype):
    for function in (ck.conv, ck.conv_transpose, ck.correlate):
        operands = [randn(2, 2, 4, dtype=dtype) * 1, randn(2, 2, 3, dtype=dtype) * 1]
        y = function(*operands)
        operands[changed].mul_(2)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.backward(torch.ones_like(y))


def test_a_pool_s_input_changed_in_place_raises_too():
    x = randn(4) * 1
    y = ck.max_pool(x, 2)
    x.neg_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_numpy_weights_may_change_after_the_forward_pass():
    x, kernel = randn(3), np.array([1.0, 10.0])
    y = ck.correlate(x, kernel)
    kernel[:] = 0
    y.sum().backward()
    assert x.grad.tolist() == [1, 11, 10]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_result_may_be_changed_in_place(dtype):
    x = torch.tensor([[[1, -2, 3, 4]]], dtype=dtype, requires_grad=True)
    for y in (ck.conv(x, [[[1]]]), ck.pad(x, 0), ck.max_pool(x, 1, axes=2), ck.correlate(x, [1])):
        assert torch.autograd.grad(y.relu_().sum(), x)[0].tolist() == [[[1, 0, 1, 1]]]


def test_indices_have_no_gradient_and_an_empty_window_passes_none_on():
    x = torch.tensor([1.0, 3.0, 2.0, 2.0], requires_grad=True)
    y, indices = ck.max_pool(x, 2, padding=(2, 0), return_indices=True)
    assert (indices.tolist(), indices.requires_grad) == ([-1, 1, 2], False)
    assert torch.autograd.grad(y, x, torch.tensor([5.0, 6.0, 7.0]))[0].tolist() == [0, 6, 7, 0]


def layer(x, w):
    return ck.max_pool(ck.conv(x, w, padding=1, padding_mode="reflect").sin(), (2,))


def torch_s_layer(x, w):
    return F.max_pool1d(F.conv1d(F.pad(x, (1, 1), "reflect"), w).sin(), 2)


def dual_gradient(function, x, w):
    y = function(x, w)
    with forward_ad.dual_level():
        dy = forward_ad.make_dual(torch.ones_like(y), y.detach())
        return [forward_ad.unpack_dual(g).tangent for g in torch.autograd.grad(y, (x, w), dy)]


def mapped_gradient(function, x, w):
    y = function(x, w)
    gradient = lambda dy: torch.autograd.grad(y, (x, w), dy, retain_graph=True)  # noqa: E731
    return torch.vmap(gradient)(torch.stack([y, y * y]).detach())


def total(function):
    return lambda *inputs: function(*inputs).square().sum()


DERIVATIVES = {
    "jacobian": lambda f, *a: functional.jacobian(f, a, vectorize=True),
    "hessian": lambda f, *a: functional.hessian(total(f), a, vectorize=True),
    "jacobian of a jacobian": lambda f, *a: torch.autograd.grad(
        functional.jacobian(f, a, True, vectorize=True)[0].square().sum(), a
    ),
    "jacfwd twice": lambda f, *a: torch.func.jacfwd(torch.func.jacfwd(total(f)), 1)(*a),
    "func.hessian": lambda f, *a: torch.func.hessian(total(f), 1)(*a),
    "a dual gradient": dual_gradient,
    "a mapped gradient": mapped_gradient,
    "checkpoint": lambda f, *a: torch.autograd.grad(
        torch.utils.checkpoint.checkpoint(total(f), *a, use_reentrant=False), a
    ),
}


@pytest.mark.parametrize("name", DERIVATIVES)
def test_every_way_of_differentiating_matches_torch_s_own_layers(name):
    import torch.utils.checkpoint

    inputs = randn(1, 2, 4), randn(2, 2, 3)
    torch.testing.assert_close(*(DERIVATIVES[name](f, *inputs) for f in (layer, torch_s_layer)))


def test_a_call_without_an_adjoint_is_portable_unless_the_cpu_is_chosen(portable_calls):
    x, weights = randn(2, 3), torch.ones(2, dtype=torch.float64, requires_grad=True)
    for function in [
        lambda: ck.lp_pool(x, (2,)),
        lambda: ck.max_pool(x, (2,), skip_nan=True),
        lambda: ck.col2im(x, (4,), 2, reduce="mean", weights=weights),
        lambda: ck.pad(x.reshape(2, *[1] * 7, 3), 1, "edge"),
        lambda: ck.pad(x[:0], 1),
    ]:
        assert function().requires_grad
        assert portable_calls.pop()
        with ck.config(backend="cpu"), pytest.raises(TypeError, match=r"cpu.*tracked.*portable"):
            function()
    with ck.config(backend="cpu"):
        assert ck.avg_pool(x, (2,)).requires_grad
    assert portable_calls == []


@pytest.mark.parametrize("mode", ["reflect", "constant", "nearest", "mirror", "wrap"])
def test_ndimage_s_filters_run_on_the_kernels(mode, portable_calls):
    def filters(x):
        x = ndimage.gaussian_filter(x, 1.5, order=(0, 1), mode=mode, cval=2)
        x = ndimage.uniform_filter(x, (3, 4), mode=mode) + ndimage.laplace(x, mode=mode)
        return ndimage.maximum_filter(ndimage.convolve(x, np.eye(3), mode=mode), 2, mode=mode)

    x = randn(9, 7)
    got = two_orders(filters, [x])
    assert portable_calls == []
    with ck.config(backend="portable"):
        torch.testing.assert_close(got, two_orders(filters, [x]))


@pytest.mark.parametrize("mode", MODES)
def test_a_large_kernel_s_gradients_keep_its_fast_method(mode):
    inputs = randn(70, 80), randn(31, 33)
    function = lambda x, k: ck.convolve(x, k, padding=9, padding_mode=mode, algorithm="fft")  # noqa: E731
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize("groups", [1, 24])
def test_channels_last_memory_gives_contiguous_results_and_the_same_gradients(groups):
    x, w = randn(2, 24, 9, 9), randn(24, 24 // groups, 3, 3)
    last = [t.detach().to(memory_format=torch.channels_last).requires_grad_() for t in (x, w)]
    got = two_orders(lambda *a: ck.conv(*a, padding=1, groups=groups), last)
    assert got[0].is_contiguous()
    want = two_orders(lambda *a: F.conv2d(*a, padding=1, groups=groups), [x, w])
    torch.testing.assert_close(got, want)


def test_an_inference_tensor_may_be_the_input_of_tracked_weights():
    with torch.inference_mode():
        x = torch.tensor([1.0, 2.0, 4.0])
    kernel = torch.ones(2, requires_grad=True)
    y = ck.correlate(x, kernel)
    with torch.inference_mode():
        x.zero_()
    assert torch.autograd.grad(y.sum(), kernel)[0].tolist() == [3, 6]
