"""What this machine is, and the limits that it sets."""

import functools
import importlib.metadata
import platform
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from convkit._ops.info import configuration
from racing import timing


def describe(peers):
    """The processor, convkit's build and the peers' versions."""
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    facts = {"processor": model[1] if model else platform.processor(), **configuration()}
    for name, peer in peers.items():
        if name != "numpy":
            facts[name] = getattr(peer, "VERSION", None) or importlib.metadata.version(name)
    return facts


@functools.cache
def fma_peak(threads, double):
    """FLOP/s of multiply-adds that never leave the registers."""
    from convkit._ext.conv import direct

    timing.settle()
    return max(direct.fma_peak(threads, int(double)) for _ in range(3))


@functools.cache
def _pool(threads):
    return ThreadPoolExecutor(threads)


def copy_time(traffic, threads):
    """Seconds for a plain copy that reads and writes `traffic` bytes in all."""
    source = np.ones(traffic // 2, np.uint8)
    target = source.copy()
    parts = np.array_split(target, threads), np.array_split(source, threads)
    return min(
        timing.burst(lambda: np.copyto(target, source), 0.01),
        timing.burst(lambda: list(_pool(threads).map(np.copyto, *parts)), 0.01),
    )
