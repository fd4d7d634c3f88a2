"""The CPU pools at the edges: accuracy, range, huge geometry, memory and unusual arrays."""

import tracemalloc

import numpy as np
import pytest
from guarded import SIDES, guarded
from pool_cases import assert_close
from strategies import LAYOUTS, assert_same, normal, small_integers

import convkit as ck
from convkit import reference
from convkit._backends.cpu import memory
from convkit._backends.cpu.filter import pools
from convkit._backends.cpu.pool import forward, gradients

every_set = pytest.mark.usefixtures("instruction_set")
MIB = 1 << 20


def check_every_pool(x, kernel, **window):
    """Hold the window pools and their gradients to the reference."""
    for name in "max_pool", "avg_pool", "lp_pool":
        got = getattr(ck, name)(x, kernel, **window)
        assert_close(got, getattr(reference, name)(x, kernel, **window))
    indices = ck.max_pool(x, kernel, **window, return_indices=True)[1]
    assert_same(indices, reference.max_pool(x, kernel, **window, return_indices=True)[1])
    dy = small_integers(np.random.default_rng(1), indices.shape, x.dtype)
    for name, second in ("max_pool_grad", x), ("avg_pool_grad", x.shape):
        got = getattr(ck, name)(dy, second, kernel, **window)
        assert_close(got, getattr(reference, name)(dy, second, kernel, **window), scale=1)


@every_set
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "padding"),
    [
        ((2, 9, 112, 112), 3, 2, 1),
        ((2, 40, 56, 56), 2, 2, 0),
        ((2, 70, 20, 20), 5, 1, 2),
        ((2, 33, 35, 35), 3, 1, 1),
        ((1, 2, 32, 64, 64), 2, 2, 0),
        ((2, 300, 7, 7), 7, 7, 0),
        ((1, 1, 300, 701), 3, 3, 0),
        ((1, 2, 2, 40001), 2, 2, 1),
        ((1, 45, 14, 14), 5, 3, 0),
        ((1, 3, 5, 2001), 4, 4, 2),
    ],
)
def test_network_layers(shape, kernel, stride, padding, layout):
    x = small_integers(np.random.default_rng(0), shape, "f4", limit=99)
    x = guarded(np.moveaxis(x, 1, -1) if layout == "channels_last" else x)
    check_every_pool(x, kernel, stride=stride, padding=padding, layout=layout)


@every_set
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("kernel", "stride", "padding"), [(3, 3, 0), (4, 5, 1), (9, 3, 10)])
def test_strided_rows_of_every_length(kernel, stride, padding, dtype):
    rng = np.random.default_rng(0)
    for windows in 1, 2, 3, 7, 8, 9, 15, 16, 17, 33, 70:
        shape = (rng.choice([1, 3, 21]), windows * stride + rng.integers(kernel))
        x = guarded(small_integers(rng, shape, dtype), SIDES[windows % 2])
        check_every_pool(x, (kernel,), stride=stride, padding=padding + (shape[1] < kernel))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("shape", [(1, 3_000_001, 1), (1, 200_001, 9), (1, 1500, 1501, 1)])
def test_millions_of_equal_cells_average_to_themselves(shape, dtype, threaded):
    cell = np.array(0.1, dtype)
    x, spatial = np.full(shape, cell), shape[1:-1]
    for bins in 1, 2:
        mean = ck.adaptive_avg_pool(x, (bins,) * len(spatial), layout="channels_last")
        assert_close(mean, np.full(mean.shape, cell))
    norm = ck.lp_pool(x, spatial, layout="channels_last")
    assert_close(norm, np.full(norm.shape, float(cell) * np.prod(spatial) ** 0.5, dtype))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c16"])
def test_a_cell_in_many_windows_sums_them_accurately(dtype):
    n, cell = 100_000, np.array(0.1, dtype)
    dy, want = np.full(n, cell), np.array([cell.item() * n], dtype)
    window = {"stride": 1, "padding": n - 1}
    assert_close(ck.max_pool_grad(dy, [1.0], n, **window), want)
    assert_close(ck.avg_pool_grad(dy, (1,), n, **window), want)


@pytest.mark.parametrize("value", [7, np.nan])
def test_the_first_winner_of_a_huge_window(value, threaded):
    x = np.zeros((1500, 1601), "f4")
    x[701, 1600] = x[702, 3] = x[1499, 0] = value
    for view in x, np.asfortranarray(x):
        largest, index = ck.max_pool(view, x.shape, return_indices=True)
        assert_same(largest, np.array([[value]], "f4"))
        assert index.item() == 701 * 1601 + 1600
        dx = ck.max_pool_grad([[2.0]], view, x.shape)
        assert dx[701, 1600] == dx.sum() == 2


@every_set
@pytest.mark.parametrize("p", [0.25, 0.7, 1, 2, 3, 3.3, 16, 1000, 1e300])
@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
def test_lp_pool_scales_with_its_input_over_the_whole_range(dtype, p):
    info = np.finfo(dtype)
    x = normal(np.random.default_rng(0), (40, 4), dtype)
    lengths = np.abs(x.astype("c16"))
    largest = lengths.max(axis=1, keepdims=True)
    want = largest * ((lengths / largest) ** p).sum(axis=1, keepdims=True) ** (1 / p)
    for exponent in np.linspace(info.minexp + 12, info.maxexp - 12, 15).astype(int):
        scale = 2.0 ** exponent.item()
        assert_close(ck.lp_pool(x * scale, (1, 4), p=p), (want * scale).astype(info.dtype))


@pytest.mark.parametrize("p", [1e-300, 0.01, 0.5, 2, 2.5])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_norm_of_one_extreme_cell_is_that_cell(dtype, p):
    info = np.finfo(dtype)
    for cell in info.smallest_subnormal, info.tiny, info.max / 2, 0:
        assert_close(ck.lp_pool(np.array([0, -cell], dtype), 2, p=p), np.array([cell], dtype))


def test_a_divisor_beyond_float32():
    x = np.array([1e-30, 1e-30], "f4")
    assert_close(ck.avg_pool(x, 2, divisor=1e-60), np.array([2e30], "f4"))


def test_means_of_integers_are_correctly_rounded():
    assert_same(ck.avg_pool(np.ones((49, 49), "i1"), (7, 7)), np.ones((7, 7)))


@pytest.mark.parametrize(
    "window",
    [
        {"stride": 2**62},
        {"stride": 2**40, "padding": 2**41},
        {"stride": 2**40 + 1, "padding": ((2**40 - 3, 2**41),)},
        {"stride": 1, "dilation": 2**60, "padding": 2**60},
        {"stride": 2**50 + 1, "dilation": 2**50, "padding": ((2**51 - 5, 2**51),)},
        {"stride": 1, "padding": ((-30, 40),)},
        {"stride": 2, "padding": ((40, -30),)},
        {"stride": 1, "padding": 700},
    ],
)
def test_huge_strides_dilations_and_pads(window):
    check_every_pool(guarded(normal(np.random.default_rng(0), (3, 21)) ** 2), (3,), **window)


@pytest.mark.parametrize("cells", [5, 300_000])
def test_a_huge_kernel_costs_only_the_cells_that_it_meets(cells):
    x, window = np.arange(cells, dtype="f8"), {"stride": 10**15, "padding": 3 * 10**15}
    kernel = 2 * 10**15
    hit = np.array([0, 0, 1, 1, 0], bool)
    largest, indices = ck.max_pool(x, kernel, **window, return_indices=True)
    assert_same(largest, np.where(hit, cells - 1, -np.inf))
    assert_same(indices, np.where(hit, cells - 1, -1))
    assert_same(ck.avg_pool(x, kernel, **window), hit * x.mean())
    dy = np.full(5, float(cells))
    assert_same(ck.avg_pool_grad(dy, x.shape, kernel, **window), np.full(cells, 2.0))
    assert_same(ck.max_pool_grad(dy, x, kernel, **window), 2.0 * cells * (x == cells - 1))


def test_taps_further_apart_than_scratch_is_long(threaded):
    x = small_integers(np.random.default_rng(0), (700_003,), "f4", limit=99)
    check_every_pool(x, 3, stride=2, dilation=300_001, padding=7)


def test_empty_arrays():
    check_every_pool(np.zeros((0, 3, 8, 8), "f4"), 2)
    check_every_pool(np.zeros((2, 0, 8, 8), "f4"), 2)
    check_every_pool(np.zeros((2, 3, 0, 40), "f4"), 2, padding=1)


def test_broadcast_and_many_batch_axes():
    rng = np.random.default_rng(0)
    check_every_pool(np.broadcast_to(small_integers(rng, (3, 1, 40)), (2, 3, 9, 40)), 3)
    check_every_pool(np.broadcast_to(small_integers(rng, (9, 1)), (2, 3, 9, 40)), 3)
    check_every_pool(small_integers(rng, (2,) * 14).T, (2, 2))
    for layout in LAYOUTS:
        x = small_integers(rng, (2,) * 11).T
        check_every_pool(x, (2,) * 8, stride=1, padding=((1, 0),) * 8, layout=layout)


def test_indices_past_32_bits():
    x = np.broadcast_to(np.arange(4, dtype="f4"), (2**31, 4))
    _, indices = ck.max_pool(x, (2, 4), stride=(2**30 + 1, 1), return_indices=True)
    assert indices.tolist() == [[3], [(2**30 + 1) * 4 + 3]]


def test_reads_past_cell_two_to_the_31():
    x = np.zeros((2**21 + 1, 1024), np.uint8)  # untouched pages cost nothing
    x[-1, -3:] = 2, 8, 6
    window = {"kernel_size": (1, 1024), "stride": 2**20}
    largest, indices = ck.max_pool(x, **window, return_indices=True)
    assert (largest[-1].item(), indices[-1].item()) == (8, x.size - 2)
    assert ck.avg_pool(x, **window).ravel().tolist() == [0, 0, 1 / 64]


@pytest.mark.slow
def test_adjoints_write_past_cell_two_to_the_31():
    x = np.zeros((2**21 + 1, 1024), np.uint8)
    x[-1, -2] = 8
    window = {"kernel_size": (1, 1024), "stride": 2**20}
    dy, indices = (
        np.array([[0], [0], [1024]], "f2"),
        ck.max_pool(x, **window, return_indices=True)[1],
    )
    unpooled = ck.max_unpool((dy > 0).view("u1"), indices, x.shape, spatial_ndim=2)
    assert (unpooled[-1, -2], np.count_nonzero(unpooled)) == (1, 1)
    del unpooled
    dx = ck.max_pool_grad(dy, x, **window).view("u2")
    assert (dx.view("f2")[-1, -2], np.count_nonzero(dx)) == (1024, 1)
    del dx
    dx = ck.avg_pool_grad(dy, x.shape, **window)
    assert (dx[-1].tolist(), np.count_nonzero(dx.view("u2"))) == ([1] * 1024, 1024)


class _Planned(Exception):
    pass


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f2", "f4", "c16"])
@pytest.mark.parametrize(
    ("shape", "kernel", "window"),
    [
        ((1, 1, 10**9), (3,), {"stride": 1}),
        ((1, 1, 10**9), (10**8,), {"stride": 1}),
        ((1, 1, 10**9), (10**9,), {}),
        ((1, 1, 10**9), (5,), {"stride": 3, "dilation": 10**8}),
        ((1, 2, 30000, 30000), (2001, 2001), {"stride": 1}),
        ((1, 10**6, 30, 30), (13, 13), {"stride": 1}),
        ((4, 64, 300, 300, 300), (31, 31, 31), {"stride": 2, "dilation": 3}),
        ((1, 3, *[12] * 8), (7,) * 8, {"stride": 1, "padding": 3}),
    ],
)
def test_scratch_stays_under_the_limit(shape, kernel, window, dtype, layout, monkeypatch):
    """Plans for arrays too large to allocate, which are never run."""
    monkeypatch.setattr(pools, "_suits_programs", lambda *_: False)  # They have their own test.

    def stopping(planner):
        def stop(*arguments, **options):
            plan = planner(*arguments, **options)
            raise _Planned((plan[0] if isinstance(plan, tuple) else plan).scratch_bytes)

        return stop

    def unallocated(shape, dtype):
        steps = memory.dense_steps(shape, np.dtype(dtype).itemsize)
        return np.lib.stride_tricks.as_strided(np.zeros(1, dtype), shape, steps, writeable=False)

    for module, name in (
        (forward, "make_plan"),
        (gradients, "_plan_spread"),
        (gradients, "_plan_scatter"),
    ):
        monkeypatch.setattr(module, name, stopping(getattr(module, name)))
    for module in forward, gradients:
        monkeypatch.setattr(module, "empty", unallocated)
    pooled = (
        *shape[:2],
        *ck.Geometry(shape[2:], kernel, **{"stride": kernel, **window}).output_shape,
    )
    if layout == "channels_last":
        shape, pooled = ((s[0], *s[2:], s[1]) for s in (shape, pooled))
    x, real, dy = unallocated(shape, dtype), unallocated(shape, "f4"), unallocated(pooled, dtype)
    for function, operands in [
        (ck.max_pool, [real]),
        (ck.avg_pool, [x]),
        (ck.lp_pool, [x]),
        (ck.max_pool_grad, [dy, real]),
        (ck.avg_pool_grad, [dy, shape]),
    ]:
        with pytest.raises(_Planned) as planned:
            function(*operands, kernel, **window, layout=layout)
        # Partial results, which all threads share, take at most 4 MiB more.
        assert planned.value.args[0] <= 28 * MIB


@pytest.mark.parametrize("dtype", ["u1", "f2", ">f4"])
def test_no_whole_array_is_converted(dtype):
    x = np.ones((1, 1, 1500, 1500), dtype)
    y, indices = ck.max_pool(x, 2, return_indices=True)
    y, indices = y.astype(dtype), indices.astype("i4")
    for call in (
        lambda: ck.max_pool(x, 2),
        lambda: ck.avg_pool(x, 2),
        lambda: ck.lp_pool(x, 2),
        lambda: ck.max_unpool(y, indices, x.shape),
        lambda: ck.max_pool_grad(y, x, 2),
        lambda: ck.avg_pool_grad(y, x.shape, 2),
    ):
        tracemalloc.start()
        try:
            result = call()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert peak - result.nbytes < MIB // 4
