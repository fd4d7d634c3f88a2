"""The memory of results. That of the latest large one that was dropped is kept for the next.

`malloc` returns a large block to the system at once, and clearing fresh pages for its successor
takes longer than im2col takes to fill them. The spare block stays the system's to take back
whenever memory runs short.
"""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBuffer_FillInfo

from convkit._ext.core.scratch cimport LINE_BYTES

import numpy as np

from convkit._ext.core.cache import Cache

cnp.import_array()

cdef object spare = Cache(1)


@cython.no_gc
cdef class Lease:
    """A buffer of `size` uninitialised bytes, which becomes the spare block when it is dropped."""

    cdef cnp.ndarray block
    cdef Py_ssize_t size

    def __cinit__(self, Py_ssize_t size):
        cdef cnp.npy_intp length = size
        self.block = spare.pop(None)
        if self.block is None or not len(self.block) // 2 <= size <= len(self.block):
            self.block = None  # before its successor is allocated
            self.block = cnp.PyArray_EMPTY(1, &length, cnp.NPY_UINT8, False)
        self.size = size

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, cnp.PyArray_DATA(self.block), self.size, False, flags)

    def __dealloc__(self):
        if self.block is not None and ck_offer_pages(
            cnp.PyArray_BYTES(self.block), cnp.PyArray_SIZE(self.block)
        ):
            spare.put(None, self.block)


def allocate(tuple shape, cnp.dtype dtype not None, cnp.npy_intp size, bint leased):
    """A C-contiguous array, on the first cache line of a block of `size` bytes unless that is 0.

    NumPy allocates, because it asks for huge pages.
    """
    cdef cnp.ndarray block
    if not size:
        return np.empty(shape, dtype)
    block = np.asarray(Lease(size)) if leased else cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT8, False)
    return np.ndarray(shape, dtype, block, -<size_t>cnp.PyArray_DATA(block) % LINE_BYTES)


def lies_alike(other, cnp.ndarray array not None):
    """Whether `other` is a plain array with the shape, type and order of a fresh `array`."""
    return (
        type(other) is cnp.ndarray
        and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>other)
        and cnp.PyArray_SAMESHAPE(<cnp.ndarray>other, array)
        and other.dtype == array.dtype
    )
