"""Flat pad lists."""

import numpy as np
import pytest

import convkit as ck
from convkit.conventions import pads_from, pads_to

PAIRS = ((1, 2), (3, -4), (5, 6))
FLAT = {"onnx": (1, 3, 5, 2, -4, 6), "paddle": (1, 2, 3, -4, 5, 6), "torch": (5, 6, 3, -4, 1, 2)}


@pytest.mark.parametrize("name", FLAT)
def test_each_order_converts_both_ways(name):
    assert pads_from(np.array(FLAT[name]), name.upper()) == PAIRS
    assert pads_to(PAIRS, name) == pads_to(np.array(PAIRS), name) == FLAT[name]


def test_one_amount_stands_for_both_ends():
    assert pads_to([1, (2, 3)], "onnx") == (1, 2, 1, 3)


def test_torch_pads_the_same_cells():
    torch = pytest.importorskip("torch")
    x = np.arange(120.0).reshape(2, 6, 10)
    want = torch.nn.functional.pad(torch.from_numpy(x), pads_to(PAIRS, "torch"))
    np.testing.assert_array_equal(ck.pad(x, PAIRS), want)


@pytest.mark.parametrize(
    ("function", "pads", "name", "error"),
    [
        (pads_from, [1, 2, 3], "onnx", ValueError),
        (pads_from, [1, 2], "keras", ValueError),
        (pads_from, [1.0, 2], "onnx", TypeError),
        (pads_from, [(1, 2), (3, 4)], "onnx", TypeError),
        (pads_to, "same", "onnx", TypeError),
        (pads_to, [(1, 2, 3)], "onnx", ValueError),
    ],
)
def test_bad_lists_are_refused(function, pads, name, error):
    with pytest.raises(error):
        function(pads, name)
