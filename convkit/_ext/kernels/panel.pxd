from convkit._ext.kernels.types cimport ck_int


cdef extern from "kernels/panel.h" nogil:
    enum:
        CK_PANEL, CK_PITCH

    ctypedef struct ck_matrix:
        void* cells
        ck_int down, across

    ctypedef struct ck_segment:
        ck_int cell, row, run, count
        double divisor

    ctypedef struct ck_windows:
        ck_segment* segments
        ck_int count, lanes, cell_step, row_step
        const void* runs
        bint wide

    ck_int ck_entry(const void* map, bint wide, ck_int at)

    ctypedef struct ck_panels:
        int lanes
        int size
        void (*gather)(
            ck_matrix, const void*, const ck_windows*, ck_int, ck_int, bint) noexcept nogil
        void (*scatter_add)(void*, ck_matrix, const ck_windows*, ck_int, ck_int) noexcept nogil
        void (*load_maps)(void*, const void*, const ck_windows*, ck_int, ck_int) noexcept nogil
        void (*store_maps)(
            void*, const void*, ck_int, const ck_windows*, ck_int, ck_int) noexcept nogil
        void (*divide)(void*, const ck_windows*, ck_int) noexcept nogil
        void (*multiply)(void*, ck_matrix, ck_matrix, ck_int, ck_int, ck_int) noexcept nogil
        void (*accumulate)(void*, void*, const void*, ck_int, ck_int, bint) noexcept nogil
        void (*maximum)(void*, ck_int*, const void*, ck_int, ck_int, ck_int) noexcept nogil
        void (*add_to_winners)(
            void*, const void*, const ck_windows*, const ck_int*, ck_int) noexcept nogil
        void (*shift)(void*, const void*, ck_int, size_t) noexcept nogil
