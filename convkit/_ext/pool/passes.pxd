# One pass of a pool. See passes.pyx.

from convkit._ext.pool.axes cimport Piece
from convkit._ext.pool.worker cimport Pool, Worker
from convkit._ext.kernels.pool cimport ck_pass

# Reduce axis `a` with the kernel that suits its shape.
cdef void run_pass(Worker* worker, int a, const Piece* piece, const ck_pass* given) noexcept nogil

# Whether that kernel loads only bytes of the caller's array, given the offsets there at which the
# pass's cells begin and end.
cdef bint stays_inside(
    const Pool* pool, const ck_pass* p, const Piece* piece, Py_ssize_t begin, Py_ssize_t end
) noexcept nogil

# Run a pass whose groups are listed, with vectors along its inner axis.
cdef void across(const Pool* pool, const ck_pass* p) noexcept nogil


cdef inline bint is_narrow(const Pool* pool, Py_ssize_t inner) noexcept nogil:
    """Whether an inner axis fills so little of a vector that transposing it pays."""
    return inner == 1 or 3 * inner <= pool.move.lanes
