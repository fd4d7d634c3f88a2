"""Convolution by its definition, one box of windows at a time."""

cimport numpy as cnp
from libc.string cimport memset

from convkit._ext.conv.ahead cimport TILE_ROWS, lines_a_tile, runs_in_x, runs_in_y
from convkit._ext.conv.layout cimport (
    IN_X, IN_Y, INNER, OUTER, RESULT, ROW, SET, STAGED, Chunk, CompiledLayout, Layout, box_origin,
    cells_in_x, count_of, find_chunk, find_windows, first_set, fit_ending, fit_layout, list_offsets,
    list_terms, move_filters, pack_panel, reaches_padding, stage_box,
)
from convkit._ext.conv.ranges cimport finer_range, still_holds
from convkit._ext.core.boxes cimport Box
from convkit._ext.core.counting cimport ceil_div
from convkit._ext.core.finish cimport adds_result, take_clip
from convkit._ext.core.runtime cimport (
    Team, interrupted, products, run_tasks, strip_kernels, task_count, team_for,
)
from convkit._ext.core.scratch cimport claim
from convkit._ext.kernels.product cimport CK_LONG_SUM, ck_product, ck_products, ck_runs
from convkit._ext.kernels.types cimport CK_CLIP, ck_activation, ck_ahead
from convkit._ext.kernels.strips cimport ck_plane, ck_strips

from time import perf_counter

cnp.import_array()

cdef enum:  # kernels
    BY_PIXELS, BY_FILTERS, STRIPS, FOLDED_STRIPS, LANEWISE_STRIPS

# Filled in by _backends/cpu/conv/direct.py.
cdef struct DirectSettings:
    int kernel
    bint in_place  # the kernel writes to y itself, wherever a box allows it
    bint packed    # by_filters: w is already in panels
    bint reads_x   # the products read x where it lies, wherever a box allows it
    bint gathers   # by_pixels: into a panel
    bint fetches_w  # by_pixels: each block of weights asks for the next
    Py_ssize_t sweep  # by_pixels
    Py_ssize_t filter_range, filter_block, depth_block
    Py_ssize_t staged_bytes, result_bytes, result_step
    Py_ssize_t ahead_bytes  # the most of x, and of y, to fetch for the next box
    Py_ssize_t x_row, y_row  # strips

cdef struct DirectJob:
    Layout layout
    DirectSettings settings
    const ck_products* products
    const ck_strips* strips
    const Py_ssize_t* terms  # or the list of strips
    const Py_ssize_t* terms_in_x
    const Py_ssize_t* panel_terms
    const Py_ssize_t* panel_starts
    ck_activation clip
    bint clips  # the products do all of the ending, in any box
    Py_ssize_t outer_at, rows_at, vectors_at, staged_at, result_at, panel_at, scratch_bytes
    Py_ssize_t most_outer, most_rows, most_vectors
    const char* x
    const char* w
    const char* bias
    const char* fill
    char* y
    Py_ssize_t w_set, w_filter, bias_set, bias_filter
    Py_ssize_t pieces, tasks  # a piece is a box and a range of filters; a task is a chain of them

# What the kernels fetch for the next box.
cdef struct Ahead:
    ck_runs runs[2]
    Py_ssize_t lines
    ck_ahead spans[2]  # strips

# One block of filters, for the windows of a box that share their weights.
cdef struct Block:
    ck_product product
    Py_ssize_t first_filter, rows, columns
    bint in_place, in_x
    bint ends  # the products do all of the ending, in this box
    Chunk taps
    char* panel
    ck_ahead* ahead


cdef Py_ssize_t cover_rows(
    const DirectJob* job, const Block* block, Py_ssize_t* x_at, Py_ssize_t* y_at
) noexcept nogil:
    """List vectors that cover every row. In scratch they run on from one row into the next."""
    cdef const ck_product* rows = &block.product
    cdef Py_ssize_t size = job.layout.source.move.size
    cdef Py_ssize_t vector = job.layout.source.move.lanes * size, length = block.columns * size
    cdef Py_ssize_t row, at, count = 0, covered = 0
    cdef bint exactly = block.in_place or block.in_x
    for row in range(rows.starts):
        at = 0 if exactly else max(0, covered - rows.x_starts[row])
        while at < length:
            if exactly:
                at = min(at, length - vector)
            x_at[count], y_at[count] = rows.x_starts[row] + at, rows.y_starts[row] + at
            count += 1
            at += vector
        covered = rows.x_starts[row] + at
    return count


cdef void fetch_weights(
    const DirectJob* job, const char* w, Py_ssize_t term, ck_product* product, ck_runs* runs
) noexcept nogil:
    """Spread over one block of weights the fetching of the next, which begins at `term`."""
    cdef Py_ssize_t size = job.layout.source.move.size, length = job.settings.depth_block * size
    w += term * size if term < job.layout.terms else product.filters * job.w_filter
    runs[0] = ck_runs(w, w + length, length, job.w_filter, product.filters - 1)
    runs[1] = ck_runs(w, w, 0, 0, -1)
    product.ahead = runs
    product.ahead_lines = lines_a_tile(
        runs, product.starts * product.filters // (TILE_ROWS * job.products.vectors)
    )


cdef void add_terms(const DirectJob* job, const Block* block, ck_product* product) noexcept nogil:
    """Add one chunk, in partial sums short enough for the cache and for rounding."""
    cdef const DirectSettings* settings = &job.settings
    cdef const char* w = product.w
    cdef Py_ssize_t size = job.layout.source.move.size, panel = job.products.panel, done = 0
    cdef Py_ssize_t term
    cdef bint last
    cdef ck_runs weights[2]
    while done < block.taps.depth and not (done and interrupted()):
        term = block.taps.first + done
        product.terms = (job.terms_in_x if block.in_x else job.terms) + done
        product.depth = min(settings.depth_block, block.taps.depth - done)
        product.accumulate = term > 0
        product.fetches_y = block.in_place and term == 0
        done += product.depth
        last = term + product.depth == job.layout.terms
        product.adds = last and block.ends and job.layout.ending.adds
        product.clip = &job.clip if last and block.ends and job.clip.kind == CK_CLIP else NULL
        if settings.kernel == BY_PIXELS:
            if settings.fetches_w:
                fetch_weights(job, w, term + product.depth, product, weights)
            product.w = w + term * size
            job.products.by_pixels(product)
            continue
        product.fetches_y &= product.depth >= CK_LONG_SUM
        product.w = w + term * panel * size if settings.packed else block.panel
        if not settings.packed:
            pack_panel(
                job.layout.source.move, job.layout.type, block.panel, panel, w + term * size,
                job.w_filter, product.filters, product.depth,
            )
        job.products.by_filters(product)


cdef void run_strips(
    const DirectJob* job, const Block* block, const ck_product* one
) noexcept nogil:
    cdef Py_ssize_t lanes = job.layout.source.move.lanes
    cdef ck_plane plane = ck_plane(
        one.x, one.w, one.bias, one.y, job.terms, block.rows, block.columns, job.settings.x_row,
        job.settings.y_row, block.ahead,
    )
    if job.settings.kernel == LANEWISE_STRIPS:
        job.strips.lanewise(&plane)
        return
    if job.settings.kernel == FOLDED_STRIPS:
        # One long row, seen as a column that is one vector wide.
        plane.rows, plane.columns = block.columns // lanes, lanes
        job.strips.shared(&plane)
        plane.x += plane.rows * plane.x_row
        plane.y += plane.rows * plane.y_row
        plane.rows, plane.columns = 1, block.columns % lanes
    job.strips.shared(&plane)


cdef void run_set(
    const DirectJob* job, const Block* block, Py_ssize_t weight_set, const char* x, char* y
) noexcept nogil:
    """Run the block's filters in as many pieces as the kernel needs."""
    cdef ck_product product = block.product
    cdef int kernel = job.settings.kernel
    cdef Py_ssize_t count = product.filters, done = 0, filter
    cdef Py_ssize_t most = (
        count if kernel == BY_PIXELS else job.products.panel if kernel == BY_FILTERS else 1
    )
    product.x = x
    while done < count:
        filter = block.first_filter + done
        product.filters = min(most, count - done)
        product.w = job.w + weight_set * job.w_set + filter * job.w_filter
        product.y = y + done * product.y_step
        if job.bias:
            product.bias = job.bias + weight_set * job.bias_set + filter * job.bias_filter
        if kernel <= BY_FILTERS:
            add_terms(job, block, &product)
        else:
            run_strips(job, block, &product)
        done += most


cdef void look_ahead(const DirectJob* job, Py_ssize_t index, Ahead* ahead) noexcept nogil:
    """Spread the fetching of a box over the work on the one before, which is about as large."""
    cdef const Layout* layout = &job.layout
    cdef const DirectSettings* settings = &job.settings
    cdef Py_ssize_t most = settings.ahead_bytes, sums
    cdef ck_runs* runs = ahead.runs
    cdef Box box
    cdef int a
    find_windows(layout, index, &box)
    runs[0] = runs_in_x(layout, job.x, &box, most)
    runs[1] = runs_in_y(layout, job.y, &box, most)
    sums = box.cells * layout.filters
    if settings.kernel <= BY_FILTERS:
        sums *= ceil_div(layout.terms, settings.depth_block)
        ahead.lines = lines_a_tile(runs, sums // (TILE_ROWS * job.products.panel))
        return
    sums = ceil_div(sums, layout.source.move.lanes)
    for a in range(2):
        if not runs[a].left:
            ahead.spans[a] = ck_ahead(runs[a].at, runs[a].end, runs[a].length // sums)


cdef inline bint ends_in_registers(const DirectJob* job) noexcept nogil:
    """For sums that are made in y."""
    return job.settings.kernel <= BY_FILTERS and job.layout.ending.activation.kind <= CK_CLIP


cdef void convolve_box(
    const DirectJob* job, Py_ssize_t task, Ahead* ahead, char* scratch
) noexcept nogil:
    cdef const Layout* layout = &job.layout
    cdef const DirectSettings* settings = &job.settings
    cdef Py_ssize_t ranges = ceil_div(layout.filters, settings.filter_range)
    cdef Py_ssize_t first = task % ranges * settings.filter_range
    cdef Py_ssize_t stop = min(first + settings.filter_range, layout.filters)
    cdef Py_ssize_t* outer = <Py_ssize_t*>(scratch + job.outer_at)
    cdef Py_ssize_t* rows = <Py_ssize_t*>(scratch + job.rows_at)
    cdef Py_ssize_t* vectors = <Py_ssize_t*>(scratch + job.vectors_at)
    cdef char* staged = scratch + job.staged_at
    cdef char* y = scratch + job.result_at
    cdef Py_ssize_t i, index, base, sets
    cdef int source, result
    cdef bint fills_vectors, is_staged = still_holds(scratch, task // ranges)
    cdef Box box
    cdef Block block
    find_windows(layout, task // ranges, &box)
    base = first_set(layout, &box)
    block.rows, block.columns = count_of(layout, &box, ROW), count_of(layout, &box, INNER)
    fills_vectors = settings.kernel != BY_PIXELS or block.columns >= layout.source.move.lanes
    block.in_place = settings.in_place and fills_vectors
    block.in_x = settings.reads_x and fills_vectors and not reaches_padding(layout, &box)
    block.ends = job.clips or (block.in_place and ends_in_registers(job))
    source, result = IN_X if block.in_x else STAGED, IN_Y if block.in_place else RESULT
    sets = list_offsets(layout, &box, OUTER, source, outer)
    list_offsets(layout, &box, OUTER, result, outer + RESULT * job.most_outer)
    list_offsets(layout, &box, OUTER, SET, outer + SET * job.most_outer)
    block.panel, block.ahead = scratch + job.panel_at, ahead.spans
    memset(&block.product, 0, sizeof(ck_product))
    block.product.ahead, block.product.ahead_lines = ahead.runs, ahead.lines
    block.product.add, block.product.sweep = layout.ending.add, settings.sweep
    if settings.gathers:
        block.product.panel = block.panel
        block.product.panel_terms, block.product.panel_starts = job.panel_terms, job.panel_starts
    block.product.w_step = job.w_filter
    block.product.y_step = layout.filter_step if block.in_place else settings.result_step
    if settings.kernel <= BY_FILTERS:
        block.product.x_starts, block.product.y_starts = rows, rows + job.most_rows
        block.product.starts = list_offsets(layout, &box, ROW, source, rows)
        list_offsets(layout, &box, ROW, result, rows + job.most_rows)
    if settings.kernel == BY_PIXELS:
        block.product.starts = cover_rows(job, &block, vectors, vectors + job.most_vectors)
        block.product.x_starts, block.product.y_starts = vectors, vectors + job.most_vectors

    block.first_filter = first
    while block.first_filter < stop:
        block.product.filters = min(settings.filter_block, stop - block.first_filter)
        if block.in_place:
            y = box_origin(layout, job.y, &box) + layout.bank_offsets[0]
            y += block.first_filter * layout.filter_step
        for index in range(layout.chunks):
            if interrupted():
                return
            find_chunk(layout, index, &block.taps)
            if block.in_x:
                staged = <char*>cells_in_x(layout, job.x, &box, &block.taps.taps)
            elif layout.chunks > 1 or not is_staged:
                stage_box(layout, job.x, job.fill, &box, &block.taps.taps, staged)
                is_staged = True
            for i in range(sets):
                run_set(
                    job, &block, base + outer[SET * job.most_outer + i], staged + outer[i],
                    y + outer[RESULT * job.most_outer + i],
                )
        if not (block.in_place and block.ends):
            move_filters(
                layout, job.y, &box, block.first_filter, block.product.filters, y,
                block.product.y_step, True,
            )
        block.first_filter += settings.filter_block


cdef void convolve_chain(void* context, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef const DirectJob* job = <DirectJob*>context
    cdef Py_ssize_t index, stop = (task + 1) * job.pieces // job.tasks
    cdef Ahead ahead
    for index in range(task * job.pieces // job.tasks, stop):
        if interrupted():
            return
        ahead.spans[0] = ahead.spans[1] = ck_ahead(job.x, job.x, 0)
        ahead.lines = 0
        if job.settings.ahead_bytes and index + 1 < stop and job.pieces == job.layout.boxes:
            look_ahead(job, index + 1, &ahead)
        convolve_box(job, index, &ahead, scratch)


cdef class Direct:
    """A planned convolution. It runs any problem like the planned one, on that problem's arrays."""

    cdef DirectJob job
    cdef object kept

    def __init__(self, CompiledLayout compiled not None, tuple tables, dict settings):
        """`tables` has the terms or strips, and the terms and starts of a gathered panel."""
        cdef DirectJob* job = &self.job
        cdef Py_ssize_t used = 0, cell = sizeof(Py_ssize_t)
        self.kept = compiled, tables
        job.layout, job.settings = compiled.layout, settings
        job.products, job.strips = products(job.layout.type), strip_kernels(job.layout.type)
        job.terms = <Py_ssize_t*>cnp.PyArray_DATA(tables[0])
        job.panel_terms = <Py_ssize_t*>cnp.PyArray_DATA(tables[1])
        job.panel_starts = <Py_ssize_t*>cnp.PyArray_DATA(tables[2])
        job.most_outer, job.most_rows = compiled.most(OUTER), compiled.most(ROW)
        if job.settings.kernel == BY_PIXELS:
            job.most_vectors = ceil_div(compiled.most(INNER), job.layout.source.move.lanes)
            job.most_vectors *= job.most_rows
        claim(&used, 0)  # for `still_holds`
        job.staged_at = claim(&used, job.settings.staged_bytes)
        job.result_at = claim(&used, job.settings.result_bytes)
        cdef Py_ssize_t row = job.products.panel
        if job.settings.gathers:
            row = job.settings.sweep * job.layout.source.move.lanes
        job.panel_at = claim(&used, job.settings.depth_block * row * job.layout.source.move.size)
        job.outer_at = claim(&used, 3 * job.most_outer * cell)
        job.rows_at = claim(&used, 2 * job.most_rows * cell)
        job.vectors_at = claim(&used, 2 * job.most_vectors * cell)
        job.scratch_bytes = used

    @property
    def scratch_bytes(self):
        return self.job.scratch_bytes

    def run(
        self, problem, cnp.ndarray x not None, cnp.ndarray w not None, cnp.ndarray bias,
        cnp.ndarray fill not None, cnp.ndarray y not None, ending, int requested, double cycles,
    ):
        """The first two axes of w and bias are the set and the filter. Returns the threads."""
        cdef DirectJob job = self.job
        cdef Team team = team_for(requested, cycles)
        cdef int a
        fit_layout(&job.layout, problem)
        fit_ending(
            &job.layout, ending, y, job.result_at, job.settings.result_bytes, &job.scratch_bytes
        )
        job.clip = job.layout.ending.activation
        job.clips = job.settings.kernel <= BY_FILTERS and take_clip(&job.layout.ending, &job.clip)
        if adds_result(&job.layout.ending):
            job.settings.in_place &= ends_in_registers(&job) and job.layout.chunks == 1
            job.settings.in_place &= job.settings.depth_block >= job.layout.terms
        if job.settings.reads_x:
            terms = list_terms(&job.layout)
            job.terms_in_x = <Py_ssize_t*>cnp.PyArray_DATA(terms)
        for a in range(job.layout.ndim):
            if job.settings.in_place and job.layout.axes[a].role == ROW:
                job.settings.y_row = job.layout.axes[a].y_step
        if job.settings.kernel == BY_FILTERS and job.layout.chunks == 1:
            job.settings.filter_range = finer_range(
                team, job.layout.boxes, job.layout.filters, job.settings.filter_range,
                job.products.panel,
            )
        job.pieces = job.layout.boxes * ceil_div(job.layout.filters, job.settings.filter_range)
        job.tasks = task_count(team, job.pieces) if job.settings.ahead_bytes else job.pieces
        job.x, job.y, job.fill = cnp.PyArray_BYTES(x), cnp.PyArray_BYTES(y), cnp.PyArray_BYTES(fill)
        job.w, job.w_set, job.w_filter = cnp.PyArray_BYTES(w), w.strides[0], w.strides[1]
        job.bias = NULL
        if bias is not None:
            job.bias = cnp.PyArray_BYTES(bias)
            job.bias_set, job.bias_filter = bias.strides[0], bias.strides[1]
        run_tasks(convolve_chain, &job, job.tasks, team, job.scratch_bytes)
        return team.threads


cdef struct SpinJob:
    const ck_products* products
    double operations


cdef void spin(void* context, Py_ssize_t task, char* _scratch) noexcept nogil:
    cdef SpinJob* job = <SpinJob*>context
    cdef double operations = job.products.spin(1 << 17)
    if task == 0:
        job.operations = operations


def fma_peak(int threads, int type):
    """Operations a second, when `threads` threads do nothing but multiply and add."""
    cdef SpinJob job = SpinJob(products(type), 0)
    cdef Py_ssize_t tasks = 64 * threads
    start = perf_counter()
    run_tasks(spin, &job, tasks, team_for(threads, 1e18), 0)
    return job.operations * tasks / (perf_counter() - start)
