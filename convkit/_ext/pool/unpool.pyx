"""Max unpooling.

A task owns one run of positions in some planes. It clears them, then reads all the indices of
those planes in C order and writes the values that land inside, so the last duplicate wins. Indices
are copied to scratch before they are checked, so no other thread can change one after its check.
"""

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from convkit._ext.core.nests cimport steps_below
from convkit._ext.core.runtime cimport movers, run_tasks, team_size
from convkit._ext.kernels.move cimport ck_movers
from convkit._ext.kernels.types cimport CK_I64
from convkit._ext.core.staging cimport MAX_AXES, Span, load_box

cnp.import_array()

cdef enum:
    PIECE = 1024            # indices in scratch at a time
    CLEARED_BYTES = 1 << 14  # small planes are cleared this much at a time
    TASKS_A_THREAD = 8

cdef struct Axis:
    Py_ssize_t count, value_step, index_step  # steps in bytes

# The operands, in C order, are (planes, values, channels); the result is (planes, cells, channels).
cdef struct Options:
    Py_ssize_t planes, values, cells, channels, size
    int index_code
    int lowest  # the lowest valid index: 0 if they are unsigned, else -1

cdef struct Unpool:
    Options options
    int ndim
    Axis axes[MAX_AXES]

cdef struct Job:
    const Unpool* unpool
    const ck_movers* move
    const char* y
    const char* indices
    char* result
    Py_ssize_t planes_a_task, runs, run_length
    bint failed  # only ever set, so tasks may race

# Where a task has got to, and what it owns.
cdef struct Cursor:
    char* plane
    Py_ssize_t value, channel, first, length


cdef inline bint place(
    const Options* given, Cursor* at, const int64_t* indices, const char* y, Py_ssize_t step,
    Py_ssize_t count, Py_ssize_t size,
) noexcept nogil:
    """Write the next `count` values. Returns False if an index is out of range."""
    cdef Options o = given[0]
    cdef Cursor c = at[0]
    cdef Py_ssize_t i, run, line = o.channels * size, lane_step = size if o.channels > 1 else 0
    cdef int64_t index
    cdef char* to
    while count:
        run = min(count, o.channels - c.channel if lane_step else o.values - c.value)
        to = c.plane + c.channel * size
        for i in range(run):
            index = indices[i]
            if <size_t>index - <size_t>c.first < <size_t>c.length:
                memcpy(to + index * line + i * lane_step, y + i * step, size)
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
            c.value, c.plane = 0, c.plane + o.cells * line
    at[0] = c
    return True


cdef bint place_values(
    const Job* job, Cursor* at, Py_ssize_t begin, Py_ssize_t end, int64_t* indices
) noexcept nogil:
    """Place the operands' cells `begin` to `end`, counted in C order."""
    cdef const Unpool* u = job.unpool
    cdef const Options* o = &u.options
    cdef const Axis* last = &u.axes[u.ndim - 1]
    cdef const char* y
    cdef const char* source
    cdef Span span
    cdef Py_ssize_t rest, count
    cdef bint valid = True
    cdef int a
    while begin < end and valid:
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


cdef void unpool_task(void* given, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef Job* job = <Job*>given
    cdef const Options* o = &job.unpool.options
    cdef Py_ssize_t line = o.channels * o.size, operands = o.values * o.channels
    cdef Py_ssize_t plane = task // job.runs * job.planes_a_task, planes
    cdef Py_ssize_t stop = min(plane + job.planes_a_task, o.planes)
    cdef Cursor at = Cursor(NULL, 0, 0, min(task % job.runs * job.run_length, o.cells), 0)
    at.length = min(job.run_length, o.cells - at.first)
    while plane < stop:
        planes = 1
        if job.runs == 1:
            planes = min(stop - plane, CLEARED_BYTES // (o.cells * line + 1) + 1)
        at.plane = job.result + plane * o.cells * line
        memset(at.plane + at.first * line, 0, planes * at.length * line)
        if not place_values(
            job, &at, plane * operands, (plane + planes) * operands, <int64_t*>scratch
        ):
            job.failed = True
            return
        plane += planes


cdef class UnpoolPlan:
    """An unpooling for fixed shapes, strides and types. Only the indices are checked."""

    cdef Unpool unpool

    def __init__(self, Options options, list axes):
        if not 0 < len(axes) <= MAX_AXES:
            raise ValueError(f"An unpooling has 1 to {MAX_AXES} axes.")
        self.unpool.options, self.unpool.ndim = options, len(axes)
        for a, axis in enumerate(axes):
            self.unpool.axes[a] = axis

    def run(self, cnp.ndarray y, cnp.ndarray indices, cnp.ndarray result, int threads):
        """Returns False if an index was out of range."""
        cdef const Options* o = &self.unpool.options
        cdef Job job = Job(
            &self.unpool, movers(CK_I64), cnp.PyArray_BYTES(y), cnp.PyArray_BYTES(indices),
            cnp.PyArray_BYTES(result), o.planes, 1, o.cells, False,
        )
        cdef Py_ssize_t tasks
        cdef int status
        cdef double plane_cycles = 3.0 * o.values + 0.1 * o.cells * o.size
        threads = team_size(threads, plane_cycles * o.planes * o.channels)
        if threads > 1:
            job.planes_a_task = steps_below(o.planes, threads * TASKS_A_THREAD)
            job.runs = steps_below(threads, o.planes)
            job.run_length = steps_below(o.cells, job.runs)
        tasks = steps_below(o.planes, job.planes_a_task) * job.runs
        with nogil:
            status = run_tasks(unpool_task, &job, tasks, threads, 8 * PIECE)
        if status:
            raise MemoryError("convkit could not allocate scratch for max_unpool.")
        return not job.failed
