from convkit._ext.kernels.types cimport ck_activation, ck_int


cdef extern from "kernels/planes.h" nogil:
    ctypedef struct ck_sweep:
        ck_int windows, taps, stride, dilation, start, cells, x_step, y_step

    ctypedef struct ck_depthwise:
        const char* x
        const char* w
        const char* bias
        char* y
        ck_sweep down, across
        ck_int groups, x_group, y_group, w_group, bias_group, w_tap, x_ahead, y_ahead
        const ck_activation* clip

    ctypedef struct ck_planes:
        int lanes
        void (*planar)(const ck_depthwise*) noexcept nogil
        void (*lanewise)(const ck_depthwise*) noexcept nogil
