"""A stand-in for the parts of CuPy that convkit uses. As a pytest plugin, it takes CuPy's place.

It keeps CuPy's refusals: an array is no NumPy array and does not convert to one, and work on it
needs its own device to be current and its cells to be aligned. It has two devices, and counts
what reaches the host.
"""

import sys
import threading
from types import SimpleNamespace

import numpy as np
from host_kernel import RawKernel

__version__ = "0 (host stand-in)"
__all__ = ["RawKernel", "asarray", "ascontiguousarray", "cuda", "empty", "ndarray"]

DEVICES, DEVICE_BYTES = 2, 2**32
downloads = []  # the size of each array that was copied to the host


class _Current(threading.local):
    device = 0
    stream = None


_current = _Current()


class Device:
    def __init__(self, device=None):
        self.id = _current.device if device is None else device

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __enter__(self):
        self._previous, _current.device = _current.device, self.id
        return self

    def __exit__(self, *_):
        _current.device = self._previous

    def synchronize(self):
        pass


class Stream:
    def __init__(self, non_blocking=False):
        self.ptr, self._awaited = id(self), []

    def __enter__(self):
        self._previous, _current.stream = _current.stream, self
        return self

    def __exit__(self, *_):
        _current.stream = self._previous

    def wait_event(self, event):
        self._awaited.append(event)

    def synchronize(self):
        pass

    def is_capturing(self):
        return False


Stream.null, Stream.ptds = Stream(), Stream()


class Event:
    done = False

    def __init__(self, disable_timing=False):
        self._stream = None

    def record(self, stream=None):
        self._stream, self._launches = stream, RawKernel.launches

    def synchronize(self):
        self.done = True


cuda = SimpleNamespace(
    Device=Device,
    Event=Event,
    Stream=Stream,
    alloc=lambda size: _Pointer(_poisoned(size, np.dtype("u1"), 0xFF), 0, _current.device),
    get_current_stream=lambda: _current.stream or Stream.null,
    get_elapsed_time=lambda start, stop: max(stop._launches - start._launches, 0.5),  # ms
    runtime=SimpleNamespace(
        getDevice=lambda: _current.device,
        getDeviceCount=lambda: DEVICES,
        getDeviceProperties=lambda _: {"name": b"Host", "major": 0, "minor": 0},
    ),
)


def _computed(name):
    def method(self, *args, **options):
        with np.errstate(all="ignore"):
            result = getattr(self._loadable, name)(*args, **options)
        return None if result is None else ndarray._holding(result, self.device)

    return method


class ndarray:
    def __init__(self, shape, dtype, memptr=None, strides=None):
        if memptr is None:
            dtype = np.dtype(dtype)
            self._host = _poisoned(shape, dtype, 0xFF if dtype.kind in "fc" else 0xA5)
        else:
            self._host = np.ndarray(shape, dtype, memptr._block, memptr._start, strides)
        self.device = Device()

    @classmethod
    def _holding(cls, host, device):
        array = object.__new__(cls)
        array._host, array.device = np.asarray(host), device
        return array

    @property
    def _here(self):
        assert self.device.id == _current.device, "The array is not on the current device."
        return self._host

    @property
    def _loadable(self):
        """For CuPy's own kernels, which load whole cells."""
        host = self._here
        steps = (stride for n, stride in zip(host.shape, host.strides) if n > 1)
        faults = any(offset % host.itemsize for offset in (host.ctypes.data, *steps))
        assert not (faults and host.size and host.dtype.kind in "biufc"), "Misaligned address."
        return host

    def address_for_kernel(self):
        return self._here.ctypes.data

    shape, strides, dtype, ndim, size, itemsize, nbytes = (
        property(lambda self, name=name: getattr(self._host, name))
        for name in ("shape", "strides", "dtype", "ndim", "size", "itemsize", "nbytes")
    )
    flags = property(lambda self: SimpleNamespace(c_contiguous=self._host.flags.c_contiguous))
    data = property(lambda self: _Pointer(self._host, 0, self.device.id))
    astype, copy, conj, fill, min, max = map(
        _computed, ("astype", "copy", "conj", "fill", "min", "max")
    )

    def transpose(self, axes):
        return self._holding(self._host.transpose(axes), self.device)

    def reshape(self, shape):
        result = self._host.reshape(shape)
        if result.size and not np.may_share_memory(result, self._host):
            result = self._loadable.reshape(shape)  # a copy is work on the device
        return self._holding(result, self.device)

    def __getitem__(self, key):
        return self._holding(self._host[key], self.device)

    def __setitem__(self, key, value):
        self._loadable[key] = value._loadable

    def get(self):
        downloads.append(self.size)
        return (self._here if self.flags.c_contiguous else self._loadable).copy()

    def __int__(self):
        return int(self.get())

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")


class _Pointer:
    def __init__(self, block, start, device_id):
        self._block, self._start, self.ptr = block, start, block.ctypes.data + start
        self.device_id = device_id

    def __add__(self, offset):
        return _Pointer(self._block, self._start + offset, self.device_id)

    def address_for_kernel(self):
        assert self.device_id == _current.device, "The memory is not on the current device."
        return self.ptr


def _poisoned(shape, dtype, byte):
    """So that a cell which no kernel writes is NaN or far from any right answer."""
    if np.prod(shape, dtype=float) * dtype.itemsize > DEVICE_BYTES:
        raise MemoryError("Out of memory.")
    host = np.empty(shape, dtype)
    if not RawKernel.record_only:
        host.reshape(-1).view(np.uint8)[:] = byte
    return host


def empty(shape, dtype):
    return ndarray(shape, dtype)


def ascontiguousarray(a):
    return a.astype(a.dtype, order="C", copy=False)


def asarray(a):
    assert a.dtype.isnative
    return ndarray._holding(np.array(a), Device())


def pytest_configure():
    sys.modules["cupy"] = sys.modules[__name__]
