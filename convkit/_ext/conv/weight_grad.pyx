"""The gradient of a convolution's weights.

A task owns one block of the gradient, and sums it over a fixed share of the boxes. The shares
follow from the shape alone, and no sum depends on its block, so the bits do not depend on the
threads.
"""

cimport numpy as cnp
from libc.string cimport memset

from convkit._ext.conv.layout cimport (
    IN_Y, INNER, OUTER, RESULT, ROW, STAGED, Chunk, CompiledLayout, Layout, box_origin, cells_in_x,
    count_of, find_chunk, find_windows, fit_layout, list_offsets, move_filters, stage_box,
    step_through_x,
)
from convkit._ext.conv.transforms cimport Transform, apply, read_transform
from convkit._ext.core.boxes cimport Box
from convkit._ext.core.counting cimport ceil_div
from convkit._ext.core.finish cimport Finish, finish_box
from convkit._ext.core.runtime cimport interrupted, products, run_tasks, team_for, winograd_kernels
from convkit._ext.core.scratch cimport claim
from convkit._ext.core.staging cimport Span
from convkit._ext.kernels.product cimport ck_lanes, ck_product, ck_products

cnp.import_array()

cdef enum:
    CHANNEL_AXIS = 2  # as in _backends/cpu/conv/problem.py

cdef enum:  # kernels
    DOTS, LANEWISE_DOTS, BY_FILTERS, WINOGRAD

# Filled in by _backends/cpu/conv/gradient_methods.py. A block's sums lie as [group][filter][term]
# for `dots`, as [filter][term][group] for `lanewise_dots`, and otherwise as [term][filter].
# Winograd's transformed values lie as follows.
#
#     inputs    [point][tile][channel]
#     dy        [point][panel][tile][filter]
#     products  [point][channel][filter]
cdef struct WeightSettings:
    int kernel
    Py_ssize_t shares, depth, filter_block, depth_block
    Py_ssize_t settle_every  # boxes whose plain sum is accurate enough
    bint may_skip_staging  # the terms are channels of the arithmetic type, worth reading in x
    bint reads_dy  # dots: its rows are adjacent cells of the arithmetic type
    Py_ssize_t staged_bytes, dy_bytes, dy_step
    Py_ssize_t sum_group, sum_filter, sum_term, sums_bytes
    Py_ssize_t points, taps, tiles, input_tile, input_point, dy_point, product_point

cdef struct WeightJob:
    Layout layout
    WeightSettings settings
    Transform inputs, gradients, results
    const ck_products* products
    const Py_ssize_t* terms
    const Py_ssize_t* sum_rows
    const Py_ssize_t* tile_rows
    Py_ssize_t staged_at, dy_at, sums_at, total_at, lost_at, rows_at, outer_at, most_rows
    Py_ssize_t most_outer, spare_at, inputs_at, gradients_at, products_at, scratch_bytes
    Py_ssize_t group_boxes
    bint skips_staging
    const char* x
    const char* fill
    char* dy
    char* dw
    Py_ssize_t dw_steps[4]
    Finish finish
    bint spoilt  # only ever set, so a race on it is harmless

cdef struct Block:
    Box box
    Chunk taps
    Py_ssize_t filter, filters, rows
    const char* x  # the box's cells, staged or where they lie
    Py_ssize_t* x_rows
    Py_ssize_t* dy_rows
    bint fresh  # nothing has been added since the sums were settled


cdef const char* cells_of(const WeightJob* job, const Block* block, char* staged) noexcept nogil:
    if job.skips_staging:
        return cells_in_x(&job.layout, job.x, &block.box, &block.taps.taps)
    stage_box(&job.layout, job.x, job.fill, &block.box, &block.taps.taps, staged)
    return staged


cdef void add_dots(const WeightJob* job, const Block* block, char* scratch) noexcept nogil:
    cdef const WeightSettings* s = &job.settings
    cdef Py_ssize_t* outer = <Py_ssize_t*>(scratch + job.outer_at)
    cdef Py_ssize_t group, done, columns = count_of(&job.layout, &block.box, INNER)
    # The kernel loads whole vectors, which could pass the end of dy.
    cdef bint in_dy = s.reads_dy and not columns % job.layout.source.move.lanes
    cdef int source = IN_Y if in_dy else RESULT
    cdef char* dy = scratch + job.dy_at
    cdef ck_product product
    if in_dy:
        dy = box_origin(&job.layout, job.dy, &block.box) + job.layout.bank_offsets[0]
        dy += block.filter * job.layout.filter_step
    else:
        move_filters(
            &job.layout, job.dy, &block.box, block.filter, block.filters, dy, s.dy_step, False
        )
    list_offsets(&job.layout, &block.box, ROW, source, block.dy_rows)
    list_offsets(&job.layout, &block.box, OUTER, source, outer + job.most_outer)
    product.terms, product.depth, product.filters = job.terms, block.taps.depth, block.filters
    product.w_step, product.y_step = job.layout.filter_step if in_dy else s.dy_step, s.sum_filter
    for group in range(list_offsets(&job.layout, &block.box, OUTER, STAGED, outer)):
        product.x = block.x + outer[group]
        product.w = dy + outer[job.most_outer + group]
        product.y = scratch + job.sums_at + group * s.sum_group
        done = 0
        while done < block.rows:
            product.x_starts, product.y_starts = block.x_rows + done, block.dy_rows + done
            product.starts = min(s.depth_block, block.rows - done)
            job.products.dots(&product, columns)
            done += product.starts


cdef void add_lanes(const WeightJob* job, const Block* block, char* scratch) noexcept nogil:
    cdef const WeightSettings* s = &job.settings
    cdef int last = job.layout.ndim - 1
    cdef Py_ssize_t done = 0
    cdef ck_product product
    cdef ck_lanes lanes
    move_filters(
        &job.layout, job.dy, &block.box, block.filter, block.filters, scratch + job.dy_at,
        s.dy_step, False,
    )
    list_offsets(&job.layout, &block.box, ROW, RESULT, block.dy_rows)
    lanes.vectors = ceil_div(block.box.count[0], job.layout.source.move.lanes)
    lanes.columns, lanes.y_term = block.box.count[last], s.sum_term
    lanes.x_column = job.layout.axes[last].steps[STAGED]
    lanes.w_column = job.layout.axes[last].steps[RESULT]
    product.terms, product.depth, product.filters = job.terms, block.taps.depth, block.filters
    product.x, product.w = block.x, scratch + job.dy_at
    product.y, product.w_step, product.y_step = scratch + job.sums_at, s.dy_step, s.sum_filter
    while done < block.rows:
        product.x_starts, product.y_starts = block.x_rows + done, block.dy_rows + done
        product.starts = min(s.depth_block, block.rows - done)
        job.products.lanewise_dots(&product, &lanes)
        done += product.starts


cdef void add_panels(const WeightJob* job, const Block* block, char* scratch) noexcept nogil:
    """The forward kernel, with windows and terms in each other's place.

    The tables list the terms of a whole chunk, and then those of a shorter one at an edge.
    """
    cdef const WeightSettings* s = &job.settings
    cdef Py_ssize_t size = job.layout.source.move.size, panel = job.products.panel
    cdef Py_ssize_t skipped = s.depth if block.taps.depth < s.depth else 0
    cdef Py_ssize_t done, filter = 0, loaded = 0
    cdef char* dy = NULL
    cdef ck_product product
    memset(&product, 0, sizeof(product))
    product.x, product.accumulate = block.x, True
    product.x_starts, product.y_starts = job.terms + skipped, job.sum_rows + skipped
    product.starts = block.taps.depth
    while filter < block.filters:
        if filter == loaded:
            dy = scratch + job.dy_at
            loaded += load_panels(job, block, filter, dy)
        product.filters = min(panel, block.filters - filter)
        product.y = scratch + job.sums_at + filter * size
        done = 0
        while done < block.rows:
            product.terms = block.x_rows + done
            product.depth = min(s.depth_block, block.rows - done)
            product.w = dy + done * panel * size
            job.products.by_filters(&product)
            done += product.depth
        filter += panel
        dy += s.dy_step


cdef Py_ssize_t load_panels(
    const WeightJob* job, const Block* block, Py_ssize_t filter, char* scratch
) noexcept nogil:
    """Load as many whole panels of dy as there is room for, or else the last, short one. Their
    windows have no gaps, even for a box at an edge. Returns the number of filters."""
    cdef const WeightSettings* s = &job.settings
    cdef Layout layout = job.layout
    cdef Box box = block.box
    cdef Py_ssize_t size = layout.source.move.size, panel = job.products.panel, step = panel * size
    cdef Py_ssize_t filters = min(panel, block.filters - filter)
    cdef Py_ssize_t panels = min(s.dy_bytes // s.dy_step, (block.filters - filter) // filters)
    cdef int a
    for a in range(layout.ndim - 1, -1, -1):
        layout.axes[a].steps[RESULT] = step
        step *= box.count[a]
    if filters % layout.source.move.lanes:
        memset(scratch, 0, step)
    # The parts of x are no axis of dy, so their place is free for the panels.
    a = layout.part_axis
    box.count[a], layout.axes[a].y_step = panels, panel * layout.filter_step
    layout.axes[a].steps[RESULT] = s.dy_step
    move_filters(&layout, job.dy, &box, block.filter + filter, filters, scratch, size, False)
    return panels * filters


cdef void add_tiles(const WeightJob* job, const Block* block, char* scratch) noexcept nogil:
    """A tile of dy is a kernel of many taps, whose few results are the gradient."""
    cdef const WeightSettings* s = &job.settings
    cdef Py_ssize_t size = job.layout.source.move.size, lanes = job.layout.source.move.lanes
    cdef Py_ssize_t panel = job.products.panel, channels = block.taps.depth // s.taps
    cdef Py_ssize_t tile, point, index, filters, panels = ceil_div(block.filters, panel)
    cdef char* spare = scratch + job.spare_at
    cdef ck_product product
    for tile in range(block.rows):
        apply(
            &job.inputs, scratch + job.inputs_at + tile * s.input_tile,
            block.x + block.x_rows[tile], 1, ceil_div(channels, lanes), NULL, spare,
        )
    list_offsets(&job.layout, &block.box, ROW, RESULT, block.dy_rows)
    # The last tiles reach past dy, where it counts as zero. Every panel has the same gaps.
    memset(scratch + job.dy_at, 0, s.dy_bytes)
    for index in range(panels):
        filters = min(panel, block.filters - index * panel)
        move_filters(
            &job.layout, job.dy, &block.box, block.filter + index * panel, filters,
            scratch + job.dy_at, size, False,
        )
        for tile in range(block.rows):
            apply(
                &job.gradients,
                scratch + job.gradients_at + (index * s.tiles + tile) * panel * size,
                scratch + job.dy_at + block.dy_rows[tile], 1, ceil_div(filters, lanes), NULL, spare,
            )
    memset(&product, 0, sizeof(product))
    product.x_starts, product.y_starts, product.starts = job.terms, job.sum_rows, channels
    product.terms, product.depth = job.tile_rows, block.rows
    product.accumulate = not block.fresh
    for point in range(s.points):
        product.x = scratch + job.inputs_at + point * s.input_point
        for index in range(panels):
            product.filters = min(panel, block.filters - index * panel)
            product.w = scratch + job.gradients_at + point * s.dy_point
            product.w += index * s.tiles * panel * size
            product.y = scratch + job.products_at + point * s.product_point + index * panel * size
            job.products.by_filters(&product)


cdef void transform_products(WeightJob* job, const Block* block, char* scratch) noexcept nogil:
    cdef const WeightSettings* s = &job.settings
    cdef Py_ssize_t channel
    for channel in range(block.taps.depth // s.taps):
        if apply(
            &job.results, scratch + job.sums_at + channel * s.taps * s.sum_term,
            scratch + job.products_at + job.sum_rows[channel], 1,
            ceil_div(block.filters, job.layout.source.move.lanes), NULL, scratch + job.spare_at,
        ):
            job.spoilt = True


cdef void sum_block(void* context, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef WeightJob* job = <WeightJob*>context
    cdef const Layout* layout = &job.layout
    cdef const WeightSettings* s = &job.settings
    cdef Py_ssize_t blocks = ceil_div(layout.filters, s.filter_block)
    cdef Py_ssize_t boxes = layout.boxes // job.group_boxes
    cdef Py_ssize_t share = task // blocks // layout.chunks % s.shares
    cdef Py_ssize_t base = task // blocks // layout.chunks // s.shares * boxes
    cdef Py_ssize_t first = boxes * share // s.shares, stop = boxes * (share + 1) // s.shares
    cdef bint settles = stop - first > s.settle_every
    cdef char* sums = scratch + job.sums_at
    cdef char* total = scratch + job.total_at if settles else sums
    cdef Py_ssize_t index
    cdef Span spans[3]
    cdef Block block
    find_chunk(layout, task // blocks % layout.chunks, &block.taps)
    block.filter = task % blocks * s.filter_block
    block.filters = min(s.filter_block, layout.filters - block.filter)
    block.x_rows = <Py_ssize_t*>(scratch + job.rows_at)
    block.dy_rows, block.fresh = block.x_rows + job.most_rows, True
    memset(sums, 0, s.sums_bytes)
    if settles:
        memset(total, 0, s.sums_bytes)
        memset(scratch + job.lost_at, 0, s.sums_bytes)
    find_windows(layout, base, &block.box)  # for its groups, should the share be empty

    for index in range(first, stop):
        if job.spoilt or interrupted():
            return
        find_windows(layout, base + index, &block.box)
        if count_of(layout, &block.box, ROW):
            block.x = cells_of(job, &block, scratch + job.staged_at)
            block.rows = list_offsets(layout, &block.box, ROW, STAGED, block.x_rows)
            if s.kernel == DOTS:
                add_dots(job, &block, scratch)
            elif s.kernel == LANEWISE_DOTS:
                add_lanes(job, &block, scratch)
            elif s.kernel == BY_FILTERS:
                add_panels(job, &block, scratch)
            else:
                add_tiles(job, &block, scratch)
            block.fresh = False
        if not block.fresh and (index + 1 == stop or (index + 1 - first) % s.settle_every == 0):
            if s.kernel == WINOGRAD:
                transform_products(job, &block, scratch)
            if settles:
                job.products.settle(total, scratch + job.lost_at, sums, s.sums_bytes)
            block.fresh = True

    spans[0] = Span(block.box.count[0], job.dw_steps[1], s.sum_group)
    spans[1] = Span(block.filters, job.dw_steps[2], s.sum_filter)
    spans[2] = Span(block.taps.depth, job.dw_steps[3], s.sum_term)
    finish_box(
        &job.finish,
        job.dw + share * job.dw_steps[0] + block.box.start[0] * job.dw_steps[1]
        + block.filter * job.dw_steps[2] + block.taps.first * job.dw_steps[3],
        total, spans, 3,
    )


cdef class WeightGrad:
    """A planned gradient. The layout's first axis is the group, and its y is dy."""

    cdef WeightJob job
    cdef object kept, channel_order

    def __init__(
        self, CompiledLayout compiled not None, tuple transforms, tuple tables, dict settings
    ):
        cdef WeightJob* job = &self.job
        cdef WeightSettings* s = &job.settings
        cdef Py_ssize_t used = 0, cell = sizeof(Py_ssize_t)
        cdef int type = compiled.layout.type
        self.kept = compiled, transforms, tables
        job.layout, job.settings, job.products = compiled.layout, settings, products(type)
        job.terms = <Py_ssize_t*>cnp.PyArray_DATA(tables[0])
        job.sum_rows = <Py_ssize_t*>cnp.PyArray_DATA(tables[1])
        if s.may_skip_staging:
            self.channel_order = tables[1] // s.sum_term
        job.most_rows, job.most_outer = compiled.most(ROW), compiled.most(OUTER)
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
        self, problem, cnp.ndarray x not None, cnp.ndarray dy not None, cnp.ndarray fill not None,
        cnp.ndarray dw not None, Finish finish, int requested, double cycles,
    ):
        """Fill dw, of (shares, groups, filters, terms). Returns False, with dw unfinished, if
        Winograd's transforms gave a result that is not finite."""
        cdef WeightJob job = self.job
        fit_layout(&job.layout, problem)
        job.skips_staging = job.settings.may_skip_staging and not problem.reads_padding
        if job.skips_staging:
            terms = self.channel_order * job.layout.axes[CHANNEL_AXIS].x_step
            job.terms = <Py_ssize_t*>cnp.PyArray_DATA(terms)
            step_through_x(&job.layout)
        job.group_boxes = job.layout.window_cuts[0].boxes
        cdef Py_ssize_t count = job.group_boxes * job.settings.shares * job.layout.chunks
        count *= ceil_div(job.layout.filters, job.settings.filter_block)
        job.x, job.dy, job.dw = cnp.PyArray_BYTES(x), cnp.PyArray_BYTES(dy), cnp.PyArray_BYTES(dw)
        job.fill, job.finish = cnp.PyArray_BYTES(fill), finish
        for a in range(4):
            job.dw_steps[a] = dw.strides[a]
        run_tasks(sum_block, &job, count, team_for(requested, cycles), job.scratch_bytes)
        return not job.spoilt
