"""The CPU's col2im: exact sums, the adjoint law, accuracy, and means that restore the image."""

import numpy as np
import pytest
from guarded import SIDES, guarded
from hypothesis import given, settings
from hypothesis import strategies as st
from lowering_cases import (
    LAYOUTS,
    MODES,
    ORDERS,
    Machine,
    cases,
    machines,
    random_bits,
    same_bits,
    seeds,
    storages,
    stored,
)

import convkit as ck
from convkit import reference

BOUNDS = {"f2": 1e-3, "f4": 1e-5, "f8": 1e-13}
# The columns' dtype, and the one asked for.
SUM_TYPES = [(t, None) for t in ("f4", "f4", "f4", "f8", "i8", "u1", "?", ">f4", "c8", ">c16")]
SUM_TYPES += [("i2", "i1"), ("u2", "f4"), ("f8", "f4"), ("f4", "c8"), ("f2", "f8"), ("?", "?")]


def small_integers(rng, shape, dtype):
    """Their sums are exact, so no tolerance can hide a misplaced tap."""
    real, imaginary = rng.integers(0 if np.dtype(dtype).kind in "ub" else -8, 9, (2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def columns_shape(case):
    return ck.im2col(np.zeros(case.shape, "u1"), case.kernel, **case.options).shape


@settings(max_examples=200)
@given(cases, st.sampled_from(SUM_TYPES), storages, st.sampled_from(SIDES), machines, seeds)
def test_sums_agree_with_the_reference(case, types, storage, side, machine, seed):
    rng = np.random.default_rng(seed)
    cols = stored(small_integers(rng, columns_shape(case), types[0]), storage)
    options = {**case.options, "dtype": types[1]}
    want = reference.col2im(cols, case.shape, case.kernel, **options)
    out = guarded(small_integers(rng, want.shape, want.dtype), side)
    if accumulate := seed % 4 == 1:
        want = want + out
    with machine.applied():
        ck.col2im(cols, case.shape, case.kernel, **options, accumulate=accumulate, out=out)
    np.testing.assert_array_equal(out, want, strict=True)


@settings(max_examples=50)
@given(cases, seeds)
def test_is_the_adjoint_of_im2col(case, seed):
    rng = np.random.default_rng(seed)
    x = small_integers(rng, case.shape, "f8")
    cols = ck.im2col(x, case.kernel, **case.options)
    y = small_integers(rng, cols.shape, "f8")
    assert (cols * y).sum() == (x * ck.col2im(y, x.shape, case.kernel, **case.options)).sum()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("dtype, mode", [("f4", "constant"), ("c16", "reflect"), ("i2", "wrap")])
def test_eight_spatial_axes(dtype, mode, order, layout):
    rng, kernel = np.random.default_rng(0), (2, 1, 2, 2, 1, 2, 1, 2)
    spatial = (2, 3, 3, 2, 2, 2, 2, 3)
    shape = (2, *spatial, 2) if "last" in layout else (2, 2, *spatial)
    options = {"padding": [(0, 0), (1, 0)] * 4, "stride": (1, 2) * 4, "padding_mode": mode}
    options.update(layout=layout, order=order)
    x = stored(small_integers(rng, shape, dtype), "fortran")
    cols = ck.im2col(x, kernel, **options)
    same_bits(cols, reference.im2col(x, kernel, **options))
    got = ck.col2im(stored(cols, "fortran"), shape, kernel, **options)
    same_bits(got, reference.col2im(cols, shape, kernel, **options))


@settings(max_examples=75)
@given(cases, st.sampled_from(["f4", "f8", "i2", "c8"]), st.booleans(), storages, machines, seeds)
def test_means_agree_with_the_reference(case, dtype, weighted, storage, machine, seed):
    rng = np.random.default_rng(seed)
    cols = stored(small_integers(rng, columns_shape(case), dtype), storage)
    weights = stored(rng.integers(0, 4, case.kernel).astype("f4"), storage) if weighted else None
    options = {**case.options, "reduce": "mean", "weights": weights, "fill_value": -50}
    if dtype == "c8" or seed % 5 == 1:
        options.update(fill_value=3 - 4j, dtype="c16")
    want = reference.col2im(cols, case.shape, case.kernel, **options)
    with machine.applied():
        got = ck.col2im(cols, case.shape, case.kernel, **options)
    np.testing.assert_allclose(got, want, rtol=4 * np.finfo(want.dtype).eps, strict=True)


@settings(max_examples=75)
@given(cases, st.sampled_from(["f2", "f4", "f8", "c16", "u1", "i8"]), st.booleans(), seeds)
def test_the_mean_restores_any_image_exactly(case, dtype, weighted, seed):
    rng = np.random.default_rng(seed)
    x = random_bits(rng, case.shape, dtype).copy()
    if x.dtype.kind in "fc":
        x.flat[::3] = np.resize([np.inf, -np.inf, -0.0, np.finfo(dtype).max], x.flat[::3].shape)
    cols = ck.im2col(x, case.kernel, **case.options)
    options = {**case.options, "reduce": "mean", "fill_value": 0}
    weights = (rng.random(case.kernel) + 0.1).tolist() if weighted else None
    got = ck.col2im(cols, x.shape, case.kernel, weights=weights, **options)
    covered = reference.col2im(np.ones(cols.shape), x.shape, case.kernel, **options) > 0
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(got, np.where(covered, x, 0).astype(got.dtype))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("order", ORDERS)
def test_usual_layers_give_the_same_bits_on_any_threads(order, layout, instruction_set):
    rng = np.random.default_rng(0)
    for channels, side, kernel, stride in [(2, 171, 7, 2), (150, 7, 3, 1), (1, 250, 3, 1)]:
        shape = (2, side, side, channels) if "last" in layout else (2, channels, side, side)
        options = {"stride": stride, "padding": kernel // 2, "layout": layout, "order": order}
        cols = ck.im2col(np.zeros(shape, "f4"), kernel, **options)
        rng.random(dtype="f4", out=cols)
        results = []
        for threads in (1, 2, 3):
            with Machine(instruction_set, threads).applied():
                results.append(ck.col2im(cols, shape, kernel, **options))
            same_bits(results[-1], results[0])
        np.testing.assert_allclose(
            results[0], reference.col2im(cols, shape, kernel, **options), 1e-6
        )


@pytest.mark.parametrize("stride, padding, dilation", [(1, 1, 1), (2, 3, 1), ((3, 2), (0, 2), 2)])
def test_agrees_with_torch(stride, padding, dilation):
    torch = pytest.importorskip("torch")
    shape, options = (2, 5, 23, 37), {"stride": stride, "padding": padding, "dilation": dilation}
    columns = ck.im2col(np.zeros(shape), (3, 4), flatten=True, **options).shape
    cols = small_integers(np.random.default_rng(0), columns, "f4")
    want = torch.nn.functional.fold(torch.from_numpy(cols), shape[2:], (3, 4), **options)
    same_bits(ck.col2im(cols, shape, (3, 4), **options), want.numpy())


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("taps", [250, 1000, 40_000])
def test_thousands_of_like_terms_stay_accurate(taps, order, dtype):
    """Edge padding sends every tap to the one cell, and equal terms round the same way."""
    options = {"padding": taps - 1, "padding_mode": "edge", "stride": taps - 1, "order": order}
    cols = ck.im2col(np.full(1, 0.1, dtype), taps, **options)
    got = ck.col2im(cols, (1,), taps, **options)
    np.testing.assert_allclose(got, float(cols.flat[0]) * cols.size, BOUNDS[dtype])


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize("order", ORDERS)
def test_thousands_of_overlapping_windows_stay_accurate(order, dtype):
    kernel, padding = (70, 70), "full"
    cols = ck.im2col(np.full((1, 2), 0.1, dtype), kernel, padding=padding, order=order)
    options = {"padding": padding, "order": order}
    tenth = float(cols.max())
    cols[(0,) * 4] = 0  # a tap on padding, in every order
    np.testing.assert_allclose(
        ck.col2im(cols, (1, 2), kernel, **options), tenth * 4900, BOUNDS[dtype]
    )
    cols.flat[np.flatnonzero(cols)[0]] = 1
    mean = ck.col2im(cols, (1, 2), kernel, reduce="mean", **options)
    want = [tenth, (tenth * 4899 + 1) / 4900]
    np.testing.assert_allclose(np.sort(mean[0]), want, BOUNDS[dtype])
    cols.flat[np.flatnonzero(cols)[0]] = np.inf
    assert ck.col2im(cols, (1, 2), kernel, **options).max() == np.inf


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("kernel", [(2, 2), (16, 16), (1, 3), (4, 48), (2, 4, 6)])
def test_windows_that_tile_the_image(kernel, order, layout):
    x = np.random.default_rng(0).standard_normal((2, 48, 48, 48), np.float32)
    options = {"stride": kernel, "layout": layout, "order": order}
    cols = guarded(ck.im2col(x, kernel, **options))
    same_bits(ck.col2im(cols, x.shape, kernel, **options), x)
    same_bits(ck.col2im(cols, x.shape, kernel, dtype="f8", **options), x.astype("f8"))
    same_bits(ck.col2im(cols, x.shape, kernel, accumulate=True, out=x.copy(), **options), 2 * x)


def test_float16_sums_in_float32():
    cols = np.array([[0, 0, 2048], [0, 1, 0], [1, 0, 0]], "f2")
    assert ck.col2im(cols, (5,), 3)[2] == 2050


def test_integer_sums_are_exact_and_wrap():
    cols = np.array([[2**53 + 1, 2**63 - 1], [2, 0]])
    assert ck.col2im(cols, (3,), 2).tolist() == [2**53 + 1, -(2**63) + 1, 0]
    assert ck.col2im(np.full((2, 2), 200, "u1"), (3,), 2).tolist() == [200, 400, 200]


@pytest.mark.parametrize("reduce", ["sum", "mean"])
@pytest.mark.parametrize("order", ORDERS)
def test_a_nan_reaches_only_its_own_cell(order, reduce):
    x = np.ones((3, 9, 21), "f4")
    x[1, 4, 19] = np.nan
    options = {"padding": 1, "order": order}
    cols = ck.im2col(x, (3, 3), fill_value=np.nan, **options)
    got = ck.col2im(cols, x.shape, (3, 3), reduce=reduce, **options)
    assert np.array_equal(np.isnan(got), np.isnan(x))


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("mode", MODES)
def test_huge_strides_dilations_and_pads(mode, order):
    far = 2**61 + 1
    for stride, dilation in [(far, 1), (1, far), (far, far)]:
        options = {"stride": stride, "dilation": dilation, "padding": (far, 0), "order": order}
        cells = ck.im2col(np.arange(1, 6), 2, padding_mode=mode, **options)
        got = ck.col2im(np.ones(cells.shape), (5,), 2, padding_mode=mode, **options)
        assert got.tolist() == np.bincount(cells.ravel(), minlength=6)[1:].tolist()


@pytest.mark.slow
def test_col2vol_reaches_cell_two_to_the_31():
    """Paddle's index wraps to -2**31 here."""
    cols = np.array([3, 5], "u1").reshape(1, 1, 1, 1, 2, 1, 1)
    got = ck.col2vol(cols, (1, 2049, 1024, 1024), 1, stride=(2048, 1024, 1024), dtype="u1").ravel()
    assert (got[0], got[2**31], np.count_nonzero(got)) == (3, 5, 2)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (1, 3), (2, 1), ((2, 1), (1, 2))])
def test_dense_planes_add_their_taps_in_order(instruction_set, dtype, stride, dilation):
    rng = np.random.default_rng(0)
    for n, width in enumerate([4, 7, 8, 14, 17, 33, 70] * 3):
        kernel = (int(rng.integers(1, 6)), [3, 5, 7, 1, 2, 4][n % 6])
        pads = [(int(rng.integers(-1, 2 * k)), int(rng.integers(2 * k))) for k in kernel]
        pads = [
            (low, high + (2 * k if dilation != 1 else 0) + 4)
            for (low, high), k in zip(pads, kernel)
        ]
        if n < 7 and dilation == 1:
            pads = [(k // 2, k // 2) for k in kernel]
        shape = (1 + n % 2, 1 + n % 3, int(rng.integers(3, 12)), width)
        window = {"stride": stride, "dilation": dilation, "padding": pads}
        # The cell that each tap came from, counted from one.
        cells = ck.im2col(np.arange(1, np.prod(shape) + 1).reshape(shape), kernel, **window)
        cols = rng.standard_normal(cells.shape).astype(dtype)
        cols[cells == 0] = np.nan
        want = np.zeros(1 + np.prod(shape), dtype)
        np.add.at(want, cells.ravel(), cols.ravel())
        out = guarded(np.ones(shape, dtype), SIDES[n // 2 % 2])
        with Machine(instruction_set, threads=1 + n % 2).applied():
            ck.col2im(guarded(cols, SIDES[n % 2]), shape, kernel, **window, out=out)
        same_bits(out, want[1:].reshape(shape))
