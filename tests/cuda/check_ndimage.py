"""`convkit.ndimage` gives on CuPy arrays what it gives on NumPy's."""

import cupy
import numpy as np
import pytest
from device_cases import assert_close, launching, recorded_launches, upload
from filter_cases import noise

from convkit import ndimage

CROSS = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], bool)
WEIGHTS = np.array([[0, 1, 2], [-1, 4, 0]]) / 8
CALLS = {
    "correlate": {"weights": WEIGHTS, "origin": (0, 1)},
    "convolve": {"weights": WEIGHTS},
    "correlate1d": {"weights": [0.25, 0.5, -0.125], "axis": 0},
    "convolve1d": {"weights": [0.25, 0.5]},
    "gaussian_filter": {"sigma": (2, 1)},
    "gaussian_filter1d": {"sigma": 1.5, "order": 1},
    "gaussian_laplace": {"sigma": 1},
    "gaussian_gradient_magnitude": {"sigma": 1},
    "uniform_filter": {"size": (3, 17)},
    "uniform_filter1d": {"size": 4},
    "minimum_filter": {"footprint": CROSS},
    "minimum_filter1d": {"size": 3},
    "maximum_filter": {"size": 5},
    "maximum_filter1d": {"size": 16, "axis": 0},
    "median_filter": {"size": 3},
    "rank_filter": {"rank": 1, "footprint": CROSS},
    "percentile_filter": {"percentile": 80, "size": (2, 5)},
    "sobel": {},
    "prewitt": {"axis": 0},
    "laplace": {},
    "grey_erosion": {"size": 3},
    "grey_dilation": {"structure": 3.0 * CROSS},
    "grey_opening": {"size": 3},
    "grey_closing": {"size": 3},
    "white_tophat": {"size": 3},
    "black_tophat": {"size": 3},
}


def test_every_function_is_called():
    assert set(CALLS) == set(ndimage.__all__)


@pytest.mark.parametrize("dtype", ["f4", "u1"])
@pytest.mark.parametrize("name", CALLS)
def test_each_function(name, dtype):
    x, function = noise(np.random.default_rng(0), (20, 23), dtype), getattr(ndimage, name)
    for border in {"mode": "reflect"}, {"mode": "constant", "cval": 2}:
        want = function(x, **CALLS[name], **border)
        with recorded_launches() as names:
            got = function(upload(x), **CALLS[name], **border)
        assert names and isinstance(got, cupy.ndarray)
        if dtype == "u1" and "gaussian" in name:  # a sum next to a tie may round either way
            assert got.dtype == dtype
            exact = function(x, **CALLS[name], **border, output="f8").clip(0, 255)
            np.testing.assert_allclose(got.get(), exact, rtol=0, atol=0.501)
        else:
            assert_close(got.get(), want)


def test_output_may_be_an_array_of_any_strides():
    x = noise(np.random.default_rng(1), (20, 23), "f4")
    output = upload(np.zeros((23, 20), "f4")).T
    assert ndimage.gaussian_filter(upload(x), 1, output=output) is output
    assert_close(output.get(), ndimage.gaussian_filter(x, 1))


@pytest.mark.parametrize("place", [np.array, upload])
@pytest.mark.parametrize("function", [ndimage.correlate, ndimage.convolve])
def test_a_zero_weight_spreads_no_nan(function, place):
    x = noise(np.random.default_rng(2), (20, 23), "f4")
    x[7, 9] = np.nan
    got = function(upload(x), place(WEIGHTS)).get()
    assert np.isnan(got).sum() == np.count_nonzero(WEIGHTS)
    assert_close(got, function(x, WEIGHTS))


def test_a_gradient_neither_overflows_nor_hides_a_nan():
    x = noise(np.random.default_rng(3), (20, 23), "f4") * 1e30
    x[0, 0] = np.nan
    want = ndimage.gaussian_gradient_magnitude(x.astype("f8"), 1).astype("f4")
    assert_close(ndimage.gaussian_gradient_magnitude(upload(x), 1).get(), want)


def test_a_complex_gradient():
    rng = np.random.default_rng(4)
    x = noise(rng, (20, 23), "f8") + 1j * noise(rng, (20, 23), "f8")
    with launching(wide=True):
        got = ndimage.gaussian_gradient_magnitude(upload(x), 1)
    assert_close(got.get(), ndimage.gaussian_gradient_magnitude(x, 1))


def test_terms_are_joined_with_wide_indices():
    x = noise(np.random.default_rng(5), (20, 23), "f4")
    with launching(wide=True), recorded_launches() as launched:
        got = ndimage.gaussian_laplace(upload(x), 1)
    assert launched[-1] == "terms"
    assert_close(got.get(), ndimage.gaussian_laplace(x, 1))
