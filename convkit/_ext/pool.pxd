# The pooling engine, for drivers that build on it. See pool.pyx.

from libc.stdint cimport int64_t

from convkit._ext.pool_axis cimport Axis, Piece
from convkit._ext.simd.move cimport ck_movers
from convkit._ext.simd.norm cimport ck_norms
from convkit._ext.simd.pool cimport ck_group, ck_poolers
from convkit._ext.staging cimport MAX_AXES


# The fields are described in `_backends/cpu/pool_plan.py`.
cdef struct Options:
    int op, arithmetic, source_code, target_code
    bint divide_before, divide_after, by_counts, always_scale, direct, screen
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


cdef class PoolPlan:
    cdef Pool pool


# `source` is the array's first cell, and `scratch` holds `pool.scratch_bytes`.
cdef void start_worker(
    Worker* worker, const Pool* pool, const char* source, char* scratch
) noexcept nogil

# Leaves the int64 indices of a CK_ARGMAX box in `worker.wide_indices`.
cdef void find_winners(Worker* worker, const Box* box) noexcept nogil
