"""`activation`, `add` and the prepared layers, on NumPy arrays."""

import pickle

import numpy as np
import pytest
from api_calls import assert_close, both_libraries, call_of, taking
from conv_cases import conv_cases
from hypothesis import given, settings
from hypothesis import strategies as st
from layer_cases import ACTIVATIONS, LAYERS, SPECIAL, assert_smooth_is_accurate, layer_call
from strategies import assert_same, forms, in_form, numeric_dtypes, seeds, small_integers

import convkit as ck

every_layer = pytest.mark.parametrize("name", taking("add"))
ONE = [[[1]]]


@settings(max_examples=60)
@given(conv_cases(3, modes=False), numeric_dtypes, st.sampled_from(ACTIVATIONS), forms, seeds)
def test_random_layers(case, dtype, activation, form, seed):
    if dtype.kind == "c" or (dtype.kind != "f" and activation in ("gelu", "silu")):
        activation = None
    x, w, bias, y = case.arrays(seed, dtype)
    rng = np.random.default_rng(seed)
    transposed = small_integers(rng, (w.shape[1] * case.groups,), dtype)
    for name, image, shift, more in (
        ("conv", x, bias, {}),
        ("conv_transpose", y, transposed, {"output_shape": case.window.spatial}),
    ):
        options = {**case.options, **more, "algorithm": "direct", "activation": activation}
        plain = getattr(ck, name)(image, w, shift, **options)
        assert_close(plain, getattr(ck.reference, name)(image, w, shift, **options))
        add = in_form(small_integers(rng, plain.shape, plain.dtype), form)
        want = getattr(ck.reference, name)(image, w, shift, add=add, **options)
        assert_close(getattr(ck, name)(image, w, shift, add=add, **options), want)
        assert_close(getattr(ck, LAYERS[name])(w, shift, **options)(image, add=add), want)


@both_libraries
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", ["gelu", "silu"])
def test_the_smooth_activations_are_accurate(lib, name, dtype):
    assert_smooth_is_accurate(lambda x: lib.conv(x, ONE, activation=name), name, dtype)


@both_libraries
@pytest.mark.parametrize(
    ("activation", "want"),
    [
        ("ReLU", [np.nan, np.inf, 0, 0, 3]),
        ([-1, 2.5], [np.nan, 2.5, -1, -1, 2.5]),
        ((None, np.float16(1)), [np.nan, 1, -np.inf, -2, 1]),
        ((np.int8(1), np.array(1)), [np.nan, 1, 1, 1, 1]),
        ((-1e300, 10**400), [*SPECIAL, -2, 3]),
        ((None, None), [*SPECIAL, -2, 3]),
    ],
)
def test_clips(lib, activation, want):
    x = np.float32([[*SPECIAL, -2, 3]])
    assert_same(lib.conv(x, ONE, activation=activation), np.float32([want]))


@both_libraries
def test_integer_bounds_are_exact_and_meet_the_sum_before_it_wraps(lib):
    for dtype, big in ("i8", 2**62), ("u8", 2**64 - 9):
        x = np.array([[0, big + 2, big + 8]], dtype)
        want = np.array([[big + 1, big + 2, big + 3]], dtype)
        assert_same(lib.conv(x, ONE, activation=(big + 1, big + 3)), want)
    x, add = np.int16([[-300, 7, 250]]), np.uint8([[1, 1, 10]])
    for bounds in (0, 255), (-5, 1000.0), (-np.inf, np.inf):
        got = lib.conv(x, ONE, dtype="u1", add=add, activation=bounds)
        assert_same(got, np.uint8([[0, 8, 255]]))
    assert_same(lib.conv(x, ONE, dtype="u1", add=add, activation="relu"), np.uint8([[0, 8, 4]]))


@both_libraries
def test_float16_is_rounded_once(lib):
    x, add = np.float16([[2048, 1, 60000, 60000]]), np.float16([[-2048, -60000]])
    got = lib.conv(x, [[[1, 1]]], stride=2, add=add, activation="relu")
    assert_same(got, np.float16([[1, 60000]]))


@both_libraries
@every_layer
@pytest.mark.parametrize(
    ("activation", "dtype", "error", "words"),
    [
        ("tanh", "f4", ValueError, "not known"),
        (6, "f4", TypeError, "a pair"),
        (np.tanh, "f4", TypeError, "a pair"),
        ((0, 1, 2), "f4", ValueError, "3 entries"),
        ((False, 1), "f4", TypeError, "real number"),
        ((0, np.True_), "f4", TypeError, "real number"),
        ((0, 1j), "f4", TypeError, "real number"),
        ((np.nan, None), "f4", ValueError, "NaN"),
        ((2, 1), "f4", ValueError, "low above high"),
        ("relu", "c8", TypeError, "real result"),
        ("gelu", "i4", TypeError, "floating result"),
        ((0, 0.5), "i4", ValueError, "fractional"),
        ((None, -1), "u1", ValueError, "no value"),
    ],
)
def test_bad_activations(lib, name, activation, dtype, error, words):
    with pytest.raises(error, match=f"activation.*{words}"):
        call_of(name, dtype)(lib, activation=activation)


@both_libraries
@every_layer
def test_a_bad_add_leaves_out_alone(lib, name):
    call = call_of(name, "f4")
    out = np.zeros_like(call())
    for add, error in (
        (out[:1], ValueError),
        (1.0, ValueError),
        (out.astype("f8"), TypeError),
        (out.astype(object), TypeError),
        (np.ma.array(out), TypeError),
    ):
        with pytest.raises(error, match=r"^add "):
            call(lib, add=add, out=out)
    assert not out.any()


@pytest.mark.parametrize("dtype", ["f4", "f2", "i8"])
@pytest.mark.parametrize("name", LAYERS)
def test_add_out_and_x_may_overlap(name, dtype):
    rng = np.random.default_rng(0)
    w, cells = small_integers(rng, (3, 3, 3), dtype), small_integers(rng, (2, 3, 3, 40), dtype)
    options = {"padding": 1, "activation": "relu"}
    views = {
        "same": np.s_[0, :2],
        "shifted": np.s_[0, 1:],
        "reversed": np.s_[0, :2, :, ::-1],
        "apart": np.s_[1, :2],
    }
    for x in views.values():
        for add in views.values():
            want = getattr(ck.reference, name)(cells[x], w, add=cells[add], **options)
            live = cells.copy()
            getattr(ck, name)(live[x], w, add=live[add], out=live[0, :2], **options)
            assert_same(live[0, :2], want)


@every_layer
def test_empty_and_broadcast_operands(name):
    call = call_of(name, batch=0)
    assert call(add=call(), activation="gelu").shape == call().shape
    call = call_of(name)
    add = np.broadcast_to(-1.0, call().shape)
    x, w = call.arrays["x"], call.arrays["w"]
    for changes in {}, {"x": x[:, :0], "w": w[:0] if "ranspose" in name else w[:, :0]}:
        changes.update(add=add, activation="silu")
        assert_close(call(**changes), call(ck.reference, **changes))


@pytest.mark.parametrize("name", LAYERS)
def test_a_prepared_layer_pickles_and_shows_its_options(name):
    (x, w, bias, add), options = layer_call(name, np.random.default_rng(0), "f4")
    bounds = [0, 6]
    want = getattr(ck.reference, name)(x, w, bias, add=add, activation=bounds, **options)
    layer = getattr(ck, LAYERS[name])(w, bias, activation=bounds, **options)
    w[...], bounds[1] = 0, 1
    for each in layer, layer, pickle.loads(pickle.dumps(layer)):
        assert_same(each(x, add=add), want)
        assert_same(each(x[0].astype("f8"), add=add[0].astype("f8")), want[0].astype("f8"))
        assert repr(each).startswith(f"<{LAYERS[name]} of weights (4, 2, 2, 3), stride=(3, 1)")
        assert repr(each).endswith("activation=(0, 6)>")


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"activation": "tanh"}, ValueError),
        ({"activation": "gelu", "dtype": "i4"}, TypeError),
        ({"bias": [1, 2]}, ValueError),
        ({"output_padding": 1}, ValueError),
        ({"output_padding": 1, "stride": 2, "output_shape": 4}, ValueError),
    ],
)
def test_a_prepared_transpose_checks_what_it_can_at_once(options, error):
    with pytest.raises(error, match=next(iter(options))):
        ck.PreparedConvTranspose(np.ones((2, 3, 1), int), **options)
