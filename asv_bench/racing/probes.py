"""Measurements that need a process of their own. Prints one JSON value.

python -m racing.probes alternate THREADS SECONDS FIRST_IMPORT
python -m racing.probes scratch THREADS ROW_AS_JSON
"""

import importlib
import json
import re
import subprocess
import sys
from pathlib import Path


def run(*arguments):
    """Run a probe in a fresh interpreter, and return its value."""
    command = [sys.executable, "-m", "racing.probes", *map(str, arguments)]
    folder = Path(__file__).resolve().parent.parent
    return json.loads(
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout
    )


def _alternate(threads, seconds, first_import):
    """Seconds for im2col, for `@`, and for one after the other."""
    importlib.import_module(first_import)
    from threadpoolctl import threadpool_limits

    import convkit as ck
    from benchmarks.workloads import random
    from racing import timing

    times = {}
    for batch, channels, side in ((1, 32, 28), (1, 64, 56), (8, 64, 56)):
        x, w = random((batch, channels, side, side)), random((channels, channels * 9))

        def lower(x=x):
            return ck.im2col(x, (3, 3), padding=1, flatten=True)

        calls = {
            "im2col": lower,
            "matmul": lambda w=w, columns=lower(): w @ columns,  # noqa: B008
            "both": lambda w=w, lower=lower: w @ lower(),
        }
        with threadpool_limits(int(threads)), ck.config(threads=int(threads)):
            times["x".join(map(str, x.shape))] = timing.interleave(calls, float(seconds))
    return times


def _resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _scratch(threads, record):
    """Bytes by which one call raises the peak of resident memory, beyond its result."""
    import convkit as ck
    from benchmarks.workloads import Row

    row = Row(**json.loads(record))
    call = row.call(row.operands())
    before = _resident("VmRSS")
    with ck.config(threads=int(threads)):
        result = call()
    return max(0, _resident("VmHWM") - before - result.nbytes)


if __name__ == "__main__":
    probe = {"alternate": _alternate, "scratch": _scratch}[sys.argv[1]]
    print(json.dumps(probe(*sys.argv[2:])))
