"""Threaded copies between a view and a contiguous array of an arithmetic type."""

cimport numpy as cnp
from libc.stdlib cimport labs

from convkit._ext.core.counting cimport ceil_div
from convkit._ext.core.runtime cimport movers, run_tasks, team_for
from convkit._ext.core.scratch cimport LINE_BYTES
from convkit._ext.kernels.move cimport ck_movers
from convkit._ext.core.staging cimport MAX_AXES, Span, cell_code, load_box, store_box

cnp.import_array()

cdef enum:
    TASK_CELLS = 1 << 14

cdef struct ArrangeJob:
    const ck_movers* move
    char* array
    char* numbers  # in the place of scratch
    Span spans[MAX_AXES]
    Py_ssize_t length  # of a box, along the first axis
    int ndim, code
    bint stores


cdef void copy_box(void* context, Py_ssize_t task, char* _scratch) noexcept nogil:
    cdef ArrangeJob job = (<ArrangeJob*>context)[0]
    cdef Py_ssize_t first = task * job.length
    job.spans[0].count = min(job.length, job.spans[0].count - first)
    job.array += first * job.spans[0].array_step
    job.numbers += first * job.spans[0].scratch_step
    if job.stores:
        store_box(job.move, job.array, job.numbers, job.spans, job.ndim, job.code)
    else:
        load_box(job.move, job.numbers, job.array, job.spans, job.ndim, job.code)


cdef inline Py_ssize_t nearest(const Span* span) noexcept nogil:
    """The shorter of an axis's steps. All that pass a few cache lines are as good."""
    return min(labs(span.array_step), labs(span.scratch_step), 2 * LINE_BYTES)


cdef copy(cnp.ndarray numbers, cnp.ndarray array, bint stores, int requested):
    cdef ArrangeJob job
    cdef Py_ssize_t cells = cnp.PyArray_SIZE(array)
    cdef int a, cut = 0
    job.move, job.code, job.ndim = movers(cell_code(numbers.dtype)), cell_code(array.dtype), 0
    job.array, job.numbers = cnp.PyArray_BYTES(array), cnp.PyArray_BYTES(numbers)
    job.spans[0], job.stores = Span(1, 0, 0), stores
    for a in range(array.ndim):
        if array.shape[a] > 1:
            job.spans[job.ndim] = Span(array.shape[a], array.strides[a], numbers.strides[a])
            job.ndim += 1
    # Boxes cut the axis that is the least dense in both arrays, so that they share few lines.
    for a in range(1, job.ndim):
        if nearest(&job.spans[a]) > nearest(&job.spans[cut]):
            cut = a
    for a in range(cut, 0, -1):
        job.spans[a - 1], job.spans[a] = job.spans[a], job.spans[a - 1]
    job.length = max(
        ceil_div(TASK_CELLS, cells // job.spans[0].count),
        ceil_div(2 * LINE_BYTES, max(nearest(&job.spans[0]), job.move.size)),
    )
    run_tasks(
        copy_box, &job, ceil_div(job.spans[0].count, job.length), team_for(requested, 2.0 * cells),
        0,
    )


def arrange(cnp.ndarray target not None, cnp.ndarray source not None, int requested):
    """Both are real, of one shape and not empty. `target` is adjacent along some axis."""
    copy(target, source, False, requested)


def deposit(cnp.ndarray target not None, cnp.ndarray source not None, int requested):
    """The reverse of `arrange`: `source` is the arithmetic one, and is rounded as sums are."""
    copy(source, target, True, requested)
