from convkit._ext.kernels.guard cimport ck_guard
from convkit._ext.kernels.types cimport ck_int


cdef extern from "kernels/winograd.h" nogil:
    ctypedef struct ck_transform_pass:
        const ck_int* rows
        ck_int count, from_step, to_step, points, cells

    ctypedef int (*ck_transform)(
        const ck_transform_pass*, char*, const char*, ck_int, const char*
    ) noexcept nogil

    ctypedef struct ck_winograd:
        ck_transform inputs, weights, results
        ck_guard guard
