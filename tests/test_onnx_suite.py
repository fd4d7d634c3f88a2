"""`run_onnx` against ONNX's official cases, and against its two implementations on random nodes."""

import importlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_nodes import run_reference, run_runtime
from strategies import assert_same, seeds, small_integers

from convkit.conventions import run_onnx
from convkit.conventions._onnx_operators import OPERATORS

onnx = pytest.importorskip("onnx", minversion="1.24")


def test_official_cases():
    # Importing an operator's module generates its cases; collect_testcases would generate all.
    package = importlib.import_module("onnx.backend.test.case.node")
    for op_type in OPERATORS:
        importlib.import_module(f"{package.__name__}.{op_type.lower()}")
    graphs = [(case, case.model.graph.node) for case in package._NodeTestCases]
    cases = [(case, n[0]) for case, n in graphs if len(n) == 1 and n[0].op_type in OPERATORS]
    assert len(cases) >= 95
    for case, node in cases:
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        for arrays, wanted in case.data_sets:
            present = iter(arrays)
            inputs = [next(present) if name else None for name in node.input]
            results = run_onnx(node.op_type, inputs, attributes)
            assert len(results) >= len(wanted)
            for got, want in zip(results, wanted):
                np.testing.assert_allclose(
                    got, want, case.rtol, case.atol, err_msg=case.name, strict=True
                )


def assert_matches_runtime(op_type, inputs, attributes):
    results = run_onnx(op_type, inputs, attributes)
    for got, want in zip(results, run_runtime(op_type, inputs, attributes, len(results))):
        np.testing.assert_allclose(got, want, 1e-5, 1e-6, strict=True)
    return results


@st.composite
def nodes(draw):
    """An input's spatial shape and a window's attributes, within what ONNX Runtime accepts."""
    rank = draw(st.integers(1, 3))
    auto_pad = draw(st.sampled_from(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    same = auto_pad.startswith("SAME")
    kernel = [draw(st.integers(1, 4)) for _ in range(rank)]
    attributes = {
        "auto_pad": auto_pad,
        "kernel_shape": kernel,
        "strides": [draw(st.integers(1, k if same else 3)) for k in kernel],
        "dilations": [draw(st.integers(1, 1 if same else 2)) for _ in kernel],
    }
    if auto_pad == "NOTSET":
        attributes["pads"] = [draw(st.integers(0, k - 1)) for k in kernel * 2]
    return [2 * k + draw(st.integers(0, 4)) for k in kernel], attributes


@settings(max_examples=30)
@given(node=nodes(), group=st.integers(1, 2), seed=seeds)
def test_convolutions_match_the_runtime(node, group, seed):
    (spatial, attributes), rng = node, np.random.default_rng(seed)
    attributes = {**attributes, "group": group}
    x = small_integers(rng, (2, 2 * group, *spatial), "f4")
    w = small_integers(rng, (2 * group, 2, *attributes["kernel_shape"]), "f4")
    bias = small_integers(rng, (2 * group,), "f4")
    assert_matches_runtime("Conv", [x, w, bias], attributes)
    quantised = [rng.integers(0, 256, shape, np.uint8) for shape in (x.shape, w.shape, (), ())]
    assert_matches_runtime("ConvInteger", quantised, attributes)
    if attributes["auto_pad"] == "NOTSET":
        attributes["output_padding"] = [int(rng.integers(s)) for s in attributes["strides"]]
    (y,) = assert_matches_runtime("ConvTranspose", [x, w, bias], attributes)
    if attributes.pop("pads", None):
        attributes["output_shape"] = list(y.shape[2:])
        assert_matches_runtime("ConvTranspose", [x, w, bias], attributes)


@settings(max_examples=30)
@given(node=nodes(), upper=st.booleans(), seed=seeds)
def test_any_output_shape_that_the_runtime_takes_matches_it(node, upper, seed):
    (spatial, window), rng = node, np.random.default_rng(seed)
    kernel, strides = window["kernel_shape"], window["strides"]
    operands = [small_integers(rng, s, "f4") for s in [(1, 2, *spatial), (2, 3, *kernel), (3,)]]
    attributes = {"strides": strides, "dilations": window["dilations"]}
    natural = run_onnx("ConvTranspose", operands, attributes)[0].shape[2:]
    attributes["output_shape"] = [n + int(rng.integers(-1, s)) for n, s in zip(natural, strides)]
    attributes["auto_pad"] = "SAME_UPPER" if upper else "NOTSET"
    assert_matches_runtime("ConvTranspose", operands, attributes)


@settings(max_examples=40)
@given(node=nodes(), types=st.sampled_from(["BB", "Bb", "bb"]), each=st.booleans(), seed=seeds)
def test_qlinear_conv_matches_the_runtime(node, types, each, seed):
    (spatial, attributes), rng = node, np.random.default_rng(seed)
    group = int(rng.integers(1, 3))
    filters = (2 * group,) if each else ()
    x, x_zero, y_zero = (
        rng.integers(0, 256, shape).astype(types[0]) for shape in [(2, 2 * group, *spatial), (), ()]
    )
    # Some of the runtime's kernels clip pairs of products to 16 bits, so weights keep to 6.
    w = rng.integers(0, 64, (2 * group, 2, *attributes["kernel_shape"])).astype(types[1])
    w_zero = np.full(filters, rng.integers(64), types[1])  # The runtime takes only equal ones.
    x_scale, w_scale, y_scale = (np.float32(rng.uniform(0.02, 0.1, s)) for s in [(), filters, ()])
    bias = rng.integers(-2000, 2000, 2 * group, np.int32)
    inputs = [x, x_scale, x_zero, w, w_scale, w_zero, y_scale * np.float32(8), y_zero, bias]
    assert_matches_runtime("QLinearConv", inputs, {**attributes, "group": group})


@pytest.mark.parametrize("types", ["BBB", "BbB", "bBb", "bbB", "Bbb"])
def test_qlinear_conv_matches_the_reference(types):
    rng = np.random.default_rng(0)
    x, x_zero = (rng.integers(0, 256, shape).astype(types[0]) for shape in [(2, 4, 5, 6), ()])
    w, w_zero = (rng.integers(0, 256, shape).astype(types[1]) for shape in [(6, 2, 2, 3), 6])
    # The reference adds the zero point before it rounds, which only an even one survives.
    y_zero, w_scale = np.array(20, types[2]), np.float32(2.0 ** -np.arange(6, 12))
    bias = rng.integers(-9999, 9999, 6, np.int32)
    inputs = [x, np.float32(2), x_zero, w, w_scale, w_zero, np.float32(4), y_zero, bias]
    attributes = {"group": 2, "pads": [1, 0, 2, 3], "strides": [2, 1], "dilations": [1, 2]}
    (want,) = run_reference("QLinearConv", inputs, attributes)
    assert_same(run_onnx("QLinearConv", inputs, attributes)[0], want)


@pytest.mark.parametrize("op_type", ["AveragePool", "LpPool"])
@pytest.mark.parametrize(("kernel", "stride", "high"), [(1, 1, 1), (2, 1, 2), (2, 2, 2), (1, 3, 1)])
def test_a_window_in_the_right_pad_is_dropped_as_in_the_reference(op_type, kernel, stride, high):
    x = small_integers(np.random.default_rng(0), (2, 2, 4, 6), "f4")
    window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [0, 0, 0, high]}
    node = op_type, [x], {**window, "ceil_mode": 1}
    np.testing.assert_allclose(run_onnx(*node)[0], run_reference(*node)[0], 1e-6, strict=True)


@settings(max_examples=30)
@given(node=nodes(), ceil=st.integers(0, 1), option=st.integers(0, 1), seed=seeds)
def test_pools_match_the_runtime(node, ceil, option, seed):
    spatial, attributes = node
    attributes = {**attributes, "ceil_mode": ceil if "pads" in attributes else 0}
    x = small_integers(np.random.default_rng(seed), (2, 2, *spatial), "f4")
    y, indices = assert_matches_runtime("MaxPool", [x], {**attributes, "storage_order": option})
    assert_matches_runtime("LpPool", [x], {**attributes, "p": 2 + option})
    # The runtime leaves the overhang out of the count, which the official cases put in.
    counted = 0 if attributes["ceil_mode"] else option
    assert_matches_runtime("AveragePool", [x], {**attributes, "count_include_pad": counted})
    assert_matches_runtime("GlobalMaxPool", [x], {})
    assert_matches_runtime("GlobalAveragePool", [x], {})
    ones = {"kernel_shape": [1] * len(spatial), "strides": [1] * len(spatial)}
    assert_matches_runtime("MaxUnpool", [y, indices, np.array(x.shape)], ones)


@settings(max_examples=20)
@given(node=nodes(), mode=st.sampled_from(["constant", "edge", "reflect", "wrap"]), seed=seeds)
def test_col2im_and_pad_match_the_runtime(node, mode, seed):
    (spatial, attributes), rng = node, np.random.default_rng(seed)
    rank, kernel = len(spatial), attributes["kernel_shape"]
    x = small_integers(rng, (2, 1, *spatial), "f4")
    pads = attributes.get("pads", [0, 0] * rank)
    inputs = [x, np.array(pads), np.array(7, "f4"), np.arange(-rank, 0)]
    assert_matches_runtime("Pad", inputs, {"mode": mode})
    window = {"pads": pads, "strides": attributes["strides"]}
    if rank == 2:  # at other ranks, the runtime misreads dilated columns of several channels
        window["dilations"] = attributes["dilations"]
    blocks = run_onnx("AveragePool", [x], {"kernel_shape": kernel, **window})[0][0].size
    cols = small_integers(rng, (2, 2 * np.prod(kernel), blocks), "f4")
    assert_matches_runtime("Col2Im", [cols, np.array(spatial), np.array(kernel)], window)
