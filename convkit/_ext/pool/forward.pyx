"""Separable pooling: every pool, and the gradient of the average.

The outputs are cut into boxes, which `boxes` reduces and this module shares among threads and
stores. Each box has one writer. With too few boxes, tasks take slices of a box's chunks of taps,
and a second round merges those. Boxes, chunks and slices do not depend on the number of threads,
so neither do the bits.
"""

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from convkit._ext.core.boxes cimport Box, count_boxes, cut_axis, find_box
from convkit._ext.core.counting cimport share_start
from convkit._ext.core.finish cimport can_sum_in_place, finish_box
from convkit._ext.core.runtime cimport (
    Team, interrupted, movers, norms, poolers, run_tasks, task_count, team_for,
)
from convkit._ext.core.scratch cimport whole_lines
from convkit._ext.core.staging cimport MAX_AXES, Span, store_box
from convkit._ext.kernels.pool cimport CK_ARGMAX, CK_NORM, CK_SUM
from convkit._ext.kernels.types cimport CK_I64
from convkit._ext.pool.axes cimport PLAIN
from convkit._ext.pool.boxes cimport divide_box, merge, reduce_box, reduce_slice
from convkit._ext.pool.worker cimport (
    LEAST_BUFFER, Cells, PoolOptions, Worker, lay_out, slot, start_worker,
)

cnp.import_array()

cdef extern from "<fenv.h>" nogil:
    int FE_OVERFLOW
    int fetestexcept(int flags)
    int feclearexcept(int flags)

cdef struct PoolJob:
    const Pool* pool
    const char* source
    char* target
    char* indices   # int64, laid out as a dense target is
    char* partials  # a slot for each slice of each box
    Py_ssize_t tasks
    bint overflowed


cdef inline bint take_overflow() noexcept nogil:
    """Whether any of this thread's arithmetic has overflowed since it last asked."""
    if not fetestexcept(FE_OVERFLOW):
        return False
    feclearexcept(FE_OVERFLOW)
    return True


cdef void store_indices(const PoolJob* job, Worker* worker, const Box* box) noexcept nogil:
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


cdef void write_box(const PoolJob* job, Worker* worker, Py_ssize_t number) noexcept nogil:
    cdef const Pool* pool = job.pool
    cdef const PoolOptions* options = &pool.options
    cdef Box box
    cdef Span spans[MAX_AXES]
    cdef Py_ssize_t step = pool.move.size
    cdef char* corner = job.target + options.target_offset
    cdef bint divided = False
    cdef Cells to = worker.result
    cdef int a
    find_box(pool.cuts, pool.ndim, number, &box)
    for a in range(pool.ndim - 1, -1, -1):
        spans[a] = Span(box.count[a], pool.axes[a].target_step, step)
        corner += box.start[a] * spans[a].array_step
        step *= box.count[a]
    if can_sum_in_place(&options.finish, spans, pool.ndim):
        to.values = corner

    if job.partials == NULL:
        divided = reduce_box(worker, &box, to)
    else:
        merge(
            worker, slot(pool, job.partials, number * options.slices).values, options.slices,
            box.cells, to,
        )
    if options.divide_after and not divided:
        divide_box(worker, to.values, box.start, box.count, box.cells)
    if options.p and worker.op == CK_SUM and not pool.norms.root(to.values, box.cells, options.p):
        worker.op = CK_NORM
        reduce_box(worker, &box, to)
        worker.op = CK_SUM

    if options.reverse:
        pool.kernels.reverse(to.values, box.cells)
    finish_box(&options.finish, corner, to.values, spans, pool.ndim)
    if options.op == CK_ARGMAX:
        store_indices(job, worker, &box)


cdef void box_task(void* given, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef PoolJob* job = <PoolJob*>given
    cdef Py_ssize_t boxes = job.pool.boxes, number
    cdef Worker worker
    take_overflow()
    start_worker(&worker, job.pool, job.source, scratch)
    for number in range(
        share_start(boxes, job.tasks, task), share_start(boxes, job.tasks, task + 1)
    ):
        if interrupted():
            return
        write_box(job, &worker, number)
    if take_overflow():
        job.overflowed = True


cdef void slice_task(void* given, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef PoolJob* job = <PoolJob*>given
    cdef const Pool* pool = job.pool
    cdef Py_ssize_t slices = pool.options.slices
    cdef Worker worker
    cdef Box box
    take_overflow()
    start_worker(&worker, pool, job.source, scratch)
    find_box(pool.cuts, pool.ndim, task // slices, &box)
    reduce_slice(&worker, &box, task % slices, slot(pool, job.partials, task))
    if take_overflow():
        job.overflowed = True


cdef class PoolPlan:
    """A pool of arrays with fixed shapes, strides and types. Nothing is checked when it runs."""

    def __init__(self, PoolOptions options, list axes, bytes lowest, bytes divisor):
        cdef Pool* pool = &self.pool
        cdef Worker worker
        cdef Py_ssize_t box_cells = 1
        cdef int a
        if len(axes) + (options.pair_step > 0) > MAX_AXES:
            raise ValueError(f"A pool has at most {MAX_AXES} axes.")
        pool.options, pool.ndim, pool.outermost = options, len(axes), -1
        pool.move = movers(options.arithmetic)
        pool.kernels, pool.norms = poolers(options.arithmetic), norms(options.arithmetic)
        memcpy(&pool.lowest, <char*>lowest, min(len(lowest), 8))
        memcpy(&pool.divisor, <char*>divisor, min(len(divisor), 8))
        for a in range(pool.ndim):
            pool.axes[a] = axes[a]
            pool.cuts[a] = cut_axis(pool.axes[a].outputs, pool.axes[a].box, 1)
            box_cells *= pool.axes[a].box
            if pool.axes[a].kind != PLAIN:
                pool.innermost = a
                if pool.outermost < 0:
                    pool.outermost = a
        pool.boxes = count_boxes(pool.cuts, pool.ndim)
        pool.box_bytes = whole_lines(box_cells * pool.move.size)
        # The odd size keeps the buffers from sharing cache sets.
        pool.buffer_bytes = max(options.buffer_cells * pool.move.size, <Py_ssize_t>LEAST_BUFFER)
        pool.buffer_bytes = whole_lines(pool.buffer_bytes) | 0x540
        pool.scratch_bytes = lay_out(&worker, pool, 0)

    @property
    def scratch_bytes(self):
        return self.pool.scratch_bytes

    def run(self, cnp.ndarray source, cnp.ndarray target, cnp.ndarray indices, int threads):
        """Returns whether a sum may have overflowed."""
        cdef const Pool* pool = &self.pool
        cdef Py_ssize_t slots = pool.boxes * pool.options.slices
        cdef Team team = team_for(threads, pool.options.cycles)
        cdef PoolJob job = PoolJob(
            pool, cnp.PyArray_BYTES(source), cnp.PyArray_BYTES(target), NULL, NULL, 0, False
        )
        if indices is not None:
            job.indices = cnp.PyArray_BYTES(indices)
        try:
            if pool.options.slices > 1:
                job.partials = <char*>malloc(2 * slots * pool.box_bytes)
                if job.partials == NULL:
                    raise MemoryError("convkit could not allocate a pool's partial results.")
                run_tasks(slice_task, &job, slots, team, pool.scratch_bytes)
                team.threads = 1
            job.tasks = task_count(team, pool.boxes)
            run_tasks(box_task, &job, job.tasks, team, pool.scratch_bytes)
        finally:
            free(job.partials)
        return job.overflowed
