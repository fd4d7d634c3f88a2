"""The linear filters' programs and transforms, against the reference."""

import functools

import numpy as np
import pytest
from filter_cases import (
    filter_case,
    noise,
    on_any_threads,
    one_of,
    some_machine,
    some_modes,
    somewhere,
    spoiled,
)
from hypothesis import given, settings
from pool_cases import TOLERANCE
from strategies import INTEGER_DTYPES, NUMERIC_DTYPES, assert_same, normal, seeds, small_integers

import convkit as ck
from convkit import reference

ALGORITHMS = ["auto", "direct", "separable", "fft"]


def outer(lines):
    return functools.reduce(np.multiply.outer, lines)


def filter_call(rng, algorithm, weights):
    """The case, its options, and functions of x for convkit and for the reference.

    `weights(shape)` draws them.
    """
    case = filter_case(rng, 400)
    options = {**case.window, "padding_mode": some_modes(rng, case)}
    options["fill_value"] = int(rng.integers(2))
    lines = [weights((n,)) for n in case.kernel]
    name = one_of(rng, "correlate", "convolve", "correlate_separable")
    kernel = lines if name == "correlate_separable" else outer(lines)
    if name != "correlate_separable" and algorithm != "separable" and rng.integers(3):
        kernel = weights(case.kernel)

    def ours(x, **more):
        with some_machine(rng, "programs"):
            function, x = getattr(ck, name), somewhere(rng, x)
            return on_any_threads(function, x, kernel, algorithm=algorithm, **options, **more)

    def twin(x, absolute=False, **more):
        taps = kernel
        if absolute:
            taps = list(map(np.abs, kernel)) if kernel is lines else np.abs(kernel)
        return getattr(reference, name)(x, taps, **options, **more)

    return case.shape, ours, twin


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@settings(max_examples=30)
@given(seed=seeds)
def test_whole_sums_are_exact_in_every_type(instruction_set, algorithm, seed):
    rng = np.random.default_rng(seed)
    dtype = one_of(rng, *NUMERIC_DTYPES, "f4", "f8")
    kind = one_of(rng, dtype, "bool" if dtype in INTEGER_DTYPES else one_of(rng, "f4", "c8"))
    shape, ours, twin = filter_call(rng, algorithm, lambda size: small_integers(rng, size, kind, 2))
    x = small_integers(rng, shape, dtype)
    assert_same(ours(x), twin(x))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@settings(max_examples=25)
@given(seed=seeds)
def test_float_sums_keep_their_accuracy_and_their_nans(instruction_set, algorithm, seed):
    rng = np.random.default_rng(seed)
    dtype = one_of(rng, "f4", "f4", "f8")
    shape, ours, twin = filter_call(rng, algorithm, lambda size: normal(rng, size, dtype))
    x = normal(rng, shape, dtype)
    scale = twin(np.full(shape, np.abs(x).max() + 1), absolute=True).max()
    x = spoiled(rng, x)
    got, want = ours(x), twin(x)
    assert got.dtype == want.dtype
    np.testing.assert_allclose(got, want, rtol=0, atol=TOLERANCE[want.itemsize] * scale)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@settings(max_examples=20)
@given(seed=seeds)
def test_wide_integers_wrap_or_saturate_exactly(instruction_set, algorithm, seed):
    rng = np.random.default_rng(seed)
    dtype, limit = one_of(rng, *INTEGER_DTYPES[1:]), one_of(rng, 2, 2, 3000)
    kind = "u8" if dtype == "u8" else "i8"
    shape, ours, twin = filter_call(
        rng, algorithm, lambda size: small_integers(rng, size, kind, limit)
    )
    x = noise(rng, shape, dtype)
    options = one_of(rng, {}, {"saturate": True, "dtype": one_of(rng, None, *INTEGER_DTYPES[1:])})
    assert_same(ours(x, **options), twin(x, **options))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@settings(max_examples=20)
@given(seed=seeds)
def test_saturated_fractions_are_rounded_once(instruction_set, algorithm, seed):
    rng = np.random.default_rng(seed)
    shape, ours, twin = filter_call(
        rng, algorithm, lambda size: (rng.random(size) * 3 - 0.3) / np.prod(size)
    )
    x = spoiled(rng, noise(rng, shape, one_of(rng, "u1", "u1", "u2", "i1", "i2", "i4", "f4")))
    dtype = one_of(rng, *INTEGER_DTYPES[1:5], *[x.dtype] * 4 * (x.dtype.kind != "f"))
    got, limits = ours(x, saturate=True, dtype=dtype), np.iinfo(dtype)
    exact = np.clip(twin(x.astype("f8")), limits.min, limits.max)
    assert got.dtype == dtype
    largest = np.abs(x[np.isfinite(x)].astype("f8")).max(initial=1)
    slack = TOLERANCE[4] * twin(np.full(shape, largest), absolute=True).max()
    np.testing.assert_allclose(got, np.nan_to_num(exact), rtol=0, atol=0.5 + slack)


@pytest.mark.parametrize("shape", [(9, 20, 20, 20), (40, 64, 32), (5, 6, 7, 30, 9)])
def test_a_dense_kernel_on_short_rows_of_large_slabs(shape):
    rng = np.random.default_rng(0)
    x, w = noise(rng, shape, "u2"), small_integers(rng, (3,) * len(shape), "i1")
    options = {"padding": "same", "padding_mode": "reflect", "dtype": "i4", "saturate": True}
    assert_same(ck.correlate(x, w, **options), reference.correlate(x, w, **options))


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("is_outer", [False, True])
@pytest.mark.parametrize("algorithm", ["auto", "fft"])
def test_a_narrow_kernel_costs_a_wide_result_no_digits(dtype, is_outer, algorithm):
    rng = np.random.default_rng(0)
    x, line = rng.random((300, 300)), (30 * rng.random(41)).astype(dtype)
    w = np.outer(line, line) if is_outer else (1000 * rng.random((41, 41))).astype(dtype)
    want = ck.correlate(x, w.astype("f8"), algorithm="direct")
    np.testing.assert_allclose(ck.correlate(x, w, algorithm=algorithm), want, rtol=1e-13)
