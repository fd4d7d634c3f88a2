"""`geometry.Stack`: shapes, the receptive field and the input region, through many layers."""

import dataclasses
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convkit as ck
from convkit._args.padding import PADDING_NAMES
from convkit.geometry import Stack

STEM = [
    {"kernel_size": 7, "stride": 2, "padding": 3},
    {"kernel_size": 3, "stride": 2, "padding": 1},
]
SEEDS = st.integers(0, 2**32 - 1)


def layer(kernel_size, stride=1, padding=0, dilation=1, **more):
    return dict(kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation, **more)


def random_stack(rng, ndim, longest, deepest):
    """Layers with any of the options. One that does not fit is drawn again."""
    shape = tuple(rng.integers(0, longest + 1, ndim))
    layers, depth, inner = [], rng.integers(1, deepest + 1), shape
    while len(layers) < depth:
        kernel, stride, dilation = rng.integers(1, [[5], [rng.choice([2, 5])], [7]], (3, ndim))
        named = rng.random() < 0.3
        padding = str(rng.choice(PADDING_NAMES)) if named else rng.integers(-2, 6, (ndim, 2))
        drawn = layer(kernel, stride, padding, dilation, ceil_mode=rng.random() < 0.3)
        try:
            inner = ck.Geometry(inner, **drawn).output_shape
        except ValueError:
            continue
        layers.append(drawn)
    return Stack(shape, layers)


def random_index(rng, shape):
    def entry(n):
        if rng.random() < 0.6:
            return rng.integers(-n, n)
        return slice(*rng.integers(-n - 2, n + 3, 2), rng.choice([1, 1, 2, 3, -1, -2]))

    return tuple(map(entry, shape))


def region_by_marking(stack, index):
    """Number each layer's cells, and follow the marked results back through their windows."""
    marked = np.zeros(stack.output_shape, bool)
    marked[index] = True
    for g in reversed(stack.layers):
        numbers = np.arange(1, np.prod(g.spatial_shape) + 1).reshape(g.spatial_shape)
        grown = np.pad(numbers, np.maximum(g.pads, 0))
        crops = (slice(max(-lo, 0), n + min(hi, 0)) for n, (lo, hi) in zip(grown.shape, g.pads))
        padded, read = grown[tuple(crops)], np.zeros(numbers.size + 1, bool)
        for window, wanted in zip(g.windows(), marked.flat):
            read[padded[window]] |= wanted
        marked = read[1:].reshape(g.spatial_shape)
    if not marked.any():
        return (slice(0, 0),) * marked.ndim
    return tuple(slice(cells.min(), cells.max() + 1) for cells in marked.nonzero())


def test_the_stem_of_a_resnet():
    s = Stack((224, 224), STEM)
    assert s.layers == (ck.Geometry((224, 224), **STEM[0]), ck.Geometry((112, 112), **STEM[1]))
    assert (s.output_shape, s.receptive_field, s.stride) == ((56, 56), (11, 11), (4, 4))
    assert s.input_region((0, 1)) == (slice(0, 6), slice(0, 10))
    assert s.input_region(np.array([-1, -56])) == (slice(215, 224), slice(0, 6))
    assert s.input_region(np.s_[8:16, 48:99]) == (slice(27, 66), slice(187, 224))


def test_dilation_is_scaled_by_the_strides_before_it():
    assert Stack((64,), [layer(3, stride=2), layer(3, dilation=4)]).receptive_field == (19,)


@pytest.mark.parametrize(
    ("size", "layers", "index", "region"),
    [
        pytest.param(20, [layer(3, 1, 1), layer(3, 1, 4, 4)], 3, (2, 9), id="inner padding"),
        pytest.param(20, [layer(3, 1, 4, 4), layer(2, 1, 1)], 4, (0, 9), id="a later window"),
        pytest.param(20, [layer(2, 5), layer(2)], 1, (5, 12), id="stride past the kernel"),
        pytest.param(9, [layer(3, 1, (-2, -1)), layer(2)], -1, (4, 8), id="crops"),
        pytest.param(9, [layer(3, 2, (0, -1), ceil_mode=True)], -1, (6, 8), id="cropped overhang"),
        pytest.param(5, [layer(3), layer(1, 1, 2)], 0, (0, 0), id="only padding"),
        pytest.param(2, [layer(2, 1, 2, 4)], 1, (0, 0), id="taps on both sides"),
        pytest.param(9, [layer(3)], slice(4, 4), (0, 0), id="no results"),
        pytest.param(0, [layer(1, 1, 1)], slice(None), (0, 0), id="no input"),
    ],
)
def test_input_region(size, layers, index, region):
    assert Stack(size, layers).input_region(index) == (slice(*region),)


def test_a_result_that_reads_nothing_on_one_axis_reads_nothing():
    assert Stack((4, 4), [layer(1, padding=1)]).input_region((0, 2)) == (slice(0, 0),) * 2


@pytest.mark.parametrize(("ndim", "longest", "deepest"), [(1, 40, 6), (2, 8, 2)])
@settings(max_examples=80)
@given(seed=SEEDS)
def test_the_region_is_the_least_that_holds_what_is_read(ndim, longest, deepest, seed):
    rng = np.random.default_rng(seed)
    s = random_stack(rng, ndim, longest, deepest)
    for _ in range(5 - 2 * ndim):
        index = random_index(rng, s.output_shape)
        assert s.input_region(index) == region_by_marking(s, index), (s, index)


@settings(max_examples=30)
@given(seed=SEEDS)
def test_unpadded_results_read_their_receptive_fields_a_stride_apart(seed):
    rng = np.random.default_rng(seed)
    s = Stack((5000, 6000), [layer(k, s, 0, d) for k, s, d in rng.integers(1, 5, (4, 3, 2))])
    assert s.input_region((2, 2)) == tuple(
        slice(2 * step, 2 * step + span) for step, span in zip(s.stride, s.receptive_field)
    )


def test_eight_axes():
    s = Stack(range(9, 17), [layer(3, 2, "same"), layer(2)])
    assert (s.receptive_field, s.stride) == ((5,) * 8, (2,) * 8)
    assert s.input_region((0,) * 8) == (slice(0, 4), slice(0, 5)) * 4


def test_more_layers_than_python_has_frames():
    s = Stack(10**6, [layer(3, 1, 2, 2)] * 1500)
    assert s.receptive_field == (6001,)
    assert s.input_region(101) == (slice(1, 3102),)
    assert len(s.explain().splitlines()) == 1502


@pytest.mark.parametrize("order", [1, -1])
def test_huge_axes_and_windows_are_not_walked(order):
    s = Stack(10**15, [layer(2, 1, "causal", 2**i) for i in range(1, 45)][::order])
    assert s.input_region(10**12 + 1) == (slice(1, 10**12 + 2),)
    assert s.input_region(slice(None)) == (slice(0, 10**15),)
    assert "1000000000000000" in s.explain()
    wide = Stack(10**15, [layer(10**12 + 1, 1, "same", 2)] * 2)
    assert wide.input_region(7) == (slice(1, 2 * 10**12 + 8),)


def test_geometries_serve_as_layers_on_any_input():
    layers = [layer(3, 2, "same"), layer(2, 2, ceil_mode=True)]
    s = Stack((10,), layers)
    assert Stack((10,), s.layers) == Stack((10,), iter([s.layers[0], layers[1]])) == s
    assert Stack((13,), s.layers) == Stack((13,), layers)


def test_a_stack_is_a_value():
    layers = [layer([3, 3], 2, "same"), layer(2, 2, ceil_mode=True)]
    s = Stack([10, 9], layers)
    for twin in (Stack((10, 9), layers), pickle.loads(pickle.dumps(s)), eval(repr(s))):
        assert (twin, hash(twin), twin.explain()) == (s, hash(s), s.explain())
    assert s != Stack((10, 9), layers[:1])
    assert b"convkit.geometry._" not in pickle.dumps(s)
    with pytest.raises(dataclasses.FrozenInstanceError):
        s.stride = (1, 1)


def test_explain_has_a_row_for_each_layer():
    s = Stack((10, 9), [layer(3, 2, "same"), layer((2, 1), 2, 0, (2, 1), ceil_mode=True)])
    assert s.explain().splitlines() == [
        "input (10, 9) -> output (2, 3), receptive field (7, 3), stride (4, 4)",
        "layer  kernel  stride  dilation  pads     output  receptive field  total stride",
        "0      3x3     2x2     1x1       0:1,1:1  5x5     3x3              2x2           "
        "padding='same'",
        "1      2x1     2x2     2x1       0:0,0:0  2x3     7x3              4x4           "
        "ceil_mode",
    ]


@pytest.mark.parametrize(
    ("layers", "kind", "message"),
    [
        ([], ValueError, "layers is empty"),
        (layer(3), TypeError, "single layer in a list"),
        (ck.Geometry((8, 8), 3), TypeError, "single layer in a list"),
        ([layer(3), 3], TypeError, "layer 1 must be a Geometry or a dict"),
        ([layer(3), {"kernel": 3}], TypeError, "layer 1 .* 'kernel'. Choose from kernel_size"),
        ([{"stride": 2}], TypeError, "layer 0 has no kernel_size"),
        ([layer(3), layer(2.0)], TypeError, "layer 1.*kernel_size must be an integer"),
        ([layer(3, 2)] * 3, ValueError, r"layer 2, whose input is \(1, 1\).*spans 3"),
        ([ck.Geometry((8,), 3)], ValueError, "layer 0.*2 spatial axes"),
    ],
)
def test_a_bad_layer_is_named(layers, kind, message):
    with pytest.raises(kind, match=message):
        Stack((8, 8), layers)


@pytest.mark.parametrize(
    ("index", "kind", "message"),
    [
        ((0, 56), IndexError, "56 on axis 1.*Use -56 to 55"),
        ((-57, 0), IndexError, "-57 on axis 0"),
        (0, ValueError, "2 spatial axes"),
        ((0, 0, 0, 0), ValueError, "2 spatial axes"),
        ((0, 1.0), TypeError, "integer or a slice on axis 1"),
        ((True, 0), TypeError, "integer or a slice on axis 0"),
        (np.s_[0, :1.5], TypeError, "on axis 1"),
        (np.s_[::0, 0], ValueError, "on axis 0"),
    ],
)
def test_a_bad_index_is_refused(index, kind, message):
    with pytest.raises(kind, match=message):
        Stack((224, 224), STEM).input_region(index)
