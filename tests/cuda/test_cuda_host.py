"""The CUDA backend without a GPU: its kernels run on the host, and NVRTC compiles them.

ASan must be loaded before Python starts, so the check_*.py files run in a child process, on the
real CuPy over mock_cuda.py. NVRTC then gets every kernel that they launched.
"""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from convkit._backends.cuda import device, launch

pytestmark = pytest.mark.cuda_host

HERE = Path(__file__).resolve().parent
BENCHMARKS = HERE.parents[1] / "asv_bench"
WORKERS = min(os.cpu_count() or 1, 8)
# The last two spare Python's own allocations most of their cost.
ASAN_OPTIONS = (
    "detect_leaks=0",
    "allocator_may_return_null=1",
    "malloc_context_size=0",
    "quarantine_size_mb=8",
)
CHECKS = sorted((*HERE.glob("check_*.py"), HERE / "record_kernels.py"))


def runtime_library(name):
    command = [os.environ.get("CXX", "g++"), f"-print-file-name={name}"]
    path = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    assert Path(path).is_absolute(), f"The C++ compiler has no {name}."
    return path


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Set CONVKIT_HOST_BUILD to keep the compiled kernels from one run to the next."""
    folder = Path(os.environ.get("CONVKIT_HOST_BUILD") or tmp_path_factory.mktemp("kernels"))
    for stale in folder.glob("sources/*"):
        stale.unlink()
    return folder.resolve()


@pytest.fixture(scope="module")
def host_run(build):
    paths = (str(HERE), str(BENCHMARKS), os.environ.get("PYTHONPATH"))
    environment = os.environ | {
        "CONVKIT_HOST_BUILD": str(build),
        "LD_PRELOAD": " ".join(map(runtime_library, ("libasan.so", "libstdc++.so"))),
        "ASAN_OPTIONS": ":".join(ASAN_OPTIONS),
        "JAX_PLATFORMS": "cpu",
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "PYTEST_ADDOPTS": "",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }

    # -P keeps a source tree from hiding the installed package. Capture at the level of sys lets a
    # sanitizer's report out. Checks of the pool bring their own.
    command = [sys.executable, "-P", "-m", "pytest", "-q", "--capture=sys", "--tb=short"]
    command += ["-p", "mock_cuda", "--no-memory-pool", "-p", "no:cacheprovider", "--durations=20"]
    command += ["-p", "xdist", f"-n{WORKERS}", "--dist=worksteal", *CHECKS]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_the_checks_pass_on_the_mock(host_run):
    print(host_run.stdout[-12000:], host_run.stderr[:6000])
    assert host_run.returncode == 0


@pytest.fixture(scope="module")
def sources(host_run, build):
    return sorted(build.glob("sources/*.cu"))


def kernel_name(path):
    return path.name.partition("-")[0]


def test_every_kernel_is_launched_with_both_index_widths(sources, monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    from device_cases import kernel_names

    names = kernel_names()
    assert len(names) > 10
    for index in ("int", "int64"):
        line = f"using Index = {index};"
        assert names == {kernel_name(path) for path in sources if line in path.read_text()}


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_nvrtc_compiles_without_spills(sources, architecture):
    def assemble(worker):
        command = [sys.executable, HERE / "assemble.py", architecture, *sources[worker::WORKERS]]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-6000:]

    with ThreadPoolExecutor(WORKERS) as pool:
        list(pool.map(assemble, range(WORKERS)))
    faults = []
    for path in sources:
        report = path.with_suffix(f".{architecture}").read_text()
        assert f"entry function '{kernel_name(path)}' for '{architecture}'" in report
        spills = re.findall(r"(\d+) bytes spill", report)
        if set(spills) != {"0"} or "warning" in report:
            faults.append(f"{path}\n{report}")
    assert not faults, "\n".join(faults)


def weighed(*patterns):
    """The first line of each row: its kernel, and that kernel's figures."""
    command = [sys.executable, BENCHMARKS / "weigh.py", *patterns, "--seconds=0"]
    lines = map(str.split, subprocess.check_output(command, text=True).splitlines())
    return {cells[0]: cells[2:] for cells in lines if len(cells) == 10 and cells[1].isdigit()}


def test_kernels_are_weighed():
    rows = weighed("maxpool-2x2", "gaussian-2")
    assert [figures[0] for figures in rows.values()] == ["small_pool", "line_tiles"]
    for _, registers, spills, *_ in rows.values():
        assert 0 < int(registers) < 256
        assert spills == "0"


def test_a_copy_takes_at_most_12_instructions_a_float():
    rows = weighed("pad*", "im2col*", "vol2col*")
    assert len(rows) > 10
    for name, (*_, executed, _) in rows.items():
        assert 0.5 < float(executed) <= 12, name  # half of one is a vector's load and store


def imported(start, shape, strides):
    """A real CuPy array as DLPack makes one: its memory is its own span. It is never read."""
    import cupy

    spans = [(n - 1) * stride for n, stride in zip(shape, strides)]
    below = -sum(span for span in spans if span < 0)
    memory = cupy.cuda.UnownedMemory(4096 + start - below, sum(map(abs, spans)) + 4, None, 0)
    return cupy.ndarray(shape, "f4", cupy.cuda.MemoryPointer(memory, below), strides)


def test_overlap_is_found_between_separately_imported_views():
    rng, block = np.random.default_rng(0), np.empty(512, np.uint8)
    answers = set()
    for _ in range(200):
        layouts = [
            (4 * int(rng.integers(40, 70)), (2, 3), (4 * rng.integers(-6, 7, 2)).tolist())
            for _ in range(2)
        ]
        hosts = [np.ndarray(shape, "f4", block, start, steps) for start, shape, steps in layouts]
        want = np.may_share_memory(*hosts)
        assert device.may_overlap(*(imported(*layout) for layout in layouts)) == want
        answers.add(want)
    assert answers == {False, True}


def test_cupy_passes_a_plan_by_value():
    from cupy.cuda.function import CNumpyArray

    plan = launch.by_value(bytes(range(200)))
    assert (plan.size, plan.tobytes()) == (1, bytes(range(200)))
    assert CNumpyArray(plan).ptr == plan.ctypes.data
