from libc.stdint cimport uint8_t


cdef extern from "kernels/histogram.h" nogil:
    ctypedef struct ck_histogram:
        pass

    ctypedef struct ck_histograms:
        void (*select)(uint8_t*, const uint8_t*, const ck_histogram*, char*) noexcept nogil
