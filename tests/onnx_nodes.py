"""One ONNX node, run by ONNX Runtime or by the onnx package's reference."""

import numpy as np
import pytest


def _model(op_type, inputs, attributes, outputs):
    """The node as a model, and its inputs by name."""
    helper = pytest.importorskip("onnx").helper
    feeds = {f"x{i}": np.asarray(value, order="C") for i, value in enumerate(inputs)}
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, feeds, results, **attributes)],
        op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        list(map(helper.make_empty_tensor_value_info, results)),
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    return model, feeds


def run_runtime(op_type, inputs, attributes, outputs=1):
    runtime = pytest.importorskip("onnxruntime")
    model, feeds = _model(op_type, inputs, attributes, outputs)
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return runtime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def run_reference(op_type, inputs, attributes, outputs=1):
    model, feeds = _model(op_type, inputs, attributes, outputs)
    return pytest.importorskip("onnx.reference").ReferenceEvaluator(model).run(None, feeds)
