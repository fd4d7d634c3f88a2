"""The instructions that a thread of gather.cu executes where it meets no border.

They are counted in the binary, along the shortest way through the loops that copy.
"""

import functools
import importlib.metadata
import itertools
import math
import re
import subprocess
import tempfile
from pathlib import Path

import assemble
import numpy as np
from cupy_backends.cuda.libs import nvrtc

# Where the plan keeps these, in words from its end.
_RUN, _REPEATS = -12, -3


@functools.cache
def _listing(code, architecture):
    """The instructions, and the target of each that is a branch."""
    (tool,) = (f for f in importlib.metadata.files("nvidia-cuda-nvdisasm") if f.name == "nvdisasm")
    with assemble.compiled(code, "gather.cu", architecture) as program:
        binary = nvrtc.getCUBIN(program) + b"\0"  # CuPy drops the last byte
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "gather.cubin")).write_bytes(binary)
        text = subprocess.check_output([tool.locate(), "-c", path], text=True)
    lines, labels = [], {}
    for label, line in re.findall(r"^(?:(\.L\w+):|\s+/\*\w+\*/\s+(.*?) ?;)", text, re.M):
        if label:
            labels[label] = len(lines)
        else:
            lines.append(line)
    found = (re.search(r"\bBRA\b.*\((\.L\w+)\)", line) for line in lines)
    return lines, {at: labels[branch[1]] for at, branch in enumerate(found) if branch}


def _shortest(lines, branches, start, stop):
    """The fewest instructions from `start` up to `stop`, going only forwards."""
    costs = {start: 0}
    for at in range(start, stop):
        onward = [branches[at]] if branches.get(at, 0) > at else []
        if at not in branches or lines[at].startswith("@"):
            onward.append(at + 1)
        for target in onward:
            costs[target] = min(costs.get(target, math.inf), costs.get(at, math.inf) + 1)
    return costs[stop]


def executed(made, code, architecture):
    """Instructions for each 4 bytes that a full thread of the launch `made` copies."""
    batch, word, words = (
        int(re.search(rf"int {name} = (\d+);", code)[1])
        for name in ("BATCH", "WORD_BYTES", "WORDS")
    )
    run, repeats = np.frombuffer(made.plan.tobytes(), made.unsigned)[[_RUN, _REPEATS]].tolist()
    lines, branches = _listing(code, architecture)
    # From the inside out: a loop for each size of batch, then stretches, repeats and the grid.
    loops = [(start, end + 1) for end, start in sorted(branches.items()) if start < end]
    *copies, _, (first, last), (_, end) = loops
    marks, each, left = [first], 0, run
    for start, stop in copies:
        assert sum("STG" in line for line in lines[start:stop]) == batch * words
        trips, left = divmod(left, batch)
        marks += [start] * (trips > 0)
        each += max(trips - 1, 0) * (stop - start)
        batch = (batch + 3) // 4
    each += sum(_shortest(lines, branches, *pair) for pair in itertools.pairwise([*marks, last]))
    once = _shortest(lines, branches, 0, first) + _shortest(lines, branches, last, end)
    return (once + repeats * each) / (repeats * run * word * words / 4)
