"""Types that NumPy lacks give float32's answer, rounded once; JAX without x64 gives 32 bits."""

import numpy as np
import pytest
from library_cases import FUNCTIONS, as_tuple, assert_close, random_call

import convkit as ck
from convkit._backends.portable.library import NARROWER

NARROW = ["bfloat16", pytest.param("float8_e5m2", marks=pytest.mark.slow)]


def narrow_call(name, seed):
    """A float32 call with no float32 weights of its own, which would widen the result."""
    call = random_call(name, np.random.default_rng(seed), "f4")
    if call.options.get("weights") is not None:
        call.options["weights"] = call.options["weights"].tolist()
    return call


@pytest.mark.parametrize("narrow", NARROW)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_torch(name, narrow):
    torch = pytest.importorskip("torch")

    def rounded(a):
        return torch.tensor(a).to(getattr(torch, narrow)) if a.dtype == "f4" else torch.tensor(a)

    for seed in range(3):
        call = narrow_call(name, seed)
        results = as_tuple(call.on(*map(rounded, call.arrays)))
        for got, want in zip(results, map(rounded, call.want), strict=True):
            assert got.dtype == want.dtype, call
            assert_close(got.double().numpy(), want.double().numpy(), call)


@pytest.mark.slow
@pytest.mark.parametrize("narrow", NARROW)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_jax(name, narrow):
    jax = pytest.importorskip("jax")

    def rounded(a):
        stored = NARROWER.get(a.dtype, a.dtype)
        return a.astype(getattr(jax.numpy, narrow) if a.dtype == "f4" else stored)

    call = narrow_call(name, 0)
    results = as_tuple(call.on(*(jax.device_put(rounded(a)) for a in call.arrays)))
    for got, want in zip(results, map(rounded, call.want), strict=True):
        assert got.dtype == want.dtype, call
        assert_close(np.asarray(got).astype("f8"), want.astype("f8"), call)


@pytest.mark.parametrize(
    ("jit", "backend"),
    [(False, None), *(pytest.param(True, b, marks=pytest.mark.slow) for b in (None, "portable"))],
)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_jax_without_x64(name, jit, backend):
    jax = pytest.importorskip("jax")
    call = random_call(name, np.random.default_rng(1), "i2")
    with jax.enable_x64(False), ck.config(backend=backend):
        results = as_tuple(
            (jax.jit(call.on) if jit else call.on)(*map(jax.device_put, call.arrays))
        )
    for got, want in zip(results, call.want, strict=True):
        assert_close(np.asarray(got), want.astype(NARROWER.get(want.dtype, want.dtype)), call)
