"""The window rule: a fast method lets no cell spoil a result that never read it."""

import numpy as np
import pytest
from filter_cases import footprint, one_of
from hypothesis import given, settings
from machines import planning
from strategies import assert_same, seeds

import convkit as ck
from convkit import ndimage
from convkit._backends.cpu.filter import fourier

RULE = {4: 1e-3, 8: 1e-9}
SHAPES = [((40_000,), (1501,)), ((260, 300), (41, 37)), ((40, 50, 60), (11, 13, 12))]


@pytest.fixture
def transforms(monkeypatch):
    """Transforms of many small boxes win under "auto". The list counts the calls that ran so."""
    calls, start, run = [], fourier.Fourier.__init__, fourier.Fourier.run

    def cheap(self, *arguments, **options):
        start(self, *arguments, **options)
        self.cycles = 1

    monkeypatch.setattr(fourier.Fourier, "__init__", cheap)
    monkeypatch.setattr(fourier.Linear, "cycles", lambda *_: 1000)  # whatever the vectors' width
    monkeypatch.setattr(fourier.Fourier, "run", lambda *given: calls.append(run(*given)))
    with planning(transform_cells=range(1 << 12, 1 << 15)):
        yield calls


def troubled(rng, shape, dtype):
    """Positive noise, with regions of zeros, of tiny cells and of large ones, and stray values."""
    x, limits = rng.random(shape) + 0.1, np.finfo(dtype)
    for factor in rng.choice([0, 0, 1e-4, 1e-12, 1e6, 1e-30], 3):
        x[tuple(slice(at := rng.integers(n), at + n // 2) for n in shape)] *= factor
    x[x < limits.tiny * 1e5] = 0
    strays = [1e20, -1e20, limits.max / 1e4, np.nan, np.inf, -np.inf, 5e4]
    count = rng.integers(4)
    x.flat[rng.integers(x.size, size=count)] = rng.choice(strays, count)
    return x.astype(dtype)


def assert_within_windows(got, want, scale):
    finite = np.isfinite(want)
    assert_same(got[~finite].astype("f8"), want[~finite])
    assert (np.abs(got[finite] - want[finite]) <= RULE[got.itemsize] * scale[finite]).all()


@settings(max_examples=24)
@given(seed=seeds)
def test_a_transform_keeps_errors_inside_their_windows(transforms, seed):
    rng = np.random.default_rng(seed)
    (shape, size), dtype = one_of(rng, *SHAPES), one_of(rng, "f4", "f8")
    x, w = troubled(rng, shape, dtype), (rng.random(size) - one_of(rng, 0, 0.5)).astype(dtype)
    cells = footprint(rng, size) if rng.integers(2) else np.ones(size, bool)
    w *= cells
    mode = one_of(rng, "constant", "wrap")
    transforms.clear()
    got = ndimage.correlate(x, w, mode=mode)
    assert transforms
    want = ndimage.correlate(x.astype("f8"), w.astype("f8"), mode=mode, algorithm="direct")
    largest = ndimage.maximum_filter(np.abs(x.astype("f8")), footprint=cells, mode=mode)
    assert_within_windows(got, want, np.abs(w).sum(dtype="f8") * largest)
    if not ((w < 0).any() or (x < 0).any()):
        assert not (got < 0).any()


@pytest.mark.parametrize(("shape", "size"), SHAPES)
@pytest.mark.parametrize(("dtype", "top"), [("f4", 1), ("f4", 255), ("f4", 4095), ("f8", 2**38)])
@pytest.mark.parametrize("no_data", [0, 1e20])
def test_whole_floats_give_exact_sums(transforms, shape, size, dtype, top, no_data):
    rng = np.random.default_rng(0)
    x, w = rng.integers(top + 1, size=shape).astype(dtype), rng.integers(1, 3, size).astype(dtype)
    x.flat[x.size // 2] = no_data
    got = ck.correlate(x, w, padding="full")
    assert transforms
    want = ck.correlate(x, w, padding="full", algorithm="direct")
    assert_same(got[want < 1e19], want[want < 1e19])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("cells", "weights"), [(0.9, -0.9), (-0.9, 0.9), (0.8, 0), (-0.8, 0)])
def test_a_transform_takes_any_magnitude(transforms, dtype, cells, weights):
    rng, top = np.random.default_rng(1), float(np.finfo(dtype).max)
    x, w = (rng.random(n).astype(dtype) * top**p for n, p in ((9000, cells), (700, weights)))
    want = ck.correlate(x, w, algorithm="direct")
    np.testing.assert_allclose(ck.correlate(x, w), want, rtol=1e-5 if dtype == "f4" else 1e-13)
    assert transforms


@settings(max_examples=20)
@given(seed=seeds)
def test_pools_keep_errors_inside_their_windows(seed):
    rng = np.random.default_rng(seed)
    shape, size = one_of(rng, ((3000,), (301,)), ((70, 90), (17, 19)))
    x = troubled(rng, shape, one_of(rng, "f4", "f8"))
    x[np.abs(x) > 1e17] = 1e17  # so that a variance is finite
    windows = np.lib.stride_tricks.sliding_window_view(x.astype("f8"), size)
    axes, options = tuple(range(-len(size), 0)), {"stride": 1, "padding_mode": "edge"}
    largest = np.abs(windows).max(axes)
    with np.errstate(all="ignore"):
        assert_within_windows(ck.avg_pool(x, size, **options), windows.mean(axes), largest)
        squares = np.maximum(largest**2, np.finfo(x.dtype).tiny)
        assert_within_windows(ck.var_pool(x, size, **options), windows.var(axes), squares)


@pytest.mark.parametrize("size", [(5, 5), (40, 300)])
def test_a_variance_is_accurate_on_a_large_offset_and_zero_on_equal_cells(size):
    noise = np.random.default_rng(2).standard_normal((50, 700))
    x = 1e8 + noise
    x[:, 350:] = 1e8 / 3
    got = ck.var_pool(x, size, stride=1)
    left = np.lib.stride_tricks.sliding_window_view(x[:, :350] - 1e8, size).var((2, 3))
    np.testing.assert_allclose(got[:, : left.shape[1]], left, rtol=1e-6)
    assert (got[:, 350:] == 0).all()


@pytest.mark.parametrize(("dtype", "huge"), [("f4", 3e38), ("f8", 1.7e308), ("c8", 3e38 - 3e38j)])
@pytest.mark.parametrize(
    ("size", "stride"), [((2, 2), 2), ((3, 3), 1), ((41, 41), 1), ((120, 130), 1)]
)
@pytest.mark.parametrize("mode", [None, "edge"])
def test_a_mean_is_finite_where_its_sum_is_not(dtype, huge, size, stride, mode):
    x = np.full((2, 120, 130), huge, dtype)
    x[1] = 1e-30
    got = ck.avg_pool(x, size, stride=stride, padding_mode=mode)
    np.testing.assert_allclose(got, np.broadcast_to(x[:, :1, :1], got.shape), rtol=1e-5)
    np.testing.assert_allclose(ck.adaptive_avg_pool(x, (3, 2))[:, 0, 0], x[:, 0, 0], rtol=1e-5)


def test_a_long_float32_mean_does_not_drift():
    x = np.full(300_000, 0.1, "f4")
    x[200_000:] = 0
    for size in (1001, 2047, 50_001):
        got = ck.avg_pool(x, size, stride=1)
        np.testing.assert_allclose(got[: 200_001 - size], np.float32(0.1), rtol=1e-5)
        assert (got[200_000:] == 0).all()


def test_a_mapped_mean_is_finite_where_its_sum_is_not():
    x = np.full((2, 6), 3e38, "f4")
    np.testing.assert_allclose(ck.mapped.avg_pool(x, ck.ConvolveGeometry((6,), (3,))), 3e38, 1e-6)


def test_no_separable_pass_overflows_where_the_sum_does_not():
    x, w = np.full((300, 300), -3.4e38, "f4"), np.full((21, 21), 1 / 450, "f4")
    np.testing.assert_allclose(ck.correlate(x, w, algorithm="separable"), -3.4e38 * 0.98, 1e-5)
