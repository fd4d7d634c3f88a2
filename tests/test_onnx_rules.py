"""Where ONNX differs from convkit, and what `run_onnx` refuses. The onnx package is not needed."""

import numpy as np
import pytest
from strategies import assert_same

from convkit.conventions import run_onnx

X = np.array([[[1, 2, 3, 4, 5]]], "f4")
W = np.array([[[1, 10, 100]]], "f4")
BYTES = X.astype("u1")


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "want"),
    [
        ("AveragePool", [X], {"kernel_shape": [2]}, [1.5, 2.5, 3.5, 4.5]),
        (
            "AveragePool",
            [X],
            {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1},
            [1.5, 3.5, 2.5],
        ),
        (
            "MaxPool",
            [X],
            {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "auto_pad": b"VALID"},
            [2, 4],
        ),
        ("Conv", [X, W, None], {"auto_pad": "VALID", "pads": [0, 0]}, [321, 432, 543]),
        ("ConvTranspose", [X[..., :2], W], {"output_shape": [3], "pads": [9, 9]}, [12, 120, 200]),
        (
            "ConvTranspose",
            [X[..., :2], W],
            {"output_shape": [3], "auto_pad": b"SAME_UPPER"},
            [1, 12, 120],
        ),
        ("ConvTranspose", [X[..., :1], W], {"output_shape": [6]}, [0, 1, 10, 100, 0, 0]),
        ("Pad", [X], {"pads": [0, 0, 1, 0, 0, -3], "value": 7.0}, [7, 1, 2]),
        ("Pad", [X], {"paddings": [0, 0, 1, 0, 0, 0], "mode": b"edge"}, [1, 1, 2, 3, 4, 5]),
        ("Pad", [X, [-4, 1], np.array([9], "f4"), [-1]], {}, [5, 9]),
    ],
)
def test_examples(op_type, inputs, attributes, want):
    assert_same(run_onnx(op_type, inputs, attributes)[0], np.array([[want]], "f4"))


def test_results_keep_onnx_types():
    assert run_onnx("Col2Im", [BYTES, [5], [1]])[0].dtype == np.uint8
    assert run_onnx("ConvInteger", [BYTES, W.astype("i1")])[0].dtype == np.int32
    assert run_onnx("Pad", [np.array(["a"]), [1, 0]])[0].tolist() == ["", "a"]


@pytest.mark.parametrize("storage_order", [0, 1])
def test_a_window_with_no_cell_keeps_index_minus_one(storage_order):
    attributes = {"kernel_shape": [1], "pads": [1, 0], "storage_order": storage_order}
    _, indices = run_onnx("MaxPool", [np.ones((2, 1, 1))], attributes)
    assert indices.tolist() == [[[-1, 0]], [[-1, 1]]]


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "error", "message"),
    [
        ("Relu", [X], {}, ValueError, "'Relu' is not known.*'Conv'"),
        ("Conv", X, {}, TypeError, "must be a list"),
        ("Conv", [X], {}, ValueError, "needs the input W"),
        ("Conv", [X, W, None, X], {}, ValueError, "4 inputs"),
        ("Conv", [X, W], {"stride": [2]}, ValueError, "no attribute 'stride'.*strides"),
        ("Conv", [X, W], [1], TypeError, "attributes"),
        ("Conv", [X[None], W], {}, ValueError, "as many axes"),
        ("Conv", [X, W], {"kernel_shape": [2]}, ValueError, "kernel_shape"),
        ("Conv", [X, W], {"pads": [1]}, ValueError, "need 2"),
        ("Conv", [X, W], {"pads": [-1, 0]}, ValueError, "pads must be at least 0"),
        ("Conv", [X, W], {"pads": [1, 1], "auto_pad": "VALID"}, ValueError, "exclude"),
        ("Conv", [X, W], {"auto_pad": b"FULL"}, ValueError, "auto_pad"),
        ("ConvInteger", [X, W], {}, TypeError, "integers"),
        ("ConvInteger", [BYTES, BYTES, None, [1, 2]], {}, ValueError, "w_zero_point"),
        ("ConvTranspose", [X, W], {"output_padding": [1]}, ValueError, "output_padding"),
        ("MaxPool", [X], {}, ValueError, "needs the attribute kernel_shape"),
        ("MaxPool", [X], {"kernel_shape": [1, 2]}, ValueError, "kernel_shape"),
        ("GlobalMaxPool", [X[0]], {}, ValueError, "N, C"),
        ("MaxUnpool", [X, BYTES + 1], {"kernel_shape": [1]}, ValueError, "holds 6"),
        ("MaxUnpool", [X, -X.astype(int)], {"kernel_shape": [1]}, ValueError, "holds -5"),
        ("MaxUnpool", [X, BYTES, [9]], {"kernel_shape": [1]}, ValueError, "output_shape"),
        ("Col2Im", [X, [6], [2]], {}, ValueError, "C \\* 2"),
        ("Pad", [X], {}, ValueError, "exactly once"),
        ("Pad", [X, [0] * 6, [1, 2]], {}, ValueError, "constant_value"),
        ("Pad", [X, [0] * 6], {"mode": "symmetric"}, ValueError, "mode"),
    ],
)
def test_bad_nodes_are_refused(op_type, inputs, attributes, error, message):
    with pytest.raises(error, match=message):
        run_onnx(op_type, inputs, attributes)
