"""Find the extension modules, and load the runtime."""

import importlib
import importlib.machinery
import os
import sys
from collections.abc import MutableSequence
from importlib.util import find_spec
from pathlib import Path

from convkit._ext._cgroups import cpu_quota

_SOURCES = {".pyx", ".pxd", ".c", ".h"}
_INSTALL = "Run `pip install .` in the root of the checkout."


def find_binaries(path: MutableSequence[str]) -> None:
    """Borrow the installed binaries when a checkout shadows the installed package."""
    if find_spec("convkit._ext.tensor_shape") is not None:
        return
    here = Path(__file__).parent
    for entry in sys.path:
        there = Path(entry, "convkit", "_ext")
        suffixes = importlib.machinery.EXTENSION_SUFFIXES
        if not any((there / f"tensor_shape{suffix}").is_file() for suffix in suffixes):
            continue
        for source in here.rglob("*"):
            twin = there / source.relative_to(here)
            if source.suffix in _SOURCES and not (
                twin.is_file() and twin.read_bytes() == source.read_bytes()
            ):
                raise ImportError(
                    f"convkit's compiled modules in {there} are stale: {source} has changed "
                    f"since they were built. {_INSTALL}"
                )
        path.append(str(there))
        for family in here.glob("*/__init__.py"):
            name = family.parent.name
            importlib.import_module(f"convkit._ext.{name}").__path__.append(str(there / name))
        return
    raise ImportError(f"convkit is not built: {here} holds no compiled modules. {_INSTALL}")


def _forked_without_exec() -> bool:
    try:
        fields = Path("/proc/self/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return False
    return bool(int(fields[6]) & 0x40)  # the kernel's PF_FORKNOEXEC


def load_runtime() -> None:
    """Import `runtime`, and tell it about this process. OpenMP's settings are only read."""
    importlib.import_module("convkit._ext.core.runtime").describe_process(
        quota=cpu_quota(),
        # An OpenMP team inherited through fork has no threads, and entering it hangs.
        forked=_forked_without_exec(),
        openmp_chosen="GOMP_SPINCOUNT" in os.environ or "OMP_WAIT_POLICY" in os.environ,
    )
