cimport numpy as cnp

# A C-contiguous array, on the first cache line of a block of `size` bytes unless that is 0.
cpdef cnp.ndarray allocate(tuple shape, cnp.dtype dtype, cnp.npy_intp size, bint leased)

cdef extern from "core/pages.h" nogil:
    bint ck_is_resident(const char* at)
    bint ck_offer_pages(char* block, size_t size)
