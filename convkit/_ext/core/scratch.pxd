# Carves a task's scratch into parts.

cdef enum:
    LINE_BYTES = 64  # of the cache; no vector is wider


cdef inline Py_ssize_t whole_lines(Py_ssize_t size) noexcept nogil:
    return (size + LINE_BYTES - 1) & ~(LINE_BYTES - 1)


cdef inline Py_ssize_t claim(Py_ssize_t* used, Py_ssize_t size) noexcept nogil:
    """Set aside `size` bytes, and a vector more for a kernel to overrun. Returns their offset."""
    cdef Py_ssize_t offset = used[0]
    used[0] += whole_lines(size) + LINE_BYTES
    return offset
