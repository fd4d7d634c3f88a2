"""Run code in an interpreter of its own."""

import os
import subprocess
import sys
import textwrap

import pytest

from convkit._ops.info import configuration

OPENMP = configuration()["OpenMP"] != "not built in"
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, or sets CPU affinity")


def run_python(code, **variables):
    """What `code` prints in a new interpreter, with no OpenMP setting but `variables`."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "GOMP_"))}
    done = subprocess.run(
        [sys.executable, "-P", "-c", textwrap.dedent(code)],
        env=inherited | variables,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return (done.stdout + done.stderr).strip()
