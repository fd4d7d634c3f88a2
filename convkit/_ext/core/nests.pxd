# Nests of strided loops, of which a kernel runs the innermost three.

from convkit._ext.core.boxes cimport MAX_DIMS
from convkit._ext.kernels.rows cimport ck_dim

cdef enum:
    KERNEL_DIMS = 3  # the loops that a kernel runs itself
    SHORT_LOOP = 4   # an innermost loop of so few short runs gives way to a longer one
    SHORT_RUN = 32

# Loops, outermost first. The first KERNEL_DIMS have one step each, so a kernel always finds
# enough of them.
cdef struct Nest:
    int ndim
    ck_dim dims[MAX_DIMS + KERNEL_DIMS]


cdef inline void simplify(Nest* nest, const ck_dim* dims, int ndim) noexcept nogil:
    """Drop the loops of one step, and join those that continue each other."""
    cdef int i
    cdef ck_dim* last = &nest.dims[KERNEL_DIMS - 1]
    cdef Py_ssize_t count
    for i in range(KERNEL_DIMS):
        nest.dims[i] = ck_dim(1, 0, 0, 0)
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
    nest.ndim = last - nest.dims + 1


cdef inline ck_dim* innermost(Nest* nest) noexcept nogil:
    return &nest.dims[nest.ndim - 1]


cdef inline ck_dim* kernel_dims(Nest* nest) noexcept nogil:
    return &nest.dims[nest.ndim - KERNEL_DIMS]


cdef inline Py_ssize_t take_run(Nest* nest, Py_ssize_t size) noexcept nogil:
    """Remove the innermost loop if its cells are adjacent on both sides. Returns a run's bytes."""
    cdef ck_dim* last = innermost(nest)
    if last.to_step != size or last.from_step != size:
        return size
    nest.ndim -= 1
    return size * last.count


cdef inline void sink(Nest* nest, int dim, int place) noexcept nogil:
    """Move a loop inwards, to `place`."""
    cdef ck_dim moved = nest.dims[dim]
    cdef int i
    for i in range(dim, place):
        nest.dims[i] = nest.dims[i + 1]
    nest.dims[place] = moved


# Where the loops outside the kernel's stand. Offsets are in bytes.
cdef struct Cursor:
    Py_ssize_t to, source, weight
    Py_ssize_t index[MAX_DIMS]


cdef inline void rewind(Cursor* cursor, const Nest* nest) noexcept nogil:
    cdef int i
    cursor.to = cursor.source = cursor.weight = 0
    for i in range(KERNEL_DIMS, nest.ndim - KERNEL_DIMS):
        cursor.index[i] = 0


cdef inline bint advance(Cursor* cursor, const Nest* nest) noexcept nogil:
    """Go to the kernel's next call; False after the last."""
    cdef int i
    cdef Py_ssize_t steps
    for i in range(nest.ndim - KERNEL_DIMS - 1, KERNEL_DIMS - 1, -1):
        steps = 1 if cursor.index[i] + 1 < nest.dims[i].count else -cursor.index[i]
        cursor.index[i] += steps
        cursor.to += steps * nest.dims[i].to_step
        cursor.source += steps * nest.dims[i].from_step
        cursor.weight += steps * nest.dims[i].weight_step
        if steps == 1:
            return True
    return False


cdef inline int longer_loop(Nest* nest, Py_ssize_t run) noexcept nogil:
    """A loop that would serve a kernel better than the innermost one, or -1."""
    cdef int i
    if run <= SHORT_RUN and innermost(nest).count <= SHORT_LOOP:
        for i in range(nest.ndim - 2, KERNEL_DIMS - 1, -1):
            if nest.dims[i].count > 2 * SHORT_LOOP:
                return i
    return -1
