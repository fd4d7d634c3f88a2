from convkit._ext.kernels.pool cimport ck_pass
from convkit._ext.kernels.types cimport ck_int


cdef extern from "kernels/norm.h" nogil:
    ctypedef struct ck_norms:
        void (*modulus)(char*, ck_int) noexcept nogil
        void (*powers "raise")(char*, ck_int, double) noexcept nogil
        int (*root)(char*, ck_int, double) noexcept nogil
        void (*across)(const ck_pass*, double) noexcept nogil
