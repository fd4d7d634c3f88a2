"""Every function, on every library, against the reference."""

import pickle
import zlib

import numpy as np
import pytest
from library_cases import FUNCTIONS, as_tuple, assert_close, random_call
from pool_cases import tied
from strategies import NUMERIC_DTYPES, assert_same, normal

import convkit as ck


def check_calls(xp, name, count):
    rng = np.random.default_rng(zlib.crc32(f"{xp.name} {name} {count}".encode()))
    dtypes = [dtype for dtype in ("f4", "f8", *NUMERIC_DTYPES) if dtype not in xp.lacks]
    for _ in range(count):
        call = random_call(name, rng, rng.choice(dtypes))
        arrays = [xp(a) for a in call.arrays]
        if (xp.name, name) == ("dask", "mapped.conv_grad_weight"):
            with pytest.raises(TypeError, match="cannot stay lazy"):
                call.on(*arrays)
            continue
        results = as_tuple(call.on(*arrays))
        assert len(results) == len(call.want)
        for got, want in zip(results, call.want):
            assert type(got) is type(arrays[0])
            assert_close(xp.to_numpy(got), want, call)
        for array, original in zip(arrays, call.arrays):
            assert_same(xp.to_numpy(array), original)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_matches_the_reference(xp, name):
    check_calls(xp, name, 1 if xp.name == "jax-portable" else 3)


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_matches_the_reference_in_many_cases(xp, name):
    check_calls(xp, name, 4 if xp.name == "jax-portable" else 25)


def test_a_bare_signal_of_any_dtype_is_moved(xp):
    for dtype in set(NUMERIC_DTYPES) - set(xp.lacks):
        x = np.array([1, 0, 2, 3], dtype)
        assert_same(xp.to_numpy(ck.pad(xp(x), (3, 0), "reflect")), np.pad(x, (3, 0), "reflect"))


def test_backend_of(xp):
    assert ck.backend_of(xp([1.0])) == xp.backend


@pytest.mark.parametrize(
    "w", [[[[1, 10]]], np.array([[[1, 10]]], ">f4"), np.array([[[10, 1]]], "f2")[..., ::-1]]
)
def test_numpy_and_list_weights_accompany_any_array(xp, w):
    y = ck.conv(xp([[1, 2, 3]], "f4"), w, [0.5])
    assert_same(xp.to_numpy(y), np.array([[21.5, 32.5]], "f4"))


def test_takes_the_library_s_own_dtype(xp):
    y = ck.correlate(xp([1, 2, 3], "u2"), [1, 10], dtype=xp([0], "f4").dtype)
    assert_same(xp.to_numpy(y), np.array([21, 32], "f4"))


def test_integers_stay_exact(xp):
    big = 2**62 + 1
    assert xp.to_numpy(ck.correlate(xp([big, 2]), [1, 1])).tolist() == [big + 2]
    top = ck.max_pool(xp([1, 2**63 + 1, 2**63, 0], "u8"), 2)
    assert xp.to_numpy(top).tolist() == [2**63 + 1, 2**63]


def test_padding_never_wins_a_max_and_the_first_nan_does(xp):
    x = xp([-np.inf, -np.inf, 1, np.nan, np.nan, 2, 2])
    values, indices = ck.max_pool(x, 3, padding=(4, 1), return_indices=True)
    assert_same(xp.to_numpy(values), np.array([-np.inf, -np.inf, np.nan, 2]))
    assert xp.to_numpy(indices).tolist() == [-1, 0, 3, 5]


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_a_norm_neither_overflows_nor_vanishes(xp, scale):
    y = ck.lp_pool(xp([3 * scale, -4 * scale], "f4"), 2)
    np.testing.assert_allclose(xp.to_numpy(y), [5 * scale], rtol=1e-6)


def test_a_finite_mean_does_not_overflow(xp):
    x = np.repeat(np.float32([3e38, 2e-38]), 3)
    np.testing.assert_allclose(xp.to_numpy(ck.avg_pool(xp(x), 3)), x[::3], rtol=1e-6)


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_saturated_sums_are_exact_in_64_bits(xp, dtype):
    x = np.array([2**64 - 1, 2**63 + 1, 2**63, 5, 2**62 + 1], "u8")
    for w in ([1, 1], [1, -1], [-1, 1]):
        got = ck.correlate(xp(x), w, saturate=True, dtype=dtype)
        assert_same(xp.to_numpy(got), ck.reference.correlate(x, w, saturate=True, dtype=dtype))
    assert xp.to_numpy(ck.median_pool(xp(x), 5)).tolist() == [2**63]


def test_a_variance_is_zero_on_equal_cells_and_nan_on_an_infinity(xp):
    y = ck.var_pool(xp([0.1] * 3 + [1, np.inf, 1] + [3e38, -3e38, 0], "f4"), 3)
    assert_same(xp.to_numpy(y), np.float32([0, np.nan, np.inf]))


def test_padding_that_no_tap_reads_takes_no_memory(xp):
    window = {"stride": 2**29, "padding": 2**29}
    assert xp.to_numpy(ck.correlate(xp([1, 2]), [1, 10], **window)).tolist() == [0, 21, 0]
    image = ck.col2im(xp([[1, 2, 3], [4, 5, 6]]), (2,), 2, **window)
    assert xp.to_numpy(image).tolist() == [2, 5]


def test_long_float32_sums_keep_their_accuracy(xp):
    rng = np.random.default_rng(0)
    x, dy = np.abs(normal(rng, (1, 1, 300_001), "f4")), np.abs(normal(rng, (1, 1, 300_000), "f4"))
    want = [dy.ravel().astype("f8") @ x.ravel()[t : t + dy.size] for t in (0, 1)]
    got = xp.to_numpy(ck.conv_grad_weight(xp(dy), xp(x), (2,)))
    np.testing.assert_allclose(got.ravel(), want, rtol=1e-5)


def test_indices_outside_the_plane_are_refused(xp):
    with pytest.raises(ValueError, match="indices holds 5"):
        xp.to_numpy(ck.max_unpool(xp([1.0, 2.0]), xp([0, 5]), (5,), spatial_ndim=1))


def test_a_result_too_large_for_memory_is_refused_unless_lazy(xp):
    x = xp(np.ones((2, 2)))
    if xp.backend == "dask":
        assert ck.pad(x, 10**8).shape == (2 * 10**8 + 2,) * 2
    else:
        with pytest.raises(MemoryError, match="bytes"):
            ck.pad(x, 10**8)


def test_out_is_written_unless_arrays_are_immutable_or_lazy(xp):
    x, out = xp([1, 2]), xp([7, 7, 7])
    if xp.name.startswith(("jax", "dask")):
        with pytest.raises(TypeError, match=r"out cannot be used.*(immutable|lazy)"):
            ck.pad(x, (1, 0), out=out)
        return
    for error, bad in ((ValueError, xp([7, 7])), (TypeError, xp([7, 7, 7], "i4"))):
        with pytest.raises(error, match="out has"):
            ck.pad(x, (1, 0), out=bad)
        assert (xp.to_numpy(bad) == 7).all()
    assert ck.pad(x, (1, 0), out=out) is out
    assert xp.to_numpy(out).tolist() == [0, 1, 2]


def test_mixed_libraries_are_refused_naming_both(xp):
    da = pytest.importorskip("dask.array")
    other = np.ones(2) if xp.backend == "dask" else da.ones(2)
    for pair in ((xp([1.0, 2.0]), other), (other, xp([1.0, 2.0]))):
        with pytest.raises(TypeError, match="Dask") as error:
            ck.max_pool_grad(*pair, 1)
        own = "numpy" if xp.backend == "dask" else xp.name.partition("-")[0]
        assert own in str(error.value).partition("Convert")[0].lower()


def test_prepared_conv_serves_every_library(xp):
    w = np.array([[[1, 10]]])
    for weights in (w, xp(w)):
        prepared = pickle.loads(pickle.dumps(ck.PreparedConv(weights, [100], padding=(1, 0))))
        assert xp.to_numpy(prepared(xp([[1, 2, 3]]))).tolist() == [[110, 121, 132]]
        assert prepared.explain((1, 3)) == ck.PreparedConv(w, [100], padding=(1, 0)).explain((1, 3))


@pytest.mark.parametrize("kernel", [2, 20])
@pytest.mark.parametrize("dtype", ["bool", "u1", "u2", "u4", "u8", "i1", "i8", "f4"])
def test_min_pool_orders_the_whole_range_of_a_type(xp, dtype, kernel):
    x = tied(np.random.default_rng(1), (60,), dtype)
    options = {"stride": 1, "padding": kernel, "return_indices": True}
    wanted = ck.reference.min_pool(x, kernel, **options)
    for got, want in zip(ck.min_pool(xp(x), kernel, **options), wanted, strict=True):
        np.testing.assert_array_equal(xp.to_numpy(got), want, strict=True)
