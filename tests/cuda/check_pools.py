"""The pools' options, long boxes and small windows, against the reference."""

import numpy as np
import pytest
from device_cases import agree, launching, pick, random_case, upload, values
from filter_cases import filter_case, footprint, noise, ordered_cells, some_modes, spoiled
from strategies import LAYOUTS, MODES, small_integers

import convkit as ck
from convkit._backends.cuda import plan

EXACT = ("max_pool", "min_pool", "quantile_pool")


@pytest.fixture
def all_large(monkeypatch):
    """Give small arrays the kernels of large ones."""
    monkeypatch.setattr(plan, "FEW_RESULTS", 0)
    with launching():
        yield


def cells(rng, name, shape, dtype):
    if name in EXACT:
        return ordered_cells(rng, shape, dtype)
    if np.dtype(dtype).kind == "c":
        return spoiled(rng, noise(rng, shape, "f4"), (np.nan,)) + 1j * noise(rng, shape, "f4")
    return spoiled(rng, noise(rng, shape, dtype))


# A kernel is specialised for what a row fixes. The geometry, the modes and the cells are random.
@pytest.mark.parametrize("shape_of_window", ["box", "footprint"])
@pytest.mark.parametrize(
    ("name", "dtype", "options", "wide"),
    [
        ("max_pool", "f4", {"fill_value": 1}, False),
        ("min_pool", "f2", {"skip_nan": True}, True),
        ("min_pool", "u8", {"dtype": "i1", "saturate": True, "skip_nan": True}, False),
        ("avg_pool", "f4", {"skip_nan": True, "count_include_pad": True}, False),
        ("avg_pool", "u1", {"saturate": True, "fill_value": 3}, False),
        ("var_pool", "c8", {"skip_nan": True, "ddof": 1, "fill_value": 1}, False),
        ("lp_pool", "f8", {"skip_nan": True, "p": 3}, False),
    ],
    ids=str,
)
def test_options(name, dtype, options, wide, shape_of_window):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        case = filter_case(rng, 100)
        window = case.window | options
        if "skip_nan" in options:  # without it, these would need kernels that count cells
            window["ceil_mode"] = pick(rng, False, True)
        if "skip_nan" not in options or seed % 2:
            window["padding_mode"] = some_modes(rng, case)
        kernel = case.kernel if shape_of_window == "box" else footprint(rng, case.kernel)
        exact = name in EXACT or "saturate" in options
        with launching(wide, 2 if seed % 3 == 2 else 2**20):
            agree(name, cells(rng, name, case.shape, dtype), kernel, **window, exact=exact)


@pytest.mark.parametrize(
    ("dtype", "options", "wide"),
    [("f4", {"skip_nan": True}, False), ("f8", {}, True), ("u1", {}, False), ("i8", {}, False)],
)
def test_quantiles(dtype, options, wide):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        case = filter_case(rng, 100)
        window = case.window | options | {"fill_value": 1}
        window["padding_mode"] = pick(rng, None, some_modes(rng, case))
        kernel = pick(rng, case.kernel, footprint(rng, case.kernel))
        x, q = ordered_cells(rng, case.shape, dtype), pick(rng, 0.5, 0, 1, 0.29, rng.random())
        with launching(wide):
            agree("quantile_pool", x, kernel, q, **window, exact=True)


@pytest.mark.usefixtures("all_large")
@pytest.mark.parametrize(
    ("dtype", "kernel", "q", "wide"),
    [
        ("f4", (3, 3), 0.5, False),
        ("u2", (9, 9), 0.29, False),
        ("f8", np.tri(4, 5, dtype=bool), 1, True),
    ],
)
def test_small_quantiles_are_sorted_in_registers(rng, launched, dtype, kernel, q, wide):
    with launching(wide):
        for _ in range(6):
            x, window = ordered_cells(rng, (2, 19, 21), dtype), {"stride": 1, "padding": 2}
            agree("quantile_pool", x, kernel, q, **window, padding_mode="reflect", exact=True)
    assert set(launched) == {"extend", "small_quantile"}


def test_a_quantile_is_one_of_the_cells():
    x = np.array([-0.0, -0.0, 1e-45, -1e-45, -np.inf, -np.inf], "f4")
    got = ck.median_pool(upload(x), 2, skip_nan=True).get()
    assert got.tobytes() == x[[0, 2, 4]].tobytes()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_images_of_any_strides(rng, layout):
    for _ in range(8):
        case = random_case(rng, 2, layout=layout, padding_mode=pick(rng, "constant", "wrap"))
        x = values(rng, case.shape, "f4")
        for kernel in case.kernel, footprint(rng, case.kernel):
            agree("max_pool", x, kernel, **case.window, fill_value=1, exact=True)


@pytest.mark.parametrize(
    ("shape", "axis", "size", "stride"),
    [((9000,), 0, 2600, 1), ((2, 700, 3), 1, 150, 7), ((330, 40), 0, 136, 1), ((3, 5), 1, 300, 1)],
)
@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_long_boxes_share_their_middles(rng, launched, shape, axis, size, stride, mode):
    x = noise(rng, shape, "f4")
    x.flat[x.size // 3] = np.nan
    window = {"axes": axis, "stride": stride, "padding": size // 2, "padding_mode": mode}
    agree("max_pool", x, size, **window, fill_value=1, exact=True)
    assert launched[0] == "line_windows" and launched.count("line_tiles") >= 2
    agree("avg_pool", x + 3, size, **window, skip_nan=True, ceil_mode=True)


def test_a_long_box_on_two_axes_is_padded_once(rng):
    x = noise(rng, (20, 12), "f8") + 1e8
    window = {"stride": (1, 29), "padding": (20, 14), "fill_value": 1e8}
    agree("var_pool", x, (30, 29), **window, padding_mode="constant")


@pytest.mark.parametrize("size", [(3, 3), (12, 140)])
def test_no_cell_disturbs_a_mean_that_never_read_it(size):
    x = np.full((4, 14, 150), 0.1, "f4")
    x[0], x[1], x[2, :, 2:] = 3e38, 1e-30, 0
    x[2:, 0, 0] = 1e20, np.inf
    window = {"stride": 1, "padding_mode": "edge"}
    with np.errstate(all="ignore"):
        want = ck.reference.avg_pool(x.astype("f8"), size, **window)
    np.testing.assert_allclose(ck.avg_pool(upload(x), size, **window).get(), want, rtol=1e-5)


def test_long_sums_of_equal_cells_meet_the_bound():
    x, ring = np.full((80, 300), 0.1, "f4"), np.ones((60, 290), bool)
    ring[30, 100] = False
    for kernel, dilation in (ring, 1), ((1, 150), 2), ((70, 299), 1):
        got = ck.avg_pool(upload(x), kernel, stride=1, dilation=dilation, padding_mode="edge")
        np.testing.assert_allclose(got.get(), x[0, 0], rtol=1e-5)


def test_a_variance_is_zero_on_equal_cells():
    x = np.full((20, 40), 1e8 / 3)
    assert not ck.var_pool(upload(x), (5, 31), stride=1).get().any()


def test_a_narrow_variance_of_wide_integers():
    agree("var_pool", (2**30 + np.arange(6)).astype("i4"), 3, dtype="f4")


def test_a_norm_with_p_of_one_is_whole(rng):
    x = small_integers(rng, (50,), "f4", limit=999)
    agree("lp_pool", x, 7, stride=1, p=1, padding=3, padding_mode="wrap", exact=True)


def test_windows_with_no_cell():
    x = np.ones((2, 3), "f4")
    for name in "avg_pool", "var_pool", "median_pool":
        agree(name, x, np.zeros(2, bool), skip_nan=True)
        agree(name, x[:, :0], (2,), padding=2, skip_nan=True)
        agree(name, x[:0], (2,), skip_nan=True)
    agree("max_pool", x[:, :0], (2, 2), padding=2, padding_mode="constant", fill_value=1)


def test_an_axis_of_one_tap_may_still_drop_cells(rng):
    x = noise(rng, (5, 6), "f4")
    agree("max_pool", x, (1, 3), stride=(7, 1), padding_mode="edge", exact=True)


def test_windows_far_apart_take_no_room_between_them(rng):
    x = upload(np.array([5, 1, 4, 2], "f4"))
    window = {"stride": 2**40, "padding": (2**40 - 1, 2**40), "padding_mode": "edge"}
    assert ck.median_pool(x, 3, **window).get().tolist() == [5, 2, 2]
    assert ck.max_pool(x, 3, **window).get().tolist() == [5, 4, 2]


@pytest.mark.usefixtures("all_large")
@pytest.mark.parametrize(
    ("name", "dtype", "shape", "size", "options"),
    [
        ("max_pool", "f4", (2, 3, 18, 24), 2, {}),
        ("max_pool", "f4", (1, 2, 19, 20), 3, {"stride": 2, "padding": 1}),
        ("min_pool", "f2", (1, 1, 9, 32), 5, {"stride": 1, "padding": (5, 2)}),
        ("max_pool", "bool", (1, 2, 5, 6, 14), 2, {"ceil_mode": True}),
        ("min_pool", "i8", (2, 9, 11, 6), 3, {"stride": 2, "padding": 1, "layout": "NHWC"}),
        ("avg_pool", "f4", (2, 2, 13, 15), 3, {"stride": 1, "padding": 1}),
        ("avg_pool", "f4", (1, 8, 9, 8), 3, {"stride": 2, "ceil_mode": True, "layout": "NHWC"}),
        (
            "avg_pool",
            "u1",
            (3, 1, 40),
            (4,),
            {"stride": 3, "padding": 6, "count_include_pad": True},
        ),
        ("avg_pool", "c8", (1, 1, 8, 8), (2, 1), {"stride": (3, 2), "padding": 1, "divisor": 7}),
    ],
    ids=str,
)
def test_small_windows(rng, launched, name, dtype, shape, size, options):
    with launching(wide=dtype == "i8", most_blocks=1):
        for _ in range(4):
            agree(name, cells(rng, name, shape, dtype), size, **options, exact=name in EXACT)
    assert set(launched) == {"small_pool"}


@pytest.mark.usefixtures("all_large")
@pytest.mark.parametrize(
    ("name", "dtype", "shape", "size", "options"),
    [
        ("max_pool", "u1", (2, 13, 24), (3, 3), {"padding": "same"}),
        ("avg_pool", "u1", (11, 16), (4, 6), {"padding": ((2, 1), (5, 0)), "saturate": True}),
        ("min_pool", "f4", (3, 9, 3), (5, 3), {"padding": 4, "axes": (0, 1), "dtype": "f8"}),
        ("avg_pool", "f4", (1, 9, 8, 4), 3, {"padding": 1, "layout": "NHWC"}),
    ],
    ids=str,
)
def test_small_windows_under_each_mode(rng, launched, name, dtype, shape, size, options):
    exact = name in EXACT or dtype == "u1"
    for modes in *zip(MODES, MODES[1:] + MODES[:1]), "constant":
        window = {"stride": 1, "padding_mode": modes, "fill_value": 200}
        agree(name, cells(rng, name, shape, dtype), size, **options, **window, exact=exact)
    assert set(launched) == {"small_pool"}


@pytest.mark.usefixtures("all_large")
def test_a_fill_that_no_cell_could_be(rng):
    window = {"stride": 1, "padding": 1, "padding_mode": "constant", "fill_value": -0.5}
    agree("avg_pool", noise(rng, (9, 8), "u1"), (3, 3), **window, saturate=True)


@pytest.mark.usefixtures("all_large")
def test_vectors_follow_the_alignment_and_the_strides(rng, launched):
    wide = noise(rng, (1, 1, 6, 34), "f4")
    for x in wide[..., :16], wide[..., 1:17], wide[..., 31::-2]:
        agree("max_pool", x, 2, exact=True)
    out = upload(np.zeros(25, "f4"))[1:].reshape(1, 1, 3, 8)
    ck.max_pool(upload(wide[..., :16].copy()), 2, out=out)
    np.testing.assert_array_equal(out.get(), ck.reference.max_pool(wide[..., :16], 2))
    assert set(launched) == {"small_pool"}


@pytest.mark.usefixtures("all_large")
@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
def test_large_plain_windows_take_a_pass_for_each_axis(rng, launched, name):
    x = np.abs(noise(rng, (1, 2, 40, 50), "f4"))
    agree(name, x, 9, stride=1, padding=(4, 10))
    agree(name, x, 9, padding=4)
    assert launched == ["line_tiles", "line_tiles", name]
