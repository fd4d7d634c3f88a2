"""Time several calls against each other."""

import statistics
import time

ROUNDS = 3


def settle():
    """Wait until no thread of this process spins, so that one pool cannot slow the next."""
    for _ in range(30):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return


def burst(call, seconds):
    """The median time of back-to-back calls, after one that wakes the threads and caches.

    With no `seconds` to spend, there is one call, and no wait before it.
    """
    if seconds:
        settle()
        call()
    samples, deadline = [], time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        call()
        end = time.perf_counter()
        samples.append(end - start)
        if end >= deadline:
            return statistics.median(samples)


def interleave(calls, seconds):
    """Seconds a call, for each of a dict of calls that share a budget.

    They take turns, so that a change in the machine's speed reaches all of them. Each keeps its
    best burst. A call ten times slower than the fastest gets one burst only.
    """
    share = seconds / (ROUNDS * len(calls))
    best = {name: burst(call, share) for name, call in calls.items()}
    for _ in range(ROUNDS - 1):
        for name, call in calls.items():
            if best[name] < max(10 * min(best.values()), share):
                best[name] = min(best[name], burst(call, share))
    return best


def fastest(calls):
    """The key of the quickest of a dict of calls, by a brief trial."""
    if len(calls) == 1:
        return next(iter(calls))
    return min(calls, key=lambda name: burst(calls[name], 0.01))
