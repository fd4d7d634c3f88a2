"""The CPU's im2col moves the right bits, and touches nothing else."""

import ctypes
import json
from pathlib import Path

import numpy as np
import pytest
from guarded import SIDES, guarded
from hypothesis import given, settings
from hypothesis import strategies as st
from lowering_cases import (
    LAYOUTS,
    MODES,
    OPAQUE_DTYPES,
    ORDERS,
    Machine,
    cases,
    machines,
    random_bits,
    same_bits,
    seeds,
    storages,
    stored,
)

import convkit as ck
from convkit import reference
from convkit._ext.lowering import im2col as lowering

PADDLE = Path(__file__).parent / "data" / "paddle_columns.jsonl"


@settings(max_examples=200)
@given(cases, st.sampled_from(OPAQUE_DTYPES), storages, st.sampled_from(SIDES), machines, seeds)
def test_agrees_with_the_reference(case, dtype, storage, side, machine, seed):
    rng = np.random.default_rng(seed)
    x = stored(random_bits(rng, case.shape, dtype), storage)
    options = {**case.options, "fill_value": random_bits(rng, (), dtype) if "V" in dtype else 77}
    want = reference.im2col(x, case.kernel, **options)
    out = guarded(np.zeros_like(want), side)
    with machine.applied():
        ck.im2col(x, case.kernel, **options, out=out)
    same_bits(out, want)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("order", ORDERS)
def test_usual_layers(order, layout, instruction_set):
    rng = np.random.default_rng(0)
    for dtype, channels, side, kernel, stride, padding in [
        ("f4", 3, 75, 7, 2, 3),
        ("f4", 150, 7, 3, 1, 1),
        ("f4", 2, 140, 3, 1, 1),
        ("f8", 20, 28, 3, 2, 1),
        ("u1", 3, 96, 16, 16, 0),
        ("u1", 4, 70, 3, 2, 1),
        ("f2", 3, 50, 2, 2, 0),
    ]:
        shape = (2, side, side, channels) if "last" in layout else (2, channels, side, side)
        x = guarded(random_bits(rng, shape, dtype))
        options = {"stride": stride, "padding": padding, "layout": layout, "order": order}
        want = reference.im2col(x, kernel, **options)
        for stream in False, True:
            out = guarded(np.zeros_like(want))
            with Machine(instruction_set, threads=2, stream=stream).applied():
                ck.im2col(x, kernel, **options, out=out)
            same_bits(out, want)


def run_paddle(row):
    op = row["op"]
    x = np.arange(1, np.prod(row["input_shape"]) + 1).reshape(row["input_shape"])
    if op == "padding":
        return ck.pad(x, [(p, p) for p in row["paddings"]], axes=(-2, -1))
    options = {"stride": row["strides"], "padding": row["paddings"]}
    options["dilation"] = row.get("dilations", 1)
    options["layout" if "vol" in op else "order"] = row["layout"]
    if op.endswith("2col"):
        return getattr(ck, op)(x, row["kernel"], **options, out=np.empty(row["output_shape"], int))
    return getattr(ck, op)(x, row["output_shape"], row["kernel"], **options)


def test_paddle_recorded_answers():
    rows = [json.loads(line) for line in PADDLE.read_text().splitlines()]
    assert {row["op"] for row in rows} == {"vol2col", "col2vol", "im2col", "col2im", "padding"}
    for row in rows:
        if "error" in row:
            with pytest.raises(ValueError):
                run_paddle(row)
        else:
            got = run_paddle(row)
            assert (list(got.shape), got.ravel().tolist()) == (row["output_shape"], row["output"])


def test_a_kernel_longer_than_the_volume_is_refused():
    """Paddle accepts this, and gives 1, 2, 0."""
    with pytest.raises(ValueError, match="spans 3 cells"):
        ck.vol2col(np.array([1, 2]).reshape(1, 1, 1, 2), (1, 1, 3), stride=2)


@pytest.mark.parametrize("stride, padding, dilation", [(1, 1, 1), (2, 3, 1), ((3, 2), (0, 2), 2)])
def test_agrees_with_torch(stride, padding, dilation):
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).standard_normal((2, 5, 23, 37), np.float32)
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    want = torch.nn.functional.unfold(torch.from_numpy(x), (3, 4), **options)
    same_bits(ck.im2col(x, (3, 4), flatten=True, **options), want.numpy())


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("mode", MODES)
def test_huge_strides_dilations_and_pads(mode, order):
    x, far = guarded(np.arange(1.0, 6)), 2**61 + 1

    def cell(i):
        if 0 <= i < 5 or mode in ("constant", "edge"):
            return x[min(max(i, 0), 4)] if mode == "edge" or 0 <= i < 5 else 0
        return np.pad(x, (0, 40), mode)[i % 40]

    for stride, dilation in [(far, 1), (1, far), (far, far)]:
        options = {"stride": stride, "dilation": dilation, "padding": (far, 0), "order": order}
        got = ck.im2col(x, 2, padding_mode=mode, **options)
        got = got.T if order == "CFO" else got
        want = [[cell(j * stride + t * dilation - far) for t in (0, 1)] for j in range(len(got))]
        assert got.tolist() == want


def test_empty_arrays():
    assert ck.im2col(np.ones((0, 3, 5, 5)), 3).shape == (0, 3, 3, 3, 3, 3)
    assert ck.im2col(np.ones(0), 2, padding=1, fill_value=7).tolist() == [[7], [7]]


def call_nogil_im2col(x, out, axes, *, last=False, order=0, mode=0, fill=None):
    """Call the function that lowering.pxd declares, as a module that cimports it would."""
    capsule, api = lowering.__pyx_capi__["im2col"], ctypes.pythonapi
    pointer, size, int_ = ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    unwrap = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, ctypes.c_char_p)
    address = unwrap(("PyCapsule_GetPointer", api))(capsule, name(capsule))
    types = [pointer, pointer, *[size] * 4, int_, pointer, int_, int_, int_, pointer, int_]
    axes = np.array(axes, np.intp)
    image = (x.itemsize, x.shape[0], x.shape[-1 if last else 1], last)
    window = (axes.ctypes.data, len(axes), order, mode, fill)
    function = ctypes.CFUNCTYPE(int_, *types)(address)
    return function(x.ctypes.data, out.ctypes.data, out.size, *image, *window, 0)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("order", ORDERS)
def test_the_nogil_entry_point(order, layout):
    x, last = guarded(random_bits(np.random.default_rng(0), (2, 6, 7, 8), "u2")), "last" in layout
    height, width = x.shape[1:3] if last else x.shape[2:]
    axes = [(height, 3, 2, 1, 2, -1), (width, 2, 1, 2, 0, 3)]
    options = {"stride": (2, 1), "dilation": (1, 2), "padding": ((2, -1), (0, 3))}
    for mode, fill in [(0, None), (0, b"\1\1"), (1, None), (2, None), (3, None), (4, None)]:
        options.update(padding_mode=MODES[mode], fill_value=257 if fill else 0)
        want = reference.im2col(x, (3, 2), layout=layout, order=order, **options)
        out, codes = guarded(~want), {"order": ORDERS.index(order), "mode": mode}
        assert call_nogil_im2col(x, out, axes, last=last, fill=fill, **codes) == 0
        same_bits(out, want)


@pytest.mark.parametrize(
    "axis, options, status",
    [
        ((4, 3, 1, 1, 0, 0), {}, -3),
        ((4, 5, 1, 1, 0, 0), {}, -2),
        ((4, 1, 0, 1, 0, 0), {}, -2),
        ((4, 2**32 + 1, 1, 2**32, 0, 0), {}, -2),
        ((4, 1, 1, 1, 2**62, 2**62), {}, -2),
        ((4, 2**40, 1, 1, 2**41, 0), {}, -2),
        ((4, 1, 1, 1, -4, 4), {"mode": 1}, -2),
        ((4, 1, 1, 1, 0, 0), {"mode": 5}, -2),
        ((4, 1, 1, 1, 0, 0), {"order": 3}, -2),
    ],
)
def test_the_nogil_entry_point_refuses_before_writing(axis, options, status):
    out = np.zeros(4)
    assert call_nogil_im2col(np.ones((1, 1, 4)), out, [axis], **options) == status
    assert not out.any()


def test_reads_past_cell_two_to_the_31():
    x = np.zeros(2**31 + 2, np.uint8)  # untouched pages cost nothing
    x[-2:] = 5, 6
    assert ck.im2col(x, 2, stride=2**30).tolist() == [[0, 0, 5], [0, 0, 6]]


@pytest.mark.slow
def test_writes_past_cell_two_to_the_31():
    x = np.random.default_rng(0).integers(0, 256, 2**25 + 100, np.uint8)
    cols = ck.im2col(x, 65)
    assert cols.size > 2**31
    for tap in (0, 33, 64):
        assert np.array_equal(cols[tap], x[tap : tap + cols.shape[1]])
    assert np.array_equal(ck.col2im(cols, x.shape, 65, dtype="u1")[64:-64], x[64:-64] * 65)
