# Copies a padded, strided box of a caller's array into scratch.
#
# Kernels then see one arithmetic type, adjacent cells and no borders, whatever the array's
# dtype, byte order, strides and padding mode.

from convkit._ext.core.padding cimport Padded
from convkit._ext.kernels.move cimport ck_movers
from convkit._ext.kernels.types cimport ck_activation

cdef enum:
    MAX_AXES = 12

# The positions of one axis that a box takes: start, start + stride, ...
cdef struct Range:
    Py_ssize_t start, stride, count
    Py_ssize_t scratch_step  # bytes

cdef struct Source:
    const ck_movers* move
    int code           # how the array stores a cell
    const void* fill   # of the arithmetic type
    int ndim
    Padded padded[MAX_AXES]
    int modes[MAX_AXES]
    Py_ssize_t steps[MAX_AXES]  # bytes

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
# A plain copy. Sums leave through `finish_box` instead.
cdef void store_box(
    const ck_movers* move, char* array, const char* scratch, const Span* spans, int ndim, int code
) noexcept nogil

cdef void fill_box(
    const ck_movers* move, char* scratch, const void* value, const Span* spans, int ndim
) noexcept nogil

# Make each sum activation(sum + add). `add` may be NULL. Both have the steps of scratch.
cdef void activate_box(
    const ck_movers* move, char* sums, const char* add, const Span* spans, int ndim,
    const ck_activation* activation,
) noexcept nogil

# The code of kernels/types.h for a real NumPy dtype; for a complex one, that of its parts.
cpdef int cell_code(dtype) except -1
