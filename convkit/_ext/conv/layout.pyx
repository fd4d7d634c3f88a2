"""Boxes of windows: finding, staging and storing them. See tiling.pxd."""

cimport numpy as cnp
from libc.string cimport memset

from convkit._ext.core.runtime cimport movers, products, strip_kernels
from convkit._ext.core.staging cimport Extent, Range, Span, load_box, stage, store_box

import numpy as np

cnp.import_array()

cdef double ZERO = 0


cdef class Tiling:
    """A `Layout`, built from one dict for each axis."""

    def __init__(
        self, list axes, *, int type, int x_code, int y_code, int mode, int part_axis,
        Py_ssize_t run, Py_ssize_t filter_step, run_offsets,
    ):
        cdef Layout* layout = &self.layout
        cdef Axis* axis
        cdef cnp.ndarray offsets = np.array(run_offsets, np.intp)
        if len(axes) > MAX_AXES:
            raise ValueError(f"A tiling takes at most {MAX_AXES} axes.")
        self.kept = offsets
        layout.ndim = layout.source.ndim = len(axes)
        layout.type, layout.y_code, layout.part_axis = type, y_code, part_axis
        layout.source.move, layout.source.code, layout.source.mode = movers(type), x_code, mode
        layout.run, layout.filters, layout.filter_step = run, run * len(offsets), filter_step
        layout.run_offsets = <Py_ssize_t*>cnp.PyArray_DATA(offsets)
        layout.boxes = layout.passes = layout.terms = 1
        for a in range(layout.ndim):
            layout.axes[a] = axes[a]
            axis = &layout.axes[a]
            layout.source.extent[a] = Extent(axis.first, axis.stop, axis.x_step)
            layout.boxes *= boxes_along(axis)
            layout.passes *= pieces(axis.taps, axis.tap_block)
            layout.terms *= axis.taps

    cdef Py_ssize_t most(self, int role) noexcept:
        """The most windows that a box has along the axes of a role."""
        cdef Box box
        box_at(&self.layout, 0, &box)
        return count_of(&self.layout, &box, role)


def kernel_sizes(int type):
    """Cells in a vector, filters in a panel and taps in a strip, for the current kernels."""
    return movers(type).lanes, products(type).panel, strip_kernels(type).taps


cdef inline Py_ssize_t boxes_along(const Axis* axis) noexcept nogil:
    return axis.spread * pieces(pieces(axis.windows, axis.spread), axis.block)


cdef void box_at(const Layout* layout, Py_ssize_t index, Box* box) noexcept nogil:
    """A box of a spread axis can be empty."""
    cdef const Axis* axis
    cdef Py_ssize_t boxes, own
    cdef int a
    for a in range(layout.ndim - 1, -1, -1):
        axis = &layout.axes[a]
        box.start[a], box.count[a] = 0, axis.windows
        if axis.spread > 1 or axis.block < axis.windows:
            boxes = boxes_along(axis)
            own = index % boxes
            index //= boxes
            box.start[a] = own % axis.spread + own // axis.spread * axis.block * axis.spread
            box.count[a] = min(axis.block, pieces(axis.windows - box.start[a], axis.spread))


cdef void pass_at(const Layout* layout, Py_ssize_t index, Pass* part) noexcept nogil:
    cdef const Axis* axis
    cdef Py_ssize_t blocks, later = 1
    cdef int a
    part.first, part.depth = 0, 1
    for a in range(layout.ndim - 1, -1, -1):
        axis = &layout.axes[a]
        part.taps.start[a], part.taps.count[a] = 0, axis.taps
        if axis.tap_block < axis.taps:
            blocks = pieces(axis.taps, axis.tap_block)
            part.taps.start[a] = index % blocks * axis.tap_block
            part.taps.count[a] = min(axis.tap_block, axis.taps - part.taps.start[a])
            index //= blocks
        part.first += part.taps.start[a] * later
        part.depth *= part.taps.count[a]
        later *= axis.taps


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
    cdef const Axis* axis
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
    cdef const Axis* axis = &layout.axes[a]
    cdef const char* fill = <const char*>source.fill
    cdef Py_ssize_t segment, shifts, windows = box.count[a]
    cdef int b
    if axis.tile > 1:
        windows = pieces(windows, axis.tile * axis.weave) * axis.tile * axis.weave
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
                    source.extent[b].step = 0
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
    cdef const Axis* axis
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
        within = first % layout.run
        spans[0] = Span(min(count, layout.run - within), layout.filter_step, step)
        cells = y + layout.run_offsets[first // layout.run] + within * layout.filter_step
        if to_y:
            store_box(layout.source.move, cells, scratch, spans, ndim, layout.y_code)
        else:
            load_box(layout.source.move, scratch, cells, spans, ndim, layout.y_code)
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
