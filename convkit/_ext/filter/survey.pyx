"""What a transform must know of a block's values, from one pass over them."""

cimport numpy as cnp

from convkit._ext.core.counting cimport ceil_div
from convkit._ext.core.runtime cimport cellwise_kernels
from convkit._ext.core.staging cimport cell_code

import numpy as np

cnp.import_array()


def survey(cnp.ndarray cells not None, Py_ssize_t group):
    """For C-contiguous floats: the largest magnitudes, or NaN, over each `group` of places on the
    first axis; whether any cell is negative; and whether any has a fraction."""
    cdef Py_ssize_t row, rows = len(cells), count = cells.size // rows
    cdef Py_ssize_t size = cells.itemsize
    cdef cnp.ndarray largest = np.zeros((ceil_div(rows, group), *np.shape(cells)[1:]), cells.dtype)
    cdef int found = 0, type = cell_code(cells.dtype)
    cdef char* to = cnp.PyArray_BYTES(largest)
    cdef char* source = cnp.PyArray_BYTES(cells)
    if group == 1:
        rows, count = 1, rows * count
    with nogil:
        for row in range(rows):
            found |= cellwise_kernels(type).survey(
                to + row // group * count * size, source + row * count * size, count
            )
    return largest, bool(found & 1), bool(found & 2)
