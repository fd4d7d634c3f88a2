"""The six maps of a `ConvolveGeometry`, against a plain builder."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from mapped_cases import geometries

import convkit as ck
from convkit import ConvolveGeometry

pytestmark = pytest.mark.usefixtures("threaded")


def on_axis(g, a):
    """For each output coordinate: the centre's cell, the kernel's digit, and the taps' mask."""
    n, k, d, maps = g.input_shape[a], g.kernel_shape[a], g.dilation[a], g.map_count[a]
    low, high, windows = g.get_lower_pad(a), g.get_upper_pad(a), g.output_shape[a] // maps
    m, j = np.divmod(np.arange(maps * windows), windows)
    group = m * g.groups // maps if a == 0 else 0
    cells = (j * g.stride[a] - low + group * k * d)[:, None] + np.arange(k) * d
    live = (cells >= max(-low, 0)) & (cells < n + min(high, 0))
    return cells[:, (k - 1) // 2], m if g.sharing[a] else m * windows + j, live


def plain_maps(g):
    col = kernel = offsets = np.zeros(1, np.int64)
    masks = np.ones((1, 1), bool)
    for a, (n, k, d) in enumerate(zip(g.input_shape, g.kernel_shape, g.dilation)):
        centres, digits, live = on_axis(g, a)
        col = np.add.outer(col * n, centres).ravel()
        kernel = np.add.outer(kernel * (digits[-1] + 1), digits).ravel()
        offsets = np.add.outer(offsets * n, (np.arange(k) - (k - 1) // 2) * d).ravel()
        masks = np.kron(masks, live)
    runs, indices, records, starts = [], [], {}, []
    for mask in (np.ones(len(offsets), bool), *masks):
        if mask.tobytes() not in records:
            records[mask.tobytes()] = len(runs), len(indices)
            live = np.flatnonzero(mask)
            taps = np.arange(live[0], live[-1] + 1) if len(live) else live
            following = live[np.searchsorted(live, taps)]
            runs += [live[0] if len(live) else 0, len(taps), *offsets[following], *-1 * mask[taps]]
            indices += [len(live), *offsets[live]]
        starts.append(records[mask.tobytes()])
    row_run, row_indices = np.array(starts[1:]).T
    return col, kernel * len(offsets), row_run, runs, row_indices, indices


def assert_right(g, dtype=np.int32):
    for name, got, want in zip(g.maps._fields, g.maps, plain_maps(g)):
        assert got.dtype == dtype
        np.testing.assert_array_equal(got, want, err_msg=name)


@settings(max_examples=100)
@given(g=geometries())
def test_random_geometries(instruction_set, g):
    assert_right(g)


@pytest.mark.parametrize(
    ("shape", "kernel", "options"),
    [
        ((140_001,), (3,), {"auto_pad": True, "sharing": False}),
        ((4, 70, 71), (2, 3, 3), {"map_count": 15, "groups": 2, "lower_pad": (0, 1, 2)}),
        ((3, 66_000), (2, 2), {"upper_pad": 1, "sharing": (False, True)}),
        ((20, 20), (17, 17), {"auto_pad": True}),
        ((2,) * 9, (2,) * 9, {"lower_pad": (1, 0, 0) * 3}),
    ],
    ids=["long row", "many maps", "long rows", "many records", "nine axes"],
)
def test_maps_that_take_several_tasks(shape, kernel, options):
    assert_right(ConvolveGeometry(shape, kernel, **options))


@pytest.mark.parametrize(
    ("shape", "kernel", "options", "dtype"),
    [
        ((2**31,), (1,), {"stride": 2**31 - 1}, np.int32),
        ((2**31 + 1,), (1,), {"stride": 2**31}, np.int64),
        ((2**31 + 1,), (2,), {"stride": 2**31 - 1}, np.int64),  # only the last cell read is past
        ((2**20, 2**20), (3, 3), {"stride": 2**15, "lower_pad": 1, "map_count": 3}, np.int64),
        ((4,), (3,), {"dilation": 2**40, "auto_pad": True}, np.int64),
        ((4,), (1,), {"lower_pad": 2**31 + 1, "stride": 2**31 + 1}, np.int64),
    ],
)
def test_maps_widen_when_they_must(shape, kernel, options, dtype):
    assert_right(ConvolveGeometry(shape, kernel, **options), dtype)


def test_maps_widen_for_the_weights_alone():
    maps = ConvolveGeometry((2**17,), (2**16,), sharing=False).maps
    np.testing.assert_array_equal(maps.mp_row_iwht, np.arange(2**16 + 1) * 2**16, strict=True)


def test_maps_are_built_once_and_cannot_be_changed():
    g = ConvolveGeometry((5,), (3,))
    assert g.maps is g.maps
    for part in g.maps:
        with pytest.raises(ValueError, match="read-only"):
            part[0] = 9
        with pytest.raises(ValueError, match="WRITEABLE"):
            part.flags.writeable = True


@pytest.mark.parametrize(
    ("shape", "kernel", "options"),
    [
        ((2**20, 2**20), (1, 1), {}),
        ((2**40,), (2**40,), {}),
        ((3,), (1,), {"map_count": 2**60}),
        ((2000, 2000), (1999, 1999), {"auto_pad": True}),
    ],
    ids=["rows", "taps", "maps", "records"],
)
def test_oversized_maps_are_refused_before_any_is_allocated(shape, kernel, options):
    g = ConvolveGeometry(shape, kernel, **options)
    x = np.broadcast_to(np.int8(0), shape)
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match=r"The maps for .* need at least [\d,]+ bytes"):
            _ = g.maps
        with pytest.raises(MemoryError, match="bytes"):
            ck.mapped.max_pool(x, g)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_indices_past_64_bits_are_refused():
    g = ConvolveGeometry((2, 2**40), (3, 1), dilation=(2**40, 1), stride=2**40, auto_pad=True)
    with pytest.raises(ValueError, match="overflows 64 bits"):
        _ = g.maps
