"""Boxes of windows: finding, staging and storing them. See layout.pxd."""

cimport numpy as cnp
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.string cimport memcpy, memset

from convkit._ext.core.boxes cimport count_boxes, cut_axis
from convkit._ext.core.counting cimport ceil_div
from convkit._ext.core.finish cimport end_box, finish_box
from convkit._ext.core.padding cimport Padded
from convkit._ext.core.runtime cimport movers, products, strip_kernels
from convkit._ext.core.scratch cimport claim
from convkit._ext.core.staging cimport Range, Span, load_box, stage
from convkit._ext.kernels.product cimport ck_products
from convkit._ext.kernels.types cimport cell_bytes

import numpy as np

cnp.import_array()

cdef double ZERO = 0


cdef class CompiledLayout:
    """A `Layout`, built from one dict for each axis."""

    def __init__(
        self, list axes, *, int type, int x_code, Finish finish, int mode, int part_axis,
        Py_ssize_t bank, Py_ssize_t run, bank_offsets,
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
        layout.bank, layout.run, layout.filters = bank, run, bank * len(offsets)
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
        axis.steps[IN_X] = <size_t>axis.stride * <size_t>axis.x_step  # may wrap, as below
        layout.source.padded[a] = Padded(axis.first, axis.stop, PY_SSIZE_T_MAX)
        layout.window_cuts[a] = cut_axis(axis.windows, axis.box, axis.spread)
    layout.boxes = count_boxes(layout.window_cuts, layout.ndim)
    layout.filter_step = problem.filter_step
    return 0


cdef int fit_ending(
    Layout* layout, ending, y, Py_ssize_t sums_at, Py_ssize_t sums_bytes, Py_ssize_t* scratch_bytes
) except -1:
    cdef Ending* own = &layout.ending
    cdef bytes low, high
    if ending is None:
        return 0
    (own.activation.kind, low, high), add = ending
    memcpy(own.activation.low, <char*>low, len(low))
    memcpy(own.activation.high, <char*>high, len(high))
    if add is not None:
        own.adds = True
        own.add = cnp.PyArray_BYTES(<cnp.ndarray?>add) - cnp.PyArray_BYTES(<cnp.ndarray?>y)
        own.room = claim(scratch_bytes, sums_bytes) - sums_at
    return 0


cdef bint reaches_padding(const Layout* layout, const Box* box) noexcept nogil:
    cdef const BoxAxis* axis
    cdef Py_ssize_t first
    cdef int a
    for a in range(layout.ndim):
        axis = &layout.axes[a]
        first = box.start[a] * axis.stride - axis.low
        if first < axis.first or axis.stop - first <= (
            (box.count[a] - 1) * axis.stride + (axis.taps - 1) * axis.dilation
        ):
            return True
    return False


def kernel_widths(int type):
    """For the current kernels: cells in a vector, filters in a panel, taps in a strip, and
    vectors in a tile of pixels."""
    cdef const ck_products* tiles = products(type)
    return movers(type).lanes, tiles.panel, strip_kernels(type).taps, tiles.vectors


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


cdef object list_terms(const Layout* layout):
    cdef const BoxAxis* axis
    cdef cnp.npy_intp count = 1
    cdef Py_ssize_t i, step
    cdef int a
    for a in range(layout.ndim):
        count *= layout.axes[a].chunk
    terms = cnp.PyArray_EMPTY(1, &count, cnp.NPY_INTP, 0)
    cdef Py_ssize_t* offsets = <Py_ssize_t*>cnp.PyArray_DATA(terms)
    offsets[0], count = 0, 1
    for a in range(layout.ndim - 1, -1, -1):
        axis = &layout.axes[a]
        step = <size_t>axis.dilation * <size_t>axis.x_step  # may wrap, if no window is inside x
        for i in range(count, count * axis.chunk):
            offsets[i] = <size_t>offsets[i - count] + <size_t>step
        count *= axis.chunk
    return terms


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
    cdef Py_ssize_t within, taken, run = layout.run, cell = cell_bytes(layout.finish.code)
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
        cells = y + layout.bank_offsets[first // layout.bank] + within // run * layout.filter_step
        spans[0] = Span(min(count, layout.bank - within), layout.filter_step, step)
        taken = spans[0].count
        if run > 1:  # whole runs, or a part of one
            cells += within % run * cell
            spans[ndim] = Span(min(count, run - within % run), cell, step)
            spans[0].count = taken // run if spans[ndim].count == run else 1
            spans[0].scratch_step *= run
            taken = spans[0].count * spans[ndim].count
        if to_y:
            end_box(&layout.finish, &layout.ending, cells, scratch, spans, ndim + (run > 1))
            finish_box(&layout.finish, cells, scratch, spans, ndim + (run > 1))
        else:
            load_box(layout.source.move, scratch, cells, spans, ndim, layout.finish.code)
        first += taken
        count -= taken
        scratch += taken * step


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
