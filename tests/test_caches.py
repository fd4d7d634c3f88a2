"""Arguments and plans are remembered in bounded caches, and no call can tell."""

import gc
import pickle
import sys
import tracemalloc
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
from api_calls import call_of, taking

import convkit as ck
from convkit._ext.core.cache import Cache, Cached, Memo
from convkit._ops import mapped


class Pair(NamedTuple):
    low: int
    high: int


@pytest.fixture
def serial():
    """A memo that gives each new key a new object."""
    return Memo(lambda *_: object())


def test_values_that_compare_equal_keep_their_own_entries(serial):
    scalars = [1, 1.0, True, np.True_, np.int8(1), np.float32(1), np.array([1]), np.array([[1]])]
    scalars += [0, 0.0, -0.0, False, None, np.nan, -np.nan, "1", np.dtype("f8"), np.dtype(">f8")]
    values = [*scalars, *((v,) for v in scalars), *([v] for v in scalars), (), []]
    results = [serial(value) for value in values]
    assert len(set(results)) == len(values)
    assert [serial(value) for value in values] == results


def test_a_subclass_of_tuple_counts_as_its_items(serial):
    assert serial(Pair(1, 2)) is serial((1, 2))
    assert serial(Pair(1, 2.0)) is not serial((1, 2))


@pytest.mark.parametrize("kind", [Memo, Cached])
def test_only_the_least_recently_used_are_forgotten(kind):
    serial = kind(lambda *_: object())
    first, favourite = serial(-1), serial(-2)
    for n in range(10_000):
        latest = serial(n)
        assert serial(-2) is favourite
    assert serial(n) is latest
    assert serial(-1) is not first


@pytest.mark.parametrize("capacity", [1, 4, 32])
def test_a_cache_stays_nearly_full_of_the_latest(capacity):
    cache = Cache(capacity)
    for n in range(100):
        assert cache.put(n, -n) == -n
        assert min(n + 1, capacity - capacity // 8) <= len(cache) <= capacity
    assert [n for n in range(100) if cache.get(n) is not None] == list(range(100 - len(cache), 100))
    assert len(pickle.loads(pickle.dumps(cache))) == 0


@pytest.mark.cpu_backend
def test_clear_caches_gives_back_plans_packings_and_the_kept_block():
    w = np.ones((64, 64, 3, 3), "f4")
    layer = ck.PreparedConv(w)
    ck.clear_caches()
    tracemalloc.start()
    try:
        want = layer(np.ones((64, 20, 20), "f4"))
        for n in range(200):
            ck.max_pool(np.ones(n + 2), 2), ck.correlate(np.ones(n + 2), [1, 2])
        ck.pad(np.zeros(1, "u1"), (0, 33 << 20))
        held = tracemalloc.get_traced_memory()[0]
        ck.clear_caches()
        gc.collect()
        left = tracemalloc.get_traced_memory()[0] - want.nbytes
    finally:
        tracemalloc.stop()
    assert held > (33 << 20 if sys.platform == "linux" else w.nbytes)
    assert left < w.nbytes
    np.testing.assert_array_equal(layer(np.ones((64, 20, 20), "f4")), want)


@pytest.mark.parametrize(
    ("argument", "good"), [("stride", 1), ("dilation", 1), ("padding", 0), ("groups", 1)]
)
def test_a_remembered_size_does_not_let_its_equals_through(argument, good):
    for name in taking(argument):
        call = call_of(name)
        if "pool_grad" in name and argument == "stride":
            call.arguments["dy"] = np.ones((2, 2, 4, 4))
        call(**{argument: good})
        for equal in (float(good), bool(good), np.float64(good), np.bool_(good)):
            with pytest.raises(TypeError, match=argument):
                call(**{argument: equal})


@pytest.mark.parametrize("container", [list, np.array])
def test_an_argument_may_change_between_calls(container):
    x, widths, fill = np.ones(1), container([[1, 0]]), np.array(5.0)
    prepared = ck.PreparedConv([[[1]]], padding=widths, fill_value=fill)
    assert ck.pad(x, widths, constant_values=fill).tolist() == [5, 1]
    widths[0][1], fill[()] = 2, 6
    assert ck.pad(x, widths, constant_values=fill).tolist() == [6, 1, 6, 6]
    assert ck.pad(x, container([[1, 0]]), constant_values=np.array(5.0)).tolist() == [5, 1]
    assert prepared(x[None]).tolist() == [[5, 1]]


def test_the_sign_of_a_zero_fill_is_kept():
    for zero in (0, -0.0, 0.0):
        assert np.signbit(ck.pad([1.0], 1, constant_values=zero)[0]) == np.signbit(zero)


def test_a_convolve_geometry_keeps_the_specs_in_use_and_clear_caches_drops_them():
    g, x = ck.ConvolveGeometry((4,), (2,)), np.arange(4.0)
    with mock.patch.object(mapped, "_max_spec", wraps=mapped._max_spec) as describe:
        for batch in range(100):
            ck.mapped.avg_pool(np.ones((batch, 4)), g)
            ck.mapped.max_pool(x, g)
        assert describe.call_count == 1
        assert len(g._specs) <= 32
        ck.clear_caches()
        assert ck.mapped.max_pool(x, g).tolist() == [1, 2, 3]
        assert describe.call_count == 2
