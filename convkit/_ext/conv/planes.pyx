"""Depthwise convolution over two axes, which reads x where it lies, borders included."""

cimport numpy as cnp

from convkit._ext.conv.layout cimport (
    IN_Y, RESULT, STAGED, BoxAxis, CompiledLayout, Layout, box_origin, find_windows, fit_ending,
    fit_layout, move_filters, reaches_padding, stage_box,
)
from convkit._ext.core.boxes cimport Box
from convkit._ext.core.counting cimport ceil_div
from convkit._ext.core.finish cimport adds_result, take_clip
from convkit._ext.core.padding cimport CONSTANT
from convkit._ext.core.runtime cimport Team, interrupted, plane_kernels, run_tasks, team_for
from convkit._ext.core.scratch cimport claim
from convkit._ext.kernels.planes cimport ck_depthwise, ck_planes, ck_sweep
from convkit._ext.kernels.types cimport ck_activation

cnp.import_array()

cdef enum:
    BAND = 8  # rows
    PHASE_CELLS = 4096  # of y, which stay in the first cache with their x

# Filled in by _backends/cpu/conv/planes.py. The groups are the layout's first axis, and the
# plane is its last two. Scratch holds the results of one place on the axes between.
cdef struct PlaneSettings:
    bint lanewise
    bint in_place  # the kernel writes to y itself
    Py_ssize_t staged_bytes, result_bytes

cdef struct PlaneJob:
    Layout layout
    PlaneSettings settings
    ck_activation clip
    bint clips, pads_with_zeros
    Py_ssize_t staged_at, result_at, scratch_bytes
    Py_ssize_t lowest, highest  # offsets of the first byte of x, and of the one after its last
    const char* x
    const char* w
    const char* bias
    const char* fill
    char* y
    Py_ssize_t w_set, w_filter, w_term, bias_set, bias_filter


cdef inline ck_sweep sweep_in_x(
    const BoxAxis* axis, Py_ssize_t start, Py_ssize_t count
) noexcept nogil:
    return ck_sweep(
        count, axis.taps, axis.stride, axis.dilation, start * axis.stride - axis.low - axis.first,
        axis.stop - axis.first, axis.x_step, 0,
    )


cdef inline Py_ssize_t reach_of(const ck_sweep* sweep, Py_ssize_t windows) noexcept nogil:
    """The position after the last that so many windows read."""
    return sweep.start + (windows - 1) * sweep.stride + (sweep.taps - 1) * sweep.dilation + 1


cdef inline ck_sweep sweep_in_scratch(const BoxAxis* axis, Py_ssize_t count) noexcept nogil:
    cdef ck_sweep sweep = ck_sweep(
        count, axis.taps, axis.stride, axis.dilation, 0, 0, axis.cell_step, 0
    )
    sweep.cells = reach_of(&sweep, count)
    return sweep


cdef void run_phases(
    void (*kernel)(const ck_depthwise*) noexcept nogil, const ck_depthwise* sums
) noexcept nogil:
    """The rows that lie a dilation apart are a plane without one."""
    cdef const ck_sweep* down = &sums.down
    cdef Py_ssize_t phase, first, apart = down.dilation
    cdef ck_depthwise part = sums[0]
    part.down.x_step, part.down.y_step = apart * down.x_step, apart * down.y_step
    for phase in range(min(apart, down.windows)):
        first = (down.start + phase + apart * down.taps) % apart
        part.down.start = (down.start + phase - first) // apart
        part.down.cells = ceil_div(down.cells - first, apart)
        part.down.windows = ceil_div(down.windows - phase, apart)
        part.x, part.y = sums.x + first * down.x_step, sums.y + phase * down.y_step
        part.x_ahead = part.y_ahead = 0
        if apart > 1:  # Together, the phases' bands fetch the whole of the next planes.
            part.x_ahead = sums.groups * sums.x_group + phase * (BAND - 1) * down.x_step
            part.y_ahead = sums.groups * sums.y_group + phase * (BAND - 1) * down.y_step
        kernel(&part)


cdef void run_planes(const ck_planes* kernels, const ck_depthwise* sums) noexcept nogil:
    """Phases share cache lines, so each takes only a few planes at a time."""
    cdef Py_ssize_t first = 0, most = sums.groups
    cdef ck_depthwise part = sums[0]
    if sums.down.dilation > 1:
        most = max(1, PHASE_CELLS // (sums.down.windows * sums.across.windows))
    while first < sums.groups:
        part.groups = min(most, sums.groups - first)
        part.x, part.y = sums.x + first * sums.x_group, sums.y + first * sums.y_group
        part.w = sums.w + first * sums.w_group
        part.bias = sums.bias + first * sums.bias_group if sums.bias else NULL
        run_phases(kernels.planar, &part)
        first += most


cdef void run_filters(
    const PlaneJob* job, const ck_planes* kernels, const Box* box, ck_depthwise* sums, char* scratch
) noexcept nogil:
    cdef const Layout* layout = &job.layout
    # Too few groups for a vector are staged, and summed in scratch.
    cdef bint few = job.settings.lanewise and box.count[0] < kernels.lanes
    cdef int result = IN_Y if job.settings.in_place and not few else RESULT
    cdef Py_ssize_t filter, group = box.start[0]
    sums.groups = kernels.lanes if few else box.count[0]
    sums.y_group = layout.axes[0].steps[result]
    sums.down.y_step = layout.axes[layout.ndim - 2].steps[result]
    sums.across.y_step = layout.axes[layout.ndim - 1].steps[result]
    sums.w_group, sums.w_tap, sums.bias_group = job.w_set, job.w_term, job.bias_set
    sums.bias, sums.clip, sums.y = NULL, &job.clip if job.clips else NULL, scratch + job.result_at
    for filter in range(layout.filters):
        sums.w = job.w + group * job.w_set + filter * job.w_filter
        if job.bias:
            sums.bias = job.bias + group * job.bias_set + filter * job.bias_filter
        if result == IN_Y:
            sums.y = box_origin(layout, job.y, box) + layout.bank_offsets[0]
            sums.y += filter * layout.filter_step
        if job.settings.lanewise:
            run_phases(kernels.lanewise, sums)
        else:
            run_planes(kernels, sums)
        move_filters(layout, job.y, box, filter, 1, sums.y, 0, True)


cdef void run_staged(
    const PlaneJob* job, const ck_planes* kernels, const Box* box, char* scratch
) noexcept nogil:
    cdef const Layout* layout = &job.layout
    cdef int a, last = layout.ndim - 1
    cdef ck_depthwise sums
    cdef Box taps
    for a in range(layout.ndim):
        taps.start[a], taps.count[a] = 0, layout.axes[a].taps
    stage_box(layout, job.x, job.fill, box, &taps, scratch + job.staged_at)
    sums.x, sums.x_group = scratch + job.staged_at, layout.axes[0].steps[STAGED]
    sums.down = sweep_in_scratch(&layout.axes[last - 1], box.count[last - 1])
    sums.across = sweep_in_scratch(&layout.axes[last], box.count[last])
    run_filters(job, kernels, box, &sums, scratch)


cdef void run_place(const PlaneJob* job, Box* box, char* scratch) noexcept nogil:
    """For one place on the axes between the groups and the plane. A plane is staged if its borders
    are too much for the kernel, or if its vectors would pass an end of x."""
    cdef const Layout* layout = &job.layout
    cdef int a, last = layout.ndim - 1
    cdef const BoxAxis* down = &layout.axes[last - 1]
    cdef const BoxAxis* across = &layout.axes[last]
    cdef Py_ssize_t first = box.start[0], count = box.count[0], stop = first + count
    cdef Py_ssize_t size = layout.source.move.size, group_step = layout.axes[0].x_step
    cdef const ck_planes* kernels = plane_kernels(
        layout.type, count if job.settings.lanewise else box.count[last]
    )
    cdef Py_ssize_t at = down.first * down.x_step + across.first * across.x_step
    cdef Py_ssize_t position, top, bottom, lowest, highest, group, end
    cdef bint in_x = job.pads_with_zeros or not reaches_padding(layout, box)
    cdef ck_depthwise sums
    for a in range(1, last - 1):
        position = box.start[a] * layout.axes[a].stride - layout.axes[a].low
        in_x = in_x and layout.axes[a].first <= position < layout.axes[a].stop
        at += position * layout.axes[a].x_step if in_x else 0
    sums.down = sweep_in_x(down, box.start[last - 1], box.count[last - 1])
    sums.across = sweep_in_x(across, box.start[last], box.count[last])
    top, bottom = sums.down.start, reach_of(&sums.down, sums.down.windows)
    in_x = in_x and max(-top, bottom - sums.down.cells) <= down.taps // 2 * down.dilation
    in_x = in_x and down.dilation <= sums.down.cells
    in_x = in_x and 0 < sums.across.cells and max(sums.across.cells, -sums.across.start) < 1 << 29
    in_x = in_x and sums.across.start < 1 << 29
    if not in_x or (job.settings.lanewise and count < kernels.lanes):
        run_staged(job, kernels, box, scratch)
        return

    top, bottom = max(top, 0) * down.x_step, (min(bottom, sums.down.cells) - 1) * down.x_step
    lowest = at + min(top, bottom) + sums.across.start * size
    highest = reach_of(&sums.across, max(sums.across.windows, kernels.lanes)) + across.stride - 1
    highest = at + max(top, bottom) + highest * size
    sums.x_group, group = group_step, first
    while group < stop:
        end = stop if job.settings.lanewise else group
        while end < stop and (
            job.lowest <= lowest + end * group_step and highest + end * group_step <= job.highest
        ):
            end += 1
        box.start[0], box.count[0] = group, max(end - group, 1)
        if end > group:
            sums.x = job.x + at + group * group_step
            run_filters(job, kernels, box, &sums, scratch)
        else:
            run_staged(job, kernels, box, scratch)
        group += box.count[0]
    box.start[0], box.count[0] = first, count


cdef void convolve_box(void* context, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef const PlaneJob* job = <PlaneJob*>context
    cdef const Layout* layout = &job.layout
    cdef Py_ssize_t place, places = 1, left
    cdef Box whole, box
    cdef int a
    find_windows(layout, task, &whole)
    box = whole
    for a in range(1, layout.ndim - 2):
        places *= whole.count[a]
        box.count[a] = 1
    for place in range(places):
        if place and interrupted():
            return
        left = place
        for a in range(layout.ndim - 3, 0, -1):
            box.start[a], left = whole.start[a] + left % whole.count[a], left // whole.count[a]
        run_place(job, &box, scratch)


cdef class Planes:
    """A planned convolution. It runs any problem like the planned one, on that problem's arrays."""

    cdef PlaneJob job
    cdef object kept

    def __init__(self, CompiledLayout compiled not None, dict settings):
        cdef PlaneJob* job = &self.job
        self.kept = compiled
        job.layout, job.settings, job.scratch_bytes = compiled.layout, settings, 0
        job.staged_at = claim(&job.scratch_bytes, job.settings.staged_bytes)
        job.result_at = claim(&job.scratch_bytes, job.settings.result_bytes)

    @property
    def scratch_bytes(self):
        return self.job.scratch_bytes

    def run(
        self, problem, cnp.ndarray x not None, cnp.ndarray w not None, cnp.ndarray bias,
        cnp.ndarray fill not None, cnp.ndarray y not None, ending, int requested, double cycles,
    ):
        """w is (groups, filters, terms), and bias is (groups, filters)."""
        cdef PlaneJob job = self.job
        cdef Team team = team_for(requested, cycles)
        cdef Py_ssize_t i, reach, size = job.layout.source.move.size
        fit_layout(&job.layout, problem)
        fit_ending(
            &job.layout, ending, y, job.result_at, job.settings.result_bytes, &job.scratch_bytes
        )
        job.clips = take_clip(&job.layout.ending, &job.clip)
        if adds_result(&job.layout.ending):
            job.settings.in_place = False
        job.x, job.y, job.fill = cnp.PyArray_BYTES(x), cnp.PyArray_BYTES(y), cnp.PyArray_BYTES(fill)
        job.pads_with_zeros = job.layout.source.modes[0] == CONSTANT
        for i in range(size):
            job.pads_with_zeros &= job.fill[i] == 0
        job.lowest, job.highest = 0, size
        for i in range(x.ndim):
            reach = (x.shape[i] - 1) * x.strides[i]
            job.lowest += min(reach, 0)
            job.highest += max(reach, 0)
        job.w, job.bias = cnp.PyArray_BYTES(w), NULL
        job.w_set, job.w_filter, job.w_term = w.strides[0], w.strides[1], w.strides[2]
        if bias is not None:
            job.bias = cnp.PyArray_BYTES(bias)
            job.bias_set, job.bias_filter = bias.strides[0], bias.strides[1]
        run_tasks(convolve_box, &job, job.layout.boxes, team, job.scratch_bytes)
        return team.threads
