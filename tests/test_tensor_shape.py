"""`TensorShape` as a Python object, against NumPy, and at its limits."""

import copy
import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convkit import TensorShape

numpy_shapes = st.lists(st.integers(0, 3), max_size=6).map(tuple)
# Empty, scalar, with counted trailing ones, with a zero, and past 32 bits.
ODD_SHAPES = [
    TensorShape(),
    TensorShape(7).remove_dimension(0),
    TensorShape(2).set(3, 1, apply_dim_correction=False),
    TensorShape(0, 3),
    TensorShape(2**62, 5),
]


def stored(shape):
    return shape.num_dimensions, [shape[i] for i in range(6)]


def test_it_is_a_sequence_of_its_counted_dimensions():
    shape = TensorShape(4, 1, 3, 1)
    assert (len(shape), list(shape), list(reversed(shape))) == (3, [4, 1, 3], [3, 1, 4])
    assert (shape[-1], shape[1:], shape[np.int8(5)]) == (3, (1, 3), 1)
    assert 3 in shape
    assert 2 not in shape
    assert shape
    assert not TensorShape()


def test_it_prints_as_its_constructor():
    assert repr(TensorShape(4, 1, 3, 1)) == str(TensorShape(4, 1, 3)) == "TensorShape(4, 1, 3)"
    assert repr(TensorShape()) == "TensorShape()"


def test_it_equals_only_other_shapes_and_has_no_hash():
    assert TensorShape(2, 3) == TensorShape(np.int64(2), 3, 1)
    assert TensorShape(2, 3) != TensorShape(3, 2)
    assert TensorShape(2, 3) != (2, 3)
    with pytest.raises(TypeError, match="unhashable"):
        hash(TensorShape(2))
    with pytest.raises(TypeError, match="not supported"):
        sorted([TensorShape(2), TensorShape(3)])


@pytest.mark.parametrize("shape", ODD_SHAPES, ids=repr)
def test_copies_and_pickles_are_equal_and_independent(shape):
    before = stored(shape)
    protocols = range(pickle.HIGHEST_PROTOCOL + 1)
    pickled = [pickle.loads(pickle.dumps(shape, protocol)) for protocol in protocols]
    for twin in (shape.copy(), copy.copy(shape), copy.deepcopy(shape), *pickled):
        assert twin == shape
        assert stored(twin) == before
        twin.set(1, 9)
        assert stored(shape) == before


@given(shape=numpy_shapes)
def test_numpy_shapes_come_back_whole(shape):
    ours = TensorShape.from_numpy_shape(shape)
    assert ours.to_numpy_shape() == shape
    assert tuple(ours) == shape[::-1]
    assert ours.total_size() == math.prod(shape)
    for i in range(6):
        assert ours.total_size_lower(i) * ours.total_size_upper(i) == math.prod(shape)


@given(shapes=st.lists(numpy_shapes, min_size=1, max_size=3))
def test_it_broadcasts_as_numpy_does(shapes):
    ours = [TensorShape.from_numpy_shape(shape) for shape in shapes]
    try:
        want = TensorShape.from_numpy_shape(np.broadcast_shapes(*shapes))
    except ValueError:
        with pytest.raises(ValueError, match=r"do not broadcast: dimension \d is both"):
            TensorShape.broadcast_shape(*ours)
    else:
        assert stored(TensorShape.broadcast_shape(*ours))[1] == stored(want)[1]


def test_sizes_reach_the_last_64_bit_integer():
    assert TensorShape(7, (2**63 - 1) // 7).total_size() == 2**63 - 1
    assert TensorShape(2**62, 2**62, 0).total_size() == 0


@pytest.mark.parametrize(
    "call",
    [
        lambda s: s.total_size(),
        lambda s: s.total_size_upper(1),
        lambda s: s.total_size_lower(3),
        lambda s: s.collapse(2, 1),
        lambda s: s.collapsed_from(0),
        lambda s: s.set(0, 2**63),
        lambda s: TensorShape(2**64),
    ],
)
def test_overflow_is_refused(call):
    shape = TensorShape(1, 2**32, 2**31)
    with pytest.raises(ValueError, match="overflows 64 bits"):
        call(shape)
    assert shape == TensorShape(1, 2**32, 2**31)


@pytest.mark.parametrize(
    ("method", "arguments", "named"),
    [
        ("__getitem__", (6,), "index=6"),
        ("__getitem__", (-3,), "index=-3"),
        ("set", (6, 2), "dimension=6"),
        ("set", (-1, 0), "dimension=-1"),
        ("set", (2**32, 2), "dimension=4294967296"),
        ("remove_dimension", (2,), "n=2"),
        ("remove_dimension", (-1,), "n=-1"),
        ("collapse", (7,), "n=7"),
        ("collapse", (-1,), "n=-1"),
        ("collapse", (1, 2**63 - 1), "first=9223372036854775807"),
        ("collapse", (1, -1), "first=-1"),
        ("shift_right", (5,), "step=5"),
        ("shift_right", (-1,), "step=-1"),
        ("collapsed_from", (7,), "start=7"),
        ("total_size_upper", (6,), "dimension=6"),
        ("total_size_lower", (7,), "dimension=7"),
    ],
)
def test_a_dimension_out_of_range_is_refused(method, arguments, named):
    shape = TensorShape(2, 3)
    with pytest.raises(ValueError, match=f"{named} is out of range") as caught:
        getattr(shape, method)(*arguments)
    assert isinstance(caught.value, IndexError)
    assert shape == TensorShape(2, 3)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: TensorShape(*range(1, 8)), ValueError, "at most 6"),
        (lambda: TensorShape.from_numpy_shape((1,) * 7), ValueError, "at most 6"),
        (lambda: TensorShape(2, -1), ValueError, "at least 0"),
        (lambda: TensorShape(2).set(0, -1), ValueError, "at least 0"),
        (lambda: TensorShape(2.0), TypeError, "must be an integer"),
        (lambda: TensorShape(True), TypeError, "must be an integer"),
        (lambda: TensorShape((2, 3)), TypeError, "must be an integer"),
        (lambda: TensorShape(2).set(0, 3, "no"), TypeError, "True or False"),
        (lambda: TensorShape.broadcast_shape((2, 3)), TypeError, "must be TensorShapes"),
        (lambda: TensorShape.broadcast_shape(None), TypeError, "must be TensorShapes"),
    ],
)
def test_bad_arguments_are_refused(call, error, words):
    with pytest.raises(error, match=words):
        call()
