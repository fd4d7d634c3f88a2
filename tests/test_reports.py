"""Small inputs modelled on bug reports against other libraries, and the kind of each."""

import json
from pathlib import Path

import numpy as np
import pytest
from api_calls import both_libraries
from hypothesis import given, settings
from strategies import MODES, REAL_DTYPES, assert_same, seeds, small_integers, window_cases

LINES = (Path(__file__).parent / "data" / "reports.jsonl").read_text().splitlines()
# The row for Dask is tested with that backend.
ROWS = [row for row in map(json.loads, LINES) if "da." not in row["call"]]


@both_libraries
@pytest.mark.parametrize("row", ROWS, ids=[row["report"] for row in ROWS])
def test_report(lib, row):
    names = {"ck": lib, "np": np}
    if "raises" in row:
        with pytest.raises(eval(row["raises"])):
            eval(row["call"], names)
    else:
        want = [float(value) if isinstance(value, str) else value for value in row["want"]]
        np.testing.assert_equal(eval(row["call"], names).ravel().tolist(), want)


@both_libraries
@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_large_integers_never_pass_through_a_float(lib, dtype):
    big = 2**62 + 1
    x = np.array([big - 1, big], dtype)
    assert lib.pad(x, (0, 1), constant_values=big + 2).tolist() == [big - 1, big, big + 2]
    assert lib.im2col(x, 3, padding=(0, 1), fill_value=big).ravel().tolist() == [big - 1, big, big]
    assert lib.col2im(x[None], (2,), 1).tolist() == x.tolist()
    assert lib.conv_transpose(x[None], [[[1]]]).tolist() == [x.tolist()]
    assert [part.item() for part in lib.max_pool(x, 2, return_indices=True)] == [big, 1]
    assert lib.max_unpool(x, [1, 0], (2,), spatial_ndim=1).tolist() == [big, big - 1]


@both_libraries
@pytest.mark.parametrize("dtype", REAL_DTYPES)
def test_padding_never_wins_and_an_empty_window_is_marked(lib, dtype):
    kind = np.dtype(dtype).kind
    lowest = np.iinfo(dtype).min if kind in "iu" else -np.inf if kind == "f" else False
    x = np.full(2, lowest, dtype)
    values, indices = lib.max_pool(x, 2, padding=(3, 1), return_indices=True)
    assert_same(values, np.full(3, lowest, dtype))
    assert_same(indices, np.array([-1, 0, 1]))
    assert lib.max_pool_grad([1, 2, 3], x, 2, padding=(3, 1)).tolist() == [2, 3]
    assert lib.max_unpool([1, 2, 3], indices, (2,), spatial_ndim=1).tolist() == [2, 3]
    for pool in (lib.avg_pool, lib.lp_pool):
        assert pool(np.ones(2, dtype), 2, padding=(3, 1)).tolist() == [0, 1, 1]


@both_libraries
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_the_first_nan_wins_wherever_it_lies(lib, dtype):
    x = np.triu(np.full((20, 20), np.nan, dtype)) + np.tril(np.full((20, 20), np.inf, dtype), -1)
    for pool, size in [(lib.max_pool, 20), (lib.adaptive_max_pool, 1)]:
        values, indices = pool(x, (size,), return_indices=True)
        assert np.isnan(values).all()
        assert np.isnan(pool(x, (size,))).all()
        assert indices.ravel().tolist() == list(range(20))


@both_libraries
def test_what_an_average_counts(lib):
    window = {"stride": 3, "padding": 1, "ceil_mode": True}
    for options, want in [
        ({}, [6, 6]),
        ({"count_include_pad": True}, [4, 3]),
        ({"count_include_pad": True, "divisor": 2}, [6, 3]),
    ]:
        assert lib.avg_pool([6, 6, 6], 3, **window, **options).tolist() == want
        shares = lib.avg_pool_grad([12, 6], (3,), 3, **window, **options)
        assert shares.tolist() == [want[0], want[0], want[1]]


@both_libraries
def test_of_duplicate_indices_the_last_wins(lib):
    assert lib.max_unpool([1, 2, 3], [1, 1, -1], (2,), spatial_ndim=1).tolist() == [0, 2]


@both_libraries
@pytest.mark.parametrize("mode", MODES)
def test_the_overhang_is_fill_in_every_mode(lib, mode):
    options = {"stride": 3, "padding": (0, 1), "ceil_mode": True, "order": "OCF"}
    rows = lib.im2col([1, 2, 3, 4], 3, **options, padding_mode=mode, fill_value=9)
    padded = {"constant": 9, "edge": 4, "reflect": 3, "symmetric": 4, "wrap": 1}[mode]
    assert rows.tolist() == [[1, 2, 3], [4, padded, 9]]


@both_libraries
@settings(max_examples=30)
@given(case=window_cases(max_rank=4), seed=seeds)
def test_same_and_causal_padding_scale_each_length_by_its_stride(lib, case, seed):
    rng, strides = np.random.default_rng(seed), case.window["stride"]
    x = small_integers(rng, (1, *case.spatial))
    w = small_integers(rng, (1, 1, *case.kernel))
    for name in ("same", "same_lower", "same_centered", "causal"):
        window = {**case.window, "padding": name, "layout": "channels_first"}
        y = lib.conv(x, w, **window)
        assert y.shape[1:] == tuple(-(-n // s) for n, s in zip(case.spatial, strides))
        up = lib.conv_transpose(y, w, **window)
        assert up.shape[1:] == tuple(n * s for n, s in zip(y.shape[1:], strides))
        assert np.vdot(up, up) == np.vdot(y, lib.conv(up, w, **window))
        back = lib.conv_transpose(y, w, **window, output_shape=case.spatial)
        assert np.vdot(back, x) == np.vdot(y, y)


@both_libraries
@settings(max_examples=30)
@given(case=window_cases(max_rank=4), seed=seeds)
def test_covering_patches_stitch_back_exactly(lib, case, seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 256, case.shape, np.uint8)
    stride = tuple(map(min, case.window["stride"], case.kernel))
    window = {"stride": stride, "padding": "cover", "layout": case.window["layout"]}
    patches = lib.im2col(x, case.kernel, **window, fill_value=255)
    for weights in (None, rng.integers(1, 4, case.kernel)):
        back = lib.col2im(patches, x.shape, case.kernel, **window, reduce="mean", weights=weights)
        assert_same(back, x.astype(float))


@both_libraries
@pytest.mark.parametrize("function", ["im2col", "max_pool", "avg_pool"])
@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        (2**32 + 1, {"dilation": 2**32}),
        (3, {"dilation": 2**63 - 1}),
        (1, {"padding": 2**62}),
        (2**63, {}),
        ((2**32, 2**32), {"padding": 2**31}),
    ],
)
def test_sizes_that_overflow_are_refused(lib, function, kernel, options):
    with pytest.raises(ValueError, match=r"64 bits|spans"):
        getattr(lib, function)(np.ones((1, 1, 4, 4)), kernel, **options)


@both_libraries
@pytest.mark.parametrize("far", [2**31, 2**32 + 1, 2**60])
def test_huge_steps_that_give_a_small_result_work(lib, far):
    x = np.array([1.0, 2.0, 3.0])
    for window, want in [
        ({"stride": far}, [[1, 2]]),
        ({"stride": far, "padding": far}, [[0, 0], [1, 2], [0, 0]]),
        ({"stride": 1, "dilation": far, "padding": (far, 0)}, [[0, 1], [0, 2], [0, 3]]),
    ]:
        rows = np.array(want, float)
        sums = rows.sum(axis=1)
        assert_same(lib.im2col(x, 2, **window, order="OCF"), rows)
        assert_same(lib.correlate(x, [1, 1], **window), sums)
        assert_same(lib.avg_pool(x, 2, **window, divisor=1), sums)
        assert_same(lib.max_pool(x, 2, **window).clip(0), rows.max(axis=1))
        read = lib.col2im(np.ones_like(rows), (3,), 2, **window, order="OCF")
        assert_same(read, np.isin(x, rows).astype(float))
        ones = np.ones((1, len(rows)))
        assert_same(lib.conv_grad_input(ones, [[[1, 1]]], (1, 3), **window)[0], read)
        assert_same(lib.conv_grad_weight(ones, x[None], (2,), **window)[0, 0], rows.sum(axis=0))


@both_libraries
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_a_norm_in_range_is_found_though_its_powers_are_not(lib, scale):
    norms = lib.lp_pool(np.array([3, -4, 0, 0, 1, np.inf]) * scale, 2)
    np.testing.assert_allclose(norms, [5 * scale, 0, np.inf], rtol=1e-13)


@both_libraries
@pytest.mark.parametrize(("pool", "winner"), [("max_pool", 1), ("min_pool", 0)])
def test_a_winner_is_chosen_before_the_result_is_converted(lib, pool, winner):
    x = np.array([2**62, 2**62 + 1])
    assert getattr(lib, pool)(x, 2, dtype="float64", return_indices=True)[1].item() == winner
    assert getattr(lib, pool)(x[::-1], 2, dtype="float64", return_indices=True)[1] == 1 - winner
