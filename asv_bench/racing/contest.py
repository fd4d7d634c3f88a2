"""Race one row: gather the entries, check that they agree, then time them."""

import math
import time
from dataclasses import dataclass

import numpy as np

from benchmarks.workloads import PREPARED
from racing import machine, peers, timing


class Disagreement(Exception):
    """Two libraries gave different answers, so their times mean nothing."""


def check(ours, theirs, who, levels=0, region=(), tolerance=None):
    """Raise `Disagreement` unless the arrays match in `region`: to rounding, or within `levels`.

    `tolerance` replaces the relative error that rounding is allowed in floats.
    """
    theirs = np.asarray(theirs)
    if theirs.size != ours.size:
        raise Disagreement(f"{who} gives shape {theirs.shape}, and convkit {ours.shape}")
    ours, theirs = ours[region], theirs.reshape(ours.shape)[region]
    if not ours.size:
        raise Disagreement(f"{who} has its own border, and no window lies inside the array")
    if np.array_equal(ours, theirs):
        return
    if ours.dtype.kind in "iu":
        error = np.abs(ours.astype(np.float64) - theirs).max()
        if not error <= levels:
            raise Disagreement(f"{who} differs from convkit by {error:g}, and may by {levels}")
    else:
        error = np.linalg.norm((ours - theirs).ravel()) / np.linalg.norm(theirs.ravel())
        rounding = 1e-12 if ours.dtype in (np.float64, np.complex128) else 1e-4
        if not error <= (tolerance or rounding):
            raise Disagreement(f"{who} differs from convkit by a relative error of {error:.1e}")


@dataclass
class Settings:
    peers: dict
    threads: int
    seconds: float  # the budget of one row
    # A peer's call that takes more seconds than this, and thrice another's, is not repeated.
    patience: float = math.inf


def _first_calls(name, row, operands, settings, expected, notes):
    """Check each of a peer's entries that runs. Gives their calls and times, by `how`."""
    calls, seconds = {}, {}
    try:
        for entry in settings.peers[name].entries(row, operands, settings.threads):
            start = time.perf_counter()
            result = entry.call()
            elapsed = time.perf_counter() - start
            who = f"{row.name}: {name} ({entry.how})"
            check(expected, entry.to_numpy(result), who, entry.levels, entry.region)
            calls[entry.how], seconds[entry.how] = entry.call, elapsed
    except Disagreement:
        raise
    except Exception as error:  # each library has its own types for an unsupported layer
        notes.append(f"{name} failed: {str(error).strip().splitlines()[0][:160]}")
    return calls, seconds


def race(row, settings):
    """The row's record: seconds for "convkit", "prepared" (where there is one) and each peer."""
    operands = row.operands()
    calls, timed_once, methods, notes = {"convkit": row.call(operands)}, {}, {}, []
    expected = calls["convkit"]()
    if row.op in PREPARED:
        calls["prepared"] = row.prepared_call(operands)
        check(expected, calls["prepared"](), f"{row.name}: the prepared call")
    asked = peers.asked(row)
    tried = {n: _first_calls(n, asked, operands, settings, expected, notes) for n in settings.peers}
    quickest = min((t for _, first in tried.values() for t in first.values()), default=0)
    limit = max(settings.patience, 3 * quickest)
    for name, (entries, first) in tried.items():
        if contenders := {how: call for how, call in entries.items() if first[how] <= limit}:
            methods[name] = timing.fastest(contenders)
            calls[name] = contenders[methods[name]]
        elif entries:
            methods[name] = min(first, key=first.get)
            timed_once[name] = first[methods[name]]
    return {
        "name": row.name,
        "op": row.op,
        "seconds": timing.interleave(calls, settings.seconds) | timed_once,
        "timed_once": list(timed_once),
        "methods": methods,
        "notes": notes,
        "bytes": expected.nbytes + sum(array.nbytes for array in operands),
        "flops": row.flops,
    }


def add_share(record, row, threads):
    """Add convkit's share of the limit that binds the row: the FMA peak or the copy rate.

    Operations are counted as the direct algorithm does them, so Winograd can pass 100%.
    """
    floors = {"copy": machine.copy_time(record["bytes"], threads)}
    if row.flops:
        double = row.dtype in ("float64", "complex128")
        floors["FMA"] = row.flops / machine.fma_peak(threads, double)
    seconds = record["seconds"]
    record["limit"] = max(floors, key=floors.get)
    record["share"] = max(floors.values()) / seconds.get("prepared", seconds["convkit"])
