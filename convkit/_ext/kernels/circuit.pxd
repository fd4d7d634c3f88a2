from convkit._ext.kernels.types cimport ck_ahead, ck_int


cdef extern from "kernels/circuit.h" nogil:
    ctypedef struct ck_scan:
        pass

    ctypedef struct ck_circuits:
        void (*run)(const ck_int*, char**, ck_int, int, ck_int, ck_ahead*) noexcept nogil
        void (*scan)(char*, const char*, const ck_scan*, int, ck_int) noexcept nogil
