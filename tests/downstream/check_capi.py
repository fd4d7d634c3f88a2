"""Checks of the Cython interface. They need this folder's package: see .ci/steps/downstream."""

import numpy as np
import patches
import probe
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import ORDERS, assert_same, seeds, window_cases

import convkit as ck

AXIS = {"size": 4, "kernel": 2, "stride": 1, "dilation": 1, "low": 0, "high": 0}


def test_the_example():
    image = np.arange(35, dtype=np.float32).reshape(5, 7)
    want = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1, "reflect"), (3, 3))
    assert_same(patches.cut(image, 3, 2), want[::2, ::2])
    assert patches.plane_count(ck.TensorShape(7, 5, 3, 2)) == 6
    with pytest.raises(ValueError, match="No patch fits"):
        patches.cut(image, 3, 0)


def test_the_core_of_tensor_shape():
    assert probe.reshaped(3, 5) == ck.TensorShape(4, 15)
    assert probe.reshaped(2**32, 2**31) is None


@given(window_cases(modes=True), st.sampled_from(ORDERS), seeds)
def test_im2col_agrees_with_the_reference(case, order, seed):
    x = np.random.default_rng(seed).integers(-999, 999, case.shape, np.int16)
    want = ck.reference.im2col(x, case.kernel, order=order, fill_value=7, **case.window)
    window = dict(case.window)
    last, mode = window.pop("layout") == "channels_last", window.pop("padding_mode")
    g = ck.Geometry(case.spatial, case.kernel, **window)
    columns = zip(case.spatial, case.kernel, g.stride, g.dilation, *zip(*g.pads))
    axes, out = [dict(zip(AXIS, column)) for column in columns], np.zeros(want.size, np.int16)
    image = np.prod(case.batch, dtype=int), case.channels, last

    status = probe.im2col(x.ravel(), out, *image, axes, probe.ORDERS[order], probe.MODES[mode], 7)

    assert status == probe.OK
    assert_same(out, want.ravel())


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"axes": [AXIS | {"kernel": 1}]}, probe.WRONG_SIZE),
        ({"axes": [AXIS | {"kernel": 5}]}, probe.BAD_ARGUMENT),
        ({"axes": [AXIS | {"stride": 0}]}, probe.BAD_ARGUMENT),
        ({"axes": [AXIS | {"high": 2**63 - 1}]}, probe.BAD_ARGUMENT),
        ({"axes": []}, probe.BAD_ARGUMENT),
        ({"axes": [AXIS] * 9}, probe.BAD_ARGUMENT),
        ({"batch": 2**62}, probe.BAD_ARGUMENT),
        ({"channels": -1}, probe.BAD_ARGUMENT),
        ({"order": 3}, probe.BAD_ARGUMENT),
        ({"mode": -1}, probe.BAD_ARGUMENT),
    ],
)
def test_bad_arguments_write_nothing(changes, status):
    out = np.zeros(6, np.int16)
    valid = {"batch": 1, "channels": 1, "axes": [AXIS], "order": 0, "mode": 0, "fill": 0}
    assert probe.im2col(np.ones(4, np.int16), out, channels_last=False, **valid | changes) == status
    assert not out.any()
