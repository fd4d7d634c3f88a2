"""Builds CNTK's six index maps.

On one axis, the taps of a window that fall on the input are a range, called its class. A
window's mask is the product of its classes, so the records are the combinations of classes.
Classes are numbered by first use along their axis, which makes C order over the combinations the
order in which rows first use them.

A row's number has two digits an axis: the map, then the window. While a digit moves through one
class, every block below it is the first block plus a constant. So a few cells are computed,
and the rest are streamed copies.
"""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

import numpy as np

from convkit._ext.core.runtime cimport panel_kernels, run_tasks, team_for
from convkit._ext.kernels.panel cimport ck_panels
from convkit._ext.kernels.types cimport CK_F32, CK_I64

cnp.import_array()

cdef enum:  # the order of the maps
    COL, IWHT, ROW_RUN, RUNS, ROW_INDICES, INDICES

cdef enum:
    TASK_CELLS = 1 << 16  # rows, or record entries, in a task
    COPY_ROWS = 1 << 11   # the rows of one map that are copied at a time

# Taps first..stop-1 fall on the input. The empty class is (0, 0).
cdef struct Class:
    Py_ssize_t first, stop

cdef struct Classes:
    Py_ssize_t count
    Class* listed
    # By first + stop: the class's number plus one, or 0 if it is not used. Both ends only fall
    # as a window advances, so their sum names the class.
    Py_ssize_t* numbers

# What a row takes from the digits above. Sums are unsigned: a part may wrap, but no total does.
cdef struct Prefix:
    size_t col, iwht
    Py_ssize_t row, combination, group

cdef struct MapsJob:
    int ndim
    bint wide
    const ck_panels* kernels  # for cells of the entries' size
    MappedAxis axes[MAX_RANK]
    Classes classes[MAX_RANK]
    size_t cell_step[MAX_RANK]
    Py_ssize_t tap_step[MAX_RANK]
    Py_ssize_t taps, combinations
    # For each digit: its values, the rows below it, and what it adds to mp_row_iwht.
    Py_ssize_t radix[2 * MAX_RANK]
    Py_ssize_t block[2 * MAX_RANK]
    size_t iwht_step[2 * MAX_RANK]
    # A task takes `share` values of digit `split`, and one of each digit above.
    int split
    Py_ssize_t share, row_tasks, records_a_task
    Py_ssize_t* starts  # for each combination, its record in runs and in indices
    char* maps[6]


cdef inline void put(const MapsJob* job, int map, Py_ssize_t at, size_t value) noexcept nogil:
    if job.wide:
        (<int64_t*>job.maps[map])[at] = <int64_t>value
    else:
        (<int32_t*>job.maps[map])[at] = <int32_t>value


cdef Py_ssize_t same_class_until(
    const MappedAxis* axis, Py_ssize_t group, Py_ssize_t window, Py_ssize_t end, Class* found
) noexcept nogil:
    """Find a window's class, and return where the windows that share it end, up to `end`."""
    cdef Py_ssize_t start = window_start(axis, group, window), before, gap
    cdef Py_ssize_t count = end - window
    cdef Py_ssize_t edges[2]
    cdef int side
    edges[0], edges[1] = max(-axis.low, 0), axis.size + min(axis.high, 0)
    for side in range(2):
        before = taps_before(axis, start, edges[side])
        if before:  # the class holds until the last of these taps reaches the edge
            gap = edges[side] - start - (before - 1) * axis.dilation
            count = min(count, ceil_div(gap, axis.stride))
        edges[side] = before
    found[0] = Class(edges[0], edges[1]) if edges[0] < edges[1] else Class(0, 0)
    return window + count


cdef void find_classes(const MappedAxis* axis, Classes* classes) noexcept nogil:
    cdef Py_ssize_t map = 0, group, window
    cdef Class found
    while map < axis.maps:
        group, window = group_of(axis, map), 0
        while window < axis.windows:
            window = same_class_until(axis, group, window, axis.windows, &found)
            if not classes.numbers[found.first + found.stop]:
                classes.listed[classes.count] = found
                classes.count += 1
                classes.numbers[found.first + found.stop] = classes.count
        map = first_map(axis, group + 1)


# Records

cdef struct Mask:
    Class on[MAX_RANK]
    Py_ssize_t skip, count, live  # taps before the first live one, up to the last, and live


cdef void read_mask(const MapsJob* job, Py_ssize_t combination, Mask* mask) noexcept nogil:
    cdef const Classes* classes
    cdef int a
    mask.skip, mask.count, mask.live = 0, 1, 1
    for a in range(job.ndim - 1, -1, -1):
        classes = &job.classes[a]
        mask.on[a] = classes.listed[combination % classes.count]
        combination //= classes.count
        mask.skip += mask.on[a].first * job.tap_step[a]
        mask.count += (mask.on[a].stop - mask.on[a].first - 1) * job.tap_step[a]
        mask.live *= mask.on[a].stop - mask.on[a].first
    if mask.live == 0:
        mask.skip = mask.count = 0


cdef void write_record(
    const MapsJob* job, const Mask* mask, Py_ssize_t run, Py_ssize_t index
) noexcept nogil:
    """Visit the live taps in order. Each also gives its offset to the masked taps before it."""
    cdef Py_ssize_t tap[MAX_RANK]
    cdef Py_ssize_t slot = 0, filled = 0, live, width
    cdef size_t offset = 0, step
    cdef int a
    put(job, RUNS, run, mask.skip)
    put(job, RUNS, run + 1, mask.count)
    put(job, INDICES, index, mask.live)
    for a in range(job.ndim):
        tap[a] = mask.on[a].first
        step = job.axes[a].dilation * job.cell_step[a]
        offset += (tap[a] - (job.axes[a].kernel - 1) // 2) * step
    for live in range(mask.live):
        put(job, INDICES, index + 1 + live, offset)
        while filled <= slot:
            put(job, RUNS, run + 2 + filled, offset)
            put(job, RUNS, run + 2 + mask.count + filled, -(filled == slot))
            filled += 1
        for a in range(job.ndim - 1, -1, -1):
            step = job.axes[a].dilation * job.cell_step[a]
            tap[a] += 1
            slot += job.tap_step[a]
            offset += step
            if tap[a] < mask.on[a].stop:
                break
            width = mask.on[a].stop - mask.on[a].first
            tap[a] -= width
            slot -= width * job.tap_step[a]
            offset -= width * step


cdef void place_records(MapsJob* job) noexcept nogil:
    """Fill `starts`, and write the two records that combinations share: whole and empty."""
    cdef Py_ssize_t run = 2 + 2 * job.taps, index = 1 + job.taps, combination
    cdef Py_ssize_t* start
    cdef Py_ssize_t* empty = NULL
    cdef Mask mask
    cdef int a
    mask.skip, mask.count, mask.live = 0, job.taps, job.taps
    for a in range(job.ndim):
        mask.on[a] = Class(0, job.axes[a].kernel)
    write_record(job, &mask, 0, 0)
    for combination in range(job.combinations):
        read_mask(job, combination, &mask)
        start = job.starts + 2 * combination
        if mask.live == job.taps:
            start[0] = start[1] = 0
        elif mask.live == 0 and empty != NULL:
            start[0], start[1] = empty[0], empty[1]
        else:
            start[0], start[1] = run, index
            if mask.live == 0:
                empty = start
                write_record(job, &mask, run, index)
            run += 2 + 2 * mask.count
            index += 1 + mask.live


cdef void write_records(const MapsJob* job, Py_ssize_t task) noexcept nogil:
    cdef Py_ssize_t first = task * job.records_a_task, combination
    cdef Mask mask
    for combination in range(first, min(first + job.records_a_task, job.combinations)):
        read_mask(job, combination, &mask)
        if 0 < mask.live < job.taps:
            write_record(job, &mask, job.starts[2 * combination], job.starts[2 * combination + 1])


# Rows

cdef inline void copy_rows(
    const MapsJob* job, int map, Py_ssize_t to, Py_ssize_t source, Py_ssize_t count, size_t delta
) noexcept nogil:
    cdef Py_ssize_t size = job.kernels.size
    job.kernels.shift(job.maps[map] + to * size, job.maps[map] + source * size, count, delta)


cdef void repeat_rows(
    const MapsJob* job, int map, Py_ssize_t row, Py_ssize_t block, Py_ssize_t count, size_t step
) noexcept nogil:
    """Extend the `block` rows from `row` to `count` blocks, each `step` above the last."""
    cdef Py_ssize_t total = block * count, piece = 0, at, rows
    cdef size_t delta
    while block < min(total, <Py_ssize_t>COPY_ROWS):
        copy_rows(job, map, row + block, row, min(block, total - block), step)
        block, step = 2 * block, 2 * step
    while piece < block < total:  # a piece stays in the L1 cache for all its copies
        at, delta = block + piece, step
        while at < total:
            rows = min(block - piece, total - at, <Py_ssize_t>COPY_ROWS)
            copy_rows(job, map, row + at, row + piece, rows, delta)
            at, delta = at + block, delta + step
        piece += COPY_ROWS


cdef void fill_rows(
    const MapsJob* job, int digit, const Py_ssize_t* firsts, const Prefix* above
) noexcept nogil:
    """Write this task's rows below `above`. `firsts` holds its first value of each digit."""
    if digit == 2 * job.ndim:
        put(job, COL, above.row, above.col)
        put(job, IWHT, above.row, above.iwht)
        put(job, ROW_RUN, above.row, job.starts[2 * above.combination])
        put(job, ROW_INDICES, above.row, job.starts[2 * above.combination + 1])
        return
    cdef int a = digit // 2
    cdef const MappedAxis* axis = &job.axes[a]
    cdef Py_ssize_t value = 0, end = job.radix[digit], stop, centre
    cdef size_t col_step = 0
    cdef Prefix here
    cdef Class found
    if digit <= job.split:
        value = firsts[digit]
        end = min(end, value + (job.share if digit == job.split else 1))
    while value < end:
        here = above[0]
        here.row += value * job.block[digit]
        here.iwht += value * job.iwht_step[digit]
        if digit % 2 == 0:
            here.group = group_of(axis, value)
            stop = min(end, first_map(axis, here.group + 1))
        else:
            stop = same_class_until(axis, here.group, value, end, &found)
            centre = window_start(axis, here.group, value) + (axis.kernel - 1) // 2 * axis.dilation
            here.col += centre * job.cell_step[a]
            here.combination *= job.classes[a].count
            here.combination += job.classes[a].numbers[found.first + found.stop] - 1
            col_step = axis.stride * job.cell_step[a]
        fill_rows(job, digit + 1, firsts, &here)
        if stop - value > 1:
            repeat_rows(job, COL, here.row, job.block[digit], stop - value, col_step)
            repeat_rows(job, IWHT, here.row, job.block[digit], stop - value, job.iwht_step[digit])
            repeat_rows(job, ROW_RUN, here.row, job.block[digit], stop - value, 0)
            repeat_rows(job, ROW_INDICES, here.row, job.block[digit], stop - value, 0)
        value = stop


# Every task owns a range of rows, or a range of records.
cdef void build_task(void* data, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef const MapsJob* job = <MapsJob*>data
    cdef Py_ssize_t firsts[2 * MAX_RANK]
    cdef Py_ssize_t shares = ceil_div(job.radix[job.split], job.share)
    cdef Prefix top = Prefix(0, 0, 0, 0, 0)
    cdef int digit
    if task >= job.row_tasks:
        write_records(job, task - job.row_tasks)
        return
    firsts[job.split] = task % shares * job.share
    task //= shares
    for digit in range(job.split - 1, -1, -1):
        firsts[digit] = task % job.radix[digit]
        task //= job.radix[digit]
    fill_rows(job, 0, firsts, &top)


cdef class MapBuilder:
    """Sizes, and then writes, the maps of some `MappedAxis`es. Their indices must fit 64 bits."""

    cdef MapsJob job
    cdef list tables  # owns the memory that `job` points to

    def __init__(self, axes):
        cdef MapsJob* job = &self.job
        cdef MappedAxis* axis
        cdef size_t cells = 1, kernels = 1
        cdef Py_ssize_t rows = 1
        cdef int a
        self.tables = []
        job.ndim = len(axes)
        job.taps = job.combinations = 1
        for a in range(job.ndim - 1, -1, -1):
            axis = &job.axes[a]
            axis[0] = read_axis(axes[a])
            job.cell_step[a], job.tap_step[a] = cells, job.taps
            job.radix[2 * a], job.radix[2 * a + 1] = axis.maps, axis.windows
            job.block[2 * a], job.block[2 * a + 1] = rows * axis.windows, rows
            job.iwht_step[2 * a + 1] = 0 if axis.shared else kernels
            kernels *= 1 if axis.shared else axis.windows
            job.iwht_step[2 * a] = kernels
            kernels *= axis.maps
            cells *= axis.size
            rows *= axis.windows * axis.maps
            job.taps *= axis.kernel
            job.classes[a].numbers = self.table(2 * axis.kernel)
            job.classes[a].listed = <Class*>self.table(4 * axis.kernel)
            with nogil:
                find_classes(axis, &job.classes[a])
            job.combinations *= job.classes[a].count
        for a in range(2 * job.ndim):
            job.iwht_step[a] *= job.taps

    cdef Py_ssize_t* table(self, Py_ssize_t count) except NULL:
        self.tables.append(np.zeros(count, np.intp))
        return <Py_ssize_t*>cnp.PyArray_DATA(self.tables[len(self.tables) - 1])

    def record_lengths(self):
        """The lengths of `runs` and `indices`, as Python integers, which cannot overflow."""
        cdef const MapsJob* job = &self.job
        cdef const Classes* classes
        cdef Py_ssize_t c, width, used
        cdef int128 widths
        cdef bint whole_is_used = True, empty_is_used = False
        cdef int a
        # Over the combinations with a live tap: their number, their live taps, and the sum of
        # the distances from their first live tap to their last.
        cdef object records = 1, live = 1, distance = 0, total
        for a in range(job.ndim):
            classes = &job.classes[a]
            used, widths = 0, 0
            for c in range(classes.count):
                width = classes.listed[c].stop - classes.listed[c].first
                used += width > 0
                widths += width
            total = (<object><int64_t>(widths >> 32) << 32) + <int64_t>(widths & 0xFFFFFFFFLL)
            distance = distance * used + records * (total - used) * job.tap_step[a]
            records *= used
            live *= total
            empty_is_used |= used < classes.count
            c = classes.numbers[job.axes[a].kernel] - 1
            whole_is_used &= c >= 0 and classes.listed[c].first == 0
        runs = 4 * records + 2 * distance + 2 * empty_is_used
        indices = records + live + empty_is_used
        if whole_is_used:
            return runs, indices
        return runs + 2 + 2 * job.taps, indices + 1 + job.taps

    def build(self, list arrays, int threads):
        """Fill six contiguous arrays of the right lengths, all int32 or all int64."""
        cdef MapsJob* job = &self.job
        cdef Py_ssize_t tasks
        cdef double cycles = 0
        cdef int i
        for i in range(6):
            job.maps[i] = <char*>cnp.PyArray_DATA(arrays[i])
            cycles += arrays[i].size * (3 if i == RUNS or i == INDICES else 0.5)
        job.wide = arrays[0].itemsize == 8
        job.kernels = panel_kernels(CK_I64 if job.wide else CK_F32)
        job.starts = self.table(2 * job.combinations)
        job.split, job.row_tasks = 0, 1
        while job.block[job.split] > TASK_CELLS:
            job.row_tasks *= job.radix[job.split]
            job.split += 1
        job.share = TASK_CELLS // job.block[job.split]
        job.row_tasks *= ceil_div(job.radix[job.split], job.share)
        job.records_a_task = TASK_CELLS // job.taps + 1
        tasks = job.row_tasks + ceil_div(job.combinations, job.records_a_task)
        with nogil:
            place_records(job)
        run_tasks(build_task, job, tasks, team_for(threads, cycles), 0)
