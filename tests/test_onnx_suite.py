"""`run_onnx` against ONNX's official cases, and against ONNX Runtime on random nodes."""

import importlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import seeds, small_integers

from convkit.conventions import run_onnx
from convkit.conventions._onnx_operators import OPERATORS

onnx = pytest.importorskip("onnx", minversion="1.24")
onnxruntime = pytest.importorskip("onnxruntime")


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

    def declare(prefix, arrays):
        types = [onnx.helper.np_dtype_to_tensor_dtype(array.dtype) for array in arrays]
        return [
            onnx.helper.make_tensor_value_info(f"{prefix}{i}", t, None) for i, t in enumerate(types)
        ]

    ins, outs = declare("in", inputs), declare("out", results)
    node = onnx.helper.make_node(
        op_type, [v.name for v in ins], [v.name for v in outs], **attributes
    )
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], op_type, ins, outs),
        opset_imports=[onnx.helper.make_opsetid("", 19)],
        ir_version=9,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    for got, want in zip(results, session.run(None, dict(zip(node.input, inputs))), strict=True):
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
