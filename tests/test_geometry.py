"""`Geometry`, against its definition and against counting."""

import copy
import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from strategies import PADDING_NAMES, assert_same, window_cases

import convkit as ck
from convkit.reference._windows import axis_pads, output_length


@pytest.mark.parametrize(
    ("name", "pads", "length"),
    [
        ("valid", (0, 0), 2),
        ("same", (1, 2), 3),
        ("SAME_UPPER", (1, 2), 3),
        ("same_lower", (2, 1), 3),
        ("same_centered", (2, 1), 3),
        ("full", (4, 4), 4),
        ("causal", (4, 0), 3),
        ("cover", (0, 3), 3),
    ],
)
def test_each_padding_name(name, pads, length):
    g = ck.Geometry((10,), 3, stride=4, dilation=2, padding=name)
    assert (g.pads, g.output_shape) == ((pads,), (length,))


def test_every_small_axis_agrees_with_the_reference():
    paddings = [*PADDING_NAMES, (0, 3), (2, 0), (5, -1), (-1, 2), (1, -2)]
    sizes = itertools.product(range(9), range(1, 5), range(1, 5), (1, 2), paddings, (False, True))
    for n, k, s, d, padding, ceil in sizes:
        span = d * (k - 1) + 1
        pads = axis_pads(padding, n, span, s)
        count = output_length(n, span, s, *pads, ceil)
        options = {"stride": s, "padding": padding, "dilation": d, "ceil_mode": ceil}
        if count < 1 or n + sum(pads) < 0:
            with pytest.raises(ValueError, match="padding"):
                ck.Geometry((n,), k, **options)
        else:
            g = ck.Geometry((n,), k, **options)
            assert (g.pads, g.output_shape) == ((pads,), (count,)), g
            unread = np.flatnonzero(g.coverage() == 0)
            assert g._axes[0].first_unread() == (unread[0] if unread.size else None), g


@pytest.mark.parametrize(
    ("n", "kernel", "stride", "padding", "floor", "ceil"),
    [
        (5, 2, 2, 0, 2, 3),
        (3, 2, 2, 1, 2, 2),  # the extra window would start in the padding
        (2, 1, 2, (0, 4), 3, 3),  # windows that floor keeps stay, even in the padding
        (2, 3, 2, 0, None, 1),  # only ceil_mode fits a window
    ],
)
def test_ceil_mode(n, kernel, stride, padding, floor, ceil):
    options = {"stride": stride, "padding": padding}
    assert ck.Geometry((n,), kernel, **options, ceil_mode=True).output_shape == (ceil,)
    if floor:
        assert ck.Geometry((n,), kernel, **options).output_shape == (floor,)


@given(case=window_cases(max_rank=3, ceil_mode=True))
def test_windows_and_coverage_describe_what_im2col_reads(case):
    window = {key: value for key, value in case.window.items() if key != "layout"}
    g = ck.Geometry(case.spatial, case.kernel, **window)
    cells = np.arange(1, np.prod(case.spatial) + 1).reshape(case.spatial)
    rows = ck.reference.im2col(cells, case.kernel, **window, order="OCF", flatten=True)
    # Zeros stand for both the padding and the overhang.
    padded = np.pad(ck.reference.pad(cells, g.pads), [(0, s) for s in g.stride])
    assert_same(np.array([padded[slices].ravel() for slices in g.windows()]), rows)
    counts = np.bincount(rows.ravel(), minlength=cells.size + 1)[1:].reshape(case.spatial)
    assert_same(g.coverage(), counts)
    assert ("unread" in g.explain()) == (not counts.all())


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        ({"stride": 2}, ["(8,)", "(3,)", "(0, 0)", "cell 7, after the last", "padding='cover'"]),
        ({"stride": 5}, ["cells 3, 4, which fall between taps"]),
        ({"padding": (-2, -1)}, ["cells 0 to 1, cropped", "cell 7, cropped"]),
        ({"stride": 2, "padding": "same"}, ["(0, 1)", "high end", "every input cell is read"]),
        ({"stride": 2, "ceil_mode": True}, ["overhangs by 1"]),
    ],
)
def test_explain_says_what_is_unread_and_why(options, phrases):
    text = ck.Geometry((8,), 3, **options).explain()
    assert [phrase for phrase in phrases if phrase not in text] == []


@pytest.mark.parametrize("far", [1, 2**31 - 1, 2**40 + 1])
def test_coverage_counts_the_taps_of_any_stride_and_dilation(far):
    for k, s, d, low in itertools.product((1, 4), (1, 2, 6), (1, 3, 4), (-2, 0, 5)):
        s, d, low = s * far, d * (far + 1), low + 3 * (far - 1)
        g = ck.Geometry((9,), k, stride=s, dilation=d, padding=(low, 2 * s + k * d))
        cells = [j * s + t * d - low for j in range(g.output_shape[0]) for t in range(k)]
        assert g.coverage().tolist() == [cells.count(cell) for cell in range(9)], g


def test_a_geometry_is_an_immutable_value():
    g = ck.Geometry([7, 8], np.array([3, 3]), padding="same")
    twins = [
        ck.Geometry((7, 8), 3, padding=1),
        pickle.loads(pickle.dumps(g)),
        copy.deepcopy(g),
        eval(repr(g), {"Geometry": ck.Geometry}),
    ]
    assert {g, *twins} == {g}
    assert g != ck.Geometry((7, 8), 3, padding=1, stride=2)
    assert all(type(n) is int for n in (*g.output_shape, *g.kernel_size, *g.pads[0]))
    with pytest.raises(AttributeError):
        g.pads = ()
    with pytest.raises(AttributeError):
        del g.pads
    g.coverage()[...] = 0
    assert g.coverage().all()


def test_sizes_are_64_bit_and_checked():
    g = ck.Geometry((2**61,), 3, stride=2, padding="same")
    assert g.output_shape == (2**60,)
    assert next(g.windows()) == (slice(0, 3, 1),)
    assert ck.Geometry((2,), 2**40, padding="full").coverage().tolist() == [2**40] * 2
    assert str(2**60) in g.explain()
    with pytest.raises(MemoryError, match="bytes"):
        g.coverage()
    for shape, options in [((2**32, 2**32), {}), ((4,), {"padding": 2**62}), ((2**63,), {})]:
        with pytest.raises(ValueError, match="64 bits"):
            ck.Geometry(shape, 1, **options)
