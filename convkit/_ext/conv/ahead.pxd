# The memory that a later box will touch, which the kernels fetch while they work on this one.

from libc.stdlib cimport labs

from convkit._ext.conv.layout cimport BoxAxis, Layout
from convkit._ext.core.boxes cimport Box
from convkit._ext.core.scratch cimport LINE_BYTES
from convkit._ext.core.staging cimport MAX_AXES, Span
from convkit._ext.kernels.product cimport ck_runs

cdef enum:
    TILE_ROWS = 6  # A tile makes about so many panels of sums.


cdef inline ck_runs runs_of(
    const char* first, const Span* spans, int ndim, Py_ssize_t size, Py_ssize_t most_bytes
) noexcept nogil:
    """One stretch that is mostly the box's cells, or one for each place on its widest axis. If
    there are no such stretches, or they pass `most_bytes`, nothing."""
    cdef Py_ssize_t length = 1, cells = 1, reach, count = 1, step = 0
    cdef int a
    for a in range(ndim):
        reach = (spans[a].count - 1) * spans[a].array_step
        first += min(reach, 0)
        length += labs(reach)
        cells *= spans[a].count
        if reach and labs(spans[a].array_step) > step:
            count, step = spans[a].count, labs(spans[a].array_step)
    if length <= 2 * cells * size:
        count = 1
    length -= (count - 1) * step
    if not cells or count * length > min(2 * cells * size, most_bytes):
        count = length = 0
    return ck_runs(first, first + length, length, step, count - 1)


cdef inline ck_runs runs_in_x(
    const Layout* layout, const char* x, const Box* box, Py_ssize_t most_bytes
) noexcept nogil:
    cdef Span spans[MAX_AXES]
    cdef const BoxAxis* axis
    cdef Py_ssize_t first, stop
    cdef int a
    for a in range(layout.ndim):
        axis = &layout.axes[a]
        first = box.start[a] * axis.stride - axis.low
        stop = first + (box.count[a] - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1
        first = min(max(first, axis.first), axis.stop)
        spans[a] = Span(max(min(stop, axis.stop) - first, 0), axis.x_step, 0)
        x += first * axis.x_step
    return runs_of(x, spans, layout.ndim, layout.source.move.size, most_bytes)


cdef inline ck_runs runs_in_y(
    const Layout* layout, const char* y, const Box* box, Py_ssize_t most_bytes
) noexcept nogil:
    """Of the first bank of filters."""
    cdef Span spans[MAX_AXES + 1]
    cdef int a
    for a in range(layout.ndim):
        spans[a] = Span(box.count[a], layout.axes[a].y_step, 0)
        y += box.start[a] * layout.axes[a].y_step
    spans[layout.ndim] = Span(layout.bank // layout.run, layout.filter_step, 0)
    y += layout.bank_offsets[0]
    return runs_of(y, spans, layout.ndim + 1, layout.source.move.size, most_bytes)


cdef inline Py_ssize_t lines_a_tile(const ck_runs* runs, Py_ssize_t tiles) noexcept nogil:
    """So that two `runs` have arrived after about so many tiles."""
    cdef Py_ssize_t lines = 0
    cdef int side
    for side in range(2):
        lines += (runs[side].left + 1) * (runs[side].length // LINE_BYTES + 1)
    return lines // max(tiles, 1) + 1 if lines else 0
