"""One box of a padded copy. See gather.pxd.

The axes on which the box meets padding are cut into stretches. One stretch of each axis makes
a strided nest that is all copy or all fill, so no kernel tests a border.
"""

from libc.string cimport memcpy, memset

cimport convkit._ext.core.runtime as runtime
from convkit._ext.core.counting cimport ceil_div
from convkit._ext.core.nests cimport (
    KERNEL_DIMS, Cursor, Nest, advance, innermost, kernel_dims, longer_loop, rewind, simplify,
    sink, take_run,
)
from convkit._ext.core.padding cimport CONSTANT, Stretch, stretch_at
from convkit._ext.kernels.move cimport ck_block, ck_movers
from convkit._ext.kernels.rows cimport CK_MARGIN_PIECES, ck_dim, ck_margins, ck_piece, ck_rows
from convkit._ext.kernels.types cimport CK_F32, CK_F64

cdef enum:
    FILL_BYTES = 512  # fill is copied from this many bytes of repeated cells
    PIECE = 16        # bytes in a piece of margin
    LONGEST_MARGIN_RUN = 4096  # beside longer runs, padding costs little however it is written

# An axis on which the box meets padding. For each step of `outer`, `inner` is cut up.
cdef struct Border:
    const SourceAxis* axis
    Py_ssize_t start
    Loop outer, inner
    ck_dim* outer_dim
    ck_dim* inner_dim

cdef struct Walk:
    const Gather* g
    const ck_rows* kernels
    bint stream
    int border_count
    Border borders[MAX_DIMS]
    ck_dim dims[MAX_DIMS + 1]  # the current nest; the last stands for a missing loop
    # If the kernel writes the padding of the rows, `row` is their loop, without that padding.
    ck_dim* row
    Py_ssize_t low, high  # cells of that padding
    ck_margins margins
    const char* repeated  # the cell that `fills` holds copies of
    Py_ssize_t fill_count
    char fills[FILL_BYTES]


cdef bint suits_movers(Nest* nest, Py_ssize_t run, int lanes) noexcept nogil:
    """Whether the nest takes alternate words from long rows, or is a transposition. In that case
    its loops are reordered to show it."""
    cdef const ck_dim* last = innermost(nest)
    cdef int i
    if last.to_step != run or last.count <= 2:
        return False
    if last.from_step == 2 * run and last.count > lanes:
        return True
    if run == 4 and 0 < last.from_step <= 4 * run and last.count >= 4:
        return False  # the row kernel packs these
    for i in range(KERNEL_DIMS, nest.ndim - 1):
        if nest.dims[i].from_step == run and nest.dims[i].count > 2:
            sink(nest, i, nest.ndim - 2)
            return True
    return False


cdef bint interleave_words(Nest* nest, char* to, const char* array, int code) noexcept nogil:
    """Copy the nest if it merges pairs of rows, a word from each in turn."""
    cdef Py_ssize_t run = runtime.movers(code).size
    cdef ck_dim pair = innermost(nest)[0], row = nest.dims[nest.ndim - 2]
    cdef Cursor at
    if not (
        pair.count == 2 and pair.to_step == run
        and row.count > 2 and row.to_step == 2 * run and row.from_step == run
    ):
        return False
    nest.ndim -= 2
    rewind(&at, nest)
    while True:
        runtime.overlap_kernels(code).interleave(
            to + at.to, array + at.source, kernel_dims(nest), 2 * row.count, pair.from_step
        )
        if not advance(&at, nest):
            return True


cdef bint move_words(Nest* nest, char* to, const char* array, Py_ssize_t run) noexcept nogil:
    """Copy runs of 4 or 8 bytes with the movers of floats, which keep every bit, if that pays."""
    cdef int i, code = CK_F32 if run == 4 else CK_F64
    cdef const ck_movers* move = runtime.movers(code)
    cdef ck_block block
    cdef Cursor at
    if interleave_words(nest, to, array, code):
        return True
    if not suits_movers(nest, run, move.lanes):
        return False
    cdef const ck_dim* dims = kernel_dims(nest)
    for i in range(KERNEL_DIMS):
        block.count[i] = dims[i].count
        block.array_step[i] = dims[i].from_step
        block.scratch_step[i] = dims[i].to_step
    rewind(&at, nest)
    while True:
        move.load(to + at.to, array + at.source, &block, code)
        if not advance(&at, nest):
            return True


cdef void copy_runs(
    const Walk* w, Nest* nest, char* to, const char* array, Py_ssize_t run,
    const ck_margins* margins,
) noexcept nogil:
    cdef Cursor at
    cdef int longer = longer_loop(nest, run)
    if longer >= 0:
        sink(nest, longer, nest.ndim - 1)
    rewind(&at, nest)
    while True:
        w.kernels.copy(to + at.to, array + at.source, kernel_dims(nest), run, margins, w.stream)
        if not advance(&at, nest):
            return


cdef void copy_nest(const Walk* w, char* to, const char* array) noexcept nogil:
    cdef Nest nest
    simplify(&nest, w.dims, w.g.loop_count)
    cdef Py_ssize_t run = take_run(&nest, w.g.size)
    if w.row != NULL:
        copy_runs(w, &nest, to + w.low * w.g.size, array, run, &w.margins)
    elif not ((run == 4 or run == 8) and move_words(&nest, to, array, run)):
        copy_runs(w, &nest, to, array, run, NULL)


cdef const char* repeat_fill(Walk* w, const char* fill) noexcept nogil:
    """`w.fill_count` adjacent copies of a cell."""
    cdef Py_ssize_t size = w.g.size, done = size, total
    if size > FILL_BYTES:
        w.fill_count = 1
        return fill
    if w.repeated != fill:
        w.repeated = fill
        w.fill_count = FILL_BYTES // size
        total = w.fill_count * size
        memcpy(w.fills, fill, size)
        while done < total:
            memcpy(w.fills + done, w.fills, min(done, total - done))
            done *= 2
    return w.fills


cdef void fill_nest(Walk* w, char* to, const char* fill) noexcept nogil:
    cdef ck_dim dims[MAX_DIMS]
    cdef Nest nest
    cdef Py_ssize_t size = w.g.size, cells = 1, whole
    cdef const char* fills = repeat_fill(w, fill)
    cdef int i
    for i in range(w.g.loop_count):
        dims[i] = ck_dim(w.dims[i].count, w.dims[i].to_step, 0, 0)
    if w.row != NULL:
        dims[w.row - w.dims].count += w.low + w.high
    simplify(&nest, dims, w.g.loop_count)
    if innermost(&nest).to_step == size:
        cells = innermost(&nest).count
        nest.ndim -= 1
    if cells > w.fill_count:
        whole = cells // w.fill_count
        nest.dims[nest.ndim] = ck_dim(whole, w.fill_count * size, 0, 0)
        nest.ndim += 1
        copy_runs(w, &nest, to, fills, w.fill_count * size, NULL)
        # That may have reordered the loops.
        simplify(&nest, dims, w.g.loop_count)
        nest.ndim -= 1
        to += whole * w.fill_count * size
        cells -= whole * w.fill_count
    if cells:
        copy_runs(w, &nest, to, fills, cells * size, NULL)


cdef inline void set_dim(
    ck_dim* dim, Py_ssize_t count, Py_ssize_t pitch, Py_ssize_t step
) noexcept nogil:
    dim.count = count
    dim.from_step = pitch * step if count > 1 else 0  # a pitch that is never taken may be huge


cdef void walk(Walk* w, int level, char* to, const char* array, const char* fill) noexcept nogil:
    """Cut up the borders from `level` on. `fill` is NULL unless an earlier stretch is fill."""
    if fill != NULL and (level == w.border_count or w.g.fill != NULL):
        fill_nest(w, to, fill)
        return
    if level == w.border_count:
        copy_nest(w, to, array)
        return
    cdef const Border* b = &w.borders[level]
    cdef const Padded* axis = &b.axis.padded
    cdef Py_ssize_t step = b.axis.step, reach = (b.inner.count - 1) * b.inner.pitch
    cdef Py_ssize_t i = 0, j, position, count
    cdef Stretch part
    cdef char* target
    while i < b.outer.count:
        position = b.start + i * b.outer.pitch
        if axis.first <= position and position + reach < axis.stop:
            count = min(ceil_div(axis.stop - reach - position, b.outer.pitch), b.outer.count - i)
            set_dim(b.outer_dim, count, b.outer.pitch, step)
            set_dim(b.inner_dim, b.inner.count, b.inner.pitch, step)
            walk(w, level + 1, to + i * b.outer.to_step, array + position * step, fill)
            i += count
            continue
        b.outer_dim.count = 1
        j = 0
        while j < b.inner.count:
            position = b.start + i * b.outer.pitch + j * b.inner.pitch
            part = stretch_at(axis, w.g.mode, position, b.inner.pitch, b.inner.count - j)
            set_dim(b.inner_dim, part.count, part.pitch, step)
            target = to + i * b.outer.to_step + j * b.inner.to_step
            if part.cell >= 0:
                walk(w, level + 1, target, array + part.cell * step, fill)
            elif w.g.fill != NULL:
                walk(w, level + 1, target, array, w.g.fill)
            else:
                walk(w, level + 1, target, array, b.axis.fills[position >= axis.first])
            j += part.count
        i += 1
    b.outer_dim.count = b.outer.count
    b.inner_dim.count = b.inner.count


cdef Py_ssize_t steps_cut(const Border* b, const Loop* outer, const Loop* inner) noexcept nogil:
    """At how many steps of `outer` the inner loop would meet padding."""
    cdef Py_ssize_t reach = (inner.count - 1) * inner.pitch
    cdef Py_ssize_t first = ceil_div(b.axis.padded.first - b.start, outer.pitch)
    cdef Py_ssize_t stop = ceil_div(b.axis.padded.stop - (b.start + reach), outer.pitch)
    return outer.count - max(min(stop, outer.count) - first, 0)


cdef bint add_piece(
    Walk* w, const Border* b, Py_ssize_t first, Py_ssize_t cells, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Describe the padding from `start` to `stop`, counted from a run of `cells` at `first`."""
    cdef ck_piece* piece = &w.margins.pieces[w.margins.count]
    cdef Py_ssize_t size = w.g.size, i, byte, lowest = cells * size - PIECE
    cdef Py_ssize_t sources[PIECE]
    w.margins.count += 1
    piece.to = start * size if stop <= 0 else stop * size - PIECE
    piece.source = 0
    if w.margins.fill != NULL:
        return True
    memset(piece.order, 0, PIECE)
    for i in range(stop - start):
        sources[i] = stretch_at(&b.axis.padded, w.g.mode, first + start + i, 1, 1).cell - first
        if not 0 <= sources[i] < cells:
            return False
        lowest = min(lowest, sources[i] * size)
    piece.source = lowest
    for i in range(stop - start):
        if (sources[i] + 1) * size - lowest > PIECE:
            return False
        for byte in range(size):
            piece.order[(start + i) * size - piece.to + byte] = sources[i] * size - lowest + byte
    return True


cdef bint fuse_margins(Walk* w, const Border* b) noexcept nogil:
    """If `b` is narrow padding around the rows, let the kernel write it with each row."""
    cdef Py_ssize_t size = w.g.size, first = max(b.start, b.axis.padded.first)
    if b.outer.count > 1 or b.inner.pitch != 1 or b.inner.to_step != size or b.axis.step != size:
        return False
    cdef Py_ssize_t stop = min(b.start + b.inner.count, b.axis.padded.stop)
    if PIECE % size or stop <= first or (w.g.mode == CONSTANT and w.g.fill == NULL):
        return False
    cdef Py_ssize_t cells = stop - first, each = PIECE // size
    cdef Py_ssize_t low = first - b.start, high = b.inner.count - low - cells
    if not PIECE <= cells * size <= LONGEST_MARGIN_RUN:
        return False
    if low + high > (CK_MARGIN_PIECES - 2) * each:
        return False
    w.low, w.high = low, high
    w.margins.count = 0
    w.margins.fill = repeat_fill(w, w.g.fill) if w.g.mode == CONSTANT else NULL
    # From the outside in, so that what a piece spills is overwritten. The kernel always takes
    # two, and an empty one spills into the run only.
    while low > 0 or high > 0 or w.margins.count == 0:
        if low > 0 or w.margins.count == 0:
            if not add_piece(w, b, first, cells, -low, min(each - low, 0)):
                return False
        if high > 0 or w.margins.count == 1:
            if not add_piece(w, b, first, cells, cells + max(high - each, 0), cells + high):
                return False
        low -= each
        high -= each
    w.row = b.inner_dim
    set_dim(w.row, cells, 1, size)
    return True


cdef void gather(
    const Gather* g, const Py_ssize_t* starts, const Loop* loops, char* to, bint stream
) noexcept nogil:
    cdef Walk w
    cdef Border* b
    cdef const char* array = g.array
    cdef Py_ssize_t last
    cdef int i
    w.g = g
    w.kernels = runtime.row_kernels()
    w.stream = stream
    w.row = NULL
    w.repeated = NULL
    for i in range(g.axis_count):
        b = &w.borders[i]
        b.axis = &g.axes[i]
        b.start = starts[i]
        b.outer = b.inner = Loop(1, 1, 0, i, False)
        b.outer_dim = b.inner_dim = &w.dims[MAX_DIMS]
    for i in range(g.loop_count):
        w.dims[i] = ck_dim(loops[i].count, loops[i].to_step, 0, 0)
        if loops[i].count > 1:
            b = &w.borders[loops[i].axis]
            b.outer, b.outer_dim = b.inner, b.inner_dim
            b.inner, b.inner_dim = loops[i], &w.dims[i]

    w.border_count = 0
    for i in range(g.axis_count):
        b = &w.borders[i]
        last = b.start + (b.outer.count - 1) * b.outer.pitch + (b.inner.count - 1) * b.inner.pitch
        if b.axis.padded.first <= b.start and last < b.axis.padded.stop:
            set_dim(b.outer_dim, b.outer.count, b.outer.pitch, b.axis.step)
            set_dim(b.inner_dim, b.inner.count, b.inner.pitch, b.axis.step)
            array += b.start * b.axis.step
        elif fuse_margins(&w, b):
            array += max(b.start, b.axis.padded.first) * b.axis.step
        else:
            if b.outer.count > 1 and (
                steps_cut(b, &b.inner, &b.outer) < steps_cut(b, &b.outer, &b.inner)
            ):
                b.outer, b.inner = b.inner, b.outer
                b.outer_dim, b.inner_dim = b.inner_dim, b.outer_dim
            w.borders[w.border_count] = b[0]
            w.border_count += 1
    walk(&w, 0, to, array, NULL)
