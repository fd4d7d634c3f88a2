"""Settings that apply to one thread or task, and the limit on a result's size."""

import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from convkit._args.basic import Shape, choice, integer
from convkit._args.dtypes import DType
from convkit._ext._cgroups import memory_limit
from convkit._ext.core.cache import clear_all

BACKENDS = ("cpu", "cuda", "portable", "dask")
_MOST_THREADS = 1024

chosen_backend: ContextVar[str | None] = ContextVar("convkit.backend", default=None)
# 0 means automatic.
chosen_threads: ContextVar[int] = ContextVar("convkit.threads", default=0)


@contextmanager
def _applied(backend: str | None, threads: int) -> Iterator[None]:
    backend_token, threads_token = chosen_backend.set(backend), chosen_threads.set(threads)
    try:
        yield
    finally:
        chosen_backend.reset(backend_token)
        chosen_threads.reset(threads_token)


def config(backend: str | None = None, threads: int | None = None) -> AbstractContextManager[None]:
    """Choose the backend and the thread count inside a ``with`` block.

    The choice holds for the current thread or asyncio task only. A nested block sets both
    values afresh.

    Parameters
    ----------
    backend : {"cpu", "cuda", "portable", "dask"}, optional
        By default the operands decide. A backend that cannot take them raises `TypeError`.
    threads : int, optional
        The most CPU threads a call may use. By default this follows ``OMP_NUM_THREADS``,
        threadpoolctl and CPU affinity. Results are the same bits at every count.

    Examples
    --------
    >>> import convkit as ck
    >>> with ck.config(threads=1):
    ...     ck.correlate([1, 2, 3], [1, 1])
    array([3, 5])
    """
    return _applied(
        None if backend is None else choice(backend, "backend", BACKENDS),
        0 if threads is None else min(integer(threads, "threads", 1), _MOST_THREADS),
    )


def clear_caches() -> None:
    """Drop every plan, every packing of weights, and the kept block of a large result.

    The caches are bounded, so this is never needed. It gives their memory back, and later calls
    rebuild what they use. Other threads may be calling convkit meanwhile.

    Examples
    --------
    >>> import convkit as ck
    >>> ck.clear_caches()
    """
    clear_all()


def _machine_memory() -> int:
    try:
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError, OSError):
        memory = 2**47
    return int(min(memory, memory_limit()))


MEMORY_BYTES = _machine_memory()


def check_memory(
    shape: Shape,
    dtype: DType,
    name: str = "The result",
    advice: str = "Work on parts of the input, or pass a Dask array.",
) -> None:
    """Raise `MemoryError` now, rather than let the system kill the process later."""
    size = math.prod(shape) * dtype.itemsize
    if size > MEMORY_BYTES:
        raise MemoryError(
            f"{name}, of shape {shape} and dtype {dtype}, needs {size:,} bytes "
            f"({size / 2**30:,.1f} GiB), but this machine has {MEMORY_BYTES / 2**30:,.1f} GiB. "
            f"{advice}"
        )
