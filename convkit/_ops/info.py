"""`show_config` and `get_include`."""

import importlib.metadata
import platform
from pathlib import Path

import numpy as np

from convkit._backends.cuda import device
from convkit._config import chosen_threads
from convkit._ext.core import runtime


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


def get_include() -> str:
    """The folder to put on Cython's include path, so that ``cimport convkit.capi`` works.

    The declarations are compatible as source between releases, not as binary: rebuild an
    extension whenever convkit changes.

    Examples
    --------
    >>> import pathlib
    >>> import convkit as ck
    >>> pathlib.Path(ck.get_include(), "convkit", "capi.pxd").is_file()
    True
    """
    return str(Path(__file__).absolute().parents[2])
