"""The CPU convolutions' promises about rounding, integers, NaN and threads."""

import numpy as np
import pytest
from conv_cases import (
    CRAMPED,
    DIRECT_KERNELS,
    GRADIENT_KERNELS,
    SEARCHING,
    assert_accurate,
    conv_cases,
    forcing,
    machines,
    widened,
    winograd_cases,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from machines import planning
from strategies import assert_same, normal, seeds

import convkit as ck
from convkit import reference


def all_three(library, case, arrays, **options):
    x, w, bias, dy = arrays
    options |= case.options
    return (
        library.conv(x, w, bias, **options),
        library.conv_grad_input(dy, w, x.shape, **options),
        library.conv_grad_weight(dy, x, w.shape[2:], **options),
    )


@settings(max_examples=80)
@given(st.data(), st.sampled_from([*DIRECT_KERNELS, None, "winograd"]), st.booleans(), seeds)
def test_every_thread_count_gives_the_same_bits(no_grain, data, kernel, cramped, seed):
    algorithm = "winograd" if kernel == "winograd" else "direct"
    case = data.draw(winograd_cases() if kernel == "winograd" else conv_cases(3))
    arrays, results = case.arrays(seed, "f4", normal), []
    machine = CRAMPED if cramped else SEARCHING
    with forcing(kernel, **machine) if kernel in DIRECT_KERNELS else planning(**machine):
        for threads in (1, 2, 7):
            with ck.config(threads=threads):
                results.append(all_three(ck, case, arrays, algorithm=algorithm))
    for other in results[1:]:
        assert [a.tobytes() for a in other] == [a.tobytes() for a in results[0]]


@settings(max_examples=100)
@given(conv_cases(3), st.sampled_from(DIRECT_KERNELS), st.sampled_from([np.nan, np.inf]), seeds)
def test_a_nan_or_infinity_reaches_only_its_windows(case, kernel, bad, seed):
    x, w, _, dy = case.arrays(seed, "f4")
    x.flat[seed % x.size] = bad
    options = case.options | {"algorithm": "direct"}
    with np.errstate(invalid="ignore"):
        with forcing(kernel):
            assert_same(ck.conv(x, w, **options), reference.conv(x, w, **options))
        with forcing(GRADIENT_KERNELS[seed % 2]):
            got = ck.conv_grad_weight(dy, x, w.shape[2:], **options)
        assert_same(got, reference.conv_grad_weight(dy, x, w.shape[2:], **options))


# Equal terms round the same way every time, which is the worst case for a long sum.
@pytest.mark.parametrize("kernel", DIRECT_KERNELS)
@pytest.mark.parametrize("channels, taps", [(1, 15_000), (20_000, 3), (1, 300_000)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_long_sums_of_equal_terms(kernel, channels, taps, dtype):
    x, w = np.full((2 * channels, taps + 20), 0.1, dtype), np.full((2, channels, taps), 0.7, dtype)
    with forcing(kernel):
        got = ck.conv(x, w, groups=2)
    assert_accurate(got, np.full((2, 21), float(x[0, 0]) * float(w[0, 0, 0]) * channels * taps))


@pytest.mark.parametrize("kernel", [*GRADIENT_KERNELS, "winograd"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_gradient_summed_over_millions_of_equal_terms(kernel, dtype):
    x = np.broadcast_to(np.array(0.1, dtype), (4, 1, 1001, 1001))
    dy = np.broadcast_to(np.array(0.7, dtype), (4, 1, 1000, 1000))
    with planning() if kernel == "winograd" else forcing(kernel):
        got = ck.conv_grad_weight(dy, x, (2, 2), algorithm=kernel if kernel.islower() else "direct")
    assert_accurate(got, np.full((1, 1, 2, 2), float(x.flat[0]) * float(dy.flat[0]) * 4e6))


@pytest.mark.parametrize("bits", [3, 8, 10, 11, 12, 16, 23, 24, 25, 26, 31, 32, 62])
def test_integer_sums_are_exact_on_either_side_of_each_float_range(instruction_set, bits):
    rng = np.random.default_rng(bits)
    shapes = ((2, 2, 9, 19), (3, 2, 2, 2), (3,), (2, 3, 10, 20))
    # Nearly the largest values, all of one sign, bring the sums closest to their bounds.
    x, w, bias, dy = ((1 << bits) - rng.integers(1, 4, shape) for shape in shapes)
    for sign in (1, -1):
        for name, operands, options in (
            ("conv", (sign * x, w, sign * bias), {"fill_value": sign << bits}),
            ("conv_grad_input", (sign * dy, w, x.shape), {}),
            ("conv_grad_weight", (dy, sign * x, (2, 2)), {}),
        ):
            got = getattr(ck, name)(*operands, padding=1, **options)
            assert_same(got, getattr(reference, name)(*operands, padding=1, **options))


@pytest.mark.parametrize("large", ["bias", "fill"])
def test_a_large_bias_or_fill_alone_widens_the_sum(large):
    x, w, big = np.ones((1, 5), "i1"), np.ones((1, 1, 2), "i1"), 2**60 + 1
    bias, fill = np.array([big if large == "bias" else 0]), big if large == "fill" else 0
    got = ck.conv(x, w, bias, padding=(1, 0), fill_value=fill)
    assert got.tolist() == [[big + 1] + [2 + int(bias[0])] * 4]


def test_a_long_margin_folds_back_without_wrapping_or_rounding():
    dy, w = np.full((1, 40_001), 1001, "i2"), np.full((1, 1, 1), 127, "i1")
    options = {"padding": 20_000, "padding_mode": "edge"}
    assert ck.conv_grad_input(dy, w, (1, 1), **options).tolist() == [[40_001 * 1001 * 127]]
    got = ck.conv_grad_input(np.full((40_001, 2), 0.1, "f4"), np.ones((2, 2, 1), "f4"), (1, 2),
                             layout="channels_last", **options)  # fmt: skip
    assert_accurate(got, np.full((1, 2), 80_002 * float(np.float32(0.1))))


@pytest.mark.parametrize("mode", ["wrap", "reflect", "symmetric"])
def test_a_margin_of_many_periods_folds_back_without_rounding(mode):
    dy, w = np.full((1, 10_002), 0.1, "f4"), np.ones((1, 1, 1), "f4")
    got = ck.conv_grad_input(dy, w, (1, 2), padding=5000, padding_mode=mode)
    assert_accurate(got, np.full((1, 2), 5001 * float(dy[0, 0])))


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u4"])
def test_a_narrow_result_wraps(dtype):
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 256, (3, 40), "u1"), rng.integers(0, 256, (2, 3, 5), "u1")
    assert_same(ck.conv(x, w, dtype=dtype), reference.conv(x, w).astype(dtype))


@settings(max_examples=40)
@given(conv_cases(3), st.sampled_from(DIRECT_KERNELS), machines, seeds)
def test_real_data_with_a_complex_fill(case, kernel, machine, seed):
    x, w = case.arrays(seed, "i1")[0], case.arrays(seed, "c8")[1]
    options = case.options | {"fill_value": 1 + 2j, "algorithm": "direct"}
    with forcing(kernel, **machine):
        assert_same(ck.conv(x, w, **options), reference.conv(x, w, **options))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "c16"])
def test_layers_of_a_usual_size_keep_the_bounds(dtype):
    rng = np.random.default_rng(0)
    x, w = normal(rng, (2, 48, 19, 23), dtype), normal(rng, (40, 48, 3, 3), dtype)
    for stride in (1, 2):
        want = reference.conv(widened(x), w, stride=stride, padding=1)
        assert_accurate(ck.conv(x, w, stride=stride, padding=1), want)
        dy = normal(rng, want.shape, dtype)
        for name, operands in (("conv_grad_input", (w, x.shape)), ("conv_grad_weight", (x, 3))):
            got = getattr(ck, name)(dy, *operands, stride=stride, padding=1)
            want = getattr(reference, name)(widened(dy), *operands, stride=stride, padding=1)
            assert_accurate(got, want)


def test_one_prepared_conv_serves_inputs_that_need_other_packings():
    rng = np.random.default_rng(0)
    w, bias = rng.integers(-3, 4, (32, 32, 3, 3), "i1"), rng.integers(-3, 4, 32, "i1")
    layer = ck.PreparedConv(w, bias, padding=1)
    for side, dtype in [(40, "f4"), (3, "f4"), (14, "f8"), (9, "c8"), (9, "i1"), (40, "f4")]:
        x = (8 * normal(rng, (32, side, side), dtype if dtype != "i1" else "f4")).astype(dtype)
        got, want = layer(x), reference.conv(widened(x), w, bias, padding=1)
        if dtype == "i1":
            np.testing.assert_array_equal(got, want)
        else:
            assert_accurate(got, want)
