from convkit._ext.kernels.rows cimport ck_dim
from convkit._ext.kernels.types cimport ck_int


cdef extern from "kernels/overlap.h" nogil:
    ctypedef struct ck_tally:
        ck_int layer
        int mean, compensated

    ctypedef struct ck_landing:
        ck_int offset, count, weight

    ctypedef struct ck_collection:
        ck_int height, width, taps, stride, plane_step, down_step, before, after, mask_step, ahead
        int odd_first
        ck_int tap_steps[2]
        const ck_landing* landings
        const char* masks
        const char* w
        const char* bias
        ck_int groups, w_group, w_down

    ctypedef struct ck_overlap:
        void (*add)(char*, const char*, const ck_dim*, ck_int) noexcept nogil
        void (*tally)(
            char*, const char*, const char*, const ck_dim*, ck_int, int, const ck_tally*
        ) noexcept nogil
        void (*settle)(char*, const ck_tally*, const double*) noexcept nogil
        void (*interleave)(char*, const char*, const ck_dim*, ck_int, ck_int) noexcept nogil
        void (*collect)(
            const ck_collection*, char*, const char*, ck_int, ck_int, ck_int
        ) noexcept nogil
