"""The right answers where CNTK, MIGraphX and the Arm Compute Library give wrong ones."""

import pytest

import convkit as ck
from convkit import ConvolveGeometry, TensorShape


def pads(low, high):
    return {"lower_pad": low, "upper_pad": high}


def cells_read(g):
    """For each row, the cells that its record in `indices` names. `runs` must name the same."""
    col, _, row_run, runs, row_indices, indices = (part.tolist() for part in g.maps)
    rows = []
    for base, run, index in zip(col, row_run, row_indices):
        live = indices[index + 1 :][: indices[index]]
        count, rest = runs[run + 1], runs[run + 2 :]
        assert [offset for offset, mask in zip(rest[:count], rest[count:]) if mask] == live
        rows.append([base + offset for offset in live])
    return rows


@pytest.mark.parametrize(
    ("n", "k", "options", "want"),
    [
        (5, 3, {"dilation": 2}, [[0, 2, 4]]),
        (4, 2, {"groups": 2, "map_count": 2}, [[0, 1], [2, 3]]),
        (4, 3, pads(2, 2), [[0], [0, 1], [0, 1, 2], [1, 2, 3], [2, 3], [3]]),
        (6, 3, {"stride": 2, **pads(1, 1)}, [[0, 1], [1, 2, 3], [3, 4, 5]]),
        (1, 3, pads(1, 1), [[0]]),
        (3, 1, pads(1, 1), [[], [0], [1], [2], []]),
    ],
)
def test_cntk_maps(n, k, options, want):
    assert cells_read(ConvolveGeometry((n,), (k,), **options)) == want


def test_cntk_input_shape():
    assert ConvolveGeometry.compute_input_shape((1,), (3,), dilation=2) == (5,)
    assert ConvolveGeometry.compute_input_shape((1,), (2,), groups=2) == (4,)
    with pytest.raises(ValueError, match="No input gives"):
        ConvolveGeometry.compute_input_shape((1,), (1,), **pads(1, 1))


@pytest.mark.parametrize(
    ("n", "k", "options", "want"),
    [
        (2**24 + 1, 1, {}, 2**24 + 1),
        (5, 3, {"dilation": 2, **pads(1, 1)}, 3),
        (6, 3, {"stride": 3, **pads(1, 1)}, 2),
        (2, 3, {"auto_pad": True}, 2),
        (4, 1, {"stride": 2, "ceil_out_dim": True}, 2),
        (4, 3, {"stride": 2, "ceil_out_dim": True, "auto_pad": True}, 2),
    ],
)
def test_cntk_output_shape(n, k, options, want):
    assert ConvolveGeometry((n,), (k,), **options).output_shape == (want,)
    assert ConvolveGeometry.compute_output_shape((n,), (k,), **options) == (want,)


@pytest.mark.parametrize("function", [ConvolveGeometry, ConvolveGeometry.compute_output_shape])
def test_cntk_refuses_a_dilated_kernel_that_does_not_fit(function):
    with pytest.raises(ValueError, match=r"spans 5 cells, but the input has only 4"):
        function((4,), (3,), dilation=2, stride=2)


def test_cntk_queries():
    g = ConvolveGeometry((5,), (3,), auto_pad=True, map_count=2)
    assert (g.get_lower_pad(0), g.get_upper_pad(0), g.get_extra_cells_count(0)) == (1, 1, 2)
    assert ConvolveGeometry((4,), (2,), groups=2).get_extra_cells_count(0) == 0
    assert ConvolveGeometry((4,), (2,), auto_pad=True).is_padding_over_channel_axis()
    assert ConvolveGeometry((2,), (3,), stride=2, **pads(1, 0)).is_asymmetric_padding()


@pytest.mark.parametrize("stride", [1, 3])
def test_migraphx_refuses_a_kernel_that_does_not_fit(stride):
    with pytest.raises(ValueError, match="does not fit spatial axis 0"):
        ck.geometry.compute_padded_shape((1, 1, 2), (1, 1, 3), (0, 0), (stride,), (1,))


def test_arm_sizes_pass_32_bits():
    assert TensorShape(65536, 65536).total_size() == 2**32
    assert TensorShape(65536, 65536).collapse(2) == TensorShape(2**32)
    assert TensorShape(65536, 32768).total_size() == 2**31


def test_arm_empty_shape_stays_empty():
    empty = TensorShape
    for shape in (empty().collapse(2), empty().collapsed_from(0), empty().shift_right(5)):
        assert (shape.num_dimensions, shape.total_size()) == (0, 0)


def test_arm_broadcasts_a_length_of_zero():
    assert tuple(TensorShape.broadcast_shape(TensorShape(0, 3), TensorShape(0, 3))) == (0, 3)
