"""`pad` and `im2col`, described as loops for `cutting` to carry out."""

cimport numpy as cnp
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.stdlib cimport calloc, free, labs
from libc.string cimport memcpy

from convkit._ext.core.boxes cimport MAX_DIMS
from convkit._ext.core.padding cimport padded_axis
from convkit._ext.core.runtime cimport raise_for
from convkit._ext.lowering.cutting cimport gather_all
from convkit._ext.lowering.gather cimport Gather, Loop, SourceAxis

cnp.import_array()

cdef extern from * nogil:
    bint __builtin_add_overflow(Py_ssize_t, Py_ssize_t, Py_ssize_t*)
    bint __builtin_mul_overflow(Py_ssize_t, Py_ssize_t, Py_ssize_t*)

cdef enum:
    MAX_SPATIAL = 8


cdef void add_axis(Gather* g, Py_ssize_t size, Py_ssize_t low, Py_ssize_t high) noexcept nogil:
    g.axes[g.axis_count].padded = padded_axis(size, low, high)
    g.axes[g.axis_count].start = -low
    g.axis_count += 1


cdef void add_loop(
    Gather* g, int axis, Py_ssize_t count, Py_ssize_t pitch, bint is_taps
) noexcept nogil:
    g.loops[g.loop_count] = Loop(count, pitch if count > 1 else 1, 0, axis, is_taps)
    g.loop_count += 1


cdef void describe_im2col(
    Gather* g, const Py_ssize_t* batch, int batch_ndim, Py_ssize_t channels, bint channels_last,
    const WindowAxis* axes, const Py_ssize_t* windows, int ndim, int order,
) noexcept nogil:
    """Set the axes of `g`, in the image's order and without their steps, and its loops."""
    cdef int i, part
    cdef int first = batch_ndim + (not channels_last)
    cdef const char* letters = (
        "CFO" if order == ORDER_CFO else "OCF" if order == ORDER_OCF else "OFC"
    )
    g.axis_count = g.loop_count = 0
    for i in range(batch_ndim):
        add_axis(g, batch[i], 0, 0)
        add_loop(g, i, batch[i], 1, False)
    if not channels_last:
        add_axis(g, channels, 0, 0)
    for i in range(ndim):
        add_axis(g, axes[i].size, axes[i].low, axes[i].high)
    if channels_last:
        add_axis(g, channels, 0, 0)
    for part in range(3):
        if letters[part] == c"C":
            add_loop(g, batch_ndim + (ndim if channels_last else 0), channels, 1, False)
        for i in range(ndim):
            if letters[part] == c"F":
                add_loop(g, first + i, axes[i].kernel, axes[i].dilation, True)
            elif letters[part] == c"O":
                add_loop(g, first + i, windows[i], axes[i].stride, False)


cdef Py_ssize_t window_count(const WindowAxis* axis) noexcept nogil:
    cdef Py_ssize_t reach, bound
    if (
        axis == NULL
        or min(axis.kernel, axis.stride, axis.dilation) < 1
        or axis.size < 0
        or min(axis.low, axis.high) < -PY_SSIZE_T_MAX
        or __builtin_mul_overflow(axis.kernel - 1, axis.dilation, &reach)
        or __builtin_add_overflow(axis.size, labs(axis.low), &bound)
        or __builtin_add_overflow(bound, labs(axis.high), &bound)
        or reach >= axis.size + axis.low + axis.high
    ):
        return -1
    return (axis.size + axis.low + axis.high - reach - 1) // axis.stride + 1


cdef int im2col(
    const void* x, void* out, Py_ssize_t out_cells, Py_ssize_t itemsize,
    Py_ssize_t batch, Py_ssize_t channels, bint channels_last,
    const WindowAxis* axes, int ndim, int order, int mode, const void* fill, int threads,
) noexcept nogil:
    cdef Gather g
    cdef Py_ssize_t windows[MAX_SPATIAL]
    cdef Py_ssize_t step = itemsize, total = itemsize, size
    cdef void* zeros = NULL
    cdef int i, status
    if (
        axes == NULL or not 1 <= ndim <= MAX_SPATIAL or min(batch, channels, threads) < 0
        or itemsize < 1 or not ORDER_CFO <= order <= ORDER_OFC
        or not PAD_CONSTANT <= mode <= PAD_WRAP
    ):
        return IM2COL_BAD_ARGUMENT
    for i in range(ndim):
        windows[i] = window_count(&axes[i])
        if windows[i] < 0:
            return IM2COL_BAD_ARGUMENT
        if mode != PAD_CONSTANT and axes[i].size + min(axes[i].low, 0) + min(axes[i].high, 0) < 1:
            return IM2COL_BAD_ARGUMENT
    describe_im2col(&g, &batch, 1, channels, channels_last, axes, windows, ndim, order)
    for i in range(g.axis_count - 1, -1, -1):
        g.axes[i].step = step
        size = g.axes[i].padded.end
        if 0 <= i - 2 + channels_last < ndim:
            size = axes[i - 2 + channels_last].size
        if __builtin_mul_overflow(step, size, &step):
            return IM2COL_BAD_ARGUMENT
    for i in range(g.loop_count - 1, -1, -1):
        if __builtin_mul_overflow(total, g.loops[i].count, &total):
            return IM2COL_BAD_ARGUMENT
    if total // itemsize != out_cells:
        return IM2COL_WRONG_SIZE
    if (x == NULL and step) or (out == NULL and total):
        return IM2COL_BAD_ARGUMENT
    if fill == NULL:
        fill = zeros = calloc(1, itemsize)
        if zeros == NULL:
            return IM2COL_NO_MEMORY
    g.array = <const char*>x
    g.size = itemsize
    g.mode = mode
    g.fill = <const char*>fill
    status = gather_all(&g, <char*>out, threads, False)
    free(zeros)
    return IM2COL_NO_MEMORY if status else IM2COL_OK


cdef class CopyPlan:
    """A padded copy, for a source of one shape and itemsize but any strides."""

    cdef Gather g
    cdef object fills  # owns the bytes that `g` points to

    def run(self, cnp.ndarray x not None, cnp.ndarray out not None, int threads):
        """`out` is C-contiguous, and both arrays have the shapes that were planned for."""
        cdef Gather g
        cdef int i, status
        g.array = <const char*>cnp.PyArray_DATA(x)
        g.size = cnp.PyArray_ITEMSIZE(x)
        g.mode = self.g.mode
        g.fill = self.g.fill
        g.axis_count = self.g.axis_count
        g.loop_count = self.g.loop_count
        memcpy(g.axes, self.g.axes, g.axis_count * sizeof(SourceAxis))
        memcpy(g.loops, self.g.loops, g.loop_count * sizeof(Loop))
        for i in range(g.axis_count):
            g.axes[i].step = cnp.PyArray_STRIDE(x, i) if cnp.PyArray_DIM(x, i) > 1 else g.size
        cdef char* to = <char*>cnp.PyArray_DATA(out)
        with nogil:
            status = gather_all(&g, to, threads, True)
        raise_for(status)


def plan_pad(shape, pads, int mode, fills):
    """`fills` holds the bytes of (before, after) for each axis."""
    cdef CopyPlan plan = CopyPlan()
    cdef Gather* g = &plan.g
    cdef int axis
    used = {fill for widths, pair in zip(pads, fills) for n, fill in zip(widths, pair) if n > 0}
    plan.fills = fills
    g.mode = mode
    if len(used) == 1:
        only = used.pop()
        g.fill = <bytes>only
    for axis, (size, (low, high), (before, after)) in enumerate(zip(shape, pads, fills)):
        length = size + low + high
        # Padding that the other side crops away might not fit in 64 bits.
        if low >= length or high >= length:
            size, low, high = (0, length, 0) if low >= length else (0, 0, length)
        add_axis(g, size, low, high)
        add_loop(g, axis, length, 1, False)
        g.axes[axis].fills[0] = <bytes>before
        g.axes[axis].fills[1] = <bytes>after
    return plan


def plan_copy(shape):
    return plan_pad(shape, [(0, 0)] * len(shape), PAD_CONSTANT, [(b"", b"")] * len(shape))


def plan_im2col(batch, channels, bint channels_last, axes, int order, int mode, bytes fill):
    """`axes` are those of a `Geometry`."""
    cdef CopyPlan plan = CopyPlan()
    cdef Py_ssize_t sizes[MAX_DIMS]
    cdef WindowAxis spatial[MAX_SPATIAL]
    cdef Py_ssize_t windows[MAX_SPATIAL]
    for i, size in enumerate(batch):
        sizes[i] = size
    for i, a in enumerate(axes):
        spatial[i] = WindowAxis(a.size, a.kernel, a.stride, a.dilation, a.low, a.high)
        windows[i] = a.windows
    describe_im2col(
        &plan.g, sizes, len(batch), channels, channels_last, spatial, windows, len(axes), order
    )
    plan.fills = fill
    plan.g.fill = fill
    plan.g.mode = mode
    return plan
