"""The cases that `testing.check` passes: what they cover, and how pins and skips change them."""

import functools
import inspect
import itertools
import warnings

import numpy as np
import pytest
from right_kernels import plain_conv

import convkit as ck
from convkit.testing._request import FUNCTIONS, options_of

ref = ck.reference


def calls(name, **arguments):
    """The arguments of each call that `check` makes, by name."""
    seen, function = [], getattr(ck, name)
    names = list(inspect.signature(function).parameters)

    def candidate(*operands, **keywords):
        seen.append({**dict(zip(names, operands)), **keywords})
        return function(*operands, **keywords)

    ck.testing.check(name, candidate, **arguments)
    return seen


def arrays_of(seen):
    return [value for call in seen for value in call.values() if isinstance(value, np.ndarray)]


@functools.cache
def usual_convolutions():
    return calls("conv", dtypes=["int8", "uint8"])


def usual_windows():
    return [(c["w"].shape[2:], *list(c.values())[2:]) for c in usual_convolutions()]


@pytest.mark.parametrize(("size", "stride", "pad"), [(1, 1, 0), (3, 1, 1), (3, 2, 1), (7, 2, 3)])
def test_the_windows_that_kernels_special_case_are_tried(size, stride, pad):
    wanted = ((size, size), (stride, stride), ((pad, pad),) * 2, (1, 1))
    assert usual_windows().count(wanted) >= 3


@pytest.mark.parametrize(
    ("kernel", "stride", "dilation"),
    [
        *((kernel, 1, 1) for kernel in [(1, 3), (3, 1), (1, 7), (7, 1), (1, 3, 3), (3, 1, 1)]),
        *[((7, 7), 1, 1), ((5, 5), 2, 1), ((3, 3), 1, 2)],
    ],
)
def test_the_centred_windows_of_other_networks_are_tried(kernel, stride, dilation):
    pads = tuple((dilation * (k // 2),) * 2 for k in kernel)
    assert (kernel, (stride,) * len(kernel), pads, (dilation,) * len(kernel)) in usual_windows()


def test_long_rows_wide_channels_and_every_byte_are_tried():
    seen = usual_convolutions()
    assert len(seen) == 200
    rows = {call["x"].shape[-1] for call in seen if call["x"].ndim == 4}
    assert rows & set(range(65, 128)) and rows & set(range(257, 320)) and rows & {64, 128, 256}
    for axis, width in itertools.product((0, 1), (8, 16, 32, 64)):
        counts = {call["w"].shape[axis] for call in seen}
        assert width in counts and counts & {width - 1, width + 1}
    for name, dtype in itertools.product("xw", ("int8", "uint8")):
        values = [call[name].ravel() for call in seen if call[name].dtype == dtype]
        assert np.unique(np.concatenate(values)).size == 256


@pytest.mark.parametrize("name", FUNCTIONS)
def test_arrays_are_plain_unless_an_option_says_otherwise(name):
    forms = {"nan", "skip_nan", "extremes", "views", "any_padding"}
    options = [option for option in options_of(name) if option not in forms]
    seen = calls(name, dtypes=["float32", "int64"], options=options, examples=10)
    for array in arrays_of(seen):
        assert array.flags.c_contiguous and array.flags.writeable and array.flags.owndata
    # By now `out` holds the result.
    assert all(np.isfinite(a).all() for a in arrays_of({**call, "out": None} for call in seen))


def test_nan_plants_only_what_every_right_kernel_treats_alike():
    seen = calls("conv", options=["nan", "bias"], examples=40)
    planted = {str(value) for call in seen for value in call["x"][~np.isfinite(call["x"])]}
    assert planted == {"nan", "inf", "-inf"}
    assert all(np.isfinite(a).all() for a in arrays_of({**call, "x": None} for call in seen))


@pytest.mark.parametrize("dtype", ["int16", "uint32", "int64", "uint64"])
def test_wider_integers_get_their_whole_range_only_from_extremes(dtype):
    def ends(options):
        seen = calls("pad", dtypes=[dtype], options=options, examples=40)
        return min(a.min() for a in arrays_of(seen)), max(a.max() for a in arrays_of(seen))

    assert ends(["extremes"]) == (np.iinfo(dtype).min, np.iinfo(dtype).max)
    assert ends([]) == (0 if dtype[0] == "u" else -127, 127)


def test_views_are_strided_reversed_and_transposed():
    seen = calls("conv", options=["views", "out"], ranks=[2], examples=40)
    for name in ("x", "w", "out"):
        arrays = [call[name] for call in seen if not call[name].flags.c_contiguous]
        assert any(min(a.strides) < 0 for a in arrays)
        assert any(a.strides[-1] > a.strides[0] > 0 for a in arrays)
        assert any(a.size < a.base.size for a in arrays)


def test_pins_hold_in_every_case_and_the_rest_varies():
    fixed = {"kernel_size": 3, "stride": 1, "padding": 1, "channels": 8, "filters": 4, "batch": 2}
    seen = calls("conv", fixed=fixed, options=["groups"], examples=40)
    assert len(seen) == 40
    for call in seen:
        rank = call["x"].ndim - 2
        assert call["x"].shape[:2] == (2, 8)
        assert call["w"].shape == (4, 8 // call["groups"], *(3,) * rank)
        assert (call["stride"], call["padding"]) == ((1,) * rank, ((1, 1),) * rank)
    assert {call["groups"] for call in seen} == {1, 2, 4}
    assert {call["x"].ndim for call in seen} == {3, 4, 5}
    assert len({call["dilation"] for call in seen}) > 3


@pytest.mark.parametrize(
    ("fixed", "rank"),
    [
        ({"kernel_size": (3, 1)}, 2),
        ({"spatial_shape": [5, 6, 7]}, 3),
        ({"layout": "NHWC"}, 2),
        ({"dilation": (1, 1, 2, 1)}, 4),
    ],
)
def test_a_pin_may_give_the_rank(fixed, rank):
    assert {call["x"].ndim - 2 for call in calls("conv", fixed=fixed, examples=8)} == {rank}


@pytest.mark.parametrize("name", ["same", "same_lower", "causal", "full", "cover"])
def test_a_pinned_name_arrives_as_pads(name):
    for c in calls("conv", fixed={"padding": name}, examples=10):
        window = {"stride": c["stride"], "dilation": c["dilation"], "padding": name}
        assert c["padding"] == ck.Geometry(c["x"].shape[2:], c["w"].shape[2:], **window).pads


@pytest.mark.parametrize("name", ["same", "same_lower", "causal", "valid", "full"])
def test_a_pinned_name_keeps_its_meaning_in_a_transposed_layer(name):
    def by_name(x, w, *, padding, **options):
        return ck.conv_transpose(x, w, padding=name, **options)

    options = ["output_padding", "output_shape"]
    ck.testing.check(
        "conv_transpose", by_name, fixed={"padding": name}, options=options, examples=20
    )


def test_an_option_is_drawn_only_where_the_pins_allow_it():
    arguments = {"dtypes": ["uint8"], "options": ["saturate"], "fixed": {"dtype": "uint8"}}
    assert [call["saturate"] for call in calls("avg_pool", **arguments, examples=8)] == [True] * 8


def test_pins_that_make_cases_slow_end_the_run_early(monkeypatch):
    monkeypatch.setattr("convkit.testing._check._EXAMPLE_EFFORT", 100)
    assert 10 <= len(calls("pad", fixed={"spatial_shape": 9}, ranks=[1], examples=100)) < 50
    with pytest.warns(UserWarning, match=r"ran only \d of the 100 examples.*fixed"):
        calls("pad", fixed={"spatial_shape": (500, 500)}, examples=100)


CROSS = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], bool)
LAYER = {"channels": 6, "filters": 4, "spatial_shape": (5, 7), "batch": 3}


@pytest.mark.parametrize(
    ("name", "fixed", "holds"),
    [
        ("conv", {"groups": 8}, lambda c: c["groups"] == 8),
        ("conv", {"bias": True}, lambda c: c["bias"].shape == c["w"].shape[:1]),
        ("conv", {"bias": [1, 2, 3]}, lambda c: c["bias"] == [1, 2, 3]),
        ("conv", {"bias": np.ones(2, "f4")}, lambda c: c["bias"].tolist() == [1] * len(c["w"])),
        ("conv", {"bias": None, "add": True}, lambda c: c["bias"] is None and c["add"].size),
        ("conv", {"algorithm": "winograd"}, lambda c: max(c["stride"]) == 1),
        ("conv", {"activation": (0, 6), "dtype": np.float64}, lambda c: c["activation"] == (0, 6)),
        ("conv_transpose", LAYER, lambda c: (c["x"].shape, c["w"].shape[1]) == ((3, 6, 5, 7), 4)),
        ("conv_transpose", {"output_padding": 1}, lambda c: set(c["output_padding"]) == {1}),
        ("conv_transpose", {"output_shape": (9, 4)}, lambda c: c["output_shape"] == (9, 4)),
        ("conv_grad_input", LAYER, lambda c: (c["input_shape"], len(c["w"])) == ((3, 6, 5, 7), 4)),
        ("conv_grad_weight", LAYER, lambda c: (c["x"].shape[1], c["dy"].shape[1]) == (6, 4)),
        ("local_conv", LAYER, lambda c: c["x"].shape == (3, 6, 5, 7)),
        ("max_pool", {"stride": None}, lambda c: c["stride"] == c["kernel_size"]),
        ("max_pool", {"padding": 2}, lambda c: min(c["kernel_size"]) > 1),
        ("min_pool", {"kernel_size": CROSS}, lambda c: np.array_equal(c["kernel_size"], CROSS)),
        ("quantile_pool", {"q": 0.3}, lambda c: c["q"] == 0.3),
        ("adaptive_avg_pool", {"output_size": (7, 7)}, lambda c: c["output_size"] == (7, 7)),
        ("correlate", {"axes": (0, 1), "channels": 3}, lambda c: c["x"].shape[2:] == (3,)),
        ("correlate", {"axes": -2, "spatial_shape": 9}, lambda c: c["x"].shape[-2] == 9),
        ("convolve", {"batch": 2, "kernel_size": (5,)}, lambda c: c["x"].shape[:-1] == (2,)),
        ("col2im", {"reduce": "mean", "order": "OFC"}, lambda c: c["reduce"] == "mean"),
        ("col2im", {"accumulate": True}, lambda c: c["out"].shape == c["input_shape"]),
        ("vol2col", {"kernel_size": 2}, lambda c: c["kernel_size"] == (2, 2, 2)),
        ("pad", {"pad_width": (1, 2), "mode": "wrap"}, lambda c: set(c["pad_width"]) == {(1, 2)}),
    ],
)
def test_every_kind_of_argument_can_be_pinned(name, fixed, holds):
    seen = calls(name, fixed=fixed, examples=8)
    assert len(seen) == 8
    assert all(map(holds, seen))


def test_a_skipped_case_is_replaced():
    ran = []

    def only_3x3(x, w, **window):
        if w.shape[2:] != (3, 3):
            raise NotImplementedError
        ran.append(x.shape)
        return plain_conv(x, w, **window)

    with warnings.catch_warnings(action="error"):
        ck.testing.check("conv", only_3x3, examples=30)
    assert len(ran) == 30


@pytest.mark.parametrize(("accepted", "warns"), [(1, True), (2, False)])
def test_fewer_than_a_tenth_of_the_examples_is_a_warning(accepted, warns):
    left = list(range(accepted))

    def tires(x, pad_width):
        if not left:
            raise NotImplementedError
        left.pop()
        return np.pad(x, pad_width)

    with warnings.catch_warnings(record=True, action="always") as caught:
        assert ck.testing.check("pad", tires, examples=20, ranks=[1]) is None
    assert [("fixed" in str(each.message), each.filename) for each in caught] == [
        (True, __file__)
    ] * warns


def test_cases_follow_the_arguments():
    def cases(**options):
        seen = []

        def candidate(x, w, **keywords):
            seen.append((x.shape, x.dtype.name, keywords))
            return ref.conv(x, w, **keywords)

        ck.testing.check("conv", candidate, examples=25, **options)
        return seen

    seen = cases(ranks=(2,), dtypes=("int8", np.float64), options=("groups",))
    assert len(seen) == 25
    assert {(len(shape), dtype) for shape, dtype, _ in seen} == {(4, "int8"), (4, "float64")}
    assert {keywords["groups"] for *_, keywords in seen} == {1, 2, 3}
    assert all(np.shape(keywords["padding"]) == (2, 2) for *_, keywords in seen)
    assert cases(seed=3) == cases(seed=3) != cases(seed=4)


def test_new_forms_of_argument_come_only_by_name():
    def candidate(x, kernel_size, *, padding_mode, **keywords):
        assert type(kernel_size) is tuple
        assert padding_mode is None or type(padding_mode) is str
        assert not np.isnan(x).any()
        return ref.max_pool(x, kernel_size, padding_mode=padding_mode, **keywords)

    ck.testing.check("max_pool", candidate, options=["padding_mode", "any_padding"], examples=30)


def test_skipping_some_cases_passes_and_skipping_all_fails():
    def flat_only(x, w, **options):
        if x.ndim != 4:
            raise NotImplementedError
        return plain_conv(x, w, **options)

    ck.testing.check("conv", flat_only, examples=20)
    with pytest.raises(AssertionError, match=r"skipped all 20 cases.*fixed"):
        ck.testing.check("conv", flat_only, ranks=(1, 3), examples=20)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"name": "conv2d"}, ValueError),
        ({"candidate": 3}, TypeError),
        ({"options": ["ceil_mode"]}, ValueError),
        ({"options": ["footprint"]}, ValueError),
        ({"ranks": []}, ValueError),
        ({"ranks": [0]}, ValueError),
        ({"dtypes": ["U3"]}, TypeError),
        ({"rtol": -1}, ValueError),
        ({"examples": 0}, ValueError),
        ({"fixed": [3]}, TypeError),
        ({"fixed": {"kernel": 3}}, ValueError),
        ({"fixed": {"kernel_size": 3.0}}, TypeError),
        ({"fixed": {"kernel_size": 0}}, ValueError),
        ({"fixed": {"kernel_size": (3, 3)}, "ranks": [1]}, ValueError),
        ({"fixed": {"kernel_size": (3, 3), "stride": (1, 1, 1)}}, ValueError),
        ({"fixed": {"kernel_size": 5, "spatial_shape": 2, "padding": 0}}, ValueError),
        ({"fixed": {"channels": 6, "groups": 4}}, ValueError),
        ({"fixed": {"layout": "NCWH"}}, ValueError),
        ({"fixed": {"algorithm": "fft"}}, ValueError),
        ({"fixed": {"fill_value": -1}, "dtypes": ["float32", "uint8"]}, ValueError),
        ({"fixed": {"filters": 4}, "name": "max_pool"}, ValueError),
    ],
)
def test_bad_arguments_are_named(arguments, error):
    def never_called(*operands, **keywords):
        pytest.fail("The arguments come first.")

    with pytest.raises(error, match=next(iter(arguments))):
        ck.testing.check(**{"name": "conv", "candidate": never_called, **arguments})
