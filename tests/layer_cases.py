"""Whole layers: random calls with `add` and an activation, and the activations' exact values."""

import math

import numpy as np
from strategies import small_integers

import convkit as ck

LAYERS = {"conv": "PreparedConv", "conv_transpose": "PreparedConvTranspose"}
ACTIVATIONS = (None, "relu", "gelu", "silu", (-1, 2), (None, 3))
SPECIAL = (np.nan, np.inf, -np.inf)


def layer_call(name, rng, dtype, layout="channels_first"):
    """x, w, bias and add, and the options. The transpose has cells that no window reaches."""
    options = {"stride": (3, 1), "padding": (0, 1), "groups": 2, "layout": layout}
    if name == "conv_transpose":
        options["output_padding"] = (1, 0)
    shape = (2, 4, 5, 4) if layout == "channels_first" else (2, 5, 4, 4)
    x, w, bias = (small_integers(rng, each, dtype, 2) for each in (shape, (4, 2, 2, 3), (4,)))
    sums = getattr(ck.reference, name)(x, w, bias, **options)
    return (x, w, bias, small_integers(rng, sums.shape, sums.dtype)), options


def assert_smooth_is_accurate(apply, name, dtype):
    """`apply` maps a NumPy array of (1, n) to its activation."""
    tiny, huge = np.finfo(dtype).smallest_normal * 16, np.finfo(dtype).max
    sizes = np.concatenate([np.linspace(0, 45, 2000), [tiny, 1e-9, 90, 700, 800, 1e30, huge]])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    if name == "gelu":
        gates = [math.erfc(-v / math.sqrt(2)) / 2 for v in x.tolist()]
    else:
        gates = [(1 + math.tanh(v / 2)) / 2 for v in x.tolist()]
    got = apply(np.append(x, np.array(SPECIAL, dtype))[None])[0]
    np.testing.assert_array_equal(got[-3:], [np.nan, np.inf, 0])
    bound = 1e-6 if x.itemsize == 4 else 4e-15
    assert (abs(got[:-3] - x * np.array(gates)) <= bound * abs(x.astype("f8"))).all()
