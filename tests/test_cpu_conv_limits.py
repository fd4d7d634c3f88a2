"""The CPU convolutions at the edges of their range: empty, huge, sparse and many-dimensional."""

import tracemalloc

import numpy as np
import pytest
from conv_cases import DIRECT_KERNELS, forcing
from machines import planning
from strategies import assert_same, small_integers

import convkit as ck
from convkit import reference
from convkit._backends.cpu import memory
from convkit._backends.cpu.conv import choice, problem, weight_grad
from convkit._ops.conv import forward_spec

RNG = np.random.default_rng(0)


def check_all(x, w, **options):
    y = reference.conv(x, w, **options)
    assert_same(ck.conv(x, w, **options), y)
    dy = small_integers(RNG, y.shape, x.dtype)
    for name, operands in (
        ("conv_grad_input", (w, x.shape)),
        ("conv_grad_weight", (x, w.shape[2:])),
    ):
        want = getattr(reference, name)(dy, *operands, **options)
        assert_same(getattr(ck, name)(dy, *operands, **options), want)


@pytest.mark.parametrize(
    "x_shape, w_shape, options",
    [
        ((0, 2, 5), (3, 2, 2), {}),
        ((2, 0, 5), (3, 0, 2), {}),
        ((2, 2, 5), (0, 2, 2), {}),
        ((2, 2, 0), (3, 2, 2), {"padding": 2}),
        ((2, 2, 3), (3, 2, 2), {"padding": [(-4, 6)]}),
        ((1, 2, 3), (3, 2, 2), {"padding": 40, "padding_mode": "reflect"}),
        ((1, 2, 2, 3), (3, 2, 2, 2), {"padding": 9, "padding_mode": "wrap", "stride": 2}),
        ((1, 2, 9), (3, 2, 2), {"stride": 10**15}),
        ((1, 2, 9), (3, 2, 1), {"dilation": 10**15}),
        ((1, 2, 5000), (3, 2, 3), {"dilation": 2400}),
        ((1, 2, 5000), (3, 2, 3), {"stride": 700}),
        ((2, 4, *[3] * 8), (2, 2, *[2] * 8), {"groups": 2}),
        ((1, 2, *[4] * 6), (2, 2, *[4] * 6), {"stride": 2, "padding": [0] * 5 + [1]}),
        ((2, 3, 32, 48), (5, 3, 16, 16), {"stride": 16}),
    ],
)
@pytest.mark.parametrize("dtype", ["f4", "c16", "i4"])
def test_unusual_shapes(x_shape, w_shape, options, dtype):
    x, w = small_integers(RNG, x_shape, dtype), small_integers(RNG, w_shape, dtype)
    check_all(x, w, algorithm="direct", **options)


def test_no_channels_leave_the_bias():
    got = ck.conv(np.ones((5, 0)), np.ones((2, 0, 3)), [1, 2], layout="channels_last")
    assert got.tolist() == [[1, 2]] * 3


def test_many_batch_axes_that_cannot_be_joined():
    x = small_integers(RNG, (3,) * 10 + (2, 4), "f4")[(slice(0, 2),) * 10]
    check_all(x, small_integers(RNG, (2, 2, 2), "f4"), padding=(-1, 1))


@pytest.mark.parametrize("mode, want", [("wrap", [12, 24, 41]), ("edge", [17, 20, 40])])
def test_a_gradient_through_padding_far_larger_than_memory(mode, want):
    options = {"dilation": 2**40, "padding": (2**40, 0), "padding_mode": mode}
    dy, w = np.array([[1, 2, 4]]), np.array([[[1, 10]]])
    # The first tap of window j reads cell j - 2**40, and 2**40 leaves 1 when divided by 3.
    assert ck.conv_grad_input(dy, w, (1, 3), **options).tolist() == [want]


def test_padding_far_larger_than_memory():
    got = ck.conv([[1, 2, 3]], [[[1, 10, 100]]], padding=10**15, dilation=10**15, fill_value=1)
    assert got.tolist() == [[111, 121, 131]]


@pytest.mark.parametrize("kernel", DIRECT_KERNELS)
@pytest.mark.parametrize("mode", ["constant", "reflect"])
@pytest.mark.parametrize(
    "shape, taps, axes, options",
    [
        ((30, 70, 3), (3, 5), (0, 1), {}),
        ((3000, 2), (40,), (0,), {}),
        ((5000,), (100,), None, {"dilation": 2}),
        ((9000,), (70,), None, {"stride": 3}),
        ((40, 6, 50), (13,), (0,), {}),
        ((3, 900), (1, 30), None, {}),
        ((45, 37), (17, 12), None, {"stride": (2, 1)}),
    ],
)
def test_filters_of_planes_and_long_signals(
    instruction_set, kernel, mode, shape, taps, axes, options
):
    x, w = small_integers(RNG, shape, "f4"), small_integers(RNG, taps, "f4")
    options = options | {"axes": axes, "padding": "same", "padding_mode": mode}
    with forcing(kernel) as ran:
        assert_same(ck.correlate(x, w, **options), reference.correlate(x, w, **options))
    assert ran == [kernel]


@pytest.mark.parametrize("dtype, flip", [("f4", True), ("c8", False)])
def test_a_weight_gradient_makes_no_copy_of_itself(dtype, flip):
    dy, x = np.ones((1, 256, 1, 1), dtype), small_integers(RNG, (1, 256, 3, 3), dtype)
    with planning(temporary_bytes=1 << 18):
        tracemalloc.start()
        dw = ck.conv_grad_weight(dy, x, 3, flip=flip)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 1.5 * dw.nbytes
    assert_same(dw[-1], (x[0, :, ::-1, ::-1] if flip else x[0]).conj())


@pytest.mark.slow
def test_an_array_past_two_billion_cells():
    x = np.zeros((1, 2**31 + 2**21), np.uint8)  # untouched pages take no memory
    x[0, [0, 2**31 + 2**20, 2**31 + 2**20 + 1]] = 1, 2, 3
    w, options = np.array([[[1, 10]]], np.uint8), {"stride": 2**20}
    y = ck.conv(x, w, **options)
    assert {int(i): int(y[0, i]) for i in np.flatnonzero(y)} == {0: 1, 2049: 32}
    dy = np.arange(1, y.size + 1).reshape(y.shape)
    assert ck.conv_grad_weight(dy, x, (2,), **options).tolist() == [[[1 + 2 * 2050, 3 * 2050]]]


@pytest.mark.parametrize("algorithm", ["auto", "direct", "winograd"])
@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize(
    "spatial, w_shape, groups, dilation",
    [
        ((10**5, 10**5), (64, 64, 3, 3), 1, 1),
        ((10**5, 10**5), (64, 64, 3, 3), 1, 10**4),
        ((3000, 3000, 3000), (16, 16, 3, 3, 3), 1, 7),
        ((10**11,), (1, 1, 5), 1, 1),
        ((10**4, 10**4), (10**5, 1, 3, 3), 10**5, 1),
        ((40, 40), (10**5, 10**5, 3, 3), 1, 1),
        ((10**5, 10**5), (1, 1, 3000, 3000), 1, 1),
        ((60,) * 6, (8, 8, *[5] * 6), 1, 1),
    ],
)
def test_scratch_stays_under_the_limit(spatial, w_shape, groups, dilation, layout, algorithm):
    """Plans need no arrays, so these can be of any size."""
    channels, dtype = (w_shape[1] * groups,), np.dtype("f8")
    shape = channels + spatial if layout == "channels_first" else spatial + channels
    options = (1, 1, dilation, layout, groups, "auto", "constant", 0, False)
    spec = forward_spec(shape, dtype, (w_shape, dtype, None, None), None, options)
    x, y = (
        problem.Image.of(spec, memory.dense_steps(each, dtype.itemsize), dtype)
        for each in (shape, spec.shape)
    )
    planned = problem.typical(problem.forward_problem(spec, x, y, dtype))
    assert choice.choose(planned, False, algorithm).plan(2).scratch_bytes < 28 << 20
    gradient = weight_grad.choose_gradient(planned, algorithm)
    assert max(gradient.driver(threads).scratch_bytes for threads in (1, 64)) < 28 << 20
