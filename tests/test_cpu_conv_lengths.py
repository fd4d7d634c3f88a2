"""Long axes: lengths that share a plan, and gradients through the padding of large images."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
from conv_cases import DIRECT_KERNELS, GRADIENT_KERNELS, SEARCHING, assert_accurate, forcing
from guarded import SIDES, guarded
from hypothesis import given, settings
from hypothesis import strategies as st
from machines import planning
from strategies import LAYOUTS, assert_same, seeds, small_integers

import convkit as ck
from convkit import reference
from convkit._backends.cpu.conv import costs, margins, transposed

MODES = ("edge", "reflect", "symmetric", "wrap")


def long_case(seed, stride):
    """x, w, y and options, with one axis or two that are long enough to be rounded."""
    rng = np.random.default_rng(seed)
    lengths = [[1200], [1200], [4, 700], [700, 3], [290, 290]][rng.integers(5)]
    spatial = [int(rng.integers(n - n // 2 * (n > 300), n + 9)) for n in lengths]
    most = 2 if lengths[0] == 290 else 20
    groups = int(rng.integers(1, 3))
    channels, filters = map(int, rng.integers(1, most, 2))
    kernel = [int(rng.integers(2, 6 if n > 20 else 4)) for n in spatial]
    options = {
        "stride": int(rng.integers(1, stride + 1)),
        "padding": [tuple(rng.integers(0, 4, 2).tolist()) for _ in spatial],
        "padding_mode": ("constant", "reflect")[rng.integers(2)],
        "layout": LAYOUTS[rng.integers(2)],
        "groups": groups,
    }
    x = small_integers(rng, (groups * channels, *spatial), "f4")
    x = np.moveaxis(x, 0, -1).copy() if options["layout"] == "channels_last" else x
    w = small_integers(rng, (groups * filters, channels, *kernel), "f4")
    return x, w, reference.conv(x, w, **options), options


machines = st.sampled_from([{}, {"l2": 32 << 10, "partial_terms": 16, **SEARCHING}])


@pytest.mark.parametrize("kernel", DIRECT_KERNELS)
@settings(max_examples=12)
@given(seeds, machines, st.sampled_from(SIDES))
def test_each_kernel_takes_its_true_lengths(threaded, kernel, seed, machine, side):
    x, w, y, options = long_case(seed, 2)
    with forcing(kernel, **machine) as ran:
        got = ck.conv(guarded(x, side), w, algorithm="direct", out=guarded(y + 1, side), **options)
        dx = ck.conv_grad_input(guarded(y, side), w, x.shape, algorithm="direct", **options)
    assert ran
    assert_same(got, y)
    assert_same(dx, reference.conv_grad_input(y, w, x.shape, **options))


@pytest.mark.parametrize("kernel", GRADIENT_KERNELS)
@settings(max_examples=12)
@given(seeds, machines, st.sampled_from(SIDES))
def test_each_gradient_takes_its_true_lengths(threaded, kernel, seed, machine, side):
    x, w, y, options = long_case(seed, 2)
    arguments = guarded(np.sign(y), side), guarded(x, side), w.shape[2:]
    with forcing(kernel, task_cycles=100, **machine) as ran:
        got = ck.conv_grad_weight(*arguments, algorithm="direct", **options)
    assert ran
    assert_same(got, reference.conv_grad_weight(*arguments, **options))


@settings(max_examples=15)
@given(seeds, machines, st.sampled_from(SIDES))
def test_winograd_takes_its_true_lengths(threaded, seed, machine, side):
    x, w, y, options = long_case(seed, 1)
    arguments = guarded(np.sign(y), side), guarded(x, side), w.shape[2:]
    with planning(task_cycles=100, **machine):
        got = ck.conv(arguments[1], w, algorithm="winograd", out=guarded(y + 1, side), **options)
        dw = ck.conv_grad_weight(*arguments, algorithm="winograd", **options)
    assert_accurate(got, y)
    assert_accurate(dw, reference.conv_grad_weight(*arguments, **options))


def test_lengths_share_plans_and_bits_do_not_depend_on_earlier_calls():
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((4, 2000), "f4"), rng.standard_normal((3, 4, 9), "f4")

    def results(lengths):
        ck.clear_caches()
        return {n: ck.conv(x[:, :n].copy(), w, padding="same").tobytes() for n in lengths}

    with mock.patch.object(costs, "search", wraps=costs.search) as search:
        rising = results(range(1030, 2000))
    assert search.call_count < 100
    assert rising == results(range(1999, 1029, -1))


@settings(max_examples=100)
@given(st.data(), st.sampled_from(MODES), st.sampled_from(["f4", "c16", "i2"]), seeds)
def test_a_gradient_in_place_with_slabs_of_padding(data, mode, dtype, seed):
    rng, rank = np.random.default_rng(seed), data.draw(st.integers(1, 3))
    spatial, kernel = rng.integers(9, 16, rank).tolist(), rng.integers(1, 4, rank).tolist()
    options = {
        "stride": rng.choice([1, 1, 2, 5], rank).tolist(),
        "dilation": rng.integers(1, 3, rank).tolist(),
        "padding": rng.integers(-2, 12, (rank, 2)).tolist(),
    }
    output = ck.Geometry(spatial, kernel, **options).output_shape
    w, dy = (small_integers(rng, s, dtype) for s in ((1, 2, *kernel), (2, 1, *output)))
    arguments = dy, w, (2, 2, *spatial)
    with mock.patch.object(transposed, "_SLAB_CELLS", -(10**9)):
        got = ck.conv_grad_input(*arguments, padding_mode=mode, **options)
    assert_same(got, reference.conv_grad_input(*arguments, padding_mode=mode, **options))


def folded_cells(*arguments, **options):
    """A gradient, and the padded cells that were computed apart for it."""
    with mock.patch.object(margins, "fold", wraps=margins.fold) as fold:
        result = ck.conv_grad_input(*arguments, **options)
    return result, sum(call.args[1].size for call in fold.call_args_list)


@pytest.mark.parametrize("mode", MODES)
def test_only_the_padding_of_a_long_signal_is_folded(mode):
    rng = np.random.default_rng(0)
    arguments = small_integers(rng, (1, 10**5), "f4"), small_integers(rng, (1, 1, 7), "f4")
    options = {"input_shape": (1, 10**5), "padding": 3, "padding_mode": mode}
    got, cells = folded_cells(*arguments, **options)
    assert cells == 6
    assert_same(got, reference.conv_grad_input(*arguments, **options))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("stride, dilation", [(1, 10**4), (10**4, 10**4), (10007, 9973), (6000, 1)])
def test_only_the_positions_that_are_read_are_folded(mode, stride, dilation):
    rng, pad = np.random.default_rng(0), 10**4
    options = {"stride": stride, "dilation": dilation, "padding": pad}
    windows = ck.Geometry((9, 9), 3, **options).output_shape
    dy, w = small_integers(rng, (1, *windows), "f8"), small_integers(rng, (1, 1, 3, 3), "f8")
    got, cells = folded_cells(dy, w, (1, 9, 9), padding_mode=mode, **options)
    assert cells <= dy.size * w.size
    read = np.pad(np.arange(9), pad, mode)[
        np.add.outer(np.arange(windows[0]) * stride, np.arange(3) * dilation)
    ]
    hits = np.eye(9)[read]  # (window, tap, cell)
    assert_same(got[0], np.einsum("ij,st,isa,jtb->ab", dy[0], w[0, 0], hits, hits))


@pytest.mark.parametrize("mode, cell", [("edge", 0), ("wrap", -1)])
@pytest.mark.parametrize("length", [100, 10**6])
def test_float16_is_rounded_only_after_its_padding_is_added(length, mode, cell):
    # The cell gets 80,000 from inside, which float16 cannot hold, and -40,000 from the padding.
    dy, w = np.zeros((3, 1, length), "f2"), np.array([[[-1, 2, 0]]], "f2")
    dy[:, 0, [0, cell]] = 40_000
    dx = ck.conv_grad_input(dy, w, dy.shape, padding=1, padding_mode=mode)
    assert dx[:, 0, cell].tolist() == [40_000] * 3


@pytest.mark.parametrize("length, mode", [(2 * 10**6, "wrap"), (1000, "reflect")])
def test_wide_padding_is_folded_within_the_promised_scratch(length, mode):
    pad, w = 2 * 10**6, np.ones((1, 1, 3), "f4")
    dy = np.ones((1, length + 2 * pad - 2), "f4")
    tracemalloc.start()
    dx = ck.conv_grad_input(dy, w, (1, length), padding=pad, padding_mode=mode)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - dx.nbytes < 20 << 20
    assert dx.sum(dtype="f8") == 3 * dy.size
