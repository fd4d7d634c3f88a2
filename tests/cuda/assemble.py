"""Compile kernels with NVRTC, as CuPy would: python assemble.py ARCHITECTURE SOURCE...

Each report is written beside its source. NVRTC locks its stages, so parallel work needs processes.
"""

import sys
from pathlib import Path

from cupy_backends.cuda.libs import nvrtc

from convkit._backends.cuda import launch

# CuPy adds these to the options that it is given.
ADDED = ("-ftz=true", "--device-as-default-execution-space")


def report(path, architecture):
    options = [*launch.OPTIONS, *ADDED, f"-arch={architecture}", "--ptxas-options=-v"]
    program = nvrtc.createProgram(path.read_text(), path.name, [], [])
    try:
        nvrtc.compileProgram(program, options)
        return nvrtc.getProgramLog(program)
    except nvrtc.NVRTCError:
        sys.exit(nvrtc.getProgramLog(program))
    finally:
        nvrtc.destroyProgram(program)


if __name__ == "__main__":
    _, architecture, *names = sys.argv
    for path in map(Path, names):
        path.with_suffix(f".{architecture}").write_text(report(path, architecture))
