"""A threaded copy of a view into a contiguous array of an arithmetic type."""

cimport numpy as cnp

from convkit._ext.core.runtime cimport movers, run_tasks, team_size
from convkit._ext.kernels.move cimport ck_movers
from convkit._ext.core.staging cimport MAX_AXES, Span, cell_code, load_box
from convkit._ext.conv.layout cimport pieces

cnp.import_array()

cdef enum:
    TASK_CELLS = 1 << 14

cdef struct Job:
    const ck_movers* move
    const char* source
    char* target
    Span spans[MAX_AXES]
    Py_ssize_t block  # of the first axis
    int ndim, code


cdef void copy_block(void* context, Py_ssize_t task, char* _scratch) noexcept nogil:
    cdef Job job = (<Job*>context)[0]
    cdef Py_ssize_t first = task * job.block
    job.spans[0].count = min(job.block, job.spans[0].count - first)
    load_box(
        job.move, job.target + first * job.spans[0].scratch_step,
        job.source + first * job.spans[0].array_step, job.spans, job.ndim, job.code,
    )


def arrange(cnp.ndarray target not None, cnp.ndarray source not None, int requested):
    """Both are real, of one shape and not empty. `target` is adjacent along some axis."""
    cdef Job job
    cdef Py_ssize_t cells = cnp.PyArray_SIZE(source)
    cdef int a, failed
    job.move, job.code, job.ndim = movers(cell_code(target.dtype)), cell_code(source.dtype), 0
    job.source, job.target = cnp.PyArray_BYTES(source), cnp.PyArray_BYTES(target)
    job.spans[0] = Span(1, 0, 0)
    for a in range(source.ndim):
        if source.shape[a] > 1:
            job.spans[job.ndim] = Span(source.shape[a], source.strides[a], target.strides[a])
            job.ndim += 1
    job.block = pieces(TASK_CELLS, cells // job.spans[0].count)
    if job.move.size in (job.spans[0].array_step, job.spans[0].scratch_step):
        job.block = max(job.block, 2 * job.move.lanes)  # keep whole cache lines together
    with nogil:
        failed = run_tasks(
            copy_block, &job, pieces(job.spans[0].count, job.block),
            team_size(requested, 2.0 * cells), 0,
        )
    if failed:
        raise MemoryError("convkit could not allocate scratch for copying weights.")
