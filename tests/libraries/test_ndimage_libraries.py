"""`convkit.ndimage` on the arrays of other libraries."""

import numpy as np
import pytest
from ndimage_cases import LINEAR, NAMES, assert_rounded, cells, random_options, scipy_values
from strategies import assert_same

from convkit import ndimage

# One for each way of reaching a backend.
WAYS = [
    "black_tophat",
    "convolve",
    "gaussian_filter",
    "gaussian_gradient_magnitude",
    "grey_dilation",
    "laplace",
    "percentile_filter",
    "uniform_filter",
]


@pytest.mark.parametrize("name", WAYS)
def test_values(xp, name):
    rng = np.random.default_rng([NAMES.index(name), *xp.name.encode()])
    x, options = cells(rng, (4, 5), rng.choice(["u1", "i2", "f4"])), random_options(rng, name, 2)
    given = xp(x)
    got = getattr(ndimage, name)(given, **options)
    assert type(got) is type(given)
    assert_rounded(xp.to_numpy(got), scipy_values(name, x, options), x.dtype)


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("white_tophat", "?", {"size": 2}),
        ("white_tophat", "i1", {"size": 2}),
        ("black_tophat", "u2", {"size": 2}),
        ("black_tophat", "u1", {"size": 2, "output": "f4"}),
        ("uniform_filter1d", "?", {"size": 3}),
        ("maximum_filter", "f4", {"size": 1, "output": "u1"}),
        ("gaussian_filter", "f4", {"sigma": 0}),
        ("gaussian_gradient_magnitude", "u1", {"sigma": 0.4, "mode": ["wrap", "mirror"]}),
    ],
)
def test_results_that_no_backend_writes(xp, name, dtype, options):
    function, x = getattr(ndimage, name), cells(np.random.default_rng(0), (3, 4), dtype)
    got = xp.to_numpy(function(xp(x), **options))
    want = scipy_values(name, x, {**options, "output": None})
    assert_rounded(got, want, options.get("output", dtype))


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_inputs_without_axes_or_cells(xp, shape):
    x = np.full(shape, 3, np.int16)
    assert_same(xp.to_numpy(ndimage.correlate(xp(x), np.full((1,) * len(shape), 2))), x * 2)
    assert_same(xp.to_numpy(ndimage.white_tophat(xp(x), 3)), x * 0)


def test_weights_and_footprints_of_the_library(xp):
    x, weights = np.array([1, np.nan, 3, 4, 5]), np.array([2, 0, 1j, 1])
    for name in ("correlate", "convolve1d"):
        got = getattr(ndimage, name)(xp(x), xp(weights))
        want = scipy_values(name, x, {"weights": weights})
        assert_same(np.isnan(xp.to_numpy(got)), np.isnan(want))
        assert xp.to_numpy(got)[-1] == want[-1]
    if xp.name == "dask":
        with pytest.raises(TypeError, match="footprint is traced or lazy"):
            ndimage.maximum_filter(xp(x), footprint=xp([1, 0, 1]))
    else:
        got = ndimage.maximum_filter(xp([1, 5, 2]), footprint=xp([1, 0, 1]))
        assert xp.to_numpy(got).tolist() == [5, 2, 5]


@pytest.mark.parametrize("name", ["uniform_filter", "white_tophat"])
@pytest.mark.parametrize("dtype", ["?", "u1"])
def test_an_output_array(xp, name, dtype):
    function, x = getattr(ndimage, name), cells(np.random.default_rng(0), (3, 4), dtype)
    given = xp(x)
    if xp.name.startswith(("jax", "dask")):
        with pytest.raises(TypeError, match="output cannot be"):
            function(given, 3, output=given)
    else:
        assert function(given, 3, output=given) is given
        assert_same(xp.to_numpy(given), function(x, 3))


def test_dask_stays_lazy():
    da = pytest.importorskip("dask.array")

    def unread(block):
        raise AssertionError

    x = da.zeros((6, 6), chunks=3).map_blocks(unread, meta=np.empty((0, 0), np.uint8))
    for name in NAMES:
        y = getattr(ndimage, name)(x, **random_options(np.random.default_rng(1), name, 2))
        assert (y.shape, y.dtype) == (x.shape, x.dtype)


@pytest.mark.parametrize("name", LINEAR)
def test_torch_keeps_gradients(name):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(3)
    options = random_options(rng, name, 2)
    arrays = {"input": rng.normal(size=(3, 4))}
    if "weights" in options:
        arrays["weights"] = options.pop("weights") + 0.1

    def function(*tensors):
        return getattr(ndimage, name)(**dict(zip(arrays, tensors)), **options)

    tensors = [torch.tensor(array, requires_grad=True) for array in arrays.values()]
    assert torch.autograd.gradcheck(function, tensors, fast_mode=True)


@pytest.mark.parametrize("name", ["gaussian_filter", "median_filter", "white_tophat"])
def test_bfloat16_is_kept(name):
    torch = pytest.importorskip("torch")
    x, function = torch.arange(12.0).reshape(3, 4).bfloat16(), getattr(ndimage, name)
    assert torch.equal(function(x, 2), function(x.float(), 2).bfloat16())
    assert function(x, 2, output=torch.float32).dtype == torch.float32


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_jax_under_jit(dtype):
    jax = pytest.importorskip("jax")
    x, weights = cells(np.random.default_rng(0), (4, 5), dtype), np.array([[1, 0], [-1, 2]], "f4")

    def filters(x, weights):
        return [
            ndimage.convolve(x, weights),
            ndimage.sobel(x, output=np.int16),
            ndimage.median_filter(x, 3),
            ndimage.white_tophat(x, footprint=[[1, 0], [1, 1]]),
        ]

    for got, want in zip(jax.jit(filters)(x, weights), filters(x, weights)):
        assert_same(np.asarray(got), want)
