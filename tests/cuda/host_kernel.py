"""`cupy.RawKernel` for the host: g++ compiles the source that NVRTC would, with sanitizers."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
COMPILER = os.environ.get("CXX", "g++")
# Fibres hide their stacks from ASan. UBSan checks the bounds of the arrays on them instead.
SANITIZERS = (
    "-fsanitize=address,undefined,bounds-strict",
    "-fno-sanitize-recover=all",
    "--param=asan-stack=0",
    "-fvisibility=hidden",
)


def build_folder():
    """Holds the binaries, and in sources/ the text of every kernel that was launched."""
    return Path(os.environ["CONVKIT_HOST_BUILD"])


def _library(text, flags, mode=ctypes.RTLD_LOCAL):
    path = build_folder() / f"{hashlib.sha256(repr((text, flags)).encode()).hexdigest()[:24]}.so"
    if not path.exists():
        fresh = path.with_suffix(f".{os.getpid()}")
        command = [COMPILER, "-std=c++17", "-shared", "-fPIC", "-pipe", *flags, "-xc++", "-"]
        environment = {k: v for k, v in os.environ.items() if k != "LD_PRELOAD"}
        done = subprocess.run(
            [*command, "-o", fresh], input=text, text=True, capture_output=True, env=environment
        )
        assert done.returncode == 0, done.stderr[:4000]
        fresh.replace(path)
    return ctypes.CDLL(str(path), mode)


@functools.cache
def _threads():
    return _library((HERE / "host_threads.cpp").read_text(), ("-O2",), ctypes.RTLD_GLOBAL)


class RawKernel:
    launches = 0
    # While this is set, a launch is checked against CUDA's limits and recorded, but not run.
    record_only = False

    def __init__(self, code, name, options=()):
        self.code, self.name = code, name
        self.most_threads = re.search(r"__launch_bounds__\((\w+)", code)[1]
        if not self.most_threads.isdigit():
            self.most_threads = re.search(rf"\b{self.most_threads} = (\d+)", code)[1]
        # Fibres are slow, so only kernels whose threads wait for each other get them.
        self.cooperative = "__syncthreads" in code or "TEAM = 32" in code
        sources = build_folder() / "sources"
        sources.mkdir(parents=True, exist_ok=True)
        (sources / f"{name}-{hashlib.sha256(code.encode()).hexdigest()[:12]}.cu").write_text(code)

    @functools.cached_property
    def library(self):
        _threads()
        # C++ has no way to spell an array of a size given at launch.
        code = re.sub(
            r"extern __shared__ (\w+) (\w+)\[\];", r"\1* \2 = (\1*)dynamic_shared;", self.code
        )
        shim = (HERE / "host_shim.h").read_text()
        return _library(f"{shim}\n{code}\nEXPORT_KERNEL({self.name})", SANITIZERS)

    def __call__(self, grid, block, args, *, shared_mem=0):
        (blocks,), (threads,) = grid, block
        assert 0 < blocks < 2**31
        assert 0 < threads <= int(self.most_threads)
        assert shared_mem <= 48 * 1024
        values = [ctypes.create_string_buffer(data, len(data)) for data in map(_bytes_of, args)]
        assert sum(map(len, values)) <= 4096
        RawKernel.launches += 1
        if self.record_only:
            return
        sizes = (ctypes.c_int * 32)()
        assert sizes[: self.library.parameter_sizes(sizes)] == list(map(len, values))
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        _threads().run_grid(
            self.library.run_thread, pointers, blocks, threads, shared_mem, self.cooperative
        )


def _bytes_of(argument):
    """What CuPy hands the driver. Python numbers are refused, because CuPy would widen them."""
    if isinstance(argument, np.ndarray | np.generic):
        assert argument.size == 1
        return argument.tobytes()
    return np.uint64(argument.address_for_kernel()).tobytes()
