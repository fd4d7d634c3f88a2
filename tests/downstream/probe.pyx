"""Hands the C interface to the checks as it is, with its status codes."""

from libc.stdint cimport int64_t

from convkit cimport capi

ORDERS = {"CFO": capi.ORDER_CFO, "OCF": capi.ORDER_OCF, "OFC": capi.ORDER_OFC}
MODES = {
    "constant": capi.PAD_CONSTANT, "edge": capi.PAD_EDGE, "reflect": capi.PAD_REFLECT,
    "symmetric": capi.PAD_SYMMETRIC, "wrap": capi.PAD_WRAP,
}
OK, BAD_ARGUMENT, WRONG_SIZE = capi.IM2COL_OK, capi.IM2COL_BAD_ARGUMENT, capi.IM2COL_WRONG_SIZE


def im2col(
    const short[::1] x, short[::1] out, Py_ssize_t batch, Py_ssize_t channels, bint channels_last,
    list axes, int order, int mode, short fill,
):
    """`axes` holds a dict of WindowAxis's fields for each axis."""
    cdef capi.WindowAxis windows[9]
    cdef int ndim = len(axes), status
    for i, axis in enumerate(axes[:9]):
        windows[i] = axis
    with nogil:
        status = capi.im2col(
            &x[0], &out[0], out.shape[0], sizeof(short), batch, channels, channels_last,
            windows, ndim, order, mode, &fill, 0,
        )
    return status


def reshaped(int64_t a, int64_t b):
    """A new TensorShape, made by every function of the core: (a, b) -> (4, a * b)."""
    cdef capi.TensorShape result = capi.TensorShape()
    cdef capi.ShapeData other
    cdef int64_t[2] dims = [a, b]
    cdef int64_t four = 4
    cdef bint failed
    with nogil:
        failed = (
            capi.shape_init(&result.data, dims, 2)
            or capi.shape_collapse(&result.data, 2, 0)
            or capi.shape_shift_right(&result.data, 2)
            or capi.shape_set(&result.data, 0, 7, True, True)
            or capi.shape_remove_dimension(&result.data, 0)
            or capi.shape_init(&other, &four, 1)
            or capi.shape_broadcast(&result.data, &other)
            or capi.shape_equal(&result.data, &other)
        )
    return None if failed else result
