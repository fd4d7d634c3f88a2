"""The gradient of a convolution's weights.

A task owns one block of the gradient, and sums it over a fixed share of the boxes. The shares
follow from the shape alone, so the bits do not depend on the threads.
"""

cimport numpy as cnp
from libc.string cimport memset

from convkit._ext.core.runtime cimport products, run_tasks, winograd_kernels
from convkit._ext.kernels.product cimport ck_product, ck_products
from convkit._ext.core.staging cimport Span, store_box
from convkit._ext.conv.layout cimport (
    INNER, OUTER, RESULT, ROW, STAGED, Box, Layout, Pass, Tiling, box_at, claim, count_of,
    list_offsets, move_filters, pass_at, pieces, stage_box,
)
from convkit._ext.conv.transforms cimport Transform, apply, read_transform

cnp.import_array()

cdef enum:  # kernels
    DOTS, BY_FILTERS, WINOGRAD

# Filled in by _backends/cpu/conv/weight_grad.py. A block's sums lie as [group][filter][term]
# for `dots`, and otherwise as [term][filter]. Winograd's transformed values lie as follows.
#
#     inputs    [point][tile][channel]
#     dy        [point][panel][tile][filter]
#     products  [point][channel][filter]
cdef struct Settings:
    int kernel
    Py_ssize_t shares, filter_block, depth_block
    Py_ssize_t settle_every  # boxes whose plain sum is accurate enough
    Py_ssize_t staged_bytes, dy_bytes, dy_step
    Py_ssize_t sum_group, sum_filter, sum_term, sums_bytes
    Py_ssize_t points, taps, tiles, input_tile, input_point, dy_point, product_point

cdef struct Job:
    Layout layout
    Settings settings
    Transform inputs, gradients, results
    const ck_products* products
    const Py_ssize_t* terms
    const Py_ssize_t* sum_rows
    const Py_ssize_t* tile_rows
    Py_ssize_t staged_at, dy_at, sums_at, total_at, lost_at, rows_at, outer_at, most_rows
    Py_ssize_t most_outer, spare_at, inputs_at, gradients_at, products_at, scratch_bytes
    Py_ssize_t group_boxes
    const char* x
    const char* fill
    char* dy
    char* dw
    Py_ssize_t dw_steps[4]
    int dw_code
    bint spoilt  # only ever set, so a race on it is harmless

cdef struct Work:
    Box box
    Pass taps
    Py_ssize_t filter, filters, rows
    Py_ssize_t* x_rows
    Py_ssize_t* dy_rows
    bint fresh  # nothing has been added since the sums were settled


cdef void add_dots(const Job* job, const Work* work, char* scratch) noexcept nogil:
    cdef const Settings* s = &job.settings
    cdef Py_ssize_t* outer = <Py_ssize_t*>(scratch + job.outer_at)
    cdef Py_ssize_t group, done, columns = count_of(&job.layout, &work.box, INNER)
    cdef ck_product product
    move_filters(
        &job.layout, job.dy, &work.box, work.filter, work.filters, scratch + job.dy_at, s.dy_step,
        False,
    )
    list_offsets(&job.layout, &work.box, OUTER, RESULT, outer + job.most_outer)
    product.terms, product.depth, product.filters = job.terms, work.taps.depth, work.filters
    product.w_step, product.y_step = s.dy_step, s.sum_filter
    for group in range(list_offsets(&job.layout, &work.box, OUTER, STAGED, outer)):
        product.x = scratch + job.staged_at + outer[group]
        product.w = scratch + job.dy_at + outer[job.most_outer + group]
        product.y = scratch + job.sums_at + group * s.sum_group
        done = 0
        while done < work.rows:
            product.x_starts, product.y_starts = work.x_rows + done, work.dy_rows + done
            product.starts = min(s.depth_block, work.rows - done)
            job.products.dots(&product, columns)
            done += product.starts


cdef void add_panels(const Job* job, const Work* work, char* scratch) noexcept nogil:
    """The forward kernel, with windows and terms in each other's place."""
    cdef const Settings* s = &job.settings
    cdef Py_ssize_t size = job.layout.source.move.size, panel = job.products.panel
    cdef Py_ssize_t done, filter = 0
    cdef ck_product product
    product.x, product.bias, product.accumulate = scratch + job.staged_at, NULL, True
    product.x_starts, product.y_starts, product.starts = job.terms, job.sum_rows, work.taps.depth
    while filter < work.filters:
        product.filters = min(panel, work.filters - filter)
        product.y = scratch + job.sums_at + filter * size
        if product.filters < panel:
            memset(scratch + job.dy_at, 0, s.dy_bytes)
        load_adjacent(job, work, filter, product.filters, scratch + job.dy_at)
        done = 0
        while done < work.rows:
            product.terms, product.depth = work.x_rows + done, min(s.depth_block, work.rows - done)
            product.w = scratch + job.dy_at + done * panel * size
            job.products.by_filters(&product)
            done += product.depth
        filter += panel


cdef void load_adjacent(
    const Job* job, const Work* work, Py_ssize_t filter, Py_ssize_t filters, char* panel
) noexcept nogil:
    """Load a panel of dy with no gaps between its windows, even for a box at an edge."""
    cdef Layout layout = job.layout
    cdef Py_ssize_t size = layout.source.move.size, step = job.products.panel * size
    cdef int a
    for a in range(layout.ndim - 1, -1, -1):
        layout.axes[a].steps[RESULT] = step
        step *= work.box.count[a]
    move_filters(&layout, job.dy, &work.box, work.filter + filter, filters, panel, size, False)


cdef void add_tiles(const Job* job, const Work* work, char* scratch) noexcept nogil:
    """A tile of dy is a kernel of many taps, whose few results are the gradient."""
    cdef const Settings* s = &job.settings
    cdef Py_ssize_t size = job.layout.source.move.size, lanes = job.layout.source.move.lanes
    cdef Py_ssize_t panel = job.products.panel, channels = work.taps.depth // s.taps
    cdef Py_ssize_t tile, point, index, filters, panels = pieces(work.filters, panel)
    cdef char* spare = scratch + job.spare_at
    cdef ck_product product
    for tile in range(work.rows):
        apply(
            &job.inputs, scratch + job.inputs_at + tile * s.input_tile,
            scratch + job.staged_at + work.x_rows[tile], 1, pieces(channels, lanes), NULL, spare,
        )
    # The last tiles reach past dy, where it counts as zero. Every panel has the same gaps.
    memset(scratch + job.dy_at, 0, s.dy_bytes)
    for index in range(panels):
        filters = min(panel, work.filters - index * panel)
        move_filters(
            &job.layout, job.dy, &work.box, work.filter + index * panel, filters,
            scratch + job.dy_at, size, False,
        )
        for tile in range(work.rows):
            apply(
                &job.gradients,
                scratch + job.gradients_at + (index * s.tiles + tile) * panel * size,
                scratch + job.dy_at + work.dy_rows[tile], 1, pieces(filters, lanes), NULL, spare,
            )
    product.x_starts, product.y_starts, product.starts = job.terms, job.sum_rows, channels
    product.terms, product.depth = job.tile_rows, work.rows
    product.bias, product.accumulate = NULL, not work.fresh
    for point in range(s.points):
        product.x = scratch + job.inputs_at + point * s.input_point
        for index in range(panels):
            product.filters = min(panel, work.filters - index * panel)
            product.w = scratch + job.gradients_at + point * s.dy_point
            product.w += index * s.tiles * panel * size
            product.y = scratch + job.products_at + point * s.product_point + index * panel * size
            job.products.by_filters(&product)


cdef void finish_tiles(Job* job, const Work* work, char* scratch) noexcept nogil:
    cdef const Settings* s = &job.settings
    cdef Py_ssize_t channel
    for channel in range(work.taps.depth // s.taps):
        if apply(
            &job.results, scratch + job.sums_at + channel * s.taps * s.sum_term,
            scratch + job.products_at + job.sum_rows[channel], 1,
            pieces(work.filters, job.layout.source.move.lanes), NULL, scratch + job.spare_at,
        ):
            job.spoilt = True


cdef void sum_block(void* context, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef const Layout* layout = &job.layout
    cdef const Settings* s = &job.settings
    cdef Py_ssize_t blocks = pieces(layout.filters, s.filter_block)
    cdef Py_ssize_t boxes = layout.boxes // job.group_boxes
    cdef Py_ssize_t share = task // blocks // layout.passes % s.shares
    cdef Py_ssize_t base = task // blocks // layout.passes // s.shares * boxes
    cdef Py_ssize_t first = boxes * share // s.shares, stop = boxes * (share + 1) // s.shares
    cdef bint settles = stop - first > s.settle_every
    cdef char* sums = scratch + job.sums_at
    cdef char* total = scratch + job.total_at if settles else sums
    cdef Py_ssize_t index
    cdef Span spans[3]
    cdef Work work
    pass_at(layout, task // blocks % layout.passes, &work.taps)
    work.filter = task % blocks * s.filter_block
    work.filters = min(s.filter_block, layout.filters - work.filter)
    work.x_rows = <Py_ssize_t*>(scratch + job.rows_at)
    work.dy_rows, work.fresh = work.x_rows + job.most_rows, True
    memset(sums, 0, s.sums_bytes)
    if settles:
        memset(total, 0, s.sums_bytes)
        memset(scratch + job.lost_at, 0, s.sums_bytes)

    for index in range(first, stop):
        if job.spoilt:
            return
        box_at(layout, base + index, &work.box)
        if count_of(layout, &work.box, ROW):
            stage_box(layout, job.x, job.fill, &work.box, &work.taps.taps, scratch + job.staged_at)
            work.rows = list_offsets(layout, &work.box, ROW, STAGED, work.x_rows)
            list_offsets(layout, &work.box, ROW, RESULT, work.dy_rows)
            if s.kernel == DOTS:
                add_dots(job, &work, scratch)
            elif s.kernel == BY_FILTERS:
                add_panels(job, &work, scratch)
            else:
                add_tiles(job, &work, scratch)
            work.fresh = False
        if not work.fresh and (index + 1 == stop or (index + 1 - first) % s.settle_every == 0):
            if s.kernel == WINOGRAD:
                finish_tiles(job, &work, scratch)
            if settles:
                job.products.settle(total, scratch + job.lost_at, sums, s.sums_bytes)
            work.fresh = True

    spans[0] = Span(work.box.count[0], job.dw_steps[1], s.sum_group)
    spans[1] = Span(work.filters, job.dw_steps[2], s.sum_filter)
    spans[2] = Span(work.taps.depth, job.dw_steps[3], s.sum_term)
    store_box(
        layout.source.move,
        job.dw + share * job.dw_steps[0] + work.box.start[0] * job.dw_steps[1]
        + work.filter * job.dw_steps[2] + work.taps.first * job.dw_steps[3],
        total, spans, 3, job.dw_code,
    )


cdef class WeightGrad:
    """A planned gradient. The tiling's first axis is the group, and its y is dy."""

    cdef Job job
    cdef object kept

    def __init__(self, Tiling tiling not None, tuple transforms, tuple tables, dict settings):
        cdef Job* job = &self.job
        cdef Settings* s = &job.settings
        cdef Py_ssize_t used = 0, cell = sizeof(Py_ssize_t)
        cdef int type = tiling.layout.type
        self.kept = tiling, transforms, tables
        job.layout, job.settings, job.products = tiling.layout, settings, products(type)
        job.terms = <Py_ssize_t*>cnp.PyArray_DATA(tables[0])
        job.sum_rows = <Py_ssize_t*>cnp.PyArray_DATA(tables[1])
        job.group_boxes = pieces(job.layout.axes[0].windows, job.layout.axes[0].block)
        job.most_rows, job.most_outer = tiling.most(ROW), tiling.most(OUTER)
        job.staged_at, job.dy_at = claim(&used, s.staged_bytes), claim(&used, s.dy_bytes)
        job.sums_at, job.total_at = claim(&used, s.sums_bytes), claim(&used, s.sums_bytes)
        job.lost_at = claim(&used, s.sums_bytes)
        job.rows_at = claim(&used, 2 * job.most_rows * cell)
        job.outer_at = claim(&used, 2 * job.most_outer * cell)
        if s.kernel == WINOGRAD:
            read_transform(&job.inputs, winograd_kernels(type).inputs, transforms[0])
            read_transform(&job.gradients, winograd_kernels(type).weights, transforms[1])
            read_transform(&job.results, winograd_kernels(type).results, transforms[2])
            job.tile_rows = <Py_ssize_t*>cnp.PyArray_DATA(tables[2])
            job.spare_at = claim(&used, 2 * max([one.spare_bytes for one in transforms]))
            job.inputs_at = claim(&used, s.points * s.input_point)
            job.gradients_at = claim(&used, s.points * s.dy_point)
            job.products_at = claim(&used, s.points * s.product_point)
        job.scratch_bytes = used
        job.spoilt = False

    @property
    def scratch_bytes(self):
        return self.job.scratch_bytes

    def run(
        self, cnp.ndarray x not None, cnp.ndarray dy not None, cnp.ndarray fill not None,
        cnp.ndarray dw not None, int dw_code, int threads,
    ):
        """Fill dw, of (shares, groups, filters, terms). Returns False, with dw unfinished, if
        Winograd's transforms gave a result that is not finite."""
        cdef Job job = self.job
        cdef Py_ssize_t count = job.group_boxes * job.settings.shares * job.layout.passes
        cdef int failed
        count *= pieces(job.layout.filters, job.settings.filter_block)
        job.x, job.dy, job.dw = cnp.PyArray_BYTES(x), cnp.PyArray_BYTES(dy), cnp.PyArray_BYTES(dw)
        job.fill, job.dw_code = cnp.PyArray_BYTES(fill), dw_code
        for a in range(4):
            job.dw_steps[a] = dw.strides[a]
        with nogil:
            failed = run_tasks(sum_block, &job, count, threads, job.scratch_bytes)
        if failed:
            raise MemoryError("convkit could not allocate scratch for a weight gradient.")
        return not job.spoilt
