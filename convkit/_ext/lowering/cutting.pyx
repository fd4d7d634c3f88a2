"""Cuts a padded copy into boxes, and shares them among threads.

A box with long runs, or whose windows hardly overlap, is gathered straight into the result.
Any other is staged: each cell is gathered into scratch about once, already padded, transposed
and de-interleaved, and the result is then written in order, a run at a time, from a table.

A result too large for the caches is streamed past them, which saves reading each line before it
is written. That does not pay on fresh pages, which the system has just cleared into the cache.

Each box has one writer, and cells are only moved, so the cut never shows in the result.
"""

from libc.stdint cimport int32_t
from libc.stdlib cimport labs
from libc.string cimport memcpy

cimport convkit._ext.core.runtime as runtime
from convkit._ext.core.boxes cimport MAX_DIMS, Box, Cut, count_boxes, cut_axis, find_box
from convkit._ext.core.counting cimport ceil_div, share_start
from convkit._ext.core.padding cimport Padded
from convkit._ext.core.pages cimport ck_is_resident
from convkit._ext.core.scratch cimport LINE_BYTES
from convkit._ext.kernels.rows cimport CK_SPREAD_SLACK, CK_STREAMED_RUN, ck_pattern, ck_stream
from convkit._ext.lowering.gather cimport Loop, gather

cdef enum:
    TABLE_RUNS = 512
    MOST_SCRATCH = 2 << 20

cdef double LEAST_OVERLAP = 1.4  # result cells for each staged cell
cdef double MOST_OVERLAP = 16    # boxes grow with the overlap, up to this

# Where an axis has two loops, the earlier is its major and the later its minor. `period` steps
# of the major go as far as `shift` steps of the minor, so scratch needs only `period` of them,
# with a longer minor.
cdef struct Sharing:
    int minor  # -1 unless this is a major loop whose steps can share cells
    Py_ssize_t period, shift

cdef struct GatherJob:
    const Gather* g
    char* to
    bint staged, stream
    Py_ssize_t boxes, tasks
    Cut cuts[MAX_DIMS]
    Sharing sharing[MAX_DIMS]

# Step i of a loop finds its cells at i % period * step + i // period * jump in scratch.
cdef struct Lookup:
    Py_ssize_t count, to_step, period, step, jump

# How a box goes through scratch. Its innermost loops become a run, the next ones the table of
# `pattern`, and the rest stay in `lookups`. Boxes of one shape share all this.
cdef struct Staging:
    Loop loops[MAX_DIMS]  # fill the scratch
    int lookup_count
    Lookup lookups[MAX_DIMS]
    ck_pattern pattern
    int32_t offsets[TABLE_RUNS]


cdef inline Py_ssize_t offset_of(const Lookup* loop, Py_ssize_t i) noexcept nogil:
    if loop.period == 1:
        return i * loop.jump
    return i % loop.period * loop.step + i // loop.period * loop.jump


cdef inline bint shares(const Sharing* sharing, const Loop* loops, int i) noexcept nogil:
    return (
        sharing[i].minor >= 0
        and loops[i].count > sharing[i].period
        and loops[sharing[i].minor].count > sharing[i].shift
    )


cdef Py_ssize_t lay_out_scratch(
    const GatherJob* job, const Loop* loops, Loop* staged
) noexcept nogil:
    """The loops that stage a box. Returns their bytes, which are no more than the box's."""
    cdef int i, n = job.g.loop_count
    cdef Py_ssize_t size = job.g.size
    cdef const Sharing* sharing = &job.sharing[0]
    for i in range(n):
        staged[i] = loops[i]
    for i in range(n):
        if shares(sharing, loops, i):
            staged[i].count = sharing[i].period
            staged[sharing[i].minor].count += (
                (loops[i].count - 1) // sharing[i].period * sharing[i].shift
            )
    for i in range(n - 1, -1, -1):
        staged[i].to_step = size
        size *= staged[i].count
    return size


cdef void spread(
    const Staging* staging, int level, char* to, const char* scratch, ck_stream* stream
) noexcept nogil:
    cdef const Lookup* loop = &staging.lookups[level]
    cdef Py_ssize_t i
    if level == staging.lookup_count:
        runtime.row_kernels().spread(to, scratch, &staging.pattern, stream)
        return
    for i in range(loop.count):
        spread(staging, level + 1, to + i * loop.to_step, scratch + offset_of(loop, i), stream)


cdef void plan_staging(const GatherJob* job, const Loop* loops, Staging* staging) noexcept nogil:
    cdef Loop* staged = staging.loops
    cdef Lookup* lookups = staging.lookups
    cdef int32_t* offsets = staging.offsets
    cdef ck_pattern pattern = ck_pattern(job.g.size, 1, 1, 0, offsets)
    cdef Lookup* last
    cdef Py_ssize_t steps, step, j, offset
    cdef int i, n = 0
    lay_out_scratch(job, loops, staged)
    for i in range(job.g.loop_count):
        if loops[i].count == 1:
            continue
        lookups[n] = Lookup(loops[i].count, loops[i].to_step, 1, 0, staged[i].to_step)
        if shares(job.sharing, loops, i):
            lookups[n].period = job.sharing[i].period
            lookups[n].step = staged[i].to_step
            lookups[n].jump = job.sharing[i].shift * staged[job.sharing[i].minor].to_step
        n += 1
    while n:
        last = &lookups[n - 1]
        if last.period > 1 or last.jump != pattern.run or last.to_step != pattern.run:
            break
        pattern.run *= last.count
        n -= 1
    offsets[0] = 0
    while n and pattern.count == pattern.total:
        last = &lookups[n - 1]
        steps = TABLE_RUNS // pattern.count
        steps = last.count if last.count <= steps else steps - steps % last.period
        if steps == 0 or last.to_step != pattern.total * pattern.run:
            break
        for step in range(1, steps):
            offset = offset_of(last, step)
            for j in range(pattern.count):
                offsets[step * pattern.count + j] = offsets[j] + offset
        pattern.jump = offset_of(last, steps)
        pattern.count *= steps
        pattern.total *= last.count
        n -= 1
    staging.pattern = pattern
    staging.lookup_count = n


cdef inline Py_ssize_t source_offset(const Gather* g, const Py_ssize_t* starts) noexcept nogil:
    """Of the source cell nearest to these positions."""
    cdef const Padded* padded
    cdef Py_ssize_t offset = 0
    cdef int i
    for i in range(g.axis_count):
        padded = &g.axes[i].padded
        offset += max(min(starts[i], padded.stop - 1), 0) * g.axes[i].step
    return offset


cdef void look_ahead(
    const Gather* g, const Py_ssize_t* starts, const Loop* staged, ck_stream* stream
) noexcept nogil:
    """If a staged box is about one piece of the source, have the stream fetch the next piece."""
    cdef Py_ssize_t ends[MAX_DIMS]
    cdef Py_ssize_t last, span
    cdef int i
    memcpy(ends, starts, g.axis_count * sizeof(Py_ssize_t))
    for i in range(g.loop_count):
        ends[staged[i].axis] += (staged[i].count - 1) * staged[i].pitch
    last = source_offset(g, ends)
    span = last - source_offset(g, starts)
    stream.ahead = stream.ahead_end = g.array + last
    if 0 < span <= 2 * staged[0].count * staged[0].to_step:
        stream.ahead_end += span


cdef void run_task(void* data, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef const GatherJob* job = <const GatherJob*>data
    cdef const Gather* g = job.g
    cdef Py_ssize_t starts[MAX_DIMS]
    cdef Loop loops[MAX_DIMS]
    cdef Staging staging
    cdef ck_stream stream
    cdef char* to
    cdef Py_ssize_t number
    cdef Box box
    cdef bint new_shape = True
    cdef int i
    stream.line = NULL
    stream.ahead = stream.ahead_end = NULL
    stream.first = stream.filled = 0
    memcpy(loops, g.loops, g.loop_count * sizeof(Loop))
    for number in range(
        share_start(job.boxes, job.tasks, task), share_start(job.boxes, job.tasks, task + 1)
    ):
        if runtime.interrupted():
            break
        find_box(job.cuts, g.loop_count, number, &box)
        to = job.to
        for i in range(g.axis_count):
            starts[i] = g.axes[i].start
        for i in range(g.loop_count):
            new_shape |= box.count[i] != loops[i].count
            loops[i].count = box.count[i]
            starts[loops[i].axis] += box.start[i] * loops[i].pitch
            to += box.start[i] * loops[i].to_step
        if not job.staged:
            gather(g, starts, loops, to, job.stream)
            continue
        if new_shape:
            plan_staging(job, loops, &staging)
            new_shape = False
        gather(g, starts, staging.loops, scratch, False)
        if job.stream:
            look_ahead(g, starts, staging.loops, &stream)
        spread(&staging, 0, to, scratch, &stream if job.stream else NULL)
    if job.stream:
        runtime.row_kernels().finish(&stream)


cdef enum:  # what a loop is to its axis
    ALONE, MAJOR, MINOR


cdef void pair_loops(GatherJob* job, char* roles) noexcept nogil:
    cdef const Gather* g = job.g
    cdef int major_of[MAX_DIMS]
    cdef int i, major
    cdef Py_ssize_t a, b
    cdef double reach
    for i in range(g.axis_count):
        major_of[i] = -1
    for i in range(g.loop_count):
        job.sharing[i].minor = -1
        major = major_of[g.loops[i].axis]
        major_of[g.loops[i].axis] = i
        roles[i] = ALONE if major < 0 else MINOR
        if major < 0:
            continue
        roles[major] = MAJOR
        a, b = g.loops[major].pitch, g.loops[i].pitch
        # Staging reads up to a period past the last position, which must not overflow.
        reach = <double>a * g.loops[major].count + <double>b * g.loops[i].count
        if reach + labs(g.axes[g.loops[i].axis].start) < 1e18:
            while b:
                a, b = b, a % b
            job.sharing[major] = Sharing(i, g.loops[i].pitch // a, g.loops[major].pitch // a)


cdef Py_ssize_t direct_run(const Gather* g, const char* roles) noexcept nogil:
    """Bytes that are adjacent in both the source and the result, padding aside."""
    cdef Py_ssize_t run = g.size
    cdef int i
    for i in range(g.loop_count - 1, -1, -1):
        if g.loops[i].count > 1:
            if g.loops[i].pitch != 1 or g.axes[g.loops[i].axis].step != run:
                break
            run *= g.loops[i].count
        if roles[i] != ALONE:
            break
    return run


cdef void cut(
    GatherJob* job, const char* roles, Py_ssize_t total, Py_ssize_t plane_limit, Py_ssize_t limit
) noexcept nogil:
    """Shorten the loops, outermost first, until a box of the result is within its limit.

    Taps that come before their windows go last, so a box uses each cell for all its taps.
    """
    cdef const Gather* g = job.g
    cdef const Loop* loop
    cdef bint planes = True
    cdef Py_ssize_t least, step, rest, most, boxes, run = runtime.tuning().copy_run_bytes
    cdef int i, late
    for i in range(g.loop_count):
        job.cuts[i] = Cut(g.loops[i].count, g.loops[i].count, 1, 1)
    for late in range(2):
        for i in range(g.loop_count):
            loop = &g.loops[i]
            planes &= roles[i] == ALONE
            most = plane_limit if planes else limit
            if total <= most or late != (loop.is_taps and roles[i] == MAJOR):
                continue
            least = ceil_div(run, loop.to_step)
            step = labs(g.axes[loop.axis].step)
            if roles[i] == ALONE and step:  # use whole cache lines of the source
                least = max(least, min(<Py_ssize_t>LINE_BYTES, run) // step)
            rest = total // loop.count
            boxes = ceil_div(loop.count, max(most // rest, least))
            job.cuts[i] = cut_axis(loop.count, ceil_div(loop.count, boxes), 1)
            total = rest * job.cuts[i].length
    job.boxes = count_boxes(job.cuts, g.loop_count)


cdef int gather_all(Gather* g, char* to, int threads, bint interruptible) noexcept nogil:
    cdef const runtime.Tuning* tuning = runtime.tuning()
    cdef runtime.Team team
    cdef GatherJob job
    cdef char roles[MAX_DIMS]
    cdef Loop loops[MAX_DIMS]
    cdef Loop staged[MAX_DIMS]
    cdef Py_ssize_t total = g.size, scratch = 0, share, tasks = 1
    cdef double overlap
    cdef int i
    for i in range(g.loop_count - 1, -1, -1):
        g.loops[i].to_step = total
        total *= g.loops[i].count
    if total == 0:
        return 0
    job.g = g
    job.to = to
    team = runtime.team_for(threads, total / tuning.bytes_per_cycle)
    team.interruptible = interruptible
    if team.threads > 1:
        tasks = team.threads * tuning.copy_tasks_a_thread
    share = total // tasks
    pair_loops(&job, roles)
    overlap = min(<double>total / lay_out_scratch(&job, g.loops, staged), MOST_OVERLAP)
    job.stream = (
        total + total / overlap > tuning.stream_bytes
        and runtime.row_kernels().streams
        and ck_is_resident(to + total // 2)
    )
    if job.stream:
        job.staged = direct_run(g, roles) < CK_STREAMED_RUN
    else:
        job.staged = direct_run(g, roles) < tuning.long_run_bytes and overlap >= LEAST_OVERLAP
    if job.staged:
        cut(
            &job, roles, total, min(tuning.copy_plane_bytes, share),
            min(<Py_ssize_t>(tuning.copy_box_bytes * overlap), share),
        )
        for i in range(g.loop_count):
            loops[i] = g.loops[i]
            loops[i].count = job.cuts[i].length
        scratch = lay_out_scratch(&job, loops, staged)
        job.staged = scratch <= MOST_SCRATCH
    if not job.staged:
        scratch = 0
        share = min(tuning.copy_box_bytes, share)
        cut(&job, roles, total, share, share)
    job.tasks = min(job.boxes, tasks)
    return runtime.run_tasks_nogil(run_task, &job, job.tasks, team, scratch + CK_SPREAD_SLACK)
