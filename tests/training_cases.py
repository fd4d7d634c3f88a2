"""Calls that the compiled kernels must differentiate."""

import numpy as np
import pytest
from library_cases import FUNCTIONS, as_tuple, random_call
from strategies import MODES

import convkit as ck
from convkit._backends.operations import OPERATIONS

DIFFERENTIABLE = [name for name in FUNCTIONS if OPERATIONS[name].adjoints]


def trainable_call(name, rng, dtype):
    """A random call, with small whole numbers, and the positions of its arrays that have adjoints.

    Sums of these are exact, and maxima have ties.
    """
    while True:
        call = random_call(name, rng, dtype)
        footprint = any(isinstance(size, np.ndarray) for size in call.args)
        unusual = footprint or call.options.get("skip_nan") or call.options.get("saturate")
        if name.startswith("adaptive"):
            unusual = np.remainder(call.arrays[0].shape, np.maximum(call.want[0].shape, 1)).any()
        if not unusual and all(a.size and np.isfinite(a).all() for a in (*call.arrays, *call.want)):
            return call, list(range(min(len(OPERATIONS[name].adjoints), len(call.arrays))))


def as_function(call, moved, arrays):
    """The call's values, from the arrays that are `moved`."""

    def function(*new):
        replaced = dict(zip(moved, new))
        return as_tuple(call.on(*(replaced.get(i, a) for i, a in enumerate(arrays))))[0]

    return function


def in_every_mode(rank):
    """For each name and mode: a function, and its operands' shapes."""
    spatial, kernel = (3, 2, 3, 2)[:rank], (2, 2, 2, 1)[:rank]
    window = {"stride": (2, 1, 1, 1)[:rank], "padding": ((1, 2), (1, 0), (0, 0), (0, 1))[:rank]}
    output = ck.Geometry(spatial, kernel, **window).output_shape
    x, w, y = (2, 2, *spatial), (4, 1, *kernel), (2, 4, *output)
    for mode in MODES:
        plain = dict(window, padding_mode=mode)
        filled = dict(plain, fill_value=0.5)
        layer = dict(filled, groups=2)
        cases = {
            "conv": (lambda *a, o=layer: ck.conv(*a, **o), x, w, (4,)),
            "conv_grad_input": (lambda *a, o=layer: ck.conv_grad_input(*a, x, **o), y, w),
            "conv_grad_weight": (lambda *a, o=layer: ck.conv_grad_weight(*a, kernel, **o), y, x),
            "correlate": (lambda *a, o=filled: ck.correlate(*a, **o), x, kernel),
            "convolve": (lambda *a, o=dict(filled, stride=1): ck.convolve(*a, **o), x, kernel),
            "im2col": (lambda a, o=filled: ck.im2col(a, kernel, **o), x),
            "col2im": (lambda a, o=plain: ck.col2im(a, x, kernel, **o), (2, 2, *kernel, *output)),
            "pad": (lambda a, m=mode: ck.pad(a, window["padding"], m, constant_values=3), spatial),
            "max_pool": (lambda a, o=filled: ck.max_pool(a, kernel, **o), x),
            "min_pool": (lambda a, o=filled: ck.min_pool(a, kernel, **o), x),
            "avg_pool": (lambda a, o=filled: ck.avg_pool(a, kernel, **o), x),
        }
        for name, (function, *shapes) in cases.items():
            yield pytest.param(function, shapes, id=f"{name}-{mode}-{rank}")
