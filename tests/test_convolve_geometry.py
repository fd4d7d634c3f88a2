"""`ConvolveGeometry`: its shapes and queries by their definitions, and its errors."""

import copy
import dataclasses
import gc
import pickle
import weakref

import numpy as np
import pytest
from hypothesis import given
from mapped_cases import geometries

import convkit as ck
from convkit import ConvolveGeometry

OPTIONS = (
    "map_count", "stride", "sharing", "auto_pad", "lower_pad", "upper_pad", "dilation",
    "ceil_out_dim", "groups",
)  # fmt: skip


def options_of(g):
    return {name: getattr(g, name) for name in OPTIONS}


@given(g=geometries())
def test_queries_agree_with_geometry(g):
    kernel = (g.kernel_shape[0] * g.groups, *g.kernel_shape[1:])
    pads, kernels = [], 1
    for i, (n, k, s, d) in enumerate(zip(g.input_shape, kernel, g.stride, g.dilation)):
        padding = "same_centered" if g.auto_pad[i] else [(g.lower_pad[i], g.upper_pad[i])]
        axis = ck.Geometry(
            (n,), (k,), stride=s, dilation=d, padding=padding, ceil_mode=g.ceil_out_dim
        )
        (windows,), ((low, high),) = axis.output_shape, axis.pads
        assert g.output_shape[i] == windows * g.map_count[i]
        assert (g.get_lower_pad(i), g.get_upper_pad(i - len(kernel))) == (low, high)
        assert g.get_upper_pad(i, True) == high + (g.auto_pad[i] and low == high + 1)
        assert g.get_extra_cells_count(i) == (windows - 1) * s + (k - 1) * d + 1 - n
        pads.append((low, high))
        kernels *= g.map_count[i] * (1 if g.sharing[i] else windows)
    assert g.kernel_count == kernels
    assert g.is_asymmetric_padding() == any(low != high for low, high in pads)
    assert g.is_padding_over_channel_axis() == (max(pads[0]) > 0)


@given(g=geometries())
def test_the_inferred_input_gives_the_output_back(g):
    options = options_of(g) | {"ceil_out_dim": False, "lower_pad": -1, "upper_pad": 1}
    shape = ConvolveGeometry.compute_input_shape(g.output_shape, g.kernel_shape, **options)
    tight = ConvolveGeometry(shape, g.kernel_shape, **options)
    assert tight.output_shape == g.output_shape
    for i in range(len(shape)):  # no cell to spare
        assert tight.get_extra_cells_count(i) == tight.get_lower_pad(i) + tight.get_upper_pad(i)


def test_dynamic_validation_waits_for_the_final_pass():
    def output(**flags):
        return ConvolveGeometry.compute_output_shape((3, 1, 9), (3, 5, 5), map_count=4, **flags)

    assert output(needs_dynamic_validation=True) == (4, 1, 5)
    with pytest.raises(ValueError, match="does not fit axis 1"):
        output(needs_dynamic_validation=True, is_final_validation_pass=True)


def test_it_is_an_immutable_value():
    g = ConvolveGeometry((3, 8), (3, 3), map_count=4, stride=2)
    same = ConvolveGeometry(np.array([3, 8]), [3, 3], map_count=(4, 1), stride=(2, np.int8(2)))
    assert (g, hash(g)) == (same, hash(same))
    assert g != ConvolveGeometry((3, 8), (3, 3), map_count=4, stride=2, sharing=False)
    assert repr(g) == "ConvolveGeometry((3, 8), (3, 3), map_count=4, stride=2)"
    with pytest.raises(dataclasses.FrozenInstanceError):
        g.stride = (1, 1)


@given(g=geometries())
def test_copies_pickles_and_reprs_rebuild_it(g):
    for twin in (copy.deepcopy(g), pickle.loads(pickle.dumps(g)), eval(repr(g))):
        assert (twin, twin.to_cntk_string()) == (g, g.to_cntk_string())


def test_the_maps_stay_out_of_pickles_and_go_with_the_geometry():
    g = ConvolveGeometry((1000,), (3,))
    ck.mapped.max_pool(np.zeros(1000), g)
    assert len(pickle.dumps(g)) < 300
    alive = weakref.ref(g.maps.runs)
    gc.disable()
    try:
        del g
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("shape", "kernel", "options", "words"),
    [
        ((3, 8), (3,), {}, "has rank 2, but kernel_shape=.* has rank 1"),
        ((), (), {}, "1 to 9 are supported"),
        ((1,) * 10, (1,) * 10, {}, "1 to 9 are supported"),
        ((3, 0), (3, 1), {}, "input_shape must be at least 1 on axis 1"),
        ((3, 8), (3, 3), {"sharing": (True,) * 3}, "sharing=.* has 3 entries"),
        ((3, 8), (3, 3), {"dilation": ()}, "dilation=.* has 0 entries"),
        ((3, 8), (3, 3), {"stride": (1, 0)}, "stride must be at least 1 on axis 1"),
        ((3, 8), (3, 3), {"map_count": 0}, "map_count must be at least 1"),
        ((3, 8), (3, 3), {"groups": 0}, "groups must be at least 1"),
        ((3, 8), (3, 3), {"groups": 2}, "does not fit axis 0.*groups=2.*at least 3 more"),
        ((3, 8), (3, 9), {"ceil_out_dim": True, "stride": 2}, "does not fit axis 1"),
        ((2**32, 2**31), (1, 1), {}, "input_shape.*overflows 64 bits"),
        ((2**32,), (1,), {"map_count": 2**31}, "output_shape.*overflows 64 bits"),
        ((8,), (3,), {"lower_pad": 2**62, "upper_pad": 2**62}, "overflows 64 bits"),
        ((8,), (3,), {"dilation": 2**62, "auto_pad": True}, "overflows 64 bits"),
    ],
)
@pytest.mark.parametrize("function", [ConvolveGeometry, ConvolveGeometry.compute_output_shape])
def test_bad_values_are_refused(function, shape, kernel, options, words):
    with pytest.raises(ValueError, match=words):
        function(shape, kernel, **options)


@pytest.mark.parametrize(
    "options", [{"stride": 2.0}, {"groups": True}, {"auto_pad": "same"}, {"ceil_out_dim": None}]
)
def test_bad_types_are_refused(options):
    with pytest.raises(TypeError, match=next(iter(options))):
        ConvolveGeometry((3, 8), (3, 3), **options)


def test_impossible_output_shapes_are_refused():
    with pytest.raises(ValueError, match="not a multiple of its map_count=2"):
        ConvolveGeometry.compute_input_shape((5,), (3,), map_count=2)
    with pytest.raises(ValueError, match="overflows 64 bits"):
        ConvolveGeometry.compute_input_shape((2**62,), (3,), stride=4)


@pytest.mark.parametrize("query", ["get_lower_pad", "get_upper_pad", "get_extra_cells_count"])
@pytest.mark.parametrize("axis", [2, -3])
def test_an_axis_out_of_range_is_refused(query, axis):
    with pytest.raises(ValueError, match=f"axis={axis} is out of range"):
        getattr(ConvolveGeometry((3, 8), (3, 3)), query)(axis)
