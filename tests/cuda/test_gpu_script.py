""".ci/gpu, rehearsed on the mock."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.cuda_host

SCRIPT = Path(__file__).resolve().parents[2] / ".ci" / "gpu"

# A plugin that plants faults among the first part's checks.
FAULTS = """
import os, time, mock_api, pytest

@pytest.fixture(autouse=True)
def fault(request):
    test, stream = request.node.name, mock_api._legacy[0]
    if test == "test_every_kernel_has_a_call":  # as after a bad address, every later call fails
        stream.mark = None
    elif test == "test_kernel[adjoint]":
        request.node.obj = lambda kernel: time.sleep(600)
        request.config.option.patience = 0.1
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    environment = os.environ | {
        "CONVKIT_GPU_DIR": str(tmp_path_factory.mktemp("gpu")),
        "CONVKIT_GPU_WORKERS": "1",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTEST_ADDOPTS": "",
    }
    environment.pop("CONVKIT_HOST_BUILD", None)

    def script(*arguments, **variables):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run([SCRIPT, *arguments], env=environment | variables, **options)

    return script


def summary(done):
    lines = done.stdout.partition("=== summary")[2].splitlines()[1:]
    return [tuple(line.split()[:2]) for line in lines]


def test_the_first_part_passes(run):
    first = run("list").stdout.split()[0]
    done = run("--mock", first)
    assert (done.returncode, summary(done)) == (0, [("quick", "passed")]), done.stdout


def test_it_goes_on_after_a_lost_gpu_and_a_hang(run, tmp_path):
    (tmp_path / "faults.py").write_text(FAULTS)
    paths = os.pathsep.join(filter(None, (str(tmp_path), os.environ.get("PYTHONPATH"))))
    options = "-p faults -k 'has_a_call or [adjoint] or [gather]'"
    done = run("--mock", "quick", "quick", PYTHONPATH=paths, PYTEST_ADDOPTS=options)
    assert (done.returncode, summary(done)) == (1, [("quick", "FAILED")] * 2), done.stdout
    assert "The GPU is lost" in done.stdout
    assert "Timeout" in done.stdout
    assert " 1 passed" in done.stdout


@pytest.mark.parametrize("part", ["quack", "quick:3/2", "quick:0/2", "quick:1", ""])
def test_an_unknown_part_is_refused_before_any_runs(run, part):
    done = run("--mock", "quick", part)
    assert done.returncode == 2
    assert done.stdout.startswith(f"There is no part '{part}'")
