"""`min_pool`: the mirror image of `max_pool`."""

import numpy as np
import pytest
import scipy.ndimage
from api_calls import both_libraries
from hypothesis import given, settings
from pool_cases import box_limits, boxes_of, placed, placements, pool_cases, tied
from strategies import INTEGER_DTYPES, assert_same, real_dtypes, seeds, window_cases

import convkit as ck


def mirrored(x):
    """The values in the reverse order. `~` cannot overflow, as negating an integer can."""
    return -x if x.dtype.kind == "f" else ~x


@settings(max_examples=100)
@given(pool_cases, real_dtypes, placements, box_limits, seeds)
def test_it_matches_the_reference(instruction_set, threaded, case, dtype, placement, limit, seed):
    x = placed(tied(np.random.default_rng(seed), case.shape, dtype), placement)
    want, want_indices = ck.reference.min_pool(x, case.kernel, **case.window, return_indices=True)
    with boxes_of(limit):
        got, indices = ck.min_pool(x, case.kernel, **case.window, return_indices=True)
        plain = ck.min_pool(x, case.kernel, **case.window)
    assert_same(indices, want_indices)
    for values in (got, plain):
        assert_same(values, want)
        assert_same(np.signbit(values[want == 0]), np.signbit(want[want == 0]))


@both_libraries
@settings(max_examples=60)
@given(case=window_cases(max_rank=3, ceil_mode=True), dtype=real_dtypes, seed=seeds)
def test_it_mirrors_max_pool(lib, case, dtype, seed):
    x = tied(np.random.default_rng(seed), case.shape, dtype)
    want, want_indices = lib.max_pool(mirrored(x), case.kernel, **case.window, return_indices=True)
    got, indices = lib.min_pool(x, case.kernel, **case.window, return_indices=True)
    assert_same(got, mirrored(want))
    assert_same(indices, want_indices)


@both_libraries
@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "f4"])
def test_it_is_scipys_minimum_filter(lib, dtype):
    x = np.random.default_rng(0).integers(0, 250, (9, 8, 21)).astype(dtype)
    want = scipy.ndimage.minimum_filter(x, (3, 1, 5), mode="nearest")
    assert_same(lib.min_pool(x, (3, 1, 5), stride=1, padding="same"), want)


@both_libraries
def test_nan_wins_ties_go_first_and_padding_never_wins(lib):
    x = [np.inf, -np.inf, np.nan, 0.0, -0.0, -0.0, 0.0, 5]
    values, indices = lib.min_pool(x, 2, padding=[(3, 1)], return_indices=True)
    assert_same(values, np.array([np.inf, np.inf, np.nan, 0, 0, 5]))
    assert indices.tolist() == [-1, 0, 2, 3, 5, 7]
    assert np.signbit(values[3:5]).tolist() == [False, True]


@both_libraries
@pytest.mark.parametrize("dtype", INTEGER_DTYPES)
def test_the_ends_of_every_integer_type(lib, dtype):
    low, high = (False, True) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    x = np.array([high, low, high, high], dtype)
    values, indices = lib.min_pool(x, 2, padding=[(0, 2)], return_indices=True)
    assert_same(values, np.array([low, high, high], dtype))
    assert indices.tolist() == [1, 2, -1]
