from convkit._ext.kernels.types cimport ck_ahead, ck_int


cdef extern from "kernels/strips.h" nogil:
    ctypedef struct ck_plane:
        const char* x
        const char* w
        const char* bias
        char* y
        const ck_int* strips
        ck_int rows, columns, x_row, y_row
        ck_ahead* ahead

    ctypedef struct ck_strips:
        int taps
        void (*shared)(const ck_plane*) noexcept nogil
        void (*lanewise)(const ck_plane*) noexcept nogil
