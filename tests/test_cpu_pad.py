"""The CPU's pad, against `numpy.pad` and the reference."""

import numpy as np
import pytest
from guarded import SIDES, guarded
from hypothesis import given, settings
from hypothesis import strategies as st
from lowering_cases import (
    MODES,
    OPAQUE_DTYPES,
    Machine,
    machines,
    random_bits,
    same_bits,
    seeds,
    storages,
    stored,
)

import convkit as ck
from convkit import reference


def random_pad(rng, rank, amounts):
    longest = [(0, 30, 9, 5, 3)[rank - 1]] * (rank - 1) + [rng.choice([4, 20, 200])]
    shape = tuple(int(rng.integers(1, n + 1)) for n in longest)
    widths = rng.choice(amounts, (rank, 2))
    widths[rng.random(rank) < 0.15 * rank] = 0
    return shape, widths


@settings(max_examples=150)
@given(
    st.integers(1, 5),
    st.sampled_from(MODES),
    st.sampled_from(OPAQUE_DTYPES[:-1]),
    storages,
    st.sampled_from(SIDES),
    machines,
    seeds,
)
def test_agrees_with_numpy(rank, mode, dtype, storage, side, machine, seed):
    rng = np.random.default_rng(seed)
    shape, widths = random_pad(rng, rank, [0, 1, 1, 2, 3, 5, 8, 33 if rank < 3 else 1])
    x = stored(random_bits(rng, shape, dtype), storage)
    cells = np.pad(np.arange(1, x.size + 1).reshape(shape), widths, mode)
    want = np.concatenate([np.zeros(1, dtype), x.ravel()], dtype=dtype)[cells]
    out = guarded(random_bits(rng, want.shape, dtype), side)
    with machine.applied():
        ck.pad(x, widths, mode, out=out)
    same_bits(out, want)


@settings(max_examples=100)
@given(st.integers(1, 4), st.sampled_from(("constant", *MODES)), machines, seeds)
def test_crops_and_fills_agree_with_the_reference(rank, mode, machine, seed):
    rng = np.random.default_rng(seed)
    shape, widths = random_pad(rng, rank, [-5, -2, -1, 0, 1, 2, 7])
    left = shape + (widths if mode == "constant" else np.minimum(widths, 0)).sum(1)
    widths[left < 1] = 1
    x = guarded(rng.integers(100, 200, shape, np.int32))
    fills = rng.integers(0, 99, (rank, 2)).tolist() if seed % 2 else 9
    with machine.applied():
        got = ck.pad(x, widths, mode, constant_values=fills)
    same_bits(got, reference.pad(x, widths, mode, constant_values=fills))


@pytest.mark.parametrize("mode", MODES)
def test_every_short_row(mode, instruction_set):
    rng = np.random.default_rng(0)
    with Machine(instruction_set).applied():
        for dtype in ("u1", "u2", "u4", "u8"):
            for width in range(1, 160 // np.dtype(dtype).itemsize):
                x = random_bits(rng, (2, 3, width), dtype)
                widths = ((0, 0), (1, 0), (width % 5, width % 7))
                same_bits(ck.pad(x, widths, mode), np.pad(x, widths, mode))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("width", [15, 31, 61, 500, 1019, 1023, 1024, 1100, 5000])
def test_streamed_rows_at_any_alignment(width, mode, instruction_set):
    x, widths = random_bits(np.random.default_rng(0), (3, 40, width), "u1"), (1, 3)
    want = np.pad(x, widths, mode)
    for offset in 0, 1, 37, 63:
        block = np.full(want.size + 128, 99, "u1")
        with Machine(instruction_set, threads=2, stream=True).applied():
            ck.pad(x, widths, mode, out=block[offset : offset + want.size].reshape(want.shape))
        same_bits(block, np.pad(want.ravel(), (offset, 128 - offset), constant_values=99))


def test_later_axes_fill_the_corners():
    x, fills = np.zeros((3, 40, 2)), ((1, 2), (3, 4), (5, 6))
    same_bits(ck.pad(x, 2, constant_values=fills), np.pad(x, 2, constant_values=fills))


def test_degenerate_arrays():
    assert ck.pad(np.float32(3), 1).tolist() == 3
    assert ck.pad(np.ones((0, 2)), ((1, 0), (0, 1)), constant_values=4).tolist() == [[4, 4, 4]]
    assert ck.pad(np.ones((0, 2)), 1, "edge", axes=1).shape == (0, 4)
    assert ck.pad(np.ones((1,) * 64), 1, axes=-1).ravel().tolist() == [0, 1, 0]


@pytest.mark.parametrize("far", [9, 2**62])
def test_padding_that_the_other_side_crops(far):
    assert ck.pad([1, 2, 3], (far, -far), constant_values=(7, 8)).tolist() == [7, 7, 7]
    assert ck.pad([1, 2, 3], (-far, far), constant_values=(7, 8)).tolist() == [8, 8, 8]


@pytest.mark.parametrize("mode", ["constant", "replicate", "reflect", "circular"])
def test_agrees_with_torch(mode):
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).standard_normal((2, 3, 5, 9, 37), np.float32)
    want = torch.nn.functional.pad(torch.from_numpy(x), (20, 3, 0, 7, 2, 1), mode)
    same_bits(ck.pad(x, ((2, 1), (0, 7), (20, 3)), mode, axes=(2, 3, 4)), want.numpy())


@pytest.mark.parametrize("mode", MODES)
def test_ten_padded_axes(mode):
    x = stored(random_bits(np.random.default_rng(0), (2,) * 10, "u2"), "fortran")
    widths = [(1, 0), (0, 1)] * 4 + [(0, 1), (3, 2)]
    same_bits(ck.pad(x, widths, mode), np.pad(x, widths, mode))


def test_reads_past_cell_two_to_the_31():
    x = np.zeros(2**31 + 2, np.uint8)  # untouched pages cost nothing
    x[-2:] = 5, 6
    assert ck.pad(x, (1 - 2**31, 2), "reflect").tolist() == [0, 5, 6, 5, 0]


@pytest.mark.slow
def test_writes_past_cell_two_to_the_31():
    padded = ck.pad(np.array([[5, 6]], np.uint8), ((2**21, 0), (1022, 1)), constant_values=1)
    assert padded.size > 2**31
    assert padded[-1, -4:].tolist() == [1, 5, 6, 1]
    assert padded[:-1].min() == padded[:-1].max() == 1
