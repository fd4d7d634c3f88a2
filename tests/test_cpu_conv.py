"""The CPU's direct convolutions against the reference, on sums that are exact."""

import numpy as np
import pytest
from conv_cases import CRAMPED, DIRECT_KERNELS, GRADIENT_KERNELS, conv_cases, forcing, machines
from guarded import SIDES, guarded
from hypothesis import given, settings
from hypothesis import strategies as st
from machines import planning
from strategies import assert_same, forms, in_form, numeric_dtypes, seeds, small_integers

import convkit as ck
from convkit import reference

pytestmark = pytest.mark.usefixtures("threaded")
common_dtypes = st.sampled_from(["f4", "f4", "f8", "c8", "i2"])


@pytest.mark.parametrize("kernel", DIRECT_KERNELS)
@settings(max_examples=40)
@given(conv_cases(), common_dtypes, machines, st.sampled_from(SIDES), st.booleans(), seeds)
def test_each_kernel(instruction_set, kernel, case, dtype, machine, side, prepared, seed):
    x, w, bias, _ = case.arrays(seed, dtype)
    options = case.options | {"fill_value": 2 - 1j if dtype == "c8" else 2, "flip": seed % 2 == 1}
    want = reference.conv(x, w, bias, **options)
    x, w, bias, out = (guarded(array, side) for array in (x, w, bias, want + 1))
    with forcing(kernel, **machine) as ran:
        if prepared:
            ck.PreparedConv(w, bias, algorithm="direct", **options)(x, out=out)
        else:
            ck.conv(x, w, bias, algorithm="direct", out=out, **options)
    assert ran == [kernel]
    assert_same(out, want)


@settings(max_examples=150)
@given(conv_cases(3), numeric_dtypes, numeric_dtypes, forms, forms, seeds)
def test_any_types_and_strides(case, x_type, w_type, x_form, w_form, seed):
    if np.uint64 in (x_type, w_type) and "i" in (x_type.kind, w_type.kind):
        x_type = w_type
    x, _, _, y = (in_form(array, x_form) for array in case.arrays(seed, x_type))
    _, w, _, dy = (in_form(array, w_form) for array in case.arrays(seed + 1, w_type))
    for name, operands in {
        "conv": (x, w),
        "conv_grad_input": (y, w, x.shape),
        "conv_grad_weight": (dy, x, case.window.kernel),
    }.items():
        got = getattr(ck, name)(*operands, algorithm="direct", **case.options)
        assert_same(got, getattr(reference, name)(*operands, **case.options))


@settings(max_examples=60)
@given(conv_cases(), common_dtypes, machines, st.sampled_from(SIDES), seeds)
def test_grad_input(instruction_set, case, dtype, machine, side, seed):
    x, w, _, dy = case.arrays(seed, dtype)
    options = case.options | {"flip": seed % 2 == 1, "algorithm": "direct"}
    want = reference.conv_grad_input(dy, w, x.shape, **options)
    dy, w, out = (guarded(array, side) for array in (dy, w, want + 1))
    with forcing(DIRECT_KERNELS[seed // 2 % 4], **machine):
        assert_same(ck.conv_grad_input(dy, w, x.shape, out=out, **options), want)


@settings(max_examples=60)
@given(conv_cases(modes=False), common_dtypes, machines, seeds)
def test_transpose_with_a_bias(case, dtype, machine, seed):
    _, w, _, y = case.arrays(seed, dtype)
    bias = small_integers(np.random.default_rng(seed), (case.groups * w.shape[1],), dtype)
    options = case.options | {"output_shape": case.window.spatial, "algorithm": "direct"}
    with planning(**machine):
        got = ck.conv_transpose(y, w, bias, **options)
    assert_same(got, reference.conv_transpose(y, w, bias, **options))


@pytest.mark.parametrize("kernel", GRADIENT_KERNELS)
@settings(max_examples=40)
@given(conv_cases(), common_dtypes, machines, st.sampled_from(SIDES), seeds)
def test_grad_weight(instruction_set, kernel, case, dtype, machine, side, seed):
    x, _, _, dy = case.arrays(seed, dtype)
    options = case.options | {"flip": seed % 2 == 1, "algorithm": "direct"}
    options["fill_value"] = 2 - 1j if dtype == "c8" else 2
    want = reference.conv_grad_weight(dy, x, case.window.kernel, **options)
    dy, x, out = (guarded(array, side) for array in (dy, x, want + 1))
    with forcing(kernel, **machine) as ran:
        assert_same(ck.conv_grad_weight(dy, x, case.window.kernel, out=out, **options), want)
    assert set(ran) == {kernel}


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
@pytest.mark.parametrize("side", SIDES)
def test_dots_read_whole_vectors_of_dy_where_they_lie(instruction_set, dtype, side):
    rng = np.random.default_rng(0)
    # Rows of more than 256 are planned as if they were whole vectors.
    for filters, groups, width in [(1, 3, 16), (7, 2, 32), (70, 1, 48), (5, 1, 301), (9, 1, 2050)]:
        x = small_integers(rng, (2, 2 * groups, 4, width), dtype)
        whole = guarded(small_integers(rng, (2, filters * groups, 8, width), dtype), side)
        options = {"padding": 1, "groups": groups, "algorithm": "direct"}
        for dy in (whole[:, :, 1::2], whole[::-1, ::-1, 3::-1]):
            with forcing("Dots") as ran:
                got = ck.conv_grad_weight(dy, x, 3, **options)
            assert ran == ["Dots"]
            assert_same(got, reference.conv_grad_weight(dy, x, 3, **options))


@settings(max_examples=40)
@given(conv_cases(3, modes=False), common_dtypes, machines, st.integers(0, 2), forms, seeds)
def test_local_conv(instruction_set, case, dtype, machine, bias_kind, form, seed):
    window, rng, filters = case.window, np.random.default_rng(seed), min(case.filters, 9)
    geometry = {name: window.window[name] for name in ("stride", "padding", "dilation")}
    output = ck.Geometry(window.spatial, window.kernel, **geometry).output_shape
    x = in_form(small_integers(rng, window.shape, dtype), form)
    w = in_form(
        small_integers(rng, (filters, *output, window.channels, *window.kernel), dtype), form
    )
    bias = (
        small_integers(rng, (filters, *output[: 9 * (bias_kind - 1)]), dtype) if bias_kind else None
    )
    with planning(**machine):
        got = ck.local_conv(x, w, bias, **window.window)
    assert_same(got, reference.local_conv(x, w, bias, **window.window))


@pytest.mark.parametrize("padding", [0, ((0, 0), (1, 0)), ((0, 0), (0, 1)), ((-1, 0), (-2, -1))])
@pytest.mark.parametrize("machine", [{}, CRAMPED | {"chunk_terms": 7}], ids=["whole", "cramped"])
@pytest.mark.parametrize("length", [9, 301])  # a long axis is planned without its padding
def test_grad_weight_of_a_pointwise_layer_reads_x_where_it_lies(length, machine, padding):
    rng = np.random.default_rng(0)
    options = {"padding": padding, "groups": 2, "fill_value": 3}
    x = small_integers(rng, (2, 22, 3, length), "f4")
    windows = ck.Geometry(x.shape[2:], 1, padding=padding).output_shape
    dy = small_integers(rng, (2, 10, *windows), "f4")
    for side in SIDES:
        for view in (guarded(x, side), guarded(x, side)[::-1, ::-1, ::-1]):
            with forcing("Panels", **machine):
                got = ck.conv_grad_weight(dy, view, 1, **options)
            assert_same(got, reference.conv_grad_weight(dy, view, 1, **options))


@pytest.mark.parametrize("machine", [{}, CRAMPED, CRAMPED | {"chunk_terms": 7}])
@pytest.mark.parametrize("padding", [0, ((-1, 0), (-2, -1)), ((0, 1), (1, 0))])
def test_a_channels_last_1x1_layer_is_read_where_it_lies(machine, padding):
    rng = np.random.default_rng(0)
    x, w = small_integers(rng, (2, 9, 300, 40), "f4"), small_integers(rng, (36, 20, 1, 1), "f4")
    overlapping = np.lib.stride_tricks.sliding_window_view(x[..., 0].copy(), 40, axis=2)
    views = x, x[:, ::-1, :11], np.broadcast_to(x[:, :, :1], (2, 9, 7, 40)), overlapping[:, :, :9]
    options = {"stride": (2, 3), "padding": padding, "groups": 2, "layout": "channels_last"}
    with forcing("ByFilters", **machine):
        for view in views:
            assert_same(ck.conv(view, w, **options), reference.conv(view, w, **options))
