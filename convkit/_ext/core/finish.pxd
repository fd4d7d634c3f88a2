# The one step between a box of sums and the caller's array: it rounds them and stores them.
#
# A driver calls `finish_box` once for every box, while that is still in the cache, even if the
# kernels summed it in place. A bias is one more term of the sum, which they add in a register.

from convkit._ext.core.runtime cimport movers
from convkit._ext.core.staging cimport Span, store_box

# Filled in from _backends/cpu/finish.py, which explains the fields.
cdef struct Finish:
    int type, code
    bint in_place


cdef inline bint can_sum_in_place(const Finish* finish, const Span* spans, int ndim) noexcept nogil:
    """Whether the array can stand in for scratch, because the box lies alike in both."""
    cdef int a
    for a in range(ndim):
        if spans[a].count > 1 and spans[a].array_step != spans[a].scratch_step:
            return False
    return finish.in_place


cdef inline void finish_box(
    const Finish* finish, char* array, const char* sums, const Span* spans, int ndim
) noexcept nogil:
    """`sums` is `array` itself for a box that was summed in place."""
    if sums != array:
        store_box(movers(finish.type), array, sums, spans, ndim, finish.code)
