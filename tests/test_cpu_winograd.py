"""Winograd's transforms: every tile, their accuracy, and values that are not finite."""

from unittest import mock

import numpy as np
import pytest
from conv_cases import assert_accurate, machines, widened, winograd_cases
from guarded import SIDES, guarded
from hypothesis import given, settings
from hypothesis import strategies as st
from machines import planning
from strategies import normal, seeds

import convkit as ck
from convkit import reference
from convkit._backends.cpu import machine as cpu_machine

pytestmark = pytest.mark.usefixtures("threaded")
dtypes = st.sampled_from(["f4", "f4", "f8", "c8", "f2"])
points = st.sampled_from([None, 3, 4, 5, 6, 7, 8])


@settings(max_examples=50)
@given(winograd_cases(), dtypes, machines, points, st.sampled_from(SIDES), seeds)
def test_forward(instruction_set, case, dtype, machine, count, side, seed):
    x, w, bias, _ = (guarded(array, side) for array in case.arrays(seed, dtype, normal))
    options = case.options | {"fill_value": 0.5, "algorithm": "winograd"}
    with planning(points=count, **machine):
        got = ck.PreparedConv(w, bias, **options)(x) if seed % 2 else ck.conv(x, w, bias, **options)
    assert_accurate(got, reference.conv(widened(x), w, bias, **options))


@settings(max_examples=30)
@given(winograd_cases(), dtypes, machines, points, seeds)
def test_gradients(instruction_set, case, dtype, machine, count, seed):
    x, w, _, dy = (guarded(array) for array in case.arrays(seed, dtype, normal))
    options = case.options | {"fill_value": (0, 0.5)[seed % 2], "algorithm": "winograd"}
    with planning(points=count, **machine):
        dx = ck.conv_grad_input(dy, w, x.shape, **options)
        dw = ck.conv_grad_weight(dy, x, w.shape[2:], **options)
    assert_accurate(dx, reference.conv_grad_input(widened(dy), w, x.shape, **options))
    assert_accurate(dw, reference.conv_grad_weight(widened(dy), x, w.shape[2:], **options))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("rank, side, channels", [(1, 90, 600), (2, 21, 160), (3, 8, 48)])
@pytest.mark.parametrize("taps", [2, 3, 4, 5])
def test_the_largest_tiles_keep_the_bounds(taps, rank, side, channels, dtype):
    rng, kernel = np.random.default_rng(taps), (taps,) * rank
    x, w = (
        normal(rng, (2, channels, *[side] * rank), dtype),
        normal(rng, (4, channels, *kernel), dtype),
    )
    want = reference.conv(widened(x), w)
    dy = normal(rng, want.shape, dtype)
    with planning(points=8):
        assert_accurate(ck.conv(x, w, algorithm="winograd"), want)
        assert_accurate(ck.PreparedConv(w, algorithm="winograd")(x), want)
        dw = ck.conv_grad_weight(dy, x, kernel, algorithm="winograd")
    assert_accurate(dw, reference.conv_grad_weight(widened(dy), x, kernel))


@pytest.mark.parametrize(
    "count, tile", [(4, "F(2×2, 3×3)"), (6, "F(4×4, 3×3)"), (8, "F(6×6, 3×3)")]
)
def test_a_forced_tile_is_the_one_that_runs(count, tile):
    rng = np.random.default_rng(0)
    x, w = normal(rng, (3, 20, 20), "f4"), normal(rng, (2, 3, 3, 3), "f4")
    with planning(points=count):
        layer = ck.PreparedConv(w, algorithm="winograd")
        assert f"Algorithm: Winograd {tile}." in layer.explain(x.shape)
        assert not np.array_equal(layer(x), ck.conv(x, w, algorithm="direct"))


@settings(max_examples=60)
@given(winograd_cases(), st.sampled_from([np.nan, np.inf, -np.inf]), points, seeds)
def test_a_nan_or_infinity_reaches_only_its_windows(case, bad, count, seed):
    x, w, _, dy = case.arrays(seed, "f4", normal)
    for array in (x, dy):
        array.flat[seed % array.size] = bad
    clean = np.nan_to_num(dy, posinf=0, neginf=0)
    for name, operands in {
        "conv": (x, w),
        "conv_grad_input": (dy, w, x.shape),
        "conv_grad_weight": (clean, x, w.shape[2:]),
    }.items():
        with planning(points=count), np.errstate(invalid="ignore"):
            got = getattr(ck, name)(*operands, algorithm="winograd", **case.options)
            want = getattr(reference, name)(widened(operands[0]), *operands[1:], **case.options)
        finite = np.isfinite(want)
        np.testing.assert_array_equal(got[~finite], want[~finite])
        assert_accurate(got[finite], want[finite])


def test_values_that_overflow_only_in_the_transforms():
    x, w = np.full((16, 12, 12), 3e38, "f4"), np.full((16, 16, 3, 3), 1e-3, "f4")
    assert_accurate(ck.conv(x, w, algorithm="winograd"), reference.conv(widened(x), w))


def test_a_fill_that_no_window_reads_changes_nothing():
    rng = np.random.default_rng(1)
    x, w = normal(rng, (16, 11, 11), "f4"), normal(rng, (16, 16, 3, 3), "f4")
    with planning(points=8):
        got = ck.conv(x, w, algorithm="winograd", fill_value=1e30)
    assert_accurate(got, reference.conv(widened(x), w))


@pytest.mark.parametrize(
    "w_shape, dtype, options, reason",
    [
        ((64, 64, 3, 3), "i2", {}, "integer sums must be exact"),
        ((64, 8, 3, 3), "f4", {"groups": 8}, "fewer than 16 channels"),
        ((64, 64, 3, 3), "f4", {"stride": 3}, "the stride leaves no windows"),
        ((64, 64, 1, 1), "f4", {}, "2 or more taps"),
        ((64, 64, 3, 3), "f4", {"algorithm": "direct"}, "asked for"),
    ],
)
def test_explain_says_why_winograd_is_not_used(w_shape, dtype, options, reason):
    text = ck.PreparedConv(np.ones(w_shape, dtype), **options).explain((2, 64, 30, 30))
    assert "Algorithm: direct" in text
    assert reason in text.partition("Not Winograd, because")[2]


@pytest.mark.parametrize("dilation", [2, 10**9, 2**32])
def test_a_dilation_that_leaves_nothing_to_share_is_summed_directly(dilation):
    x, w = np.ones((1, 16, 1, 1, 4), "f4"), np.ones((16, 16, 3, 3, 3), "f4")
    options = {"dilation": (dilation, dilation, 1), "padding": "same", "algorithm": "winograd"}
    assert ck.conv(x, w, **options)[0, 0, 0, 0].tolist() == [32, 48, 48, 32]
    assert ck.conv_grad_weight(x, x, 3, **options)[0, 0, 1, 1].tolist() == [3, 4, 3]


def test_integers_are_exact_under_auto_even_with_a_float_result():
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 256, (32, 40, 40), "u1"), rng.integers(-9, 9, (32, 32, 3, 3), "i1")
    np.testing.assert_array_equal(ck.conv(x, w, dtype="f4"), reference.conv(x, w))


def test_a_prepared_conv_keeps_few_packings():
    rng = np.random.default_rng(0)
    w = normal(rng, (16, 16, 3, 3), "f4")
    layer = ck.PreparedConv(w, algorithm="winograd")
    for side in (4, 5, 6, 7, 8, 4):  # one tile each, of as many points
        x = normal(rng, (16, side, side), "f4")
        with mock.patch.object(cpu_machine, "current", cpu_machine.Machine(points=side)):
            assert_accurate(layer(x), reference.conv(widened(x), w))
    assert len(layer._packed) == 4
    ck.clear_caches()
    assert len(layer._packed) == 0


def test_auto_picks_winograd_for_many_channels():
    text = ck.PreparedConv(np.ones((64, 64, 3, 3), "f4")).explain((2, 64, 50, 50))
    assert "Algorithm: Winograd F(" in text
    assert "direct, on vectors of filters" in text.partition("Estimated cycles")[2]
