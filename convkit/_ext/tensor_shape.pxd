# Arm's TensorShape. The functions on ShapeData need no GIL, return a ShapeStatus unless they say
# otherwise, and leave their results untouched on failure.

from libc.stdint cimport int64_t

cdef enum:
    SHAPE_MAX_DIMENSIONS = 6

cdef enum ShapeStatus:
    SHAPE_OK = 0
    SHAPE_OUT_OF_RANGE = -1  # a dimension number, a count or a negative length
    SHAPE_OVERFLOW = -2      # a product is beyond 2**63 - 1
    SHAPE_INCOMPATIBLE = -3  # the shapes do not broadcast

# Fastest dimension first. Values past `num_dimensions` are 1, or all 0 in the empty shape.
cdef struct ShapeData:
    int num_dimensions
    int64_t values[SHAPE_MAX_DIMENSIONS]

cdef ShapeStatus shape_init(ShapeData* shape, const int64_t* dims, int64_t count) noexcept nogil
cdef ShapeStatus shape_set(
    ShapeData* shape, int64_t dimension, int64_t value, bint apply_dim_correction,
    bint increase_dim_unit,
) noexcept nogil
cdef ShapeStatus shape_remove_dimension(ShapeData* shape, int64_t n) noexcept nogil
cdef ShapeStatus shape_collapse(ShapeData* shape, int64_t n, int64_t first) noexcept nogil
cdef ShapeStatus shape_shift_right(ShapeData* shape, int64_t step) noexcept nogil
# Broadcasts `other` into `shape`.
cdef ShapeStatus shape_broadcast(ShapeData* shape, const ShapeData* other) noexcept nogil
# The product of dimensions first..stop-1, or a ShapeStatus, which is negative.
cdef int64_t shape_size(const ShapeData* shape, int64_t first, int64_t stop) noexcept nogil
cdef bint shape_equal(const ShapeData* a, const ShapeData* b) noexcept nogil


cdef class TensorShape:
    cdef ShapeData data
