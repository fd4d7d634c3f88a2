# A planned pool, and the scratch of one task that works on it.

from libc.stdint cimport int64_t

from convkit._ext.core.boxes cimport Cut
from convkit._ext.core.finish cimport Finish
from convkit._ext.core.scratch cimport claim
from convkit._ext.core.staging cimport MAX_AXES
from convkit._ext.kernels.move cimport ck_movers
from convkit._ext.kernels.norm cimport ck_norms
from convkit._ext.kernels.pool cimport CK_NORM, CK_SLIDE_SLACK, ck_group, ck_poolers
from convkit._ext.pool.axes cimport PLAIN, SPREAD, Piece, PoolAxis

cdef enum:
    MOST_SLIDE_PADDING = 256  # cells; scratch has room for `slide` to read this far outside
    MARGIN = 8 * (MOST_SLIDE_PADDING + CK_SLIDE_SLACK)
    LEAST_BUFFER = 1 << 16    # bytes; enough to transpose the segments of a lone row

# The fields are described in `_backends/cpu/pool/plan.py`.
cdef struct PoolOptions:
    int op, arithmetic, source_code
    Finish finish
    bint divide_before, divide_after, by_counts, always_scale, direct, screen, prefetch, reverse
    double p, cycles
    Py_ssize_t source_offset, target_offset, index_offset, dense_bytes, pair_step
    Py_ssize_t buffer_cells, levels, slices

cdef struct Pool:
    PoolOptions options
    const ck_movers* move
    const ck_poolers* kernels
    const ck_norms* norms
    int ndim
    int outermost, innermost  # of the axes that are not PLAIN
    PoolAxis axes[MAX_AXES]
    Cut cuts[MAX_AXES]
    int64_t lowest, divisor   # each holds a cell of the arithmetic type
    Py_ssize_t boxes
    Py_ssize_t buffer_bytes, box_bytes, scratch_bytes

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
    bint met_nan  # so this task no longer tries the kernel that gives up at one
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


cdef inline char* claim_at(size_t scratch, Py_ssize_t* used, Py_ssize_t size) noexcept nogil:
    return <char*>(scratch + claim(used, size))


cdef inline Cells claim_cells(size_t scratch, Py_ssize_t* used, Py_ssize_t size) noexcept nogil:
    cdef char* values = claim_at(scratch, used, 2 * size)
    return Cells(values, values + size)


cdef inline Py_ssize_t lay_out(Worker* worker, const Pool* pool, size_t scratch) noexcept nogil:
    """Share out the scratch at this address, and return its bytes."""
    cdef const PoolAxis* axis
    cdef Py_ssize_t used = 0
    cdef int a
    claim(&used, MARGIN)
    for a in range(4):
        worker.buffers[a] = claim_cells(scratch, &used, pool.buffer_bytes)
    claim(&used, MARGIN)
    worker.result = claim_cells(scratch, &used, pool.box_bytes)
    worker.levels = claim_at(scratch, &used, 4 * pool.box_bytes * pool.options.levels)
    worker.wide_indices = <int64_t*>claim_at(scratch, &used, 2 * pool.box_bytes)
    worker.divisors = claim_at(scratch, &used, pool.buffer_bytes)
    for a in range(pool.ndim):
        axis = &pool.axes[a]
        worker.counts[a] = NULL
        if axis.kind != PLAIN:
            worker.groups[a] = <ck_group*>claim_at(scratch, &used, axis.box * sizeof(ck_group))
            if pool.options.by_counts:
                worker.counts[a] = <double*>claim_at(scratch, &used, 8 * most_windows(axis))
    return used


cdef inline Py_ssize_t most_windows(const PoolAxis* axis) noexcept nogil:
    """The forward windows that one chunk can touch."""
    if axis.kind != SPREAD:
        return axis.box
    return min(axis.cells, (axis.box - 1 + (axis.chunk - 1) * axis.dilation) // axis.stride + 1)


cdef inline void start_worker(
    Worker* worker, const Pool* pool, const char* source, char* scratch
) noexcept nogil:
    """`source` is the array's first cell, and `scratch` holds `pool.scratch_bytes`."""
    cdef int a
    worker.pool, worker.source, worker.divisors_from = pool, source, -1
    worker.met_nan = False
    worker.op = CK_NORM if pool.options.always_scale else pool.options.op
    for a in range(pool.ndim):
        worker.listed[a].outputs = 0
        worker.counted[a][0] = worker.counted[a][1] = 0
    lay_out(worker, pool, <size_t>scratch)
