"""OpenVINO in float32. It reads the input where it lies, and its result stays in its own memory."""

import sys

from racing.peers import Entry, onnx_model

# Importing the model converter sends a telemetry event. The runtime does without the converter.
sys.modules["openvino.tools.ovc"] = None

import openvino  # noqa: E402

_CORE = openvino.Core()


def entries(row, operands, threads):
    built = onnx_model.build(row, operands)
    if built:
        model, x = built
        options = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": threads,
            # Otherwise the latency hint allows one thread for each physical core.
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,
        }
        request = _CORE.compile_model(
            _CORE.read_model(model), "CPU", options
        ).create_infer_request()
        request.set_input_tensor(openvino.Tensor(x, shared_memory=True))
        yield Entry("infer", lambda: request.infer(share_outputs=True)[0])
