"""The CUDA backend without a GPU: its kernels run on the host, and NVRTC compiles them.

The check_*.py files run in child processes, on the real CuPy over mock_cuda.py, and under ASan on
host_cupy.py, which stands in for it. NVRTC then gets every kernel that they launched.
"""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from pathlib import Path

import numpy as np
import pytest

from convkit._backends.cuda import device, launch

pytestmark = pytest.mark.cuda_host

HERE = Path(__file__).resolve().parent
ON_STAND_IN = ("check_stand_in.py", "record_kernels.py")
CHECKS = [
    *(("mock_cuda", p.name) for p in sorted(HERE.glob("check_*.py")) if p.name not in ON_STAND_IN),
    *(("host_cupy", f"check_{name}.py") for name in ("edges", "products", "random")),
    *(("host_cupy", name) for name in ON_STAND_IN),
]
IMPORTS = (str(HERE), str(HERE.parents[1] / "asv_bench"))
WORKERS = min(os.cpu_count() or 1, 8)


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
def host_runs(build):
    environment = os.environ | {
        "CONVKIT_HOST_BUILD": str(build),
        "LD_PRELOAD": " ".join(map(runtime_library, ("libasan.so", "libstdc++.so"))),
        "ASAN_OPTIONS": "detect_leaks=0",
        "PYTHONPATH": os.pathsep.join(filter(None, (*IMPORTS, os.environ.get("PYTHONPATH")))),
        "PYTEST_ADDOPTS": "",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # a plugin may import the real CuPy
    }

    def run(check):
        plugin, name = check
        # -P keeps a source tree from hiding the installed package. Capture at the level of sys
        # lets a sanitizer's report out.
        command = [sys.executable, "-P", "-m", "pytest", "-p", plugin, "--capture=sys", "-q"]
        command += ["-p", "no:cacheprovider", str(HERE / name)]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    with ThreadPoolExecutor(WORKERS) as pool:
        return dict(zip(CHECKS, pool.map(run, CHECKS)))


@pytest.mark.parametrize("check", CHECKS, ids="-".join)
def test_on_the_host(host_runs, check):
    done = host_runs[check]
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[:6000]


@pytest.fixture(scope="module")
def sources(host_runs, build):
    return sorted(build.glob("sources/*.cu"))


def kernel_name(path):
    return path.name.partition("-")[0]


def test_every_kernel_is_launched_with_both_index_widths(sources):
    files = (resources.files("convkit._backends.cuda") / "kernels").iterdir()
    pattern = r"KERNEL __launch_bounds__\(.*?\)\s+(\w+)\("
    names = {name for file in files for name in re.findall(pattern, file.read_text())}
    assert len(names) > 10
    for index in ("int", "int64"):
        line = f"using Index = {index};"
        assert names == {kernel_name(path) for path in sources if line in path.read_text()}


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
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


def test_the_stand_in_offers_nothing_that_cupy_lacks(monkeypatch):
    import cupy

    monkeypatch.syspath_prepend(HERE)
    import host_cupy

    def public(thing):
        return {name for name in dir(thing) if not name.startswith("_")}

    assert set(host_cupy.__all__) <= public(cupy)
    assert public(host_cupy.ndarray) - {"address_for_kernel"} <= public(cupy.ndarray)
    assert public(host_cupy.cuda) <= public(cupy.cuda)
    assert public(host_cupy.cuda.runtime) <= public(cupy.cuda.runtime)
    for name in ("Device", "Event", "Stream"):
        assert public(getattr(host_cupy.cuda, name)) <= public(getattr(cupy.cuda, name))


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
