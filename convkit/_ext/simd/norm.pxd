from convkit._ext.simd.pool cimport ck_pass
from convkit._ext.simd.types cimport ck_int


cdef extern from "simd/norm.h" nogil:
    ctypedef struct ck_norms:
        void (*modulus)(char*, ck_int) noexcept nogil
        void (*powers "raise")(char*, ck_int, double) noexcept nogil
        int (*root)(char*, ck_int, double) noexcept nogil
        void (*across)(const ck_pass*, double) noexcept nogil
