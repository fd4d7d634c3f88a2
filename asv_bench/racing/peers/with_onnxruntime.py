"""ONNX Runtime, with constant weights and every graph optimisation."""

import os

from racing.peers import Entry, onnx_model

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

VERSION = onnxruntime.__version__


def session(model, x, threads):
    """The call of a serialised model on `x`, ready to run."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.log_severity_level = 3
    loaded = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda: loaded.run(None, {"x": x})[0]


def entries(row, operands, threads):
    built = onnx_model.build(row, operands)
    if built:
        yield Entry("session", session(*built, threads))
