# Integer arithmetic that the drivers share.

cdef extern from *:
    ctypedef long long int128 "__int128"


cdef inline Py_ssize_t ceil_div(Py_ssize_t count, Py_ssize_t size) noexcept nogil:
    """How many of 0, size, 2 * size, ... are less than `count`. So it is never negative."""
    if count <= 0:
        return 0
    return count if size == 1 else (count - 1) // size + 1


cdef inline Py_ssize_t share_start(
    Py_ssize_t items, Py_ssize_t tasks, Py_ssize_t task
) noexcept nogil:
    """The first item of a task, when each takes an even share of consecutive items."""
    return task * (items // tasks) + min(task, items % tasks)
