"""Winograd's transforms on long and strided kernels, which "auto" takes in pieces."""

import numpy as np
import pytest
from conv_cases import ConvCase, assert_accurate, forcing, machines, widened
from guarded import SIDES, guarded
from hypothesis import given, settings
from hypothesis import strategies as st
from machines import planning
from strategies import WindowCase, normal, seeds
from test_cpu_winograd_rule import MARKS, assert_keeps_the_rule, masked, points

import convkit as ck
from convkit import reference
from convkit._backends.cpu.conv import weight_grad

pytestmark = pytest.mark.usefixtures("threaded")


@st.composite
def cases(draw):
    """1 to 3 axes with taps, of which one at least is long or strided."""
    rank = draw(st.sampled_from([1, 1, 2, 2, 3]))
    longest, axes = (23, 8, 6)[rank - 1], []
    for a in range(rank):
        stride = draw(st.sampled_from([1, 1, 2, 2, 3][: 6 - rank]))
        least = 6 if a == 0 and stride == 1 else stride + 1
        taps = draw(st.integers(least, longest if a == 0 else min(longest, 8 - rank)))
        dilation = draw(st.sampled_from([1, 1, 3, 9][: 5 - rank])) if stride == 1 else 1
        pads = draw(st.tuples(st.integers(0, 2), st.integers(-1, 1)))
        steps = dilation + draw(st.integers(0, (50, 10, 3)[rank - 1]))
        reach = steps * stride + (taps - 1) * dilation + draw(st.integers(1, stride))
        axes.append((max(3, reach - sum(pads)), taps, stride, dilation, pads))
    if rank < 3 and draw(st.integers(0, 3)) == 0:
        axes.append((3, 1, draw(st.integers(1, 2)), 1, (0, 1)))
    spatial, kernel, stride, dilation, pads = zip(*draw(st.permutations(axes)))
    window = {"stride": stride, "padding": pads, "dilation": dilation}
    window["layout"] = draw(st.sampled_from(["channels_first", "channels_last"]))
    window["padding_mode"] = draw(st.sampled_from(["constant", "constant", "reflect", "wrap"]))
    counts = st.sampled_from([16, 19, 41, 70][: 5 - rank])
    case = WindowCase(draw(st.sampled_from([(), (2,)])), draw(counts), spatial, kernel, window)
    return ConvCase(case, draw(st.sampled_from([1, 1, 2][: 4 - rank])), draw(counts))


def run(x, w, bias, prepared, **options):
    return ck.PreparedConv(w, bias, **options)(x) if prepared else ck.conv(x, w, bias, **options)


def in_pieces(count, machine):
    """Partial sums so short that the pieces may be too many go back to direct methods."""
    if machine:
        return planning(method="WinogradMethod", points=count, **machine)
    return forcing("WinogradMethod", points=count)


@settings(max_examples=15)
@given(
    cases(),
    st.sampled_from(["f4", "f4", "f8", "c8", "f2"]),
    machines,
    points,
    st.sampled_from(SIDES),
    seeds,
)
def test_forward(instruction_set, case, dtype, machine, count, side, seed):
    x, w, bias, _ = (guarded(array, side) for array in case.arrays(seed, dtype, normal))
    options = case.options | {"fill_value": 0.5}
    with in_pieces(count, machine):
        got = run(x, w, bias, seed % 2, **options)
    assert_accurate(got, reference.conv(widened(x), w, bias, **options))


@settings(max_examples=15)
@given(
    cases(),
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
    with in_pieces(count, machine):
        for threads in (1, 5):
            with ck.config(threads=threads):
                results.append(run(x, w, bias, seed % 5 < 2, **options))
    assert_keeps_the_rule(results[0], x, w, bias, **options)
    assert results[0].tobytes() == results[1].tobytes()


@pytest.mark.parametrize("mark", [1e20, np.nan, np.inf])
@pytest.mark.parametrize("taps, stride", [(7, 1), (11, 1), (3, 2), (5, 2), (13, 2), (4, 3)])
def test_a_zero_tap_spreads_nothing(taps, stride, mark):
    """Each image has the mark at another place."""
    rng = np.random.default_rng(taps)
    x, w = normal(rng, (40, 16, 40), "f4"), normal(rng, (16, 16, taps), "f4")
    x[range(40), 3, range(40)] = mark
    with forcing("WinogradMethod", points=8):
        got = ck.conv(x, w, stride=stride)
    assert_keeps_the_rule(got, x, w, stride=stride)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_weights_that_are_not_finite(bad):
    rng = np.random.default_rng(0)
    x, w = normal(rng, (17, 13, 13), "f4"), normal(rng, (20, 17, 3, 3), "f4")
    x[:, :6], x[2, 9, 5], w[18, 3, 1, 2] = 0, -np.inf, bad
    with forcing("WinogradMethod"):
        got = ck.conv(x, w, stride=2)
    assert_keeps_the_rule(got, x, w, stride=2)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "kernel, stride, side, channels",
    [((41,), 1, 90, 600), ((3,), 2, 90, 600), ((10, 10), 1, 21, 240), ((3, 3), 2, 29, 160)],
)
def test_the_largest_tiles_keep_the_bounds(kernel, stride, side, channels, dtype):
    rng = np.random.default_rng(0)
    x = normal(rng, (channels, *[side] * len(kernel)), dtype)
    w = normal(rng, (16, channels, *kernel), dtype)
    with forcing("WinogradMethod", points=8):
        got = ck.conv(x, w, stride=stride)
    assert_accurate(got, reference.conv(widened(x), w, stride=stride))


def test_the_gradients_of_a_long_kernel():
    rng = np.random.default_rng(0)
    x, w, dy = (normal(rng, shape, "f4") for shape in [(16, 90), (20, 16, 11), (20, 80)])
    with planning(method="WinogradMethod"):
        dx = ck.conv_grad_input(dy, w, x.shape)
        assert not np.array_equal(dx, ck.conv_grad_input(dy, w, x.shape, algorithm="direct"))
    assert_accurate(dx, reference.conv_grad_input(widened(dy), w, x.shape))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(weight_grad, "Tiled", None)  # which takes no pieces
        dw = ck.conv_grad_weight(dy, x, (11,))
    assert_accurate(dw, reference.conv_grad_weight(widened(dy), x, (11,)))


def test_a_prepared_conv_packs_anew_where_one_window_makes_the_stride_void():
    rng = np.random.default_rng(0)
    w = normal(rng, (16, 16, 3, 3), "f4")
    layer = ck.PreparedConv(w, stride=2)
    with forcing("WinogradMethod", points=5):
        for shape in [(16, 9, 9), (16, 3, 9), (16, 9, 3), (16, 3, 3)]:
            x = normal(rng, shape, "f4")
            assert_accurate(layer(x), reference.conv(widened(x), w, stride=2))


@pytest.mark.parametrize(
    "w_shape, options, tile",
    [
        ((128, 128, 11), {"dilation": 3}, "4) on 3 pieces"),
        ((256, 256, 3), {"stride": 2}, "2) on 2 pieces"),
    ],
)
def test_explain_weighs_the_pieces_that_winograd_refuses(w_shape, options, tile):
    w = np.ones(w_shape, "f4")
    text = ck.PreparedConv(w, **options).explain((1, w_shape[1], 4000))
    assert tile in text
    assert "Not Winograd" not in text
    with pytest.raises(ValueError, match="cannot apply"):
        ck.PreparedConv(w, algorithm="winograd", **options)


@pytest.mark.parametrize(
    "kernel, options, reason",
    [
        ((2, 2), {"stride": 2}, "the stride leaves no windows that share a cell"),
        ((3, 3), {"stride": 2, "dilation": 2}, "a dilated axis needs stride 1"),
        ((41, 41), {}, "more than 64 pieces"),
    ],
)
def test_explain_says_why_there_are_no_pieces(kernel, options, reason):
    text = ck.PreparedConv(np.ones((16, 16, *kernel), "f4"), **options).explain((16, 60, 60))
    assert reason in text.partition("Not Winograd, because")[2]
