"""Arrays that touch an inaccessible page, so that a kernel which strays past them crashes."""

import ctypes
import mmap

import numpy as np

_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_PROT_NONE = 0

SIDES = ("start", "end")


def guarded(array, side="end"):
    """A writable C-contiguous copy of `array`, with a guard page against one of `SIDES`."""
    array, page = np.asarray(array), mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    block = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for offset in (0, page + room):
        if _mprotect(block.ctypes.data + offset, page, _PROT_NONE):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    start = {"start": page, "end": page + room - array.nbytes}[side]
    copy = np.ndarray(array.shape, array.dtype, block, start)
    copy[...] = array
    return copy
