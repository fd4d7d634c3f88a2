"""The CPU pools and their gradients against torch, on the geometries that it can express."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pool_cases import assert_close
from strategies import assert_same, seeds, small_integers

import convkit as ck

torch = pytest.importorskip("torch")

ranks = st.integers(1, 3)


def torch_function(name, rank):
    return getattr(torch.nn.functional, f"{name}{rank}d")


def image(rng, least):
    """Small integers, so that most windows hold a tie, as an array and as a tracked tensor."""
    spatial = least + rng.integers(0, [6, 12, 70][-len(least) :])
    x = small_integers(rng, (2, 3, *spatial.tolist()))
    return x, torch.tensor(x, requires_grad=True)


def random_window(rng, kernel):
    return {
        "stride": tuple(rng.integers(1, 4, len(kernel)).tolist()),
        "padding": tuple(rng.integers(0, kernel // 2 + 1).tolist()),
        "ceil_mode": bool(rng.integers(2)),
    }


def pull_back(rng, y, tensor):
    """A random dy, and torch's gradient for it."""
    dy = small_integers(rng, tuple(y.shape))
    return dy, torch.autograd.grad(y, tensor, torch.tensor(dy))[0].numpy()


@settings(max_examples=40)
@given(ranks, seeds)
def test_max_pool_and_its_adjoints(rank, seed):
    rng = np.random.default_rng(seed)
    kernel, dilation = rng.integers(1, 6, rank), rng.choice([1, 1, 2], rank)
    x, tensor = image(rng, kernel * dilation)
    window = {**random_window(rng, kernel), "dilation": tuple(dilation.tolist())}
    kernel = tuple(kernel.tolist())
    want, winners = torch_function("max_pool", rank)(tensor, kernel, **window, return_indices=True)
    got, indices = ck.max_pool(x, kernel, **window, return_indices=True)
    assert_same(got, want.detach().numpy())
    assert_same(indices, winners.numpy())
    dy, dx = pull_back(rng, want, tensor)
    assert_same(ck.max_pool_grad(dy, x, kernel, **window), dx)
    planes = torch.zeros_like(tensor).flatten(2).scatter(2, winners.flatten(2), want.flatten(2))
    unpooled = ck.max_unpool(got, indices, x.shape, spatial_ndim=rank)
    assert_same(unpooled, planes.detach().numpy().reshape(x.shape))


@settings(max_examples=40)
@given(ranks, st.booleans(), seeds)
def test_avg_pool_and_its_gradient(rank, include_pad, seed):
    rng = np.random.default_rng(seed)
    kernel = rng.integers(1, 6, rank)
    x, tensor = image(rng, kernel)
    window = {**random_window(rng, kernel), "count_include_pad": include_pad}
    kernel = tuple(kernel.tolist())
    want = torch_function("avg_pool", rank)(tensor, kernel, **window)
    assert_close(ck.avg_pool(x, kernel, **window), want.detach().numpy())
    dy, dx = pull_back(rng, want, tensor)
    assert_close(ck.avg_pool_grad(dy, x.shape, kernel, **window), dx, scale=1)


@settings(max_examples=40)
@given(ranks, st.sampled_from([1, 2, 3, 1.5]), seeds)
def test_lp_pool(rank, p, seed):
    rng = np.random.default_rng(seed)
    kernel, stride = (tuple(rng.integers(1, 5, rank).tolist()) for _ in range(2))
    x, tensor = image(rng, np.array(kernel))
    size = kernel[0] if rank == 1 else kernel
    want = torch_function("lp_pool", rank)(tensor.detach().abs(), p, size, stride)
    assert_close(ck.lp_pool(x, kernel, stride=stride, p=p), want.numpy())


@settings(max_examples=40)
@given(ranks, seeds)
def test_adaptive_pools(rank, seed):
    rng = np.random.default_rng(seed)
    x, tensor = image(rng, np.ones(rank, int))
    bins, tensor = tuple(rng.integers(1, 12, rank).tolist()), tensor.detach()
    want, winners = torch_function("adaptive_max_pool", rank)(tensor, bins, return_indices=True)
    got, indices = ck.adaptive_max_pool(x, bins, return_indices=True)
    assert_same(got, want.numpy())
    assert_same(indices, winners.numpy())
    mean = torch_function("adaptive_avg_pool", rank)(tensor, bins)
    assert_close(ck.adaptive_avg_pool(x, bins), mean.numpy(), scale=1)
