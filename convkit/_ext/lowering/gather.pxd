# Copies an array, as padding extends it, along any loops. `pad` and `im2col` are both this.
#
# Each loop of the target moves along one axis of the source, and an axis has at most two loops
# (its taps and its windows). Cells are `size` opaque bytes.

from convkit._ext.core.boxes cimport MAX_DIMS
from convkit._ext.core.padding cimport Padded

cdef struct SourceAxis:
    Padded padded
    Py_ssize_t start  # the position at which all its loops begin
    Py_ssize_t step   # bytes from a cell to the next
    const char* fills[2]  # before and after the cells

cdef struct Loop:
    Py_ssize_t count
    Py_ssize_t pitch    # positions from a step to the next; at least 1
    Py_ssize_t to_step  # bytes
    int axis
    bint is_taps

cdef struct Gather:
    const char* array
    Py_ssize_t size
    int mode
    const char* fill  # the only fill; or NULL to use the axes' own, of which later ones win
    int axis_count, loop_count
    SourceAxis axes[MAX_DIMS]
    Loop loops[MAX_DIMS]  # in the target's order

# Write the box that `loops` describe, in place of `g.loops`, from the positions `starts`.
# Every count is at least 1. One thread does it all.
cdef void gather(
    const Gather* g, const Py_ssize_t* starts, const Loop* loops, char* to, bint stream
) noexcept nogil
