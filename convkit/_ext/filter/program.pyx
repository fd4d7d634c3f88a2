"""Runs a filter's program on each box of its result.

Every box is computed at full size, so a program is a fixed list of steps on fixed places in
scratch; `_backends/cpu/filter/program.py` writes it. Boxes follow each other along one axis, the
stream. One that starts a task or a column of boxes runs the steps that `begin`, and any other
those that `carry` its halo over from the box before. Both leave the same bits, and then the
`body` runs. So the number of threads changes no result.
"""

cimport numpy as cnp
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.buffer cimport PyBUF_WRITE
from libc.stdint cimport uint8_t
from libc.string cimport memmove, memset

from convkit._ext.core.boxes cimport Box, Cut, count_boxes, cut_axis, find_box
from convkit._ext.core.counting cimport ceil_div, share_start
from convkit._ext.core.finish cimport Finish, finish_box
from convkit._ext.core.padding cimport padded_axis
from convkit._ext.core.runtime cimport (
    Team, cellwise_kernels, circuits, histogram_kernels, interrupted, movers, rank_kernels,
    run_tasks, strip_kernels, task_count, team_for, with_python,
)
from convkit._ext.core.staging cimport MAX_AXES, Range, Source, Span, fill_box, stage
from convkit._ext.kernels.circuit cimport ck_scan
from convkit._ext.kernels.histogram cimport ck_histogram
from convkit._ext.kernels.ranks cimport ck_walk
from convkit._ext.kernels.strips cimport ck_plane
from convkit._ext.kernels.types cimport ck_ahead

from traceback import clear_frames

cnp.import_array()

# The planner's `Kind` explains these, and what each makes of a step's fields.
cdef enum:
    STAGE, BLANK, FINISH, COPY, CIRCUIT, SCAN, STRIPS, CELLWISE, HISTOGRAM, RANKS, CALL

cdef struct Step:
    Py_ssize_t kind, to, source, length, rows, to_row, source_row, table, variant, other, skip

cdef struct FilterAxis:
    Py_ssize_t size, low, high, x_step, y_step
    Py_ssize_t windows, box, spread
    Py_ssize_t origin, stride         # window j starts at the position origin + j * stride
    Py_ssize_t cells_from, cells_to   # the positions that count as cells
    int mode

cdef struct FilterOptions:
    int type, x_code, stream
    Finish finish
    Py_ssize_t planes, plane_bytes    # scratch is so many copies of one layout
    Py_ssize_t carry, body, steps     # where those parts of the program start, and its length
    Py_ssize_t most_tasks, fill, vector
    bint carries, clears, prefetches
    double cycles

cdef struct Filter:
    FilterOptions options
    Source source
    FilterAxis axes[MAX_AXES]
    Cut cuts[MAX_AXES]  # with the stream's last
    Py_ssize_t boxes
    const Step* steps
    const Py_ssize_t* table

cdef struct FilterJob:
    const Filter* filter
    const char* x
    const char* weights
    char* y
    void* callback
    Py_ssize_t tasks
    bint stopped  # by a report, or by an exception in the callback

# The rows of an array that are still to be fetched, after the one that a `ck_ahead` is in.
cdef struct Rows:
    Py_ssize_t left, length, step

# One thread's box.
cdef struct Place:
    FilterJob* job
    char* scratch
    Py_ssize_t start[MAX_AXES]
    Py_ssize_t count[MAX_AXES]
    ck_ahead ahead[2]  # the next cells to stage, and the results
    Rows rows[2]


cdef bint find_place(Place* place, Py_ssize_t number) noexcept nogil:
    """False if the box is empty, as the last of a phase can be."""
    cdef const Filter* f = place.job.filter
    cdef int a, at, ndim = f.source.ndim, stream = f.options.stream
    cdef const Cut* cut = &f.cuts[ndim - 1]
    cdef Py_ssize_t own = number % cut.boxes, length = cut.boxes // cut.spread
    cdef Box box
    # The boxes of one phase come in a row.
    find_box(f.cuts, ndim, number - own + own % length * cut.spread + own // length, &box)
    for a in range(ndim):
        at = ndim - 1 if a == stream else a - (a > stream)
        place.start[a], place.count[a] = box.start[at], box.count[at]
    return box.cells > 0


cdef void staged_ranges(const Place* place, const Step* step, Range* ranges) noexcept nogil:
    """The step's view lists each axis's count and step."""
    cdef const Filter* f = place.job.filter
    cdef const Py_ssize_t* view = f.table + step.table
    cdef const FilterAxis* axis
    cdef int a
    for a in range(f.source.ndim):
        axis = &f.axes[a]
        ranges[a] = Range(
            axis.origin + place.start[a] * axis.stride, axis.spread, view[2 * a], view[2 * a + 1]
        )
    ranges[f.options.stream].start += step.variant * ranges[f.options.stream].stride


cdef void find_cells(
    const Place* place, const Step* step, Py_ssize_t* first, Py_ssize_t* stop
) noexcept nogil:
    """The part of the step's view that holds cells."""
    cdef const Filter* f = place.job.filter
    cdef Range ranges[MAX_AXES]
    cdef Range* r
    cdef int a
    staged_ranges(place, step, ranges)
    for a in range(f.source.ndim):
        r = &ranges[a]
        first[a] = min(ceil_div(f.axes[a].cells_from - r.start, r.stride), r.count)
        stop[a] = max(min(ceil_div(f.axes[a].cells_to - r.start, r.stride), r.count), first[a])


cdef void blank(const Place* place, const Step* step) noexcept nogil:
    cdef const Filter* f = place.job.filter
    cdef const Py_ssize_t* view = f.table + step.table
    cdef Py_ssize_t first[MAX_AXES]
    cdef Py_ssize_t stop[MAX_AXES]
    cdef Span spans[MAX_AXES]
    cdef char* corner = place.scratch + step.to
    cdef int a, ndim = f.source.ndim
    find_cells(place, step, first, stop)
    for a in range(ndim):
        spans[a] = Span(view[2 * a], 0, view[2 * a + 1])
    for a in range(ndim):
        spans[a].count = first[a]
        if spans[a].count:
            fill_box(f.source.move, corner, f.table + step.other, spans, ndim)
        spans[a].count = view[2 * a] - stop[a]
        if spans[a].count:
            fill_box(
                f.source.move, corner + stop[a] * spans[a].scratch_step, f.table + step.other,
                spans, ndim,
            )
        spans[a].count = view[2 * a]


cdef void finish(const Place* place, const Step* step) noexcept nogil:
    """The view counts windows, of which those past the end of the result are dropped."""
    cdef const Filter* f = place.job.filter
    cdef const Py_ssize_t* view = f.table + step.table
    cdef Span spans[MAX_AXES]
    cdef char* corner = place.job.y
    cdef Py_ssize_t first
    cdef int a
    for a in range(f.source.ndim):
        first = step.variant if a == f.options.stream else 0
        spans[a] = Span(
            min(view[2 * a], place.count[a] - first), f.axes[a].y_step * f.axes[a].spread,
            view[2 * a + 1],
        )
        if spans[a].count <= 0:
            return
        corner += place.start[a] * f.axes[a].y_step + first * spans[a].array_step
    finish_box(&f.options.finish, corner, place.scratch + step.source, spans, f.source.ndim)


cdef void look_ahead(Place* place, int side, const char* corner, const Span* spans) noexcept nogil:
    """Have kernels fetch a box of x or of the result: its adjacent cells, on one more axis."""
    cdef const Filter* f = place.job.filter
    cdef Py_ssize_t length = spans[f.source.ndim - 1].array_step
    cdef int a = f.source.ndim - 1
    place.ahead[side].at = place.ahead[side].end = NULL
    place.rows[side].left = 0
    if not (f.options.prefetches and 0 < length <= 8):
        return
    while a >= 0 and spans[a].array_step == length:
        length *= spans[a].count
        a -= 1
    place.ahead[side] = ck_ahead(corner, corner + length, f.options.vector)
    if a >= 0:
        place.rows[side] = Rows(spans[a].count - 1, length, spans[a].array_step)


cdef inline void next_rows(Place* place) noexcept nogil:
    cdef int side
    for side in range(2):
        if place.ahead[side].at >= place.ahead[side].end and place.rows[side].left > 0:
            place.rows[side].left -= 1
            place.ahead[side].end += place.rows[side].step
            place.ahead[side].at = place.ahead[side].end - place.rows[side].length


cdef void stage_band(Place* place, const Step* step) noexcept nogil:
    """Stage a view, and look ahead to as many slabs after it."""
    cdef const Filter* f = place.job.filter
    cdef const char* corner = place.job.x
    cdef Range ranges[MAX_AXES]
    cdef Span spans[MAX_AXES]
    cdef Py_ssize_t first
    cdef int a
    staged_ranges(place, step, ranges)
    stage(&f.source, corner, ranges, place.scratch + step.to)
    ranges[f.options.stream].start += ranges[f.options.stream].count
    for a in range(f.source.ndim):
        first = min(max(ranges[a].start, 0), f.axes[a].size)
        spans[a].count = max(min(ranges[a].start + ranges[a].count, f.axes[a].size) - first, 0)
        spans[a].array_step = f.axes[a].x_step * ranges[a].stride
        corner += first * f.axes[a].x_step
    look_ahead(place, 0, corner, spans)


cdef void expect_results(Place* place) noexcept nogil:
    cdef const Filter* f = place.job.filter
    cdef const char* corner = place.job.y
    cdef Span spans[MAX_AXES]
    cdef int a
    for a in range(f.source.ndim):
        spans[a] = Span(place.count[a], f.axes[a].y_step * f.axes[a].spread, 0)
        corner += place.start[a] * f.axes[a].y_step
    look_ahead(place, 1, corner, spans)


cdef int call_back(void* given) noexcept:
    cdef Place* place = <Place*>given
    cdef const Filter* f = place.job.filter
    cdef list callback = <list>place.job.callback
    try:
        callback[0](
            PyMemoryView_FromMemory(place.scratch, f.options.plane_bytes, PyBUF_WRITE),
            tuple([place.count[a] for a in range(f.source.ndim)]),
        )
    except BaseException as error:
        clear_frames(error.__traceback__)  # They hold views of scratch.
        callback.append(error)
        place.job.stopped = True
    return 0


cdef bint run_row(Place* place, const Step* step, char* to, char* source) noexcept nogil:
    """Returns what a cellwise action reports."""
    cdef const Filter* f = place.job.filter
    cdef const Py_ssize_t* table = f.table + step.table
    cdef Py_ssize_t done = 0, plane = f.options.plane_bytes
    cdef int type = f.options.type
    cdef char* bases[4]
    cdef ck_plane strips
    if step.kind == CIRCUIT:
        bases[2], bases[3] = place.scratch, <char*>place.job.weights
        while done < step.length:
            bases[0], bases[1] = source + done, to + done
            next_rows(place)
            circuits(type).run(
                table, bases, min(step.other, step.length - done), step.variant, plane, place.ahead
            )
            done += step.other
    elif step.kind == STRIPS:
        next_rows(place)
        strips = ck_plane(
            source, place.job.weights + step.other, NULL, to, table + 3, table[0], table[1],
            table[2], table[2], &place.ahead[0],
        )
        strip_kernels(type).shared(&strips)
    elif step.kind == SCAN:
        circuits(type).scan(to, source, <const ck_scan*>table, step.variant, plane)
    elif step.kind == CELLWISE:
        return cellwise_kernels(type).apply(
            step.variant, to, step.length, step.other, <const double*>table
        )
    elif step.kind == HISTOGRAM:
        histogram_kernels().select(
            <uint8_t*>to, <uint8_t*>source, <const ck_histogram*>table, place.scratch + step.other
        )
    else:
        memmove(to, source, step.length)
    return False


cdef void run_steps(Place* place, Py_ssize_t at, Py_ssize_t end) noexcept nogil:
    cdef FilterJob* job = place.job
    cdef const Filter* f = job.filter
    cdef const Step* step
    cdef Py_ssize_t first[MAX_AXES]
    cdef Py_ssize_t stop[MAX_AXES]
    cdef Py_ssize_t row
    cdef char* scratch = place.scratch
    cdef bint reported
    while at < end and not job.stopped:
        step = &f.steps[at]
        at += 1
        if step.kind == STAGE:
            if interrupted():
                return
            stage_band(place, step)
        elif step.kind == BLANK:
            blank(place, step)
        elif step.kind == FINISH:
            finish(place, step)
        elif step.kind == RANKS:
            find_cells(place, step, first, stop)
            rank_kernels().select(
                scratch + step.to, scratch + step.source, <const ck_walk*>(f.table + step.length),
                first, stop, scratch + step.other, interrupted,
            )
            if interrupted():
                return
        elif step.kind == CALL:
            with_python(call_back, place)
        else:
            reported = False
            for row in range(step.rows):
                reported |= run_row(
                    place, step, scratch + step.to + row * step.to_row,
                    scratch + step.source + row * step.source_row,
                )
            if not reported:
                at += step.skip
            elif not step.skip:
                job.stopped = True


cdef void box_task(void* given, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef FilterJob* job = <FilterJob*>given
    cdef const Filter* f = job.filter
    cdef const FilterOptions* options = &f.options
    cdef Py_ssize_t number, first = share_start(f.boxes, job.tasks, task)
    cdef Py_ssize_t* cleared = <Py_ssize_t*>scratch
    cdef Place place
    memset(&place, 0, sizeof(place))
    place.job, place.scratch = job, scratch
    # Kernels run over the gaps between rows, where old bytes could be slow subnormal numbers.
    if options.clears and cleared[0] != <Py_ssize_t>f:
        memset(scratch, 0, options.planes * options.plane_bytes)
    cleared[0] = <Py_ssize_t>f
    for number in range(first, share_start(f.boxes, job.tasks, task + 1)):
        if job.stopped or interrupted():
            return
        if not find_place(&place, number):
            continue
        expect_results(&place)
        if (
            options.carries
            and number > first
            and place.start[options.stream] >= f.axes[options.stream].spread
        ):
            run_steps(&place, options.carry, options.body)
        else:
            run_steps(&place, 0, options.carry)
        run_steps(&place, options.body, options.steps)


cdef class Program:
    """A filter of arrays with fixed shapes, strides and types. Nothing is checked when it runs."""

    cdef Filter filter
    cdef object kept

    def __init__(self, FilterOptions options, list axes, cnp.ndarray steps, cnp.ndarray table):
        cdef Filter* f = &self.filter
        cdef FilterAxis* axis
        cdef int a, ndim = len(axes)
        if ndim > MAX_AXES:
            raise ValueError(f"A filter has at most {MAX_AXES} axes.")
        self.kept = steps, table
        f.options = options
        f.steps, f.table = <Step*>cnp.PyArray_DATA(steps), <Py_ssize_t*>cnp.PyArray_DATA(table)
        f.source.move, f.source.code, f.source.ndim = movers(options.type), options.x_code, ndim
        f.source.fill = f.table + options.fill
        for a in range(ndim):
            f.axes[a] = axes[a]
            axis = &f.axes[a]
            f.source.padded[a] = padded_axis(axis.size, axis.low, axis.high)
            f.source.modes[a], f.source.steps[a] = axis.mode, axis.x_step
            f.cuts[ndim - 1 if a == options.stream else a - (a > options.stream)] = cut_axis(
                axis.windows, axis.box, axis.spread
            )
        f.boxes = count_boxes(f.cuts, ndim)

    @property
    def scratch_bytes(self):
        return self.filter.options.planes * self.filter.options.plane_bytes

    def run(self, cnp.ndarray x, cnp.ndarray y, int threads, cnp.ndarray weights=None, call=None):
        """Returns False if a step's report stopped it.

        Weights are read from the table, if none are given. At a CALL step, `call` gets the
        scratch, and the box's number of windows on each axis.
        """
        cdef const Filter* f = &self.filter
        cdef Team team = team_for(threads, f.options.cycles)
        cdef list callback = [call]
        cdef FilterJob job = FilterJob(
            f, cnp.PyArray_BYTES(x), <char*>f.table, cnp.PyArray_BYTES(y), <void*>callback, 0, False
        )
        if weights is not None:
            job.weights = cnp.PyArray_BYTES(weights)
        job.tasks = min(
            task_count(team, f.boxes), max(f.options.most_tasks // team.threads, 1) * team.threads
        )
        run_tasks(box_task, &job, job.tasks, team, self.scratch_bytes)
        if len(callback) > 1:
            raise callback[1]
        return not job.stopped
