# The one step between a box of sums and the caller's array: it rounds them and stores them.
#
# A driver calls `finish_box` once for every box, while that is still in the cache, even if the
# kernels summed it in place. A bias is one more term of the sum, which they add in a register. A
# whole layer's `add` and activation come just before, from `end_box`, unless a kernel applies those
# in its registers too.

from convkit._ext.core.runtime cimport movers
from convkit._ext.core.staging cimport MAX_AXES, Span, activate_box, load_box, store_box
from convkit._ext.kernels.types cimport CK_CLIP, CK_LINEAR, ck_activation

# Filled in from _backends/cpu/finish.py, which explains the fields.
cdef struct Finish:
    int type, code
    bint in_place

# All zeros ask for nothing.
cdef struct Ending:
    ck_activation activation
    bint adds
    Py_ssize_t add   # bytes from a cell of the result to that of `add`, which lies alike
    Py_ssize_t room  # bytes from sums in scratch to as much free scratch


cdef inline bint adds_result(const Ending* ending) noexcept nogil:
    """Whether `add` is the result itself, which must then hold no unfinished sum."""
    return ending.adds and not ending.add


cdef inline bint take_clip(Ending* ending, ck_activation* clip) noexcept nogil:
    """If a clip is all of an ending, move it to where a kernel will find it."""
    if ending.adds or ending.activation.kind != CK_CLIP:
        return False
    clip[0], ending.activation.kind = ending.activation, CK_LINEAR
    return True


cdef inline bint can_sum_in_place(const Finish* finish, const Span* spans, int ndim) noexcept nogil:
    """Whether the array can stand in for scratch, because the box lies alike in both."""
    cdef int a
    for a in range(ndim):
        if spans[a].count > 1 and spans[a].array_step != spans[a].scratch_step:
            return False
    return finish.in_place


cdef inline void end_box(
    const Finish* finish, const Ending* ending, char* array, char* sums, const Span* spans, int ndim
) noexcept nogil:
    cdef Span in_array[MAX_AXES]
    cdef char* add = NULL
    cdef int a
    if not ending.adds and ending.activation.kind == CK_LINEAR:
        return
    if sums == array:
        for a in range(ndim):
            in_array[a] = Span(spans[a].count, spans[a].array_step, spans[a].array_step)
        spans, add = in_array, array + ending.add if ending.adds else NULL
    elif ending.adds:
        add = sums + ending.room
        load_box(movers(finish.type), add, array + ending.add, spans, ndim, finish.code)
    activate_box(movers(finish.type), sums, add, spans, ndim, &ending.activation)


cdef inline void finish_box(
    const Finish* finish, char* array, const char* sums, const Span* spans, int ndim
) noexcept nogil:
    """`sums` is `array` itself for a box that was summed in place."""
    if sums != array:
        store_box(movers(finish.type), array, sums, spans, ndim, finish.code)
