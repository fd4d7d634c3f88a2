"""Compile kernels with NVRTC, as CuPy would: python assemble.py ARCHITECTURE SOURCE...

Each report is written beside its source. NVRTC locks its stages, so parallel work needs processes.
"""

import contextlib
import sys
from pathlib import Path

from cupy_backends.cuda.libs import nvrtc

from convkit._backends.cuda import launch

# CuPy adds these to the options that it is given.
ADDED = ("-ftz=true", "--device-as-default-execution-space")


@contextlib.contextmanager
def compiled(text, name, architecture):
    """Yields NVRTC's program, or exits with its errors."""
    options = [*launch.OPTIONS, *ADDED, f"-arch={architecture}", "--ptxas-options=-v"]
    program = nvrtc.createProgram(text, name, [], [])
    try:
        nvrtc.compileProgram(program, options)
        yield program
    except nvrtc.NVRTCError:
        sys.exit(nvrtc.getProgramLog(program))
    finally:
        nvrtc.destroyProgram(program)


def report(path, architecture):
    with compiled(path.read_text(), path.name, architecture) as program:
        return nvrtc.getProgramLog(program)


if __name__ == "__main__":
    _, architecture, *names = sys.argv
    for path in map(Path, names):
        path.with_suffix(f".{architecture}").write_text(report(path, architecture))
