from libc.stdint cimport int32_t

from convkit._ext.simd.types cimport ck_int


cdef extern from "simd/rows.h" nogil:
    ctypedef struct ck_dim:
        ck_int count, to_step, from_step, weight_step

    enum:
        CK_MARGIN_CELLS, CK_SPREAD_SLACK

    ctypedef struct ck_margins:
        ck_int low, high
        const char* fill
        int size, count
        ck_int* to
        ck_int* source "from"

    ctypedef struct ck_pattern:
        ck_int run, total, count, jump
        const int32_t* offsets

    ctypedef struct ck_rows:
        void (*copy)(
            char*, const char*, const ck_dim*, ck_int, const ck_margins*, int
        ) noexcept nogil
        void (*spread)(char*, const char*, const ck_pattern*, int) noexcept nogil
