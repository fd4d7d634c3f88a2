"""`show_config`."""

import importlib.metadata
import platform

import numpy as np

from convkit._backends.cuda import device
from convkit._config import chosen_threads
from convkit._ext import runtime


def configuration() -> dict[str, str]:
    """The facts that `show_config` prints."""
    build = runtime.build_info()
    available = ", ".join(runtime.instruction_sets())
    return {
        "convkit": importlib.metadata.version("convkit"),
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "NumPy": np.__version__,
        "compiler": str(build["compiler"]),
        "instruction set": f"{runtime.instruction_set()} (this processor runs {available})",
        "OpenMP": f"version {build['openmp']}" if build["openmp"] else "not built in",
        "threads": str(runtime.thread_count(chosen_threads.get())),
        "GPU": device.describe(),
    }


def show_config() -> None:
    """Print the build, the instruction set in use, OpenMP, the thread count and the GPU."""
    for name, value in configuration().items():
        print(f"{name + ':':17}{value}")
