"""The portable backend on NumPy arrays, and the choice of backend."""

import subprocess
import sys

import numpy as np
import pytest
from library_cases import FUNCTIONS, as_tuple, assert_close, random_call
from memory_use import MIB, traced
from strategies import FORMS, assert_same, in_form

import convkit as ck
from convkit._backends.portable import cells, convolution


@pytest.fixture
def portable():
    with ck.config(backend="portable"):
        yield


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_paths_of_large_calls_are_right_on_small_ones(name, portable, monkeypatch):
    monkeypatch.setattr(cells, "FEW_TAPS", 1)
    monkeypatch.setattr(cells, "_SUBKERNEL_CELLS", 1)
    monkeypatch.setattr(cells, "_MOST_SUBKERNELS", 3)
    monkeypatch.setattr(convolution, "_LONGEST_SUM", 2)
    rng = np.random.default_rng(3)
    for form in FORMS:
        call = random_call(name, rng, "f8")
        results = as_tuple(call.on(*(in_form(a, form) for a in call.arrays)))
        for got, want in zip(results, call.want, strict=True):
            assert_close(got.astype(want.dtype.str, casting="equiv"), want, call)


@pytest.mark.parametrize("dtype", [">i4", "S3", "U2", "M8[s]", "i2,f4", "g"])
def test_pad_and_im2col_move_any_dtype(dtype, portable):
    x = np.arange(1, 5).astype(dtype)
    assert_same(ck.pad(x, (2, 1), "reflect"), ck.reference.pad(x, (2, 1), "reflect"))
    assert_same(ck.im2col(x, 2, padding=1), ck.reference.im2col(x, 2, padding=1))


def test_out_may_be_strided_or_overlap_the_input(portable):
    x = np.arange(1.0, 5.0)
    assert ck.pad(x[:3], (1, 0), out=x[::-1]).tolist() == [0, 1, 2, 3]
    with pytest.raises(TypeError, match="dtype"):
        ck.pad(x, 0, out=np.zeros(4, "f4"))


def test_conv_does_not_build_the_column_matrix(portable):
    x, w = np.ones((8, 256, 256), "f4"), np.ones((2, 8, 7, 7), "f4")
    y, peak = traced(lambda: ck.conv(x, w))
    assert (y == w[0].size).all()
    assert peak < 49 * x.nbytes / 4


@pytest.mark.parametrize("name", ["median_pool", "var_pool", "min_pool", "correlate"])
def test_a_large_window_is_never_copied_for_all_cells_at_once(name, portable, monkeypatch):
    monkeypatch.setattr(cells, "_SUBKERNEL_CELLS", 2**15)
    x, size = np.ones((96, 96), "f4"), np.ones((25, 25), bool)
    options = {"stride": 1, "padding": 12, "padding_mode": ("edge", "wrap")}
    _, peak = traced(lambda: getattr(ck, name)(x, size, **options))
    assert peak < size.size * x.nbytes / 8


@pytest.mark.parametrize("name", ["median_pool", "var_pool", "max_pool", "avg_pool", "lp_pool"])
def test_a_window_of_mostly_padding_costs_only_its_cells(name, portable):
    x, pool = np.array([3, np.nan, 4]), getattr(ck, name)
    y = pool(x, 2**40, padding=2**39, skip_nan=True)
    assert_same(y, pool(x, 3, skip_nan=True))


def test_a_cell_under_thousands_of_taps_does_not_make_col2im_quadratic(portable):
    # Half of the windows lie in the padding, and so on the first cell.
    window = {"stride": 10, "padding": [(40_000, 0)], "padding_mode": "edge"}
    cols = np.arange(8000.0)[None]
    y, peak = traced(lambda: ck.col2im(cols, (40_000,), 1, **window))
    assert_same(y, ck.reference.col2im(cols, (40_000,), 1, **window))
    assert peak < 8 * MIB


@pytest.mark.parametrize("backend", ["cuda", "dask"])
def test_a_backend_that_cannot_take_numpy_says_so(backend):
    with ck.config(backend=backend), pytest.raises(TypeError, match=f"{backend}.*NumPy"):
        ck.pad([1], 1)


def test_strict_arrays_take_out_and_refuse_mixtures():
    strict = pytest.importorskip("array_api_strict")
    x, out = strict.asarray([1.0, 2.0]), strict.ones(3)
    assert ck.col2im(x[:, None], (3,), 2, stride=2, accumulate=True, out=out) is out
    assert np.from_dlpack(out).tolist() == [2, 3, 1]
    with pytest.raises(TypeError, match=r"CPU_DEVICE.*device1"):
        ck.correlate(x, x.to_device(strict.Device("device1")))
    with pytest.raises(TypeError, match=r"NumPy.*array_api_strict"):
        ck.correlate(np.ones(3), x)
    with pytest.raises(ValueError, match="sum to zero"):
        ck.col2im(x[:, None], (2,), 2, reduce="mean", weights=x - 1)
    with ck.config(backend="cpu"), pytest.raises(TypeError, match="array_api_strict"):
        ck.pad(x, 1)


def test_numpy_calls_load_no_other_framework(tmp_path):
    code = """
import sys, convkit as ck
for backend in (None, "portable"):
    with ck.config(backend=backend):
        ck.pad([1], 1)
loaded = {"torch", "jax", "dask", "cupy", "scipy", "array_api_strict"} & set(sys.modules)
assert not loaded, loaded
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
