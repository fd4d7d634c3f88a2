"""Race rows on a GPU. Every call runs in the default stream, between two CUDA events."""

import functools

import cupy

from racing import contest, gpu_rows, isolation, timing
from racing.report import Table, ms, verdict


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
    """The best of a few bursts of each call, which take turns. A slow call is timed once."""
    share = seconds / (timing.ROUNDS * len(calls))
    once = {name: _seconds(call, 1) for name, call in calls.items()}
    repeats = {name: int(share / time) + 1 for name, time in once.items() if time < seconds}
    rounds = [
        {name: _seconds(calls[name], count) for name, count in repeats.items()}
        for _ in range(timing.ROUNDS)
    ]
    return once | {name: min(times[name] for times in rounds) for name in repeats}


def _copy(size):
    """A call that copies `size` bytes. `ndarray.copy` would run a kernel on single cells."""
    source, target, runtime = cupy.empty(size, "u1"), cupy.empty(size, "u1"), cupy.cuda.runtime
    kind, stream = runtime.memcpyDeviceToDevice, cupy.cuda.get_current_stream().ptr
    return lambda: runtime.memcpyAsync(target.data.ptr, source.data.ptr, size, kind, stream)


def heats(row, entries, seconds):
    """Yield the seconds a call: for "convkit" and a "copy" of as many bytes, then with the peer.

    `entries(row, operands)` yields the peer's ways to compute the row from the same CuPy arrays.
    """
    cupy.get_default_memory_pool().free_all_blocks()
    operands = [cupy.asarray(array) for array in row.operands()]
    ours = row.call(operands)
    expected = ours().get()
    traffic = expected.nbytes + sum(array.nbytes for array in operands)
    calls = {"convkit": ours, "copy": _copy(traffic // 2)}
    yield _interleave(calls, seconds / 10)
    peer, theirs = gpu_rows.peer(row), {}
    for entry in entries(row, operands):
        who = f"{row.name}: {peer} ({entry.how})"
        contest.check(expected, entry.to_numpy(entry.call()), who, entry.levels)
        theirs[entry.how] = entry.call
    times = _interleave(calls | theirs, seconds)
    best = {peer: min(times[how] for how in theirs)} if theirs else {}
    yield {name: times[name] for name in calls} | best


def race(row, entries, seconds):
    """The times of the last heat."""
    return list(heats(row, entries, seconds))[-1]


def _cells(row, times):
    ratios = {name: time / times["convkit"] for name, time in times.items()}
    peer, (against, least) = gpu_rows.peer(row), gpu_rows.target(row)
    return (
        *(row.name, "-" if gpu_rows.is_filter(row) else str(row.x[0]), peer),
        *(ms(times.get(name)) for name in ("convkit", peer, "copy")),
        *(f"{ratios[name]:.2f}" if name in ratios else "-" for name in (peer, "copy")),
        f"{least} {against}" if against else "-",
        verdict(ratios[against] >= least) if against in ratios else "-",
    )


def table(rows, entries, seconds, patience):
    """Race the rows, and print a line for each. Gives the table, and the rows that FAILED.

    A peer that takes more than `patience` seconds is dropped from its row, which does not fail.
    """
    columns = ["row", "batch", "peer", "convkit", "theirs", "copy", "vs peer", "vs copy"]
    title = "Milliseconds a call. Ratios are the other's time over convkit's."
    result, failed = Table(title, [*columns, "    target", "result"], 20), []
    with isolation.Worker(patience) as worker:
        run = functools.partial(worker.run, heats)
        for row in rows:
            times, trouble = {}, None
            try:
                for heat in run(row, entries, seconds):
                    times = heat
            except (isolation.Failure, TimeoutError) as error:
                trouble = error
            *cells, outcome = _cells(row, times)
            if trouble and not (times and isinstance(trouble, TimeoutError)):
                failed.append(row.name)
                outcome = "FAILED"
            result.add(*cells, outcome)
            if trouble:
                print(f"    {gpu_rows.peer(row) if times else 'convkit'}: {trouble}", flush=True)
    return result, failed
