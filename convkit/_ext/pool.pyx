"""Separable pooling: every pool, and the gradient of the average.

The outputs are cut into boxes. A box takes one pass for each windowed axis, innermost first, so
that a tie goes to the first cell in C order. Padding is never built: windows are cut short. The
first pass reads the caller's array and the last writes the result, where their types and steps
allow. Windows too long for scratch are cut into chunks of taps, which are merged pairwise.

Threads: each box has one writer. With too few boxes, tasks take slices of a box's chunks, and a
second round merges those. Boxes, chunks and slices do not depend on the number of threads, so
neither do the bits.
"""

cimport numpy as cnp
from libc.stdlib cimport free, malloc
from libc.string cimport memcmp, memcpy

from convkit._ext.pool_axis cimport (
    BINS,
    PLAIN,
    SPREAD,
    WINDOW,
    below,
    counts_every_tap,
    cut_piece,
    list_counts,
    list_groups,
    useful_taps,
)
from convkit._ext.runtime cimport movers, norms, poolers, run_tasks, team_size
from convkit._ext.simd.pool cimport (
    CK_ARGMAX,
    CK_NORM,
    CK_QUICK_MAX,
    CK_SLIDE_SLACK,
    CK_SLIDE_TAPS,
    CK_SUM,
    ck_pass,
)
from convkit._ext.simd.types cimport CK_I64
from convkit._ext.staging cimport Span, load_box, store_box

cnp.import_array()

cdef enum:
    MOST_SLIDE_PADDING = 256  # cells; scratch has room for `slide` to read this far outside
    MARGIN = 8 * (MOST_SLIDE_PADDING + CK_SLIDE_SLACK)
    TURNED_ROWS = 32          # rows transposed at a time
    SEGMENT = 64              # about this many cells or outputs of a lone row count as one row
    LEAST_BUFFER = 1 << 16    # bytes; enough to transpose such segments
    LEAST_DIRECT_CELLS = 256  # a kernel call on fewer is not worth saving a copy for
    TASKS_A_THREAD = 8


# ---- One pass ----

cdef inline Py_ssize_t overhang(const Piece* piece) noexcept nogil:
    return (
        (piece.outputs - 1) * piece.stride - piece.low + (piece.kernel - 1) * piece.dilation
        + 1 - piece.cells
    )


cdef inline bint is_tiled(const ck_pass* p, const Piece* piece) noexcept nogil:
    """Whether the windows carry on from each row into the next, as if it were one row."""
    return (
        p.op != CK_ARGMAX
        and piece.low == 0
        and overhang(piece) == 0
        and p.row_step == piece.outputs * piece.stride * p.cell_step
    )


cdef inline bint can_slide(const Pool* pool, const ck_pass* p, const Piece* piece) noexcept nogil:
    return (
        piece.kind == WINDOW
        and p.inner == 1
        and p.cell_step == pool.move.size
        and p.source_index == NULL
        and p.op != CK_NORM
        and piece.stride <= 2
        and piece.kernel <= min(<Py_ssize_t>CK_SLIDE_TAPS, 2 * piece.cells + 1)
        and piece.low <= MOST_SLIDE_PADDING
        and overhang(piece) <= MOST_SLIDE_PADDING
        and (2 * piece.outputs >= pool.move.lanes or is_tiled(p, piece))
    )


cdef inline bint has_runs(const Pool* pool, const ck_pass* p, const Piece* piece) noexcept nogil:
    cdef Py_ssize_t taps = piece.kernel // piece.stride if piece.kind == SPREAD else piece.kernel
    return (
        p.inner == 1
        and p.cell_step == pool.move.size
        and p.source_index == NULL
        and p.op != CK_NORM
        and piece.dilation == 1
        and min(taps, piece.cells) >= (2 * pool.move.lanes if p.rows > 2 else 6)
    )


cdef inline void across(const Pool* pool, const ck_pass* p) noexcept nogil:
    if p.op == CK_NORM:
        pool.norms.across(p, pool.options.p)
    else:
        pool.kernels.across(p)


cdef void across_rows(Worker* worker, const ck_pass* p) noexcept nogil:
    """For a short inner axis: transpose, so that vectors run along the rows."""
    cdef const ck_movers* move = worker.pool.move
    cdef int code = worker.pool.options.arithmetic
    cdef Py_ssize_t size = move.size, done = 0, rows, line, to
    cdef Cells before = worker.buffers[2], after = worker.buffers[3]
    cdef Span spans[3]
    cdef ck_pass turned = p[0]
    turned.source, turned.to, turned.to_index = before.values, after.values, after.indices
    turned.rows = 1
    while done < p.rows:
        rows = p.rows - done if p.rows - done < 2 * TURNED_ROWS else TURNED_ROWS
        line = rows * size
        turned.inner, turned.cell_step = p.inner * rows, p.inner * line
        spans[0] = Span(rows, p.row_step, size)
        spans[1] = Span(p.cells, p.cell_step, p.inner * line)
        spans[2] = Span(p.inner, size, line)
        load_box(move, before.values, p.source + done * p.row_step, spans, 3, code)
        if p.source_index != NULL:
            load_box(move, before.indices, p.source_index + done * p.row_step, spans, 3, code)
            turned.source_index = before.indices
        across(worker.pool, &turned)
        spans[0] = Span(rows, p.windows * p.inner * size, size)
        spans[1] = Span(p.windows * p.inner, size, line)
        to = done * spans[0].array_step
        store_box(move, p.to + to, after.values, spans, 2, code)
        if p.op == CK_ARGMAX:
            store_box(move, p.to_index + to, after.indices, spans, 2, code)
        done += rows


cdef void run_groups(Worker* worker, int a, const Piece* piece, ck_pass p) noexcept nogil:
    cdef const Pool* pool = worker.pool
    if memcmp(piece, &worker.listed[a], sizeof(Piece)):
        worker.listed[a] = piece[0]
        list_groups(&pool.axes[a], piece, worker.groups[a])
    p.groups, p.dilation = worker.groups[a], min(piece.dilation, piece.cells)
    if has_runs(pool, &p, piece):
        pool.kernels.runs(&p)
    elif 2 * p.inner <= pool.move.lanes and p.rows > 2:
        across_rows(worker, &p)
    else:
        across(pool, &p)


cdef void run_segments(
    Worker* worker, int a, const Axis* row, ck_pass p, Py_ssize_t start, Py_ssize_t length,
    Py_ssize_t count,
) noexcept nogil:
    """Reduce `count` like runs of `length` outputs of one row, as if each were a row."""
    cdef Piece piece
    cdef Py_ssize_t first
    if length == 0:
        return
    first = cut_piece(row, start, length, 0, row.kernel, &piece)
    if piece.cells > 0:
        p.source += first * p.cell_step
    p.to += start * p.inner * worker.pool.move.size
    p.rows, p.cells, p.windows, p.row_step = count, max(piece.cells, 0), length, 0
    if count > 1:
        p.row_step = length // row.stride if row.kind == SPREAD else length * row.stride
        p.row_step *= p.cell_step
    run_groups(worker, a, &piece, p)


cdef bint run_lone_rows(Worker* worker, int a, const Piece* piece, ck_pass p) noexcept nogil:
    """Too few rows to fill a vector: cut the middle of each into segments, if it is long enough."""
    cdef Py_ssize_t reach = (piece.kernel - 1) * piece.dilation, begin, end, length, cells, count, _r
    cdef Axis row
    if piece.kind == BINS or p.op == CK_ARGMAX or max(piece.stride, reach) > SEGMENT:
        return False
    # Outputs `begin` to `end` meet no edge, and those of a segment read at most `cells`.
    if piece.kind == WINDOW:
        begin = below(piece.low, piece.stride)
        end = below(piece.cells + piece.low - reach, piece.stride)
        length = max(SEGMENT // piece.stride & ~7, 4)
        cells = length * piece.stride + reach
    else:
        begin, end = max(reach - piece.low, 0), piece.cells * piece.stride - piece.low
        length = SEGMENT // piece.stride * piece.stride
        cells = SEGMENT + reach
    count = (min(end, piece.outputs) - begin) // length
    if count < 4 or 2 * TURNED_ROWS * cells * p.inner * worker.pool.move.size > LEAST_BUFFER:
        return False
    end = begin + count * length
    row.kind, row.cells, row.outputs, row.low = piece.kind, piece.cells, piece.outputs, piece.low
    row.kernel, row.stride, row.dilation = piece.kernel, piece.stride, piece.dilation
    for _r in range(p.rows):
        run_segments(worker, a, &row, p, 0, begin, 1)
        run_segments(worker, a, &row, p, begin, length, count)
        run_segments(worker, a, &row, p, end, piece.outputs - end, 1)
        p.source += p.row_step
        p.to += p.windows * p.inner * worker.pool.move.size
    return True


cdef void run_pass(Worker* worker, int a, const Piece* piece, const ck_pass* given) noexcept nogil:
    """Reduce axis `a` with the kernel that suits its shape."""
    cdef const Pool* pool = worker.pool
    cdef ck_pass p = given[0]
    if worker.no_nan and a == pool.innermost:
        worker.no_nan = p.cell_step == p.inner * pool.move.size and not pool.kernels.has_nan(&p)
    if worker.no_nan:
        p.op = CK_QUICK_MAX
    if can_slide(pool, &p, piece):
        p.taps, p.stride, p.dilation, p.low = piece.kernel, piece.stride, piece.dilation, piece.low
        if is_tiled(&p, piece):
            p.cells += (p.rows - 1) * p.windows * p.stride
            p.windows *= p.rows
            p.rows = 1
        pool.kernels.slide(&p)
    elif (
        p.rows >= pool.move.lanes
        or 2 * p.inner > pool.move.lanes
        or not run_lone_rows(worker, a, piece, p)
    ):
        run_groups(worker, a, piece, p)


# ---- Divisors ----

cdef void prepare_divisors(
    Worker* worker, int first, const Py_ssize_t* start, const Py_ssize_t* count
) noexcept nogil:
    """Update every axis's counts for these windows, and their product over axes `first` on."""
    cdef const Pool* pool = worker.pool
    cdef const Axis* axis
    cdef Py_ssize_t key, inner = 1
    cdef bint stale = worker.divisors_from != first
    cdef int a
    for a in range(pool.ndim):
        axis = &pool.axes[a]
        key = start[a]
        if worker.counts[a] == NULL or counts_every_tap(axis, start[a], count[a]):
            key = -1
        if worker.counted[a][0] == key and worker.counted[a][1] == count[a]:
            continue
        worker.counted[a][0], worker.counted[a][1] = key, count[a]
        stale |= a >= first
        if worker.counts[a] != NULL:
            list_counts(axis, start[a], count[a], worker.counts[a])
    if stale:
        worker.divisors_from = first
        memcpy(worker.divisors, &pool.divisor, pool.move.size)
        for a in range(pool.ndim - 1, first - 1, -1):
            pool.kernels.spread(worker.divisors, inner, worker.counts[a], count[a])
            inner *= count[a]


# ---- One chunk of one box ----

cdef struct Region:  # the source cells of a chunk
    Piece pieces[MAX_AXES]
    Py_ssize_t first[MAX_AXES]
    Py_ssize_t count[MAX_AXES]
    Py_ssize_t cells
    const char* corner


cdef void stage_region(Worker* worker, const Region* region) noexcept nogil:
    """Copy the region into the first buffer, as the terms that the passes reduce."""
    cdef const Pool* pool = worker.pool
    cdef char* to = worker.buffers[0].values
    cdef Span spans[MAX_AXES]
    cdef Py_ssize_t step = pool.move.size
    cdef int a
    if pool.options.pair_step:  # these fill the buffer's indices too
        spans[pool.ndim] = Span(2, pool.options.pair_step, step)
        step *= 2
    for a in range(pool.ndim - 1, -1, -1):
        spans[a] = Span(region.count[a], pool.axes[a].source_step, step)
        step *= region.count[a]
    load_box(
        pool.move, to, region.corner, spans, pool.ndim + (pool.options.pair_step > 0),
        pool.options.source_code,
    )
    if pool.options.pair_step:
        pool.norms.modulus(to, region.cells)
    if pool.options.p and worker.op == CK_SUM:
        pool.norms.powers(to, region.cells, pool.options.p)
    if pool.options.divide_before:
        prepare_divisors(worker, 0, region.first, region.count)
        pool.kernels.divide(to, worker.divisors, region.cells)


cdef bint pass_from_source(Worker* worker, const Region* region, ck_pass p) noexcept nogil:
    """Run the first pass on the caller's array. Returns False if it needs a staged copy."""
    cdef const Pool* pool = worker.pool
    cdef const Piece* piece = &region.pieces[pool.innermost]
    cdef Span outer[MAX_AXES]  # the axes of the rows, innermost first
    cdef Py_ssize_t calls, call, rest, step, size = pool.move.size
    cdef Py_ssize_t begin = region.corner - worker.source, end = begin + p.cells * size
    cdef int a, n = 0
    outer[0] = Span(1, 0, 0)
    for a in range(pool.innermost - 1, -1, -1):
        step = pool.axes[a].source_step
        end += (region.count[a] - 1) * step
        if outer[n].count == 1:
            outer[n] = Span(region.count[a], step, 0)
        elif step == outer[n].count * outer[n].array_step:
            outer[n].count *= region.count[a]
        elif region.count[a] > 1:
            n += 1
            outer[n] = Span(region.count[a], step, 0)
    calls = p.rows // outer[0].count if n else 1
    p.rows, p.row_step = outer[0].count, outer[0].array_step
    p.cell_step = pool.axes[pool.innermost].source_step
    if calls > 1 and p.rows * p.cells * p.inner < LEAST_DIRECT_CELLS:
        return False
    if can_slide(pool, &p, piece) and (
        begin < piece.low * size
        or end + (max(overhang(piece), 0) + CK_SLIDE_SLACK) * size > pool.options.dense_bytes
    ):
        return False  # it would load cells that are not the array's
    step = p.rows * p.windows * p.inner * size
    for call in range(calls):
        p.source, rest = region.corner, call
        for a in range(1, n + 1):
            p.source += rest % outer[a].count * outer[a].array_step
            rest //= outer[a].count
        run_pass(worker, pool.innermost, piece, &p)
        p.to += step
        p.to_index += step
    return True


cdef inline ck_pass new_pass(const Worker* worker, Cells to) noexcept nogil:
    cdef ck_pass p
    p.op, p.lowest = worker.op, &worker.pool.lowest
    p.to, p.to_index = to.values, to.indices
    p.source_index = p.divisors = NULL
    p.counts = NULL
    return p


cdef void merge(
    const Worker* worker, const char* slots, Py_ssize_t count, Py_ssize_t cells, Cells to
) noexcept nogil:
    """Reduce `count` partial results. A slot holds values, then indices. None gives emptiness."""
    cdef ck_group group = ck_group(1, count, 0, 0)
    cdef ck_pass p = new_pass(worker, to)
    p.source, p.source_index = slots, slots + worker.pool.box_bytes
    p.rows = p.windows = p.dilation = 1
    p.row_step = p.origin = p.weight = 0
    p.cells, p.cell_step, p.inner, p.groups = count, 2 * worker.pool.box_bytes, cells, &group
    across(worker.pool, &p)


cdef bint reduce_region(
    Worker* worker, const Box* box, const Region* region, Cells to, bint may_divide
) noexcept nogil:
    """Run every pass. Returns whether the last one also divided."""
    cdef const Pool* pool = worker.pool
    cdef Py_ssize_t rows[MAX_AXES]
    cdef Py_ssize_t inner = 1
    cdef ck_pass p
    cdef int a, current = 0  # the buffer to read
    worker.no_nan = pool.options.screen
    rows[0] = 1
    for a in range(1, pool.ndim):
        rows[a] = rows[a - 1] * region.count[a - 1]
    for a in range(pool.ndim - 1, pool.outermost - 1, -1):
        if pool.axes[a].kind != PLAIN:
            p = new_pass(worker, to if a == pool.outermost else worker.buffers[1 - current])
            p.rows, p.cells, p.windows, p.inner = rows[a], region.count[a], box.count[a], inner
            p.origin, p.weight = region.first[a], pool.axes[a].weight
            p.cell_step = inner * pool.move.size
            p.row_step = p.cells * p.cell_step
            p.source = worker.buffers[current].values
            if a == pool.outermost and may_divide and 2 * inner > pool.move.lanes:
                prepare_divisors(worker, a + 1, box.start, box.count)
                p.divisors, p.counts = worker.divisors, worker.counts[a]
            if a != pool.innermost:
                if worker.op == CK_ARGMAX:
                    p.source_index = worker.buffers[current].indices
                run_pass(worker, a, &region.pieces[a], &p)
            elif not (pool.options.direct and pass_from_source(worker, region, p)):
                stage_region(worker, region)
                run_pass(worker, a, &region.pieces[a], &p)
            current = 1 - current
        inner *= box.count[a]
    return p.divisors != NULL


cdef struct Chunks:  # those of one box, numbered in C order
    Py_ssize_t first_tap[MAX_AXES]
    Py_ssize_t count[MAX_AXES]
    Py_ssize_t total


cdef void find_chunks(const Pool* pool, const Box* box, Chunks* chunks) noexcept nogil:
    cdef const Axis* axis
    cdef Py_ssize_t taps
    cdef int a
    chunks.total = 1
    for a in range(pool.ndim):
        axis = &pool.axes[a]
        chunks.first_tap[a], chunks.count[a] = 0, 1
        if axis.taps < axis.kernel:
            taps = useful_taps(axis, box.start[a], box.count[a], &chunks.first_tap[a])
            chunks.count[a] = (taps - 1) // axis.taps + 1 if taps else 0
            chunks.total *= chunks.count[a]


cdef bint find_region(
    const Worker* worker, const Box* box, const Chunks* chunks, Py_ssize_t number, Region* region
) noexcept nogil:
    """Returns False if the chunk holds only padding."""
    cdef const Axis* axis
    cdef Py_ssize_t tap
    cdef int a
    region.cells, region.corner = 1, worker.source + worker.pool.options.source_offset
    for a in range(worker.pool.ndim - 1, -1, -1):
        axis = &worker.pool.axes[a]
        tap = chunks.first_tap[a]
        if chunks.count[a] > 1:
            tap += number % chunks.count[a] * axis.taps
            number //= chunks.count[a]
        region.first[a] = cut_piece(
            axis, box.start[a], box.count[a], tap, min(axis.taps, axis.kernel - tap),
            &region.pieces[a],
        )
        region.count[a] = region.pieces[a].cells
        if region.count[a] <= 0:
            return False
        region.cells *= region.count[a]
        region.corner += region.first[a] * axis.source_step
    return True


cdef inline Cells slot(const Pool* pool, char* slots, Py_ssize_t number) noexcept nogil:
    slots += 2 * number * pool.box_bytes
    return Cells(slots, slots + pool.box_bytes)


cdef bint reduce_chunks(
    Worker* worker, const Box* box, const Chunks* chunks, Py_ssize_t begin, Py_ssize_t end,
    Cells to, char* slots, bint may_divide,
) noexcept nogil:
    """Reduce some chunks into `to`, using two `slots` a level. Returns whether it divided."""
    cdef const Pool* pool = worker.pool
    cdef Py_ssize_t middle = begin + (end - begin) // 2
    cdef char* deeper = slots + 4 * pool.box_bytes
    cdef Region region
    if end - begin > 1:
        reduce_chunks(worker, box, chunks, begin, middle, slot(pool, slots, 0), deeper, False)
        reduce_chunks(worker, box, chunks, middle, end, slot(pool, slots, 1), deeper, False)
        merge(worker, slots, 2, box.cells, to)
    elif begin < end and find_region(worker, box, chunks, begin, &region):
        return reduce_region(worker, box, &region, to, may_divide)
    else:
        merge(worker, slots, 0, box.cells, to)
    return False


cdef bint reduce_box(Worker* worker, const Box* box, Cells to) noexcept nogil:
    cdef const Options* options = &worker.pool.options
    cdef Chunks chunks
    find_chunks(worker.pool, box, &chunks)
    return reduce_chunks(worker, box, &chunks, 0, chunks.total, to, worker.levels, options.divide_after)


cdef void find_winners(Worker* worker, const Box* box) noexcept nogil:
    reduce_box(worker, box, worker.result)
    worker.pool.kernels.widen(worker.wide_indices, worker.result.indices, box.cells, 0)


# ---- Scratch ----

cdef inline char* take(size_t* cursor, Py_ssize_t size) noexcept nogil:
    cdef size_t block = cursor[0]
    cursor[0] += (size + 63) & ~63
    return <char*>block


cdef inline Cells take_cells(size_t* cursor, Py_ssize_t size) noexcept nogil:
    cdef char* values = take(cursor, size)
    return Cells(values, take(cursor, size))


cdef size_t lay_out(Worker* worker, const Pool* pool, size_t cursor) noexcept nogil:
    """Share out the scratch that starts at `cursor`, and return its end."""
    cdef const Axis* axis
    cdef int a
    take(&cursor, MARGIN)
    for a in range(4):
        worker.buffers[a] = take_cells(&cursor, pool.buffer_bytes)
    take(&cursor, MARGIN)
    worker.result = take_cells(&cursor, pool.box_bytes)
    worker.levels = take(&cursor, 4 * pool.box_bytes * pool.options.levels)
    worker.wide_indices = <int64_t*>take(&cursor, 2 * pool.box_bytes)
    worker.divisors = take(&cursor, pool.buffer_bytes)
    for a in range(pool.ndim):
        axis = &pool.axes[a]
        worker.counts[a] = NULL
        if axis.kind != PLAIN:
            worker.groups[a] = <ck_group*>take(&cursor, axis.box * sizeof(ck_group))
            if pool.options.by_counts:
                worker.counts[a] = <double*>take(&cursor, 8 * most_windows(axis))
    return cursor


cdef inline Py_ssize_t most_windows(const Axis* axis) noexcept nogil:
    """The forward windows that one chunk can touch."""
    if axis.kind != SPREAD:
        return axis.box
    return min(axis.cells, (axis.box - 1 + (axis.taps - 1) * axis.dilation) // axis.stride + 1)


cdef void start_worker(
    Worker* worker, const Pool* pool, const char* source, char* scratch
) noexcept nogil:
    cdef int a
    worker.pool, worker.source, worker.divisors_from = pool, source, -1
    worker.op = CK_NORM if pool.options.always_scale else pool.options.op
    for a in range(pool.ndim):
        worker.listed[a].outputs = 0
        worker.counted[a][0] = worker.counted[a][1] = 0
    lay_out(worker, pool, <size_t>scratch)


# ---- Whole calls ----

cdef struct Job:
    const Pool* pool
    const char* source
    char* target
    char* indices   # int64, laid out as a dense target is
    char* partials  # a slot for each slice of each box
    Py_ssize_t tasks


cdef void find_box(const Pool* pool, Py_ssize_t number, Box* box) noexcept nogil:
    cdef const Axis* axis
    cdef Py_ssize_t boxes
    cdef int a
    box.cells = 1
    for a in range(pool.ndim - 1, -1, -1):
        axis = &pool.axes[a]
        box.start[a] = 0
        if axis.box < axis.outputs:
            boxes = (axis.outputs - 1) // axis.box + 1
            box.start[a] = number % boxes * axis.box
            number //= boxes
        box.count[a] = min(axis.box, axis.outputs - box.start[a])
        box.cells *= box.count[a]


cdef void store_indices(const Job* job, Worker* worker, const Box* box) noexcept nogil:
    cdef const Pool* pool = job.pool
    cdef Span spans[MAX_AXES]
    cdef Py_ssize_t step = 8, scratch_step = 8
    cdef char* corner = job.indices
    cdef bint dense = True
    cdef int a
    for a in range(pool.ndim - 1, -1, -1):
        spans[a] = Span(box.count[a], step, scratch_step)
        corner += box.start[a] * step
        dense &= box.count[a] == 1 or step == scratch_step
        step *= pool.axes[a].outputs
        scratch_step *= box.count[a]
    pool.kernels.widen(
        <int64_t*>corner if dense else worker.wide_indices, worker.result.indices, box.cells,
        pool.options.index_offset,
    )
    if not dense:
        store_box(movers(CK_I64), corner, <char*>worker.wide_indices, spans, pool.ndim, CK_I64)


cdef void write_box(const Job* job, Worker* worker, Py_ssize_t number) noexcept nogil:
    cdef const Pool* pool = job.pool
    cdef const Options* options = &pool.options
    cdef Box box
    cdef Span spans[MAX_AXES]
    cdef Py_ssize_t step = pool.move.size
    cdef char* corner = job.target + options.target_offset
    cdef bint in_place = options.target_code == options.arithmetic, divided = False
    cdef Cells to = worker.result
    cdef int a
    find_box(pool, number, &box)
    for a in range(pool.ndim - 1, -1, -1):
        spans[a] = Span(box.count[a], pool.axes[a].target_step, step)
        corner += box.start[a] * spans[a].array_step
        in_place &= box.count[a] == 1 or spans[a].array_step == step
        step *= box.count[a]
    if in_place:
        to.values = corner

    if job.partials == NULL:
        divided = reduce_box(worker, &box, to)
    else:
        merge(
            worker, slot(pool, job.partials, number * options.slices).values, options.slices,
            box.cells, to,
        )
    if options.divide_after and not divided:
        prepare_divisors(worker, 0, box.start, box.count)
        pool.kernels.divide(to.values, worker.divisors, box.cells)
    if options.p and worker.op == CK_SUM and not pool.norms.root(to.values, box.cells, options.p):
        worker.op = CK_NORM
        reduce_box(worker, &box, to)
        worker.op = CK_SUM

    if not in_place:
        store_box(pool.move, corner, to.values, spans, pool.ndim, options.target_code)
    if options.op == CK_ARGMAX:
        store_indices(job, worker, &box)


cdef inline Py_ssize_t share(Py_ssize_t total, Py_ssize_t part, Py_ssize_t parts) noexcept nogil:
    """Where `part` starts, when `total` things are shared evenly."""
    return total // parts * part + min(part, total % parts)


cdef void box_task(void* given, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef const Job* job = <Job*>given
    cdef Py_ssize_t boxes = job.pool.boxes, number
    cdef Worker worker
    start_worker(&worker, job.pool, job.source, scratch)
    for number in range(share(boxes, task, job.tasks), share(boxes, task + 1, job.tasks)):
        write_box(job, &worker, number)


cdef void slice_task(void* given, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef const Job* job = <Job*>given
    cdef const Pool* pool = job.pool
    cdef Py_ssize_t slices = pool.options.slices, part = task % slices
    cdef Worker worker
    cdef Box box
    cdef Chunks chunks
    start_worker(&worker, pool, job.source, scratch)
    find_box(pool, task // slices, &box)
    find_chunks(pool, &box, &chunks)
    reduce_chunks(
        &worker, &box, &chunks, share(chunks.total, part, slices),
        share(chunks.total, part + 1, slices), slot(pool, job.partials, task), worker.levels, False,
    )


cdef int run_job(Job* job, int requested) noexcept nogil:
    cdef const Pool* pool = job.pool
    cdef Py_ssize_t slots = pool.boxes * pool.options.slices
    cdef int threads = team_size(requested, pool.options.cycles), status = 0
    job.partials = NULL
    if pool.options.slices > 1:
        job.partials = <char*>malloc(2 * slots * pool.box_bytes)
        if job.partials == NULL:
            return -1
        status = run_tasks(slice_task, job, slots, threads, pool.scratch_bytes)
        threads = 1
    job.tasks = min(pool.boxes, threads * TASKS_A_THREAD) if threads > 1 else 1
    if status == 0:
        status = run_tasks(box_task, job, job.tasks, threads, pool.scratch_bytes)
    free(job.partials)
    return status


cdef class PoolPlan:
    """A pool of arrays with fixed shapes, strides and types. Nothing is checked when it runs."""

    def __init__(self, Options options, list axes, bytes lowest, bytes divisor):
        cdef Pool* pool = &self.pool
        cdef Worker worker
        cdef Py_ssize_t box_cells = 1
        cdef int a
        if len(axes) + (options.pair_step > 0) > MAX_AXES:
            raise ValueError(f"A pool has at most {MAX_AXES} axes.")
        pool.options, pool.ndim, pool.boxes, pool.outermost = options, len(axes), 1, -1
        pool.move = movers(options.arithmetic)
        pool.kernels, pool.norms = poolers(options.arithmetic), norms(options.arithmetic)
        memcpy(&pool.lowest, <char*>lowest, min(len(lowest), 8))
        memcpy(&pool.divisor, <char*>divisor, min(len(divisor), 8))
        for a in range(pool.ndim):
            pool.axes[a] = axes[a]
            pool.boxes *= (pool.axes[a].outputs - 1) // pool.axes[a].box + 1
            box_cells *= pool.axes[a].box
            if pool.axes[a].kind != PLAIN:
                pool.innermost = a
                if pool.outermost < 0:
                    pool.outermost = a
        pool.box_bytes = (box_cells * pool.move.size + 63) & ~63
        # The odd size keeps the buffers from sharing cache sets.
        pool.buffer_bytes = max(options.buffer_cells * pool.move.size, <Py_ssize_t>LEAST_BUFFER)
        pool.buffer_bytes = (pool.buffer_bytes + 63) & ~63 | 0x540
        pool.scratch_bytes = lay_out(&worker, pool, 0)

    @property
    def scratch_bytes(self):
        return self.pool.scratch_bytes

    def run(self, cnp.ndarray source, cnp.ndarray target, cnp.ndarray indices, int threads):
        cdef Job job
        cdef int status
        job.pool, job.source = &self.pool, cnp.PyArray_BYTES(source)
        job.target = cnp.PyArray_BYTES(target)
        job.indices = NULL if indices is None else cnp.PyArray_BYTES(indices)
        with nogil:
            status = run_job(&job, threads)
        if status:
            raise MemoryError("convkit could not allocate scratch for a pool.")
