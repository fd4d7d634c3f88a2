from libc.stdint cimport int64_t

from convkit._ext.kernels.types cimport ck_int


cdef extern from "kernels/pool.h" nogil:
    enum:
        CK_SUM, CK_MAX, CK_ARGMAX, CK_NORM, CK_QUICK_MAX
        CK_SLIDE_TAPS, CK_SLIDE_SLACK

    ctypedef struct ck_group:
        ck_int windows, taps, first, advance

    ctypedef struct ck_pass:
        int op
        const char* source "from"
        const char* source_index "from_index"
        char* to
        char* to_index
        ck_int rows, cells, windows, inner, row_step, cell_step, dilation, origin, weight
        const void* lowest
        const ck_group* groups
        ck_int taps, stride, low
        const double* counts
        const char* divisors
        const char* ahead
        ck_int ahead_step

    ctypedef struct ck_side:
        ck_int cells, windows, low

    ctypedef struct ck_pooled_planes:
        int op, prefetch
        ck_int taps, stride, planes, plane_step, row_step
        ck_side down, across
        const char* source "from"
        char* to
        char* spare
        const char* divisors

    ctypedef struct ck_poolers:
        void (*across)(const ck_pass*) noexcept nogil
        void (*slide)(const ck_pass*) noexcept nogil
        void (*leap)(const ck_pass*) noexcept nogil
        void (*runs)(const ck_pass*) noexcept nogil
        int (*takes)(const ck_pooled_planes*) noexcept nogil
        int (*planes)(const ck_pooled_planes*) noexcept nogil
        int (*has_nan)(const ck_pass*) noexcept nogil
        void (*spread)(char*, ck_int, const double*, ck_int) noexcept nogil
        void (*divide)(char*, const char*, ck_int) noexcept nogil
        void (*reverse)(char*, ck_int) noexcept nogil
        void (*widen)(int64_t*, const char*, ck_int, int64_t) noexcept nogil
