from convkit._ext.kernels.types cimport ck_int


cdef extern from "kernels/ranks.h" nogil:
    ctypedef struct ck_walk:
        pass

    ctypedef struct ck_ranks:
        void (*select)(
            char*, const char*, const ck_walk*, const ck_int*, const ck_int*, char*,
            bint (*)() noexcept nogil,
        ) noexcept nogil
