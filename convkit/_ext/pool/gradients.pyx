"""The gradient of a max pool.

The image is cut into boxes, each one range of flat positions in a few planes. A task owns its
boxes: it finds the winners of every window that touches one, and adds dy to those that lie inside.
The order of those additions follows the plan alone, so every thread count gives the same bits.
"""

cimport numpy as cnp
from libc.math cimport isfinite
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from convkit._ext.core.boxes cimport Box, Cut, count_boxes, cut_axis, find_box
from convkit._ext.core.counting cimport ceil_div, share_start
from convkit._ext.core.finish cimport Finish, can_sum_in_place, finish_box
from convkit._ext.core.runtime cimport Team, interrupted, movers, run_tasks, task_count, team_for
from convkit._ext.core.scratch cimport whole_lines
from convkit._ext.core.staging cimport MAX_AXES, Span, load_box
from convkit._ext.kernels.move cimport ck_movers
from convkit._ext.kernels.types cimport CK_F32, CK_F64, CK_I64
from convkit._ext.pool.axes cimport PoolAxis
from convkit._ext.pool.boxes cimport find_winners
from convkit._ext.pool.forward cimport PoolPlan
from convkit._ext.pool.worker cimport Pool, Worker, start_worker

cnp.import_array()

ctypedef fused number:
    float
    double
    uint64_t

# The fields are described in `_backends/cpu/pool/gradients.py`.
cdef struct GradientOptions:
    int arithmetic, dy_code
    Finish finish
    bint compensate
    Py_ssize_t parts, dy_part_step, dx_part_step, dx_offset

cdef struct Steps:
    Py_ssize_t dy, dx, length  # bytes, bytes, and the cells of a box of the image

cdef struct Gradient:
    GradientOptions options
    const Pool* pool  # its indices count the cells of its own axes
    const ck_movers* move
    Steps steps[MAX_AXES]
    Cut cuts[MAX_AXES]
    Py_ssize_t count, sums_bytes, dy_bytes

cdef struct ScatterJob:
    const Gradient* gradient
    const char* x
    const char* dy
    const char* winners  # those of all windows, if they are known already
    char* dx
    Py_ssize_t tasks

# A box of dy is (outer, windows, inner, parts), and its sums are (outer, length, inner, parts).
cdef struct Scatter:
    const int64_t* winners
    Py_ssize_t outer, windows, inner, parts, first, length


cdef void scatter(number* sums, const number* dy, Scatter s) noexcept nogil:
    cdef Py_ssize_t _o, j, i, part, cell
    for _o in range(s.outer):
        if s.inner == 1 and s.parts == 1:
            for j in range(s.windows):
                cell = s.winners[j] - s.first
                if <size_t>cell < <size_t>s.length:
                    sums[cell] += dy[j]
        else:
            for j in range(0, s.windows):
                for i in range(j * s.inner, (j + 1) * s.inner):
                    cell = s.winners[i] - s.first
                    if <size_t>cell >= <size_t>s.length:
                        continue
                    cell = (cell - j) * s.inner + i
                    if s.parts == 1:
                        sums[cell] += dy[i]
                    else:
                        for part in range(2):
                            sums[2 * cell + part] += dy[2 * i + part]
        s.winners += s.windows * s.inner
        dy += s.windows * s.inner * s.parts
        sums += s.length * s.inner * s.parts


cdef void scatter_compensated(
    double* sums, double* errors, const double* dy, Scatter s
) noexcept nogil:
    """`scatter`, for cells that win so many windows that rounding would add up."""
    cdef Py_ssize_t i, cell, at, pixel = s.inner * s.parts
    cdef double total, added
    for i in range(s.outer * s.windows * pixel):
        cell = s.winners[i // s.parts] - s.first
        if <size_t>cell < <size_t>s.length:
            at = (i // (s.windows * pixel) * s.length + cell) * pixel + i % pixel
            total = sums[at] + dy[i]
            added = total - sums[at]
            errors[at] += (sums[at] - (total - added)) + (dy[i] - added)
            sums[at] = total


cdef void add_box(
    const ScatterJob* job, Worker* worker, const Box* box, Scatter s, char* sums, char* scratch
) noexcept nogil:
    """Add one box of dy to the sums of a box of the image."""
    cdef const Gradient* g = job.gradient
    cdef const Pool* pool = g.pool
    cdef Span spans[MAX_AXES]
    cdef Span known[MAX_AXES]
    cdef const char* dy = job.dy
    cdef Py_ssize_t cells = 1, windows = 1, first_winner = 0
    cdef int a
    spans[pool.ndim] = Span(s.parts, g.options.dy_part_step, g.move.size)
    for a in range(pool.ndim - 1, -1, -1):
        spans[a] = Span(box.count[a], g.steps[a].dy, cells * s.parts * g.move.size)
        known[a] = Span(box.count[a], 8 * windows, 8 * cells)
        dy += box.start[a] * g.steps[a].dy
        first_winner += box.start[a] * windows
        cells *= box.count[a]
        windows *= pool.axes[a].outputs
    if job.winners == NULL:
        find_winners(worker, box)
    else:
        load_box(
            movers(CK_I64), <char*>worker.wide_indices, job.winners + 8 * first_winner, known,
            pool.ndim, CK_I64,
        )
    load_box(g.move, scratch, dy, spans, pool.ndim + 1, g.options.dy_code)
    s.winners, s.windows = worker.wide_indices, cells // (s.outer * s.inner)
    if g.options.compensate:
        scatter_compensated(<double*>sums, <double*>(sums + g.sums_bytes), <double*>scratch, s)
    elif g.options.arithmetic == CK_F32:
        scatter(<float*>sums, <float*>scratch, s)
    elif g.options.arithmetic == CK_F64:
        scatter(<double*>sums, <double*>scratch, s)
    else:
        scatter(<uint64_t*>sums, <uint64_t*>scratch, s)


cdef void add_windows(
    const ScatterJob* job, Worker* worker, const Box* image, Scatter s, char* sums, char* scratch
) noexcept nogil:
    """Go through the windows that touch a box of the image, a box of them at a time."""
    cdef const Pool* pool = job.gradient.pool
    cdef const PoolAxis* axis
    cdef Py_ssize_t first[MAX_AXES]
    cdef Py_ssize_t stop[MAX_AXES]
    cdef Py_ssize_t position
    cdef Box box
    cdef int a
    for a in range(pool.ndim):
        axis = &pool.axes[a]
        position = image.start[a] + axis.low
        first[a] = ceil_div(position - (axis.kernel - 1) * axis.dilation, axis.stride)
        box.start[a] = first[a]
        stop[a] = min(ceil_div(position + image.count[a], axis.stride), axis.outputs)
        if first[a] >= stop[a]:
            return
    while not interrupted():
        box.cells = 1
        for a in range(pool.ndim):
            box.count[a] = min(pool.axes[a].box, stop[a] - box.start[a])
            box.cells *= box.count[a]
        add_box(job, worker, &box, s, sums, scratch)
        a = pool.ndim - 1
        while a >= 0 and box.start[a] + box.count[a] == stop[a]:
            box.start[a] = first[a]
            a -= 1
        if a < 0:
            return
        box.start[a] += box.count[a]


cdef void write_box(
    const ScatterJob* job, Worker* worker, Py_ssize_t number, char* scratch
) noexcept nogil:
    cdef const Gradient* g = job.gradient
    cdef const Pool* pool = g.pool
    cdef Scatter s = Scatter(NULL, 1, 0, 1, g.options.parts, 0, 1)
    cdef Box image
    cdef Span spans[MAX_AXES]
    cdef Py_ssize_t size = s.parts * g.move.size, i
    cdef char* corner = job.dx + g.options.dx_offset
    cdef char* sums = scratch + g.dy_bytes
    cdef double* errors = <double*>(sums + g.sums_bytes)
    cdef int a
    spans[pool.ndim] = Span(s.parts, g.options.dx_part_step, g.move.size)
    find_box(g.cuts, pool.ndim, number, &image)
    for a in range(pool.ndim - 1, -1, -1):
        spans[a] = Span(image.count[a], g.steps[a].dx, size)
        corner += image.start[a] * g.steps[a].dx
        size *= image.count[a]
        if a > pool.innermost:
            s.inner *= image.count[a]
        elif a < pool.outermost:
            s.outer *= image.count[a]
        else:
            s.first += image.start[a] * pool.axes[a].weight
            s.length *= image.count[a]
    if can_sum_in_place(&g.options.finish, spans, pool.ndim) and not g.options.compensate:
        sums = corner
    memset(sums, 0, size)
    if g.options.compensate:
        memset(errors, 0, size)
    add_windows(job, worker, &image, s, sums, scratch)
    if g.options.compensate:
        for i in range(size // 8):
            if isfinite(errors[i]):
                (<double*>sums)[i] += errors[i]
    finish_box(&g.options.finish, corner, sums, spans, pool.ndim + 1)


cdef void box_task(void* given, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef const ScatterJob* job = <ScatterJob*>given
    cdef const Gradient* g = job.gradient
    cdef Py_ssize_t number
    cdef Worker worker
    start_worker(&worker, g.pool, job.x, scratch)
    for number in range(
        share_start(g.count, job.tasks, task), share_start(g.count, job.tasks, task + 1)
    ):
        if interrupted():
            return
        write_box(job, &worker, number, scratch + g.pool.scratch_bytes)


cdef class GradientPlan:
    """A gradient for fixed shapes, strides and types. Nothing is checked when it runs."""

    cdef Gradient gradient
    cdef readonly PoolPlan forward
    cdef readonly Py_ssize_t scratch_bytes

    def __init__(self, PoolPlan forward not None, GradientOptions options, list steps):
        cdef Gradient* g = &self.gradient
        cdef int a
        if forward.pool.ndim >= MAX_AXES:
            raise ValueError(f"A gradient has fewer than {MAX_AXES} axes.")
        self.forward = forward
        g.options, g.pool, g.move = options, &forward.pool, movers(options.arithmetic)
        g.sums_bytes = g.dy_bytes = options.parts * g.move.size
        for a in range(g.pool.ndim):
            g.steps[a] = steps[a]
            g.cuts[a] = cut_axis(g.pool.axes[a].cells, g.steps[a].length, 1)
            g.sums_bytes *= g.steps[a].length
            g.dy_bytes *= g.pool.axes[a].box
        g.count, g.dy_bytes = count_boxes(g.cuts, g.pool.ndim), whole_lines(g.dy_bytes)
        self.scratch_bytes = (
            g.pool.scratch_bytes + g.dy_bytes + g.sums_bytes * (1 + options.compensate)
        )

    def run(self, cnp.ndarray dy, cnp.ndarray x, cnp.ndarray winners, cnp.ndarray dx, int threads):
        cdef const Gradient* g = &self.gradient
        cdef ScatterJob job = ScatterJob(
            g, cnp.PyArray_BYTES(x), cnp.PyArray_BYTES(dy), NULL, cnp.PyArray_BYTES(dx), 1
        )
        cdef Team team = team_for(threads, 2 * g.pool.options.cycles)
        if winners is not None:
            job.winners = cnp.PyArray_BYTES(winners)
        job.tasks = task_count(team, g.count)
        run_tasks(box_task, &job, job.tasks, team, self.scratch_bytes)
