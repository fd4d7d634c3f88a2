# A planned pool, and the scratch of one task that works on it.

from libc.stdint cimport int64_t

from convkit._ext.pool.axes cimport PLAIN, SPREAD, Axis, Piece
from convkit._ext.kernels.move cimport ck_movers
from convkit._ext.kernels.norm cimport ck_norms
from convkit._ext.kernels.pool cimport CK_NORM, CK_SLIDE_SLACK, ck_group, ck_poolers
from convkit._ext.core.staging cimport MAX_AXES

cdef enum:
    MOST_SLIDE_PADDING = 256  # cells; scratch has room for `slide` to read this far outside
    MARGIN = 8 * (MOST_SLIDE_PADDING + CK_SLIDE_SLACK)
    LEAST_BUFFER = 1 << 16    # bytes; enough to transpose the segments of a lone row

# The fields are described in `_backends/cpu/pool/plan.py`.
cdef struct Options:
    int op, arithmetic, source_code, target_code
    bint divide_before, divide_after, by_counts, always_scale, direct, screen, prefetch
    double p, cycles
    Py_ssize_t source_offset, target_offset, index_offset, dense_bytes, pair_step
    Py_ssize_t buffer_cells, levels, slices

cdef struct Pool:
    Options options
    const ck_movers* move
    const ck_poolers* kernels
    const ck_norms* norms
    int ndim
    int outermost, innermost  # of the axes that are not PLAIN
    Axis axes[MAX_AXES]
    int64_t lowest, divisor   # each holds a cell of the arithmetic type
    Py_ssize_t boxes
    Py_ssize_t buffer_bytes, box_bytes, scratch_bytes

# Outputs that are computed together.
cdef struct Box:
    Py_ssize_t start[MAX_AXES]
    Py_ssize_t count[MAX_AXES]
    Py_ssize_t cells

# Dense values, and their indices where the pool has any.
cdef struct Cells:
    char* values
    char* indices

# One task's scratch, and what its tables now hold.
cdef struct Worker:
    const Pool* pool
    const char* source
    int op
    bint no_nan  # in the cells of the current chunk that have been read
    Cells buffers[4]
    Cells result
    char* levels
    int64_t* wide_indices
    char* divisors
    int divisors_from
    ck_group* groups[MAX_AXES]
    Piece listed[MAX_AXES]
    double* counts[MAX_AXES]
    Py_ssize_t counted[MAX_AXES][2]


cdef inline Cells slot(const Pool* pool, char* slots, Py_ssize_t number) noexcept nogil:
    """One of a row of partial results, each with its values and then its indices."""
    slots += 2 * number * pool.box_bytes
    return Cells(slots, slots + pool.box_bytes)


cdef inline char* take(size_t* cursor, Py_ssize_t size) noexcept nogil:
    cdef size_t block = cursor[0]
    cursor[0] += (size + 63) & ~63
    return <char*>block


cdef inline Cells take_cells(size_t* cursor, Py_ssize_t size) noexcept nogil:
    cdef char* values = take(cursor, size)
    return Cells(values, take(cursor, size))


cdef inline size_t lay_out(Worker* worker, const Pool* pool, size_t cursor) noexcept nogil:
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


cdef inline void start_worker(
    Worker* worker, const Pool* pool, const char* source, char* scratch
) noexcept nogil:
    """`source` is the array's first cell, and `scratch` holds `pool.scratch_bytes`."""
    cdef int a
    worker.pool, worker.source, worker.divisors_from = pool, source, -1
    worker.op = CK_NORM if pool.options.always_scale else pool.options.op
    for a in range(pool.ndim):
        worker.listed[a].outputs = 0
        worker.counted[a][0] = worker.counted[a][1] = 0
    lay_out(worker, pool, <size_t>scratch)
