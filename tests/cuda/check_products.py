"""The matrix product's tiles, its ways of finding the padding and of storing, and its long sums.

Products as small as a check can afford all share one general kernel, unless `tiled` says otherwise.
"""

import contextlib

import cupy
import numpy as np
import pytest
from device_cases import (
    BOUNDS,
    agree,
    assert_close,
    launching,
    pick,
    random_case,
    recorded_launches,
    upload,
    values,
)
from strategies import normal, small_integers

import convkit as ck
from convkit._backends.cuda import launch, product, tiling
from convkit._backends.cuda.tiling import FOLDED, MARGINS, TILES, UNPADDED, Tile

FIRST, LAST = "channels_first", "channels_last"


@contextlib.contextmanager
def tiled(tile=None, *, name="gemm", split=False, wide=False):
    """Plan as for a large product, with `tile` or else the smallest one.

    Yields a list that gets the constants of each planned kernel of that `name`.
    """
    kernels, make = [], launch._kernel

    def recorded(file, kernel, constants):
        if kernel == name:
            kernels.append(dict(constants))
        return make(file, kernel, constants)

    with pytest.MonkeyPatch.context() as patch, launching(wide):
        patch.setattr(launch, "_kernel", recorded)
        patch.setattr(product, "_SMALL_PRODUCT", 0)
        patch.setattr(tiling, "TILES", {size: [tile or own[0]] for size, own in TILES.items()})
        if not split:
            patch.setattr(product, "_ENOUGH_BLOCKS", 0)
        yield kernels


def layer(rng, x, w, dtype, layout=FIRST):
    """Small integers for x, of a shape given with channels first, for w and for a bias."""
    x, w, bias = (small_integers(rng, shape, dtype, 2) for shape in (x, w, w[:1]))
    return np.moveaxis(x, 1, -1).copy() if layout == LAST else x, w, bias


@pytest.mark.parametrize(
    ("dtype", "tile", "layout", "padding"),
    [
        ("f4", Tile(4, 2, 8, 8), FIRST, 1),
        ("f4", Tile(2, 2, 8, 8), LAST, 1),
        ("f4", Tile(4, 1, 8, 8), FIRST, 0),
        ("f4", Tile(1, 4, 8, 8), LAST, 0),
        ("f4", Tile(1, 4, 2, 8), FIRST, 1),
        ("f4", Tile(1, 4, 1, 8), LAST, 1),
        ("f2", Tile(4, 2, 8, 8), FIRST, 1),
        ("f2", Tile(2, 2, 8, 8), LAST, 0),
        ("f8", Tile(2, 2, 8, 4), FIRST, 1),
        ("c16", Tile(1, 4, 2, 2), LAST, 1),
    ],
    ids=str,
)
def test_a_tile_and_its_ragged_neighbours(rng, dtype, tile, layout, padding):
    assert tile in TILES[np.dtype(dtype).itemsize]
    # The first has results in aligned runs. The second has none, and is long enough to be carried.
    for filters, channels, columns in (tile.filters + 4, 9, 12), (tile.filters - 1, 30, 11):
        x = (1, channels, tile.pixels // columns + 3 - 2 * padding, columns + 2 - 2 * padding)
        operands = layer(rng, x, (filters, channels, 3, 3), dtype, layout)
        with tiled(tile) as kernels:
            agree("conv", *operands, padding=padding, fill_value=1, layout=layout, exact=True)
        (kernel,) = kernels
        assert kernel["BORDER"] == (MARGINS if padding else UNPADDED)
        assert (kernel["Weight"] == "Half") == (dtype == "f2")
        assert kernel["ALONG_TERMS"] == (layout == LAST)


@pytest.mark.parametrize(("dtype", "rounds"), [("f4", 16), ("f2", 4)])
def test_margins_on_random_geometries(dtype, rounds):
    borders = set()
    for number in range(rounds):
        rng = np.random.default_rng(number)
        groups = pick(rng, 1, 2)
        case = random_case(rng, 2, channels=groups * pick(rng, 8, 9))
        options = dict(case.window, groups=groups, flip=pick(rng, False, True), exact=True)
        x = values(rng, case.shape, dtype)
        w = values(rng, (groups * pick(rng, 8, 11), case.channels // groups, *case.kernel), dtype)
        with tiled(split=True) as kernels:
            dy = values(rng, agree("conv", x, w, **options, fill_value=2).shape, dtype)
            agree("conv_grad_input", dy, w, case.shape, **options)
            agree("conv_grad_weight", dy, x, case.kernel, **options, fill_value=-1)
        borders |= {kernel["BORDER"] for kernel in kernels}
    assert borders == {UNPADDED, MARGINS}


@pytest.mark.parametrize(("depth", "border"), [(63, MARGINS), (64, FOLDED)])
def test_margins_serve_while_they_fit_a_word(rng, depth, border):
    operands = layer(rng, (1, 2, 40, 40), (8, 2, 3, 3), "f4")
    with tiled() as kernels:
        agree("conv", *operands, padding=depth, dilation=(62, 61), exact=True)
        agree("conv", *operands, padding=depth, dilation=depth, stride=3, exact=True)
    assert kernels[-1]["BORDER"] == border


def test_margins_with_wide_indices_and_four_axes(rng):
    operands = layer(rng, (2, 2, 3, 4, 3, 9), (9, 2, 2, 3, 1, 3), "f4")
    with tiled(Tile(4, 2, 4, 8), wide=True) as kernels:
        agree("conv", *operands, padding=((1, 0), (2, 1), (0, 3), (1, 1)), exact=True)
    assert [(k["BORDER"], k["Index"]) for k in kernels] == [(MARGINS, "int64")]


@pytest.mark.parametrize("layout", [FIRST, LAST])
def test_an_out_that_is_not_aligned_for_vectors(rng, layout):
    operands = layer(rng, (2, 3, 4, 8), (8, 3, 3, 3), "f4", layout)
    want = ck.reference.conv(*operands, padding=1, layout=layout)
    block = upload(np.full(want.size + 2, 7, "f4"))
    out = cupy.ndarray(want.shape, want.dtype, block.data + 4, want.strides)
    ck.conv(*map(upload, operands), padding=1, layout=layout, out=out)
    np.testing.assert_array_equal(block.get(), [7, *want.ravel(), 7])


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_terms_and_pixels_that_fill_up_a_tile_add_nothing(rng, dtype):
    # They repeat the first term and the last pixel, so those are where the infinities lie.
    x, w = (np.abs(normal(rng, s, dtype)) + 1 for s in ((1, 3, 9, 10), (9, 3, 3, 3)))
    x[0, 0, 2, 2], x[0, 1, 5, 5], x[0, 2, -1, -1], w[0, 0, 0, 0] = np.inf, np.nan, -np.inf, np.inf
    for planning in launching, tiled:
        with planning():
            for fill in 1, np.inf, np.nan:
                assert np.isfinite(agree("conv", x, w, padding=1, fill_value=fill)).any()


def test_an_infinity_outlasts_the_carries():
    x, w = np.ones((1, 600, 1, 32), "f4"), np.ones((8, 600, 1, 1), "f4")
    x[0, 0, 0, 0], x[0, 300, 0, 1], x[0, -1, 0, 2] = np.inf, -np.inf, np.nan
    with tiled():
        agree("conv", x, w, exact=True)


@pytest.mark.parametrize(("dtype", "result"), [("f4", "f4"), ("f2", "f4"), ("f2", "f2")])
@pytest.mark.parametrize("terms", [256, 500, 4000])
def test_each_sum_of_equal_terms_meets_the_bound(rng, dtype, result, terms):
    # Their rounding errors all have one sign. Each result has a term of its own.
    x, w = (rng.uniform(0.5, 1, shape).astype(dtype) for shape in ((1, 1, 1, 32), (16, 1, 1, 1)))
    want = x[0, 0].astype("f8") * w[:, 0].astype("f8") * terms
    with tiled(), recorded_launches() as launched:
        got = ck.conv(*(upload(a.repeat(terms, 1)) for a in (x, w)), dtype=result).get()
    assert launched == ["gemm"]
    np.testing.assert_allclose(got[0], want, rtol=BOUNDS[got.itemsize])


@pytest.mark.parametrize(
    ("w_type", "options", "weight"),
    [
        ("f2", {}, "Half"),
        ("f2", {"fill_value": -0.375, "activation": "relu"}, "Half"),
        ("f2", {"fill_value": 0.1, "dtype": "f4"}, "float"),
        ("f2", {"fill_value": 1e6, "dtype": "f4"}, "float"),
        ("f4", {}, "float"),
        ("f2", {"dtype": "f8"}, "double"),
    ],
)
def test_tensor_cores_get_only_what_float16_holds(rng, w_type, options, weight):
    x, w = normal(rng, (2, 5, 6, 7), "f2"), normal(rng, (9, 5, 3, 3), w_type)
    bias, options = normal(rng, (9,), "f2"), dict(options, padding=1)
    with tiled() as kernels:
        want = agree("conv", x, w, bias, **options)
        assert_close(ck.PreparedConv(w, bias, **options)(upload(x)).get(), want)
    assert {kernel["Weight"] for kernel in kernels} == {weight}


def test_float16_gradients_use_tensor_cores_and_keep_subnormals(rng):
    x, w, _ = layer(rng, (2, 8, 6, 7), (9, 8, 3, 3), "f2")
    dy = small_integers(rng, (2, 9, 6, 7), "f2") * np.finfo("f2").smallest_subnormal
    with tiled() as kernels:
        assert agree("conv_grad_input", dy, w, x.shape, padding=1, exact=True).any()
        agree("conv_grad_input", dy, w, x.shape, padding=1, padding_mode="edge", exact=True)
        assert agree("conv_grad_weight", dy, x, (3, 3), padding=1, exact=True).any()
    assert [kernel["Weight"] for kernel in kernels] == ["Half"] * 3


def test_a_long_weight_gradient_is_split_and_carried(monkeypatch):
    monkeypatch.setattr(product, "_ENOUGH_BLOCKS", 6)
    x, dy = np.full((2, 3, 70, 70), 0.1, "f4"), np.ones((2, 8, 70, 70), "f4")
    with tiled(split=True), recorded_launches() as launched:
        got = ck.conv_grad_weight(upload(dy), upload(x), (1, 1)).get()
    assert launched == ["gemm", "finish"]
    assert_close(got, np.full_like(got, np.float64(x.flat[0]) * 9800))


def test_an_unsplit_product_carries_its_sums(monkeypatch):
    monkeypatch.setattr(product, "_ENOUGH_BLOCKS", 0)
    x, w = np.full((1, 1000, 42), 0.1, "f4"), np.ones((2, 1000, 5), "f4")
    with launching(), recorded_launches() as launched:
        agree("conv", x, w)
        agree("correlate", np.full(5040, 0.1, "f4"), np.ones(5000, "f4"))
    assert launched == ["gemm", "depthwise"]


@pytest.mark.parametrize("layout", [FIRST, LAST])
def test_tall_depthwise_tiles(rng, layout):
    x, w, bias = layer(rng, (2, 5, 83, 37), (10, 1, 5, 3), "f4", layout)
    x[0, 3, 3, 3] = np.nan
    with tiled(name="depthwise") as kernels:
        agree("conv", x, w, bias, padding=2, fill_value=3, groups=5, layout=layout, exact=True)
    assert [kernel["ROWS"] for kernel in kernels] == [14]
