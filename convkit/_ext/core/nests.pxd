# Strided boxes and padded axes: the index arithmetic that the drivers share.

from convkit._ext.kernels.rows cimport ck_dim
from convkit._ext.core.staging cimport CONSTANT, EDGE, REFLECT, WRAP

cdef enum:
    MAX_DIMS = 72  # NumPy's 64 axes, and a few to spare
    KERNEL_DIMS = 3  # the loops that a kernel runs itself

# Loops, outermost first. The first KERNEL_DIMS have one step each, so a kernel always finds
# enough of them.
cdef struct Box:
    int ndim
    ck_dim dims[MAX_DIMS + KERNEL_DIMS]


cdef inline void simplify(Box* box, const ck_dim* dims, int ndim) noexcept nogil:
    """Drop the loops of one step, and join those that continue each other."""
    cdef int i
    cdef ck_dim* last = &box.dims[KERNEL_DIMS - 1]
    cdef Py_ssize_t count
    for i in range(KERNEL_DIMS):
        box.dims[i] = ck_dim(1, 0, 0, 0)
    for i in range(ndim):
        count = dims[i].count
        if count == 1:
            continue
        if (
            last.count > 1
            and last.to_step == count * dims[i].to_step
            and last.from_step == count * dims[i].from_step
            and last.weight_step == count * dims[i].weight_step
        ):
            count *= last.count
        else:
            last += 1
        last[0] = dims[i]
        last.count = count
    box.ndim = last - box.dims + 1


cdef inline ck_dim* innermost(Box* box) noexcept nogil:
    return &box.dims[box.ndim - 1]


cdef inline ck_dim* kernel_dims(Box* box) noexcept nogil:
    return &box.dims[box.ndim - KERNEL_DIMS]


cdef inline Py_ssize_t take_run(Box* box, Py_ssize_t size) noexcept nogil:
    """Remove the innermost loop if its cells are adjacent on both sides. Returns a run's bytes."""
    cdef ck_dim* last = innermost(box)
    if last.to_step != size or last.from_step != size:
        return size
    box.ndim -= 1
    return size * last.count


cdef inline void sink(Box* box, int dim, int place) noexcept nogil:
    """Move a loop inwards, to `place`."""
    cdef ck_dim moved = box.dims[dim]
    cdef int i
    for i in range(dim, place):
        box.dims[i] = box.dims[i + 1]
    box.dims[place] = moved


# Where the loops outside the kernel's stand. Offsets are in bytes.
cdef struct Cursor:
    Py_ssize_t to, source, weight
    Py_ssize_t index[MAX_DIMS]


cdef inline void rewind(Cursor* cursor, const Box* box) noexcept nogil:
    cdef int i
    cursor.to = cursor.source = cursor.weight = 0
    for i in range(KERNEL_DIMS, box.ndim - KERNEL_DIMS):
        cursor.index[i] = 0


cdef inline bint advance(Cursor* cursor, const Box* box) noexcept nogil:
    """Go to the kernel's next call; False after the last."""
    cdef int i
    cdef Py_ssize_t steps
    for i in range(box.ndim - KERNEL_DIMS - 1, KERNEL_DIMS - 1, -1):
        steps = 1 if cursor.index[i] + 1 < box.dims[i].count else -cursor.index[i]
        cursor.index[i] += steps
        cursor.to += steps * box.dims[i].to_step
        cursor.source += steps * box.dims[i].from_step
        cursor.weight += steps * box.dims[i].weight_step
        if steps == 1:
            return True
    return False


cdef inline Py_ssize_t steps_below(Py_ssize_t distance, Py_ssize_t pitch) noexcept nogil:
    """How many of 0, pitch, 2 * pitch, ... are less than `distance`."""
    if distance <= 0:
        return 0
    return distance if pitch == 1 else (distance - 1) // pitch + 1


cdef inline Py_ssize_t share_start(
    Py_ssize_t items, Py_ssize_t tasks, Py_ssize_t task
) noexcept nogil:
    """The first item of a task, when each takes an even share of consecutive items."""
    return task * (items // tasks) + min(task, items % tasks)


# An axis as padding extends it. Position 0 is its first cell.
cdef struct Padded:
    Py_ssize_t first, stop  # the cells that cropping leaves
    Py_ssize_t end          # from here on lies the overhang, which is fill in every mode


cdef inline Padded padded_axis(Py_ssize_t size, Py_ssize_t low, Py_ssize_t high) noexcept nogil:
    return Padded(max(-low, 0), size + min(high, 0), size + high)


# Positions that copy the cells `cell`, `cell + pitch`, ..., or that are fill if `cell` is -1.
cdef struct Stretch:
    Py_ssize_t count, cell, pitch


cdef inline Stretch stretch_at(
    const Padded* axis, int mode, Py_ssize_t position, Py_ssize_t pitch, Py_ssize_t most
) noexcept nogil:
    """The longest stretch that starts `position`, `position + pitch`, ..., up to `most`."""
    cdef Py_ssize_t n = axis.stop - axis.first, i = position - axis.first, lap, laps
    if 0 <= i < n:
        return Stretch(min(most, steps_below(n - i, pitch)), position, pitch)
    if i < 0 and (mode == CONSTANT or mode == EDGE or n <= 1):
        most = min(most, steps_below(-i, pitch))
    if mode == CONSTANT or n <= 0 or position >= axis.end:
        return Stretch(most, -1, 0)
    if i > 0:
        most = min(most, steps_below(axis.end - position, pitch))
    if mode == EDGE or n == 1:
        return Stretch(most, axis.first if i < 0 else axis.stop - 1, 0)
    lap = n - (mode == REFLECT)
    laps = i // lap - (i % lap < 0)
    i = i % lap + (lap if i % lap < 0 else 0)
    most = min(most, steps_below(lap - i, pitch))
    if mode == WRAP or laps % 2 == 0:
        return Stretch(most, axis.first + i, pitch)
    return Stretch(most, axis.stop - 1 - i, -pitch)
