"""The pools' programs, against the reference."""

import numpy as np
import pytest
from filter_cases import (
    filter_case,
    footprint,
    noise,
    on_any_threads,
    one_of,
    ordered_cells,
    some_machine,
    some_modes,
    somewhere,
    spoiled,
)
from hypothesis import given, settings
from pool_cases import TOLERANCE
from strategies import REAL_DTYPES, assert_same, seeds

import convkit as ck
from convkit import reference

COMMON_DTYPES = (*REAL_DTYPES, "u1", "u2", "f4", "f4", "f8")


def pool_call(rng, box=False, most_taps=400):
    """A shape, a kernel and options."""
    case = filter_case(rng, most_taps)
    options = {**case.window, "ceil_mode": rng.random() < 0.3, "skip_nan": rng.random() < 0.3}
    if rng.integers(3):
        options.update(padding_mode=some_modes(rng, case), fill_value=int(rng.integers(2)))
    return (
        case.shape,
        case.kernel if box or rng.integers(2) else footprint(rng, case.kernel),
        options,
    )


def other_type(rng, dtype):
    """Options that now and then change the result's type."""
    wanted = one_of(rng, "u1", "i1", "u2", "i2", "i4", "u4", "i8", "u8")
    return one_of(rng, {}, {}, {}, {}, {"dtype": "f8"}, {"dtype": wanted, "saturate": True})


@settings(max_examples=150)
@given(seed=seeds)
def test_extremes_are_the_references(instruction_set, seed):
    rng = np.random.default_rng(seed)
    name, dtype = one_of(rng, "max_pool", "min_pool"), one_of(rng, *COMMON_DTYPES)
    shape, kernel, options = pool_call(rng)
    x = ordered_cells(rng, shape, dtype)
    options.update(other_type(rng, dtype))
    with some_machine(rng, "programs"):
        got = getattr(ck, name)(somewhere(rng, x), kernel, **options)
    assert_same(got, getattr(reference, name)(x, kernel, **options))


@pytest.mark.parametrize("method", ["ByNetwork", "ByHistogram", "ByWalk"])
@settings(max_examples=50)
@given(seed=seeds)
def test_quantiles_are_the_references(instruction_set, method, seed):
    rng = np.random.default_rng(seed)
    narrow = method == "ByHistogram"
    dtype = one_of(rng, *(("u1", "u1", "i1", "bool") if narrow else COMMON_DTYPES))
    shape, kernel, options = pool_call(rng, box=narrow, most_taps=150)
    x, q = ordered_cells(rng, shape, dtype), one_of(rng, 0.5, 0.5, 0, 1, rng.random())
    options.update({} if narrow else other_type(rng, dtype))
    with some_machine(rng, method):
        got = ck.quantile_pool(somewhere(rng, x), kernel, q, **options)
    assert_same(got, reference.quantile_pool(x, kernel, q, **options))


@settings(max_examples=150)
@given(seed=seeds)
def test_means_variances_and_norms_are_the_references(instruction_set, seed):
    rng = np.random.default_rng(seed)
    name = one_of(rng, "avg_pool", "avg_pool", "var_pool", "lp_pool")
    shape, kernel, options = pool_call(rng)
    x = spoiled(rng, noise(rng, shape, one_of(rng, *COMMON_DTYPES)))
    options.update(
        {
            "avg_pool": {
                "divisor": one_of(rng, None, None, 3),
                "count_include_pad": rng.random() < 0.3,
            },
            "var_pool": {"ddof": one_of(rng, 0, 1, 3)},
            "lp_pool": {"p": one_of(rng, 1, 2, 3, 0.5)},
        }[name]
    )
    with some_machine(rng, "programs"):
        got = on_any_threads(getattr(ck, name), somewhere(rng, x), kernel, **options)
    want = getattr(reference, name)(x, kernel, **options)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    # Rounding follows the terms of a sum, and a variance's the squares of its cells.
    sizes = np.abs(np.nan_to_num(x.astype("f8"), posinf=0, neginf=0))
    scale = sizes.max() ** 2
    if name != "var_pool":
        scale = np.nan_to_num(getattr(reference, name)(sizes, kernel, **options)).max()
    bound = TOLERANCE[want.itemsize]
    np.testing.assert_allclose(got, want, rtol=bound, atol=bound * scale)


@settings(max_examples=60)
@given(seed=seeds)
def test_saturated_means_of_integers_are_rounded_exactly(instruction_set, seed):
    rng = np.random.default_rng(seed)
    shape, kernel, options = pool_call(rng)
    x = noise(rng, shape, one_of(rng, "u1", "u1", "i1", "u2", "i2", "i4", "u4"))
    options.update(saturate=True, dtype=one_of(rng, None, None, "u1", "i2", "i8"))
    with some_machine(rng):
        got = ck.avg_pool(somewhere(rng, x), kernel, **options)
    assert_same(got, reference.avg_pool(x, kernel, **options))


@pytest.mark.parametrize("size", [(4001,), (150, 160)])
@pytest.mark.parametrize("dtype", ["u2", "f4", "f8", "i8"])
def test_a_median_crosses_wide_gaps_between_ranks(size, dtype):
    # Two ramps that part: the cells between them in order are those that the window has left.
    shape = tuple(n + (9000 if len(size) == 1 else 12) for n in size)
    steps = np.arange(np.prod(shape))
    x = (32768 + np.where(steps % 2, steps, -steps)).astype(dtype).reshape(shape)
    got = ck.median_pool(x, size, stride=1)
    windows = np.lib.stride_tricks.sliding_window_view(x, size)
    for index in np.random.default_rng(0).integers(got.shape, size=(60, len(size))):
        cells = np.sort(windows[tuple(index)], axis=None)
        assert got[tuple(index)] == cells[cells.size // 2]


@pytest.mark.parametrize("source", ["bool", "u2", "i2", "u8", "i8", "f4"])
@pytest.mark.parametrize("dtype", ["u1", "i1", "u4", "i8", "u8"])
def test_a_saturated_extreme_of_no_cells_is_the_limit_of_its_type(source, dtype):
    options = {"stride": 1, "padding": 2, "dtype": dtype, "saturate": True}
    x, limits = np.ones(3, source), np.iinfo(dtype)
    assert ck.min_pool(x, 2, **options).tolist() == [limits.max, 1, 1, 1, 1, limits.max]
    assert ck.max_pool(x, 2, **options).tolist() == [limits.min, 1, 1, 1, 1, limits.min]
