"""The window rule under Winograd's transforms: no cell spoils a result that does not read it."""

import numpy as np
import pytest
from conv_cases import CRAMPED, machines, widened, winograd_cases
from guarded import guarded
from hypothesis import given, settings
from hypothesis import strategies as st
from machines import planning
from strategies import normal, seeds

import convkit as ck
from convkit import reference

pytestmark = pytest.mark.usefixtures("threaded")
points = st.sampled_from([None, 3, 4, 5, 6, 7, 8])
MARKS = [0, 1e-20, 300, -9999, 1e20, np.nan, np.inf, -np.inf]


def masked(x, marks, rng):
    """With each mark on a cell, on scattered cells or pixels, or on half of an axis."""
    for mark in marks:
        shape = [n if rng.random() < 0.7 else 1 for n in x.shape]
        where = rng.random(shape) < rng.choice([1.5 / np.prod(shape), 0.05, 0.5])
        if rng.random() < 0.4:
            a = rng.integers(x.ndim)
            where = np.indices(x.shape, sparse=True)[a] < x.shape[a] // 2
        x[np.broadcast_to(where, x.shape)] = mark
    return x


def assert_keeps_the_rule(got, x, w, bias=None, groups=1, layout="channels_first", **window):
    if layout == "channels_last":
        got, x = (np.moveaxis(array, -1, 1 - w.ndim) for array in (got, x))
    with np.errstate(invalid="ignore", over="ignore"):
        want = reference.conv(widened(x), w, bias, groups=groups, **window)
        cells = np.abs(ck.im2col(widened(x), w.shape[2:], flatten=True, **window))
        peaks = cells.reshape(*cells.shape[:-2], groups, -1, cells.shape[-1]).max(-2)
        peaks = peaks.repeat(len(w) // groups, -2)
        bound = peaks * np.abs(widened(w)).reshape(len(w), -1).sum(1, keepdims=True)
        bound *= 1e-3 if got.dtype == "f4" else 1e-9
        if bias is not None:
            bound += (peaks > 0) * 20 * np.finfo(got.dtype).eps * np.abs(bias)[:, None]
    bound = bound.reshape(want.shape)
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    assert (np.abs(got[finite] - want[finite]) <= bound[finite]).all()


@settings(max_examples=40)
@given(
    winograd_cases(),
    st.sampled_from(["f4", "f4", "f8"]),
    st.lists(st.sampled_from(MARKS), min_size=1, max_size=2),
    machines,
    points,
    seeds,
)
def test_masked_inputs(instruction_set, case, dtype, marks, machine, count, seed):
    x, w, bias, _ = case.arrays(seed, dtype, normal)
    x, bias = guarded(masked(x, marks, np.random.default_rng(seed))), (bias, None)[seed % 3 == 0]
    options = case.options | {"fill_value": (0, 0, 1e12, np.inf)[seed % 4]}
    results = []
    with planning(points=count, **machine):
        for threads in (1, 5):
            with ck.config(threads=threads):
                if seed % 5 < 2:
                    results.append(ck.PreparedConv(w, bias, algorithm="winograd", **options)(x))
                else:
                    results.append(ck.conv(x, w, bias, algorithm="winograd", **options))
    assert_keeps_the_rule(results[0], x, w, bias, **options)
    assert results[0].tobytes() == results[1].tobytes()


@pytest.mark.parametrize("mark", [1e20, -3.4e38, np.nan, np.inf])
def test_a_no_data_cell_leaves_its_neighbours_alone(mark):
    x, w = np.ones((64, 30, 30), "f4"), np.ones((64, 64, 3, 3), "f4")
    x[5, 14, 14] = mark
    layer = ck.PreparedConv(w)
    assert "Algorithm: Winograd" in layer.explain(x.shape)
    want = np.full((64, 28, 28), 576.0)
    want[:, 12:15, 12:15] = mark
    np.testing.assert_allclose(layer(x), want, rtol=1e-3)


@pytest.mark.parametrize("taps", [2, 3, 5])
@pytest.mark.parametrize("rank, count, side", [(1, 8, 300), (2, 6, 24), (2, 8, 24), (3, 6, 8)])
def test_the_worst_rounding_at_every_ratio(rank, count, side, taps):
    """Filters of one tap, and channels that are all alike, so that they round alike."""
    rng, kernel = np.random.default_rng(taps), (taps,) * rank
    shape = (8, 1, *[side] * rank)
    quiet = ck.max_pool(rng.random(shape), kernel, stride=1, padding="same")
    ratios = (2.5 * 2.0 ** np.arange(8)).reshape(-1, *[1] * (rank + 1))
    x = rng.choice([-1, 1], shape) * rng.uniform(0.9, 1, shape)
    x = np.where(quiet > 1 - 1 / (taps + 1) ** rank, x / ratios, x).astype("f4")
    w = np.zeros((16, taps**rank), "f4")
    w[np.arange(16), rng.integers(taps**rank, size=16)] = rng.uniform(1, 2, 16)
    w = w.reshape(16, 1, *kernel)
    with planning(points=count):
        got = ck.PreparedConv(w.repeat(128, 1), algorithm="winograd")(x.repeat(128, 1))
    assert_keeps_the_rule(got / 128, x, w)


@pytest.mark.parametrize("machine", [{}, CRAMPED])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_weights_that_are_not_finite(instruction_set, bad, machine):
    rng = np.random.default_rng(0)
    x, w = normal(rng, (2, 17, 13, 13), "f4"), normal(rng, (70, 17, 3, 3), "f4")
    x[0, :, :6], x[1, 2, 5, 5], w[66, 3, 1, 2] = 0, -np.inf, bad
    with planning(**machine):
        assert_keeps_the_rule(ck.conv(x, w, padding=1, algorithm="winograd"), x, w, padding=1)


def test_many_infinities_of_one_sign_and_one_of_the_other():
    x, w = np.full((40, 12, 12), np.inf, "f4"), np.ones((16, 40, 3, 3), "f4")
    x[-1, 8, 8] = -np.inf
    assert_keeps_the_rule(ck.conv(x, w, algorithm="winograd"), x, w)


@pytest.mark.parametrize("dtype", ["c8", "f2"])
def test_zeros_and_a_nan_in_a_transposed_layer(dtype):
    rng = np.random.default_rng(0)
    x, w = normal(rng, (1, 20, 12, 12), dtype), normal(rng, (20, 16, 4, 4), dtype)
    x[..., :5], x[0, 3, 7, 9] = 0, np.nan
    got = ck.conv_transpose(x, w, stride=2, algorithm="auto")
    want = reference.conv_transpose(widened(x), w, stride=2)
    np.testing.assert_allclose(got, want, rtol=2e-3, atol=2e-3)
    assert not got[..., :10].any()
