"""Arguments are parsed once and remembered, and no call can tell."""

from typing import NamedTuple

import numpy as np
import pytest
from api_calls import call_of, taking

import convkit as ck
from convkit._ext.core.cache import Memo


class Pair(NamedTuple):
    low: int
    high: int


@pytest.fixture
def serial():
    """A memo that gives each new key a new object."""
    return Memo(lambda *_: object())


def test_values_that_compare_equal_keep_their_own_entries(serial):
    scalars = [1, 1.0, True, np.True_, np.int8(1), np.float32(1), np.array([1]), np.array([[1]])]
    scalars += [0, 0.0, -0.0, False, None, np.nan, -np.nan, "1", np.dtype("f8"), np.dtype(">f8")]
    values = [*scalars, *((v,) for v in scalars), *([v] for v in scalars), (), []]
    results = [serial(value) for value in values]
    assert len(set(results)) == len(values)
    assert [serial(value) for value in values] == results


def test_a_subclass_of_tuple_counts_as_its_items(serial):
    assert serial(Pair(1, 2)) is serial((1, 2))
    assert serial(Pair(1, 2.0)) is not serial((1, 2))


def test_the_oldest_entries_are_forgotten(serial):
    first = serial(-1)
    for n in range(1000):
        serial(n)
    assert serial(-1) is not first


@pytest.mark.parametrize(
    ("argument", "good"), [("stride", 1), ("dilation", 1), ("padding", 0), ("groups", 1)]
)
def test_a_remembered_size_does_not_let_its_equals_through(argument, good):
    for name in taking(argument):
        call = call_of(name)
        if "pool_grad" in name and argument == "stride":
            call.arguments["dy"] = np.ones((2, 2, 4, 4))
        call(**{argument: good})
        for equal in (float(good), bool(good), np.float64(good), np.bool_(good)):
            with pytest.raises(TypeError, match=argument):
                call(**{argument: equal})


@pytest.mark.parametrize("container", [list, np.array])
def test_an_argument_may_change_between_calls(container):
    x, widths, fill = np.ones(1), container([[1, 0]]), np.array(5.0)
    prepared = ck.PreparedConv([[[1]]], padding=widths, fill_value=fill)
    assert ck.pad(x, widths, constant_values=fill).tolist() == [5, 1]
    widths[0][1], fill[()] = 2, 6
    assert ck.pad(x, widths, constant_values=fill).tolist() == [6, 1, 6, 6]
    assert ck.pad(x, container([[1, 0]]), constant_values=np.array(5.0)).tolist() == [5, 1]
    assert prepared(x[None]).tolist() == [[5, 1]]


def test_the_sign_of_a_zero_fill_is_kept():
    for zero in (0, -0.0, 0.0):
        assert np.signbit(ck.pad([1.0], 1, constant_values=zero)[0]) == np.signbit(zero)
