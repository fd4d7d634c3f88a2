"""The CPU backend's `max_unpool` and gradients of pools."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pool_cases import assert_close, box_limits, boxes_of, placed, placements, pool_cases, tied
from strategies import assert_same, normal, numeric_dtypes, real_dtypes, seeds, small_integers

import convkit as ck
from convkit import reference

pytestmark = pytest.mark.usefixtures("threaded")
every_set = pytest.mark.usefixtures("instruction_set")

native = st.sampled_from(["f4", "f8"]).map(np.dtype)
counting = st.sampled_from([{}, {"count_include_pad": True}, {"divisor": -3}])


def pooled_shape(case):
    return ck.max_pool(np.zeros(case.shape, "f4"), case.kernel, **case.window).shape


@every_set
@settings(max_examples=50)
@given(pool_cases, native | numeric_dtypes, native | real_dtypes, placements, box_limits, seeds)
def test_max_pool_grad_matches_the_reference(case, dtype, x_dtype, placement, limit, seed):
    rng = np.random.default_rng(seed)
    x = placed(tied(rng, case.shape, x_dtype), placement)
    dy = small_integers(rng, pooled_shape(case), dtype)
    if dtype.kind == "f":
        dy.flat[rng.integers(dy.size)] = np.nan
    dy = placed(dy, placement)
    with boxes_of(limit):
        got = ck.max_pool_grad(dy, x, case.kernel, **case.window)
    assert_same(got, reference.max_pool_grad(dy, x, case.kernel, **case.window))


@every_set
@settings(max_examples=50)
@given(pool_cases, native | numeric_dtypes, counting, placements, box_limits, seeds)
def test_avg_pool_grad_matches_the_reference(case, dtype, options, placement, limit, seed):
    rng = np.random.default_rng(seed)
    dy = small_integers(rng, pooled_shape(case), dtype)
    if dtype.kind == "f":
        dy.flat[rng.integers(dy.size)] = np.nan
    dy = placed(dy, placement)
    with boxes_of(limit):
        got = ck.avg_pool_grad(dy, case.shape, case.kernel, **case.window, **options)
    want = reference.avg_pool_grad(dy, case.shape, case.kernel, **case.window, **options)
    assert_close(got, want, scale=1)


@given(pool_cases, seeds)
def test_the_gradients_are_adjoints(case, seed):
    rng = np.random.default_rng(seed)
    x, dy = small_integers(rng, case.shape), small_integers(rng, pooled_shape(case))
    sums = ck.avg_pool(x, case.kernel, **case.window, divisor=1)
    spread = ck.avg_pool_grad(dy, x.shape, case.kernel, **case.window, divisor=1)
    assert np.vdot(sums, dy) == np.vdot(x, spread)
    largest = np.nan_to_num(ck.max_pool(x, case.kernel, **case.window), neginf=0)
    assert np.vdot(largest, dy) == np.vdot(x, ck.max_pool_grad(dy, x, case.kernel, **case.window))


@given(pool_cases, box_limits, seeds)
def test_every_thread_count_gives_the_same_gradients(case, limit, seed):
    rng = np.random.default_rng(seed)
    x, dy = normal(rng, case.shape, "f4"), normal(rng, pooled_shape(case), "f4")
    results = set()
    for threads in 1, 2, 5:
        with ck.config(threads=threads), boxes_of(limit):
            of_max = ck.max_pool_grad(dy, x, case.kernel, **case.window)
            of_mean = ck.avg_pool_grad(dy, x.shape, case.kernel, **case.window)
        results.add(of_max.tobytes() + of_mean.tobytes())
    assert len(results) == 1


@given(
    pool_cases,
    numeric_dtypes,
    st.sampled_from(["i8", "i8", "i4", "i1", "u2", "u8"]),
    placements,
    placements,
    st.integers(1, 5),
    seeds,
)
def test_max_unpool_matches_the_reference(case, dtype, index_dtype, first, second, threads, seed):
    rng, shape = np.random.default_rng(seed), pooled_shape(case)
    y = placed(small_integers(rng, shape, dtype, limit=100), first)
    stop = min(np.prod(case.spatial).item(), np.iinfo(index_dtype).max)
    indices = placed(rng.integers(-(index_dtype[0] == "i"), stop, shape, index_dtype), second)
    options = {"spatial_ndim": len(case.spatial), "layout": case.window["layout"]}
    with ck.config(threads=threads):
        got = ck.max_unpool(y, indices, case.shape, **options)
    assert_same(got, reference.max_unpool(y, indices, case.shape, **options))


@pytest.mark.parametrize(
    ("bad", "dtype"), [(12, "i8"), (-2, "i8"), (-(2**63), "i8"), (2**64 - 1, "u8"), (255, "u1")]
)
@pytest.mark.parametrize("position", [0, 2999])
def test_max_unpool_refuses_an_index_outside_the_plane(bad, dtype, position):
    indices = np.zeros(3000, dtype)
    indices[position] = bad
    with pytest.raises(ValueError, match=f"indices holds {bad}, .* 0 to 11"):
        ck.max_unpool(np.ones(3000), indices, (12,), spatial_ndim=1)


def test_max_unpool_into_an_empty_plane():
    assert ck.max_unpool([1.0], [-1], (0,), spatial_ndim=1).shape == (0,)
    with pytest.raises(ValueError, match="indices holds 0"):
        ck.max_unpool([1.0], [0], (0,), spatial_ndim=1)
