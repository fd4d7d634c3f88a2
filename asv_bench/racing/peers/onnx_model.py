"""A row as an ONNX model, for ONNX Runtime and OpenCV's dnn module."""

import numpy as np
from onnx import helper, numpy_helper


def _node(row, operands):
    """The operator, its constant inputs and its attributes; None where ONNX has none."""
    n = row.ndim
    window = {"strides": [row.stride] * n, "pads": [row.padding] * (2 * n)}
    if row.dilation > 1:
        window["dilations"] = [row.dilation] * n
    if row.op == "pad" and row.mode != "symmetric":
        widths = [row.padding * (axis in row.spatial_axes) for axis in range(n + 2)]
        return "Pad", [np.array(widths * 2)], {"mode": row.mode}
    if row.op == "col2im" and row.order == "CFO" and n > 1:
        return "Col2Im", [np.array(row.spatial), np.array(row.kernel)], window
    window["kernel_shape"] = row.kernel
    convolution = dict(window, group=row.groups)
    return {
        "max_pool": ("MaxPool", [], window),
        "avg_pool": ("AveragePool", [], window),
        "conv": ("Conv", operands[1:], convolution),
        "conv_grad_input": (
            "ConvTranspose",
            operands[1:],
            dict(convolution, output_padding=row.unreached if row.kernel else ()),
        ),
    }.get(row.op)


def build(row, operands):
    """The serialised model and its input "x"; None where the row cannot be expressed."""
    found = _node(row, operands) if row.dtype == "float32" else None
    if found is None:
        return None
    op, constants, attributes = found
    x, n = operands[0], row.ndim
    if op == "Col2Im":
        x = x.reshape(len(x), -1, np.prod(row.output))
    # ONNX is channels-first. Runtimes fold these transposes into their own reordering.
    steps = [(op, [f"c{i}" for i in range(len(constants))], attributes)]
    if row.channels_last and op != "Pad":
        if op != "Col2Im":
            steps.insert(0, ("Transpose", [], {"perm": [0, n + 1, *range(1, n + 1)]}))
        steps.append(("Transpose", [], {"perm": [0, *range(2, n + 2), 1]}))
    names = ["x", *(f"t{i}" for i in range(len(steps) - 1)), "y"]
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = helper.make_graph(
        [
            helper.make_node(step, [source, *extra], [target], **options)
            for (step, extra, options), source, target in zip(steps, names, names[1:])
        ],
        row.name,
        [helper.make_tensor_value_info("x", kind, x.shape)],
        [helper.make_tensor_value_info("y", kind, [None] * (n + 2))],
        [numpy_helper.from_array(value, f"c{i}") for i, value in enumerate(constants)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    return model.SerializeToString(), x
