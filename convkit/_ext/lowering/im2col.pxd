# im2col on plain memory, for other Cython modules. Nothing here needs the GIL.

cdef enum:  # what `im2col` returns
    IM2COL_OK = 0
    IM2COL_NO_MEMORY = -1    # scratch could not be allocated; `out` may be partly written
    IM2COL_BAD_ARGUMENT = -2  # nothing was written
    IM2COL_WRONG_SIZE = -3   # `out_cells` is not the size of the result; nothing was written

cdef enum:  # the result's axes after the batch: Channel, the Filter's axes, the Output's
    ORDER_CFO, ORDER_OCF, ORDER_OFC

cdef enum:  # as in numpy.pad
    PAD_CONSTANT, PAD_EDGE, PAD_REFLECT, PAD_SYMMETRIC, PAD_WRAP

# One spatial axis. Tap t of window j reads cell j * stride + t * dilation - low.
cdef struct WindowAxis:
    Py_ssize_t size, kernel, stride, dilation
    Py_ssize_t low, high  # padding; negative amounts crop first

# The number of windows on an axis, rounded down; -1 if the axis is not valid or holds none.
cdef Py_ssize_t window_count(const WindowAxis* axis) noexcept nogil

# Copy every window of `x` to `out`, as `convkit.im2col` does.
#
# x          C-contiguous: (batch, channels, *sizes), or with `channels_last`
#            (batch, *sizes, channels). Cells are `itemsize` bytes of any type.
# out        C-contiguous, of exactly `out_cells` cells, which is batch * channels times the
#            product of every axis's kernel and window count. It must not overlap `x`.
# axes       `ndim` spatial axes, from 1 to 8.
# fill       One cell for PAD_CONSTANT, or NULL for zero bytes.
# threads    The most to use, or 0 for automatic. Pass 1 from inside a parallel region.
cdef int im2col(
    const void* x, void* out, Py_ssize_t out_cells, Py_ssize_t itemsize,
    Py_ssize_t batch, Py_ssize_t channels, bint channels_last,
    const WindowAxis* axes, int ndim, int order, int mode, const void* fill, int threads,
) noexcept nogil
