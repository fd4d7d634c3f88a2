"""How `conv_grad_weight` is shared among threads."""

import math

import numpy as np
import pytest
from conv_cases import GRADIENT_KERNELS, SEARCHING, assert_accurate, forcing, widened
from machines import planning
from strategies import LAYOUTS, assert_same, normal, small_integers

import convkit as ck
from convkit import reference
from convkit._backends.cpu import machine, memory
from convkit._backends.cpu.conv import problem, weight_grad
from convkit._ops.conv import forward_spec

# Batch, channels, filters, spatial shape, taps, stride and groups.
LAYERS = {
    "small Winograd": (1, 64, 64, (28, 28), 3, 1, 1),
    "Winograd": (1, 128, 128, (56, 56), 3, 1, 1),
    "1x1": (16, 64, 256, (28, 28), 1, 1, 1),
    "small 1x1": (1, 256, 256, (14, 14), 1, 1, 1),
    "strided": (1, 64, 128, (56, 56), 3, 2, 1),
    "depthwise": (16, 144, 144, (56, 56), 3, 1, 144),
    "narrow depthwise": (16, 16, 16, (112, 112), 5, 1, 16),
    "3-D": (1, 16, 16, (64, 64, 64), 3, 1, 1),
    "narrow 3-D": (1, 4, 8, (64, 64, 64), 3, 1, 1),
    "first 3-D": (2, 1, 16, (64, 64, 64), 3, 1, 1),
    "first": (4, 3, 64, (224, 224), 7, 2, 1),
    "head": (2, 16, 2, (96, 96, 96), 1, 1, 1),
}
layers = pytest.mark.parametrize("name", LAYERS)
layouts = pytest.mark.parametrize("layout", LAYOUTS)


@pytest.fixture
def usual_caches():
    with planning(l1=32 << 10, l2=512 << 10, l3=16 << 20):
        yield


def image_shape(batch, channels, spatial, layout):
    return (
        (batch, channels, *spatial) if layout == "channels_first" else (batch, *spatial, channels)
    )


def planned(name, layout):
    """Plans need no arrays."""
    batch, channels, filters, spatial, taps, stride, groups = LAYERS[name]
    shape, dtype = image_shape(batch, channels, spatial, layout), np.dtype("f4")
    weights = ((filters, channels // groups, *[taps] * len(spatial)), dtype, None, None)
    options = (stride, taps // 2, 1, layout, groups, "auto", "constant", 0, False)
    spec = forward_spec(shape, dtype, weights, None, options)
    x, y = (
        problem.Image.of(spec, memory.dense_steps(each, dtype.itemsize), dtype)
        for each in (shape, spec.shape)
    )
    typical = problem.typical(problem.forward_problem(spec, x, y, dtype))
    return weight_grad.choose_gradient(typical, "auto")


@layers
@layouts
def test_a_layer_feeds_64_threads(usual_caches, name, layout):
    """A few threads are left over where a finer cut would give some of them two tasks."""
    method = planned(name, layout)
    for threads in (2, 8, 64):
        assert method.split(threads).tasks >= 0.75 * threads


@layers
@layouts
def test_a_layer_feeds_most_of_any_number_of_threads(usual_caches, name, layout):
    method = planned(name, layout)
    for threads in (3, 6, 12, 29, 48):
        assert method.split(threads).tasks > threads / 2


@layers
@layouts
def test_few_threads_repeat_little_and_the_shares_stay_small(usual_caches, name, layout):
    method = planned(name, layout)
    assert method.split(1) is method
    assert method.split(2).tasks <= max(method.tasks, 6)
    whole = method.groups * method.problem.filters * method.terms * method.size
    assert method.shares == 1 or method.shares * whole <= machine.current.shares_bytes


def arrays(layer, layout, make, dtype):
    batch, channels, filters, spatial, taps, stride, groups = layer
    rng, output = np.random.default_rng(0), [math.ceil(n / stride) for n in spatial]
    x = make(rng, image_shape(batch, channels, spatial, layout), dtype)
    dy = make(rng, image_shape(batch, filters, output, layout), dtype)
    options = {"stride": stride, "padding": taps // 2, "groups": groups, "layout": layout}
    return dy, x, (taps,) * len(spatial), options


@layouts
@pytest.mark.parametrize("task_cycles", [1e3, 1e12], ids=["shares", "one share"])
@pytest.mark.parametrize("kernel", [*GRADIENT_KERNELS, "Tiled"])
@pytest.mark.parametrize(
    "layer, dtype",
    [
        ((1, 40, 70, (13, 14), 3, 1, 1), "f4"),
        ((2, 3, 20, (6, 7, 9), 3, 1, 1), "f4"),
        ((2, 1, 9, (30, 21), 5, 1, 1), "f8"),
        ((3, 37, 37, (9, 20), 3, 1, 37), "f4"),
        ((2, 10, 12, (70,), 3, 1, 2), "c8"),
    ],
)
def test_every_split_gives_the_same_bits(no_grain, layer, dtype, kernel, task_cycles, layout):
    dy, x, kernel_size, options = arrays(layer, layout, normal, dtype)
    options["algorithm"] = "winograd" if kernel == "Tiled" else "direct"
    changes = {"task_cycles": task_cycles, "share_ratio": 0, **SEARCHING}
    results = set()
    with planning(**changes) if kernel == "Tiled" else forcing(kernel, **changes):
        for threads in (1, 2, 3, 7, 64):
            with ck.config(threads=threads):
                got = ck.conv_grad_weight(dy, x, kernel_size, **options)
            results.add(got.tobytes())
    assert len(results) == 1
    assert_accurate(got, reference.conv_grad_weight(widened(dy), x, kernel_size, **options))


@pytest.mark.parametrize("dtype, result", [("i1", None), ("i1", "i1"), ("f4", "f2"), ("i8", "f8")])
def test_shares_are_added_before_they_are_rounded(threaded, instruction_set, dtype, result):
    layer = (8, 23, 11, (12, 12), 3, 1, 1)
    dy, x, kernel_size, options = arrays(layer, "channels_first", small_integers, dtype)
    options |= {"dtype": result, "algorithm": "direct"}
    with planning(task_cycles=1, share_ratio=0, **SEARCHING):
        got = ck.conv_grad_weight(dy, x, kernel_size, **options)
    assert_same(got, reference.conv_grad_weight(dy, x, kernel_size, **options))
