"""QLinearConv, on values that can be checked by eye."""

import numpy as np
import pytest

from convkit.conventions import run_onnx

IDENTITY = {
    "x": np.uint8([[[1, 3, 5, 7]]]),
    "x_scale": 1.0,
    "x_zero_point": 0,
    "w": np.int8([[[1]]]),
    "w_scale": 1.0,
    "w_zero_point": 0,
    "y_scale": 1.0,
    "y_zero_point": np.uint8(0),
    "B": None,
}
TWO_FILTERS = np.int8([[[3]], [[3]]])


def run(changes, **attributes):
    return run_onnx("QLinearConv", list({**IDENTITY, **changes}.values()), attributes)[0]


@pytest.mark.parametrize(
    ("changes", "want"),
    [
        ({"y_scale": 2.0}, [[0, 2, 2, 4]]),
        ({"y_scale": 2.0, "y_zero_point": np.uint8(1)}, [[1, 3, 3, 5]]),
        ({"y_scale": 2.0, "x_zero_point": 8, "y_zero_point": np.int8(0)}, [[-4, -2, -2, 0]]),
        ({"x_scale": 100.0, "x_zero_point": 3}, [[0, 0, 200, 255]]),
        ({"x_scale": 100.0, "x_zero_point": 3, "y_zero_point": np.int8(1)}, [[-128, 1, 127, 127]]),
        ({"x_scale": 1e38}, [[255] * 4]),
        ({"B": np.int32([2**31 - 1])}, [[255] * 4]),
        (
            {"w": TWO_FILTERS, "w_scale": [1.0, 10.0], "w_zero_point": [1, 2], "B": [100, -1]},
            [[102, 106, 110, 114], [0, 20, 40, 60]],
        ),
        ({"w": TWO_FILTERS, "w_scale": [0.0, 1.0]}, [[0] * 4, [3, 9, 15, 21]]),
    ],
)
def test_rounding_saturation_and_channels(changes, want):
    y = run(changes)
    assert y.dtype == {**IDENTITY, **changes}["y_zero_point"].dtype
    assert y.tolist() == [want]


def test_padding_stands_for_the_zero_point():
    y = run({"x_zero_point": 5, "y_zero_point": np.uint8(9)}, pads=[1, 1])
    assert y.ravel().tolist() == [9, 5, 7, 9, 11, 9]


def test_an_empty_batch_gives_an_empty_result():
    assert run({"x": np.zeros((0, 1, 4), "u1")}).shape == (0, 1, 4)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": np.ones((1, 1, 4), "f4")}, TypeError, "x has dtype float32.*int8 or uint8"),
        ({"w": np.int16([[[1]]])}, TypeError, "w has dtype int16"),
        ({"w": np.int8([[1]])}, ValueError, "as many axes"),
        ({"w": np.int8([[[1], [1]]])}, ValueError, "channels"),
        ({"y_zero_point": 0}, TypeError, "y_zero_point has dtype int64"),
        ({"y_zero_point": None}, ValueError, "needs the input y_zero_point"),
        ({"y_zero_point": np.uint8([0, 0])}, ValueError, "y_zero_point.*one value"),
        ({"x_zero_point": np.int8(0)}, TypeError, "x_zero_point has dtype int8.*uint8"),
        ({"x_zero_point": -1}, ValueError, "x_zero_point=-1.*range of uint8"),
        ({"w": TWO_FILTERS, "w_zero_point": [0] * 3}, ValueError, "w_zero_point.*2 filters"),
        ({"w": TWO_FILTERS, "w_scale": [[1.0], [1.0]]}, ValueError, "w_scale.*2 filters"),
        ({"w": TWO_FILTERS, "x_scale": [1.0, 1.0]}, ValueError, "x_scale.*one value"),
        ({"x_scale": np.uint8(1)}, TypeError, "x_scale.*float"),
        ({"w_scale": np.nan}, ValueError, "w_scale=nan"),
        ({"y_scale": 0.0}, ValueError, "larger y_scale"),
        ({"B": np.float32([1])}, TypeError, "B has dtype float32.*int32"),
        ({"B": [1, 2]}, ValueError, "B has shape"),
    ],
)
def test_malformed_inputs_are_refused(changes, error, message):
    with pytest.raises(error, match=message):
        run(changes)
