"""Race one row: gather the entries, check that they agree, then time them."""

from dataclasses import dataclass

import numpy as np

from racing import machine, timing


class Disagreement(Exception):
    """Two libraries gave different answers, so their times mean nothing."""


def check(ours, theirs, who):
    """Raise `Disagreement` unless the arrays match, to rounding."""
    theirs = np.asarray(theirs)
    if theirs.size != ours.size:
        raise Disagreement(f"{who} gives shape {theirs.shape}, and convkit {ours.shape}")
    theirs = theirs.reshape(ours.shape)
    if not np.array_equal(ours, theirs):
        error = np.linalg.norm((ours - theirs).ravel()) / np.linalg.norm(theirs.ravel())
        if not error <= (1e-12 if ours.dtype in (np.float64, np.complex128) else 1e-4):
            raise Disagreement(f"{who} differs from convkit by a relative error of {error:.1e}")


@dataclass
class Settings:
    peers: dict
    threads: int
    seconds: float  # the budget of one row


def _best_entry(peer, name, row, operands, threads, expected, notes):
    """The peer's quickest entry among those that run."""
    working = {}
    try:
        for entry in peer.entries(row, operands, threads):
            check(expected, entry.to_numpy(entry.call()), f"{row.name}: {name} ({entry.how})")
            working[entry.how] = entry.call
    except Disagreement:
        raise
    except Exception as error:  # each library has its own types for an unsupported layer
        notes.append(f"{name} failed: {str(error).strip().splitlines()[0][:160]}")
    how = timing.fastest(working) if working else None
    return how, working.get(how)


def race(row, settings):
    """The row's record: seconds for "convkit", "prepared" (conv rows) and each peer."""
    operands = row.operands()
    calls, methods, notes = {"convkit": row.call(operands)}, {}, []
    expected = calls["convkit"]()
    if row.op == "conv":
        calls["prepared"] = row.prepared_call(operands)
        check(expected, calls["prepared"](), f"{row.name}: PreparedConv")
    for name, peer in settings.peers.items():
        how, call = _best_entry(peer, name, row, operands, settings.threads, expected, notes)
        if call:
            calls[name], methods[name] = call, how
    return {
        "name": row.name,
        "op": row.op,
        "seconds": timing.interleave(calls, settings.seconds),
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
