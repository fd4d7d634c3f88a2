"""Race one row on a GPU. Every call runs in the default stream, between two CUDA events."""

import dataclasses
import math

import cupy
import numpy as np

from benchmarks.workloads import CONVOLUTIONS
from convkit._args.basic import ceil_div
from racing import contest, peers, timing
from racing.report import Table, ms, verdict

# A copy reaches its rate only on arrays several times larger than the card's cache.
FILLING_BYTES = 2**28


def enlarged(row, least_bytes):
    """`row` with a batch so large that its image and its result hold `least_bytes` together."""
    if row.op in ("im2col", "col2im"):
        depth = row.channels * math.prod(row.kernel)
    else:
        depth = row.filters or row.channels
    windows = math.prod(row.spatial if row.op == "pad" else row.output)
    item = (math.prod(row.x[1:]) + depth * windows) * np.dtype(row.dtype).itemsize
    return dataclasses.replace(row, x=(max(row.x[0], ceil_div(least_bytes, item)), *row.x[1:]))


def _seconds(call, repeats):
    start, stop = cupy.cuda.Event(), cupy.cuda.Event()
    call()  # keeps the card busy while the first timed call is being launched
    start.record()
    for _ in range(repeats):
        call()
    stop.record()
    stop.synchronize()
    return cupy.cuda.get_elapsed_time(start, stop) / 1e3 / repeats


def _interleave(calls, seconds):
    """The best of a few bursts of each call, which take turns."""
    share = seconds / (timing.ROUNDS * len(calls))
    repeats = {name: int(share / _seconds(call, 1)) + 1 for name, call in calls.items()}
    rounds = [
        {name: _seconds(call, repeats[name]) for name, call in calls.items()}
        for _ in range(timing.ROUNDS)
    ]
    return {name: min(times[name] for times in rounds) for name in calls}


def race(row, entries, seconds):
    """Seconds a call for "convkit", "torch" if it can, and a "copy" of as many bytes.

    `entries(row, operands)` yields torch's ways to compute the row from the same CuPy arrays.
    """
    operands = [cupy.asarray(array) for array in row.operands()]
    ours = row.call(operands)
    expected = ours().get()
    theirs = {}
    for entry in entries(peers.asked(row), operands):
        contest.check(expected, entry.to_numpy(entry.call()), f"{row.name}: torch ({entry.how})")
        theirs[entry.how] = entry.call
    traffic = expected.nbytes + sum(array.nbytes for array in operands)
    block = cupy.asarray(np.ones(traffic // 2, np.uint8))
    times = _interleave({"convkit": ours, "copy": block.copy, **theirs}, seconds)
    best = {"torch": min(times[how] for how in theirs)} if theirs else {}
    return {"convkit": times["convkit"], "copy": times["copy"], **best}


def _target(row):
    """What a row is held to, and the least that its time over convkit's may be."""
    if row.op not in CONVOLUTIONS:
        return "copy", 0.7
    if row.op == "conv" and row.groups == row.channels:
        return "torch", 1.0
    return ("torch", 0.7) if (row.op, row.dtype) == ("conv", "float32") else (None, None)


def table(rows, entries, seconds):
    """Race the rows, and print a line for each."""
    columns = ["row", "batch", "convkit", "torch", "copy", "vs torch", "vs copy"]
    result = Table(
        "Milliseconds a call. Ratios are the other's time over convkit's.",
        [*columns, "    target", "result"],
    )
    for row in rows:
        times = race(row, entries, seconds)
        ratios = {name: time / times["convkit"] for name, time in times.items()}
        against, least = _target(row)
        judged = against in ratios
        result.add(
            row.name,
            str(row.x[0]),
            *(ms(times.get(name)) for name in ("convkit", "torch", "copy")),
            *(f"{ratios[name]:.2f}" if name in ratios else "-" for name in ("torch", "copy")),
            f"{least} {against}" if judged else "-",
            verdict(ratios[against] >= least) if judged else "-",
        )
    return result
