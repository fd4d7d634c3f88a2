"""One pass of a pool: choose the kernel that reduces an axis, and arrange the cells for it."""

from libc.string cimport memcmp

from convkit._ext.core.counting cimport ceil_div
from convkit._ext.pool.axes cimport BINS, SPREAD, WINDOW, PoolAxis, cut_piece, list_groups
from convkit._ext.pool.worker cimport LEAST_BUFFER, MOST_SLIDE_PADDING, Cells
from convkit._ext.kernels.move cimport ck_block, ck_movers
from convkit._ext.kernels.pool cimport (
    CK_ARGMAX, CK_NORM, CK_QUICK_MAX, CK_SLIDE_SLACK, CK_SLIDE_TAPS, CK_SUM,
)
from convkit._ext.core.staging cimport Span, load_box, store_box

cdef enum:
    TURNED_ROWS = 32  # rows transposed at a time
    SEGMENT = 64      # about this many cells or outputs of a lone row count as one row
    LEAP_VECTORS = 4  # a window longer than this many vectors is better reduced along its length
    LONGEST_LEAP = 1 << 16  # cells; the kernel counts them in 32 bits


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


cdef enum:  # the kernels whose lanes are windows
    NO_WINDOWS, SLIDE, LEAP


cdef int window_kernel(const Pool* pool, const ck_pass* p, const Piece* piece) noexcept nogil:
    cdef int lanes = pool.move.lanes
    if not (
        piece.kind == WINDOW
        and p.inner == 1
        and p.cell_step == pool.move.size
        and p.source_index == NULL
        and p.op != CK_NORM
        and piece.kernel <= min(<Py_ssize_t>CK_SLIDE_TAPS, 2 * piece.cells + 1)
        and max(piece.low, overhang(piece)) <= MOST_SLIDE_PADDING
    ):
        return NO_WINDOWS
    if piece.stride <= 2 and (2 * piece.outputs >= lanes or is_tiled(p, piece)):
        return SLIDE
    if (
        piece.dilation == 1
        and piece.stride <= LONGEST_LEAP
        and piece.kernel <= LEAP_VECTORS * lanes
        and p.rows * piece.outputs >= lanes
    ):
        return LEAP
    return NO_WINDOWS


cdef bint stays_inside(
    const Pool* pool, const ck_pass* p, const Piece* piece, Py_ssize_t begin, Py_ssize_t end
) noexcept nogil:
    cdef Py_ssize_t size = pool.move.size
    return window_kernel(pool, p, piece) == NO_WINDOWS or (
        begin >= piece.low * size
        and end + (max(overhang(piece), 0) + CK_SLIDE_SLACK) * size <= pool.options.dense_bytes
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


cdef void across(const Pool* pool, const ck_pass* p) noexcept nogil:
    if p.op == CK_NORM:
        pool.norms.across(p, pool.options.p)
    else:
        pool.kernels.across(p)


cdef void across_rows(Worker* worker, const ck_pass* p) noexcept nogil:
    """For a short inner axis: transpose, so that vectors run along the rows."""
    cdef const ck_movers* move = worker.pool.move
    cdef int code = worker.pool.options.arithmetic
    cdef Py_ssize_t size = move.size, done = 0, rows, pitch, to
    cdef Cells before = worker.buffers[2], after = worker.buffers[3]
    cdef Span spans[3]
    cdef ck_pass turned = p[0]
    turned.source, turned.to, turned.to_index = before.values, after.values, after.indices
    turned.rows = 1
    while done < p.rows:
        rows = p.rows - done if p.rows - done < 2 * TURNED_ROWS else TURNED_ROWS
        pitch = rows * size
        turned.inner, turned.cell_step = p.inner * rows, p.inner * pitch
        spans[0] = Span(rows, p.row_step, size)
        spans[1] = Span(p.cells, p.cell_step, p.inner * pitch)
        spans[2] = Span(p.inner, size, pitch)
        load_box(move, before.values, p.source + done * p.row_step, spans, 3, code)
        if p.source_index != NULL:
            load_box(move, before.indices, p.source_index + done * p.row_step, spans, 3, code)
            turned.source_index = before.indices
        across(worker.pool, &turned)
        spans[0] = Span(rows, p.windows * p.inner * size, size)
        spans[1] = Span(p.windows * p.inner, size, pitch)
        to = done * spans[0].array_step
        store_box(move, p.to + to, after.values, spans, 2, code)
        if p.op == CK_ARGMAX:
            store_box(move, p.to_index + to, after.indices, spans, 2, code)
        done += rows


cdef inline bint repeats_one_cell(const Pool* pool, const ck_pass* p) noexcept nogil:
    """Whether each row becomes copies of a cell, as in the gradient of a global average."""
    return (
        p.op == CK_SUM
        and p.cells == p.inner == p.groups.taps == 1
        and p.groups.windows == p.windows >= pool.move.lanes
    )


cdef void repeat_cells(const ck_movers* move, const ck_pass* p) noexcept nogil:
    cdef ck_block row
    cdef Py_ssize_t r
    row.count[:] = [1, 1, p.windows]
    row.scratch_step[:] = [0, 0, move.size]
    for r in range(p.rows):
        move.fill(p.to + r * p.windows * move.size, p.source + r * p.row_step, &row)


cdef void run_groups(Worker* worker, int a, const Piece* piece, ck_pass p) noexcept nogil:
    cdef const Pool* pool = worker.pool
    if memcmp(piece, &worker.listed[a], sizeof(Piece)):
        worker.listed[a] = piece[0]
        list_groups(&pool.axes[a], piece, worker.groups[a])
    p.groups, p.dilation = worker.groups[a], min(piece.dilation, piece.cells)
    if repeats_one_cell(pool, &p):
        repeat_cells(pool.move, &p)
    elif has_runs(pool, &p, piece):
        pool.kernels.runs(&p)
    elif is_narrow(pool, p.inner) and p.rows > 2:
        across_rows(worker, &p)
    else:
        across(pool, &p)


cdef void run_segments(
    Worker* worker, int a, const PoolAxis* row, ck_pass p, Py_ssize_t start, Py_ssize_t length,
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
    cdef Py_ssize_t reach = (piece.kernel - 1) * piece.dilation
    cdef Py_ssize_t begin, end, length, cells, count, _r
    cdef PoolAxis row
    if piece.kind == BINS or p.op == CK_ARGMAX or max(piece.stride, reach) > SEGMENT:
        return False
    # Outputs `begin` to `end` meet no edge, and those of a segment read at most `cells`.
    if piece.kind == WINDOW:
        begin = ceil_div(piece.low, piece.stride)
        end = ceil_div(piece.cells + piece.low - reach, piece.stride)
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
    cdef const Pool* pool = worker.pool
    cdef ck_pass p = given[0]
    cdef int kernel = window_kernel(pool, given, piece)
    if worker.no_nan and a == pool.innermost:
        worker.no_nan = p.cell_step == p.inner * pool.move.size and not pool.kernels.has_nan(&p)
    if worker.no_nan:
        p.op = CK_QUICK_MAX
    if kernel != NO_WINDOWS:
        p.taps, p.stride, p.dilation, p.low = piece.kernel, piece.stride, piece.dilation, piece.low
        if is_tiled(&p, piece):
            p.cells += (p.rows - 1) * p.windows * p.stride
            p.windows *= p.rows
            p.rows = 1
        (pool.kernels.slide if kernel == SLIDE else pool.kernels.leap)(&p)
    elif (
        p.rows >= pool.move.lanes
        or not is_narrow(pool, p.inner)
        or not run_lone_rows(worker, a, piece, p)
    ):
        run_groups(worker, a, piece, p)
