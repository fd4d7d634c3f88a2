# A Winograd transform in up to three dimensions: one pass for each axis.

cimport numpy as cnp

from convkit._ext.kernels.winograd cimport ck_transform_pass, ck_transform

# Filled in from _backends/cpu/conv/transforms.py. Between passes the values rest in two
# spare buffers, which hold `width` vectors for each point.
cdef struct Transform:
    ck_transform kernel
    int axes
    ck_transform_pass passes[3]  # `count` is for one item
    Py_ssize_t width, vector_bytes, spare_bytes


cdef inline int read_transform(Transform* transform, ck_transform kernel, given) except -1:
    """`given` must outlive `transform`, which points into it."""
    cdef cnp.ndarray rows
    cdef ck_transform_pass* one
    transform.kernel, transform.axes = kernel, len(given.passes)
    transform.width, transform.vector_bytes = given.width, given.vector_bytes
    transform.spare_bytes = given.spare_bytes
    for i in range(transform.axes):
        one = &transform.passes[i]
        rows, one.count, one.from_step, one.to_step, one.points, one.cells = given.passes[i]
        one.rows = <Py_ssize_t*>cnp.PyArray_DATA(rows)
    return 0


cdef inline bint apply(
    const Transform* transform, char* target, const char* source, Py_ssize_t items,
    Py_ssize_t vectors, const char* bias, char* spare,
) noexcept nogil:
    """Transform `items` tiles of `vectors` vectors. Returns whether a result is not finite."""
    cdef const char* given
    cdef char* made
    cdef ck_transform_pass one
    cdef Py_ssize_t at, count, done = 0
    cdef int i, last = transform.axes - 1, spoilt = 0
    while done < vectors:
        count, at = min(transform.width, vectors - done), done * transform.vector_bytes
        given = source + at
        for i in range(transform.axes):
            one = transform.passes[i]
            one.count *= items
            made = target + at if i == last else spare + i * transform.spare_bytes
            spoilt |= transform.kernel(
                &one, made, given, count, bias + at if bias and i == last else NULL
            )
            given = made
        done += count
    return spoilt
