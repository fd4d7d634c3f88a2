"""Boxes of cells, between a caller's array and scratch. See staging.pxd."""

from libc.stdlib cimport labs

cimport convkit._ext.kernels.types as types
from convkit._ext.kernels.move cimport ck_block

cdef enum:
    LOAD, STORE, FILL

cdef dict CODES = {
    "f4": types.CK_F32, "f8": types.CK_F64, "f2": types.CK_F16,
    "c8": types.CK_F32, "c16": types.CK_F64,
    "i8": types.CK_I64, "i4": types.CK_I32, "i2": types.CK_I16, "i1": types.CK_I8,
    "u8": types.CK_U64, "u4": types.CK_U32, "u2": types.CK_U16, "u1": types.CK_U8,
    "b1": types.CK_BOOL,
}


cpdef int cell_code(dtype) except -1:
    return CODES[dtype.str[1:]] + (0 if dtype.isnative else types.CK_SWAPPED)


cdef inline void take(ck_block* block, int slot, Span* spans, int* ndim, int axis) noexcept nogil:
    """Move an axis from `spans` into the block; -1 stands for an axis of one cell."""
    cdef int i
    if axis < 0:
        block.count[slot] = 1
        block.array_step[slot] = block.scratch_step[slot] = 0
        return
    block.count[slot] = spans[axis].count
    block.array_step[slot] = spans[axis].array_step
    block.scratch_step[slot] = spans[axis].scratch_step
    ndim[0] -= 1
    for i in range(axis, ndim[0]):
        spans[i] = spans[i + 1]


cdef void move_box(
    const ck_movers* move, int action, char* scratch, char* array, const Span* given, int count,
    int code,
) noexcept nogil:
    """Hand the three best axes to a kernel, and loop over the others."""
    cdef Span spans[MAX_AXES]
    cdef Py_ssize_t index[MAX_AXES]
    cdef ck_block block
    cdef int a, ndim = 0, columns = -1, rows
    for a in range(count):
        if given[a].count == 1:
            continue
        if (
            ndim
            and spans[ndim - 1].array_step == given[a].count * given[a].array_step
            and spans[ndim - 1].scratch_step == given[a].count * given[a].scratch_step
        ):
            spans[ndim - 1].count *= given[a].count
            spans[ndim - 1].array_step = given[a].array_step
            spans[ndim - 1].scratch_step = given[a].scratch_step
        else:
            spans[ndim] = given[a]
            index[ndim] = 0
            ndim += 1
        if given[a].scratch_step == move.size:
            columns = ndim - 1
    take(&block, 2, spans, &ndim, columns)
    rows = ndim - 1
    if action != FILL:
        # If the array is dense along another axis than scratch is, the kernel transposes.
        for a in range(ndim):
            if 0 < labs(spans[a].array_step) < labs(spans[rows].array_step):
                rows = a
    take(&block, 1, spans, &ndim, rows)
    take(&block, 0, spans, &ndim, ndim - 1)

    while True:
        if action == LOAD:
            move.load(scratch, array, &block, code)
        elif action == STORE:
            move.store(array, scratch, &block, code)
        else:
            move.fill(scratch, array, &block)
        a = ndim - 1
        while a >= 0 and index[a] == spans[a].count - 1:
            scratch -= index[a] * spans[a].scratch_step
            array -= index[a] * spans[a].array_step
            index[a] = 0
            a -= 1
        if a < 0:
            return
        index[a] += 1
        scratch += spans[a].scratch_step
        array += spans[a].array_step


cdef void load_box(
    const ck_movers* move, char* scratch, const char* array, const Span* spans, int ndim, int code
) noexcept nogil:
    move_box(move, LOAD, scratch, <char*>array, spans, ndim, code)


cdef void store_box(
    const ck_movers* move, char* array, const char* scratch, const Span* spans, int ndim, int code
) noexcept nogil:
    move_box(move, STORE, <char*>scratch, array, spans, ndim, code)


# Consecutive positions of a box that copy evenly spaced cells, or that are all fill.
cdef struct Run:
    Py_ssize_t count, cell, stride
    bint is_fill


cdef inline Py_ssize_t within(Py_ssize_t distance, Py_ssize_t stride) noexcept nogil:
    """How many steps of `stride`, the zeroth included, stay below a positive `distance`."""
    return distance if stride == 1 else (distance - 1) // stride + 1


cdef inline Run next_run(
    const Extent* extent, int mode, Py_ssize_t position, Py_ssize_t stride, Py_ssize_t most
) noexcept nogil:
    cdef Py_ssize_t n = extent.stop - extent.first, i = position - extent.first, period
    cdef Run run = Run(most, 0, stride, False)
    if n <= 0:
        run.is_fill = True
        return run
    if 0 <= i < n:
        run.count = within(n - i, stride)
    elif mode == CONSTANT or mode == EDGE or n == 1:
        run.is_fill = mode == CONSTANT
        run.stride = 0
        if i < 0:
            run.count = within(-i, stride)
        i = 0 if i < 0 else n - 1
    else:
        period = n if mode == WRAP else 2 * n - 2 * (mode == REFLECT)
        i %= period
        if i < 0:
            i += period
        if i < n:
            run.count = within(n - i, stride)
        else:
            run.count = within(period - i, stride)
            run.stride = -stride
            i = period - i - (mode == SYMMETRIC)
    run.cell = i + extent.first
    run.count = min(run.count, most)
    return run


cdef void stage_from(
    const Source* source, int axis, const char* array, const Range* box, char* scratch, Span* spans
) noexcept nogil:
    """Split `axis` into runs, given one run of each earlier axis in `spans`."""
    cdef Span whole[MAX_AXES]
    cdef const Range* along = &box[axis]
    cdef const Extent* extent = &source.extent[axis]
    cdef Py_ssize_t done = 0
    cdef Run run
    cdef int a
    while done < along.count:
        run = next_run(
            extent, source.mode, along.start + done * along.stride, along.stride, along.count - done
        )
        spans[axis].count = run.count
        spans[axis].array_step = run.stride * extent.step if run.count > 1 else 0
        spans[axis].scratch_step = along.scratch_step
        if run.is_fill:
            for a in range(source.ndim):
                whole[a] = Span(box[a].count, 0, box[a].scratch_step)
                if a <= axis:
                    whole[a].count = spans[a].count
            move_box(source.move, FILL, scratch, <char*>source.fill, whole, source.ndim, 0)
        elif axis + 1 < source.ndim:
            stage_from(source, axis + 1, array + run.cell * extent.step, box, scratch, spans)
        else:
            load_box(
                source.move, scratch, array + run.cell * extent.step, spans, source.ndim,
                source.code,
            )
        done += run.count
        scratch += run.count * along.scratch_step


cdef void stage(
    const Source* source, const char* array, const Range* box, char* scratch
) noexcept nogil:
    cdef Span spans[MAX_AXES]
    stage_from(source, 0, array, box, scratch, spans)
