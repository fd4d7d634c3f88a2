"""Convolution and pooling on CNTK's maps.

The work is a nest of loops (see _backends/cpu/mapped/plan.py), and a task is one box of it. The
outer loops choose a site: a set of windows that use the same kernels. The inner loops run over
those windows and the batch, called lanes. At a site every operation is a matrix product, taken a
panel at a time:

    y(maps, lanes) = w(maps, taps) @ x(taps, lanes)

An average is the product with weights of one. Panels are cut by the shapes alone and the plan
gives every cell one writer in a round, so each thread count gives the same bits.

The caller guarantees contiguous, aligned, non-empty arrays of the geometry's shapes, in a type
that the kernels compute in. Nothing is checked here.
"""

cimport numpy as cnp
from libc.string cimport memcpy, memset

from convkit._ext.core.counting cimport ceil_div
from convkit._ext.core.runtime cimport Team, interrupted, panel_kernels, run_tasks, team_for
from convkit._ext.kernels.panel cimport (
    CK_PANEL, CK_PITCH, ck_entry, ck_matrix, ck_panels, ck_segment, ck_windows
)
from convkit._ext.kernels.types cimport CK_F32, CK_F64, CK_I64
from convkit._ext.mapped.maps cimport (
    MAX_RANK, MappedAxis, first_map, read_axis, taps_before, window_start
)

cnp.import_array()

PANEL = CK_PANEL

cdef enum:  # the first three loops; sites start at GROUPS
    TAPS, MAPS, GROUPS

cdef enum:
    MAX_LOOPS = 2 * MAX_RANK + 4
    ZERO_BYTES = 1 << 18  # cleared by one task

# A round takes boxes first, first + skip, ... of `box` values each.
cdef struct MappedLoop:
    Py_ssize_t count, row_step, axis, box, first, skip

cdef struct MappedJob:
    void (*at_site)(const MappedJob*, Site*) noexcept nogil
    const ck_panels* kernels
    const ck_panels* x_kernels  # differ only where x is searched for winners
    char* x
    char* y
    char* w  # NULL for weights of one
    char* dx
    bint divides, include_pad, overhangs
    const void* col
    const void* iwht
    const void* row_run
    const void* runs
    const void* row_indices
    const void* indices
    bint wide
    int ndim, loop_count, batch_loop
    MappedAxis axes[MAX_RANK]
    MappedLoop loops[MAX_LOOPS]
    Py_ssize_t cells, weights, weight_step, lane_cell_step

cdef struct Scratch:
    double x[CK_PANEL * CK_PITCH]
    double y[CK_PANEL * CK_PITCH]
    double total[CK_PANEL * CK_PITCH]
    double carry[CK_PANEL * CK_PITCH]
    double part[CK_PANEL * CK_PITCH]
    Py_ssize_t winners[CK_PANEL]
    ck_segment segments[CK_PANEL]

cdef struct Site:
    Scratch* scratch
    # The task's range of every loop, and the current place in it.
    Py_ssize_t begin[MAX_LOOPS]
    Py_ssize_t end[MAX_LOOPS]
    Py_ssize_t index[MAX_LOOPS]
    Py_ssize_t row, maps  # the output row of the first map and window, and the maps from it
    char* w               # the first map's kernel
    # With too few lanes to fill a vector, the input's panel is transposed.
    bint thin
    bint lanes_left
    ck_windows windows

cdef float ONES_F32[CK_PANEL]
cdef double ONES_F64[CK_PANEL]
for _tap in range(CK_PANEL):
    ONES_F32[_tap] = ONES_F64[_tap] = 1


cdef inline Py_ssize_t panel_part(Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    return min(end - start, <Py_ssize_t>CK_PANEL)


cdef inline bint advance(Site* site, int outermost, int stop) noexcept nogil:
    """Step the loops from `outermost` up to `stop`. Returns False as they wrap around."""
    cdef int i
    for i in range(stop - 1, outermost - 1, -1):
        site.index[i] += 1
        if site.index[i] < site.end[i]:
            return True
        site.index[i] = site.begin[i]
    return False


# Lanes

cdef double divisor(const MappedJob* job, const Site* site, Py_ssize_t row) noexcept nogil:
    """What the average of the current window divides by."""
    cdef Py_ssize_t window[MAX_RANK]
    cdef Py_ssize_t count = 1, start
    cdef const MappedAxis* axis
    cdef int i
    if not job.include_pad:
        count = ck_entry(job.indices, job.wide, ck_entry(job.row_indices, job.wide, row))
    elif not job.overhangs:
        count = job.loops[TAPS].count
    else:  # the maps do not tell overhang from padding
        memset(window, 0, sizeof(window))
        for i in range(job.batch_loop + 1, job.loop_count):
            window[job.loops[i].axis] = site.index[i]
        for i in range(job.ndim):
            axis = &job.axes[i]
            start = window_start(axis, site.index[GROUPS] if i == 0 else 0, window[i])
            count *= taps_before(axis, start, axis.size + axis.high)
    return max(count, 1)


cdef bint next_lanes(const MappedJob* job, Site* site) noexcept nogil:
    """Take the next panel's windows from the maps. After the last, returns False and rewinds."""
    cdef ck_windows* windows = &site.windows
    cdef ck_segment* segment
    cdef int last = job.loop_count - 1, i
    cdef Py_ssize_t row, most, item
    if not site.lanes_left or interrupted():
        site.lanes_left = True
        return False
    windows.count = windows.lanes = 0
    while site.lanes_left and windows.lanes < CK_PANEL:
        row, item = site.row, site.index[job.batch_loop]
        for i in range(job.batch_loop + 1, job.loop_count):
            row += site.index[i] * job.loops[i].row_step
        segment = &windows.segments[windows.count]
        segment.cell = item * job.cells + ck_entry(job.col, job.wide, row)
        segment.row = item * job.loops[job.batch_loop].row_step + row
        segment.run = ck_entry(job.row_run, job.wide, row)
        if job.divides:
            segment.divisor = divisor(job, site, row)
        most = min(site.end[last] - site.index[last], CK_PANEL - windows.lanes)
        if last == job.batch_loop:
            segment.count = most
        else:
            if job.overhangs:  # the last window has a divisor of its own
                most = min(most, job.loops[last].count - 1 - site.index[last])
            segment.count = same_records(job, row, windows.row_step, most)
        windows.count += 1
        windows.lanes += segment.count
        site.index[last] += segment.count - 1
        site.lanes_left = advance(site, job.batch_loop, job.loop_count)
    return True


cdef inline Py_ssize_t same_records(
    const MappedJob* job, Py_ssize_t row, Py_ssize_t step, Py_ssize_t most
) noexcept nogil:
    """How many rows from `row`, at least one, share its record."""
    cdef Py_ssize_t count = 1, run = ck_entry(job.row_run, job.wide, row)
    while count < most and ck_entry(job.row_run, job.wide, row + count * step) == run:
        count += 1
    return count


# Panels

cdef inline ck_matrix rows_of(double* panel) noexcept nogil:
    return ck_matrix(panel, CK_PITCH, 1)


cdef inline ck_matrix transposed(ck_matrix matrix) noexcept nogil:
    return ck_matrix(matrix.cells, matrix.across, matrix.down)


cdef inline ck_matrix taps_by_lanes(const Site* site, double* panel) noexcept nogil:
    return transposed(rows_of(panel)) if site.thin else rows_of(panel)


cdef inline ck_matrix weights_at(
    const MappedJob* job, const Site* site, Py_ssize_t map, Py_ssize_t tap
) noexcept nogil:
    cdef Py_ssize_t size = job.kernels.size
    if job.w != NULL:
        return ck_matrix(site.w + (map * job.weight_step + tap) * size, job.weight_step, 1)
    if size == 4:
        return ck_matrix(&ONES_F32[0], 0, 1)
    return ck_matrix(&ONES_F64[0], 0, 1)


cdef inline char* output_at(const MappedJob* job, Py_ssize_t map) noexcept nogil:
    return job.y + map * job.loops[MAPS].row_step * job.kernels.size


cdef inline ck_matrix gather(
    const MappedJob* job, Site* site, Py_ssize_t tap, Py_ssize_t taps
) noexcept nogil:
    cdef ck_matrix panel = taps_by_lanes(site, site.scratch.x)
    job.kernels.gather(panel, job.x, &site.windows, tap, taps, False)
    return panel


cdef inline void load_maps(
    const MappedJob* job, Site* site, Py_ssize_t map, Py_ssize_t maps
) noexcept nogil:
    cdef Py_ssize_t step = job.loops[MAPS].row_step
    job.kernels.load_maps(site.scratch.y, output_at(job, map), &site.windows, step, maps)
    if job.divides:
        job.kernels.divide(site.scratch.y, &site.windows, maps)


cdef inline void store_maps(
    const MappedJob* job, Site* site, Py_ssize_t map, Py_ssize_t maps, Py_ssize_t pitch
) noexcept nogil:
    cdef Py_ssize_t step = job.loops[MAPS].row_step
    job.kernels.store_maps(
        output_at(job, map), site.scratch.total, pitch, &site.windows, step, maps
    )


cdef inline void add_product(
    const MappedJob* job, Scratch* scratch, Py_ssize_t earlier_terms, ck_matrix a, ck_matrix b,
    Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t depth,
) noexcept nogil:
    """Add a @ b to the total, which the first term starts."""
    if earlier_terms == 0:
        job.kernels.multiply(scratch.total, a, b, rows, columns, depth)
        return
    job.kernels.multiply(scratch.part, a, b, rows, columns, depth)
    job.kernels.accumulate(
        scratch.total, scratch.carry, scratch.part, rows, columns, earlier_terms == 1
    )


# The operations, each on one site

cdef void sum_taps(
    const MappedJob* job, Site* site, Py_ssize_t map, Py_ssize_t maps
) noexcept nogil:
    cdef Py_ssize_t tap = 0, taps
    while tap < site.end[TAPS]:
        taps = panel_part(tap, site.end[TAPS])
        add_product(
            job, site.scratch, tap // CK_PANEL, weights_at(job, site, map, tap),
            gather(job, site, tap, taps), maps, site.windows.lanes, taps,
        )
        tap += taps


cdef void forward(const MappedJob* job, Site* site) noexcept nogil:
    cdef Py_ssize_t map, maps
    while next_lanes(job, site):
        map = 0
        while map < site.maps and not interrupted():
            maps = panel_part(map, site.maps)
            sum_taps(job, site, map, maps)
            store_maps(job, site, map, maps, CK_PITCH)
            map += maps


cdef void average(const MappedJob* job, Site* site) noexcept nogil:
    while next_lanes(job, site):
        sum_taps(job, site, 0, 1)
        job.kernels.divide(site.scratch.total, &site.windows, 1)
        store_maps(job, site, 0, site.maps, 0)


cdef void sum_maps(
    const MappedJob* job, Site* site, Py_ssize_t tap, Py_ssize_t taps
) noexcept nogil:
    cdef Py_ssize_t map = 0, maps, lanes = site.windows.lanes
    cdef ck_matrix w, dy = rows_of(site.scratch.y)
    while map < site.maps:
        maps, w = panel_part(map, site.maps), weights_at(job, site, map, tap)
        if tap == site.begin[TAPS] or site.maps > CK_PANEL:
            load_maps(job, site, map, maps)
        if site.thin:
            add_product(job, site.scratch, map // CK_PANEL, transposed(dy), w, lanes, taps, maps)
        else:
            add_product(job, site.scratch, map // CK_PANEL, transposed(w), dy, taps, lanes, maps)
        map += maps


cdef void backward(const MappedJob* job, Site* site) noexcept nogil:
    cdef Py_ssize_t tap, taps
    cdef ck_matrix shares = taps_by_lanes(site, site.scratch.total)
    while next_lanes(job, site):
        tap = site.begin[TAPS]
        while tap < site.end[TAPS] and not interrupted():
            taps = panel_part(tap, site.end[TAPS])
            sum_maps(job, site, tap, taps)
            job.kernels.scatter_add(job.dx, shares, &site.windows, tap, taps)
            tap += taps


cdef void sum_lanes(
    const MappedJob* job, Site* site, Py_ssize_t map, Py_ssize_t maps, Py_ssize_t tap,
    Py_ssize_t taps,
) noexcept nogil:
    cdef Py_ssize_t terms = 0
    while next_lanes(job, site):
        load_maps(job, site, map, maps)
        add_product(
            job, site.scratch, terms, rows_of(site.scratch.y),
            transposed(gather(job, site, tap, taps)), maps, taps, site.windows.lanes,
        )
        terms += 1


cdef void weight_sums(const MappedJob* job, Site* site) noexcept nogil:
    cdef Py_ssize_t map = 0, maps, tap, taps, i, size = job.kernels.size
    while map < site.maps:
        maps, tap = panel_part(map, site.maps), site.begin[TAPS]
        while tap < site.end[TAPS]:
            taps = panel_part(tap, site.end[TAPS])
            sum_lanes(job, site, map, maps, tap, taps)
            for i in range(maps):
                memcpy(
                    weights_at(job, site, map + i, tap).cells,
                    <char*>site.scratch.total + i * CK_PITCH * size, taps * size,
                )
            tap += taps
        map += maps


cdef void search(const MappedJob* job, Site* site, Py_ssize_t* winners) noexcept nogil:
    """Leave each lane's maximum in the total."""
    cdef Scratch* scratch = site.scratch
    cdef Py_ssize_t tap = 0, taps
    while tap < site.end[TAPS]:
        taps = panel_part(tap, site.end[TAPS])
        job.x_kernels.gather(rows_of(scratch.x), job.x, &site.windows, tap, taps, True)
        job.x_kernels.maximum(scratch.total, winners, scratch.x, tap, taps, site.windows.lanes)
        tap += taps


cdef void maximum(const MappedJob* job, Site* site) noexcept nogil:
    while next_lanes(job, site):
        search(job, site, NULL)
        store_maps(job, site, 0, site.maps, 0)


cdef void reward(const MappedJob* job, Site* site) noexcept nogil:
    cdef Scratch* scratch = site.scratch
    cdef Py_ssize_t map, maps
    while next_lanes(job, site):
        search(job, site, scratch.winners)
        map = 0
        while map < site.maps:
            maps = panel_part(map, site.maps)
            load_maps(job, site, map, maps)
            job.kernels.add_to_winners(job.dx, scratch.y, &site.windows, scratch.winners, maps)
            map += maps


# Tasks

cdef inline Py_ssize_t boxes_of(const MappedLoop* loop) noexcept nogil:
    return ((loop.count - 1) // loop.box - loop.first) // loop.skip + 1


cdef bint enter_site(const MappedJob* job, Site* site) noexcept nogil:
    """Find the current site's first row, and its maps in this task. Returns False for none."""
    cdef Py_ssize_t first = 0, end = site.end[MAPS]
    cdef int i
    if job.axes[0].groups > 1:
        first = first_map(&job.axes[0], site.index[GROUPS])
        end = min(end, first_map(&job.axes[0], site.index[GROUPS] + 1) - first)
    site.maps = end - site.begin[MAPS]
    site.row = (first + site.begin[MAPS]) * job.loops[MAPS].row_step
    for i in range(GROUPS + 1, job.batch_loop):
        site.row += site.index[i] * job.loops[i].row_step
    return site.maps > 0


cdef void run_box(void* data, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef const MappedJob* job = <MappedJob*>data
    cdef const MappedLoop* loop
    cdef Site site
    cdef Py_ssize_t boxes, kernel, lanes = 1, lane_boxes = 1, weights = 0
    cdef int i
    for i in range(job.loop_count - 1, -1, -1):
        loop = &job.loops[i]
        boxes = boxes_of(loop)
        site.index[i] = site.begin[i] = (loop.first + task % boxes * loop.skip) * loop.box
        site.end[i] = min(site.begin[i] + loop.box, loop.count)
        if i >= job.batch_loop:
            lanes *= site.end[i] - site.begin[i]
            if job.at_site == weight_sums:  # each box of lanes sums into weights of its own
                weights += task % boxes * lane_boxes * job.weights
                lane_boxes *= boxes
        task //= boxes
    site.scratch = <Scratch*>scratch
    site.thin = lanes < job.kernels.lanes and lanes < site.end[TAPS] - site.begin[TAPS]
    site.lanes_left = True
    site.windows.segments = site.scratch.segments
    site.windows.cell_step = job.lane_cell_step
    site.windows.row_step = job.loops[job.loop_count - 1].row_step
    site.windows.runs, site.windows.wide = job.runs, job.wide
    while not interrupted():
        if enter_site(job, &site):
            if job.w != NULL:
                kernel = weights + ck_entry(job.iwht, job.wide, site.row)
                site.w = job.w + kernel * job.kernels.size
            job.at_site(job, &site)
        if not advance(&site, GROUPS, job.batch_loop):
            return


cdef struct Bytes:
    char* start
    Py_ssize_t count


cdef void clear_part(void* data, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef const Bytes* bytes = <Bytes*>data
    cdef Py_ssize_t at = task * ZERO_BYTES
    memset(bytes.start + at, 0, min(bytes.count - at, <Py_ssize_t>ZERO_BYTES))


cdef inline char* cells_of(array):
    return NULL if array is None else <char*>cnp.PyArray_DATA(array)


cdef const ck_panels* kernels_for(cnp.ndarray array):
    cdef int type = cnp.PyArray_TYPE(array)
    return panel_kernels(
        CK_F32 if type == cnp.NPY_FLOAT32 else CK_F64 if type == cnp.NPY_FLOAT64 else CK_I64
    )


cdef class MappedDriver:
    """Runs one plan. Calls share nothing that changes, so threads may share a driver."""

    cdef MappedJob job
    cdef object maps  # owns the memory that `job` points to
    cdef list rounds
    cdef double cycles

    def __init__(self, axes, maps, rounds, int first_lane_loop, weight_step, double cycles):
        cdef MappedJob* job = &self.job
        cdef int a, last_axis = rounds[0][len(rounds[0]) - 1].axis
        self.maps, self.rounds, self.cycles = maps, list(rounds), cycles
        job.col, job.iwht, job.row_run = cells_of(maps[0]), cells_of(maps[1]), cells_of(maps[2])
        job.runs, job.row_indices = cells_of(maps[3]), cells_of(maps[4])
        job.indices, job.wide = cells_of(maps[5]), maps[0].itemsize == 8
        job.ndim, job.loop_count, job.batch_loop = len(axes), len(rounds[0]), first_lane_loop
        job.weight_step, job.cells = weight_step, 1
        for a in range(job.ndim - 1, -1, -1):
            job.axes[a] = read_axis(axes[a])
            job.overhangs |= axes[a].whole.overhang > 0
            if a == last_axis:
                job.lane_cell_step = job.cells * job.axes[a].stride
            job.cells *= job.axes[a].size
        if last_axis < 0:
            job.lane_cell_step = job.cells

    cdef MappedJob start(self, void (*at_site)(const MappedJob*, Site*) noexcept nogil, x, y, w):
        cdef MappedJob job = self.job
        job.at_site = at_site
        job.x, job.y, job.w = cells_of(x), cells_of(y), cells_of(w)
        job.kernels = kernels_for(y)
        job.x_kernels = job.kernels if x is None else kernels_for(x)
        return job

    cdef run(self, MappedJob job, int threads, dx=None):
        """Run every round. They add into `dx`, which is cleared first."""
        cdef Bytes bytes = Bytes(cells_of(dx), 0 if dx is None else dx.nbytes)
        cdef MappedLoop* loop
        cdef Py_ssize_t tasks = ceil_div(bytes.count, ZERO_BYTES)
        cdef Team team = team_for(threads, self.cycles / len(self.rounds))
        cdef int i
        job.dx = bytes.start
        if tasks:
            run_tasks(clear_part, &bytes, tasks, team_for(threads, bytes.count / 8.0), 0)
        for loops in self.rounds:
            tasks = 1
            for i in range(job.loop_count):
                loop = &job.loops[i]
                loop.count, loop.row_step, loop.axis, loop.box, loop.first, loop.skip = loops[i]
                tasks *= boxes_of(loop)
            run_tasks(run_box, &job, tasks, team, sizeof(Scratch))

    def forward(self, y, x, w, int threads):
        self.run(self.start(forward, x, y, w), threads)

    def backward(self, dx, dy, w, int threads):
        self.run(self.start(backward, None, dy, w), threads, dx)

    def weight_sums(self, dw, dy, x, int threads):
        """`dw` has a leading axis, with one set of weights for each box of lanes."""
        cdef MappedJob job = self.start(weight_sums, x, dy, dw)
        job.weights = dw.size // len(dw)
        self.run(job, threads)

    def average(self, y, x, bint include_pad, int threads):
        cdef MappedJob job = self.start(average, x, y, None)
        job.divides, job.include_pad = True, include_pad
        self.run(job, threads)

    def share(self, dx, dy, bint include_pad, int threads):
        """The gradient of `average`."""
        cdef MappedJob job = self.start(backward, None, dy, None)
        job.divides, job.include_pad = True, include_pad
        self.run(job, threads, dx)

    def maximum(self, y, x, int threads):
        """Integers compare as signed."""
        self.run(self.start(maximum, x, y, None), threads)

    def reward(self, dx, dy, x, int threads):
        """The gradient of `maximum`. `x` may have another type than `dy`."""
        self.run(self.start(reward, x, dy, None), threads, dx)
