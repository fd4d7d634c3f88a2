# Copies a padded, strided box of a caller's array into scratch, and a box of results back.
#
# Kernels then see one arithmetic type, adjacent cells and no borders, whatever the array's
# dtype, byte order, strides and padding mode.

from convkit._ext.kernels.move cimport ck_movers

cdef enum:
    MAX_AXES = 12

cdef enum:  # in the order of _args.padding.MODES
    CONSTANT, EDGE, REFLECT, SYMMETRIC, WRAP

# An axis of the array as padding extends it. Position 0 is the array's first cell, so the
# low padding has negative positions.
cdef struct Extent:
    Py_ssize_t first, stop  # the cells that cropping leaves
    Py_ssize_t step         # bytes from a cell to the next

# The positions of one axis that a box takes: start, start + stride, ...
cdef struct Range:
    Py_ssize_t start, stride, count
    Py_ssize_t scratch_step  # bytes

cdef struct Source:
    const ck_movers* move
    int code           # how the array stores a cell
    int mode
    const void* fill   # of the arithmetic type
    int ndim
    Extent extent[MAX_AXES]

# In both directions, cells must be adjacent in scratch along one axis (or along none with
# count > 1), and every count is at least 1.
cdef void stage(
    const Source* source, const char* array, const Range* box, char* scratch
) noexcept nogil

# One axis of a box without padding. Steps are in bytes.
cdef struct Span:
    Py_ssize_t count, array_step, scratch_step

cdef void load_box(
    const ck_movers* move, char* scratch, const char* array, const Span* spans, int ndim, int code
) noexcept nogil
cdef void store_box(
    const ck_movers* move, char* array, const char* scratch, const Span* spans, int ndim, int code
) noexcept nogil

# The code of kernels/types.h for a real NumPy dtype; for a complex one, that of its parts.
cpdef int cell_code(dtype) except -1
