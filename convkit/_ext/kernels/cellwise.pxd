from convkit._ext.kernels.types cimport ck_int


cdef extern from "kernels/cellwise.h" nogil:
    ctypedef struct ck_cellwise:
        int (*apply)(int, char*, ck_int, ck_int, const double*) noexcept nogil
        int (*survey)(char*, const char*, ck_int) noexcept nogil
