"""The CPU backend's forward pools."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pool_cases import assert_close, box_limits, boxes_of, placed, placements, pool_cases, tied
from strategies import (
    LAYOUTS,
    assert_same,
    normal,
    numeric_dtypes,
    real_dtypes,
    seeds,
    small_integers,
)

import convkit as ck
from convkit import reference

pytestmark = pytest.mark.usefixtures("threaded")
every_set = pytest.mark.usefixtures("instruction_set")

# float32 and float64 are the types that kernels read in place.
native = st.sampled_from(["f4", "f8"]).map(np.dtype)
counting = st.sampled_from([{}, {"count_include_pad": True}, {"divisor": -3}])


@every_set
@settings(max_examples=50)
@given(pool_cases, native | real_dtypes, placements, box_limits, seeds)
def test_max_pool_matches_the_reference(case, dtype, placement, limit, seed):
    x = placed(tied(np.random.default_rng(seed), case.shape, dtype), placement)
    want, want_indices = reference.max_pool(x, case.kernel, **case.window, return_indices=True)
    with boxes_of(limit):
        got, indices = ck.max_pool(x, case.kernel, **case.window, return_indices=True)
        alone = ck.max_pool(x, case.kernel, **case.window)
    assert_same(indices, want_indices)
    assert_same(got, want)
    assert_same(alone, want)
    if dtype.kind == "f" and limit is None:
        assert_same(np.signbit(alone[want == 0]), np.signbit(want[want == 0]))


@every_set
@settings(max_examples=50)
@given(pool_cases, native | numeric_dtypes, counting, placements, box_limits, seeds)
def test_avg_pool_matches_the_reference(case, dtype, options, placement, limit, seed):
    x = placed(small_integers(np.random.default_rng(seed), case.shape, dtype), placement)
    with boxes_of(limit):
        got = ck.avg_pool(x, case.kernel, **case.window, **options)
    assert_close(got, reference.avg_pool(x, case.kernel, **case.window, **options))


@every_set
@settings(max_examples=50)
@given(
    pool_cases,
    native | numeric_dtypes,
    st.sampled_from([1, 2, 3, 4, 7, 0.5, 0.75, 1.5, 2.5, 40, 100]),
    placements,
    box_limits,
    seeds,
)
def test_lp_pool_matches_the_reference(case, dtype, p, placement, limit, seed):
    x = placed(small_integers(np.random.default_rng(seed), case.shape, dtype), placement)
    with boxes_of(limit):
        got = ck.lp_pool(x, case.kernel, **case.window, p=p)
    assert_close(got, reference.lp_pool(x, case.kernel, **case.window, p=p))


@st.composite
def adaptive_cases(draw):
    longest = draw(st.sampled_from([(300,), (12, 70), (40, 9), (5, 6, 20), (3, 4, 3, 4)]))
    spatial = tuple(draw(st.integers(1, n)) for n in longest)
    bins = tuple(draw(st.integers(1, 3) | st.integers(1, 2 * n)) for n in spatial)
    layout, channels = draw(st.sampled_from(LAYOUTS)), draw(st.sampled_from([1, 3, 20]))
    shape = (2, *spatial, channels) if layout == "channels_last" else (2, channels, *spatial)
    return shape, bins, layout


@every_set
@settings(max_examples=50)
@given(adaptive_cases(), native | real_dtypes, placements, box_limits, seeds)
def test_adaptive_pools_match_the_reference(case, dtype, placement, limit, seed):
    (shape, bins, layout), rng = case, np.random.default_rng(seed)
    x = placed(tied(rng, shape, dtype), placement)
    whole = placed(small_integers(rng, shape, dtype), placement)
    want, want_indices = reference.adaptive_max_pool(x, bins, layout=layout, return_indices=True)
    with boxes_of(limit):
        got, indices = ck.adaptive_max_pool(x, bins, layout=layout, return_indices=True)
        assert_same(ck.adaptive_max_pool(x, bins, layout=layout), want)
        mean = ck.adaptive_avg_pool(whole, bins, layout=layout)
    assert_same(got, want)
    assert_same(indices, want_indices)
    assert_close(mean, reference.adaptive_avg_pool(whole, bins, layout=layout))


@given(pool_cases, native, box_limits, seeds)
def test_a_nan_or_infinity_reaches_only_its_windows(case, dtype, limit, seed):
    rng = np.random.default_rng(seed)
    x = small_integers(rng, case.shape, dtype)
    x.flat[rng.integers(x.size, size=3)] = np.nan, np.inf, -np.inf
    for name, options in ("avg_pool", {}), ("lp_pool", {"p": 2}), ("lp_pool", {"p": 1.5}):
        with boxes_of(limit):
            got = getattr(ck, name)(x, case.kernel, **case.window, **options)
        assert_close(got, getattr(reference, name)(x, case.kernel, **case.window, **options))


@given(pool_cases, box_limits, seeds)
def test_every_thread_count_gives_the_same_bits(case, limit, seed):
    x = normal(np.random.default_rng(seed), case.shape, "f4")
    results = set()
    for threads in 1, 2, 5:
        with ck.config(threads=threads), boxes_of(limit):
            mean = ck.avg_pool(x, case.kernel, **case.window)
            norm = ck.lp_pool(x, case.kernel, **case.window, p=3)
        results.add(mean.tobytes() + norm.tobytes())
    assert len(results) == 1
