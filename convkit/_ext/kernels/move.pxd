from convkit._ext.kernels.types cimport ck_activation, ck_int


cdef extern from "kernels/move.h" nogil:
    ctypedef struct ck_block:
        ck_int count[3]
        ck_int array_step[3]
        ck_int scratch_step[3]

    ctypedef struct ck_movers:
        int lanes
        int size
        void (*load)(char*, const char*, const ck_block*, int) noexcept nogil
        void (*store)(char*, const char*, const ck_block*, int) noexcept nogil
        void (*fill)(char*, const void*, const ck_block*) noexcept nogil
        void (*activate)(char*, const char*, const ck_block*, const ck_activation*) noexcept nogil
