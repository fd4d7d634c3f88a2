"""`add` and the activations, as each of the CPU's methods applies them."""

import numpy as np
import pytest
from conv_cases import (
    DIRECT_KERNELS,
    PLANE_KERNELS,
    conv_cases,
    depthwise_cases,
    forcing,
    machines,
    winograd_cases,
)
from guarded import SIDES, guarded
from hypothesis import given, settings
from hypothesis import strategies as st
from layer_cases import ACTIVATIONS, assert_smooth_is_accurate
from machines import planning
from memory_use import MIB, traced
from strategies import seeds, small_integers

import convkit as ck
from convkit import reference

pytestmark = pytest.mark.usefixtures("threaded")
endings = st.tuples(st.sampled_from(ACTIVATIONS), st.sampled_from([None, "apart", "out"]))
floats = st.sampled_from(["f4", "f4", "f8"])


def check(name, operands, options, ending, seed, slack=0.0):
    """`slack` is the error that a sum may have. Exact sums leave only the activation's."""
    activation, place = ending
    rng, side = np.random.default_rng(seed), SIDES[seed % 2]
    sums = getattr(reference, name)(*operands, **options)
    add = place and small_integers(rng, sums.shape, sums.dtype)
    want = getattr(reference, name)(*operands, activation=activation, add=add, **options)
    out = guarded(add if place == "out" else sums + 1, side)
    given = place and (out if place == "out" else guarded(add, side))
    getattr(ck, name)(*operands, activation=activation, add=given, out=out, **options)
    if activation in ("gelu", "silu"):
        slack = slack + 1e-6 * abs(sums + add if place else sums)
    assert (abs(out - want) <= slack).all()


@pytest.mark.parametrize("kernel", [*DIRECT_KERNELS, *PLANE_KERNELS])
@settings(max_examples=25)
@given(st.data(), floats, endings, machines, seeds)
def test_each_direct_kernel(instruction_set, kernel, data, dtype, ending, machine, seed):
    layout = PLANE_KERNELS.get(kernel)
    case = data.draw(depthwise_cases(layout) if layout else conv_cases(3))
    with forcing(kernel, **machine):
        options = case.options | {"algorithm": "direct"}
        check("conv", case.arrays(seed, dtype)[:3], options, ending, seed)


@pytest.mark.parametrize("kernel", ["ByPixels", "ByFilters"])
@settings(max_examples=25)
@given(st.sampled_from([8, 50, 300]), st.integers(8, 70), floats, endings, seeds)
def test_pointwise_layers(instruction_set, kernel, channels, length, dtype, ending, seed):
    """They end in registers, in y, where the last vector of a row overlaps the one before."""
    rng, last = np.random.default_rng(seed), kernel == "ByFilters"
    shapes = (2, length, channels) if last else (2, channels, length), (32, channels, 1), (32,)
    operands = [small_integers(rng, shape, dtype) for shape in shapes]
    with forcing(kernel):
        layout = "channels_last" if last else "channels_first"
        check("conv", operands, {"layout": layout}, ending, seed)


@settings(max_examples=25)
@given(winograd_cases(), endings, seeds)
def test_winograd(instruction_set, case, ending, seed):
    options = case.options | {"algorithm": "winograd"}
    check("conv", case.arrays(seed, "f8")[:3], options, ending, seed, 1e-8)


@settings(max_examples=40)
@given(conv_cases(3, modes=False), floats, endings, machines, seeds)
def test_transposes(instruction_set, case, dtype, ending, machine, seed):
    _, w, _, y = case.arrays(seed, dtype)
    bias = small_integers(np.random.default_rng(seed), (case.groups * w.shape[1],), dtype)
    options = case.options | {"output_shape": case.window.spatial, "algorithm": "direct"}
    with planning(**machine):
        check("conv_transpose", (y, w, bias), options, ending, seed)


@pytest.mark.parametrize("kernel", ["ByPixels", "ByFilters"])
@settings(max_examples=20)
@given(
    st.sampled_from([2, 3, 4, 8]), st.integers(1, 2), st.integers(1, 30), endings, machines, seeds
)
def test_upsampling_stores_its_phases_together(
    instruction_set, kernel, stride, overlap, length, ending, machine, seed
):
    rng, taps = np.random.default_rng(seed), stride * overlap
    shapes = (2, 5, 2, length), (5, 7, 2, taps), (7,)
    operands = [small_integers(rng, shape, "f4") for shape in shapes]
    options = {"stride": (2, stride), "padding": (0, (taps - stride) // 2), "algorithm": "direct"}
    with forcing(kernel, **machine):
        check("conv_transpose", operands, options, ending, seed)
        layer = ck.PreparedConvTranspose(*operands[1:], **options)
        for x in (operands[0], operands[0][:1, :, :, ::2], operands[0]):
            want = reference.conv_transpose(x, *operands[1:], **options)
            np.testing.assert_array_equal(layer(x), want)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", ["gelu", "silu"])
def test_smooth_activations_are_accurate(instruction_set, name, dtype):
    one = np.ones((1, 1, 1), dtype)
    assert_smooth_is_accurate(lambda x: ck.conv(x, one, activation=name), name, dtype)


@pytest.mark.parametrize("kernel", ["ByPixels", "ByFilters"])
@settings(max_examples=20)
@given(st.integers(1, 40), st.sampled_from([2, 5, 16, 21]), st.integers(3, 4), seeds)
def test_phases_that_are_stored_apart(instruction_set, kernel, length, filters, taps, seed):
    rng = np.random.default_rng(seed)
    shapes = (2, 3, 2, length), (3, filters, taps, taps), (filters,)
    operands = [small_integers(rng, shape, "f4") for shape in shapes]
    with forcing(kernel):
        check("conv_transpose", operands, {"stride": 2, "padding": 1}, (None, None), seed)


@settings(max_examples=150)
@given(
    st.booleans(), st.data(), st.sampled_from(["i1", "u1", "i4", "i8"]), st.integers(8, 4000), seeds
)
def test_integers_end_one_box_at_a_time(transposed, data, dtype, room, seed):
    case = data.draw(conv_cases(3, modes=not transposed))
    x, w, bias, y = case.arrays(seed, "i1")
    name, operands, options = "conv", (x, w, bias), case.options | {"dtype": dtype}
    if transposed:
        name, operands = "conv_transpose", (y, w, np.resize(bias, case.groups * w.shape[1]))
        options["output_shape"] = case.window.spatial
    ending = ("relu", (1, 9), None)[seed % 3], ("apart", "out")[seed // 3 % 2]
    with planning(temporary_bytes=max(room, (x if transposed else y).size)):
        check(name, operands, options, ending, seed)


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("conv", "u1", {"dtype": "u1", "activation": (0, 255)}),
        ("conv", "i1", {"dtype": "i4", "activation": "relu"}),
        ("conv_transpose", "i1", {"dtype": "i1", "activation": "relu"}),
        ("conv_transpose", "f4", {"stride": 2, "activation": "gelu"}),
        ("conv_transpose", "f2", {"stride": 2, "activation": "silu"}),
    ],
)
def test_an_ending_makes_no_array_of_the_results_size(name, dtype, options):
    x, w = np.ones((1, 1, 1024, 1024), dtype), np.ones((1, 1, 1, 1), dtype)
    with planning(temporary_bytes=1 << 18):
        getattr(ck, name)(x, w, **options)  # which allocates the threads' scratch
        y, peak = traced(lambda: getattr(ck, name)(x, w, **options))
    assert peak < y.nbytes + MIB
