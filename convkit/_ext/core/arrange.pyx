"""A threaded copy of a view into a contiguous array of an arithmetic type."""

cimport numpy as cnp

from convkit._ext.core.counting cimport ceil_div
from convkit._ext.core.runtime cimport movers, run_tasks, team_for
from convkit._ext.kernels.move cimport ck_movers
from convkit._ext.core.staging cimport MAX_AXES, Span, cell_code, load_box

cnp.import_array()

cdef enum:
    TASK_CELLS = 1 << 14

cdef struct ArrangeJob:
    const ck_movers* move
    const char* source
    char* target
    Span spans[MAX_AXES]
    Py_ssize_t length  # of a box, along the first axis
    int ndim, code


cdef void copy_box(void* context, Py_ssize_t task, char* _scratch) noexcept nogil:
    cdef ArrangeJob job = (<ArrangeJob*>context)[0]
    cdef Py_ssize_t first = task * job.length
    job.spans[0].count = min(job.length, job.spans[0].count - first)
    load_box(
        job.move, job.target + first * job.spans[0].scratch_step,
        job.source + first * job.spans[0].array_step, job.spans, job.ndim, job.code,
    )


def arrange(cnp.ndarray target not None, cnp.ndarray source not None, int requested):
    """Both are real, of one shape and not empty. `target` is adjacent along some axis."""
    cdef ArrangeJob job
    cdef Py_ssize_t cells = cnp.PyArray_SIZE(source)
    cdef int a
    job.move, job.code, job.ndim = movers(cell_code(target.dtype)), cell_code(source.dtype), 0
    job.source, job.target = cnp.PyArray_BYTES(source), cnp.PyArray_BYTES(target)
    job.spans[0] = Span(1, 0, 0)
    for a in range(source.ndim):
        if source.shape[a] > 1:
            job.spans[job.ndim] = Span(source.shape[a], source.strides[a], target.strides[a])
            job.ndim += 1
    job.length = ceil_div(TASK_CELLS, cells // job.spans[0].count)
    if job.move.size in (job.spans[0].array_step, job.spans[0].scratch_step):
        job.length = max(job.length, 2 * job.move.lanes)  # keep whole cache lines together
    run_tasks(
        copy_box, &job, ceil_div(job.spans[0].count, job.length), team_for(requested, 2.0 * cells),
        0,
    )
