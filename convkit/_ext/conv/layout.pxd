# How a convolution is cut into boxes of windows, and how a box lies in scratch.
#
# Every dimension of x is an axis with taps and windows. The batch has one tap, and the channels
# have one window. _backends/cpu/conv/layout.py fills these structures in, and explains the
# fields. Steps are in bytes.

from convkit._ext.core.boxes cimport Box, Cut, find_box
from convkit._ext.core.finish cimport Ending, Finish
from convkit._ext.core.staging cimport MAX_AXES, Source
from convkit._ext.kernels.move cimport ck_movers

cdef enum:  # roles
    OUTER, ROW, INNER, TERM

cdef enum:  # what a step leads through
    STAGED, RESULT, SET, IN_Y, IN_X

cdef struct BoxAxis:
    Py_ssize_t windows, low, first, stop, x_step, y_step  # these come with each call
    Py_ssize_t taps, stride, dilation
    Py_ssize_t role, box, chunk, spread, tile, weave
    Py_ssize_t segments, gather, window_cells, tap_cells, cell_step, segment_step
    Py_ssize_t steps[5]

cdef struct Layout:
    int ndim, type
    int part_axis  # of the real and imaginary parts of x, which have their own fill; or -1
    BoxAxis axes[MAX_AXES]
    Cut window_cuts[MAX_AXES]
    Cut tap_cuts[MAX_AXES]
    Source source
    Finish finish
    Ending ending
    Py_ssize_t boxes, chunks, terms
    # Filters come in equal banks, each at its own offset in y. Within one, each `run` of them are
    # adjacent cells of y.
    Py_ssize_t filters, bank, run, filter_step
    const Py_ssize_t* bank_offsets

# The taps that are staged together. They are terms first, ..., first + depth - 1 of each sum.
cdef struct Chunk:
    Box taps
    Py_ssize_t first, depth

cdef class CompiledLayout:
    cdef Layout layout
    cdef object kept
    cdef Py_ssize_t most(self, int role) noexcept

# Give a layout the lengths and steps of a `Problem`, which need only be like the planned one.
cdef int fit_layout(Layout* layout, problem) except -1

# Give it the `Ending` of _backends/cpu/conv/ending.py, or None. Scratch has its sums at `sums_at`,
# and grows by as much if there is an `add`.
cdef int fit_ending(
    Layout* layout, ending, y, Py_ssize_t sums_at, Py_ssize_t sums_bytes, Py_ssize_t* scratch_bytes
) except -1

cdef bint reaches_padding(const Layout* layout, const Box* box) noexcept nogil

cdef void find_chunk(const Layout* layout, Py_ssize_t index, Chunk* part) noexcept nogil

# The weight set of the box's first window.
cdef Py_ssize_t first_set(const Layout* layout, const Box* box) noexcept nogil

# The number of windows along the axes of a role.
cdef Py_ssize_t count_of(const Layout* layout, const Box* box, int role) noexcept nogil

# Write the offset of each window (or tile) along the axes of a role, and return their number.
cdef Py_ssize_t list_offsets(
    const Layout* layout, const Box* box, int role, int through, Py_ssize_t* offsets
) noexcept nogil

# Where each term of a chunk lies in x, for a window that reaches no padding.
cdef object list_terms(const Layout* layout)

cdef void stage_box(
    const Layout* layout, const char* x, const char* fill, const Box* box, const Box* taps,
    char* scratch,
) noexcept nogil

# The address in y of the box's first window.
cdef char* box_origin(const Layout* layout, char* y, const Box* box) noexcept nogil

# Finish `count` filters of a box, which are `step` apart in scratch, into y; or load them from it.
cdef void move_filters(
    const Layout* layout, char* y, const Box* box, Py_ssize_t first, Py_ssize_t count,
    char* scratch, Py_ssize_t step, bint to_y,
) noexcept nogil

# Turn `filters` rows of `depth` weights into `depth` rows of `panel`, with zeros at their ends.
cdef void pack_panel(
    const ck_movers* move, int type, char* packed, Py_ssize_t panel, const char* w,
    Py_ssize_t w_step, Py_ssize_t filters, Py_ssize_t depth,
) noexcept nogil


cdef inline void find_windows(const Layout* layout, Py_ssize_t number, Box* box) noexcept nogil:
    find_box(layout.window_cuts, layout.ndim, number, box)


cdef inline void step_through_x(Layout* layout) noexcept nogil:
    """For boxes that are read where they lie, and so must reach no padding."""
    cdef int a
    for a in range(layout.ndim):
        layout.axes[a].steps[STAGED] = layout.axes[a].steps[IN_X]


cdef inline const char* cells_in_x(
    const Layout* layout, const char* x, const Box* box, const Box* taps
) noexcept nogil:
    """The first tap of a box's first window."""
    cdef const BoxAxis* axis
    cdef int a
    for a in range(layout.ndim):
        axis = &layout.axes[a]
        x += (box.start[a] * axis.stride + taps.start[a] * axis.dilation - axis.low) * axis.x_step
    return x
