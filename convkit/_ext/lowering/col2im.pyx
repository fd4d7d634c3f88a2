"""col2im: add every tap back onto the cell that it came from.

The image is cut into tiles, and one task owns each. It clears an accumulator in scratch, adds
the taps that land in the tile, box by box in the order of the columns, and stores the result.
The plan fixes the tiles without regard to threads, so every thread count gives the same bits.

The caller guarantees the planned shapes and types, and that `out` overlaps no input.
"""

cimport numpy as cnp
from libc.stdlib cimport labs
from libc.string cimport memset

cimport convkit._ext.core.runtime as runtime
from convkit._ext.core.nests cimport (
    KERNEL_DIMS, MAX_DIMS, Box, Cursor, Padded, Stretch, advance, innermost, kernel_dims,
    padded_axis, rewind, share_start, simplify, sink, steps_below, stretch_at, take_run,
)
from convkit._ext.kernels.move cimport ck_movers
from convkit._ext.kernels.overlap cimport ck_overlap, ck_tally
from convkit._ext.kernels.rows cimport ck_dim
from convkit._ext.kernels.types cimport CK_F32, CK_F64
from convkit._ext.core.staging cimport CONSTANT, Span, load_box, store_box

cnp.import_array()

cdef enum:
    CONVERTED_CELLS = 2048  # at a time; so few cannot have more loops than `load_box` takes
    TASKS_PER_THREAD = 8
    SHORT_LOOP = 4  # an innermost loop of so few short runs gives way to a longer one
    SHORT_RUN = 32

cdef float ONE_F32 = 1
cdef double ONE_F64 = 1

# The taps or the windows of an axis, or the only loop of one that is not spatial.
cdef struct Loop:
    Py_ssize_t count, pitch
    int dim  # the axis of the columns, or MAX_DIMS for none

# An axis of the image. Step i of `major` and j of `minor` land on position
# i * major.pitch + j * minor.pitch - low.
cdef struct Axis:
    Py_ssize_t size, low, tile, tiles
    Padded padded
    Loop major, minor  # in the order of the columns
    int out_dim
    # If `before` is not -1, the accumulator has that many cells ahead of the axis and enough
    # after it to take every tap, so that none has to be clipped.
    Py_ssize_t before
    # Cell i of the accumulator is at i % phases * phase_step + i // phases * step bytes.
    Py_ssize_t phases, phase_step, step

cdef struct Layout:
    int axis_count, dim_count, mode
    int type, size, cols_code, out_code  # `type` and `size` are the accumulator's
    bint accumulate
    Py_ssize_t tiles, layers
    double cycles
    double fill[2]
    ck_tally tally
    Axis axes[MAX_DIMS]  # in the accumulator's order
    Py_ssize_t weight_steps[MAX_DIMS]  # for each axis of the columns

cdef struct Job:
    const Layout* layout
    const ck_overlap* kernels
    const ck_movers* move
    const char* cols
    const char* weights
    char* out
    const Py_ssize_t* cols_steps
    const Py_ssize_t* out_steps
    Py_ssize_t tasks

cdef struct Tile:
    const Job* job
    char* converted
    int cut_count
    int cut[MAX_DIMS]  # the axes whose taps do not make one box
    Py_ssize_t first[MAX_DIMS]
    Py_ssize_t stop[MAX_DIMS]
    Py_ssize_t origin[MAX_DIMS]  # the position of the accumulator's first cell
    ck_dim dims[MAX_DIMS + 1]    # the current box, in the order of the columns

cdef struct Pointers:
    char* sums
    const char* cols
    const char* weights


cdef void add_native(const Job* job, Box* box, Pointers p, bint plain) noexcept nogil:
    cdef Py_ssize_t size = job.layout.size, run = size, weight_step = innermost(box).weight_step
    cdef Cursor at
    cdef int i
    if weight_step == 0 or weight_step == size:
        run = take_run(box, size)
    if run <= SHORT_RUN and innermost(box).count <= SHORT_LOOP:
        for i in range(box.ndim - 2, KERNEL_DIMS - 1, -1):
            if box.dims[i].count > 2 * SHORT_LOOP:
                # Runs that overlap the one just stored would each wait for it.
                if labs(box.dims[i].to_step) >= (run if plain else 64):
                    sink(box, i, box.ndim - 1)
                break
    rewind(&at, box)
    while True:
        if plain:
            job.kernels.add(p.sums + at.to, p.cols + at.source, kernel_dims(box), run)
        else:
            job.kernels.tally(
                p.sums + at.to, p.cols + at.source, p.weights + at.weight, kernel_dims(box), run,
                weight_step != 0, &job.layout.tally,
            )
        if not advance(&at, box):
            return


cdef void add_box(
    const Tile* tile, const ck_dim* dims, int ndim, Pointers p, int code, bint plain
) noexcept nogil:
    """Add a box of cells stored as `code`, converting it piece by piece if need be."""
    cdef const Job* job = tile.job
    cdef Box box, dense
    simplify(&box, dims, ndim)
    if code == job.layout.type:
        add_native(job, &box, p, plain)
        return
    cdef Span spans[MAX_DIMS]
    cdef ck_dim* loops = &box.dims[KERNEL_DIMS]
    cdef Py_ssize_t cells = 1, count, most
    cdef int i
    ndim = box.ndim - KERNEL_DIMS
    spans[0] = Span(1, 0, 0)
    for i in range(ndim - 1, -1, -1):
        spans[i] = Span(loops[i].count, loops[i].from_step, cells * job.layout.size)
        cells *= loops[i].count
    if cells <= CONVERTED_CELLS:
        load_box(job.move, tile.converted, p.cols, spans, ndim, code)
        for i in range(ndim):
            loops[i].from_step = spans[i].scratch_step
        simplify(&dense, loops, ndim)
        add_native(job, &dense, Pointers(p.sums, tile.converted, p.weights), plain)
        return
    count = loops[0].count
    most = max(CONVERTED_CELLS // (cells // count), 1)
    while True:
        loops[0].count = min(most, count)
        add_box(tile, loops, ndim, p, code, plain)
        count -= most
        if count <= 0:
            return
        p.sums += most * loops[0].to_step
        p.cols += most * loops[0].from_step
        p.weights += most * loops[0].weight_step


cdef inline Py_ssize_t offset_of(const Axis* axis, Py_ssize_t cell) noexcept nogil:
    if axis.phases == 1:
        return cell * axis.step
    return cell % axis.phases * axis.phase_step + cell // axis.phases * axis.step


cdef inline void take(
    Tile* tile, const Axis* axis, const Loop* loop, Py_ssize_t first, Py_ssize_t count,
    Py_ssize_t pitch, Pointers* p,
) noexcept nogil:
    """Put some steps of a loop into the box. They land `pitch` cells apart."""
    cdef ck_dim* dim = &tile.dims[loop.dim]
    dim.count = count
    if count > 1:
        dim.to_step = (pitch if axis.phases == 1 else pitch // axis.phases) * axis.step
    p.cols += first * dim.from_step
    p.weights += first * dim.weight_step


cdef void add_padding(Tile* tile, int level, Pointers p) noexcept nogil:
    """Add the taps that padding copied from the tile's cells on one axis."""
    cdef int a = tile.cut[level]
    cdef const Axis* axis = &tile.job.layout.axes[a]
    cdef const Loop* outer = &axis.major if axis.major.count <= axis.minor.count else &axis.minor
    if axis.phases > 1:
        outer = &axis.major
    cdef const Loop* inner = &axis.minor if outer == &axis.major else &axis.major
    cdef Py_ssize_t i, j, position, skip, count, near, far
    cdef Stretch part
    cdef Pointers q
    for i in range(outer.count):
        j = 0
        while j < inner.count:
            position = i * outer.pitch + j * inner.pitch - axis.low
            part = stretch_at(
                &axis.padded, tile.job.layout.mode, position, inner.pitch, inner.count - j
            )
            j += part.count
            if part.cell < 0 or part.cell == position:
                continue
            # The stretch is in the tile from `near` to `far` cells after its start.
            near, far = tile.first[a] - part.cell, tile.stop[a] - part.cell
            if part.pitch < 0:
                near, far = 1 - far, 1 - near
            if part.pitch == 0:
                skip, count = 0, part.count if near <= 0 < far else 0
            else:
                skip = steps_below(near, inner.pitch)
                count = min(steps_below(far, inner.pitch), part.count) - skip
            if count > 0:
                q = p
                q.sums += offset_of(axis, part.cell + skip * part.pitch - tile.origin[a])
                take(tile, axis, outer, i, 1, 0, &q)
                take(tile, axis, inner, j - part.count + skip, count, part.pitch, &q)
                add_taps(tile, level + 1, q)


cdef void add_taps(Tile* tile, int level, Pointers p) noexcept nogil:
    """Add what lands in the tile, given the box's steps on the cut axes before `level`."""
    cdef const Layout* layout = tile.job.layout
    if level == tile.cut_count:
        add_box(tile, tile.dims, layout.dim_count, p, layout.cols_code, layout.layers == 1)
        return
    cdef int a = tile.cut[level]
    cdef const Axis* axis = &layout.axes[a]
    cdef Py_ssize_t reach = (axis.minor.count - 1) * axis.minor.pitch
    cdef Py_ssize_t first = max(tile.first[a], axis.padded.first)
    cdef Py_ssize_t stop = min(tile.stop[a], axis.padded.stop)
    cdef Py_ssize_t i, end, position, skip, count, group
    cdef Pointers q
    if axis.before >= 0:
        first, stop = -axis.low, (axis.major.count - 1) * axis.major.pitch + reach + 1 - axis.low
    if first >= stop:
        return
    i = steps_below(first + axis.low - reach, axis.major.pitch)
    end = min(steps_below(stop + axis.low, axis.major.pitch), axis.major.count)
    while i < end:
        position = i * axis.major.pitch - axis.low
        skip = steps_below(first - position, axis.minor.pitch)
        count = min(steps_below(stop - position, axis.minor.pitch), axis.minor.count) - skip
        group = 1
        if count == axis.minor.count and axis.phases == 1:
            group = min(steps_below(stop - position - reach, axis.major.pitch), end - i)
        if count > 0:
            q = p
            q.sums += offset_of(axis, position + skip * axis.minor.pitch - tile.origin[a])
            take(tile, axis, &axis.major, i, group, axis.major.pitch, &q)
            take(tile, axis, &axis.minor, skip, count, axis.minor.pitch, &q)
            add_taps(tile, level + 1, q)
        i += group
    if layout.mode != CONSTANT:
        add_padding(tile, level, p)


cdef void write_tile(const Tile* tile, char* sums) noexcept nogil:
    """Store the tile's cells, one phase at a time."""
    cdef const Job* job = tile.job
    cdef const Layout* layout = job.layout
    cdef Span spans[MAX_DIMS]
    cdef ck_dim dims[MAX_DIMS]
    cdef char* out = job.out
    cdef const Axis* axis
    cdef int a, n = layout.axis_count, phased = n - 1
    for a in range(n):
        if layout.axes[a].phases > 1:
            phased = a
    for a in range(n):
        axis = &layout.axes[a]
        spans[a] = Span(tile.stop[a] - tile.first[a], job.out_steps[axis.out_dim], axis.step)
        out += tile.first[a] * spans[a].array_step
        if a != phased:
            sums += (tile.first[a] - tile.origin[a]) * axis.step
    axis = &layout.axes[phased]
    cdef Py_ssize_t cells = spans[phased].count, step = spans[phased].array_step, phase
    cdef Py_ssize_t first = tile.first[phased] - tile.origin[phased]
    cdef char* start
    cdef Box box
    cdef Cursor at
    if (
        axis.phases == 2 and step == layout.size == axis.step
        and layout.out_code == layout.type and not layout.accumulate
    ):
        for a in range(n):
            dims[a] = ck_dim(spans[a].count, spans[a].array_step, spans[a].scratch_step, 0)
        dims[phased].count = 1
        simplify(&box, dims, n)
        rewind(&at, &box)
        start = sums + offset_of(axis, first)
        while True:
            job.kernels.interleave(
                out + at.to, start + at.source, kernel_dims(&box), cells,
                offset_of(axis, first + 1) - offset_of(axis, first),
            )
            if not advance(&at, &box):
                return
    spans[phased].array_step *= axis.phases
    for phase in range(min(axis.phases, cells)):
        spans[phased].count = steps_below(cells - phase, axis.phases)
        start = sums + offset_of(axis, first + phase)
        if layout.accumulate:
            for a in range(n):
                dims[a] = ck_dim(spans[a].count, spans[a].scratch_step, spans[a].array_step, 0)
            add_box(
                tile, dims, n, Pointers(start, out + phase * step, job.weights), layout.out_code,
                True,
            )
        store_box(job.move, out + phase * step, start, spans, n, layout.out_code)


cdef void run_tile(Tile* tile, Py_ssize_t number, char* sums) noexcept nogil:
    cdef const Layout* layout = tile.job.layout
    cdef Pointers p = Pointers(sums, tile.job.cols, tile.job.weights)
    cdef const Axis* axis
    cdef int a
    for a in range(layout.axis_count - 1, -1, -1):
        axis = &layout.axes[a]
        tile.first[a] = 0
        if axis.tiles > 1:
            tile.first[a] = number % axis.tiles * axis.tile
            number //= axis.tiles
        tile.stop[a] = min(tile.first[a] + axis.tile, axis.size)
        tile.origin[a] = tile.first[a] - max(axis.before, 0)
        if axis.major.dim == MAX_DIMS:
            take(tile, axis, &axis.minor, tile.first[a], tile.stop[a] - tile.first[a], 1, &p)
    memset(sums, 0, layout.layers * layout.tally.layer)
    add_taps(tile, 0, p)
    if layout.layers > 1:
        tile.job.kernels.settle(sums, &layout.tally, layout.fill)
    write_tile(tile, sums)


cdef void run_task(void* data, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef const Layout* layout = job.layout
    cdef Py_ssize_t number
    cdef Tile tile
    cdef int i
    tile.job = job
    tile.converted = scratch + layout.layers * layout.tally.layer
    tile.cut_count = 0
    for i in range(layout.axis_count):
        if layout.axes[i].major.dim != MAX_DIMS:
            tile.cut[tile.cut_count] = i
            tile.cut_count += 1
    for i in range(layout.dim_count):
        tile.dims[i] = ck_dim(1, 0, job.cols_steps[i], layout.weight_steps[i])
    for number in range(
        share_start(layout.tiles, job.tasks, task), share_start(layout.tiles, job.tasks, task + 1)
    ):
        run_tile(&tile, number, scratch)


cdef Loop loop_of(loop):
    return Loop(1, 1, MAX_DIMS) if loop is None else Loop(loop.count, loop.pitch, loop.dim)


cdef class Plan:
    """One col2im, for any strides. `_backends.cpu.lowering.col2im` explains the arguments."""

    cdef Layout layout

    def __init__(
        self, axes, weight_steps, *, int mode, int type, int cols_code, int out_code, bint mean,
        bint compensated, bint accumulate, fill, double cycles,
    ):
        cdef Layout* layout = &self.layout
        cdef Axis* axis
        layout.axis_count, layout.dim_count = len(axes), len(weight_steps)
        layout.mode, layout.accumulate, layout.cycles = mode, accumulate, cycles
        layout.type, layout.cols_code, layout.out_code = type, cols_code, out_code
        layout.size = 4 if type == CK_F32 else 8
        layout.fill[0], layout.fill[1] = fill
        for i, step in enumerate(weight_steps):
            layout.weight_steps[i] = step * layout.size
        cdef Py_ssize_t size = layout.size
        layout.tiles = 1
        for i, given in reversed(list(enumerate(axes))):
            axis = &layout.axes[<int>i]
            axis.size, axis.low, axis.out_dim = given.size, given.low, given.out_dim
            axis.padded = padded_axis(given.size, given.low, given.high)
            axis.major, axis.minor = loop_of(given.major), loop_of(given.minor)
            axis.tile, axis.phases = given.tile, given.phases
            axis.tiles = steps_below(axis.size, axis.tile)
            axis.before = max(axis.low, 0) if given.margins else -1
            axis.step = size
            axis.phase_step = size * steps_below(given.room, axis.phases)
            size = axis.phase_step * axis.phases
            layout.tiles *= axis.tiles
        # A vector may run past the last cell. An odd number of cache lines keeps the layers
        # from competing for the same sets.
        layout.tally = ck_tally(((size + 127) // 64 | 1) * 64, mean, compensated)
        layout.layers = (4 if mean else 1) + compensated * (2 if mean else 1)

    def run(
        self, cnp.ndarray cols not None, cnp.ndarray weights, cnp.ndarray out not None, int threads
    ):
        """`weights` is None, or C-contiguous and of the accumulator's type."""
        cdef const Layout* layout = &self.layout
        cdef Job job
        cdef int status
        job.layout = layout
        job.kernels = runtime.overlap_kernels(layout.type)
        job.move = runtime.movers(layout.type)
        job.cols = <const char*>cnp.PyArray_DATA(cols)
        job.out = <char*>cnp.PyArray_DATA(out)
        job.cols_steps = <const Py_ssize_t*>cnp.PyArray_STRIDES(cols)
        job.out_steps = <const Py_ssize_t*>cnp.PyArray_STRIDES(out)
        job.weights = <const char*>&ONE_F64 if layout.type == CK_F64 else <const char*>&ONE_F32
        if weights is not None:
            job.weights = <const char*>cnp.PyArray_DATA(weights)
        with nogil:
            threads = runtime.team_size(threads, layout.cycles)
            job.tasks = 1 if threads == 1 else min(layout.tiles, threads * TASKS_PER_THREAD)
            status = runtime.run_tasks(
                run_task, &job, job.tasks, threads,
                layout.layers * layout.tally.layer + CONVERTED_CELLS * layout.size,
            )
        if status:
            raise MemoryError("convkit could not allocate scratch memory.")
