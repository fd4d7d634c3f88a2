"""`convkit.mapped` against `convkit.conv`, the pools and torch, where they have its geometry."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pool_cases import assert_close
from strategies import assert_same, seeds, small_integers

import convkit as ck

quick = settings(max_examples=40)


@st.composite
def layers(draw):
    """The spatial shape and kernel of a layer, and its keywords. Pads suit torch's pools."""
    axes = []
    for _ in range(draw(st.integers(1, 3))):
        k, s, d = draw(st.integers(1, 4)), draw(st.integers(1, 3)), draw(st.integers(1, 2))
        axes.append(((k - 1) * d + draw(st.integers(1, 6)), k, s, draw(st.integers(0, k // 2)), d))
    spatial, kernel, *window = zip(*axes)
    return spatial, kernel, dict(zip(("stride", "padding", "dilation"), window))


def geometry_of(layer, channels, depth, **options):
    """The layer with a channel axis in front, on which the kernel's extent is `depth`."""
    spatial, kernel, window = layer
    return ck.ConvolveGeometry(
        (channels, *spatial),
        (depth, *kernel),
        stride=(1, *window["stride"]),
        lower_pad=(0, *window["padding"]),
        upper_pad=(0, *window["padding"]),
        dilation=(1, *window["dilation"]),
        **options,
    )


def operands(g, seed, dtype="f8"):
    rng = np.random.default_rng(seed)
    shapes = (2, *g.input_shape), (g.kernel_count, *g.kernel_shape), (2, *g.output_shape)
    return [small_integers(rng, shape, dtype) for shape in shapes]


def with_torch(name, dy, *arrays, **options):
    """The result of a function of `torch.nn.functional`, and its gradient for each array."""
    torch = pytest.importorskip("torch")
    leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
    y = getattr(torch.nn.functional, name)(*leaves, **options)
    y.backward(torch.tensor(dy))
    return [y.detach().numpy(), *(leaf.grad.numpy() for leaf in leaves)]


def with_convkit(name, dy, x, w, **options):
    return [
        ck.conv(x, w, **options),
        ck.conv_grad_input(dy, w, x.shape, **options),
        ck.conv_grad_weight(dy, x, w.shape[2:], **options),
    ]


@pytest.mark.parametrize("peer", [with_convkit, with_torch])
@quick
@given(layers(), st.integers(1, 3), st.sampled_from(["f8", "c16"]), seeds)
def test_grouped_convolution(peer, layer, groups, dtype, seed):
    g = geometry_of(layer, 2 * groups, 2, map_count=3 * groups, groups=groups)
    x, w, dy = operands(g, seed, dtype)
    y, dx, dw = peer(f"conv{len(layer[0])}d", dy, x, w, groups=groups, **layer[2])
    assert_same(ck.mapped.conv(x, w, g), y)
    assert_same(ck.mapped.conv_grad_input(dy, w, g), dx)
    assert_same(ck.mapped.conv_grad_weight(dy, x, g), dw)


@quick
@given(layers(), seeds)
def test_unshared_weights_are_local_conv(layer, seed):
    g = geometry_of(layer, 2, 2, map_count=3, sharing=False)
    x, w, _ = operands(g, seed)
    want = ck.local_conv(x, w.reshape(g.output_shape + g.kernel_shape), **layer[2])
    assert_same(ck.mapped.conv(x, w, g), want)


@quick
@given(layers(), st.booleans(), st.booleans(), seeds)
def test_pools_are_convkits(layer, ceil, include, seed):
    g = geometry_of(layer, 3, 1, ceil_out_dim=ceil)
    (x, _, dy), window = operands(g, seed), {"kernel_size": layer[1], "ceil_mode": ceil, **layer[2]}
    assert_same(ck.mapped.max_pool(x, g), ck.max_pool(x, **window))
    assert_same(ck.mapped.max_pool_grad(dy, x, g), ck.max_pool_grad(dy, x, **window))
    window["count_include_pad"] = include
    assert_close(ck.mapped.avg_pool(x, g, include), ck.avg_pool(x, **window), 4)
    assert_close(
        ck.mapped.avg_pool_grad(dy, g, include), ck.avg_pool_grad(dy, x.shape, **window), 4
    )


@quick
@given(layers(), st.booleans(), st.booleans(), seeds)
def test_pools_are_torchs(layer, ceil, include, seed):
    spatial, kernel, window = layer
    window = window | {"dilation": (1,) * len(kernel)}  # torch's averages have none
    g = geometry_of((spatial, kernel, window), 3, 1, ceil_out_dim=ceil)
    x, _, dy = operands(g, seed)
    options = {"kernel_size": kernel, "ceil_mode": ceil, **window}
    y, dx = with_torch(f"max_pool{len(kernel)}d", dy, x, **options)
    assert_same(ck.mapped.max_pool(x, g), y)
    assert_same(ck.mapped.max_pool_grad(dy, x, g), dx)
    del options["dilation"]
    y, dx = with_torch(f"avg_pool{len(kernel)}d", dy, x, count_include_pad=include, **options)
    assert_close(ck.mapped.avg_pool(x, g, include), y, 4)
    assert_close(ck.mapped.avg_pool_grad(dy, g, include), dx, 4)
