# A box's filters are shared out in ranges, finely enough that a fast thread can relieve a slow one.
# A thread mostly takes the ranges of a box one after another, and then prepares the box only once.

from convkit._ext.core.counting cimport ceil_div
from convkit._ext.core.runtime cimport Team, task_count


cdef inline Py_ssize_t finer_range(
    Team team, Py_ssize_t boxes, Py_ssize_t filters, Py_ssize_t planned, Py_ssize_t unit
) noexcept nogil:
    """Filters in a range: whole units, or as `planned` if that gives enough tasks."""
    cdef Py_ssize_t ranges = ceil_div(task_count(team, boxes * filters), boxes)
    return min(planned, ceil_div(filters, ranges * unit) * unit)


cdef inline bint still_holds(char* scratch, Py_ssize_t box) noexcept nogil:
    """Whether this thread's last task had the same box. It takes the first word of the scratch."""
    cdef Py_ssize_t* held = <Py_ssize_t*>scratch
    cdef bint same = held[0] == box + 1
    held[0] = box + 1
    return same
