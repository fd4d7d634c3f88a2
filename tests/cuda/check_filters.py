"""`correlate`, `convolve` and `correlate_separable` with all their options."""

import functools

import numpy as np
import pytest
from device_cases import agree, assert_close, launching, pick, upload
from filter_cases import filter_case, noise, some_modes
from strategies import in_form, normal, small_integers

import convkit as ck
from convkit._backends.cuda import plan


@pytest.fixture
def launched(launched, monkeypatch):
    """Small arrays get the kernels of large ones."""
    monkeypatch.setattr(plan, "FEW_RESULTS", 0)
    return launched


def agree_separable(x, kernels, place=np.array, exact=True, **options):
    with np.errstate(all="ignore"):
        want = ck.reference.correlate_separable(x, kernels, **options)
    got = ck.correlate_separable(upload(x), list(map(place, kernels)), **options)
    assert_close(got.get(), want, exact)


@pytest.mark.parametrize(
    ("dtype", "options", "wide"),
    [("f4", {}, False), ("c16", {}, True), ("i2", {"saturate": True, "dtype": "u1"}, False)],
    ids=str,
)
def test_separable(dtype, options, wide):
    for seed in range(16):
        rng = np.random.default_rng(seed)
        case = filter_case(rng, 120)
        kernels = [in_form(small_integers(rng, (n,), dtype, 2), "reversed") for n in case.kernel]
        window = case.window | {"padding_mode": some_modes(rng, case), "fill_value": 2}
        x = in_form(
            small_integers(rng, case.shape, dtype), pick(rng, "plain", "fortran", "strided")
        )
        place = np.array if options else pick(rng, np.array, upload)
        with launching(wide, 2 if seed % 3 == 2 else 2**20):
            agree_separable(x, kernels, place, **window, **options)


@pytest.mark.parametrize("wide", [False, True])
def test_dense_kernels_with_options(wide):
    for seed in range(12):
        rng = np.random.default_rng([seed, wide])
        case = filter_case(rng, 120)
        window = case.window | {"padding_mode": some_modes(rng, case), "fill_value": 0.5}
        x, w = noise(rng, case.shape, "i4"), small_integers(rng, case.kernel, "f8") / 8
        with launching(wide, 2):
            agree(pick(rng, "correlate", "convolve"), x, w, **window, saturate=True)


@pytest.mark.parametrize(
    ("x", "kernel", "options", "kernels"),
    [
        ((2, 300), (7,), {}, ["line_tiles"]),
        ((40, 50), (5, 1), {}, ["line_tiles"]),
        ((2, 300), (7,), {"stride": 2}, ["line_windows"]),
        ((20, 30), (3, 3), {}, ["depthwise"]),
        ((50, 20), (33, 2), {}, ["extend", "footprint"]),
        ((20, 9, 3), (3, 3), {"axes": (0, 1)}, ["extend", "footprint"]),
        ((20, 30), (3, 3), {"padding_mode": ("edge", "constant")}, ["extend", "footprint"]),
    ],
)
@pytest.mark.parametrize("name", ["correlate", "convolve"])
def test_each_way_to_filter(rng, launched, name, x, kernel, options, kernels):
    x, w = (small_integers(rng, shape, "f4") for shape in (x, kernel))
    agree(name, x, w, padding="same", fill_value=3, **options, exact=True)
    assert launched == kernels


def test_an_outer_product_on_the_host_takes_a_pass_for_each_axis(rng, launched):
    x = small_integers(rng, (30, 40), "f4")
    w = functools.reduce(np.multiply.outer, (small_integers(rng, (n,), "f4") for n in (9, 11)))
    got = ck.convolve(upload(x), w, padding="full", fill_value=2)
    assert_close(got.get(), ck.reference.convolve(x, w, padding="full", fill_value=2), exact=True)
    assert launched == ["line_tiles"] * 2


def test_no_pass_overflows_where_the_sum_does_not(launched):
    x, w = np.full((30, 30), -3.4e38, "f4"), np.full((21, 21), 1 / 450, "f4")
    np.testing.assert_allclose(ck.correlate(upload(x), w).get(), -3.4e38 * 0.98, 1e-5)
    assert launched == ["line_tiles"] * 2


@pytest.mark.parametrize("place", [np.array, upload])
@pytest.mark.parametrize("dilation", [1, 2])
def test_long_weights_meet_the_bound(rng, place, dilation):
    # Equal terms are the worst case: their rounding errors all have one sign.
    x = np.full(6100, 0.1, "f4")
    agree_separable(x, [np.ones(3000, "f4")], place, exact=False, dilation=dilation)
    x, w = small_integers(rng, (700, 33), "f4"), small_integers(rng, (200,), "f4")
    agree_separable(x, [w], place, axes=0, padding=3, dilation=dilation)


def test_a_nan_reaches_only_its_windows(rng):
    x = normal(rng, (40, 50), "f4")
    x[0, 0], x[20, 25], x[-1, -1] = np.nan, np.inf, -np.inf
    kernels = [np.abs(normal(rng, (n,), "f4")) for n in (5, 11)]
    agree_separable(x, kernels, exact=False, padding="same")
    agree_separable(x, kernels, exact=False, padding=(1, 0), fill_value=np.nan)


@pytest.mark.parametrize(("source", "result"), [("i8", "i8"), ("u8", "i2"), ("i8", "u8")])
def test_saturated_sums_never_wrap(rng, source, result):
    x = noise(rng, (300,), source)
    x[100:200] >>= 3
    x[200:] >>= 52
    x[:3] = 2**62 + 5, 2**62 + 1, 2**62 + 1
    for weights in np.array([1, 2, -2]), np.array([2**62 + 12345, -(2**62) - 12345]):
        agree_separable(x, [weights], pick(rng, np.array, upload), saturate=True, dtype=result)


def test_saturated_sums_of_each_width_are_exact(rng):
    w = np.array([[3, -5], [7, 1]])
    for dtype in "u1", "i4", "i8":
        x = noise(rng, (6, 7), dtype)
        got = ck.correlate(upload(x), w, saturate=True, dtype="i8")
        assert_close(got.get(), ck.reference.correlate(x, w, saturate=True, dtype="i8"))


@pytest.mark.parametrize("dtype", ["i1", "u4", "i8"])
def test_rounding_ties_to_even_and_clips(dtype):
    x = np.array([0.5, 1.5, 2.5, -0.5, -1.5, 126.5, 127.5, -128.5, np.nan, np.inf, -np.inf])
    x = np.append(x, [2.0**32 - 0.5, 2.0**63, -(2.0**63), 2.0**63 - 1024])
    agree_separable(x, [np.ones(1)], saturate=True, dtype=dtype)


def test_empty_arrays():
    x, line = np.ones((3, 0), "f4"), np.ones(2, "f4")
    agree_separable(x, [line, line], padding=2, fill_value=3)
    agree_separable(x.T, [line])
    agree_separable(np.ones(3, "f4"), [line], padding=(-5, 4), fill_value=3)
