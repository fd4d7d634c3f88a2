"""`run_onnx` takes the types that each operator's specification lists."""

import numpy as np
import pytest
from strategies import assert_same

from convkit.conventions import run_onnx

onnx = pytest.importorskip("onnx", minversion="1.24")
ml_dtypes = pytest.importorskip("ml_dtypes")

X, W = np.array([[[1.0, 2.0, 1.0, 1.0]]]), np.array([[[2.0, 1.0]]])
WINDOW = {"kernel_shape": [2]}
# The float arrays are the inputs that take the type under test.
NODES = {
    "AveragePool": ([X], WINDOW),
    "Col2Im": ([X.reshape(1, 2, 2), [3], [2]], {}),
    "Conv": ([X, W, np.ones(1)], {}),
    "ConvTranspose": ([X, W, np.ones(1)], {}),
    "GlobalAveragePool": ([X], {}),
    "GlobalMaxPool": ([X], {}),
    "LpPool": ([X], {**WINDOW, "p": 1}),
    "MaxPool": ([X], WINDOW),
    "MaxUnpool": ([X, [[[0, 1, 2, 4]]]], WINDOW),
    "Pad": ([X, [0, 0, 2, 0, 0, -1], np.array(1.0)], {}),
}


def number_types(op_type):
    for name in onnx.defs.get_schema(op_type).type_constraints[0].allowed_type_strs:
        if name != "tensor(string)":
            yield onnx.helper.tensor_dtype_to_np_dtype(
                getattr(onnx.TensorProto, name[7:-1].upper())
            )


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")  # int2 wraps a 2.
@pytest.mark.parametrize("op_type", NODES)
def test_every_listed_type_of_number_is_taken_and_kept(op_type):
    inputs, attributes = NODES[op_type]
    want, *indices = run_onnx(op_type, inputs, attributes)
    for dtype in number_types(op_type):
        typed = [x.astype(dtype) if isinstance(x, np.ndarray) else x for x in inputs]
        got, *others = run_onnx(op_type, typed, attributes)
        assert (got.dtype, got.tobytes()) == (dtype, want.astype(dtype).tobytes())
        assert [other.tolist() for other in others] == [index.tolist() for index in indices]


def test_bfloat16_is_rounded_once_and_yields_to_other_floats():
    x = np.array([[[256, 1, 1, 1]]], ml_dtypes.bfloat16)
    w = np.ones_like(x)
    assert run_onnx("Conv", [x, w])[0].astype(int).item() == 260
    assert_same(run_onnx("Conv", [x, w.astype("f4")])[0], np.float32([[[259]]]))


def test_pad_moves_every_bit_pattern_and_fills_with_none_set():
    for dtype in number_types("Pad"):
        if dtype.itemsize == 1 and dtype != np.bool_:
            data = np.arange(256, dtype="u1")[::-1].view(dtype)
            for mode in ("constant", "reflect"):
                (y,) = run_onnx("Pad", [data, [2, 1]], {"mode": mode})
                assert y.dtype == dtype
                assert_same(y.view("u1"), np.pad(data.view("u1"), (2, 1), mode))


@pytest.mark.parametrize(
    ("name", "held", "refused"),
    [
        ("int4", -8, 8),
        ("uint2", 3, 0.5),
        ("float8_e4m3fn", 0.5, 1000),
        ("float8_e5m2", np.inf, 1e9),
    ],
)
def test_a_small_type_refuses_a_fill_that_it_cannot_hold(name, held, refused):
    data = np.ones(1, getattr(ml_dtypes, name))
    assert run_onnx("Pad", [data, [1, 0], held])[0].astype(float).tolist() == [held, 1]
    with pytest.raises(ValueError, match=f"cannot be stored as {name}"):
        run_onnx("Pad", [data, [1, 0], refused])


@pytest.mark.parametrize(
    ("dtype", "cell"),
    [(object, str), (object, str.encode), ("U", str), ("S", str.encode), ("T", str)],
)
def test_pad_takes_strings(dtype, cell):
    def array(*texts):
        return np.array([[cell(text) for text in texts]], dtype)

    data = array("a", "bc", "d")
    for pads, fill, mode, want in [
        ([1, -1], None, "constant", array("", "a", "bc")),
        ([-2, 1], array("longer"), "constant", array("d", "longer")),
        ([-2, 1], "longer", "constant", array("d", "longer")),
        ([-2, 1], b"longer", "constant", array("d", "longer")),
        ([1, 0], None, "reflect", array("bc", "a", "bc", "d")),
        ([-1, 1], None, "wrap", array("bc", "d", "bc")),
        ([0, 1], None, "edge", array("a", "bc", "d", "d")),
    ]:
        assert_same(run_onnx("Pad", [data, pads, fill, [1]], {"mode": mode})[0], want)
    assert run_onnx("Pad", [data[:, :0], [0, 1, 0, 0]])[0].tolist() in ([[""]], [[b""]])
    with pytest.raises(TypeError, match="must be a string"):
        run_onnx("Pad", [data, [0, 1, 0, 0], 0])


def test_only_constant_mode_reads_the_fill():
    assert run_onnx("Pad", [np.uint8([7]), [1, 0], -1], {"mode": "edge"})[0].tolist() == [7, 7]


@pytest.mark.parametrize(
    ("op_type", "inputs", "message"),
    [
        ("Pad", [np.array(["a", 1], object), [1, 0]], "data has dtype object"),
        ("Col2Im", [np.array([[["a"]]], object), [1], [1]], "input has dtype object.*only Pad"),
        ("Conv", [X, W.astype(ml_dtypes.float8_e5m2)], "W has dtype float8_e5m2.*only Pad"),
    ],
)
def test_other_types_are_refused(op_type, inputs, message):
    with pytest.raises(TypeError, match=message):
        run_onnx(op_type, inputs)


def test_a_bfloat16_constant_may_pad_a_wider_float():
    (y,) = run_onnx("Pad", [np.ones(1, "f4"), [1, 0], ml_dtypes.bfloat16(2.5)])
    assert (y.tolist(), y.dtype) == ([2.5, 1], np.float32)
