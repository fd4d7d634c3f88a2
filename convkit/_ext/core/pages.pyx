"""The memory of results. That of the latest large one that was dropped is kept for the next.

`malloc` returns a large block to the system at once, and clearing fresh pages for its successor
takes longer than im2col takes to fill them. The spare block stays the system's to take back
whenever memory runs short.
"""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF

from convkit._ext.core.scratch cimport whole_lines

import numpy as np

from convkit._ext.core.cache import Cache

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        PyTypeObject*, cnp.dtype, int, cnp.npy_intp*, cnp.npy_intp*, void*, int, void*
    )

cdef enum:
    MOST_AXES = 64  # NumPy's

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


cpdef cnp.ndarray allocate(tuple shape, cnp.dtype dtype, cnp.npy_intp size, bint leased):
    cdef cnp.npy_intp lengths[MOST_AXES]
    cdef cnp.ndarray block, array
    cdef int a
    if not size or len(shape) > MOST_AXES:
        return np.empty(shape, dtype)
    for a in range(len(shape)):
        lengths[a] = shape[a]
    # NumPy allocates, because it asks for huge pages.
    block = np.asarray(Lease(size)) if leased else cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT8, False)
    Py_INCREF(dtype)  # which the array takes over
    array = PyArray_NewFromDescr(
        <PyTypeObject*>cnp.ndarray, dtype, len(shape), lengths, NULL,
        <void*>whole_lines(<Py_ssize_t>cnp.PyArray_DATA(block)), cnp.NPY_ARRAY_CARRAY, NULL,
    )
    cnp.set_array_base(array, block)
    return array
