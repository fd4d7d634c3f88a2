"""The depthwise kernels that read x where it lies, and the products that do."""

import numpy as np
import pytest
from conv_cases import CRAMPED, PLANE_KERNELS, depthwise_cases, forcing, machines
from guarded import SIDES, guarded
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import assert_same, seeds, small_integers

import convkit as ck
from convkit import reference

pytestmark = pytest.mark.usefixtures("threaded")
each_kernel = pytest.mark.parametrize("kernel", PLANE_KERNELS)


@each_kernel
@settings(max_examples=60)
@given(st.data(), st.sampled_from(["f4", "f4", "f8"]), machines, st.sampled_from(SIDES), seeds)
def test_each_kernel(instruction_set, kernel, data, dtype, machine, side, seed):
    case = data.draw(depthwise_cases(PLANE_KERNELS[kernel]))
    x, w, bias, _ = case.arrays(seed, dtype)
    x.flat[seed % x.size] = (np.nan, np.inf, 1)[seed % 3]  # a cleared lane must not pass it on
    bias = bias if seed % 5 else None
    with np.errstate(invalid="ignore"):
        want = reference.conv(x, w, bias, **case.options)
    x, out = guarded(x, side), guarded(want + 1, side)
    with forcing(kernel, **machine) as ran:
        ck.conv(x, w, bias, out=out, **case.options)
    assert ran == [kernel]
    assert_same(out, want)


@each_kernel
@pytest.mark.parametrize("stride", [1, 2])
def test_views_with_gaps_and_reversed_axes(instruction_set, kernel, stride):
    rng, layout = np.random.default_rng(0), PLANE_KERNELS[kernel]
    w = small_integers(rng, (19, 1, 3, 3), "f4")
    options = {"stride": stride, "padding": 1, "groups": 19, "layout": layout}
    for side in SIDES:
        whole = guarded(np.full((2, 21, 21, 21), np.nan, "f4"), side)
        for x in (whole[:, :19, 2:, :19], whole[::-1, :1:-1, 18::-1, 2:]):
            whole[...] = np.nan
            x[...] = small_integers(rng, x.shape, "f4")
            with forcing(kernel):
                assert_same(ck.conv(x, w, **options), reference.conv(x, w, **options))


@each_kernel
def test_the_same_bits_on_any_number_of_threads(instruction_set, kernel):
    rng, layout = np.random.default_rng(0), PLANE_KERNELS[kernel]
    x, w, bias = (rng.standard_normal(s, "f4") for s in ((1, 37, 37, 37), (37, 1, 5, 5), (37,)))
    results = set()
    for threads in (1, 2, 7):
        with forcing(kernel, **CRAMPED), ck.config(threads=threads):
            results.add(ck.conv(x, w, bias, padding=2, groups=37, layout=layout).tobytes())
    assert len(results) == 1


@settings(max_examples=40)
@given(
    st.sampled_from([(5, 1), (40, 1), (300, 1), (7, 3)]),
    st.sampled_from([3, 25, 100]),
    st.integers(1, 130),
    st.sampled_from(["ByPixels", "ByFilters"]),
    st.sampled_from(["f4", "f4", "f8"]),
    machines,
    seeds,
)
def test_unpadded_rows_are_read_in_place(
    instruction_set, terms, filters, windows, kernel, dtype, machine, seed
):
    rng, (channels, taps) = np.random.default_rng(seed), terms
    x = small_integers(rng, (2, channels, 1 + seed % 3, windows + taps - 1), dtype)
    w, bias = (small_integers(rng, s, dtype) for s in ((filters, channels, 1, taps), (filters,)))
    want = np.einsum(
        "nchwt,fct->nfhw", np.lib.stride_tricks.sliding_window_view(x, taps, 3), w[:, :, 0]
    )
    want += bias[:, None, None]
    x, out = (guarded(array, SIDES[seed % 2]) for array in (x, want + 1))
    with forcing(kernel, **machine):
        assert_same(ck.conv(x, w, bias, algorithm="direct", out=out), want)


@pytest.mark.parametrize("side, stride", [(4, 4), (5, 7), (16, 16)])
def test_patches_are_read_in_place(instruction_set, side, stride):
    rng = np.random.default_rng(0)
    x, w = (small_integers(rng, s, "f4") for s in ((2, 3, 33, 48), (20, 3, side, side)))
    for place in SIDES:
        with forcing("ByFilters"):
            got = ck.conv(guarded(x, place)[:, ::-1], w, stride=stride)
        assert_same(got, reference.conv(x[:, ::-1], w, stride=stride))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("stride", "dilation"), [(2, 1), ((1, 2), (2, 1))])
def test_transposed_planes_collect_their_taps(instruction_set, dtype, stride, dilation):
    rng = np.random.default_rng(0)
    for n, width in enumerate([4, 7, 14, 17, 33, 70] * 5):
        kernel, groups = (int(rng.integers(1, 6)), 1 + n % 5), 1 + n % 4
        pads = [(int(rng.integers(-1, k + 2)), int(rng.integers(k)) + 7) for k in kernel]
        if n % 2 and dilation == 1:
            pads = [(k // 2, k // 2) for k in kernel]
        shape = (1 + n % 3, groups, int(rng.integers(3, 12)), width)
        options = {"stride": stride, "dilation": dilation, "padding": pads, "groups": groups}
        w, bias = (small_integers(rng, s, dtype) for s in ((groups, 1, *kernel), (groups,)))
        y = small_integers(rng, ck.conv(np.zeros(shape), w, **options).shape, dtype)
        y.flat[n * 7 % y.size] = np.nan
        y, out = guarded(y, SIDES[n % 2]), guarded(np.ones(shape, dtype), SIDES[n // 2 % 2])
        with forcing("ByPixels") as ran:
            got = ck.conv_transpose(y, w, bias, output_shape=shape[2:], **options)
            ck.conv_grad_input(y, w, shape, flip=True, out=out, **options)
        assert not ran
        assert_same(got, reference.conv_transpose(y, w, bias, output_shape=shape[2:], **options))
        assert_same(out, reference.conv_grad_input(y, w, shape, flip=True, **options))


def test_collected_bits_do_not_depend_on_the_place_in_the_batch(instruction_set):
    rng = np.random.default_rng(0)
    y, w = rng.standard_normal((2, 5, 5), "f4"), rng.standard_normal((2, 1, 5, 5), "f4")
    got = ck.conv_transpose(np.stack([y] * 9), w, stride=2, padding=2, groups=2)
    assert_same(got, np.stack([got[4]] * 9))
