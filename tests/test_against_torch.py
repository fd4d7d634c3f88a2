"""Values and gradients of convkit and its reference against torch, on random geometries."""

import numpy as np
import pytest
from api_calls import assert_close, both_libraries
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import LAYOUTS, normal, seeds

torch = pytest.importorskip("torch")
F = torch.nn.functional

pytestmark = both_libraries
few = settings(max_examples=40)
layouts = st.sampled_from(LAYOUTS)
dtypes = st.sampled_from(["f8", "c16"])


@st.composite
def geometries(draw, ranks=(1, 2, 3), dilated=True):
    """(spatial, kernel, window) with symmetric pads of at most half the kernel, as torch needs."""
    axes = []
    for _ in range(draw(st.sampled_from(ranks))):
        k, d = draw(st.integers(1, 4)), draw(st.integers(1, 1 + dilated))
        n = d * (k - 1) + 1 + draw(st.integers(0, 5))
        axes.append((n, k, draw(st.integers(1, 3)), draw(st.integers(0, k // 2)), d))
    spatial, kernel, stride, padding, dilation = zip(*axes)
    window = {"stride": stride, "padding": padding}
    return spatial, kernel, {**window, "dilation": dilation} if dilated else window


def tracked(rng, shape, dtype="f8"):
    return torch.tensor(normal(rng, shape, dtype), requires_grad=True)


def plain(tensor, layout="channels_first"):
    """A tensor as a NumPy array in `layout`."""
    array = tensor.detach().resolve_conj().numpy()
    return np.moveaxis(array, 1, -1).copy() if layout == "channels_last" else array


def backward(rng, y, layout):
    """Send a random gradient back from `y`, and return it."""
    dy = torch.tensor(normal(rng, y.shape, plain(y).dtype))
    y.backward(dy)
    return plain(dy, layout)


@few
@given(
    geometry=geometries(),
    groups=st.integers(1, 3),
    mode=st.sampled_from(["zeros", "reflect", "replicate", "circular"]),
    layout=layouts,
    dtype=dtypes,
    seed=seeds,
)
def test_conv_and_its_gradients(lib, geometry, groups, mode, layout, dtype, seed):
    (spatial, kernel, window), rng = geometry, np.random.default_rng(seed)
    inputs, outputs = rng.integers(1, 4, 2)
    x = tracked(rng, (2, inputs * groups, *spatial), dtype)
    w = tracked(rng, (outputs * groups, inputs, *kernel), dtype)
    bias = tracked(rng, w.shape[:1], dtype)
    flat = [p for p in window["padding"][::-1] for _ in range(2)]
    fill = (0, 1.5, 0.5 - 2j if dtype == "c16" else -2)[seed % 3]
    # F.pad takes no complex value.
    padded = F.pad(x - fill, flat) + fill if mode == "zeros" else F.pad(x, flat, mode)
    y = getattr(F, f"conv{len(kernel)}d")(
        padded, w, bias, **{**window, "padding": 0}, groups=groups
    )
    dy, image = backward(rng, y, layout), plain(x, layout)

    options = {**window, "groups": groups, "padding_mode": mode, "layout": layout}
    options["fill_value"] = fill
    assert_close(lib.conv(image, plain(w), plain(bias), **options), plain(y, layout))
    assert_close(lib.conv_grad_input(dy, plain(w), image.shape, **options), plain(x.grad, layout))
    assert_close(lib.conv_grad_weight(dy, image, kernel, **options), plain(w.grad))


@few
@given(geometry=geometries(), groups=st.integers(1, 2), layout=layouts, dtype=dtypes, seed=seeds)
def test_conv_transpose(lib, geometry, groups, layout, dtype, seed):
    (spatial, kernel, window), rng = geometry, np.random.default_rng(seed)
    x = tracked(rng, (2, 2 * groups, *spatial), dtype)
    w, bias = tracked(rng, (2 * groups, 3, *kernel), dtype), tracked(rng, (3 * groups,), dtype)
    extras = rng.integers(np.maximum(window["stride"], window["dilation"])).tolist()
    options = {**window, "groups": groups, "output_padding": extras}
    want = getattr(F, f"conv_transpose{len(kernel)}d")(x, w, bias, **options)
    got = lib.conv_transpose(plain(x, layout), plain(w), plain(bias), **options, layout=layout)
    assert_close(got, plain(want, layout))


@few
@given(geometry=geometries(ranks=[2]), dtype=dtypes, seed=seeds)
def test_unfold_and_fold(lib, geometry, dtype, seed):
    (spatial, kernel, window), rng = geometry, np.random.default_rng(seed)
    x = tracked(rng, (2, 3, *spatial), dtype)
    cols = F.unfold(x, kernel, **window)
    assert_close(lib.im2col(plain(x), kernel, **window, flatten=True), plain(cols))
    want = F.fold(cols, spatial, kernel, **window)
    assert_close(lib.col2im(plain(cols), tuple(x.shape), kernel, **window), plain(want))


@few
@given(geometry=geometries(), ceil=st.booleans(), layout=layouts, seed=seeds)
def test_max_pool_its_gradient_and_unpool(lib, geometry, ceil, layout, seed):
    (spatial, kernel, window), rng = geometry, np.random.default_rng(seed)
    x = torch.tensor(normal(rng, (2, 3, *spatial)).round(), requires_grad=True)  # with many ties
    options = {**window, "ceil_mode": ceil}
    y, indices = getattr(F, f"max_pool{len(kernel)}d")(x, kernel, **options, return_indices=True)
    dy, image = backward(rng, y, layout), plain(x, layout)

    values, cells = lib.max_pool(image, kernel, **options, layout=layout, return_indices=True)
    assert_close(values, plain(y, layout))
    assert_close(cells, plain(indices, layout))
    dx = lib.max_pool_grad(dy, image, kernel, **options, layout=layout)
    assert_close(dx, plain(x.grad, layout))
    want = torch.zeros_like(x).flatten(2).scatter(2, indices.flatten(2), y.flatten(2))
    got = lib.max_unpool(values, cells, image.shape, spatial_ndim=len(kernel), layout=layout)
    assert_close(got, plain(want.reshape(x.shape), layout))


@few
@given(
    geometry=geometries(dilated=False),
    ceil=st.booleans(),
    include=st.booleans(),
    layout=layouts,
    seed=seeds,
)
def test_avg_pool_its_gradient_and_lp_pool(lib, geometry, ceil, include, layout, seed):
    (spatial, kernel, window), rng = geometry, np.random.default_rng(seed)
    x = tracked(rng, (2, 3, *spatial))
    options = {**window, "ceil_mode": ceil, "count_include_pad": include}
    y = getattr(F, f"avg_pool{len(kernel)}d")(x, kernel, **options)
    dy, image = backward(rng, y, layout), plain(x, layout)

    assert_close(lib.avg_pool(image, kernel, **options, layout=layout), plain(y, layout))
    dx = lib.avg_pool_grad(dy, image.shape, kernel, **options, layout=layout)
    assert_close(dx, plain(x.grad, layout))
    size = kernel if len(kernel) > 1 else kernel[0]  # lp_pool1d takes no tuple
    for p in (1, 2, 2.5):
        want = getattr(F, f"lp_pool{len(kernel)}d")(x.abs(), p, size, window["stride"])
        got = lib.lp_pool(image, kernel, stride=window["stride"], p=p, layout=layout)
        assert_close(got, plain(want, layout))


@few
@given(
    axes=st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=3),
    layout=layouts,
    seed=seeds,
)
def test_adaptive_pools(lib, axes, layout, seed):
    spatial, bins = zip(*axes)
    x = tracked(np.random.default_rng(seed), (2, 3, *spatial))
    want = getattr(F, f"adaptive_avg_pool{len(bins)}d")(x, bins)
    assert_close(lib.adaptive_avg_pool(plain(x, layout), bins, layout=layout), plain(want, layout))
    wanted = getattr(F, f"adaptive_max_pool{len(bins)}d")(x, bins, return_indices=True)
    results = lib.adaptive_max_pool(plain(x, layout), bins, layout=layout, return_indices=True)
    for got, want in zip(results, wanted, strict=True):
        assert_close(got, plain(want, layout))
