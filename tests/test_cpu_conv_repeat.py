"""A prepared layer's later calls, which skip the planning of its first."""

import numpy as np
import pytest
from conv_cases import conv_cases
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import assert_same, seeds, small_integers

import convkit as ck
from convkit import reference
from convkit._backends.cpu.conv import forward

pytestmark = pytest.mark.usefixtures("threaded")
OPTIONS = {"padding": 1, "activation": "relu"}


@pytest.fixture
def operands():
    rng = np.random.default_rng(0)
    shapes = (2, 5, 9, 8), (7, 5, 3, 3), (7,), (2, 7, 9, 8)
    return [small_integers(rng, shape, "f4") for shape in shapes]


@settings(max_examples=40)
@given(
    conv_cases(3),
    st.sampled_from(["f2", "f4", "f8", "c8", "i2"]),
    st.sampled_from([None, (-2, 6)]),
    seeds,
)
def test_later_calls_equal_the_function(case, dtype, activation, seed):
    _, w, bias, _ = case.arrays(seed, dtype)
    options = case.options | {"algorithm": "direct"}
    options["activation"] = None if dtype == "c8" else activation
    layer = ck.PreparedConv(w, bias, **options)
    add = None
    for turn in range(3):
        x = case.arrays(seed + turn, dtype)[0]
        want = ck.conv(x, w, bias, add=add, **options)
        assert_same(layer(x, add=add), want)
        add = want if turn else None


def test_a_later_call_is_not_planned_and_has_its_own_result(operands, monkeypatch):
    x, w, bias, add = operands
    layer = ck.PreparedConv(w, bias, **OPTIONS)
    first = layer(x)
    monkeypatch.delattr(forward.Solver, "run")
    assert_same(layer(-x, add=add), reference.conv(-x, w, bias, add=add, **OPTIONS))
    assert_same(first, reference.conv(x, w, bias, **OPTIONS))


def test_inputs_of_the_same_shape_that_lie_otherwise(operands):
    x, w, bias, add = operands
    layer = ck.PreparedConv(w, bias, **OPTIONS)
    unaligned = np.zeros(add.nbytes + 1, "u1")[1:].view("f4").reshape(add.shape)
    unaligned[...] = add
    want = reference.conv(x, w, bias, add=add, **OPTIONS)
    for same_x in 2 * (x, np.asfortranarray(x), x.astype(">f4"), x[::-1].copy()[::-1]):
        for same_add in (add, np.asfortranarray(add), add.astype(">f4"), unaligned):
            assert_same(layer(same_x, add=same_add), want)


def test_a_later_call_checks_add(operands):
    x, w, bias, add = operands
    layer = ck.PreparedConv(w, bias, **OPTIONS)
    layer(x, add=add)
    for wrong in (add[:1], add.reshape(2, 7, 8, 9), add[0]):
        with pytest.raises(ValueError, match="add has shape"):
            layer(x, add=wrong)
    with pytest.raises(TypeError, match="add has dtype int32"):
        layer(x, add=add.astype("i4"))


def test_a_later_call_follows_the_settings_and_outlives_its_packing(operands, monkeypatch):
    x, w, bias, _ = operands
    layer, want = ck.PreparedConv(w, bias, **OPTIONS), reference.conv(x, w, bias, **OPTIONS)
    for threads in (1, 1, 3, 3):
        with ck.config(threads=threads):
            assert_same(layer(x), want)
    layer._packed.clear()
    for _ in range(2):
        assert_same(layer(x), want)
    monkeypatch.delattr(layer, "_repeats")
    with ck.config(backend="portable"):
        assert_same(layer(x), want)
