"""The shapes that choose each kernel, long sums, special values and empty arrays."""

import numpy as np
import pytest
from device_cases import agree, assert_close, launching, upload
from pool_cases import tied
from strategies import LAYOUTS, MODES, NUMERIC_DTYPES, in_form, normal, small_integers

import convkit as ck

widths = pytest.mark.parametrize("wide", [False, True], ids=["32bit", "64bit"])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("x", "w", "options", "kernels"),
    [
        ((2, 3, 9, 10), (70, 3, 3, 3), {"padding": 1}, ["gemm"]),
        ((1, 40, 5, 7), (20, 40, 3, 3), {"padding": 1}, ["gemm", "finish"]),
        ((1, 25, 6, 7), (2, 25, 3, 3), {"padding": 1}, ["gemm"]),
        ((1, 37, 16, 9), (37, 1, 3, 3), {"padding": 1, "groups": 37}, ["depthwise"]),
        ((1, 1, 75, 131), (3, 1, 3, 3), {"padding": 1}, ["depthwise"]),
        ((1, 2, 20, 20), (4, 1, 13, 13), {"padding": 2, "groups": 2}, ["depthwise"]),
        ((9, 1, 600), (1, 1, 5), {"stride": 2}, ["depthwise"]),
        ((1, 1, 40, 9), (1, 1, 33, 2), {}, ["direct"]),
        ((1, 1, 8, 3100), (1, 1, 2, 2), {"dilation": (1, 3000)}, ["direct"]),
        ((1, 1, 50, 50), (1, 1, 49, 49), {}, ["direct", "finish"]),
    ],
)
def test_each_convolution_kernel(rng, launched, x, w, options, kernels, layout):
    x, w = small_integers(rng, x, "f4"), small_integers(rng, w, "f4")
    if layout == "channels_last":
        x = np.moveaxis(x, 1, -1).copy()
    bias = small_integers(rng, w.shape[:1], "f4")
    with launching(most_blocks=3):
        agree("conv", x, w, bias, **options, layout=layout, exact=True)
    assert launched == kernels


@pytest.mark.parametrize(
    ("dtype", "activation", "wide"),
    [
        ("f4", "gelu", False),
        ("f2", "silu", True),
        ("f8", (-1.5, None), False),
        ("u1", (0, 9), False),
        ("c8", None, False),
    ],
)
def test_add_and_activation(rng, launched, dtype, activation, wide):
    source = "i2" if dtype == "u1" else dtype
    x, w = small_integers(rng, (2, 2, 12), source), small_integers(rng, (2, 2, 3), source)
    options = {"padding": 1, "dtype": dtype, "activation": activation}
    add = small_integers(rng, x.shape, dtype)
    if add.dtype.kind == "f":
        add[0, 0, :3] = np.nan, np.inf, -np.inf
    with launching(wide, most_blocks=1):
        agree("conv", x, w, **options)
        agree("conv", x[:0], w, add=add[:0], **options)
        for name in "conv", "conv_transpose":
            want = agree(name, x, w, add=in_form(add, "reversed"), **options)
            assert launched[-1] == "ending"
        layer, total = ck.PreparedConvTranspose(w, **options), upload(add)
        assert_close(layer(upload(x), total, add=total).get(), want)


def test_a_split_sum_with_wide_indices(rng, launched):
    with launching(wide=True):
        agree("correlate", *(small_integers(rng, (n,), "f4") for n in (2403, 2400)), exact=True)
    assert launched == ["direct", "finish"]


@pytest.mark.parametrize(("dtype", "taps"), [("f4", 3), ("f4", 64), ("f8", 3), ("c8", 3)])
def test_a_finite_mean_does_not_overflow(rng, dtype, taps):
    x = (np.finfo(dtype).max * rng.uniform(0.6, 0.9, (2, 2, 2 * taps))).astype(dtype)
    x[1, 1] = 1
    assert np.isfinite(agree("avg_pool", x, (taps,))).all()
    agree("adaptive_avg_pool", x, (2,))
    agree("mapped.avg_pool", x, ck.ConvolveGeometry((2 * taps,), (taps,)))


@pytest.mark.parametrize("dtype", NUMERIC_DTYPES)
def test_every_type(rng, dtype):
    x = small_integers(rng, (2, 2, 12), dtype)
    agree("conv", x, small_integers(rng, (3, 2, 3), dtype), padding=1, exact=True)
    if x.dtype.kind != "c":
        agree("max_pool", x, (2,), padding=2, return_indices=True, exact=True)
        agree(
            "min_pool", tied(rng, x.shape, dtype), (2,), padding=2, return_indices=True, exact=True
        )


def test_eight_axes(rng):
    x, kernel = small_integers(rng, (1, 3, 3, 2, 1, 2, 2, 1, 2, 3), "f4"), (2, 1, 1, 2, 1, 1, 2, 2)
    y = agree("avg_pool", x, kernel, stride=1)
    agree("avg_pool_grad", y, x.shape, kernel, stride=1)


def test_mixed_and_requested_types(rng):
    x = rng.integers(0, 2**16, 50).astype("u2")
    agree("correlate", x, normal(rng, (4,), "f4"), dtype="f4")
    agree("correlate", x, np.array([300, -7], "i2"), dtype="i1")
    agree("convolve", normal(rng, (50,), "f4"), normal(rng, (4,), "c8"))
    agree("correlate", np.full(50, -(2**62) - 1), np.array([3, 5]))


def test_cells_move_bit_for_bit(rng):
    bits = rng.integers(0, 2**32, (2, 5, 6, 8), np.uint32)
    bits[0, 0, 0, :3] = 1, 0x7F800001, 0x80000000  # a subnormal, a signalling NaN and -0
    for form in ("plain", "unaligned"):
        x = in_form(bits.view("f4"), form)
        options = {"padding": 1, "layout": "channels_last", "order": "OFC", "fill_value": -0.0}
        got = ck.im2col(upload(x), 3, **options).get()
        assert got.tobytes() == ck.reference.im2col(x, 3, **options).tobytes()


@pytest.mark.parametrize("dtype", ["S35", "U260"])
def test_cells_too_long_for_a_kernels_arguments(rng, dtype):
    size = np.dtype(dtype).itemsize // np.dtype(f"{dtype[0]}1").itemsize
    letters = rng.choice(list("abcdefgh"), (13, size))
    *cells, fill = np.array(list(map("".join, letters)), dtype)
    x = np.array(cells).reshape(3, 4)
    agree("pad", x, ((1, 0), (-1, 2)), constant_values=fill, exact=True)
    agree("im2col", x[0, ::-1], 2, padding=1, fill_value=fill, exact=True)


def test_unaligned_operands_are_copied_first(rng):
    x, w = (in_form(normal(rng, shape, "f4"), "unaligned") for shape in ((2, 2, 40), (9, 2, 3)))
    agree("conv", x, w)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("shape", "pads"),
    [
        ((150, 3, 40), ((0, 0), (1, 1), (2, 1))),  # threads walk across planes
        ((4, 100, 40), ((0, 0), (130, 70), (0, 3))),  # down rows, through several periods
        ((4, 20, 40), ((0, 0), (3, -2), (1, 1))),  # the same, again in each plane
        ((1, 1, 5000), ((0, 0), (0, 0), (700, 6000))),  # along a row, far apart
    ],
)
def test_long_walks(rng, shape, pads, mode):
    x = normal(rng, shape, "f4")
    agree("pad", x, pads, mode, constant_values=((1, 2), (3, 4), (5, 6)), exact=True)
    window = {"padding": pads[1:], "stride": (1, 2), "ceil_mode": True, "padding_mode": mode}
    agree("im2col", x, (1, 2), **window, fill_value=7, exact=True)


def test_col2im_of_many_planes(rng):
    cols = small_integers(rng, (3, 7, 3, 3, 5, 6), "f4")
    agree("col2im", cols, (3, 7, 5, 6), 3, padding=1, exact=True)


def test_patches_move_as_wide_words(rng):
    agree(
        "im2col", normal(rng, (2, 3, 16, 26), "f4")[..., :24], 4, stride=4, order="OCF", exact=True
    )


def test_pad_of_few_or_no_cells():
    agree("pad", np.array(3.0), 1, exact=True)
    agree("pad", np.ones((0, 2), "f4"), 1, constant_values=4, exact=True)
    agree("pad", np.ones(3, "f4"), (-5, 4), constant_values=(1, 2), exact=True)
    agree("pad", np.ones((1, 2), "f4"), 3, "reflect", exact=True)


@widths
def test_a_warp_shares_a_large_window(rng, wide):
    x = small_integers(rng, (2, 3, 13, 15), "f4", limit=40)
    x[0, 0, 3, 4:6], x[0, 1] = np.nan, -np.inf
    with launching(wide, most_blocks=2):
        for name in ("max_pool", "min_pool"):
            agree(name, x, 7, stride=4, padding=8, return_indices=True, exact=True)
        agree("adaptive_avg_pool", x, (1, 2))
        agree("lp_pool", x, 7, stride=4, padding=8, p=3)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_the_order_of_special_values(rng, dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    cells = np.array([0.0, -0.0, tiny, 2 * tiny, -tiny, np.inf, -np.inf, np.nan, -np.nan, 1], dtype)
    for name in ("max_pool", "min_pool"):
        agree(name, rng.choice(cells, 400), 2, return_indices=True, exact=True)


def test_norms_neither_overflow_nor_underflow():
    x = np.array([3e30, 4e30, 3e-30, 4e-30, 0, 0, np.inf, 1], "f4")
    want = np.array([5e30, 5e-30, 0, np.inf], "f4")
    np.testing.assert_allclose(ck.lp_pool(upload(x), 2).get(), want, rtol=1e-6)


@pytest.mark.parametrize(("filters", "groups"), [(9, 1), (2, 2)])
def test_a_nan_reaches_only_its_windows(rng, filters, groups):
    x = normal(rng, (1, 2, 12, 12), "f4")
    x[0, 0, 0, 0], x[0, 1, 5, 6], x[0, 1, -1, -1] = np.nan, np.inf, -np.inf
    w = normal(rng, (filters, 2 // groups, 3, 3), "f4")
    agree("conv", x, w, padding=1, groups=groups)
    agree("conv_transpose", x, normal(rng, (2, filters // groups, 3, 3), "f4"), groups=groups)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_long_sums_meet_the_bound(dtype):
    # Equal terms are the worst case: their rounding errors all have one sign.
    n, tenth = 60_000, np.array(0.1, dtype)
    x, ones = upload(np.full((1, 1, n), tenth)), upload(np.ones((1, 1, n), dtype))
    assert_close(ck.avg_pool(x, (n,)).get().ravel(), tenth[None])
    assert_close(ck.conv_grad_weight(ones, x, (1,)).get().ravel(), tenth[None] * n)
    edge = ck.col2im(x, (1, 1), (1,), padding=(n - 1, 0), padding_mode="edge")
    assert_close(edge.get().ravel(), tenth[None] * n)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_mean_restores_x_exactly(rng, dtype):
    x = normal(rng, (2, 11, 13), dtype)
    x[0, 3, 3:6] = np.inf, np.finfo(dtype).max, np.nan
    window = {"stride": (1, 2), "padding": "cover"}
    cols = ck.im2col(upload(x), (3, 5), **window)
    for weights in (None, upload(rng.uniform(0.1, 1, (3, 5)).astype(dtype))):
        got = ck.col2im(cols, x.shape, (3, 5), **window, reduce="mean", weights=weights)
        np.testing.assert_array_equal(got.get(), x, strict=True)


def test_empty_arrays():
    x, w = np.ones((0, 2, 5), "f4"), np.ones((3, 2, 2), "f4")
    agree("im2col", x, (2,))
    agree("col2im", np.ones((0, 2, 2, 4), "f4"), x.shape, (2,))
    agree("avg_pool", x, (2,))
    agree("max_pool_grad", x[..., :2], x, (2,))
    agree("max_unpool", x, x.astype(int), (0, 2, 9), spatial_ndim=1)
    dy = agree("conv", x, w)
    agree("conv_grad_input", dy, w, x.shape)
    agree("conv_grad_weight", dy, x, (2,))
    hollow = np.ones((1, 2, 0), "f4")
    agree("conv", hollow, w, padding=2, fill_value=3)
    agree("max_pool", hollow, (2,), padding=2, return_indices=True)


def test_huge_positions_choose_wide_indices(rng):
    x = small_integers(rng, (1, 2, 5), "f4")
    window = {"stride": 2**40, "padding": (2**40 - 1, 2**40)}
    xs = upload(x)
    np.testing.assert_array_equal(ck.im2col(xs, (2,), **window).get()[0, :, :, 1], x[0, :, 1:3])
    np.testing.assert_array_equal(
        ck.max_pool(xs, (2,), **window).get()[..., 1], x[..., 1:3].max(-1)
    )
    y = ck.conv(xs, upload(np.ones((1, 2, 2), "f4")), **window).get()
    np.testing.assert_array_equal(y.ravel(), [0, x[..., 1:3].sum(), 0])


@pytest.mark.parametrize("x_type", ["f4", "c8"])
def test_the_weight_gradient_conjugates_a_complex_fill(rng, x_type):
    dy, x = small_integers(rng, (2, 3, 5), "c8"), small_integers(rng, (2, 2, 5), x_type)
    agree("conv_grad_weight", dy, x, (3,), padding=1, fill_value=2 - 1j, exact=True)
