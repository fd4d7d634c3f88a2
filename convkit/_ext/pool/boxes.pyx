"""One box of a pool's outputs.

A box takes one pass for each windowed axis, innermost first, so that a tie goes to the first cell
in C order. Padding is never built: windows are cut short. The first pass reads the caller's array
and the last writes the result, where their types and steps allow. Windows too long for scratch
are cut into chunks of taps, which are merged pairwise. The usual square windows take their two
innermost passes as one.
"""

from libc.string cimport memcpy

from convkit._ext.core.counting cimport ceil_div, share_start
from convkit._ext.core.runtime cimport interrupted
from convkit._ext.core.scratch cimport LINE_BYTES
from convkit._ext.pool.axes cimport (
    PLAIN, WINDOW, PoolAxis, Piece, counts_every_tap, cut_piece, list_counts, useful_taps,
)
from convkit._ext.pool.passes cimport across, is_narrow, run_pass, stays_inside
from convkit._ext.pool.worker cimport Pool, slot
from convkit._ext.kernels.pool cimport (
    CK_ARGMAX, CK_MAX, CK_SUM, ck_group, ck_pass, ck_pooled_planes, ck_side,
)
from convkit._ext.core.staging cimport MAX_AXES, Span, load_box

cdef enum:
    LEAST_DIRECT_CELLS = 256  # a kernel call on fewer is not worth saving a copy for
    LEAST_PLANE_WINDOWS = 3   # in a row; fewer leave too many lanes empty
    MOST_PLANE_ROW = 1024     # bytes; the columns of longer rows crowd a few sets of the cache


cdef void prepare_divisors(
    Worker* worker, int first, const Py_ssize_t* start, const Py_ssize_t* count
) noexcept nogil:
    """Update every axis's counts for these windows, and their product over axes `first` on."""
    cdef const Pool* pool = worker.pool
    cdef const PoolAxis* axis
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


cdef void divide_box(
    Worker* worker, char* values, const Py_ssize_t* start, const Py_ssize_t* count, Py_ssize_t cells
) noexcept nogil:
    prepare_divisors(worker, 0, start, count)
    worker.pool.kernels.divide(values, worker.divisors, cells)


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
    if pool.options.reverse:
        pool.kernels.reverse(to, region.cells)
    if pool.options.p and worker.op == CK_SUM:
        pool.norms.powers(to, region.cells, pool.options.p)
    if pool.options.divide_before:
        divide_box(worker, to, region.first, region.count, region.cells)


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
    if not stays_inside(pool, &p, piece, begin, end):
        return False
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


cdef bint find_planes(
    const Worker* worker, const Region* region, ck_pooled_planes* p
) noexcept nogil:
    """Point `p` at the caller's array. Returns False if it needs a staged copy."""
    cdef const Pool* pool = worker.pool
    cdef Py_ssize_t size = pool.move.size, planes = 1, begin, end
    cdef int a
    p.source, p.row_step, p.plane_step = region.corner, pool.axes[pool.ndim - 2].source_step, 0
    for a in range(pool.ndim - 3, -1, -1):
        if planes == 1:
            p.plane_step = pool.axes[a].source_step
        elif region.count[a] > 1 and pool.axes[a].source_step != planes * p.plane_step:
            return False
        planes *= region.count[a]
    begin = region.corner - worker.source - p.across.low * size
    end = begin + (planes - 1) * p.plane_step + (p.down.cells - 1) * p.row_step
    end += (max(p.across.windows, pool.move.lanes) * p.stride + p.taps) * size
    return begin >= 0 and end <= pool.options.dense_bytes


cdef bint reduce_planes(
    Worker* worker, const Box* box, const Region* region, char* to, bint divides
) noexcept nogil:
    """Run the passes of the last two axes as one. Returns False if they are still to do."""
    cdef const Pool* pool = worker.pool
    cdef const Piece* down = &region.pieces[pool.ndim - 2]
    cdef const Piece* row = down + 1
    cdef ck_pooled_planes p
    if not (
        down.kind == row.kind == WINDOW
        and down.kernel == row.kernel
        and down.stride == row.stride
        and down.dilation == row.dilation == 1
        and row.outputs >= LEAST_PLANE_WINDOWS
        and pool.axes[pool.ndim - 1].cells * pool.move.size <= MOST_PLANE_ROW
    ):
        return False
    p.op, p.taps, p.stride = worker.op, row.kernel, row.stride
    p.down = ck_side(down.cells, down.outputs, down.low)
    p.across = ck_side(row.cells, row.outputs, row.low)
    p.to, p.spare = to, worker.buffers[2].values
    p.divisors = worker.divisors if divides else NULL
    if not pool.kernels.takes(&p):
        return False
    if divides:
        prepare_divisors(worker, pool.ndim - 2, box.start, box.count)
    p.planes, p.prefetch = region.cells // (down.cells * row.cells), pool.options.prefetch
    if not (pool.options.direct and find_planes(worker, region, &p)):
        if not pool.options.direct and pool.options.prefetch:
            return False  # separate passes fetch the next box to be staged
        stage_region(worker, region)
        p.source, p.prefetch = worker.buffers[0].values, False
        p.row_step = row.cells * pool.move.size
        p.plane_step = down.cells * p.row_step
    worker.met_nan = not pool.kernels.planes(&p)
    return not worker.met_nan


cdef inline ck_pass new_pass(const Worker* worker, Cells to) noexcept nogil:
    cdef ck_pass p
    p.op, p.lowest = worker.op, &worker.pool.lowest
    p.to, p.to_index = to.values, to.indices
    p.source_index = p.divisors = NULL
    p.counts = NULL
    p.ahead, p.ahead_step = to.values, 0
    return p


cdef void merge(
    const Worker* worker, const char* slots, Py_ssize_t count, Py_ssize_t cells, Cells to
) noexcept nogil:
    cdef ck_group group = ck_group(1, count, 0, 0)
    cdef ck_pass p = new_pass(worker, to)
    p.source, p.source_index = slots, slots + worker.pool.box_bytes
    p.rows = p.windows = p.dilation = 1
    p.row_step = p.origin = p.weight = 0
    p.cells, p.cell_step, p.inner, p.groups = count, 2 * worker.pool.box_bytes, cells, &group
    across(worker.pool, &p)


cdef Py_ssize_t region_bytes(const Pool* pool, const Region* region) noexcept nogil:
    """The bytes from a region's first cell to its last, or 0 if they are mostly not its own."""
    cdef Py_ssize_t cell = pool.axes[pool.ndim - 1].source_step, span = cell
    cdef int a
    for a in range(pool.ndim):
        span += (region.count[a] - 1) * pool.axes[a].source_step
    return span if 2 * span <= 3 * region.cells * cell else 0


cdef bint reduce_region(
    Worker* worker, const Box* box, const Region* region, Cells to, bint may_divide
) noexcept nogil:
    """Run every pass. Returns whether the last one also divided.

    Only the first pass reads the source. To keep memory busy during the others too, all of them
    prefetch, at one even pace, as many bytes again from behind the region. `reduce_planes` does
    its own prefetching.
    """
    cdef const Pool* pool = worker.pool
    cdef Py_ssize_t rows[MAX_AXES]
    cdef Py_ssize_t inner = 1, written = 0, span = 0, pace = 0
    cdef ck_pass p
    cdef int a, current = 0  # the buffer to read
    cdef int last = pool.ndim - 1  # the innermost axis that is still to do
    worker.no_nan = pool.options.screen
    if pool.outermost < last and not worker.met_nan:
        if pool.outermost == last - 1:
            if reduce_planes(worker, box, region, to.values, may_divide):
                return may_divide
        elif reduce_planes(worker, box, region, worker.buffers[1].values, False):
            inner, current, last = box.count[last] * box.count[last - 1], 1, last - 2
            worker.no_nan = worker.op == CK_MAX
    rows[0] = 1
    for a in range(1, pool.ndim):
        rows[a] = rows[a - 1] * region.count[a - 1]
    if pool.options.prefetch and last == pool.ndim - 1:
        for a in range(pool.ndim - 1, pool.outermost - 1, -1):
            inner *= box.count[a]
            written += rows[a] * inner * (pool.axes[a].kind != PLAIN)
        span = region_bytes(pool, region)
        pace = min(span * pool.move.lanes // written, <Py_ssize_t>LINE_BYTES)
        inner, written = 1, 0
    for a in range(last, pool.outermost - 1, -1):
        if pool.axes[a].kind != PLAIN:
            p = new_pass(worker, to if a == pool.outermost else worker.buffers[1 - current])
            p.rows, p.cells, p.windows, p.inner = rows[a], region.count[a], box.count[a], inner
            p.origin, p.weight = region.first[a], pool.axes[a].weight
            p.cell_step = inner * pool.move.size
            p.row_step = p.cells * p.cell_step
            p.source = worker.buffers[current].values
            if pace:
                p.ahead = region.corner + span + written * pace // pool.move.lanes
                p.ahead_step = pace
                written += p.rows * p.windows * inner
            if a == pool.outermost and may_divide and not is_narrow(pool, inner):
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
    cdef const PoolAxis* axis
    cdef Py_ssize_t taps
    cdef int a
    chunks.total = 1
    for a in range(pool.ndim):
        axis = &pool.axes[a]
        chunks.first_tap[a], chunks.count[a] = 0, 1
        if axis.chunk < axis.kernel:
            taps = useful_taps(axis, box.start[a], box.count[a], &chunks.first_tap[a])
            chunks.count[a] = ceil_div(taps, axis.chunk)
            chunks.total *= chunks.count[a]


cdef bint find_region(
    const Worker* worker, const Box* box, const Chunks* chunks, Py_ssize_t number, Region* region
) noexcept nogil:
    """Returns False if the chunk holds only padding."""
    cdef const PoolAxis* axis
    cdef Py_ssize_t tap
    cdef int a
    region.cells, region.corner = 1, worker.source + worker.pool.options.source_offset
    for a in range(worker.pool.ndim - 1, -1, -1):
        axis = &worker.pool.axes[a]
        tap = chunks.first_tap[a]
        if chunks.count[a] > 1:
            tap += number % chunks.count[a] * axis.chunk
            number //= chunks.count[a]
        region.first[a] = cut_piece(
            axis, box.start[a], box.count[a], tap, min(axis.chunk, axis.kernel - tap),
            &region.pieces[a],
        )
        region.count[a] = region.pieces[a].cells
        if region.count[a] <= 0:
            return False
        region.cells *= region.count[a]
        region.corner += region.first[a] * axis.source_step
    return True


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
        if interrupted():
            return False
        reduce_chunks(worker, box, chunks, begin, middle, slot(pool, slots, 0), deeper, False)
        reduce_chunks(worker, box, chunks, middle, end, slot(pool, slots, 1), deeper, False)
        merge(worker, slots, 2, box.cells, to)
    elif begin < end and find_region(worker, box, chunks, begin, &region):
        return reduce_region(worker, box, &region, to, may_divide)
    else:
        merge(worker, slots, 0, box.cells, to)
    return False


cdef bint reduce_box(Worker* worker, const Box* box, Cells to) noexcept nogil:
    cdef bint divides = worker.pool.options.divide_after
    cdef Chunks chunks
    find_chunks(worker.pool, box, &chunks)
    return reduce_chunks(worker, box, &chunks, 0, chunks.total, to, worker.levels, divides)


cdef void reduce_slice(Worker* worker, const Box* box, Py_ssize_t number, Cells to) noexcept nogil:
    cdef Py_ssize_t slices = worker.pool.options.slices
    cdef Chunks chunks
    find_chunks(worker.pool, box, &chunks)
    reduce_chunks(
        worker, box, &chunks, share_start(chunks.total, slices, number),
        share_start(chunks.total, slices, number + 1), to, worker.levels, False,
    )


cdef void find_winners(Worker* worker, const Box* box) noexcept nogil:
    reduce_box(worker, box, worker.result)
    worker.pool.kernels.widen(worker.wide_indices, worker.result.indices, box.cells, 0)
