"""What a filter's program costs: its scratch and its work, from plans that are never run."""

import math

import numpy as np
import pytest
from memory_use import MIB, traced

import convkit as ck
from convkit._backends.cpu import memory
from convkit._backends.cpu.filter import linear, pools, program

WINDOW_COPIES = 16  # as docs/filters.md promises, of 8 bytes a cell and plane


class _Planned(Exception):
    pass


def unallocated(shape, dtype):
    steps = memory.dense_steps(shape, np.dtype(dtype).itemsize)
    return np.lib.stride_tricks.as_strided(np.zeros(1, dtype), shape, steps, writeable=False)


@pytest.fixture
def planned(monkeypatch):
    """Gives the writer and the program of a call."""
    write = program.Writer.program

    def stop(writer, *arguments, **options):
        raise _Planned(writer, write(writer, *arguments, **options))

    def plan(function, *arguments, **options):
        with pytest.raises(_Planned) as caught:
            function(*arguments, **options)
        return caught.value.args

    monkeypatch.setattr(program.Writer, "program", stop)
    for module in linear, pools:
        monkeypatch.setattr(module, "empty", unallocated)
    ck.clear_caches()
    return plan


def disk(size):
    return ((np.indices(size).T / np.subtract(size, 1) - 0.5) ** 2).sum(-1).T <= 0.25


def kernel(size):
    return np.random.default_rng(0).random(size, "f4")


POOLED = {"stride": 1, "padding": "same", "padding_mode": "reflect"}
FILTERS = {
    "maximum": lambda x, size: ck.max_pool(x, size, **POOLED),
    "disk": lambda x, size: ck.min_pool(x, disk(size), **POOLED),
    "mean": lambda x, size: ck.avg_pool(x, size, **POOLED, skip_nan=True),
    "variance": lambda x, size: ck.var_pool(x, size, **POOLED),
    "median": lambda x, size: ck.median_pool(x, size, **POOLED),
    "separable": lambda x, size: ck.correlate_separable(x, list(map(kernel, size)), **POOLED),
    "dense": lambda x, size: ck.correlate(x, kernel(size), **POOLED, dtype="u1", saturate=True),
}


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("dtype", ["u1", "f8"])
@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((10**10,), (5,)),
        ((10**10,), (300_001,)),
        ((10**5, 10**5), (3, 3)),
        ((10**5, 10**5), (501, 501)),
        ((10**7, 30, 30), (13, 13)),
        ((3000, 3000, 3000), (41, 41, 41)),
        ((40,) * 6, (3,) * 6),
    ],
)
def test_scratch_follows_the_window_and_never_the_array(planned, name, dtype, shape, size):
    writer, plan = planned(FILTERS[name], unallocated(shape, dtype), size)
    assert plan.scratch_bytes <= 32 * MIB + WINDOW_COPIES * 8 * writer.planes * math.prod(size)


@pytest.mark.parametrize("name", ["maximum", "mean", "variance"])
@pytest.mark.parametrize(
    ("shape", "sides"), [((10**7,), (301, 30_001)), ((8000, 8000), (101, 801))]
)
def test_a_box_joins_as_much_for_each_result_at_any_size(planned, name, shape, sides):
    def joined_bytes(side):
        writer, _ = planned(FILTERS[name], unallocated(shape, "f4"), (side,) * len(shape))
        numbers, total = writer._numbers, 0
        for step in writer.steps[writer.marks[1] :]:
            if step.kind == program.Kind.CIRCUIT:
                total += step.rows * step.length * numbers[step.table + 2]
            elif step.kind == program.Kind.SCAN:
                rows, taps, _, width = numbers[step.table : step.table + 4]
                total += step.rows * width * (3 * rows + -rows % taps)
        return total / math.prod(writer.box)

    assert joined_bytes(sides[1]) < 2 * joined_bytes(sides[0])


@pytest.mark.parametrize("no_data", [1, 1e20, np.nan])
def test_a_transform_keeps_no_temporary_of_the_arrays_size(no_data):
    x, w = np.ones((2500, 2500), "f4"), kernel((45, 45))
    x[::300, ::300] = no_data
    out = np.empty_like(x)
    with ck.config(threads=1):
        _, peak = traced(lambda: ck.correlate(x, w, padding="same", out=out))
    assert peak < 20 * MIB


def test_equal_calls_with_specs_of_their_own_share_a_program(monkeypatch):
    written, write = [], program.Writer.program
    monkeypatch.setattr(
        program.Writer, "program", lambda *given, **more: written.append(1) or write(*given, **more)
    )
    ck.clear_caches()
    x, heights = kernel((40, 50)), kernel((9, 9))  # too many to be part of a key
    first, second = (ck.ndimage.grey_dilation(x, structure=heights) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert written == [1]


@pytest.mark.parametrize("name", ["maximum", "mean", "variance", "median", "separable"])
def test_a_window_far_longer_than_its_axis_stages_no_more_than_that(planned, name):
    depth = 1 if name in ("variance", "median") else 3
    x = unallocated((depth, 500, 500), "f4")
    writer, _ = planned(FILTERS[name], x, (201, 5, 5))
    assert math.prod(axis.taps for axis in writer.axes) <= 2 * depth * 25
