"""CuPy, and the arrays that the kernels take."""

import contextlib
import importlib
import math
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from convkit._args.basic import Array, Shape
from convkit._args.dtypes import DType
from convkit._ext.core.cache import Cache

# No device has this many bytes, and CuPy's own size arithmetic overflows not far above it.
_MOST_BYTES = 2**56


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


def empty(shape: Shape, dtype: DType, out: Array = None) -> Array:
    """`out` if it is given, or else a new C-contiguous array on the current device."""
    if out is not None:
        return out
    size = math.prod(shape) * dtype.itemsize
    if size <= _MOST_BYTES:
        with contextlib.suppress(MemoryError):
            return load_cupy().empty(shape, dtype)
    raise MemoryError(
        f"An array of shape {shape} and dtype {dtype} needs {size:,} bytes, more than the GPU "
        "has free. Work on parts of the input."
    )


def zeros(shape: Shape, dtype: DType) -> Array:
    """A new C-contiguous array of zeros."""
    array = empty(shape, dtype)
    array.fill(0)
    return array


def is_aligned(array: Array) -> bool:
    """Whether a GPU can load the cells. If not, CuPy's own copies and casts fault on them."""
    unit = array.itemsize if array.dtype.kind == "c" else array.dtype.alignment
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


def dense(array: Array, dtype: DType) -> Array:
    """`array` on the device, C-contiguous and of `dtype`."""
    array = resident(array, dtype)
    return array if array.flags.c_contiguous else array.copy(order="C")


_MOST_KEPT = 256  # forms of one set of weights, on all devices together


def kept(store: Cache | None, key: Hashable, make: Callable[[], Any]) -> Any:
    """The arrays that `make` returns, made once for each device if there is a `store`."""
    if store is None:
        return make()
    cuda = load_cupy().cuda
    stream = cuda.get_current_stream()
    # A store of their own, so that the devices do not count against the CPU's few packings.
    store = store.get("cuda") or store.put("cuda", Cache(_MOST_KEPT))
    key = (cuda.runtime.getDevice(), key)
    entry = store.get(key)
    if entry is None:
        arrays = make()
        ready = cuda.Event(disable_timing=True)
        ready.record(stream)
        # Holding the stream stops a later one from taking its address.
        store.put(key, (arrays, stream, ready))
        return arrays
    arrays, maker, ready = entry
    elsewhere = maker.ptr != stream.ptr or stream.ptr == cuda.Stream.ptds.ptr
    if elsewhere and not ready.done:  # a stream that is capturing a graph cannot wait for it
        stream.wait_event(ready)
    return arrays
