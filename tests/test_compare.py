"""`conventions.compare`, against the frameworks themselves or their recorded answers."""

import functools
import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import convkit as ck

NAMES = ("same", "same_lower", "valid")
AMOUNTS = ((1, 1), (2, 2), (0, 2), (-1, 1))


def requests(framework, paddings, ceil_mode=False):
    """Yield small 1-D requests that convkit accepts, with the framework's outcome."""
    for n, k, s, d, padding in itertools.product((4, 7), (1, 2, 3), (1, 2, 4), (1, 2), paddings):
        options = {"stride": s, "dilation": d, "padding": padding, "ceil_mode": ceil_mode}
        try:
            table = ck.conventions.compare((n,), k, **options)
        except ValueError:
            continue
        yield n, k, s, d, padding, table[framework]


def probe(n, k):
    """An input that counts from 1, and filters that each read one tap."""
    return np.arange(1, n + 1, dtype="f4")[None, None], np.eye(k, dtype="f4")[:, None]


def assert_reads(y, n, k, s, d, outcome):
    """The probe's result shows which cell each tap read."""
    cells = np.arange(k)[:, None] * d + np.arange(*outcome.output_shape) * s - outcome.pads[0][0]
    assert np.array_equal(y[0], np.where((cells >= 0) & (cells < n), cells + 1, 0))


def vectors(name):
    path = Path(__file__).parent / "data" / name
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_torch_convolution():
    torch = pytest.importorskip("torch")
    for n, k, s, d, padding, outcome in requests("torch", ("same", "valid", 1, 2, -1)):
        x, w = map(torch.from_numpy, probe(n, k))
        run = functools.partial(torch.nn.functional.conv1d, x, w, None, s, padding, d)
        if outcome.pads is None:
            with pytest.raises(RuntimeError):
                run()
        else:
            assert_reads(run().numpy(), n, k, s, d, outcome)


def test_torch_ceil_mode():
    torch = pytest.importorskip("torch")
    for n, k, s, d, padding, outcome in requests("torch", (0, 1, 2), ceil_mode=True):
        x = torch.zeros(1, 1, n, 1)
        run = functools.partial(
            torch.nn.functional.max_pool2d, x, (k, 1), (s, 1), (padding, 0), (d, 1), ceil_mode=True
        )
        if outcome.pads is None:
            with pytest.raises(RuntimeError):
                run()
        else:
            assert run().shape[2:3] == outcome.output_shape


def test_jax():
    lax = pytest.importorskip("jax").lax
    for n, k, s, d, padding, outcome in requests("jax", NAMES + AMOUNTS):
        pads = [padding]
        if padding in NAMES:
            pads = lax.padtype_to_pads((n,), (d * (k - 1) + 1,), (s,), padding.upper())
        assert tuple(map(tuple, pads)) == outcome.pads
        shape = lax.reduce_window_shape_tuple((n,), (k,), (s,), pads, (1,), (d,))
        assert shape == outcome.output_shape


def onnx_model(onnx, op, n, k, s, d, padding, **attributes):
    helper = onnx.helper
    if padding in NAMES:
        attributes["auto_pad"] = "SAME_UPPER" if padding == "same" else padding.upper()
    else:
        attributes["pads"] = padding
    shapes = {"x": (1, 1, n), "w": (k, 1, k)} if op == "Conv" else {"x": (1, 1, n)}
    node = helper.make_node(
        op, shapes, ["y"], kernel_shape=[k], strides=[s], dilations=[d], **attributes
    )
    *inputs, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in {**shapes, "y": None}.items()
    )
    graph = helper.make_graph([node], op, inputs, [y])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)


@pytest.mark.parametrize(("op", "attributes"), [("Conv", {}), ("MaxPool", {"ceil_mode": 1})])
def test_onnx_shape_inference(op, attributes):
    onnx = pytest.importorskip("onnx")
    for *request, outcome in requests("onnx", NAMES + AMOUNTS, bool(attributes)):
        if outcome.pads is None:
            assert min(request[-1]) < 0
            continue
        model = onnx.shape_inference.infer_shapes(onnx_model(onnx, op, *request, **attributes))
        length = model.graph.output[0].type.tensor_type.shape.dim[2].dim_value
        assert (length,) == outcome.output_shape, request


def test_onnx_runtime():
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    for n, k, s, d, padding, outcome in requests("onnx", NAMES + AMOUNTS[:3]):
        # ONNX Runtime refuses auto_pad with dilation, and crops where the stride exceeds the span.
        if padding in NAMES[:2] and (d > 1 or s > k):
            continue
        model = onnx_model(onnx, "Conv", n, k, s, d, padding).SerializeToString()
        (y,) = runtime.InferenceSession(model, options).run(None, dict(zip("xw", probe(n, k))))
        assert_reads(y, n, k, s, d, outcome)


def test_cntk_vectors():
    checked = 0
    for case in vectors("cntk_shapes.jsonl"):
        if case["op"] != "geometry" or "error" in case or case["groups"] > 1:
            continue
        # The last axis counts maps as well as windows.
        for axis, n in enumerate(case["input_shape"][:-1]):
            keys = "kernel_shape stride dilation auto_pad lower_pad upper_pad map_count"
            k, s, d, auto, low, high, maps = (
                case[key][axis % len(case[key])] for key in keys.split()
            )
            padding = "same" if auto else (low, high)
            outcome = ck.conventions.compare(
                (n,), k, stride=s, dilation=d, padding=padding, ceil_mode=case["ceil"]
            )["cntk"]
            maps = maps if len(case["map_count"]) > 1 else 1
            assert outcome.output_shape[0] * maps == case["output_shape"][axis]
            assert case["low"][axis] in (None, outcome.pads[0][0])
            assert case["high"][axis] in (None, outcome.pads[0][1])
            checked += 1
    assert checked > 100


def migraphx_cases(op):
    cases = [c for c in vectors("migraphx_pads.jsonl") if c["op"] == op and "error" not in c]
    assert cases
    return cases


def test_migraphx_automatic_pads():
    for case in migraphx_cases("calculate_padding"):
        outcome = ck.conventions.compare(
            (case["input_dim"],),
            case["weight_dim"],
            stride=case["stride"],
            dilation=case["dilation"],
            padding="same_upper" if case["is_same_upper"] else "same_lower",
        )["migraphx"]
        assert list(outcome.pads[0]) == case["pads"][case["idx"] :: len(case["pads"]) // 2]


def test_migraphx_output_lengths():
    for case in migraphx_cases("compute_padded_shape"):
        outcome = ck.conventions.compare(
            case["input_lens"][2:],
            case["weight_lens"][2:],
            stride=case["strides"],
            dilation=case["dilations"],
            padding=np.reshape(case["padding"], (2, -1)).T,
        )["migraphx"]
        assert list(outcome.output_shape) == case["output_lens"][2:]


@pytest.mark.parametrize(
    ("shape", "options", "want"),
    [
        # Each answer is TensorFlow 2.22's, for a kernel of 3. A string is part of a refusal.
        ((8,), {}, (6,)),
        ((8,), {"padding": 1}, "only conv2d"),
        ((8,), {"padding": "causal"}, "only conv2d"),
        ((8,), {"padding": "same", "stride": 2, "dilation": 2}, (4,)),
        ((8, 8), {"padding": ((1, 2), (4, 4))}, (9, 14)),
        ((8, 8), {"padding": ((1, 2), (1, 2)), "stride": 2, "dilation": 2}, (4, 4)),
        ((8, 8), {"padding": (-1, 0)}, "negative"),
        ((8, 8, 8), {"padding": "same"}, (8, 8, 8)),
        ((8, 8, 8), {"dilation": 2}, (4, 4, 4)),
        ((8, 8, 8), {"padding": (0, 0, 1)}, "only conv2d"),
        ((8, 8, 8, 8), {"padding": "same"}, "at most 3"),
        ((8,), {"ceil_mode": True, "stride": 2}, (3,)),
        ((8,), {"ceil_mode": True, "padding": (1, 2)}, (9,)),
        ((8,), {"ceil_mode": True, "padding": (0, 3)}, "smaller than its kernel"),
        ((8, 8), {"ceil_mode": True, "padding": ((3, 0), 0)}, "smaller than its kernel"),
        ((8, 8, 8), {"ceil_mode": True, "padding": 1}, "max_pool3d"),
        ((8,), {"ceil_mode": True, "dilation": 2}, (4,)),
        ((8,), {"ceil_mode": True, "dilation": 2, "stride": 2}, "dilated max pool"),
        ((8,), {"ceil_mode": True, "dilation": 2, "padding": 1}, "dilated max pool"),
        ((8,), {"ceil_mode": True, "dilation": 2, "padding": "same"}, "dilated max pool"),
    ],
)
def test_tensorflow(shape, options, want):
    outcome = ck.conventions.compare(shape, 3, **options)["tensorflow"]
    if isinstance(want, str):
        assert outcome[:2] == (None, None)
        assert want in outcome.note
    else:
        assert outcome.output_shape == want
        assert ("Keras refuse" in outcome.note) == ({"stride", "dilation"} <= set(options))


def test_only_some_frameworks_round_up_to_a_window_longer_than_the_input():
    table = ck.conventions.compare((2,), 3, stride=2, ceil_mode=True)
    lengths = {name: outcome.output_shape for name, outcome in table.items() if outcome.pads}
    assert lengths == {"convkit": (1,), "torch": (1,), "onnx": (1,), "jax": (0,)}


def test_migraphx_keeps_a_last_window_that_misses_the_input():
    table = ck.conventions.compare((4,), 1, stride=2, ceil_mode=True)
    assert (table["migraphx"].output_shape, table["convkit"].output_shape) == ((3,), (2,))


def test_the_onnx_row_says_where_shape_inference_leaves_the_specification():
    one, two = (ck.conventions.compare(3, 1, padding=(0, n), ceil_mode=1)["onnx"] for n in (1, 2))
    assert one == (((0, 1),), (3,), "explicit pads")
    assert two.output_shape == (4,)
    assert two.note.endswith("the specification and run_onnx give (3,)")


def test_the_table_names_every_framework_and_its_refusals():
    table = ck.conventions.compare((8, 9), 3, padding=((0, 1), (-1, 0)))
    assert [line.split()[0] for line in str(table).splitlines()[1:]] == list(table)
    assert [name for name, outcome in table.items() if outcome.pads] == ["convkit", "jax"]
    assert table["jax"].output_shape == (7, 6)
