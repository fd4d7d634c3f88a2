"""Dask graphs on worker processes, to which every task must be pickled."""

import os

import numpy as np
import pytest
from library_cases import HALO_FUNCTIONS, as_tuple, assert_close, random_call, random_chunks
from strategies import MODES, assert_same

import convkit as ck
from convkit import ndimage

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        assert len(set(client.run(os.getpid).values()) - {os.getpid()}) == 2
        yield client


@pytest.mark.parametrize("name", HALO_FUNCTIONS)
def test_any_chunking(client, name):
    rng = np.random.default_rng(0)
    for _ in range(3):
        call = random_call(name, rng, "f4")
        while call.may_need_whole_planes:
            call = random_call(name, rng, "f4")
        call.on(*call.arrays)  # Fills the spec's plans, which must stay out of the graph.
        lazy = as_tuple(call.on(*(da.from_array(a, random_chunks(rng, a)) for a in call.arrays)))
        for got, want in zip(client.gather(client.compute(lazy)), call.want, strict=True):
            assert_close(got, want, call)


@pytest.mark.parametrize("mode", MODES)
def test_a_stride_that_does_not_divide_the_chunks_and_a_halo_wider_than_one(client, mode):
    x, kernel = np.arange(110).reshape(10, 11) ** 2, np.arange(6).reshape(2, 3)
    options = {"stride": (2, 3), "dilation": (7, 5), "padding": (6, 12), "padding_mode": mode}
    lazy = ck.correlate(da.from_array(x, (5, 2)), kernel, **options)
    assert_same(client.compute(lazy).result(), ck.reference.correlate(x, kernel, **options))


def test_filters_whose_halos_travel_between_workers(client):
    x = np.random.default_rng(0).integers(0, 4096, (400, 420), np.uint16)

    def filtered(x):
        blurred = ndimage.gaussian_filter(x, 1.5, mode=("wrap", "mirror"), output=float)
        return ndimage.median_filter(blurred, footprint=np.eye(3))

    lazy = filtered(da.from_array(x, (200, 210)))
    assert_close(client.compute(lazy).result(), filtered(x))


def test_a_mapped_geometry_reaches_the_workers(client):
    g, x = ck.ConvolveGeometry((5,), (2,), stride=2), np.arange(15.0).reshape(3, 5)
    lazy = ck.mapped.max_pool(da.from_array(x, (1, 5)), g)
    assert_same(client.compute(lazy).result(), ck.reference.mapped.max_pool(x, g))
