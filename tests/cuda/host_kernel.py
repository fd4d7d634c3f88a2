"""CUDA kernels on the host: g++ compiles the source that NVRTC would, with sanitizers."""

import ctypes
import fcntl
import functools
import hashlib
import os
import re
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
COMPILER = os.environ.get("CXX", "g++")
SANITIZERS = ("-fsanitize=undefined,bounds-strict", "-fno-sanitize-recover=all")
if hasattr(ctypes.CDLL(None), "__asan_init"):  # it can only be loaded before Python starts
    # Fibres hide their stacks from ASan. UBSan checks the bounds of the arrays on them instead.
    SANITIZERS += ("-fsanitize=address", "--param=asan-stack=0")
# Most of a small compile is the link. The process already has every library that a kernel calls.
LEAN = ("-nostdlib", "-fno-exceptions", "-fno-rtti", "-fvisibility=hidden")
MOST_SHARED_BYTES, MOST_ARGUMENT_BYTES = 48 * 1024, 4096


def build_folder():
    """Holds the binaries, and in sources/ the text of every kernel that was launched."""
    return Path(os.environ["CONVKIT_HOST_BUILD"])


def compiled(text, flags, kind=".cpp", product=".so"):
    """The file that g++ makes of `text`. Processes that share the build folder make it once."""
    stem = build_folder() / hashlib.sha256(repr((text, flags)).encode()).hexdigest()[:24]
    source, fresh, path = (stem.with_suffix(suffix) for suffix in (kind, ".new", product))
    with stem.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            source.write_text(text)
            command = [COMPILER, "-std=c++17", "-fPIC", "-pipe", source, "-o", fresh, *flags]
            environment = {k: v for k, v in os.environ.items() if k != "LD_PRELOAD"}
            done = subprocess.run(command, text=True, capture_output=True, env=environment)
            assert done.returncode == 0, done.stderr[:4000]
            fresh.replace(path)
    return path


def _library(text, flags, mode=ctypes.RTLD_LOCAL):
    return ctypes.CDLL(str(compiled(text, ("-shared", *flags, "-lgcc"))), mode)


@functools.cache
def _threads():
    flags = ("-O2", "-Wl,--no-as-needed", "-lubsan")
    return _library((HERE / "host_threads.cpp").read_text(), flags, ctypes.RTLD_GLOBAL)


class HostKernel:
    """The function `name` in `code`, which is compiled when it is first needed."""

    def __init__(self, code, name):
        self.code, self.name = code, name

    def _compile(self, text):
        return _library(f"{(HERE / 'host_shim.h').read_text()}\n{text}", (*SANITIZERS, *LEAN))

    @functools.cached_property
    def library(self):
        _threads()
        # C++ has no way to spell an array of a size given at launch.
        dynamic = r"extern __shared__ (?:__align__\(\d+\) )?([\w ]+) (\w+)\[\];"
        code = re.sub(dynamic, r"\1* \2 = (\1*)dynamic_shared;", self.code)
        return self._compile(f"{code}\nEXPORT_KERNEL({self.name})")

    @functools.cached_property
    def sizes(self):
        """The bytes of each parameter."""
        sizes = (ctypes.c_int * 64)()
        return sizes[: self.library.parameter_sizes(sizes)]

    @functools.cached_property
    def cooperative(self):
        """Whether its threads wait for each other. Only then do they get fibres, which are slow."""
        has_barriers = b"__sync" in Path(self.library._name).read_bytes()
        return has_barriers or re.search(r"\bTEAM = (?!1;)", self.code) is not None

    def run(self, values, blocks, threads, shared_bytes):
        """Run a grid. `values` are the bytes of the arguments."""
        assert self.sizes == list(map(len, values))
        buffers = [ctypes.create_string_buffer(value, len(value)) for value in values]
        pointers = (ctypes.c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
        _threads().run_grid(
            self.library.run_thread, pointers, blocks, threads, shared_bytes, self.cooperative
        )


class RawKernel(HostKernel):
    """One of convkit's kernels. Its source is kept for NVRTC, and its launches are checked."""

    def __init__(self, code, name):
        super().__init__(code, name)
        self.most_threads = re.search(r"__launch_bounds__\((\w+)", code)[1]
        if not self.most_threads.isdigit():
            self.most_threads = re.search(rf"\b{self.most_threads} = (\d+)", code)[1]
        sources = build_folder() / "sources"
        sources.mkdir(parents=True, exist_ok=True)
        (sources / f"{name}-{hashlib.sha256(code.encode()).hexdigest()[:12]}.cu").write_text(code)

    def check_launch(self, sizes, blocks, threads, shared_bytes):
        """Hold a launch to CUDA's limits. `sizes` are the bytes of each argument."""
        assert 0 < blocks < 2**31
        assert 0 < threads <= int(self.most_threads)
        assert shared_bytes <= MOST_SHARED_BYTES
        assert sum(sizes) <= MOST_ARGUMENT_BYTES
