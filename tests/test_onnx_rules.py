"""Where ONNX differs from convkit, and what `run_onnx` refuses. The onnx package is not needed."""

import itertools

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
        ("ConvTranspose", [X[..., :1], W], {"output_shape": [6]}, [1, 10, 100, 0, 0, 0]),
        ("Pad", [X], {"pads": [0, 0, 1, 0, 0, -3], "value": 7.0}, [7, 1, 2]),
        ("Pad", [X], {"paddings": [0, 0, 1, 0, 0, 0], "mode": b"edge"}, [1, 1, 2, 3, 4, 5]),
        ("Pad", [X, [-4, 1], np.array([9], "f4"), [-1]], {}, [5, 9]),
    ],
)
def test_examples(op_type, inputs, attributes, want):
    assert_same(run_onnx(op_type, inputs, attributes)[0], np.array([[want]], "f4"))


@pytest.mark.parametrize(
    ("attributes", "length"),
    [
        *[({"output_shape": [n]}, n) for n in (4, 5, 6, 7, 12)],
        ({"output_shape": [6], "auto_pad": "VALID"}, 6),
        ({"output_shape": [8], "output_padding": [2]}, 8),
    ],
)
def test_a_longer_transposed_result_gains_cells_of_bias_at_its_end(attributes, length):
    inputs = [X[..., :2], W[..., :1], np.array([10], "f4")]
    (y,) = run_onnx("ConvTranspose", inputs, {"strides": [3], **attributes})
    assert y.ravel().tolist() == [11, 10, 10, 12] + [10] * (length - 4)


@pytest.mark.parametrize(
    ("attributes", "want"),
    [
        ({"auto_pad": "SAME_UPPER", "strides": [3]}, [0, 1, 0, 0, 2, 0]),
        ({"auto_pad": "SAME_UPPER", "strides": [2]}, [0, 1, 0, 2]),
        ({"auto_pad": "SAME_LOWER", "strides": [2]}, [1, 0, 2, 0]),
        ({"auto_pad": "SAME_LOWER", "strides": [2], "output_shape": [6]}, [0, 1, 0, 2, 0, 0]),
    ],
)
def test_same_shares_the_added_cells_as_the_specification_says(attributes, want):
    (y,) = run_onnx("ConvTranspose", [X[..., :2], W[..., :1]], attributes)
    assert y.ravel().tolist() == want


def test_one_axis_of_a_transposed_result_may_grow_while_another_is_cropped():
    attributes = {"strides": [3, 1], "output_shape": [3, 3]}
    (y,) = run_onnx("ConvTranspose", [X[None], np.ones((1, 1, 1, 1))], attributes)
    assert y[0, 0].tolist() == [[2, 3, 4], [0, 0, 0], [0, 0, 0]]


def test_ceil_mode_keeps_just_the_windows_that_start_before_the_right_pad():
    for n, k, s, d, low, high in itertools.product(
        (2, 5), (1, 2, 3), (1, 2, 3), (1, 2), (0, 2), (0, 1, 4)
    ):
        last = n + high - d * (k - 1) - 1 + s - 1  # Rounding up lets a window start this late.
        taps = [range(start, start + k * d, d) for start in range(-low, min(last + 1, n), s)]
        windows = [[i + 1 for i in cells if 0 <= i < n] for cells in taps]
        inputs = [np.tile(X[..., :n], (2, 1, 1))]
        node = {"kernel_shape": k, "strides": s, "dilations": d, "pads": [low, high]}
        node["ceil_mode"] = 1
        if not windows:
            with pytest.raises(ValueError, match="spans"):
                run_onnx("MaxPool", inputs, node)
            continue
        values, indices = run_onnx("MaxPool", inputs, node)
        assert values[1, 0].tolist() == [max(w, default=-np.inf) for w in windows]
        assert indices[1, 0].tolist() == [n + w[-1] - 1 if w else -1 for w in windows]
        for op_type, options, divisors in [
            ("LpPool", {"p": 1}, 1),
            ("AveragePool", {"count_include_pad": 1}, k),
            ("AveragePool", {}, [len(w) or 1 for w in windows]),
        ]:
            (y,) = run_onnx(op_type, inputs, {**node, **options})
            np.testing.assert_allclose(y[1, 0], np.divide(list(map(sum, windows)), divisors), 1e-6)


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
