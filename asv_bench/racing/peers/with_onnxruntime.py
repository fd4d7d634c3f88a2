"""ONNX Runtime, with constant weights and every graph optimisation."""

import onnxruntime

from racing.peers import Entry, onnx_model

VERSION = onnxruntime.__version__


def entries(row, operands, threads):
    built = onnx_model.build(row, operands)
    if built:
        model, x = built
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        yield Entry("session", lambda: session.run(None, {"x": x})[0])
