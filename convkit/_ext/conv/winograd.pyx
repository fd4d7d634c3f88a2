"""Convolution by Winograd's transforms, fused with the products one box of tiles at a time."""

cimport numpy as cnp
from libc.string cimport memcpy, memset

from convkit._ext.conv.ahead cimport TILE_ROWS, lines_a_tile, runs_in_x, runs_in_y
from convkit._ext.conv.guard cimport (
    Guard, Mending, begin_box, judge_box, patch_panel, read_guard, sum_panel, survey_chunk,
)
from convkit._ext.conv.layout cimport (
    RESULT, ROW, STAGED, Chunk, CompiledLayout, Layout, count_of, find_chunk, find_windows,
    first_set, fit_ending, fit_layout, list_offsets, move_filters, pack_panel, stage_box,
)
from convkit._ext.conv.ranges cimport finer_range, still_holds
from convkit._ext.conv.transforms cimport Transform, apply, read_transform
from convkit._ext.core.boxes cimport Box
from convkit._ext.core.counting cimport ceil_div
from convkit._ext.core.runtime cimport (
    Team, interrupted, products, run_tasks, task_count, team_for, winograd_kernels,
)
from convkit._ext.core.scratch cimport claim
from convkit._ext.kernels.product cimport ck_product, ck_products, ck_runs

cnp.import_array()

# Filled in by _backends/cpu/conv/winograd.py. Transformed values lie as follows.
#
#     inputs    [piece][point][tile][channel]
#     weights   [set][filter block][channel block][piece][point][panel][channel][filter]
#     products  [point][tile][filter]
#
# Packed weights are the transformed ones, and then the plain ones as [set][panel][term][filter].
# A kernel in several pieces (see pieces.py there) is always packed.
cdef struct WinogradSettings:
    bint packed  # w is already transformed
    Py_ssize_t points, taps, channels, tiles
    Py_ssize_t pieces, piece_taps, products  # the last are those of a tile that are not skipped
    Py_ssize_t filter_range, filter_block, channel_block, channel_batch
    Py_ssize_t staged_bytes, result_bytes
    Py_ssize_t ahead_bytes  # the most of y, and of the next box's x, that the products fetch
    Py_ssize_t input_tile, input_point, weight_point, product_point

cdef struct WinogradJob:
    Layout layout
    WinogradSettings settings
    Transform inputs, weights, results
    Guard guard
    const ck_products* products
    const Py_ssize_t* terms
    const Py_ssize_t* input_rows
    const Py_ssize_t* product_rows
    const Py_ssize_t* piece_starts
    const Py_ssize_t* piece_taps
    const Py_ssize_t* skipped
    Py_ssize_t staged_at, result_at, inputs_at, weights_at, products_at, spare_at, taps_at
    Py_ssize_t starts_at, scratch_bytes
    const char* x
    const char* w
    const char* bias
    const char* fill
    char* y
    char* transformed
    char* panels
    Py_ssize_t w_set, w_filter, bias_set
    Py_ssize_t links, tasks  # a link is a box and a range of filters; a task is a chain of them

# At the start of the scratch: the box whose transformed inputs it holds.
cdef struct Held:
    Py_ssize_t number  # for `still_holds`
    Py_ssize_t tiles
    Box box
    Mending mending


cdef Py_ssize_t block_offset(
    const WinogradJob* job, Py_ssize_t weight_set, Py_ssize_t filter, Py_ssize_t channel
) noexcept nogil:
    """Where the first piece of a block lies in the transformed weights."""
    cdef const WinogradSettings* s = &job.settings
    cdef Py_ssize_t block = weight_set * ceil_div(job.layout.filters, s.filter_block)
    block = (block + filter // s.filter_block) * ceil_div(s.channels, s.channel_block)
    return (block + channel // s.channel_block) * s.pieces * s.points * s.weight_point


cdef Py_ssize_t panel_offset(
    const WinogradJob* job, Py_ssize_t weight_set, Py_ssize_t filter, Py_ssize_t term
) noexcept nogil:
    """Where a term of a panel lies in the plain weights, once they are packed."""
    cdef Py_ssize_t panel = job.products.panel
    cdef Py_ssize_t index = weight_set * ceil_div(job.layout.filters, panel) + filter // panel
    return (index * job.layout.terms + term) * panel * job.layout.source.move.size


cdef void pack_terms(
    const WinogradJob* job, char* target, Py_ssize_t weight_set, Py_ssize_t filter,
    Py_ssize_t term, Py_ssize_t depth,
) noexcept nogil:
    cdef const Layout* layout = &job.layout
    pack_panel(
        layout.source.move, layout.type, target, job.products.panel,
        job.w + weight_set * job.w_set + filter * job.w_filter + term * layout.source.move.size,
        job.w_filter, min(job.products.panel, layout.filters - filter), depth,
    )


cdef const char* plain_weights(
    const WinogradJob* job, Py_ssize_t weight_set, Py_ssize_t filter, Py_ssize_t term,
    Py_ssize_t depth, char* scratch,
) noexcept nogil:
    """Some terms of one panel, as [term][filter]."""
    if job.settings.packed:
        return job.panels + panel_offset(job, weight_set, filter, term)
    pack_terms(job, scratch + job.taps_at, weight_set, filter, term, depth)
    return scratch + job.taps_at


cdef const char* gather_piece(
    const WinogradJob* job, const char* taps, Py_ssize_t piece, Py_ssize_t channels, char* scratch
) noexcept nogil:
    """One piece's share of some channels' plain weights, with its zero taps."""
    cdef const WinogradSettings* s = &job.settings
    cdef const Py_ssize_t* own = job.piece_taps + piece * s.piece_taps
    cdef Py_ssize_t channel, tap, row = job.products.panel * job.layout.source.move.size
    cdef char* target = scratch + job.taps_at
    for channel in range(channels):
        for tap in range(s.piece_taps):
            if own[tap] < 0:
                memset(target, 0, row)
            else:
                memcpy(target, taps + (channel * s.taps + own[tap]) * row, row)
            target += row
    return scratch + job.taps_at


cdef void transform_weights(
    const WinogradJob* job, char* block, Py_ssize_t weight_set, Py_ssize_t filter,
    Py_ssize_t channel, Py_ssize_t piece, char* scratch,
) noexcept nogil:
    cdef const WinogradSettings* s = &job.settings
    cdef const Layout* layout = &job.layout
    cdef Py_ssize_t panel = job.products.panel, size = layout.source.move.size
    cdef Py_ssize_t stop = min(filter + s.filter_block, layout.filters)
    cdef Py_ssize_t channels = min(s.channel_block, s.channels - channel), done, batch, filters
    cdef const char* taps
    while filter < stop:
        filters, done = min(panel, stop - filter), 0
        while done < channels:
            batch = min(s.channel_batch, channels - done)
            taps = plain_weights(
                job, weight_set, filter, (channel + done) * s.taps, batch * s.taps, scratch
            )
            if s.pieces > 1:
                taps = gather_piece(job, taps, piece, batch, scratch)
            apply(
                &job.weights, block + done * panel * size, taps, batch,
                ceil_div(filters, layout.source.move.lanes), NULL, scratch + job.spare_at,
            )
            done += batch
        filter += panel
        block += s.channel_block * panel * size


cdef void transform_inputs(
    const WinogradJob* job, Mending* mending, const Py_ssize_t* starts, Py_ssize_t tiles,
    char* scratch,
) noexcept nogil:
    cdef const Layout* layout = &job.layout
    cdef const WinogradSettings* s = &job.settings
    cdef Py_ssize_t index, piece, tile, channel, channels
    cdef char* staged = scratch + job.staged_at
    cdef const char* cells
    cdef char* target
    cdef Chunk chunk
    for index in range(layout.chunks):
        find_chunk(layout, index, &chunk)
        channel, channels = chunk.first // s.taps, chunk.depth // s.taps
        stage_box(layout, job.x, job.fill, mending.box, &chunk.taps, staged)
        survey_chunk(mending, staged, channel, channels)
        target = scratch + job.inputs_at + channel * layout.source.move.size
        for piece in range(s.pieces):
            cells = staged + job.piece_starts[piece]
            for tile in range(tiles):
                apply(
                    &job.inputs, target + tile * s.input_tile, cells + starts[tile], 1,
                    ceil_div(channels, layout.source.move.lanes), NULL, scratch + job.spare_at,
                )
            target += s.points * s.input_point
    judge_box(mending)


cdef void multiply(
    const WinogradJob* job, Py_ssize_t weight_set, Py_ssize_t filter, Py_ssize_t filters,
    Py_ssize_t tiles, ck_runs* ahead, Py_ssize_t ahead_lines, char* scratch,
) noexcept nogil:
    """One matrix product for each point of each piece. The first piece skips none."""
    cdef const WinogradSettings* s = &job.settings
    cdef Py_ssize_t panel = job.products.panel, size = job.layout.source.move.size
    cdef Py_ssize_t piece, point, at, done, channel = 0
    cdef const char* block = scratch + job.weights_at
    cdef ck_product product
    memset(&product, 0, sizeof(product))
    product.ahead, product.ahead_lines = ahead, ahead_lines
    product.starts, product.terms = tiles, job.terms
    product.x_starts, product.y_starts = job.input_rows, job.product_rows
    while channel < s.channels:
        if s.packed:
            block = job.w + block_offset(job, weight_set, filter, channel)
        else:
            transform_weights(
                job, scratch + job.weights_at, weight_set, filter, channel, 0, scratch
            )
        product.depth = min(s.channel_block, s.channels - channel)
        for piece in range(s.pieces):
            product.accumulate = channel > 0 or piece > 0
            for point in range(s.points):
                at, done = piece * s.points + point, 0
                if job.skipped[at]:
                    continue
                product.x = scratch + job.inputs_at + at * s.input_point + channel * size
                while done < filters:
                    product.filters = min(panel, filters - done)
                    product.w = block + at * s.weight_point + done * s.channel_block * size
                    product.y = scratch + job.products_at + point * s.product_point + done * size
                    job.products.by_filters(&product)
                    done += panel
        channel += s.channel_block


cdef Py_ssize_t look_ahead(
    const WinogradJob* job, const Box* box, Py_ssize_t next_box, Py_ssize_t tiles, ck_runs* ahead
) noexcept nogil:
    """The lines that each tile of the products fetches. `next_box` is 0 if there is none."""
    cdef const Layout* layout = &job.layout
    cdef const WinogradSettings* s = &job.settings
    cdef Box following
    if not s.ahead_bytes or job.links > layout.boxes:
        return 0
    find_windows(layout, next_box, &following)
    ahead[0] = runs_in_y(layout, job.y, box, s.ahead_bytes)
    ahead[1] = runs_in_x(layout, job.x, &following, s.ahead_bytes if next_box else 0)
    tiles = s.products * ceil_div(tiles, TILE_ROWS) * ceil_div(s.channels, s.channel_block)
    return lines_a_tile(ahead, tiles * ceil_div(layout.filters, job.products.panel))


cdef void mend(
    const WinogradJob* job, Mending* mending, Py_ssize_t weight_set, Py_ssize_t filter,
    Py_ssize_t stop, const char* bias, bint spoilt, char* scratch,
) noexcept nogil:
    """A block of filters, in the box of results. `spoilt` says that some are not finite."""
    cdef Py_ssize_t filters, windows, panel = job.products.panel, terms = job.layout.terms
    cdef char* results = scratch + job.result_at
    cdef const char* w = NULL
    while filter < stop:
        filters = min(panel, stop - filter)
        if mending.infinities:
            w = plain_weights(job, weight_set, filter, 0, terms, scratch)
        windows = patch_panel(mending, results, filters, w, bias, spoilt)
        if windows:
            if not mending.infinities:
                w = plain_weights(job, weight_set, filter, 0, terms, scratch)
            sum_panel(mending, results, filters, w, bias, windows)
        filter += panel
        results += panel * job.layout.source.move.size
        if bias:
            bias += panel * job.layout.source.move.size


cdef void take_box(const WinogradJob* job, Py_ssize_t number, char* scratch) noexcept nogil:
    """Transform a box's inputs, and list where its tiles' results go."""
    cdef const Layout* layout = &job.layout
    cdef Held* held = <Held*>scratch
    cdef Py_ssize_t* starts = <Py_ssize_t*>(scratch + job.starts_at)
    find_windows(layout, number, &held.box)
    held.tiles = 0
    if count_of(layout, &held.box, ROW):
        held.tiles = list_offsets(layout, &held.box, ROW, STAGED, starts)
        held.mending = begin_box(&job.guard, layout, &held.box, job.x, job.fill, scratch)
        transform_inputs(job, &held.mending, starts, held.tiles, scratch)
        list_offsets(layout, &held.box, ROW, RESULT, starts)


cdef void convolve_box(
    const WinogradJob* job, Py_ssize_t task, Py_ssize_t next_box, char* scratch
) noexcept nogil:
    cdef const Layout* layout = &job.layout
    cdef const WinogradSettings* s = &job.settings
    cdef Py_ssize_t size = layout.source.move.size
    cdef Py_ssize_t ranges = ceil_div(layout.filters, s.filter_range)
    cdef Py_ssize_t filter = task % ranges * s.filter_range
    cdef Py_ssize_t stop = min(filter + s.filter_range, layout.filters)
    cdef Py_ssize_t* starts = <Py_ssize_t*>(scratch + job.starts_at)
    cdef Py_ssize_t tile, tiles, filters, weight_set, lines
    cdef ck_runs ahead[2]
    cdef char* result = scratch + job.result_at
    cdef const char* bias = NULL
    cdef bint spoilt
    cdef Held* held = <Held*>scratch
    cdef Mending* mending = &held.mending
    cdef Box* box = &held.box
    if not still_holds(scratch, task // ranges):
        take_box(job, task // ranges, scratch)
    tiles = held.tiles
    if not tiles:
        return
    weight_set = first_set(layout, box)
    lines = look_ahead(job, box, next_box, tiles, ahead)
    while filter < stop and not interrupted():
        filters = min(s.filter_block, stop - filter)
        multiply(job, weight_set, filter, filters, tiles, ahead, lines, scratch)
        if job.bias:
            bias = job.bias + weight_set * job.bias_set + filter * size
        spoilt = False
        for tile in range(tiles):
            spoilt |= apply(
                &job.results, result + starts[tile],
                scratch + job.products_at + job.product_rows[tile], 1,
                ceil_div(filters, layout.source.move.lanes), bias, scratch + job.spare_at,
            )
        if spoilt or mending.verdicts:
            mend(job, mending, weight_set, filter, filter + filters, bias, spoilt, scratch)
        move_filters(layout, job.y, box, filter, filters, result, size, True)
        filter += filters


cdef void convolve_chain(void* context, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef const WinogradJob* job = <WinogradJob*>context
    cdef Py_ssize_t index, stop = (task + 1) * job.links // job.tasks
    for index in range(task * job.links // job.tasks, stop):
        if interrupted():
            return
        convolve_box(job, index, index + 1 if index + 1 < stop else 0, scratch)


cdef void pack_plain_panel(void* context, Py_ssize_t task, char* _scratch) noexcept nogil:
    cdef const WinogradJob* job = <WinogradJob*>context
    cdef Py_ssize_t panels = ceil_div(job.layout.filters, job.products.panel)
    cdef Py_ssize_t weight_set = task // panels, filter = task % panels * job.products.panel
    cdef char* target = job.panels + panel_offset(job, weight_set, filter, 0)
    pack_terms(job, target, weight_set, filter, 0, job.layout.terms)


cdef void pack_block(void* context, Py_ssize_t task, char* scratch) noexcept nogil:
    cdef const WinogradJob* job = <WinogradJob*>context
    cdef const WinogradSettings* s = &job.settings
    cdef Py_ssize_t blocks = ceil_div(job.layout.filters, s.filter_block)
    cdef Py_ssize_t depth = ceil_div(s.channels, s.channel_block), block = task // s.pieces
    transform_weights(
        job, job.transformed + task * s.points * s.weight_point, block // depth // blocks,
        block // depth % blocks * s.filter_block, block % depth * s.channel_block,
        task % s.pieces, scratch,
    )


cdef class Winograd:
    """A planned convolution. It runs any problem like the planned one, on that problem's arrays."""

    cdef WinogradJob job
    cdef object kept

    def __init__(
        self, CompiledLayout compiled not None, tuple transforms, tuple tables, dict settings, guard
    ):
        cdef WinogradJob* job = &self.job
        cdef WinogradSettings* s = &job.settings
        cdef Py_ssize_t used = 0
        cdef int type = compiled.layout.type
        self.kept = compiled, transforms, tables, guard
        job.layout, job.settings, job.products = compiled.layout, settings, products(type)
        read_transform(&job.inputs, winograd_kernels(type).inputs, transforms[0])
        read_transform(&job.weights, winograd_kernels(type).weights, transforms[1])
        read_transform(&job.results, winograd_kernels(type).results, transforms[2])
        job.terms = <Py_ssize_t*>cnp.PyArray_DATA(tables[0])
        job.input_rows = <Py_ssize_t*>cnp.PyArray_DATA(tables[1])
        job.product_rows = <Py_ssize_t*>cnp.PyArray_DATA(tables[2])
        job.piece_starts = <Py_ssize_t*>cnp.PyArray_DATA(tables[3])
        job.piece_taps = <Py_ssize_t*>cnp.PyArray_DATA(tables[4])
        job.skipped = <Py_ssize_t*>cnp.PyArray_DATA(tables[5])
        claim(&used, sizeof(Held))
        job.spare_at = claim(&used, 2 * max([one.spare_bytes for one in transforms]))
        # x is staged before any result is, so the two share their room.
        job.staged_at = job.result_at = claim(&used, max(s.staged_bytes, s.result_bytes))
        job.inputs_at = claim(&used, s.pieces * s.points * s.input_point)
        job.products_at = claim(&used, s.points * s.product_point)
        job.weights_at = claim(&used, 0 if s.packed else s.points * s.weight_point)
        job.starts_at = claim(&used, s.tiles * sizeof(Py_ssize_t))
        read_guard(&job.guard, &job.layout, guard, &used)
        terms = s.channel_batch * s.piece_taps if s.pieces > 1 else 0
        job.taps_at = claim(&used, panel_offset(job, 0, 0, terms if s.packed else job.layout.terms))
        job.scratch_bytes = used

    @property
    def scratch_bytes(self):
        return self.job.scratch_bytes

    def packed_bytes(self, Py_ssize_t sets):
        return block_offset(&self.job, sets, 0, 0) + panel_offset(&self.job, sets, 0, 0)

    def pack(
        self, cnp.ndarray w not None, cnp.ndarray transformed not None, int requested, double cycles
    ):
        """Transform w, of (sets, filters, terms)."""
        cdef WinogradJob job = self.job
        cdef Team team = team_for(requested, cycles)
        cdef Py_ssize_t size = block_offset(&job, w.shape[0], 0, 0)
        cdef Py_ssize_t blocks = size // (job.settings.points * job.settings.weight_point)
        cdef Py_ssize_t panels = w.shape[0] * ceil_div(job.layout.filters, job.products.panel)
        job.w, job.transformed = cnp.PyArray_BYTES(w), cnp.PyArray_BYTES(transformed)
        job.w_set, job.w_filter, job.panels = w.strides[0], w.strides[1], job.transformed + size
        run_tasks(pack_plain_panel, &job, panels, team, 0)
        run_tasks(pack_block, &job, blocks, team, job.scratch_bytes)

    def run(
        self, problem, cnp.ndarray x not None, cnp.ndarray w not None, cnp.ndarray bias,
        cnp.ndarray fill not None, cnp.ndarray y not None, ending, int requested, double cycles,
    ):
        cdef WinogradJob job = self.job
        cdef Team team = team_for(requested, cycles)
        fit_layout(&job.layout, problem)
        fit_ending(
            &job.layout, ending, y, job.result_at, job.settings.result_bytes, &job.scratch_bytes
        )
        job.x, job.y, job.fill = cnp.PyArray_BYTES(x), cnp.PyArray_BYTES(y), cnp.PyArray_BYTES(fill)
        job.w, job.bias = cnp.PyArray_BYTES(w), NULL
        if job.settings.packed:
            job.panels = <char*>job.w + block_offset(&job, job.layout.axes[0].windows, 0, 0)
        else:
            job.w_set, job.w_filter = w.strides[0], w.strides[1]
        if bias is not None:
            job.bias, job.bias_set = cnp.PyArray_BYTES(bias), bias.strides[0]
        job.settings.filter_range = finer_range(
            team, job.layout.boxes, job.layout.filters, job.settings.filter_range,
            job.settings.filter_block,
        )
        job.links = job.layout.boxes * ceil_div(job.layout.filters, job.settings.filter_range)
        job.tasks = task_count(team, job.links) if job.settings.ahead_bytes else job.links
        run_tasks(convolve_chain, &job, job.tasks, team, job.scratch_bytes)
        return team.threads
