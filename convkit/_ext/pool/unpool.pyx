"""Max unpooling.

A task owns one slice of the positions in some planes. It clears them, then reads all the indices of
those planes in C order and writes the values that land inside, so the last duplicate wins. Indices
are copied to scratch before they are checked, so no other thread can change one after its check.
"""

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from convkit._ext.core.counting cimport ceil_div
from convkit._ext.core.runtime cimport Team, interrupted, movers, run_tasks, task_count, team_for
from convkit._ext.kernels.move cimport ck_movers
from convkit._ext.kernels.types cimport CK_I64
from convkit._ext.core.staging cimport MAX_AXES, Span, load_box

cnp.import_array()

cdef enum:
    PIECE = 1024            # indices in scratch at a time
    CLEARED_BYTES = 1 << 14  # small planes are cleared this much at a time
    LONGEST_CLEAR = 1 << 24  # bytes between looks for Ctrl-C

cdef struct OperandAxis:
    Py_ssize_t count, value_step, index_step  # steps in bytes

# The operands, in C order, are (planes, values, channels); the result is (planes, cells, channels).
cdef struct UnpoolOptions:
    Py_ssize_t planes, values, cells, channels, size
    int index_code
    int lowest  # the lowest valid index: 0 if they are unsigned, else -1

cdef struct Unpool:
    UnpoolOptions options
    int ndim
    OperandAxis axes[MAX_AXES]

cdef struct UnpoolJob:
    const Unpool* unpool
    const ck_movers* move
    const char* y
    const char* indices
    char* result
    Py_ssize_t planes_a_task, slices, slice_cells
    bint failed  # only ever set, so tasks may race

# Where a task has got to, and what it owns.
cdef struct Progress:
    char* plane
    Py_ssize_t value, channel, first, length


cdef inline bint place(
    const UnpoolOptions* given, Progress* at, const int64_t* indices, const char* y,
    Py_ssize_t step,
    Py_ssize_t count, Py_ssize_t size,
) noexcept nogil:
    """Write the next `count` values. Returns False if an index is out of range."""
    cdef UnpoolOptions o = given[0]
    cdef Progress c = at[0]
    cdef Py_ssize_t i, run, pixel = o.channels * size, lane_step = size if o.channels > 1 else 0
    cdef int64_t index
    cdef char* to
    while count:
        run = min(count, o.channels - c.channel if lane_step else o.values - c.value)
        to = c.plane + c.channel * size
        for i in range(run):
            index = indices[i]
            if <size_t>index - <size_t>c.first < <size_t>c.length:
                memcpy(to + index * pixel + i * lane_step, y + i * step, size)
            elif not o.lowest <= index < o.cells:
                return False
        indices, y, count = indices + run, y + run * step, count - run
        if not lane_step:
            c.value += run
        elif c.channel + run < o.channels:
            c.channel += run
        else:
            c.value, c.channel = c.value + 1, 0
        if c.value == o.values:
            c.value, c.plane = 0, c.plane + o.cells * pixel
    at[0] = c
    return True


cdef bint place_values(
    const UnpoolJob* job, Progress* at, Py_ssize_t begin, Py_ssize_t end, int64_t* indices
) noexcept nogil:
    """Place the operands' cells `begin` to `end`, counted in C order."""
    cdef const Unpool* u = job.unpool
    cdef const UnpoolOptions* o = &u.options
    cdef const OperandAxis* last = &u.axes[u.ndim - 1]
    cdef const char* y
    cdef const char* source
    cdef Span span
    cdef Py_ssize_t rest, count
    cdef bint valid = True
    cdef int a
    while begin < end and valid and not interrupted():
        y, source, rest = job.y, job.indices, begin
        for a in range(u.ndim - 1, -1, -1):
            y += rest % u.axes[a].count * u.axes[a].value_step
            source += rest % u.axes[a].count * u.axes[a].index_step
            rest //= u.axes[a].count
        count = min(<Py_ssize_t>PIECE, end - begin, last.count - begin % last.count)
        span = Span(count, last.index_step, 8)
        load_box(job.move, <char*>indices, source, &span, 1, o.index_code)
        # A constant size turns each copy into one move.
        if o.size == 4:
            valid = place(o, at, indices, y, last.value_step, count, 4)
        elif o.size == 8:
            valid = place(o, at, indices, y, last.value_step, count, 8)
        elif o.size == 2:
            valid = place(o, at, indices, y, last.value_step, count, 2)
        elif o.size == 1:
            valid = place(o, at, indices, y, last.value_step, count, 1)
        else:
            valid = place(o, at, indices, y, last.value_step, count, 16)
        begin += count
    return valid


cdef void clear(char* start, Py_ssize_t size) noexcept nogil:
    while size > 0 and not interrupted():
        memset(start, 0, min(size, <Py_ssize_t>LONGEST_CLEAR))
        start, size = start + <Py_ssize_t>LONGEST_CLEAR, size - LONGEST_CLEAR


cdef void unpool_task(void* given, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef UnpoolJob* job = <UnpoolJob*>given
    cdef const UnpoolOptions* o = &job.unpool.options
    cdef Py_ssize_t pixel = o.channels * o.size, operands = o.values * o.channels
    cdef Py_ssize_t plane = task // job.slices * job.planes_a_task, planes
    cdef Py_ssize_t stop = min(plane + job.planes_a_task, o.planes)
    cdef Progress at = Progress(NULL, 0, 0, min(task % job.slices * job.slice_cells, o.cells), 0)
    at.length = min(job.slice_cells, o.cells - at.first)
    while plane < stop and not interrupted():
        planes = 1
        if job.slices == 1:
            planes = min(stop - plane, CLEARED_BYTES // (o.cells * pixel + 1) + 1)
        at.plane = job.result + plane * o.cells * pixel
        clear(at.plane + at.first * pixel, planes * at.length * pixel)
        if not place_values(
            job, &at, plane * operands, (plane + planes) * operands, <int64_t*>scratch
        ):
            job.failed = True
            return
        plane += planes


cdef class UnpoolPlan:
    """An unpooling for fixed shapes, strides and types. Only the indices are checked."""

    cdef Unpool unpool

    def __init__(self, UnpoolOptions options, list axes):
        if not 0 < len(axes) <= MAX_AXES:
            raise ValueError(f"An unpooling has 1 to {MAX_AXES} axes.")
        self.unpool.options, self.unpool.ndim = options, len(axes)
        for a, axis in enumerate(axes):
            self.unpool.axes[a] = axis

    def run(self, cnp.ndarray y, cnp.ndarray indices, cnp.ndarray result, int threads):
        """Returns False if an index was out of range."""
        cdef const UnpoolOptions* o = &self.unpool.options
        cdef UnpoolJob job = UnpoolJob(
            &self.unpool, movers(CK_I64), cnp.PyArray_BYTES(y), cnp.PyArray_BYTES(indices),
            cnp.PyArray_BYTES(result), o.planes, 1, o.cells, False,
        )
        cdef Py_ssize_t tasks
        cdef double plane_cycles = 3.0 * o.values + 0.1 * o.cells * o.size
        cdef Team team = team_for(threads, plane_cycles * o.planes * o.channels)
        if team.threads > 1:
            job.planes_a_task = ceil_div(o.planes, task_count(team, o.planes))
            job.slices = ceil_div(team.threads, o.planes)
            job.slice_cells = ceil_div(o.cells, job.slices)
        tasks = ceil_div(o.planes, job.planes_a_task) * job.slices
        run_tasks(unpool_task, &job, tasks, team, 8 * PIECE)
        return not job.failed
