"""CuPy, and the arrays that the kernels take."""

import importlib
import math
import sys
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from convkit._args.basic import Array, Shape
from convkit._args.dtypes import DType
from convkit._ext.core.cache import Cache

# No device has this many bytes, and CuPy's own size arithmetic overflows not far above it.
_MOST_BYTES = 2**56
_PER_THREAD_STREAM = 2  # one handle for a different stream in each thread
_OUT_OF_MEMORY = 2  # the status, in the runtime and in the driver
# The types that CuPy computes with. It neither allocates nor copies most others.
NUMBERS = frozenset("?bhilqBHILQefdFD")
_BYTE = np.dtype(np.uint8)


def load_cupy() -> Any:
    """The `cupy` module."""
    return sys.modules.get("cupy") or importlib.import_module("cupy")


def describe() -> str:
    """The GPUs that CuPy can use, or why there is none. Never raises."""
    try:
        cupy = load_cupy()
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return "none: CuPy is not installed (the cuda12 and cuda13 extras install it)"
        return f"none: CuPy fails to import ({_summary(error)})"
    try:
        runtime = cupy.cuda.runtime
        cards = [runtime.getDeviceProperties(i) for i in range(runtime.getDeviceCount())]
        names = [f"{card['name'].decode()} (sm_{card['major']}{card['minor']})" for card in cards]
    except Exception as error:
        return f"none: CuPy finds no usable driver or device ({_summary(error)})"
    return f"{', '.join(names)}, by CuPy {cupy.__version__}" if names else "none: no CUDA device"


def _summary(error: Exception) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__


def lacks_memory(error: Exception) -> bool:
    """Only CuPy's pools turn CUDA's own error into a `MemoryError`."""
    if getattr(error, "status", None) != _OUT_OF_MEMORY:
        return isinstance(error, MemoryError)
    cuda = load_cupy().cuda
    return isinstance(error, cuda.runtime.CUDARuntimeError | cuda.driver.CUDADriverError)


def empty(shape: Shape, dtype: DType, out: Array = None) -> Array:
    """`out` if it is given, or else a new C-contiguous array on the current device."""
    if out is not None:
        return out
    if math.prod(shape) * dtype.itemsize > _MOST_BYTES:
        raise _too_large(shape, dtype)
    if (code := dtype.char) not in NUMBERS:
        return load_cupy().ndarray(shape, dtype, scratch(shape, dtype))
    try:
        return load_cupy().ndarray(shape, code)  # CuPy looks a code up sooner than a dtype
    except Exception as error:
        if lacks_memory(error):
            raise _too_large(shape, dtype) from None
        raise


def scratch(shape: Shape, dtype: DType) -> Any:
    """The memory of `empty`, which is all that a kernel needs, in a third of the time."""
    try:
        return load_cupy().cuda.alloc(min(math.prod(shape) * dtype.itemsize, _MOST_BYTES))
    except Exception as error:
        if lacks_memory(error):
            raise _too_large(shape, dtype) from None
        raise


def _too_large(shape: Shape, dtype: DType) -> MemoryError:
    return MemoryError(
        f"An array of shape {shape} and dtype {dtype} needs {math.prod(shape) * dtype.itemsize:,} "
        "bytes, more than the GPU has free. Work on parts of the input."
    )


def zeros(shape: Shape, dtype: DType) -> Array:
    """A new C-contiguous array of zeros."""
    array = empty(shape, dtype)
    array.fill(0)
    return array


def assign(target: Array, source: Array) -> None:
    """`target[...] = source`, for aligned arrays of one shape and of any one type."""
    if target.dtype.char not in NUMBERS:
        target, source = _as_bytes(target), _as_bytes(source)
    target[...] = source


def _as_bytes(array: Array) -> Array:
    shape, strides = (*array.shape, array.itemsize), (*array.strides, 1)
    return load_cupy().ndarray(shape, _BYTE, array.data, strides)


def is_aligned(array: Array) -> bool:
    """Whether a GPU can load the cells. If not, CuPy's own copies and casts fault on them."""
    unit = array.itemsize if array.dtype.kind == "c" else array.dtype.alignment
    if math.gcd(unit, array.data.ptr, *array.strides) == unit:
        return True
    steps = (stride for n, stride in zip(array.shape, array.strides) if n > 1)
    return array.size == 0 or math.gcd(unit, array.data.ptr, *steps) == unit


def may_overlap(a: Array, b: Array) -> bool:
    """Whether the address ranges of two arrays on one device meet.

    `cupy.may_share_memory` denies it for views that DLPack imported from different offsets.
    """
    if a.size == 0 or b.size == 0:
        return False
    (a_start, a_stop), (b_start, b_stop) = _addresses(a), _addresses(b)
    return a_start < b_stop and b_start < a_stop


def _addresses(array: Array) -> tuple[int, int]:
    spans = [(n - 1) * stride for n, stride in zip(array.shape, array.strides)]
    start = array.data.ptr + sum(span for span in spans if span < 0)
    return start, start + sum(map(abs, spans)) + array.itemsize


def resident(array: Array, dtype: DType | None = None) -> Array:
    """`array` on the device, as `dtype` if one is given. Only weights ever need uploading."""
    if isinstance(array, np.ndarray):
        native = array.dtype.newbyteorder("=") if dtype is None else dtype
        return load_cupy().asarray(np.array(array, native, order="C"))
    return array if dtype is None or array.dtype == dtype else array.astype(dtype)


def is_dense(array: Array, dtype: DType) -> bool:
    """Whether `array` is on the device, aligned, C-contiguous and of `dtype`."""
    return (
        array.dtype == dtype
        and not isinstance(array, np.ndarray)
        and array.flags.c_contiguous
        and not array.data.ptr % dtype.itemsize
    )


def dense(array: Array, dtype: DType) -> Array:
    """`array` on the device, C-contiguous and of `dtype`."""
    if isinstance(array, np.ndarray):
        return resident(array, dtype)
    return array.astype(dtype, order="C", copy=False)


def _is_capturing(stream: Any) -> bool:
    """The default stream never is, and to ask it would spoil another stream's capture."""
    return bool(stream.ptr and stream.is_capturing())


def wait() -> None:
    """Return when the current stream's work is done, unless it goes into a graph."""
    stream = load_cupy().cuda.get_current_stream()
    if not _is_capturing(stream):
        stream.synchronize()


_MOST_KEPT = 256  # forms of one set of weights, on all devices together


class _Kept:
    """Arrays that are made in one stream, and may be read in any."""

    def __init__(self, make: Callable[..., Any], sources: tuple[Any, ...]) -> None:
        cuda = load_cupy().cuda
        self.arrays = make(*sources)
        # Holding the stream stops a later one from taking its address.
        self.maker, self.ready = cuda.get_current_stream(), cuda.Event(disable_timing=True)
        self.ready.record(self.maker)
        # A pool hands a freed block to its own stream at once, whichever other still reads it.
        weakref.finalize(self, _outlast, cuda.Device(), self.arrays, sources).atexit = False

    def precede(self, stream: Any) -> None:
        """Have the arrays written before what `stream` does next."""
        ready = self.ready
        if ready is None or ready.done:  # a stream that is capturing a graph cannot wait for it
            self.ready = None
        elif self.maker.ptr != stream.ptr or stream.ptr == _PER_THREAD_STREAM:
            stream.wait_event(ready)


def _outlast(device: Any, *_: Any) -> None:
    """Hold the other arguments until the work that is queued on `device` is done."""
    device.synchronize()


def kept(store: Cache | None, key: Hashable, make: Callable[..., Any], *sources: Any) -> Any:
    """The arrays `make(*sources)`, made once for each device if there is a `store`."""
    if store is None:
        return make(*sources)
    cuda = load_cupy().cuda
    # A store of their own, so that the devices do not count against the CPU's few packings.
    store = store.get("cuda") or store.put("cuda", Cache(_MOST_KEPT))
    key = (cuda.runtime.getDevice(), key)
    if (entry := store.get(key)) is not None:
        if entry.ready is not None:
            entry.precede(cuda.get_current_stream())
        return entry.arrays
    if _is_capturing(cuda.get_current_stream()):  # They are written only if the graph runs.
        return make(*sources)
    return store.put(key, _Kept(make, sources)).arrays
