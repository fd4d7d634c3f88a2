"""col2im: add every tap back onto the cell that it came from.

The image is cut into boxes, and one task owns each. It clears an accumulator in scratch, adds
the taps that land in the box, nest by nest in the order of the columns, and stores the result.
The plan fixes the boxes without regard to threads, so every thread count gives the same bits.

The caller guarantees the planned shapes and types, and that `out` overlaps no input.
"""

cimport numpy as cnp
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.stdlib cimport labs
from libc.string cimport memset

cimport convkit._ext.core.runtime as runtime
from convkit._ext.core.boxes cimport MAX_DIMS, Box, Cut, count_boxes, cut_axis, find_box
from convkit._ext.core.counting cimport ceil_div, share_start
from convkit._ext.core.finish cimport Finish, finish_box
from convkit._ext.core.nests cimport (
    KERNEL_DIMS, Cursor, Nest, advance, innermost, kernel_dims, longer_loop, rewind, simplify,
    sink, take_run,
)
from convkit._ext.core.padding cimport CONSTANT, Padded, Stretch, padded_axis, stretch_at
from convkit._ext.core.scratch cimport LINE_BYTES, whole_lines
from convkit._ext.core.staging cimport Span, load_box
from convkit._ext.kernels.move cimport ck_movers
from convkit._ext.kernels.overlap cimport ck_overlap, ck_tally
from convkit._ext.kernels.rows cimport ck_dim
from convkit._ext.kernels.types cimport CK_F32, CK_F64

cnp.import_array()

cdef enum:
    CONVERTED_CELLS = 2048  # at a time; so few cannot have more loops than `load_box` takes

cdef float ONE_F32 = 1
cdef double ONE_F64 = 1

# The taps or the windows of an axis, or the only loop of one that is not spatial.
cdef struct ColumnLoop:
    Py_ssize_t count, pitch
    int dim  # the axis of the columns, or MAX_DIMS for none

# An axis of the image. Step i of `major` and j of `minor` land on position
# i * major.pitch + j * minor.pitch - low.
cdef struct ImageAxis:
    Py_ssize_t size, low
    Padded padded
    ColumnLoop major, minor  # in the order of the columns
    int out_dim
    # If `before` is not -1, the accumulator has that many cells ahead of the axis and enough
    # after it to take every tap, so that none has to be clipped.
    Py_ssize_t before
    # Cell i of the accumulator is at i % phases * phase_step + i // phases * step bytes.
    Py_ssize_t phases, phase_step, step

cdef struct Fold:
    int axis_count, dim_count, mode
    int type, size, cols_code  # `type` and `size` are the accumulator's
    Finish finish
    bint accumulate
    Py_ssize_t boxes, layers
    double cycles
    double fill[2]
    ck_tally tally
    ImageAxis axes[MAX_DIMS]  # in the accumulator's order
    Cut cuts[MAX_DIMS]
    Py_ssize_t weight_steps[MAX_DIMS]  # for each axis of the columns

cdef struct FoldJob:
    const Fold* fold
    const ck_overlap* kernels
    const ck_movers* move
    const char* cols
    const char* weights
    char* out
    const Py_ssize_t* cols_steps
    const Py_ssize_t* out_steps
    Py_ssize_t tasks

cdef struct FoldWorker:
    const FoldJob* job
    char* converted
    int cut_count
    int cut[MAX_DIMS]  # the axes whose taps do not make one nest
    Box box
    Py_ssize_t origin[MAX_DIMS]  # the position of the accumulator's first cell
    ck_dim dims[MAX_DIMS + 1]    # the current nest, in the order of the columns

cdef struct Pointers:
    char* sums
    const char* cols
    const char* weights


cdef void add_native(const FoldJob* job, Nest* nest, Pointers p, bint plain) noexcept nogil:
    cdef Py_ssize_t size = job.fold.size, run = size, weight_step = innermost(nest).weight_step
    cdef Cursor at
    cdef Py_ssize_t line = LINE_BYTES
    cdef int longer
    if weight_step == 0 or weight_step == size:
        run = take_run(nest, size)
    longer = longer_loop(nest, run)
    # Runs that overlap the one just stored would each wait for it.
    if longer >= 0 and labs(nest.dims[longer].to_step) >= (run if plain else line):
        sink(nest, longer, nest.ndim - 1)
    rewind(&at, nest)
    while True:
        if plain:
            job.kernels.add(p.sums + at.to, p.cols + at.source, kernel_dims(nest), run)
        else:
            job.kernels.tally(
                p.sums + at.to, p.cols + at.source, p.weights + at.weight, kernel_dims(nest), run,
                weight_step != 0, &job.fold.tally,
            )
        if not advance(&at, nest):
            return


cdef void add_nest(
    const FoldWorker* worker, const ck_dim* dims, int ndim, Pointers p, int code, bint plain
) noexcept nogil:
    """Add a nest of cells stored as `code`, converting it piece by piece if need be."""
    cdef const FoldJob* job = worker.job
    cdef Nest nest, dense
    simplify(&nest, dims, ndim)
    if code == job.fold.type:
        add_native(job, &nest, p, plain)
        return
    cdef Span spans[MAX_DIMS]
    cdef ck_dim* loops = &nest.dims[KERNEL_DIMS]
    cdef Py_ssize_t cells = 1, count, most
    cdef int i
    ndim = nest.ndim - KERNEL_DIMS
    spans[0] = Span(1, 0, 0)
    for i in range(ndim - 1, -1, -1):
        spans[i] = Span(loops[i].count, loops[i].from_step, cells * job.fold.size)
        cells *= loops[i].count
    if cells <= CONVERTED_CELLS:
        load_box(job.move, worker.converted, p.cols, spans, ndim, code)
        for i in range(ndim):
            loops[i].from_step = spans[i].scratch_step
        simplify(&dense, loops, ndim)
        add_native(job, &dense, Pointers(p.sums, worker.converted, p.weights), plain)
        return
    count = loops[0].count
    most = max(CONVERTED_CELLS // (cells // count), 1)
    while True:
        loops[0].count = min(most, count)
        add_nest(worker, loops, ndim, p, code, plain)
        count -= most
        if count <= 0:
            return
        p.sums += most * loops[0].to_step
        p.cols += most * loops[0].from_step
        p.weights += most * loops[0].weight_step


cdef inline Py_ssize_t offset_of(const ImageAxis* axis, Py_ssize_t cell) noexcept nogil:
    if axis.phases == 1:
        return cell * axis.step
    return cell % axis.phases * axis.phase_step + cell // axis.phases * axis.step


cdef inline void set_loop(
    FoldWorker* worker, const ImageAxis* axis, const ColumnLoop* loop, Py_ssize_t first,
    Py_ssize_t count,
    Py_ssize_t pitch, Pointers* p,
) noexcept nogil:
    """Put some steps of a loop into the nest. They land `pitch` cells apart."""
    cdef ck_dim* dim = &worker.dims[loop.dim]
    dim.count = count
    if count > 1:
        dim.to_step = (pitch if axis.phases == 1 else pitch // axis.phases) * axis.step
    p.cols += first * dim.from_step
    p.weights += first * dim.weight_step


cdef void add_padding(FoldWorker* worker, int level, Pointers p) noexcept nogil:
    """Add the taps that padding copied from the box's cells on one axis."""
    cdef int a = worker.cut[level]
    cdef const ImageAxis* axis = &worker.job.fold.axes[a]
    cdef const ColumnLoop* outer = &axis.minor
    if axis.phases > 1 or axis.major.count <= axis.minor.count:
        outer = &axis.major
    cdef const ColumnLoop* inner = &axis.minor if outer == &axis.major else &axis.major
    cdef Py_ssize_t i, j, position, skip, count, near, far
    cdef Stretch part
    cdef Pointers q
    for i in range(outer.count):
        if runtime.interrupted():
            return
        j = 0
        while j < inner.count:
            position = i * outer.pitch + j * inner.pitch - axis.low
            part = stretch_at(
                &axis.padded, worker.job.fold.mode, position, inner.pitch, inner.count - j
            )
            j += part.count
            if part.cell < 0 or part.cell == position:
                continue
            # The stretch is in the box from `near` to `far` cells after its start.
            near = worker.box.start[a] - part.cell
            far = near + worker.box.count[a]
            if part.pitch < 0:
                near, far = 1 - far, 1 - near
            if part.pitch == 0:
                skip, count = 0, part.count if near <= 0 < far else 0
            else:
                skip = ceil_div(near, inner.pitch)
                count = min(ceil_div(far, inner.pitch), part.count) - skip
            if count > 0:
                q = p
                q.sums += offset_of(axis, part.cell + skip * part.pitch - worker.origin[a])
                set_loop(worker, axis, outer, i, 1, 0, &q)
                set_loop(worker, axis, inner, j - part.count + skip, count, part.pitch, &q)
                add_taps(worker, level + 1, q)


cdef void add_taps(FoldWorker* worker, int level, Pointers p) noexcept nogil:
    """Add what lands in the box, given the nest's steps on the cut axes before `level`."""
    cdef const Fold* fold = worker.job.fold
    if level == worker.cut_count:
        add_nest(worker, worker.dims, fold.dim_count, p, fold.cols_code, fold.layers == 1)
        return
    cdef int a = worker.cut[level]
    cdef const ImageAxis* axis = &fold.axes[a]
    cdef Py_ssize_t reach = (axis.minor.count - 1) * axis.minor.pitch
    cdef Py_ssize_t first = max(worker.box.start[a], axis.padded.first)
    cdef Py_ssize_t stop = min(worker.box.start[a] + worker.box.count[a], axis.padded.stop)
    cdef Py_ssize_t i, end, position, skip, count, room, group
    cdef Pointers q
    if axis.before >= 0:
        first, stop = -axis.low, (axis.major.count - 1) * axis.major.pitch + reach + 1 - axis.low
    if first >= stop:
        return
    i = ceil_div(first + axis.low - reach, axis.major.pitch)
    end = min(ceil_div(stop + axis.low, axis.major.pitch), axis.major.count)
    while i < end and not (level == 0 and runtime.interrupted()):
        position = i * axis.major.pitch - axis.low
        skip = ceil_div(first - position, axis.minor.pitch)
        count = min(ceil_div(stop - position, axis.minor.pitch), axis.minor.count) - skip
        # The same steps of the minor land in the box until one more enters or the last leaves.
        room = PY_SSIZE_T_MAX
        if skip > 0:
            room = first - position - (skip - 1) * axis.minor.pitch
        if count > 0:
            room = min(room, stop - position - (skip + count - 1) * axis.minor.pitch)
        group = min(ceil_div(room, axis.major.pitch), end - i) if axis.phases == 1 else 1
        if count > 0:
            q = p
            q.sums += offset_of(axis, position + skip * axis.minor.pitch - worker.origin[a])
            set_loop(worker, axis, &axis.major, i, group, axis.major.pitch, &q)
            set_loop(worker, axis, &axis.minor, skip, count, axis.minor.pitch, &q)
            add_taps(worker, level + 1, q)
        i += group
    if fold.mode != CONSTANT:
        add_padding(worker, level, p)


cdef void write_box(const FoldWorker* worker, char* sums) noexcept nogil:
    """Store the box's cells, one phase at a time."""
    cdef const FoldJob* job = worker.job
    cdef const Fold* fold = job.fold
    cdef Span spans[MAX_DIMS]
    cdef ck_dim dims[MAX_DIMS]
    cdef char* out = job.out
    cdef const ImageAxis* axis
    cdef int a, n = fold.axis_count, phased = n - 1
    for a in range(n):
        if fold.axes[a].phases > 1:
            phased = a
    for a in range(n):
        axis = &fold.axes[a]
        spans[a] = Span(worker.box.count[a], job.out_steps[axis.out_dim], axis.step)
        out += worker.box.start[a] * spans[a].array_step
        if a != phased:
            sums += (worker.box.start[a] - worker.origin[a]) * axis.step
    axis = &fold.axes[phased]
    cdef Py_ssize_t cells = spans[phased].count, step = spans[phased].array_step, phase
    cdef Py_ssize_t first = worker.box.start[phased] - worker.origin[phased]
    cdef char* start
    cdef Nest nest
    cdef Cursor at
    if (
        axis.phases == 2 and step == fold.size == axis.step
        and fold.finish.in_place and not fold.accumulate
    ):
        for a in range(n):
            dims[a] = ck_dim(spans[a].count, spans[a].array_step, spans[a].scratch_step, 0)
        dims[phased].count = 1
        simplify(&nest, dims, n)
        rewind(&at, &nest)
        start = sums + offset_of(axis, first)
        while True:
            job.kernels.interleave(
                out + at.to, start + at.source, kernel_dims(&nest), cells,
                offset_of(axis, first + 1) - offset_of(axis, first),
            )
            if not advance(&at, &nest):
                finish_box(&fold.finish, out, out, spans, n)
                return
    spans[phased].array_step *= axis.phases
    for phase in range(min(axis.phases, cells)):
        spans[phased].count = ceil_div(cells - phase, axis.phases)
        start = sums + offset_of(axis, first + phase)
        if fold.accumulate:
            for a in range(n):
                dims[a] = ck_dim(spans[a].count, spans[a].scratch_step, spans[a].array_step, 0)
            add_nest(
                worker, dims, n, Pointers(start, out + phase * step, job.weights),
                fold.finish.code, True,
            )
        finish_box(&fold.finish, out + phase * step, start, spans, n)


cdef void fold_box(FoldWorker* worker, Py_ssize_t number, char* sums) noexcept nogil:
    cdef const Fold* fold = worker.job.fold
    cdef Pointers p = Pointers(sums, worker.job.cols, worker.job.weights)
    cdef const ImageAxis* axis
    cdef int a
    find_box(fold.cuts, fold.axis_count, number, &worker.box)
    for a in range(fold.axis_count):
        axis = &fold.axes[a]
        worker.origin[a] = worker.box.start[a] - max(axis.before, 0)
        if axis.major.dim == MAX_DIMS:
            set_loop(worker, axis, &axis.minor, worker.box.start[a], worker.box.count[a], 1, &p)
    memset(sums, 0, fold.layers * fold.tally.layer)
    add_taps(worker, 0, p)
    if runtime.interrupted():
        return
    if fold.layers > 1:
        worker.job.kernels.settle(sums, &fold.tally, fold.fill)
    write_box(worker, sums)


cdef void run_task(void* data, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef const FoldJob* job = <const FoldJob*>data
    cdef const Fold* fold = job.fold
    cdef Py_ssize_t number
    cdef FoldWorker worker
    cdef int i
    worker.job = job
    worker.converted = scratch + fold.layers * fold.tally.layer
    worker.cut_count = 0
    for i in range(fold.axis_count):
        if fold.axes[i].major.dim != MAX_DIMS:
            worker.cut[worker.cut_count] = i
            worker.cut_count += 1
    for i in range(fold.dim_count):
        worker.dims[i] = ck_dim(1, 0, job.cols_steps[i], fold.weight_steps[i])
    for number in range(
        share_start(fold.boxes, job.tasks, task), share_start(fold.boxes, job.tasks, task + 1)
    ):
        if runtime.interrupted():
            return
        fold_box(&worker, number, scratch)


cdef ColumnLoop loop_of(loop):
    if loop is None:
        return ColumnLoop(1, 1, MAX_DIMS)
    return ColumnLoop(loop.count, loop.pitch, loop.dim)


cdef class FoldPlan:
    """One col2im, for any strides. `_backends.cpu.lowering.col2im` explains the arguments."""

    cdef Fold fold

    def __init__(
        self, axes, weight_steps, *, int mode, int type, int cols_code, Finish finish,
        bint mean, bint compensated, bint accumulate, fill, double cycles,
    ):
        cdef Fold* fold = &self.fold
        cdef ImageAxis* axis
        fold.axis_count, fold.dim_count = len(axes), len(weight_steps)
        fold.mode, fold.accumulate, fold.cycles = mode, accumulate, cycles
        fold.type, fold.cols_code, fold.finish = type, cols_code, finish
        fold.size = 4 if type == CK_F32 else 8
        fold.fill[0], fold.fill[1] = fill
        for i, step in enumerate(weight_steps):
            fold.weight_steps[i] = step * fold.size
        cdef Py_ssize_t size = fold.size
        for i, given in reversed(list(enumerate(axes))):
            axis = &fold.axes[<int>i]
            axis.size, axis.low, axis.out_dim = given.size, given.low, given.out_dim
            axis.padded = padded_axis(given.size, given.low, given.high)
            axis.major, axis.minor = loop_of(given.major), loop_of(given.minor)
            axis.phases = given.phases
            fold.cuts[<int>i] = cut_axis(given.size, given.box, 1)
            axis.before = max(axis.low, 0) if given.margins else -1
            axis.step = size
            axis.phase_step = size * ceil_div(given.room, axis.phases)
            size = axis.phase_step * axis.phases
        fold.boxes = count_boxes(fold.cuts, fold.axis_count)
        # A vector may run past the last cell. An odd number of cache lines keeps the layers
        # from competing for the same sets.
        fold.tally = ck_tally(whole_lines(size + LINE_BYTES) | LINE_BYTES, mean, compensated)
        fold.layers = (4 if mean else 1) + compensated * (2 if mean else 1)

    def run(
        self, cnp.ndarray cols not None, cnp.ndarray weights, cnp.ndarray out not None, int threads
    ):
        """`weights` is None, or C-contiguous and of the accumulator's type."""
        cdef const Fold* fold = &self.fold
        cdef FoldJob job
        cdef runtime.Team team = runtime.team_for(threads, fold.cycles)
        job.fold = fold
        job.kernels = runtime.overlap_kernels(fold.type)
        job.move = runtime.movers(fold.type)
        job.cols = <const char*>cnp.PyArray_DATA(cols)
        job.out = <char*>cnp.PyArray_DATA(out)
        job.cols_steps = <const Py_ssize_t*>cnp.PyArray_STRIDES(cols)
        job.out_steps = <const Py_ssize_t*>cnp.PyArray_STRIDES(out)
        job.weights = <const char*>&ONE_F64 if fold.type == CK_F64 else <const char*>&ONE_F32
        if weights is not None:
            job.weights = <const char*>cnp.PyArray_DATA(weights)
        job.tasks = runtime.task_count(team, fold.boxes)
        runtime.run_tasks(
            run_task, &job, job.tasks, team,
            fold.layers * fold.tally.layer + CONVERTED_CELLS * fold.size,
        )
