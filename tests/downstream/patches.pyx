"""Uses convkit's `TensorShape` and im2col without the GIL."""

from libc.stdint cimport int64_t

from convkit.capi cimport (
    IM2COL_NO_MEMORY, IM2COL_OK, ORDER_OCF, PAD_REFLECT, SHAPE_MAX_DIMENSIONS, TensorShape,
    WindowAxis, im2col, shape_size, window_count,
)

import numpy as np


def plane_count(TensorShape shape not None):
    """The product of all lengths but the two fastest."""
    cdef int64_t count
    with nogil:
        count = shape_size(&shape.data, 2, SHAPE_MAX_DIMENSIONS)
    if count < 0:
        raise ValueError(f"{shape} has too many planes.")
    return count


def cut(const float[:, ::1] image not None, Py_ssize_t side, Py_ssize_t stride):
    """Square patches of an image with mirrored edges, as (rows, columns, side, side)."""
    cdef WindowAxis axes[2]
    cdef int i, status
    for i in range(2):
        axes[i] = WindowAxis(
            size=image.shape[i], kernel=side, stride=stride, dilation=1,
            low=side // 2, high=side // 2,
        )
        if window_count(&axes[i]) < 0 or image.shape[i] == 0:
            raise ValueError(f"No patch fits axis {i}.")
    result = np.empty((window_count(&axes[0]), window_count(&axes[1]), side, side), np.float32)
    cdef float[::1] cells = result.reshape(-1)
    with nogil:
        status = im2col(
            &image[0, 0], &cells[0], out_cells=cells.shape[0], itemsize=sizeof(float),
            batch=1, channels=1, channels_last=False, axes=axes, ndim=2,
            order=ORDER_OCF, mode=PAD_REFLECT, fill=NULL, threads=0,
        )
    if status == IM2COL_NO_MEMORY:
        raise MemoryError
    if status != IM2COL_OK:
        raise ValueError(f"im2col refused its arguments, with status {status}.")
    return result
