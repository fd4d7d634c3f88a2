"""Separable pooling: every pool, and the gradient of the average.

The outputs are cut into boxes, which `pool_box` reduces and this module shares among threads and
stores. Each box has one writer. With too few boxes, tasks take slices of a box's chunks of taps,
and a second round merges those. Boxes, chunks and slices do not depend on the number of threads,
so neither do the bits.
"""

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from convkit._ext.core.nests cimport share_start
from convkit._ext.pool.axes cimport PLAIN, Axis
from convkit._ext.pool.boxes cimport divide_box, merge, reduce_box, reduce_slice
from convkit._ext.pool.worker cimport (
    LEAST_BUFFER, Box, Cells, Options, Worker, lay_out, slot, start_worker,
)
from convkit._ext.core.runtime cimport movers, norms, poolers, run_tasks, team_size
from convkit._ext.kernels.pool cimport CK_ARGMAX, CK_NORM, CK_SUM
from convkit._ext.kernels.types cimport CK_I64
from convkit._ext.core.staging cimport MAX_AXES, Span, store_box

cnp.import_array()

cdef enum:
    TASKS_A_THREAD = 8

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
        divide_box(worker, to.values, box.start, box.count, box.cells)
    if options.p and worker.op == CK_SUM and not pool.norms.root(to.values, box.cells, options.p):
        worker.op = CK_NORM
        reduce_box(worker, &box, to)
        worker.op = CK_SUM

    if not in_place:
        store_box(pool.move, corner, to.values, spans, pool.ndim, options.target_code)
    if options.op == CK_ARGMAX:
        store_indices(job, worker, &box)


cdef void box_task(void* given, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef const Job* job = <Job*>given
    cdef Py_ssize_t boxes = job.pool.boxes, number
    cdef Worker worker
    start_worker(&worker, job.pool, job.source, scratch)
    for number in range(
        share_start(boxes, job.tasks, task), share_start(boxes, job.tasks, task + 1)
    ):
        write_box(job, &worker, number)


cdef void slice_task(void* given, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef const Job* job = <Job*>given
    cdef const Pool* pool = job.pool
    cdef Py_ssize_t slices = pool.options.slices
    cdef Worker worker
    cdef Box box
    start_worker(&worker, pool, job.source, scratch)
    find_box(pool, task // slices, &box)
    reduce_slice(&worker, &box, task % slices, slot(pool, job.partials, task))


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
