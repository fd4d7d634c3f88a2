from convkit._ext.kernels.types cimport ck_int


cdef extern from "kernels/guard.h" nogil:
    enum:
        CK_HOLDS_INFINITY, CK_MOST_INFINITIES

    ctypedef struct ck_survey:
        char* cells
        const ck_int* offsets
        ck_int pixels, channels
        char* finite
        char* wild
        char* seen

    ctypedef struct ck_verdict:
        ck_int pixel, result
        int kind, infinities

    ctypedef struct ck_tile:
        ck_int pixel, result
        ck_int count[3]
        ck_int kept[3]
        ck_int pixel_step[3]
        ck_int result_step[3]
        const char* finite
        const char* wild
        double ratio
        bint lists_fine

    ctypedef struct ck_suspects:
        const char* cells
        const char* wild
        const ck_int* offsets
        const ck_int* tap_pixels
        const ck_int* channels
        ck_int taps, channel_count

    ctypedef struct ck_patch:
        const ck_verdict* verdicts
        const ck_int* infinities
        const ck_int* offsets
        ck_int count, vectors, panel_bytes
        char* results
        const char* w
        const char* bias
        bint spoilt
        ck_int* x_starts
        ck_int* y_starts

    ctypedef struct ck_guard:
        bint (*survey)(const ck_survey*) noexcept nogil
        void (*spread)(char*, const char*, ck_int, ck_int, ck_int) noexcept nogil
        bint (*is_level)(const char*, ck_int, double) noexcept nogil
        ck_int (*judge)(const ck_tile*, ck_verdict*) noexcept nogil
        int (*find_infinities)(const ck_suspects*, ck_int, ck_int*) noexcept nogil
        ck_int (*patch)(const ck_patch*) noexcept nogil
