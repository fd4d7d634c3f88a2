# Cuts any number of axes into boxes, which are numbered in C order.

from convkit._ext.core.counting cimport ceil_div

cdef enum:
    MAX_DIMS = 72  # NumPy's 64 axes, and a few to spare

# How one axis is cut. A box takes up to `length` of its `size` places, `spread` apart.
cdef struct Cut:
    Py_ssize_t size, length, spread, boxes

cdef struct Box:
    Py_ssize_t cells
    Py_ssize_t start[MAX_DIMS]
    Py_ssize_t count[MAX_DIMS]


cdef inline Cut cut_axis(Py_ssize_t size, Py_ssize_t length, Py_ssize_t spread) noexcept nogil:
    return Cut(size, length, spread, spread * ceil_div(ceil_div(size, spread), length))


cdef inline Py_ssize_t count_boxes(const Cut* cuts, int ndim) noexcept nogil:
    cdef Py_ssize_t boxes = 1
    cdef int a
    for a in range(ndim):
        boxes *= cuts[a].boxes
    return boxes


cdef inline void find_box(const Cut* cuts, int ndim, Py_ssize_t number, Box* box) noexcept nogil:
    """A box can be empty only if an axis is spread."""
    cdef const Cut* cut
    cdef Py_ssize_t own
    cdef int a
    box.cells = 1
    for a in range(ndim - 1, -1, -1):
        cut = &cuts[a]
        box.start[a], box.count[a] = 0, cut.size
        if cut.boxes > 1:
            own, number = number % cut.boxes, number // cut.boxes
            box.start[a] = own * cut.length
            if cut.spread > 1:
                box.start[a] = own % cut.spread + own // cut.spread * cut.length * cut.spread
            box.count[a] = min(cut.length, ceil_div(cut.size - box.start[a], cut.spread))
        box.cells *= box.count[a]
