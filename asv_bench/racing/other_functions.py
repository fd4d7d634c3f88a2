"""The functions that no row covers, each beside torch's way to compute it."""

from functools import partial

import torch
from torch.nn import functional

import convkit as ck
from benchmarks.workloads import random


def _convolutions():
    for shape, w_shape, options in (
        ((4, 128, 28, 28), (128, 64, 4, 4), {"stride": 2, "padding": 1}),
        ((4, 128, 28, 28), (128, 64, 2, 2), {"stride": 2}),
        ((1, 32, 16, 16, 16), (32, 16, 2, 2, 2), {"stride": 2}),
    ):
        x, w = random(shape), random(w_shape, seed=1)
        theirs = getattr(functional, f"conv_transpose{x.ndim - 2}d")
        yield (
            f"conv_transpose {'x'.join(map(str, w_shape[2:]))}",
            partial(ck.conv_transpose, x, w, **options),
            partial(theirs, torch.from_numpy(x), torch.from_numpy(w), **options),
        )
    x, w = random((8, 16, 32, 32)), random((16, 30, 30, 16, 3, 3), seed=1)
    image, weights = torch.from_numpy(x), torch.from_numpy(w).reshape(16, 900, 144)
    yield (
        "local_conv",
        partial(ck.local_conv, x, w),
        lambda: torch.einsum("nkp,opk->nop", functional.unfold(image, 3), weights),
    )


def _pools():
    x = random((8, 64, 56, 56))
    t, window = torch.from_numpy(x), {"stride": 2, "padding": 1}
    yield (
        "max_pool with indices",
        partial(ck.max_pool, x, 3, **window, return_indices=True),
        partial(functional.max_pool2d, t, 3, **window, return_indices=True),
    )
    for p in (2, 3):
        ours = partial(ck.lp_pool, abs(x), 2, p=p)
        yield f"lp_pool p={p}", ours, partial(functional.lp_pool2d, t.abs(), p, 2)
    for kind in ("avg", "max"):
        for size in (1, 7, 10):
            name = f"adaptive_{kind}_pool"
            theirs = partial(getattr(functional, f"{name}2d"), t, size)
            yield f"{name} to {size}", partial(getattr(ck, name), x, size), theirs

    y, indices = functional.max_pool2d(t, 2, return_indices=True)
    yield (
        "max_unpool",
        partial(ck.max_unpool, y.numpy(), indices.numpy(), x.shape),
        partial(functional.max_unpool2d, y, indices, 2),
    )
    dy, aten = torch.from_numpy(random(y.shape, seed=1)), torch.ops.aten

    def max_backward():
        # max_pool_grad starts from x, so torch finds its indices here too.
        _, winners = functional.max_pool2d(t, 3, **window, return_indices=True)
        return aten.max_pool2d_with_indices_backward(dy, t, [3], [2], [1], [1], False, winners)

    yield "max_pool_grad", partial(ck.max_pool_grad, dy.numpy(), x, 3, **window), max_backward
    yield (
        "avg_pool_grad",
        partial(ck.avg_pool_grad, dy.numpy(), x.shape, 3, **window),
        partial(aten.avg_pool2d_backward, dy, t, [3], [2], [1], False, False, None),
    )


def pairs(threads):
    """Yield a name, convkit's call and torch's."""
    torch.set_num_threads(threads)
    yield from _convolutions()
    yield from _pools()
