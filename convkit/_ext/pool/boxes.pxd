# One box of a pool. See boxes.pyx.

from convkit._ext.core.boxes cimport Box
from convkit._ext.pool.worker cimport Cells, Worker

# Reduce the box's windows into `to`. Returns whether an average has been divided already.
cdef bint reduce_box(Worker* worker, const Box* box, Cells to) noexcept nogil

# The same for one slice of the box's chunks, which is never divided.
cdef void reduce_slice(Worker* worker, const Box* box, Py_ssize_t number, Cells to) noexcept nogil

# Reduce `count` partial results of `cells` cells each. None gives empty windows.
cdef void merge(
    const Worker* worker, const char* slots, Py_ssize_t count, Py_ssize_t cells, Cells to
) noexcept nogil

# Divide a dense box of values, one for each forward window, by those windows' counts.
cdef void divide_box(
    Worker* worker, char* values, const Py_ssize_t* start, const Py_ssize_t* count, Py_ssize_t cells
) noexcept nogil

# Leaves the int64 indices of a CK_ARGMAX box in `worker.wide_indices`.
cdef void find_winners(Worker* worker, const Box* box) noexcept nogil
