"""col2im of dense planes, in which each cell collects its taps and is written once. With weights,
it is a depthwise transposed convolution.

A task owns some rows of the result. A cell's taps are added in the order of the columns, so every
thread count gives the same bits. The caller guarantees C-contiguous arrays of the planned shapes
and type, which do not overlap.
"""

cimport numpy as cnp

from convkit._ext.core.counting cimport share_start
from convkit._ext.core.runtime cimport (
    Team, interrupted, overlap_kernels, run_tasks, task_count, team_for,
)
from convkit._ext.kernels.overlap cimport ck_collection, ck_landing, ck_overlap

cnp.import_array()

cdef enum:
    ROWS_AT_A_TIME = 4096  # between looks for Ctrl-C; the planner bounds the work of a row

cdef struct CollectJob:
    const ck_collection* planes
    const ck_overlap* kernels
    const char* cols
    char* out
    Py_ssize_t cols_bytes, rows, tasks


cdef void run_task(void* data, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef const CollectJob* job = <const CollectJob*>data
    cdef Py_ssize_t first = share_start(job.rows, job.tasks, task)
    cdef Py_ssize_t stop = share_start(job.rows, job.tasks, task + 1)
    while first < stop and not interrupted():
        job.kernels.collect(
            job.planes, job.out, job.cols, job.cols_bytes, first, min(first + ROWS_AT_A_TIME, stop)
        )
        first += ROWS_AT_A_TIME


cdef class CollectPlan:
    """The arguments are the fields of `ck_collection`, in kernels/overlap.h."""

    cdef ck_collection planes
    cdef cnp.ndarray landings, masks
    cdef int type
    cdef double cycles

    def __init__(
        self, cnp.ndarray landings not None, cnp.ndarray masks not None, *, int type, width, stride,
        odd_first, plane_step, down_step, tap_steps, before, after, ahead, w_down, double cycles,
    ):
        cdef ck_collection* c = &self.planes
        self.landings, self.masks, self.type, self.cycles = landings, masks, type, cycles
        c.landings, c.height = <const ck_landing*>cnp.PyArray_DATA(landings), len(landings)
        c.masks, c.taps = cnp.PyArray_BYTES(masks), len(masks)
        c.mask_step = cnp.PyArray_NBYTES(masks) // c.taps
        c.width, c.stride, c.odd_first = width, stride, odd_first
        c.plane_step, c.down_step = plane_step, down_step
        c.tap_steps[0], c.tap_steps[1] = tap_steps
        c.before, c.after, c.ahead, c.w_down = before, after, ahead, w_down

    def run(
        self, cnp.ndarray cols not None, cnp.ndarray out not None, int threads,
        cnp.ndarray w=None, cnp.ndarray bias=None,
    ):
        """w is (groups, 1, taps), with adjacent taps."""
        cdef ck_collection planes = self.planes
        if w is not None:
            planes.w, planes.groups, planes.w_group = cnp.PyArray_BYTES(w), len(w), w.strides[0]
        if bias is not None:
            planes.bias = cnp.PyArray_BYTES(bias)
        cdef Team team = team_for(threads, self.cycles)
        cdef Py_ssize_t rows = cnp.PyArray_SIZE(out) // self.planes.width
        cdef CollectJob job = CollectJob(
            &planes, overlap_kernels(self.type), cnp.PyArray_BYTES(cols),
            cnp.PyArray_BYTES(out), cnp.PyArray_NBYTES(cols), rows, task_count(team, rows),
        )
        run_tasks(run_task, &job, job.tasks, team, 0)
