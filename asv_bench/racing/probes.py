"""Measurements that need a process of their own. Prints one JSON value.

python -m racing.probes alternate THREADS SECONDS FIRST_IMPORT
python -m racing.probes torch THREADS SECONDS FIRST_IMPORT
python -m racing.probes chain THREADS SECONDS
python -m racing.probes scratch THREADS ROW_CLASS ROW_AS_JSON
python -m racing.probes step THREADS SIDE ROW_AS_JSON
"""

import importlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path


def run(*arguments, **variables):
    """Run a probe in a fresh interpreter, and return its value."""
    command = [sys.executable, "-m", "racing.probes", *map(str, arguments)]
    folder = Path(__file__).resolve().parent.parent
    environment = os.environ | variables
    done = subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout)


def _alternate(threads, seconds, first_import):
    """Seconds for im2col or conv, for `@`, and for one after the other."""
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

        def convolve(x=x, filters=w.reshape(channels, channels, 3, 3)):  # noqa: B008
            return ck.conv(x, filters, padding=1)

        def multiply(w=w, columns=lower()):  # noqa: B008
            return w @ columns

        for name, ours, both in (
            ("im2col", lower, lambda w=w, lower=lower: w @ lower()),
            ("conv", convolve, lambda first=convolve, then=multiply: (first(), then())),
        ):
            calls = {"ours": ours, "matmul": multiply, "both": both}
            with threadpool_limits(int(threads)), ck.config(threads=int(threads)):
                case = f"{name} {'x'.join(map(str, x.shape))}"
                times[case] = timing.interleave(calls, float(seconds))
    return times


def _torch(threads, seconds, first_import):
    """Seconds for a small network of torch's own, with convkit imported first or not at all."""
    importlib.import_module(first_import)
    import torch

    from racing import timing

    torch.set_num_threads(int(threads))
    layers = [(torch.nn.Conv2d(32, 32, 3, padding=1), torch.nn.ReLU()) for _ in range(10)]
    network, x = torch.nn.Sequential(*sum(layers, ())), torch.ones(1, 32, 32, 32)
    with torch.no_grad():
        return timing.interleave({0: lambda: network(x)}, float(seconds))[0]


def _chain(threads, seconds):
    """Seconds for bottleneck blocks as in ResNet-50, with NumPy's ReLU and add between layers."""
    import numpy as np

    import convkit as ck
    from benchmarks.workloads import random
    from racing import timing

    stages = []
    for width, side in ((64, 56), (128, 28), (256, 14), (512, 7)):
        shapes = (width, 4 * width, 1, 1), (width, width, 3, 3), (4 * width, width, 1, 1)
        layers = [ck.PreparedConv(random(shape) / (4 * width), padding="same") for shape in shapes]
        stages.append((layers, random((1, 4 * width, side, side))))

    def network():
        for (narrow, middle, widen), x in stages:
            for _ in range(3):
                x = np.maximum(x + widen(np.maximum(middle(np.maximum(narrow(x), 0)), 0)), 0)

    with ck.config(threads=int(threads)):
        return timing.interleave({0: network}, float(seconds))[0]


def _resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _scratch(threads, kind, record):
    """Bytes by which one call raises the peak of resident memory, beyond its result."""
    import convkit as ck
    from benchmarks.filter_rows import FilterRow
    from benchmarks.workloads import Row

    row = {"Row": Row, "FilterRow": FilterRow}[kind](**json.loads(record))
    call = row.call(row.operands())
    before = _resident("VmRSS")
    with ck.config(threads=int(threads)):
        result = call()
    return max(0, _resident("VmHWM") - before - result.nbytes)


def _step(threads, side, record):
    """Bytes by which a model and three of its training steps raise the peak of resident memory."""
    import torch
    import torch._dynamo  # An optimiser imports it on first use.

    import convkit as ck
    import convkit.nn
    from benchmarks.step_rows import StepRow

    torch.set_num_threads(int(threads))
    before = _resident("VmRSS")
    step = StepRow(**json.loads(record)).step(side)
    with ck.config(threads=int(threads)):
        for _ in range(3):
            step.run()
    return _resident("VmHWM") - before


if __name__ == "__main__":
    probes = {
        "alternate": _alternate,
        "torch": _torch,
        "chain": _chain,
        "scratch": _scratch,
        "step": _step,
    }
    print(json.dumps(probes[sys.argv[1]](*sys.argv[2:])))
