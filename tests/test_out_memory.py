"""When `out` is written in place, and when through a temporary, as docs/rules.md says."""

import numpy as np
import pytest
from api_calls import PREPARED, taking
from library_cases import WINDOW_POOLS
from memory_use import traced
from strategies import assert_same, in_form

import convkit as ck

SHAPE, VOLUME = (8, 4, 128, 128), (2, 4, 40, 40, 40)
WINDOW = {"padding": 1}


def large_call(name, dtype):
    """A call, given `out`, whose result is far larger than its scratch."""
    x, w = np.ones(SHAPE, dtype), np.ones((4, 4, 3, 3), dtype)
    wide = np.ones((1, 256, 3, 3), dtype)
    arguments = {
        "pad": (x, 1),
        "im2col": (x, (1, 2)),
        "vol2col": (np.ones(VOLUME, dtype), (1, 1, 2)),
        "col2im": (np.broadcast_to(x[0, 0, 0, 0], (8, 4, 1, 2, 128, 127)), SHAPE, (1, 2)),
        "col2vol": (np.ones((2, 4, 1, 1, 2, 40, 40, 39), dtype), VOLUME, (1, 1, 2)),
        "correlate": (x, w[0, 0]),
        "convolve": (x, w[0, 0]),
        "correlate_separable": (x, w[0, 0, :2]),
        **dict.fromkeys(WINDOW_POOLS, (x, (1, 2))),
        "quantile_pool": (x, (1, 2), 0.25),
        "conv_grad_input": (x[..., 2:, 2:], w, SHAPE),
        "conv_grad_weight": (wide[..., :1, :1], wide, (3, 3)),
        **dict.fromkeys(PREPARED, (x,)),
    }.get(name, (x, w))
    function = getattr(ck, name)(w) if name in PREPARED else getattr(ck, name)
    return lambda out: function(*arguments, out=out)


@pytest.fixture(autouse=True)
def one_thread():
    with ck.config(threads=1):
        yield


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
@pytest.mark.parametrize("name", taking("out"))
def test_a_contiguous_out_takes_no_temporary(name, dtype):
    call = large_call(name, dtype)
    want = call(None)
    out = np.zeros_like(want)
    _, peak = traced(lambda: call(out))
    assert_same(out, want)
    assert peak < out.nbytes / 4


@pytest.mark.parametrize("form", ["fortran", "reversed", "strided", "unaligned", "overlapping"])
def test_any_other_out_takes_one(form):
    x = np.ones(SHAPE, "f4")
    out = x if form == "overlapping" else in_form(x, form)
    _, peak = traced(lambda: ck.pad(x, (1, -1), axes=-1, out=out))
    assert (out[..., 0] == 0).all() and (out[..., 1:] == 1).all()
    assert out.nbytes <= peak < 1.25 * out.nbytes
