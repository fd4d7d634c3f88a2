"""`convkit.ndimage` gives what `scipy.ndimage` gives, but for four deliberate differences."""

import inspect

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given, settings
from hypothesis import strategies as st
from ndimage_cases import LINEAR, NAMES, assert_rounded, cells, random_options, scipy_values
from strategies import assert_same, seeds

from convkit import ndimage

REAL = ["?", "u1", "i1", "u2", "i2", ">i4", "u4", "i8", "u8", "f2", "f4", ">f4", "f8"]
shapes = st.lists(st.integers(1, 6), min_size=1, max_size=3).map(tuple)


def test_the_functions():
    assert len(NAMES) == 26
    assert len(LINEAR) == 13


@pytest.mark.parametrize("name", NAMES)
def test_signature(name):
    ours, theirs = (
        [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]
        for function in (getattr(ndimage, name), getattr(scipy.ndimage, name))
    )
    if name in LINEAR:
        ours.remove(("algorithm", inspect.Parameter.KEYWORD_ONLY, "auto"))
    assert ours == theirs


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=40)
@given(seed=seeds, shape=shapes)
def test_values(name, seed, shape):
    rng = np.random.default_rng(seed)
    x = cells(rng, shape, rng.choice(REAL))
    output = rng.choice(REAL) if rng.random() < 0.4 else None
    options = random_options(rng, name, len(shape))
    # A flat top-hat of bools, padded with a bool, is an exclusive or.
    exclusive = (
        "tophat" in name
        and x.dtype == bool
        and output in (None, "?")
        and "structure" not in options
    )
    if exclusive:
        options["cval"] = options["cval"] > 0
    want = scipy_values(name, x, options)
    if want is None:
        with pytest.raises(ValueError, match="origin"):
            getattr(ndimage, name)(x, **options)
        return
    got = getattr(ndimage, name)(x, output=output, **options)
    assert_rounded(got, abs(want) if exclusive else want, output or x.dtype.newbyteorder("="))


@pytest.mark.parametrize("name", LINEAR)
@settings(max_examples=10)
@given(seed=seeds, shape=shapes)
def test_complex_values(name, seed, shape):
    rng = np.random.default_rng(seed)
    options = random_options(rng, name, len(shape))
    dtype = rng.choice(["c8", "c16", *["f4", "i2"] * ("weights" in options)])
    if "weights" in options and (dtype[0] != "c" or rng.random() < 0.5):
        options["weights"] = options["weights"] + 1j * rng.integers(-2, 3, options["weights"].shape)
    options["cval"] *= 1 + 2j if dtype[0] == "c" else 1
    x = cells(rng, shape, dtype)
    got, want = getattr(ndimage, name)(x, **options), scipy_values(name, x, options)
    if name == "gaussian_gradient_magnitude":  # Rounding decides the sign of a root near the cut.
        got, want = got * got, want * want
    assert_rounded(got, want, np.promote_types(x.dtype, "c8"))


@pytest.mark.parametrize("name", LINEAR)
@pytest.mark.parametrize("algorithm", ["direct", "separable", "fft"])
def test_every_algorithm(name, algorithm):
    rng = np.random.default_rng(0)
    x, options = cells(rng, (7, 9), "f8"), random_options(rng, name, 2)
    if name in ("correlate", "convolve"):
        options = {"weights": np.outer([1, 0, -1], [1, 2, 3, 4])}
    got = getattr(ndimage, name)(x, algorithm=algorithm, **options)
    assert_rounded(got, scipy_values(name, x, options), "f8")


@pytest.mark.parametrize("dtype", ["u1", "i8", "f4"])
def test_a_laplacian_of_many_axes(dtype):
    x = cells(np.random.default_rng(0), (2, 3, 1, 2, 2, 1, 2, 1, 3), dtype)
    for options in ({}, {"mode": "constant", "cval": 0.25, "axes": range(6)}):
        assert_rounded(ndimage.laplace(x, **options), scipy_values("laplace", x, options), dtype)


def test_axes_that_are_left_alone_do_not_count_towards_the_most():
    x = cells(np.random.default_rng(0), (2,) * 10, "f8")
    size = (1, 2, 1, 1, 1, 1, 1, 1, 1, 3)
    for name, options in [
        ("gaussian_filter", {"sigma": np.subtract(size, 1)}),
        ("median_filter", {"size": size}),
        ("convolve", {"weights": np.arange(6).reshape(size)}),
    ]:
        assert_rounded(getattr(ndimage, name)(x, **options), scipy_values(name, x, options), "f8")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("correlate", {"weights": 3}),
        ("gaussian_filter", {"sigma": 1}),
        ("gaussian_laplace", {"sigma": 1}),
        ("laplace", {}),
        ("uniform_filter", {}),
        ("median_filter", {"size": 3}),
        ("white_tophat", {"size": 3}),
        ("grey_dilation", {"structure": 2}),
    ],
)
def test_an_input_without_axes(name, options):
    x = np.array(5)
    assert_same(getattr(ndimage, name)(x, **options), getattr(scipy.ndimage, name)(x, **options))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 3)])
def test_an_empty_input(name, shape):
    options = random_options(np.random.default_rng(1), name, len(shape))
    for output in ("u1", "f4"):
        got = getattr(ndimage, name)(np.ones(shape, "u1"), output=output, **options)
        assert_same(got, np.ones(shape, output))


def test_a_blur_in_float32_keeps_the_total():
    x = np.random.default_rng(0).random((200, 200), np.float32)
    for sigma in (0.7, 1, 2):
        total = ndimage.gaussian_filter(x, sigma).sum(dtype=float)
        assert total == pytest.approx(x.sum(dtype=float), rel=1.5e-8)


def test_a_zero_weight_spreads_no_nan():
    x, weights = np.array([[1, 2, np.nan, 4, 5]] * 2), np.array([[0, 0, 0], [1, 0, 1]])
    for name in ("correlate", "convolve"):
        assert_same(getattr(ndimage, name)(x, weights), getattr(scipy.ndimage, name)(x, weights))
    x = np.pad([[np.nan]], 2)
    assert_same(ndimage.laplace(x), scipy.ndimage.laplace(x))


def test_the_extreme_rank_of_a_box_takes_a_mode_for_each_axis():
    x = cells(np.random.default_rng(0), (3, 4, 5), "i2")
    options = {"size": (3, 2), "axes": (2, 0), "mode": ("wrap", "constant")}
    for rank in (0, -1):
        want = scipy.ndimage.rank_filter(x, rank, **options)
        assert_same(ndimage.rank_filter(x, rank, **options), want)


def test_an_integer_result_is_rounded_once_and_saturated():
    x = np.array([[0, 250, 255, 3]], np.uint8)
    assert ndimage.correlate1d(x, [0.5, 0.5]).tolist() == [[0, 125, 252, 129]]
    assert ndimage.sobel(x).tolist() == [[255, 255, 0, 0]]
    assert ndimage.gaussian_filter(np.full((4, 4), 201, np.uint8), 3).min() == 201
    assert ndimage.minimum_filter(x, 3, mode="constant", cval=-1).tolist() == [[0, 0, 0, 0]]
    assert ndimage.grey_dilation(x, structure=[[10]]).tolist() == [[10, 255, 255, 13]]
    assert_same(ndimage.grey_opening(x, structure=[[10.5]]), x)
    assert ndimage.white_tophat(np.array([-128, 127, -128], np.int8), 3).tolist() == [0, 127, 0]


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_large_integers_stay_exact(dtype):
    top = int(np.iinfo(dtype).max)
    x = np.array([top - 3, top - 1, top - 6], dtype)
    assert ndimage.correlate(x, [-1.0, 1.0]).tolist() == [0, 2, -5 * (dtype == "i8")]
    assert ndimage.convolve1d(x, [1, 1]).tolist() == [top] * 3
    assert ndimage.median_filter(x, 3, mode="constant", cval=top - 2)[0] == top - 2
    assert ndimage.white_tophat(x, 3).tolist() == [0, 2, 0]
    assert ndimage.black_tophat(x, 3, output="i1").tolist() == [2, 0, 5]
    assert_same(ndimage.uniform_filter(x, 1), x)
    assert_same(ndimage.gaussian_filter(x, 0), x)


def test_the_input_is_padded_once():
    flat, border = np.full((4, 5), 7.0), {"mode": "constant", "cval": 7}
    assert not ndimage.sobel(flat, 0, **border).any()
    assert scipy.ndimage.sobel(flat, 0, **border).any()
    x = cells(np.random.default_rng(0), (4, 5), "f8")
    for name in ("gaussian_laplace", "gaussian_gradient_magnitude"):
        want = getattr(scipy.ndimage, name)(np.pad(x, 4, constant_values=7), 1)[4:-4, 4:-4]
        assert_rounded(getattr(ndimage, name)(x, 1, **border), want, "f8")


@pytest.mark.parametrize("name", ["uniform", "minimum", "maximum", "median"])
def test_a_cell_reaches_only_its_own_windows(name):
    function, x = getattr(ndimage, f"{name}_filter"), np.ones(12)
    x[4] = np.nan
    assert np.flatnonzero(np.isnan(function(x, 3))).tolist() == [3, 4, 5]
    x[4] = 1e20
    assert (function(x, 3)[6:] == 1).all()
