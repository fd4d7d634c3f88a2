"""MIGraphX's padding functions: the same rules as `Geometry`, and their errors."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import convkit as ck
from convkit.geometry import calc_dyn_auto_pad, calculate_padding, compute_padded_shape

axes = st.tuples(st.integers(1, 40), st.integers(1, 7), st.integers(1, 5), st.integers(1, 3))


@given(axes=st.lists(axes, min_size=1, max_size=4), upper=st.booleans())
def test_they_agree_with_geometry(axes, upper):
    spatial, kernel, strides, dilations = zip(*axes)
    name = "same_upper" if upper else "same_lower"
    g = ck.Geometry(spatial, kernel, stride=strides, dilation=dilations, padding=name)
    shapes = (2, 3, *spatial), (5, 3, *kernel)

    pads = calc_dyn_auto_pad(*shapes, strides, dilations, same_upper=upper)

    assert tuple(zip(pads, pads[len(axes) :])) == g.pads
    assert tuple(calculate_padding(n, s, d, k, upper) for n, k, s, d in axes) == g.pads
    assert compute_padded_shape(*shapes, pads, strides, dilations) == (2, 5, *g.output_shape)


@pytest.mark.parametrize(
    ("function", "arguments", "words"),
    [
        (calculate_padding, (5, 0, 1, 3), "stride must be at least 1"),
        (calculate_padding, (5, 1, 2**62, 4), "overflows 64 bits"),
        (calc_dyn_auto_pad, ((1, 1, 5), (1, 1, 3, 3), 1, 1), "rank 3 and .* rank 4"),
        (calc_dyn_auto_pad, ((1, 5), (1, 3), 1, 1), "from 3 up"),
        (calc_dyn_auto_pad, ((1, 1, 5), (1, 1, 0), 1, 1), "no taps on axis 2"),
        (calc_dyn_auto_pad, ((1, 1, 5), (1, 1, 3), (1, 1), 1), "strides=.* has 2 entries"),
        (compute_padded_shape, ((1, 1, 5), (1, 1, 3), (1,), 1, 1), "pads=.* has 1 entries"),
        (compute_padded_shape, ((1, 1, 5), (1, 1, 3), (2**62, 2**62), 1, 1), "overflows 64 bits"),
        (compute_padded_shape, ((2**40, 1, 5), (2**40, 1, 3), (0, 0), 1, 1), "overflows 64 bits"),
    ],
)
def test_bad_values_are_refused(function, arguments, words):
    with pytest.raises(ValueError, match=words):
        function(*arguments)
