# How a convolution is cut into boxes of windows, and how a box lies in scratch.
#
# Every dimension of x is an axis with taps and windows. The batch has one tap, and the channels
# have one window. _backends/cpu/conv/layout.py fills these structures in, and explains the
# fields. Steps are in bytes.

from convkit._ext.kernels.move cimport ck_movers
from convkit._ext.core.staging cimport MAX_AXES, Source

cdef enum:  # roles
    OUTER, ROW, INNER, TERM

cdef enum:  # what a step leads through
    STAGED, RESULT, SET

cdef struct Axis:
    Py_ssize_t windows, taps, stride, dilation, low, first, stop, x_step, y_step
    Py_ssize_t role, block, tap_block, spread, tile, weave
    Py_ssize_t segments, gather, window_cells, tap_cells, cell_step, segment_step
    Py_ssize_t steps[3]

cdef struct Layout:
    int ndim, type, y_code
    int part_axis  # of the real and imaginary parts of x, which have their own fill; or -1
    Axis axes[MAX_AXES]
    Source source
    Py_ssize_t boxes, passes, terms
    # Filters come in equal runs, each at its own offset in y.
    Py_ssize_t filters, run, filter_step
    const Py_ssize_t* run_offsets

# Windows, or taps, along each axis.
cdef struct Box:
    Py_ssize_t start[MAX_AXES]
    Py_ssize_t count[MAX_AXES]

# The taps that are staged together. They are terms first, ..., first + depth - 1 of each sum.
cdef struct Pass:
    Box taps
    Py_ssize_t first, depth

cdef class Tiling:
    cdef Layout layout
    cdef object kept
    cdef Py_ssize_t most(self, int role) noexcept

cdef void box_at(const Layout* layout, Py_ssize_t index, Box* box) noexcept nogil
cdef void pass_at(const Layout* layout, Py_ssize_t index, Pass* part) noexcept nogil

# The weight set of the box's first window.
cdef Py_ssize_t first_set(const Layout* layout, const Box* box) noexcept nogil

# The number of windows along the axes of a role.
cdef Py_ssize_t count_of(const Layout* layout, const Box* box, int role) noexcept nogil

# Write the offset of each window (or tile) along the axes of a role, and return their number.
cdef Py_ssize_t list_offsets(
    const Layout* layout, const Box* box, int role, int through, Py_ssize_t* offsets
) noexcept nogil

cdef void stage_box(
    const Layout* layout, const char* x, const char* fill, const Box* box, const Box* taps,
    char* scratch,
) noexcept nogil

# The address in y of the box's first window.
cdef char* box_origin(const Layout* layout, char* y, const Box* box) noexcept nogil

# Copy `count` filters of a box from scratch, where they are `step` apart, to y; or back.
cdef void move_filters(
    const Layout* layout, char* y, const Box* box, Py_ssize_t first, Py_ssize_t count,
    char* scratch, Py_ssize_t step, bint to_y,
) noexcept nogil

# Turn `filters` rows of `depth` weights into `depth` rows of `panel`, with zeros at their ends.
cdef void pack_panel(
    const ck_movers* move, int type, char* packed, Py_ssize_t panel, const char* w,
    Py_ssize_t w_step, Py_ssize_t filters, Py_ssize_t depth,
) noexcept nogil


cdef inline Py_ssize_t pieces(Py_ssize_t count, Py_ssize_t size) noexcept nogil:
    return (count + size - 1) // size


cdef inline Py_ssize_t claim(Py_ssize_t* used, Py_ssize_t size) noexcept nogil:
    """Set aside `size` bytes of scratch, and a vector more. Returns their offset."""
    cdef Py_ssize_t offset = used[0]
    used[0] += pieces(size, 64) * 64 + 64
    return offset
