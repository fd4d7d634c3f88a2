# The integer geometry of one axis of a pool. `_backends/cpu/pool/axes.py` fills it in.

from convkit._ext.core.counting cimport ceil_div, int128
from convkit._ext.kernels.pool cimport ck_group

cdef enum:
    PLAIN   # batch or channel: output j is cell j
    WINDOW  # tap t of output j is cell j * stride + t * dilation - low
    BINS    # output j takes the cells of an adaptive bin, and `kernel` is the longest
    SPREAD  # the adjoint of WINDOW: output i takes every cell j that has a tap on it

cdef struct PoolAxis:
    int kind
    Py_ssize_t cells, outputs
    Py_ssize_t kernel, stride, dilation, low  # stride and dilation are coprime
    Py_ssize_t inverse                        # of the stride, modulo the dilation
    Py_ssize_t count_first, count_stop        # the positions that an average counts
    Py_ssize_t source_step, target_step       # bytes
    Py_ssize_t weight                         # of a cell, in an index
    Py_ssize_t box, chunk                     # outputs and taps handled at a time

# Some outputs and some taps of an axis, as a small axis of their own. Equal pieces have equal
# groups, which lets neighbouring boxes share them. There is no padding between the fields.
cdef struct Piece:
    Py_ssize_t kind, cells, outputs, kernel, stride, dilation
    Py_ssize_t low  # for BINS, the first bin


cdef inline Py_ssize_t bin_start(const PoolAxis* axis, Py_ssize_t j) noexcept nogil:
    return <Py_ssize_t>(<int128>j * axis.cells // axis.outputs)


cdef inline Py_ssize_t bin_stop(const PoolAxis* axis, Py_ssize_t j) noexcept nogil:
    return <Py_ssize_t>((<int128>(j + 1) * axis.cells - 1) // axis.outputs + 1)


cdef inline Py_ssize_t useful_taps(
    const PoolAxis* axis, Py_ssize_t start, Py_ssize_t count, Py_ssize_t* first
) noexcept nogil:
    """The run of taps outside which these outputs meet only padding: its length and `first`."""
    cdef Py_ssize_t least = 0, limit = axis.kernel  # of tap * dilation
    if axis.kind == WINDOW:
        least = axis.low - (start + count - 1) * axis.stride
        limit = axis.low - start * axis.stride + axis.cells
    elif axis.kind == SPREAD:
        least = axis.low + start - (axis.cells - 1) * axis.stride
        limit = axis.low + start + count
    first[0] = ceil_div(least, axis.dilation)
    return max(0, min(axis.kernel, ceil_div(limit, axis.dilation)) - first[0])


cdef inline Py_ssize_t cut_piece(
    const PoolAxis* axis, Py_ssize_t start, Py_ssize_t count, Py_ssize_t tap, Py_ssize_t taps,
    Piece* piece,
) noexcept nogil:
    """Describe `count` outputs from `start` and `taps` taps from `tap`. Returns the first cell
    that they need; if they need none, `piece.cells` is not positive."""
    cdef Py_ssize_t first = start, stop = start + count, position
    cdef Py_ssize_t reach = (taps - 1) * axis.dilation
    piece[0] = Piece(axis.kind, 0, count, taps, axis.stride, axis.dilation, 0)
    if axis.kind == WINDOW:
        position = start * axis.stride - axis.low + tap * axis.dilation
        first = max(position, 0)
        stop = min(position + (count - 1) * axis.stride + reach + 1, axis.cells)
        piece.low = first - position
    elif axis.kind == BINS:
        first = bin_start(axis, start) + tap
        stop = min(bin_stop(axis, stop - 1), bin_start(axis, stop - 1) + tap + taps)
        piece.low = start
        piece.stride = tap  # bins have no stride, and this tells their pieces apart
    elif axis.kind == SPREAD:
        position = start + axis.low - tap * axis.dilation
        first = min(ceil_div(position - reach, axis.stride), axis.cells)
        stop = min(ceil_div(position + count, axis.stride), axis.cells)
        if first < stop:
            piece.low = position - first * axis.stride
            if axis.stride == 1:  # the same windows, mirrored
                piece.kind, piece.low = WINDOW, reach - piece.low
    piece.cells = stop - first
    return first


cdef inline ck_group* add_window(
    ck_group* last, Py_ssize_t first, Py_ssize_t taps
) noexcept nogil:
    """Extend the group `last`, or start the one after it."""
    if taps <= 0:
        first = taps = 0
    if last.windows == 1 and last.taps == taps:
        last.advance = first - last.first
    elif last.taps != taps or first != last.first + last.windows * last.advance:
        last += last.windows > 0
        last[0] = ck_group(0, taps, first, 0)
    last.windows += 1
    return last


cdef inline void list_windows(const Piece* piece, ck_group* last) noexcept nogil:
    cdef Py_ssize_t j = 0, position, skipped, whole
    cdef Py_ssize_t last_start = piece.cells - 1 - (piece.kernel - 1) * piece.dilation
    while j < piece.outputs:
        position = j * piece.stride - piece.low
        if 0 <= position <= last_start:
            whole = min(piece.outputs - j, ceil_div(last_start - position + 1, piece.stride))
            last += last.windows > 0
            last[0] = ck_group(whole, piece.kernel, position, min(piece.stride, piece.cells))
            j += whole
            continue
        skipped = min(ceil_div(-position, piece.dilation), piece.kernel - 1)
        position += skipped * piece.dilation
        last = add_window(
            last,
            position,
            min(piece.kernel - skipped, ceil_div(piece.cells - position, piece.dilation))
            if position >= 0 else 0,
        )
        j += 1


# Walks over consecutive bins without dividing.
cdef struct Bins:
    Py_ssize_t count, quotient, excess, remainder
    Py_ssize_t advance, length  # of the latest bin: to the next one's start, and its own


cdef inline Bins bins_from(const PoolAxis* axis, Py_ssize_t j) noexcept nogil:
    return Bins(
        axis.outputs, axis.cells // axis.outputs, axis.cells % axis.outputs,
        <Py_ssize_t>(<int128>j * axis.cells % axis.outputs), 0, 0,
    )


cdef inline void next_bin(Bins* bins) noexcept nogil:
    cdef bint carry = bins.remainder + bins.excess >= bins.count
    bins.remainder += bins.excess - carry * bins.count
    bins.advance = bins.quotient + carry
    bins.length = bins.advance + (bins.remainder > 0)


cdef inline void list_bins(const PoolAxis* axis, const Piece* piece, ck_group* last) noexcept nogil:
    cdef Bins bins = bins_from(axis, piece.low)
    cdef Py_ssize_t first = 0, _j
    for _j in range(piece.outputs):
        next_bin(&bins)
        last = add_window(last, first, min(bins.length - piece.stride, piece.kernel))
        first += bins.advance


cdef inline void list_spread(
    const PoolAxis* axis, const Piece* piece, ck_group* last
) noexcept nogil:
    cdef Py_ssize_t reach = (piece.kernel - 1) * piece.dilation, position, first, stop, i
    for i in range(piece.outputs):
        position = i + piece.low
        first = ceil_div(position - reach, piece.stride)
        stop = min(ceil_div(position + 1, piece.stride), piece.cells)
        if piece.dilation > 1 and first < stop:
            # Only cells with cell * stride = position, modulo the dilation, have a tap here.
            position -= first * piece.stride
            position = <Py_ssize_t>(<int128>position * axis.inverse % piece.dilation)
            first += min(position, stop - first)
        last = add_window(last, first, ceil_div(stop - first, piece.dilation))


cdef inline void list_groups(
    const PoolAxis* axis, const Piece* piece, ck_group* groups
) noexcept nogil:
    """Write the piece's windows, without their padding, as at most one group an output."""
    groups[0] = ck_group(0, 0, 0, 0)
    if piece.kind == WINDOW:
        list_windows(piece, groups)
    elif piece.kind == BINS:
        list_bins(axis, piece, groups)
    else:
        list_spread(axis, piece, groups)


cdef inline bint counts_every_tap(
    const PoolAxis* axis, Py_ssize_t start, Py_ssize_t count
) noexcept nogil:
    """Whether `count` windows from `start` all divide by the kernel's length."""
    return (
        axis.kind != BINS
        and start * axis.stride - axis.low >= axis.count_first
        and (start + count - 1) * axis.stride - axis.low + (axis.kernel - 1) * axis.dilation
        < axis.count_stop
    )


cdef inline void list_counts(
    const PoolAxis* axis, Py_ssize_t start, Py_ssize_t count, double* counts
) noexcept nogil:
    """This axis's factor of what each window divides by. An empty one divides its zero by 1."""
    cdef Py_ssize_t position, j
    cdef Bins bins
    if axis.kind == BINS:
        bins = bins_from(axis, start)
        for j in range(count):
            next_bin(&bins)
            counts[j] = bins.length
        return
    for j in range(count):
        position = (start + j) * axis.stride - axis.low
        counts[j] = max(
            1,
            min(axis.kernel, ceil_div(axis.count_stop - position, axis.dilation))
            - ceil_div(axis.count_first - position, axis.dilation),
        )
