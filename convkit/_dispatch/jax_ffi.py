"""The custom call by which a program that XLA compiled for the CPU reaches the kernels.

Unlike a Python callback, it survives `serialize_executable` and the persistent cache.
"""

import atexit
import functools
import json
import os
import sys
from collections.abc import Sequence

import numpy as np

from convkit._args.dtypes import NDArray
from convkit._config import chosen_threads
from convkit._dispatch.derivatives.calls import Call, describe, parse
from convkit._ext.core import xla
from convkit._ext.core.cache import Cached

TARGET = "convkit_call"


def attribute(call: Call, given: Sequence[bool], threads: int) -> str:
    """The custom call's text. `given` says which operands are not None."""
    return f"{json.dumps([given, threads])} | {describe(call)[0]}"


@Cached
def _parsed(text: bytes) -> tuple[Call, list[bool], int]:
    options, _, call = text.partition(b" | ")
    given, threads = json.loads(options)
    return parse(call.decode(), ()), given, threads


def _serve(text: bytes, buffers: list[NDArray], results: list[NDArray]) -> None:
    call, given, threads = _parsed(text)
    operands = [buffers.pop(0) if there else None for there in given]
    token = chosen_threads.set(threads)
    try:
        same_type = call.narrow or results[0].dtype == call.spec.dtype
        if same_type and not call.has_indices:
            call.on_host(operands, out=results[0])
            return
        made = call.on_host(operands)
        with np.errstate(over="ignore"):  # Without x64, JAX's results are narrower.
            for result, values in zip(results, made if call.has_indices else (made,)):
                result[...] = values
    finally:
        chosen_threads.reset(token)


class _Closer:
    """`atexit` drops it after its last handler, any of which may still wait for a result."""

    def __init__(self) -> None:
        self.process = os.getpid()

    def __del__(self) -> None:
        if os.getpid() == self.process:
            xla.close()


@functools.cache
def register() -> bool:
    """Tell JAX, which must be loaded, of the target. False if this version cannot take it."""
    try:
        sys.modules["jax"].ffi.register_ffi_target(TARGET, xla.handler(_serve), platform="cpu")
    except Exception:  # Its errors differ from version to version.
        return False
    atexit.register(id, _Closer())
    return True
