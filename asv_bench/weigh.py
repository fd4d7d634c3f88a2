"""Weigh the CUDA kernels of benchmark rows, and time the host's side of a call, without a GPU.

NVRTC compiles the kernels, and none runs. Instructions are counted in the binary, so a loop's body
counts once, and a branch counts whether or not a thread takes it. The time is that of convkit and
CuPy, on a mock whose launches cost nothing. An upload adds the mock's own time.

This needs the test and test-cuda extras, g++ and binutils.
"""

import argparse
import dataclasses
import functools
import math
import os
import re
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "cuda"))

import assemble
import copy_cost
import dry_calls
import host_kernel
import mock_cuda
from cupy_backends.cuda.libs import nvrtc

from convkit._backends.cuda import launch
from racing import gpu_rows, selection
from racing.report import Table

_STUBS = """extern "C" {
int nothing() { return 0; }
int first_device(int* id) { return *id = 0; }
int not_capturing(void*, int* status) { return *status = 0; }
}"""
_INSTRUCTION_BYTES = 16
_COLUMNS = ["row", "host µs", "        kernel", "registers", "spills", "shared", "instructions"]
_COLUMNS += ["cells", "executed", "mma"]
_TITLE = (
    "Spills and shared memory are in bytes. Cells are the result's, for each thread of the launch. "
    "Executed are a copying thread's instructions for each 4 bytes, between borders."
)


@functools.cache
def _figures(code, name, architecture):
    """Registers, spilt bytes, static shared bytes, instructions and tensor core products."""
    with assemble.compiled(code, "kernel.cu", architecture) as program:
        log, ptx = nvrtc.getProgramLog(program), nvrtc.getPTX(program)
        binary = host_kernel.build_folder() / f"{os.getpid()}.cubin"
        binary.write_bytes(nvrtc.getCUBIN(program) + b"\0")  # CuPy drops the last byte
    sections = subprocess.run(["readelf", "-SW", binary], capture_output=True, text=True).stdout
    (size,) = re.findall(rf" \.text\.{name} +PROGBITS +\w+ \w+ (\w+)", sections)
    entry = log.partition(f"entry function '{name}'")[2].partition("entry function")[0]
    patterns = r"Used (\d+) registers", r"(\d+) bytes spill stores", r"(\d+) bytes smem"
    counts = (sum(map(int, re.findall(pattern, entry))) for pattern in patterns)
    return *counts, int(size, 16) // _INSTRUCTION_BYTES, len(re.findall(rb"\b(?:w|wg)?mma\.", ptx))


def _weigh(made, result, args):
    name, code = made.kernel.name, made.kernel.code.replace(*args.replace)
    registers, spills, shared, instructions, products = _figures(code, name, args.arch)
    cells = result.size / math.prod((*made.grid, *made.block))
    counts = map(str, (registers, spills, shared + made.shared_bytes, instructions))
    executed = f"{copy_cost.executed(made, code, args.arch):.1f}" if name == "gather" else "-"
    return name, *counts, f"{cells:.3g}", executed, str(products)


def _host_seconds(call, seconds):
    timer, deadline = timeit.Timer(call, timer=time.thread_time), time.monotonic() + seconds
    call()  # the pool gets its memory
    best = timer.timeit(100)
    while time.monotonic() < deadline:
        best = min(best, timer.timeit(100))
    return best / 100


def report(table, row, args):
    with dry_calls.dry():
        call = dry_calls.call_of(row)
        with mock.patch.object(launch.Launch, "__call__", autospec=True) as calls:
            result = call()
        launches = (made.args[0] for made in calls.call_args_list)
        lines = list(dict.fromkeys(_weigh(made, result, args) for made in launches))
        host = f"{_host_seconds(call, args.seconds) * 1e6:.0f}"
    for number, line in enumerate(lines):
        table.add(*(("", "") if number else (row.name, host)), *line)


def _install_idle_mock():
    stubs = host_kernel._library(_STUBS, ("-O2",))
    idle = dict.fromkeys(("cudaSetDevice", "cuModuleGetFunction", "cuLaunchKernel"), stubs.nothing)
    mock_cuda.install(
        cudaGetDevice=stubs.first_device, cudaStreamIsCapturing=stubs.not_capturing, **idle
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    selection.add_arguments(parser)
    parser.set_defaults(workloads=None)
    parser.add_argument("--arch", default="sm_90", help="the architecture (default sm_90)")
    parser.add_argument("--dtype", help="in place of each row's own")
    parser.add_argument(
        "--replace", nargs=2, default=("", ""), metavar=("OLD", "NEW"), help="edit each source"
    )
    args = parser.parse_args()
    rows = selection.chosen_rows(parser, args, None if args.workloads else gpu_rows.load())
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.setdefault("CONVKIT_HOST_BUILD", scratch)
        _install_idle_mock()
        table = Table(_TITLE, _COLUMNS, 20)
        for row in rows:
            report(table, dataclasses.replace(row, dtype=args.dtype or row.dtype), args)


if __name__ == "__main__":
    main()
