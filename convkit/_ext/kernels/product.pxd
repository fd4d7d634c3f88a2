from convkit._ext.kernels.types cimport ck_activation, ck_int


cdef extern from "kernels/product.h" nogil:
    enum:
        CK_LONG_SUM

    ctypedef struct ck_runs:
        const char* at
        const char* end
        ck_int length, step, left

    ctypedef struct ck_product:
        const char* x
        const char* w
        const char* bias
        char* y
        const ck_int* x_starts
        const ck_int* y_starts
        const ck_int* terms
        ck_int starts, filters, depth, w_step, y_step
        int accumulate, fetches_y
        ck_runs* ahead
        ck_int ahead_lines
        int adds
        ck_int add
        const ck_activation* clip
        ck_int sweep
        char* panel
        const ck_int* panel_terms
        const ck_int* panel_starts

    ctypedef struct ck_lanes:
        ck_int vectors, columns, x_column, w_column, y_term

    ctypedef struct ck_products:
        int panel, vectors
        void (*by_pixels)(const ck_product*) noexcept nogil
        void (*by_filters)(const ck_product*) noexcept nogil
        void (*dots)(const ck_product*, ck_int) noexcept nogil
        void (*lanewise_dots)(const ck_product*, const ck_lanes*) noexcept nogil
        void (*settle)(char*, char*, char*, ck_int) noexcept nogil
        void (*add_runs)(char*, const char*, ck_int, ck_int, ck_int) noexcept nogil
        double (*spin)(ck_int) noexcept nogil
