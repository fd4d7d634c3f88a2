"""The forms that arguments may take, and the errors for those that they may not."""

import numpy as np
import pytest
from api_calls import both_libraries, call_of, taking
from strategies import assert_same

import convkit as ck

BAD_VALUES = {
    "kernel_size": {ValueError: [0, (1, -1), (), (9, 9), (1,) * 9], TypeError: [2.0, True, None]},
    "stride": {ValueError: [0, -1, (1, 1, 1, 1), 2**64], TypeError: [1.0, True, np.True_, "1"]},
    "dilation": {ValueError: [0, (1,), 2**63 - 1], TypeError: [1.0, np.ones(2), None]},
    "padding": {
        ValueError: ["samey", (1,), (1, 1, 1, 1), ((1, 1, 1), 1), 2**63],
        TypeError: [0.0, False, (1, 1.5), None],
    },
    "padding_mode": {ValueError: ["mirror"], TypeError: [0, None]},
    "layout": {ValueError: ["first", "NHCW"], TypeError: [None]},
    "order": {ValueError: ["FCO"], TypeError: [0]},
    "groups": {ValueError: [0, 3], TypeError: [1.0, True]},
    "algorithm": {ValueError: ["fft"], TypeError: [None]},
    "reduce": {ValueError: ["max"], TypeError: [sum]},
    "ceil_mode": {TypeError: ["no", None]},
    "flip": {TypeError: ["no"]},
    "fill_value": {(TypeError, ValueError): ["zero", [1, 2], 1j]},
    "input_shape": {ValueError: [(2, 2, -6, 5), (2**40,) * 4], TypeError: [(2, 2, 6.0, 5)]},
    "output_size": {ValueError: [0, (1, -1)], TypeError: [1.0]},
    "output_padding": {ValueError: [1, -1], TypeError: [0.0]},
    "output_shape": {ValueError: [(7, 5), (2, 2, 6, 5)], TypeError: [(6.0, 5)]},
    "axes": {ValueError: [(0, 0), (0, 4), (-1, 3)], TypeError: [(0, 1.0)]},
    "divisor": {ValueError: [0, np.nan], TypeError: ["2", True]},
    "p": {ValueError: [0, -1, np.nan], TypeError: ["2"]},
    "pad_width": {ValueError: [(1, 2, 3), -4], TypeError: [1.0, True]},
    "spatial_ndim": {ValueError: [0, 9], TypeError: [2.0]},
    "q": {ValueError: [-0.1, 50, np.nan], TypeError: ["0.5", None, True, [0.5]]},
    "ddof": {ValueError: [-1, np.inf, np.nan], TypeError: ["1", None]},
    "skip_nan": {TypeError: ["no", None]},
    "saturate": {TypeError: ["no", None, True]},
    "kernels": {ValueError: [(), ([1],) * 9, ([[1]],), (1, 2)], TypeError: [3, None, ([1], None)]},
}


def bad_values(argument, name):
    if argument == "algorithm" and name in taking("saturate"):
        return {ValueError: ["winograd"], TypeError: [None]}
    if argument == "padding_mode" and name in taking("skip_nan"):  # None is a pool's default.
        return {ValueError: ["mirror"], TypeError: [0, ("edge", None)]}
    return BAD_VALUES[argument]


@both_libraries
@pytest.mark.parametrize("argument", BAD_VALUES)
def test_bad_values_and_types_are_refused_with_out_untouched(lib, argument):
    for name in taking(argument):
        call = call_of(name)
        extra = {"out": np.full_like(call(lib), 7)} if name in taking("out") else {}
        for error, values in bad_values(argument, name).items():
            for value in values:
                volume = "vol" in name and isinstance(value, tuple) and len(value) == 2
                with pytest.raises((TypeError, ValueError) if volume else error) as caught:
                    call(lib, **{argument: value}, **extra)
                assert lib is ck.reference or argument in str(caught.value), (name, value)
                assert all((out == 7).all() for out in extra.values())


@both_libraries
@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("col2im", "cols"),
        ("conv", "x"),
        ("conv", "w"),
        ("conv", "bias"),
        ("conv_transpose", "x"),
        ("conv_transpose", "bias"),
        ("conv_grad_input", "dy"),
        ("local_conv", "w"),
        ("local_conv", "bias"),
        ("max_unpool", "indices"),
        ("max_pool_grad", "dy"),
        ("avg_pool_grad", "dy"),
    ],
)
def test_operands_that_do_not_match_are_refused(lib, name, key):
    call = call_of(name)
    array = call.arrays[key]
    with pytest.raises(ValueError, match=rf"\b{key}\b"):
        call(lib, **{key: np.delete(array, 0, min(array.ndim - 1, 1))})


@both_libraries
@pytest.mark.parametrize("index", [30, -2, 2**62, -(2**63), np.uint64(2**64 - 1)])
def test_indices_outside_the_plane_are_refused(lib, index):
    call = call_of("max_unpool")
    indices = call.arrays["indices"].astype(np.asarray(index).dtype)
    indices.flat[-1] = index
    with pytest.raises(ValueError, match="indices"):
        call(lib, indices=indices)


X, W = np.ones((1, 2, 6, 6)), np.ones((2, 2, 3, 3))
COLS = np.ones((2, 2))


@pytest.mark.parametrize(
    ("function", "arguments", "options", "message"),
    [
        ("im2col", (X[0], 3), {}, r"ambiguous.*\(3, 3, 3\).*\(3, 3\).*\(3,\)"),
        ("max_pool", (X[0, 0], 2), {}, r"ambiguous.*\(2, 2\).*\(2,\)"),
        ("adaptive_avg_pool", (X[0], 2), {}, "output_size=2 is ambiguous"),
        ("im2col", (X, (3, 7)), {}, "kernel_size=7.*axis 1 has only 6.*at least 1 more padding"),
        ("im2col", (X, 3), {"stride": (1, 0)}, "stride must be at least 1 on axis 1, but got 0"),
        ("im2col", (X, 3), {"layout": "NCDHW"}, "3 spatial axes.*has 2"),
        ("im2col", (X.astype("u1"), 3), {"fill_value": -1}, "fill_value=-1.*uint8"),
        ("conv", (X, W), {"padding": [1, 1, 2, 2]}, "conventions.pads_from"),
        ("conv", (X, W), {"padding": (0, -2)}, r"axis 1 has only 2 after padding=\(-2, -2\)"),
        ("conv", (X, W), {"layout": "NHWC"}, "x has 6 channels.*Check layout"),
        ("conv_grad_weight", (X, X, W.shape), {}, r"kernel_size=.*w.shape\[2:\]"),
        ("pad", (np.array(["a"]), 1), {"constant_values": "xy"}, "'xy' is too long"),
        ("pad", (X.astype("f2"), 1), {"constant_values": 1e9}, "constant_values.*float16"),
        ("conv", (X[0, 0], W), {}, "channel axis.*correlate"),
        ("conv", (X, W[0, 0]), {}, "bare kernel.*correlate"),
        ("conv", (X, W), {"algorithm": "winograd", "stride": 2}, "winograd.*stride"),
        ("conv", (X.astype(int), W.astype(int)), {"algorithm": "winograd"}, "winograd.*int64"),
        ("conv_transpose", (X, W), {"stride": 2, "output_shape": (13, 15)}, "axis 1.*13 to 14"),
        ("conv_transpose", (X, W), {"stride": 2, "output_shape": 13, "output_padding": 1}, "refu"),
        ("conv_transpose", (X, W), {"stride": 2, "padding": "same", "output_padding": 1}, "refu"),
        ("conv_transpose", (X, W), {"stride": 2, "padding": "causal", "output_padding": 1}, "refu"),
        ("conv_transpose", (X, W), {"padding": 4}, "less padding"),
        ("pad", ([1, 2, 3], (-4, 2), "edge"), {}, "axis 0.*'constant'"),
        ("pad", ([], 1, "wrap"), {}, "axis 0.*'constant'"),
        ("col2im", (COLS, (5,), 2), {"stride": 2, "reduce": "mean"}, "cell 4.*padding='cover'"),
        ("col2im", (COLS, (3,), 2), {"reduce": "mean", "weights": [1, -1]}, "padding='cover'"),
        ("col2im", (COLS, (3,), 2), {"reduce": "mean", "weights": [1]}, "weights has shape"),
        ("col2im", (COLS, (3,), 2), {"weights": [1, 1]}, "reduce='mean'"),
        ("col2im", (COLS, (3,), 2), {"accumulate": True}, "Pass out"),
        ("max_unpool", ([[1]], [[0]], (1, 2)), {}, "spatial_ndim"),
    ],
)
def test_a_message_names_the_fault_and_the_fix(function, arguments, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(ck, function)(*arguments, **options)
    with pytest.raises(ValueError):
        getattr(ck.reference, function)(*arguments, **options)


@both_libraries
def test_spellings_that_mean_the_same(lib):
    call = call_of("im2col")
    plain = {"stride": (2, 2), "padding": ((1, 1), (0, 1)), "padding_mode": "wrap"}
    for spelling in [
        {"stride": np.int8(2)},
        {"stride": np.array(2)},
        {"stride": np.array([2, 2], "u1")},
        {"kernel_size": [np.int64(3), 2]},
        {"padding": [1, [0, 1]]},
        {"padding": np.array([[1, 1], [0, 1]])},
        {"padding_mode": "CIRCULAR"},
        {"layout": "nchw"},
        {"layout": "Channels_First"},
        {"order": "cfo"},
    ]:
        assert_same(call(lib, **{**plain, **spelling}), call(lib, **plain))
    for ours, torchs in [("constant", "zeros"), ("edge", "replicate")]:
        assert_same(lib.pad([1, 2], 1, torchs), lib.pad([1, 2], 1, ours))
    assert lib.im2col([1, 2], 1, padding=(1, 2)).tolist() == [[0, 1, 2, 0, 0]]


@both_libraries
@pytest.mark.parametrize("function", ["im2col", "max_pool", "avg_pool", "adaptive_max_pool"])
def test_a_result_lacks_the_axes_that_x_lacks(lib, function):
    x, function = call_of("im2col").arrays["x"], getattr(lib, function)
    whole = function(x, 2)
    assert_same(function(x[1], (2, 2)), whole[1])
    assert_same(function(x[1, 0], (2, 2)), whole[1, 0])
    assert_same(function(x[1, 0], (2, 2), layout="NHWC"), whole[1, 0])
    assert_same(function(x[None], (2, 2)), whole[None])


@both_libraries
def test_up_to_eight_spatial_axes(lib):
    x = np.arange(256.0).reshape((1, 1) + (2,) * 8)
    assert lib.conv(x, np.ones_like(x)).item() == x.sum()
    assert lib.max_pool(x, 2).item() == 255
    with pytest.raises(ValueError, match="9 spatial axes"):
        lib.max_pool(x[None], 1)


HUGE = np.broadcast_to(np.float32(0), (1, 1, 2**24, 2**24))


@pytest.mark.parametrize(
    ("function", "arguments", "options"),
    [
        ("pad", (X, 2**24), {"axes": (2, 3)}),
        ("pad", (X, 2**40), {}),
        ("im2col", (HUGE, 3), {}),
        ("im2col", (X, 3), {"padding": 2**24, "padding_mode": "reflect"}),
        ("col2im", ([[1.0]], (2**48,), 1), {"stride": 2**48}),
        ("col2im", ([[1.0]], (2**48,), 1), {"stride": 2**48, "reduce": "mean", "fill_value": 0}),
        ("conv", (X, W), {"padding": 2**24}),
        ("correlate", (HUGE, [1]), {}),
        ("conv_transpose", (X, W), {"stride": 2**24}),
        ("max_pool", (HUGE, 1), {}),
        ("avg_pool", (X, 1), {"padding": 2**24}),
        ("adaptive_avg_pool", (X, 2**24), {}),
        ("max_unpool", (X, X.astype(int), (1, 2, 2**24, 2**24)), {}),
        ("avg_pool_grad", ([1.0], (2**48,), 2**48), {}),
    ],
)
def test_a_result_too_large_for_memory_is_refused_with_its_size(function, arguments, options):
    with pytest.raises(MemoryError, match=r"needs [\d,]+ bytes"):
        getattr(ck, function)(*arguments, **options)
