"""The options of the filters and the window pools: their rules by example, and their errors."""

import itertools

import numpy as np
import pytest
from library_cases import ORDERED_POOLS, WINDOW_POOLS
from strategies import assert_same

import convkit as ck

NAN, INF = np.nan, np.inf
CROSS = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], bool)
GRID = np.array([[9, 1, 8], [2, 3, 4], [7, 5, 6]])
FILTERS = ("correlate", "convolve", "correlate_separable")


@pytest.fixture(params=["cpu", "portable", "reference"])
def lib(request):
    with ck.config(backend="portable" if request.param == "portable" else None):
        yield ck.reference if request.param == "reference" else ck


def apply(lib, name, x, size, **options):
    """A pool, or a filter of ones."""
    if name in FILTERS:
        size = [[1] * n for n in size] if "separable" in name else np.ones(size, int).tolist()
    return getattr(lib, name)(x, size, *[0.5] * (name == "quantile_pool"), **options)


def assert_equal(got, want):
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("name", [*FILTERS, *WINDOW_POOLS])
@pytest.mark.parametrize(
    ("dtype", "options", "error", "message"),
    [
        ("f4", {"saturate": True}, TypeError, "integer type.*float32"),
        ("u1", {"saturate": True, "dtype": "f4"}, TypeError, "integer type.*float32"),
        ("bool", {"saturate": True}, TypeError, "integer type.*bool"),
        ("c8", {"saturate": True, "dtype": "u1"}, TypeError, "no order"),
        ("u1", {"saturate": True, "fill_value": 1j}, TypeError, "fill_value"),
        ("u1", {"padding_mode": ("edge",)}, ValueError, "1 entries.*2 spatial axes"),
        ("u1", {"padding_mode": ("edge", "mirror")}, ValueError, "mirror"),
        ("u1", {"padding_mode": "edge", "padding": (0, (-4, 4))}, ValueError, "to copy"),
        ("u1", {"axes": (0,)}, ValueError, "one axis"),
        ("u1", {"axes": (0, 2)}, ValueError, "names axis 2"),
    ],
)
def test_bad_options_are_refused_before_out_is_written(lib, name, dtype, options, error, message):
    out = np.full((1, 1), 7, "u1")
    with pytest.raises(error, match=None if lib is ck.reference else message):
        apply(lib, name, np.ones((4, 4), dtype), (4, 4), **options, out=out)
    assert out == 7


@pytest.mark.parametrize(
    ("name", "arguments", "options", "message"),
    [
        ("correlate", [CROSS], {"algorithm": "separable"}, "not an outer product"),
        ("correlate_separable", [[[1], []]], {}, "at least 1"),
        ("correlate_separable", [[[1], [1], [1]]], {}, "axes"),
        ("correlate_separable", [[CROSS]], {}, r"kernels\[0\].*one axis"),
        ("max_pool", [2], {"axes": 0, "layout": "channels_last"}, "axes.*layout"),
        ("max_pool", [CROSS], {"return_indices": True}, "return_indices"),
        ("min_pool", [(2, 2)], {"return_indices": True, "skip_nan": True}, "return_indices"),
        ("min_pool", [(2, 2)], {"return_indices": True, "padding_mode": "edge"}, "return_indices"),
        ("median_pool", [CROSS[:0]], {}, "footprint"),
        ("median_pool", [CROSS], {"padding_mode": "constant", "fill_value": 0.5}, "fill_value"),
    ],
)
def test_a_message_names_the_fault(lib, name, arguments, options, message):
    out = np.full((1, 1), 7)
    with pytest.raises(ValueError, match=message):
        getattr(lib, name)(GRID, *arguments, **options, out=out)
    assert out == 7


@pytest.mark.parametrize("algorithm", ["auto", "direct", "separable", "fft"])
def test_every_algorithm_sums_integers_exactly(lib, algorithm):
    x, lines = GRID * (2**53 + 1), ([1, 2], [-1, 0, 3])
    want = [[35 * (2**53 + 1)], [32 * (2**53 + 1)]]
    assert lib.correlate(x, np.outer(*lines), algorithm=algorithm).tolist() == want
    assert lib.correlate_separable(x, lines, algorithm=algorithm).tolist() == want


def test_a_separable_filter_pads_once(lib):
    y = lib.correlate_separable(np.full((2, 2), 5), ([1, 1, 1],) * 2, padding=1, fill_value=5)
    assert_equal(y, np.full((2, 2), 45))


def test_uint64_with_negative_list_weights_gives_int64(lib):
    smooth = lib.correlate(np.uint8([9, 5, 1]), [1, 1])
    assert smooth.dtype == np.uint64
    assert_same(lib.correlate(smooth, [-1, 1]), np.int64([-8]))
    assert_same(lib.correlate_separable(smooth, [[-1, 1]]), np.int64([-8]))


def test_each_axis_has_its_own_mode(lib):
    options = {"padding": ((1, 0), (0, 1)), "padding_mode": ("edge", "wrap"), "axes": (1, 0)}
    want = np.pad(np.pad(GRID, ((0, 0), (1, 0)), "edge"), ((0, 1), (0, 0)), "wrap")
    for name in (*FILTERS, *set(WINDOW_POOLS) - {"var_pool"}):
        assert_equal(apply(lib, name, GRID, (1, 1), **options), want)


class TestSaturate:
    def test_it_rounds_once_to_even_and_clips(self, lib):
        x = np.array([0.5, 1.5, 2.5, -0.6, 254.5, 255.5, 1e30, -INF, INF, NAN])
        want = np.uint8([0, 2, 2, 0, 254, 255, 255, 0, 255, 0])
        for name in (*FILTERS, *ORDERED_POOLS, "avg_pool"):
            assert_same(apply(lib, name, x, (1,), saturate=True, dtype="u1"), want)
        y = lib.correlate_separable(np.ones((1, 1), "u1"), ([0.4], [5]), saturate=True)
        assert_same(y, np.uint8([[2]]))

    def test_the_fill_may_be_any_number(self, lib):
        x, options = np.uint8([10]), {"padding": 1, "padding_mode": "constant", "saturate": True}
        assert_equal(lib.correlate(x, [4, 1], fill_value=0.5, **options), [12, 40])
        assert_equal(lib.correlate(x, [1, 1], fill_value=-3, **options), [7, 7])
        assert_equal(lib.avg_pool(x, 3, fill_value=-3.5, **options), [1])
        assert_equal(lib.max_pool(x, 3, fill_value=300, **options), [255])

    @pytest.mark.parametrize("result", ["i1", "u4", "i8", "u8"])
    @pytest.mark.parametrize("dtype", ["i8", "u8"])
    def test_nothing_wraps_in_64_bits(self, lib, dtype, result):
        cells, limits = np.iinfo(dtype), np.iinfo(result)
        x = [cells.max, cells.max - 1, 1, 0, cells.min, cells.min + 3, 2**62 + 5, 2**62 + 1]

        def clipped(numbers):
            return np.array([min(max(n, limits.min), limits.max) for n in numbers], result)

        options = {"saturate": True, "dtype": result}
        big = 2**62 + 12345
        for w in ([1, 1], [1, -1], [-1, 0], [2, 2], [1024, -1024], [big, -big]):
            want = clipped(a * w[0] + b * w[1] for a, b in itertools.pairwise(x))
            assert_same(lib.correlate(np.array(x, dtype), w, **options), want)
            assert_same(lib.correlate_separable(np.array(x, dtype), [w], **options), want)
        assert_same(lib.max_pool(np.array(x, dtype), 1, **options), clipped(x))


class TestPools:
    def test_a_bool_array_is_a_footprint_and_integers_are_sizes(self, lib):
        want = {"max_pool": 5, "min_pool": 1, "avg_pool": 3, "var_pool": 2, "median_pool": 3}
        for name, value in want.items():
            np.testing.assert_allclose(apply(lib, name, GRID, CROSS), [[value]], rtol=1e-15)
        assert_equal(lib.max_pool(GRID, np.array([1, 1])), GRID)
        assert_equal(lib.max_pool(GRID, [[True, True]]), [[9], [3], [7]])

    def test_axes_name_where_the_window_slides(self, lib):
        assert_equal(lib.max_pool(GRID, 3, axes=0), [[9, 5, 8]])
        assert_equal(lib.max_pool(GRID, 3, axes=(1, 0)), [[9]])
        assert_equal(lib.max_pool(GRID, (3, 1), axes=(1, 0)), [[9], [4], [7]])
        assert_equal(lib.min_pool(GRID, 3, axes=0, return_indices=True)[1], [[1, 0, 1]])

    def test_padding_is_a_cell_just_under_a_mode_and_the_overhang_never(self, lib):
        x, window = [2, 4, 6], {"padding": (1, 0), "ceil_mode": True}
        assert_equal(lib.avg_pool(x, 3, **window), [3, 6])
        assert_equal(lib.avg_pool(x, 3, **window, padding_mode="constant", fill_value=9), [5, 6])
        assert_equal(lib.min_pool(x, 3, **window, padding_mode="constant", fill_value=1), [1, 6])
        assert_equal(lib.median_pool(x, 3, **window, padding_mode="wrap"), [4, 6])

    @pytest.mark.parametrize(
        ("name", "value"),
        list(zip(WINDOW_POOLS, [4, 3, 4, 4, 3.5, 5, 0.25], strict=True)),
    )
    def test_nan_spreads_unless_it_is_skipped(self, lib, name, value):
        x = np.array([3, NAN, 4, NAN, NAN, NAN])
        assert_equal(apply(lib, name, x, (3,)), [NAN, NAN])
        np.testing.assert_allclose(apply(lib, name, x, (3,), skip_nan=True), [value, NAN])

    def test_counted_padding_does_not_rescue_a_window_of_nan(self, lib):
        y = lib.avg_pool([NAN, NAN, 6, NAN], 3, padding=1, count_include_pad=True, skip_nan=True)
        assert_equal(y, [NAN, 3])

    @pytest.mark.parametrize(
        ("name", "floats", "integers"),
        list(zip(WINDOW_POOLS, [-INF, INF, NAN, NAN, 0, 0, NAN], [-128, 127, 0, 0, 0, 0, NAN])),
    )
    def test_a_window_with_no_cell(self, lib, name, floats, integers):
        for dtype, want in (("f4", floats), ("i1", integers)):
            x = np.ones(1, dtype)
            assert_equal(apply(lib, name, x, (1,), padding=(1, 0), skip_nan=True)[0], want)
            assert_equal(apply(lib, name, x, np.zeros(1, bool)), [want])

    @pytest.mark.parametrize(("q", "rank"), [(0, 0), (0.29, 28), (0.5, 50), (0.999, 99), (1, 99)])
    def test_a_quantile_is_a_cell(self, lib, q, rank):
        x = np.random.default_rng(0).permutation(100).astype("u8") + np.uint64(2**63 - 40)
        assert_same(lib.quantile_pool(x, 100, q), np.uint64([rank + 2**63 - 40]))

    def test_a_variance_is_zero_on_equal_cells_and_accurate_beside_a_step(self, lib):
        assert not lib.var_pool(np.full((9, 9), 0.1), (3, 7), stride=1, padding=2).any()
        x = np.random.default_rng(0).standard_normal((8, 12))
        x[:, 6:] += 1e8
        want = np.lib.stride_tricks.sliding_window_view(x, (3, 3)).var(axis=(2, 3), ddof=1)
        np.testing.assert_allclose(lib.var_pool(x, (3, 3), stride=1, ddof=1), want, rtol=1e-12)
        assert_equal(lib.var_pool([1, 2, 4], 2, ceil_mode=True, ddof=1), [0.5, NAN])

    @pytest.mark.parametrize("name", [*WINDOW_POOLS, *FILTERS])
    @pytest.mark.parametrize("spike", [1e20, INF, NAN])
    def test_a_cell_changes_only_the_windows_that_hold_it(self, lib, name, spike):
        x = np.random.default_rng(0).random((6, 9), "f4")
        window = {"stride": 1, "padding": 1, "padding_mode": ("edge", "reflect")}
        want = apply(lib, name, x, (3, 3), **window)
        x[2, 4] = spike
        got = apply(lib, name, x, (3, 3), **window)
        got[1:4, 3:6] = want[1:4, 3:6]
        np.testing.assert_allclose(got, want, rtol=1e-5)

    @pytest.mark.parametrize("dtype", ["f4", "f8"])
    def test_a_finite_mean_does_not_overflow(self, lib, dtype):
        x = np.repeat([np.finfo(dtype).max * 0.9, np.finfo(dtype).tiny], 5).astype(dtype)
        for y in (
            lib.avg_pool(x, 5),
            lib.avg_pool(x, 5, padding_mode="edge"),
            lib.adaptive_avg_pool(x, 2),
            lib.mapped.avg_pool(x, ck.ConvolveGeometry((10,), (5,), stride=(5,))),
        ):
            np.testing.assert_allclose(y, x[::5], rtol=1e-6)
