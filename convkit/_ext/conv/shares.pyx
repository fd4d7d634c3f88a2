"""The last step of a weight gradient that was summed in shares: add them up, and finish.

A task owns a run of the result, and adds the shares in their order.
"""

cimport numpy as cnp

from convkit._ext.core.counting cimport ceil_div
from convkit._ext.core.finish cimport Finish, finish_box
from convkit._ext.core.runtime cimport products, run_tasks, team_for, tuning
from convkit._ext.core.staging cimport Span

cnp.import_array()

cdef enum:
    RUN_BYTES = 8192  # of sums: whole vectors, which stay in the first cache

cdef struct SharesJob:
    const char* parts
    char* result
    Py_ssize_t shares, cells, part_size, result_size
    Finish finish


cdef void add_run(void* context, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef const SharesJob* job = <SharesJob*>context
    cdef Py_ssize_t run = RUN_BYTES // job.part_size, first = task * run
    cdef Span span = Span(min(run, job.cells - first), job.result_size, job.part_size)
    products(job.finish.type).add_runs(
        scratch, job.parts + first * job.part_size, job.cells * job.part_size, job.shares,
        span.count,
    )
    finish_box(&job.finish, job.result + first * job.result_size, scratch, &span, 1)


def add_shares(
    cnp.ndarray parts not None, cnp.ndarray result not None, Finish finish, int requested
):
    """`parts` is (shares, *result.shape), of the arithmetic type. Both are C-contiguous."""
    cdef SharesJob job
    job.parts, job.part_size = cnp.PyArray_BYTES(parts), cnp.PyArray_ITEMSIZE(parts)
    job.result, job.result_size = cnp.PyArray_BYTES(result), cnp.PyArray_ITEMSIZE(result)
    job.shares, job.cells, job.finish = len(parts), cnp.PyArray_SIZE(result), finish
    cdef Py_ssize_t share_bytes = job.cells * job.part_size
    cdef double cycles = job.shares * share_bytes / tuning().bytes_per_cycle
    run_tasks(
        add_run, &job, ceil_div(share_bytes, RUN_BYTES), team_for(requested, cycles), RUN_BYTES
    )
