"""What a check of the order of work needs, on a card and on the mock alike."""

import contextlib
import functools
import sys

import cupy
import numpy as np
import pytest

ON_MOCK = "mock_api" in sys.modules
DEVICES = range(min(cupy.cuda.runtime.getDeviceCount(), 2))
needs_two_gpus = pytest.mark.skipif(len(DEVICES) < 2, reason="there is one GPU")

# A result padded by this much on three axes fits on no card, and its size fits in 64 bits.
HUGE_PAD = 2**14
_BUSY_CYCLES = 2**29  # about a third of a second
_SPIN = """extern "C" __global__ void spin(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}"""


@functools.cache
def _spin():
    return cupy.RawKernel(_SPIN, "spin")


def keep_busy():
    """Hold up the current stream, as the mock does all of them.

    A call that is to race with it must have run before: loading a kernel may wait for the card.
    """
    if not ON_MOCK:
        _spin()((1,), (1,), (np.int64(_BUSY_CYCLES),))


def settle():
    """Finish the work on every GPU."""
    for device in DEVICES:
        cupy.cuda.Device(device).synchronize()


@contextlib.contextmanager
def fresh_pool():
    """Without a pool, every free waits for the GPU. An old block may hold the right answer."""
    pool = cupy.get_default_memory_pool()
    settle()
    for device in DEVICES:
        with cupy.cuda.Device(device):
            pool.free_all_blocks()
    with cupy.cuda.using_allocator(pool.malloc):
        yield
    settle()


@contextlib.contextmanager
def side_stream(device=0):
    """A new stream that waits for no other, current on a device that is current."""
    with cupy.cuda.Device(device), cupy.cuda.Stream(non_blocking=True) as stream:
        yield stream


@contextlib.contextmanager
def capturing(stream):
    """Put what `stream` is given into a graph that never runs."""
    if not ON_MOCK:
        stream.begin_capture()
        try:
            yield
        finally:
            stream.end_capture()
        return
    stream.synchronize()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stream, "is_capturing", lambda: True)
        patch.setattr(sys.modules["mock_api"]._stream(stream.ptr), "add", lambda work: None)
        yield
