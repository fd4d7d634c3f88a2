"""Boxes of windows: finding, staging and storing them. See layout.pxd."""

cimport numpy as cnp
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.string cimport memset

from convkit._ext.core.boxes cimport count_boxes, cut_axis
from convkit._ext.core.counting cimport ceil_div
from convkit._ext.core.finish cimport finish_box
from convkit._ext.core.padding cimport Padded
from convkit._ext.core.runtime cimport movers, products, strip_kernels
from convkit._ext.core.staging cimport Range, Span, load_box, stage

import numpy as np

cnp.import_array()

cdef double ZERO = 0


cdef class CompiledLayout:
    """A `Layout`, built from one dict for each axis."""

    def __init__(
        self, list axes, *, int type, int x_code, Finish finish, int mode, int part_axis,
        Py_ssize_t bank, bank_offsets,
    ):
        cdef Layout* layout = &self.layout
        cdef BoxAxis* axis
        cdef cnp.ndarray offsets = np.array(bank_offsets, np.intp)
        if len(axes) > MAX_AXES:
            raise ValueError(f"A layout takes at most {MAX_AXES} axes.")
        self.kept = offsets
        layout.ndim = layout.source.ndim = len(axes)
        layout.type, layout.finish, layout.part_axis = type, finish, part_axis
        layout.source.move, layout.source.code = movers(type), x_code
        layout.bank, layout.filters = bank, bank * len(offsets)
        layout.bank_offsets = <Py_ssize_t*>cnp.PyArray_DATA(offsets)
        layout.terms = 1
        for a in range(layout.ndim):
            layout.axes[a], layout.source.modes[a] = axes[a], mode
            axis = &layout.axes[a]
            layout.tap_cuts[a] = cut_axis(axis.taps, axis.chunk, 1)
            layout.terms *= axis.taps
        layout.chunks = count_boxes(layout.tap_cuts, layout.ndim)

    cdef Py_ssize_t most(self, int role) noexcept:
        """The most windows that a box has along the axes of a role."""
        cdef Box box
        cdef int a
        for a in range(self.layout.ndim):
            box.count[a] = self.layout.axes[a].box
        return count_of(&self.layout, &box, role)


cdef int fit_layout(Layout* layout, problem) except -1:
    cdef tuple axes = problem.axes, given
    cdef BoxAxis* axis
    cdef int a
    for a in range(layout.ndim):
        axis, given = &layout.axes[a], <tuple>axes[a]
        axis.windows, axis.low, axis.first, axis.stop = given[0], given[4], given[5], given[6]
        axis.x_step, axis.y_step = given[7], given[8]
        axis.steps[IN_Y], layout.source.steps[a] = axis.y_step, axis.x_step
        layout.source.padded[a] = Padded(axis.first, axis.stop, PY_SSIZE_T_MAX)
        layout.window_cuts[a] = cut_axis(axis.windows, axis.box, axis.spread)
    layout.boxes = count_boxes(layout.window_cuts, layout.ndim)
    layout.filter_step = problem.filter_step
    return 0


def kernel_widths(int type):
    """Cells in a vector, filters in a panel and taps in a strip, for the current kernels."""
    return movers(type).lanes, products(type).panel, strip_kernels(type).taps


cdef void find_chunk(const Layout* layout, Py_ssize_t index, Chunk* chunk) noexcept nogil:
    cdef int a
    find_box(layout.tap_cuts, layout.ndim, index, &chunk.taps)
    chunk.first, chunk.depth = 0, chunk.taps.cells
    for a in range(layout.ndim):
        chunk.first = chunk.first * layout.axes[a].taps + chunk.taps.start[a]


cdef Py_ssize_t first_set(const Layout* layout, const Box* box) noexcept nogil:
    cdef Py_ssize_t index = 0
    cdef int a
    for a in range(layout.ndim):
        index += box.start[a] * layout.axes[a].steps[SET]
    return index


cdef Py_ssize_t count_of(const Layout* layout, const Box* box, int role) noexcept nogil:
    cdef Py_ssize_t count = 1
    cdef int a
    for a in range(layout.ndim):
        if layout.axes[a].role == role:
            count *= box.count[a]
    return count


cdef Py_ssize_t list_offsets(
    const Layout* layout, const Box* box, int role, int through, Py_ssize_t* offsets
) noexcept nogil:
    cdef const BoxAxis* axis
    cdef Py_ssize_t i, inner, window, woven, step, count = 1
    cdef int a
    offsets[0] = 0
    for a in range(layout.ndim - 1, -1, -1):
        axis = &layout.axes[a]
        if axis.role != role:
            continue
        inner, count, window, woven, step = count, 0, 0, 0, axis.steps[through]
        while window < box.count[a]:
            for i in range(inner):
                offsets[count + i] = offsets[i] + window * step
            count += inner
            window += 1
            woven += 1
            if woven == axis.weave:
                woven = 0
                window += (axis.tile - 1) * axis.weave
    return count


cdef void stage_from(
    const Layout* layout, Source* source, int a, const char* x, const Box* box, const Box* taps,
    Range* ranges, char* scratch,
) noexcept nogil:
    """Stage every segment of axis `a` and later ones."""
    cdef const BoxAxis* axis = &layout.axes[a]
    cdef const char* fill = <const char*>source.fill
    cdef Py_ssize_t segment, shifts, windows = box.count[a]
    cdef int b
    if axis.tile > 1:
        windows = ceil_div(windows, axis.tile * axis.weave) * axis.tile * axis.weave
    for segment in range(min(axis.segments, taps.count[a])):
        shifts = taps.count[a] - 1 - segment
        if axis.segments > 1:
            shifts //= axis.segments
        ranges[a] = Range(
            box.start[a] * axis.stride + (taps.start[a] + segment) * axis.dilation - axis.low,
            axis.gather,
            (windows - 1) * axis.window_cells + shifts * axis.tap_cells + 1,
            axis.cell_step,
        )
        if a == layout.part_axis:
            source.fill = fill + ranges[a].start * source.move.size
            if ranges[a].start and not axis.x_step:  # the last part, and all zeros
                x = <const char*>&ZERO
                for b in range(layout.ndim):
                    source.steps[b] = 0
        if a + 1 < layout.ndim:
            stage_from(layout, source, a + 1, x, box, taps, ranges, scratch)
        else:
            stage(source, x, ranges, scratch)
        scratch += axis.segment_step
    source.fill = fill


cdef void stage_box(
    const Layout* layout, const char* x, const char* fill, const Box* box, const Box* taps,
    char* scratch,
) noexcept nogil:
    cdef Range ranges[MAX_AXES]
    cdef Source source = layout.source
    source.fill = fill
    stage_from(layout, &source, 0, x, box, taps, ranges, scratch)


cdef char* box_origin(const Layout* layout, char* y, const Box* box) noexcept nogil:
    cdef int a
    for a in range(layout.ndim):
        y += box.start[a] * layout.axes[a].y_step
    return y


cdef void move_filters(
    const Layout* layout, char* y, const Box* box, Py_ssize_t first, Py_ssize_t count,
    char* scratch, Py_ssize_t step, bint to_y,
) noexcept nogil:
    cdef Span spans[MAX_AXES]
    cdef const BoxAxis* axis
    cdef Py_ssize_t within
    cdef char* cells
    cdef int a, ndim = 1
    y = box_origin(layout, y, box)
    for a in range(layout.ndim):
        axis = &layout.axes[a]
        if box.count[a] > 1:
            spans[ndim] = Span(box.count[a], axis.y_step * axis.spread, axis.steps[RESULT])
            ndim += 1
    while count:
        within = first % layout.bank
        spans[0] = Span(min(count, layout.bank - within), layout.filter_step, step)
        cells = y + layout.bank_offsets[first // layout.bank] + within * layout.filter_step
        if to_y:
            finish_box(&layout.finish, cells, scratch, spans, ndim)
        else:
            load_box(layout.source.move, scratch, cells, spans, ndim, layout.finish.code)
        first += spans[0].count
        count -= spans[0].count
        scratch += spans[0].count * step


cdef void pack_panel(
    const ck_movers* move, int type, char* packed, Py_ssize_t panel, const char* w,
    Py_ssize_t w_step, Py_ssize_t filters, Py_ssize_t depth,
) noexcept nogil:
    cdef Span spans[2]
    spans[0] = Span(depth, move.size, panel * move.size)
    spans[1] = Span(filters, w_step, move.size)
    if filters < panel:
        memset(packed, 0, depth * panel * move.size)
    load_box(move, packed, w, spans, 2, type)
