"""A row or a network as an ONNX model, for ONNX Runtime, OpenVINO and OpenCV's dnn module."""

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


def _serialise(chains, x, rank):
    """A model of the input "x", whose result has `rank` axes and is that of the last chain.

    A chain is its name, its source's name and its steps, each of which reads the one before. A step
    is an operator, its further inputs (arrays, or the names of chains) and its attributes.
    """
    nodes, constants = [], []

    def named(value):
        if isinstance(value, str):
            return value
        constants.append(numpy_helper.from_array(value, f"c{len(constants)}"))
        return constants[-1].name

    for name, source, steps in chains:
        names = [source, *(f"{name}:{i}" for i in range(len(steps) - 1)), name]
        for (op, further, attributes), before, after in zip(steps, names, names[1:]):
            nodes.append(
                helper.make_node(op, [before, *map(named, further)], [after], **attributes)
            )
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    inputs = [helper.make_tensor_value_info("x", kind, x.shape)]
    outputs = [helper.make_tensor_value_info(chains[-1][0], kind, [None] * rank)]
    graph = helper.make_graph(nodes, "model", inputs, outputs, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    return model.SerializeToString()


def build(row, operands):
    """The serialised model and its input "x"; None where the row cannot be expressed."""
    found = _node(row, operands) if row.dtype == "float32" else None
    if found is None:
        return None
    steps, op, x, n = [found], found[0], operands[0], row.ndim
    if op == "Col2Im":
        x = x.reshape(len(x), -1, np.prod(row.output))
    # ONNX is channels-first. Runtimes fold these transposes into their own reordering.
    if row.channels_last and op != "Pad":
        if op != "Col2Im":
            steps.insert(0, ("Transpose", [], {"perm": [0, n + 1, *range(1, n + 1)]}))
        steps.append(("Transpose", [], {"perm": [0, *range(2, n + 2), 1]}))
    return _serialise([("y", "x", steps)], x, n + 2), x


def _layer_steps(layer):
    """The operators that an exporter writes for a layer of a network."""
    row, parameters = layer.row, layer.parameters()
    if row.op == "adaptive_avg_pool":
        yield "GlobalAveragePool", [], {}
    elif set(row.spatial) == {1}:
        w, bias = parameters
        yield "Flatten", [], {}
        yield "Gemm", [w.reshape(len(w), -1), bias], {"transB": 1}
    else:
        yield _node(row, [None, *parameters])
    for name in layer.reads[1:]:
        yield "Add", [name], {}
    if isinstance(layer.activation, tuple):
        yield "Clip", [np.array(bound, np.float32) for bound in layer.activation], {}
    elif layer.activation:
        yield {"relu": "Relu", "gelu": "Gelu"}[layer.activation], [], {}


def of_network(network):
    """The serialised model and its input "x"."""
    chains = [(each.row.name, each.reads[0], list(_layer_steps(each))) for each in network.layers]
    x = network.input()
    return _serialise(chains, x, 2 if "classifier" in network.shapes else x.ndim), x
