"""The recorded answers of CNTK, MIGraphX and the Arm Compute Library."""

import json
from pathlib import Path

import numpy as np
import pytest

import convkit as ck

PER_AXIS = ("map_count", "stride", "sharing", "auto_pad", "lower_pad", "upper_pad", "dilation")
REFUSALS = {"rank-mismatch": "rank", "kernel-too-large": "does not fit"}


def check_each(check, name, op, count):
    """Call `check` on the `count` cases of one operation in a data file."""
    lines = (Path(__file__).parent / "data" / f"{name}.jsonl").read_text().splitlines()
    cases = [case for case in map(json.loads, lines) if case.get("op") == op]
    assert len(cases) == count
    for case in cases:
        try:
            check(case)
        except BaseException as error:
            error.add_note(f"In the case {case}")
            raise


def cntk_call(function, case, shape="input_shape"):
    """The cases list axes fastest first, and convkit lists them slowest first."""
    options = {name: case[name][::-1] for name in PER_AXIS}
    options |= {"ceil_out_dim": case["ceil"], "groups": case["groups"]}
    return function(case[shape][::-1], case["kernel_shape"][::-1], **options)


def check_geometry(case):
    if "error" in case:
        for function in (ck.ConvolveGeometry, ck.ConvolveGeometry.compute_output_shape):
            with pytest.raises(ValueError, match=REFUSALS[case["error"]]):
                cntk_call(function, case)
        return
    g = cntk_call(ck.ConvolveGeometry, case)
    assert g.output_shape == tuple(case["output_shape"][::-1])
    assert cntk_call(ck.ConvolveGeometry.compute_output_shape, case) == g.output_shape
    whole = {
        "kernel_count": g.kernel_count,
        "string": g.to_cntk_string(),
        "is_asymmetric": g.is_asymmetric_padding(),
        "is_asymmetric_try_symmetric": g.is_asymmetric_padding(use_mkl=True),
        "pads_channel_axis": g.is_padding_over_channel_axis(),
    }
    per_axis = {
        "low": g.get_lower_pad,
        "high": g.get_upper_pad,
        "high_try_symmetric": lambda axis: g.get_upper_pad(axis, try_symmetric=True),
        "extra_cells": g.get_extra_cells_count,
    }
    # None marks a value that CNTK gets wrong. test_convolve_geometry.py covers those.
    for name, got in whole.items():
        assert case[name] in (got, None), name
    for name, query in per_axis.items():
        for axis, want in enumerate(case[name][::-1]):
            assert want in (query(axis), None), name


def test_cntk_geometries():
    check_each(check_geometry, "cntk_shapes", "geometry", 393)


def test_cntk_input_shapes():
    def check(case):
        call = ck.ConvolveGeometry.compute_input_shape, case, "output_shape"
        if "error" in case:
            with pytest.raises(ValueError, match=REFUSALS[case["error"]]):
                cntk_call(*call)
        else:
            assert cntk_call(*call) == tuple(case["input_shape"][::-1])

    check_each(check, "cntk_shapes", "input_shape", 108)


def test_cntk_maps():
    def check(case):
        g = cntk_call(ck.ConvolveGeometry, case)
        assert g.output_shape == tuple(case["output_shape"][::-1])
        assert g.kernel_count == case["kernel_count"]
        for name, got in g.maps._asdict().items():
            assert (got.dtype, got.tolist()) == (np.int32, case[name]), name

    check_each(check, "cntk_maps", None, 200)


def test_migraphx_calculate_padding():
    def check(case):
        names = "input_dim", "stride", "dilation", "weight_dim", "is_same_upper"
        want = case["pads"][case["idx"] :: len(case["pads"]) // 2]
        assert ck.geometry.calculate_padding(*(case[name] for name in names)) == tuple(want)

    check_each(check, "migraphx_pads", "calculate_padding", 90)


@pytest.mark.parametrize(
    ("op", "names", "result", "count"),
    [
        ("calc_dyn_auto_pad", ("strides", "dilations", "use_upper"), "pads", 80),
        ("compute_padded_shape", ("padding", "strides", "dilations"), "output_lens", 80),
    ],
)
def test_migraphx_shapes(op, names, result, count):
    def check(case):
        arguments = (case[name] for name in ("input_lens", "weight_lens", *names))
        assert getattr(ck.geometry, op)(*arguments) == tuple(case[result])

    check_each(check, "migraphx_pads", op, count)


def assert_state(shape, state):
    assert shape.num_dimensions == state["num_dimensions"]
    assert [shape[i] for i in range(6)] == state["values"]


def check_sequence(case):
    shape = ck.TensorShape(*case["dims"])
    assert_state(shape, case)
    for step in case["steps"]:
        method = getattr(shape, step["op"])
        arguments = {k: step[k] for k in step.keys() - {"op", "error", "num_dimensions", "values"}}
        if "error" in step:
            before = shape.copy()
            with pytest.raises(ValueError, match="out of range"):
                method(**arguments)
            assert shape == before
            return
        result = method(**arguments)
        assert (result is shape) == (step["op"] != "collapsed_from")
        shape = result
        assert_state(shape, step)
    assert shape.total_size() == case["total_size"]
    assert [shape.total_size_upper(i) for i in range(6)] == case["total_size_upper"]
    assert [shape.total_size_lower(i) for i in range(7)] == case["total_size_lower"]


def test_arm_sequences():
    check_each(check_sequence, "arm_tensor_shape", "sequence", 209)


def test_arm_broadcasts():
    def check(case):
        shapes = [ck.TensorShape(*dims) for dims in case["shapes"]]
        if case["compatible"]:
            assert_state(ck.TensorShape.broadcast_shape(*shapes), case)
        else:
            with pytest.raises(ValueError, match="do not broadcast"):
                ck.TensorShape.broadcast_shape(*shapes)

    check_each(check, "arm_tensor_shape", "broadcast_shape", 66)


def test_arm_equality():
    def check(case):
        a, b = ck.TensorShape(*case["a"]), ck.TensorShape(*case["b"])
        assert (a == b, a != b) == (case["equal"], not case["equal"])

    check_each(check, "arm_tensor_shape", "equal", 26)
