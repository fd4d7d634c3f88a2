"""What a Dask graph holds: its tasks, when they are made, and how large its chunks are."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from library_cases import HALO_FUNCTIONS, random_call, random_chunks
from strategies import MODES, assert_same, seeds

import convkit as ck
from convkit import ndimage

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

from dask.graph_manipulation import clone  # noqa: E402
from dask_checks import check, never_computes, slabs  # noqa: E402


def chunk_bytes(array):
    return math.prod(array.chunksize) * array.itemsize


def culled(array):
    return array.dask.cull(array.__dask_keys__())


@pytest.mark.parametrize("blocks", [(256, 256), (64, 32, 32)])
def test_a_corner_of_a_huge_result_makes_only_its_own_tasks(blocks):
    side, ndim = {2: 256, 3: 32}[len(blocks)], len(blocks)
    x = da.ones([side * n for n in blocks], chunks=side, dtype="f4")
    y = ndimage.gaussian_filter(ndimage.maximum_filter(x, 3), 1)
    corner = y[(slice(2),) * ndim]
    assert len(culled(corner)) < 4**ndim * 3
    np.testing.assert_allclose(corner.compute(scheduler="sync"), 1, rtol=1e-6)
    assert not any(layer.is_materialized() for layer in y.dask.layers.values())
    assert len(pickle.dumps(y)) < 100_000


def test_a_large_chunk_gives_a_halo_for_each_face_and_a_small_one_none():
    for side, halos in ((64, 6 * 27 - 6 * 9), (8, 0)):
        y = ndimage.gaussian_filter(da.ones((3 * side,) * 3, chunks=side), 0.5)
        assert len(y.dask.layers[y.name]) == 27 + halos


def test_only_halos_travel_from_a_large_chunk():
    x = da.ones((768, 768), chunks=256)
    y = ck.correlate(x, np.ones((3, 3)), padding="same")
    needs = y.dask[y.name, 1, 1].dependencies
    assert {key for key in needs if key[0] == x.name} == {(x.name, 1, 1)}
    halos = dask.get(dict(y.dask), [key for key in needs if key[0] != x.name])
    assert [(halo.size, halo.base) for halo in halos] == [(256, None)] * 8


@pytest.mark.parametrize("mode", MODES)
def test_an_edge_block_is_not_copied_to_be_padded(mode):
    y = ck.correlate(da.ones((12, 12), chunks=4), np.ones((5, 5)), padding=2, padding_mode=mode)
    blocks = [y.dask[key].func for key in y.dask.layers[y.name].get_output_keys()]
    assert not any(piece.fold for block in blocks for piece in block.pieces)


def test_a_graph_survives_what_dask_does_to_graphs():
    x = np.arange(48.0).reshape(6, 8)
    y, want = ndimage.uniform_filter(da.from_array(x, 4), 3), ndimage.uniform_filter(x, 3)
    with slabs(), dask.config.set(scheduler="sync"):
        y.dask.validate()
        legacy = da.Array(
            {("old", 0, 0): (np.negative, (y.name, 1, 1))}, "old", ((2,), (4,)), float
        )
        legacy.dask = type(y.dask).from_collections("old", dict(legacy.dask), [y])
        np.testing.assert_allclose(legacy.compute(), -want[4:, 4:])
        for same in (pickle.loads(pickle.dumps(y)), clone(y), y.persist(), dask.optimize(y)[0]):
            np.testing.assert_allclose(same.compute(), want)
        np.testing.assert_allclose(y.compute(optimize_graph=False, scheduler="threads"), want)


def test_annotations_reach_the_tasks():
    x = da.ones(8, chunks=4)
    with dask.annotate(retries=2):
        y = ck.max_pool(x, 2)
    assert {"retries": 2} in [layer.annotations for layer in culled(y).layers.values()]


def test_the_chunk_size_is_part_of_a_name():
    x = da.ones(64, chunks=32)
    with dask.config.set({"array.chunk-size": 512}):
        small = ck.im2col(x, 8)
    assert small.name != ck.im2col(x, 8).name


GROWING = {
    "im2col": lambda x: ck.im2col(x, (15, 15), padding="same"),
    "flattened": lambda x: ck.im2col(x, (15, 15), flatten=True),
    "flattened rows": lambda x: ck.im2col(x, (15, 15), flatten=True, order="OFC"),
    "widened": lambda x: ck.correlate(x, np.ones((3, 3), complex)),
    "indices": lambda x: ck.max_pool(x, 2, stride=1, return_indices=True)[1],
    "many filters": lambda x: ck.conv(x, np.ones((256, 2, 3, 3), "f4")),
    "upsampled": lambda x: ck.conv_transpose(x, np.ones((2, 2, 4, 4), "f4"), stride=4),
    "padded": lambda x: ck.pad(x, 50_000, "reflect", axes=(2, 3)),
}


@pytest.mark.parametrize("name", GROWING)
def test_no_chunk_passes_dask_s_chunk_size(name):
    x = da.ones((3, 2, 16384, 16384), chunks=(1, 2, 4096, 4096), dtype="u1")
    with never_computes(), dask.config.set({"array.chunk-size": "128MiB"}):
        assert 2**25 < chunk_bytes(GROWING[name](x)) <= 2**27


def test_a_chunk_may_be_as_large_as_the_input_s_or_as_one_window():
    x = da.ones((40, 40), chunks=20)
    with dask.config.set({"array.chunk-size": 8}):
        assert ndimage.gaussian_filter(x, 1).chunks == x.chunks
        assert ck.im2col(x, (30, 30)).chunksize == (30, 30, 1, 1)


@pytest.mark.parametrize("name", HALO_FUNCTIONS)
@settings(max_examples=3)
@given(seed=seeds)
def test_chunks_that_were_cut_down_give_the_same_result(name, seed):
    rng = np.random.default_rng(seed)
    call = random_call(name, rng, "i1")
    while call.may_need_whole_planes:
        call = random_call(name, rng, "i1")
    arrays = [da.from_array(a, random_chunks(rng, a)) for a in call.arrays]
    with slabs(seed % 2), dask.config.set({"array.chunk-size": call.want[0].nbytes // 8 + 1}):
        check(call, arrays)


@pytest.mark.parametrize("order", ["CFO", "OCF", "OFC"])
@pytest.mark.parametrize("limit", [200, 1000, 10_000])
def test_flattened_columns_at_any_chunk_size(order, limit):
    x, options = np.arange(420, dtype="i2").reshape(2, 5, 6, 7), {"flatten": True, "order": order}
    with dask.config.set({"array.chunk-size": limit}):
        y = ck.im2col(da.from_array(x, (1, 3, 3, 4)), (2, 3), **options)
    assert chunk_bytes(y) <= limit
    assert_same(y.compute(scheduler="sync"), ck.reference.im2col(x, (2, 3), **options))
