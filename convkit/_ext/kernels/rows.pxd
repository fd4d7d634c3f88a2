from libc.stdint cimport int32_t, uint8_t

from convkit._ext.kernels.types cimport ck_int


cdef extern from "kernels/rows.h" nogil:
    ctypedef struct ck_dim:
        ck_int count, to_step, from_step, weight_step

    enum:
        CK_MARGIN_PIECES, CK_SPREAD_SLACK, CK_STREAMED_RUN

    ctypedef struct ck_piece:
        ck_int to
        ck_int source "from"
        uint8_t order[16]

    ctypedef struct ck_margins:
        const char* fill
        int count
        ck_piece* pieces

    ctypedef struct ck_pattern:
        ck_int run, total, count, jump
        const int32_t* offsets

    ctypedef struct ck_stream:
        char* line
        ck_int first, filled
        const char* ahead
        const char* ahead_end

    ctypedef struct ck_rows:
        void (*copy)(
            char*, const char*, const ck_dim*, ck_int, const ck_margins*, int
        ) noexcept nogil
        void (*spread)(char*, const char*, const ck_pattern*, ck_stream*) noexcept nogil
        void (*finish)(ck_stream*) noexcept nogil
        bint streams
