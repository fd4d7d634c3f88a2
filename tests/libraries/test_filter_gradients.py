"""The filters and the pools' options under torch's and JAX's gradients and transforms."""

import numpy as np
import pytest
from library_cases import WINDOW_POOLS

import convkit as ck

FOOTPRINT = np.array([[1, 1, 0], [0, 1, 1]], bool)
WINDOW = {"stride": (1, 2), "padding": ((1, 0), (2, 1)), "ceil_mode": True}
OPTIONS = {
    "box": ((2, 3), {"padding_mode": ("reflect", "constant"), "fill_value": 0.25}),
    "box-skip": ((2, 3), {"skip_nan": True}),
    "footprint-skip": (FOOTPRINT, {"skip_nan": True, "padding_mode": "wrap"}),
}


def torch_gradients(function, *arrays):
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    return [grad.numpy() for grad in torch.autograd.grad(function(ck, torch, *tensors), tensors)]


def jax_gradients(function, *arrays):
    jax = pytest.importorskip("jax")
    with jax.enable_x64():
        gradients = jax.grad(lambda arrays: function(ck, jax.numpy, *arrays))
        return [np.asarray(grad) for grad in jax.jit(gradients)(arrays)]


both_frameworks = pytest.mark.parametrize("gradients", [torch_gradients, jax_gradients])


def check(gradients, function, *arrays):
    """Hold the gradients of a loss to the reference's central differences; 0 at a NaN."""

    def loss(lib, xp, *operands):
        return xp.sin(xp.nan_to_num(function(lib, *operands))).sum()

    rng = np.random.default_rng(1)
    for i, got in enumerate(gradients(loss, *arrays)):
        assert np.isfinite(got).all()
        assert not got[np.isnan(arrays[i])].any()
        for step in 1e-6 * rng.standard_normal((3, *got.shape)):
            ahead, behind = (
                loss(ck.reference, np, *arrays[:i], arrays[i] + move, *arrays[i + 1 :])
                for move in (step, -step)
            )
            np.testing.assert_allclose((got * step).sum(), (ahead - behind) / 2, atol=1e-12)


def pool(name, size, **options):
    q = [0.3] * (name == "quantile_pool")
    return lambda lib, x: getattr(lib, name)(x, size, *q, **WINDOW, **options)


@both_frameworks
@pytest.mark.parametrize("case", OPTIONS)
@pytest.mark.parametrize("name", sorted(set(WINDOW_POOLS) - {"median_pool", "min_pool"}))
def test_pools(gradients, name, case):
    size, options = OPTIONS[case]
    x = np.random.default_rng(0).standard_normal((2, 4, 6))
    if options.get("skip_nan"):
        x[0, :2, :3] = x[1, 2, 4] = np.nan  # Some windows hold nothing else.
    check(gradients, pool(name, size, **options), x)


@both_frameworks
def test_separable_filters_in_the_input_and_every_kernel(gradients):
    def function(lib, x, *kernels):
        modes = ("symmetric", "constant")
        return lib.correlate_separable(x, kernels, axes=(2, 0), padding=2, padding_mode=modes)

    rng = np.random.default_rng(0)
    check(gradients, function, *(rng.standard_normal(shape) for shape in [(4, 2, 5), 3, 2]))


@both_frameworks
def test_a_filter_with_a_mode_for_each_axis(gradients):
    def function(lib, x, kernel):
        return lib.convolve(x, kernel, padding="same", padding_mode=("edge", "wrap"))

    rng = np.random.default_rng(0)
    check(gradients, function, rng.standard_normal((4, 5)), rng.standard_normal((2, 3)))


@both_frameworks
def test_a_mean_that_had_to_be_summed_again(gradients):
    (got,) = gradients(lambda lib, xp, x: lib.avg_pool(x, 4).sum(), np.full(4, 3e38, "f4"))
    assert got.tolist() == [0.25] * 4


@pytest.mark.parametrize("framework", ["torch", "jax"])
@pytest.mark.parametrize("name", ["min_pool", "avg_pool", "var_pool", "median_pool"])
def test_vmap(framework, name):
    module = pytest.importorskip(framework)
    x = np.random.default_rng(0).standard_normal((3, 4, 6), "f4")
    x[1, 1, 1] = np.nan
    function = pool(name, FOOTPRINT, skip_nan=True)
    y = module.vmap(lambda x: function(ck, x))(getattr(module, "numpy", module).asarray(x))
    np.testing.assert_allclose(y, function(ck.reference, x), atol=1e-6)


@pytest.mark.parametrize(("traced", "backend"), [(False, None), (True, None), (True, "portable")])
@pytest.mark.parametrize("dtype", ["u1", "i4", "u4", "i8"])
def test_jax_saturates_without_64_bit_types(dtype, traced, backend):
    jax = pytest.importorskip("jax")
    x = np.array([2**31 - 1, 2**31 - 2, 5, -(2**31), -7, 8, 0, 1, 2, 4, 4, 4], "i4")

    @ck.config(backend=backend)
    def calls(lib, x, dtype):
        options = {"saturate": True, "dtype": dtype}
        return [
            lib.correlate(x, [2, -1], **options),
            lib.avg_pool(x[6:], 6, **options),
            lib.min_pool(x.astype("u4"), 2, padding=1, padding_mode="constant", **options),
        ]

    function = jax.jit(calls, static_argnums=(0, 2)) if traced else calls
    wanted = calls(ck.reference, x, dtype.replace("8", "4"))
    for got, want in zip(function(ck, jax.device_put(x), dtype), wanted, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
