"""Boxes of cells, between a caller's array and scratch. See staging.pxd."""

from libc.stdlib cimport labs

cimport convkit._ext.kernels.types as types
from convkit._ext.core.padding cimport Stretch, stretch_at
from convkit._ext.core.runtime cimport movers
from convkit._ext.kernels.move cimport ck_block

cdef enum:
    LOAD, STORE, FILL, ACTIVATE

# By kind, and then by size. BFLOAT16 is the only record that reaches arithmetic.
cdef dict CODES = {
    "f": {4: types.CK_F32, 8: types.CK_F64, 2: types.CK_F16},
    "c": {8: types.CK_F32, 16: types.CK_F64},
    "i": {8: types.CK_I64, 4: types.CK_I32, 2: types.CK_I16, 1: types.CK_I8},
    "u": {8: types.CK_U64, 4: types.CK_U32, 2: types.CK_U16, 1: types.CK_U8},
    "b": {1: types.CK_BOOL},
    "V": {2: types.CK_BF16},
}


cpdef int cell_code(dtype) except -1:
    return CODES[dtype.kind][dtype.itemsize] + (0 if dtype.isnative else types.CK_SWAPPED)


cdef inline void pull_axis(
    ck_block* block, int slot, Span* spans, int* ndim, int axis
) noexcept nogil:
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
    int code, const ck_activation* activation,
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
    pull_axis(&block, 2, spans, &ndim, columns)
    rows = ndim - 1
    if action <= STORE:
        # If the array is dense along another axis than scratch is, the kernel transposes.
        for a in range(ndim):
            if 0 < labs(spans[a].array_step) < labs(spans[rows].array_step):
                rows = a
    pull_axis(&block, 1, spans, &ndim, rows)
    pull_axis(&block, 0, spans, &ndim, ndim - 1)

    while True:
        if action == LOAD:
            move.load(scratch, array, &block, code)
        elif action == STORE:
            move.store(array, scratch, &block, code)
        elif action == FILL:
            move.fill(scratch, array, &block)
        else:
            move.activate(scratch, array, &block, activation)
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
    move_box(move, LOAD, scratch, <char*>array, spans, ndim, code, NULL)


cdef void store_box(
    const ck_movers* move, char* array, const char* scratch, const Span* spans, int ndim, int code
) noexcept nogil:
    cdef Span pairs[MAX_AXES]
    cdef int a, pair = -1
    cdef bint adjacent = False
    for a in range(ndim if move.size == 4 and code == types.CK_F32 else 0):
        pairs[a] = spans[a]
        adjacent |= spans[a].count > 1 and spans[a].scratch_step == 8
        if spans[a].count == 2 and spans[a].array_step == spans[a].scratch_step == 4:
            pair, pairs[a].count = a, 1
    if pair >= 0 and adjacent:  # Cells that stay in pairs are transposed as one of twice the size.
        move, spans, code = movers(types.CK_F64), pairs, types.CK_F64
    move_box(move, STORE, <char*>scratch, array, spans, ndim, code, NULL)


cdef void fill_box(
    const ck_movers* move, char* scratch, const void* value, const Span* spans, int ndim
) noexcept nogil:
    move_box(move, FILL, scratch, <char*>value, spans, ndim, 0, NULL)


cdef void activate_box(
    const ck_movers* move, char* sums, const char* add, const Span* spans, int ndim,
    const ck_activation* activation,
) noexcept nogil:
    cdef Span alike[MAX_AXES]
    cdef int a
    for a in range(ndim):
        alike[a] = Span(spans[a].count, spans[a].scratch_step if add else 0, spans[a].scratch_step)
    move_box(move, ACTIVATE, sums, <char*>add, alike, ndim, 0, activation)


cdef void stage_from(
    const Source* source, int axis, const char* array, const Range* box, char* scratch, Span* spans
) noexcept nogil:
    """Split `axis` into stretches, given one stretch of each earlier axis in `spans`."""
    cdef Span whole[MAX_AXES]
    cdef const Range* along = &box[axis]
    cdef Py_ssize_t done = 0, step = source.steps[axis]
    cdef Stretch part
    cdef int a
    while done < along.count:
        part = stretch_at(
            &source.padded[axis], source.modes[axis], along.start + done * along.stride,
            along.stride, along.count - done,
        )
        spans[axis].count = part.count
        spans[axis].array_step = part.pitch * step if part.count > 1 else 0
        spans[axis].scratch_step = along.scratch_step
        if part.cell < 0:
            for a in range(source.ndim):
                whole[a] = Span(box[a].count, 0, box[a].scratch_step)
                if a <= axis:
                    whole[a].count = spans[a].count
            fill_box(source.move, scratch, source.fill, whole, source.ndim)
        elif axis + 1 < source.ndim:
            stage_from(source, axis + 1, array + part.cell * step, box, scratch, spans)
        else:
            load_box(
                source.move, scratch, array + part.cell * step, spans, source.ndim, source.code
            )
        done += part.count
        scratch += part.count * along.scratch_step


cdef void stage(
    const Source* source, const char* array, const Range* box, char* scratch
) noexcept nogil:
    cdef Span spans[MAX_AXES]
    stage_from(source, 0, array, box, scratch, spans)
