"""The filters and the pools' options on Dask arrays, against the same calls on NumPy's."""

import numpy as np
import pytest
from hypothesis import given, settings
from library_cases import HALO_FUNCTIONS, Call, as_tuple, random_call
from strategies import MODES, assert_same, seeds

import convkit as ck
from convkit import ndimage

da = pytest.importorskip("dask.array")

from dask_checks import check, never_computes  # noqa: E402


@pytest.mark.parametrize("name", [n for n in HALO_FUNCTIONS if "correlate" in n or "pool" in n])
@settings(max_examples=3)
@given(seed=seeds)
def test_chunks_of_one_cell(name, seed):
    rng = np.random.default_rng(seed)
    call = random_call(name, rng, rng.choice(["f8", "u1"]))
    while not 0 < call.arrays[0].size <= 40:
        call = random_call(name, rng, "f8")
    check(call, [da.from_array(a, 1) for a in call.arrays])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["avg_pool", "median_pool"])
def test_a_last_window_that_holds_only_overhang(name, mode):
    x, options = np.arange(9.0), {"stride": 4, "padding": (1, -3), "padding_mode": mode}
    call = Call(name, [x], (2,), dict(options, ceil_mode=True))
    call.want = as_tuple(call.on(x))
    for chunk in (1, 4):
        check(call, [da.from_array(x, chunk)])


def test_separable_kernels_may_be_lazy_or_large():
    x, kernels = np.arange(60).reshape(3, 4, 5), [np.arange(3), np.arange(2001) % 3]
    options = {"axes": (2, 0), "padding": "same", "padding_mode": ("wrap", "edge")}
    with never_computes():
        mixed = [da.from_array(kernels[0], 2), kernels[1]]
        y = ck.correlate_separable(da.from_array(x, (2, 2, 3)), mixed, **options)
    assert_same(y.compute(scheduler="sync"), ck.correlate_separable(x, kernels, **options))


@pytest.mark.parametrize(
    ("name", "args", "exchanges"),
    [
        ("gaussian_filter", (1,), 1),
        ("gaussian_gradient_magnitude", (1,), 1),
        ("laplace", (), 1),
        ("sobel", (), 1),
        ("uniform_filter", (3,), 1),
        ("median_filter", (3,), 1),
        ("maximum_filter", (4,), 1),
        ("grey_opening", (3,), 2),
    ],
)
def test_a_filter_is_one_layer_with_one_halo_exchange(name, args, exchanges):
    x = np.random.default_rng(0).integers(0, 99, (6, 8, 7)).astype(float)
    lazy, function = da.from_array(x, (3, 4, 4)), getattr(ndimage, name)
    with never_computes():
        y = function(lazy, *args)
    assert y.chunks == lazy.chunks
    assert len(y.dask.layers) == len(lazy.dask.layers) + exchanges
    np.testing.assert_allclose(y.compute(scheduler="sync"), function(x, *args), atol=1e-9)
