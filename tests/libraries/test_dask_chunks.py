"""Dask results are lazy, and do not depend on the chunks."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from library_cases import (
    HALO_FUNCTIONS,
    PLANE_FUNCTIONS,
    WINDOW_POOLS,
    as_tuple,
    assert_close,
    random_call,
    random_chunks,
)
from strategies import MODES, assert_same, seeds

import convkit as ck

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

from dask_checks import check, never_computes, slabs  # noqa: E402


def check_any_chunking(name, seed):
    rng = np.random.default_rng(seed)
    call = random_call(name, rng, rng.choice(["f8", "i2"]))
    try:
        with slabs(seed % 2):
            check(call, [da.from_array(a, random_chunks(rng, a)) for a in call.arrays])
    except ValueError as error:
        if not (call.may_need_whole_planes and "cannot stay lazy" in str(error)):
            raise


@pytest.mark.parametrize("name", HALO_FUNCTIONS)
@settings(max_examples=4)
@given(seed=seeds)
def test_any_chunking_gives_the_same_result(name, seed):
    check_any_chunking(name, seed)


@pytest.mark.slow
@pytest.mark.parametrize("name", HALO_FUNCTIONS)
@settings(max_examples=120)
@given(seed=seeds)
def test_many_chunkings_give_the_same_result(name, seed):
    check_any_chunking(name, seed)


@pytest.mark.parametrize("name", [n for n in PLANE_FUNCTIONS if n != "mapped.conv_grad_weight"])
def test_whole_planes_may_have_a_chunked_batch(name):
    rng = np.random.default_rng(0)
    for _ in range(4):
        call = random_call(name, rng, "f8")
        if "mapped" in name:
            batch = call.arrays[0].ndim - len(call.args[0].input_shape)
            axes = range(batch)
        else:
            rank, ndim = call.options.get("spatial_ndim") or len(call.args[-1]), call.want[0].ndim
            last = call.options["layout"] == "channels_last"
            axes = [*range(ndim - rank - 1), ndim - 1 if last else ndim - rank - 1]
        check(call, [da.from_array(a, random_chunks(rng, a, axes)) for a in call.arrays])


LINE = ck.ConvolveGeometry((8,), (1,))
NEED_WHOLE_PLANES = {
    "adaptive_avg_pool": lambda x: ck.adaptive_avg_pool(x, 3),
    "adaptive_max_pool": lambda x: ck.adaptive_max_pool(x, 3),
    "max_unpool": lambda x: ck.max_unpool(x, x, (8,), spatial_ndim=1),
    "max_pool_grad": lambda x: ck.max_pool_grad(x, x, 1),
    "avg_pool_grad": lambda x: ck.avg_pool_grad(x, (8,), 1),
    "mapped.conv": lambda x: ck.mapped.conv(x, [[1]], LINE),
    "mapped.max_pool": lambda x: ck.mapped.max_pool(x, LINE),
    "padding_mode='edge'": lambda x: ck.col2im(x[None], (6,), 1, padding=1, padding_mode="edge"),
}


@pytest.mark.parametrize("subject", NEED_WHOLE_PLANES)
def test_a_function_that_needs_whole_planes_says_so(subject):
    x = da.arange(8, chunks=4)
    with never_computes():
        with pytest.raises(ValueError, match=f"{subject}.* cannot stay lazy.*rechunk"):
            NEED_WHOLE_PLANES[subject](x)
        assert isinstance(NEED_WHOLE_PLANES[subject](x.rechunk(-1)), da.Array)


def test_the_reported_stride_that_does_not_divide_the_chunks():
    lines = (Path(__file__).parents[1] / "data" / "reports.jsonl").read_text().splitlines()
    (row,) = (row for row in map(json.loads, lines) if "da." in row["call"])
    assert eval(row["call"]).compute().ravel().tolist() == row["want"]


@pytest.mark.parametrize("name", ["im2col", *WINDOW_POOLS])
def test_every_stride_against_every_chunk_length(name):
    x, lazy, want = np.arange(10) * 7 % 11, [], []
    for chunk, stride in itertools.product((1, 3, 4), (2, 3, 5)):
        options = {"stride": stride, "padding": (2, 1), "ceil_mode": True}
        options |= {"count_include_pad": True} if name == "avg_pool" else {}
        options |= {"return_indices": True} if name in ("max_pool", "min_pool") else {}
        options |= {"q": 0.3} if name == "quantile_pool" else {}
        lazy += as_tuple(getattr(ck, name)(da.from_array(x, chunk), 4, **options))
        want += as_tuple(getattr(ck.reference, name)(x, 4, **options))
    for pair in zip(dask.compute(*lazy, scheduler="sync"), want, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("chunk", [1, 2, 5])
def test_every_stride_with_a_halo_wider_than_a_chunk(mode, chunk):
    x, kernel = np.arange(11) ** 2, [1, 100, 10_000]
    for stride in (1, 2, 3, 7):
        options = {"stride": stride, "dilation": 6, "padding": (13, 4), "padding_mode": mode}
        got = ck.correlate(da.from_array(x, chunk), kernel, **options)
        assert_same(got.compute(scheduler="sync"), ck.reference.correlate(x, kernel, **options))


def test_results_are_chunked_like_the_input():
    x = da.ones((4, 6, 30, 20), chunks=(1, 2, (10, 12, 8), 10))
    assert ck.correlate(x, np.ones((5, 4)), padding="same").chunks == x.chunks
    assert ck.conv(x, np.ones((6, 1, 3, 3)), groups=6, padding=1).chunks == x.chunks
    assert ck.conv(x, np.ones((8, 6, 3, 3)), padding=1).chunks[1] == (8,)
    assert ck.max_pool(x, 2).chunks == (*x.chunks[:2], (5, 6, 4), (5, 5))
    assert ck.pad(x, 1, "wrap", axes=2).chunks[2] == (11, 12, 9)
    assert ck.conv_transpose(x, np.ones((6, 1, 4, 4)), stride=2, padding=1).chunks[3] == (20, 20)


@pytest.mark.parametrize("mode", MODES)
def test_wide_padding_is_split_into_a_few_chunks(mode):
    y = ck.pad(da.arange(7, chunks=3), (900, 1000), mode)
    assert y.numblocks == (17,)
    assert_same(y.compute(scheduler="sync"), np.pad(np.arange(7), (900, 1000), mode))


@pytest.mark.parametrize(("mode", "needed"), [("reflect", {0, 1}), ("wrap", {0, 1, 9})])
def test_a_block_reads_only_the_chunks_that_it_needs(mode, needed):
    read = set()

    def load(block, block_id):
        read.add(block_id[0])
        return block

    x = da.ones(100, chunks=10).map_blocks(load, meta=np.empty(0))
    ck.correlate(x, np.ones(5), padding="same", padding_mode=mode)[:10].compute(scheduler="sync")
    assert read == needed


def test_different_calls_never_share_keys_and_equal_calls_do():
    x, w = da.arange(8.0, chunks=3), np.array([1.0, 2.0])
    first = ck.correlate(x, w, padding=1)
    assert first.name == ck.correlate(x, w, padding=1).name
    others = [
        ck.convolve(x, w, padding=1),
        ck.correlate(x, w + 1, padding=1),
        ck.correlate(x, w, padding=1, fill_value=1),
        ck.correlate(x, w, padding=(2, 0)),
        ck.correlate(x, w, padding=1, padding_mode="edge"),
    ]
    values = dask.compute(first, *others, scheduler="sync")
    assert len({tuple(v) for v in values}) == 6


def test_weights_are_copied_when_the_graph_is_built():
    w = np.array([1, 10])
    y = ck.correlate(da.arange(3, chunks=2), w)
    w[:] = 0
    assert y.compute().tolist() == [10, 21]


def test_blocks_ignore_the_backend_chosen_where_they_run():
    with ck.config(backend="dask"):
        assert ck.pad(da.arange(2, chunks=1), 1).compute(scheduler="sync").tolist() == [0, 0, 1, 0]


def test_refusals_compute_nothing():
    x = da.arange(8, chunks=4)
    with never_computes():
        with pytest.raises(ValueError, match="compute_chunk_sizes"):
            ck.pad(x[x > 2], 1)
        with pytest.raises(TypeError, match="masked"):
            ck.pad(da.ma.masked_greater(x, 2), 1)
        with pytest.raises(TypeError, match="lazy"):
            ck.pad(x, 1, out=da.zeros(10, dtype=int))
        with pytest.raises(TypeError, match="NumPy array, but kernel is a Dask array"):
            ck.correlate(np.ones(9), x)
        with pytest.raises(TypeError, match="list that holds a Dask array"):
            ck.pad([x, x], 1)
        with pytest.raises(TypeError, match="lazy Delayed"):
            ck.pad(dask.delayed(np.ones)(3), 1)
        with pytest.raises(TypeError, match="constant_values must be a constant"):
            ck.pad(x, 1, constant_values=x.max())
        with ck.config(backend="cpu"), pytest.raises(TypeError, match="Dask"):
            ck.pad(x, 1)
