# Keeps the window rule under Winograd's transforms, by mending a box of results before it is
# stored. kernels/guard.h has the words.
#
# Cells that are not finite are cleared before they are transformed. A window is then summed
# directly if its tile's peak drowns its own, or if a result in the panel is not finite. So what
# happens to a result follows from its tile and its panel, never from the box.

cimport numpy as cnp
from libc.string cimport memset

from convkit._ext.conv.layout cimport RESULT, ROW, BoxAxis, Chunk, Layout, find_chunk, stage_box
from convkit._ext.core.boxes cimport Box
from convkit._ext.core.counting cimport ceil_div
from convkit._ext.core.runtime cimport products, winograd_kernels
from convkit._ext.core.scratch cimport claim
from convkit._ext.core.staging cimport MAX_AXES
from convkit._ext.kernels.guard cimport (
    CK_HOLDS_INFINITY, CK_MOST_INFINITIES, ck_guard, ck_patch, ck_survey, ck_suspects, ck_tile,
    ck_verdict,
)
from convkit._ext.kernels.product cimport ck_product, ck_products

# Filled in by _backends/cpu/conv/guard.py.
cdef struct GuardSettings:
    double ratio
    Py_ssize_t pixels, windows, channels, taps, staged_bytes, depth_block
    Py_ssize_t pixel_steps[MAX_AXES]

cdef struct Guard:
    GuardSettings settings
    const ck_guard* kernels
    const ck_products* products
    const Py_ssize_t* offsets
    const Py_ssize_t* tap_pixels
    const Py_ssize_t* terms
    Py_ssize_t finite_at, wild_at, seen_at, surveyed_bytes, wild_windows_at, verdicts_at
    Py_ssize_t infinities_at, channels_at, x_starts_at, y_starts_at, cells_at

# The mending of one box.
cdef struct Mending:
    const Guard* guard
    const Layout* layout
    const Box* box
    const char* x
    const char* fill
    char* scratch
    Py_ssize_t verdicts, infinities
    bint has_wild, lists_fine, has_cells


cdef inline int read_guard(Guard* guard, const Layout* layout, given, Py_ssize_t* used) except -1:
    """`given` must outlive `guard`, which points into it."""
    cdef GuardSettings* s = &guard.settings
    cdef Py_ssize_t size = layout.source.move.size, index = sizeof(Py_ssize_t)
    guard.settings = given.settings
    guard.kernels, guard.products = &winograd_kernels(layout.type).guard, products(layout.type)
    guard.offsets = <Py_ssize_t*>cnp.PyArray_DATA(given.offsets)
    guard.tap_pixels = <Py_ssize_t*>cnp.PyArray_DATA(given.tap_pixels)
    guard.terms = <Py_ssize_t*>cnp.PyArray_DATA(given.terms)
    guard.finite_at = claim(used, s.pixels * size)
    guard.wild_at = claim(used, s.pixels * size)
    guard.seen_at = claim(used, s.channels * size)
    guard.surveyed_bytes = used[0] - guard.finite_at
    guard.wild_windows_at = claim(used, s.pixels * size)
    guard.verdicts_at = claim(used, s.windows * sizeof(ck_verdict))
    guard.infinities_at = claim(used, s.windows * CK_MOST_INFINITIES * index)
    guard.channels_at = claim(used, 2 * s.channels * index)
    guard.x_starts_at = claim(used, s.windows * index)
    guard.y_starts_at = claim(used, s.windows * index)
    guard.cells_at = claim(used, layout.chunks * s.staged_bytes)
    return 0


cdef inline Mending begin_box(
    const Guard* guard, const Layout* layout, const Box* box, const char* x, const char* fill,
    char* scratch,
) noexcept nogil:
    memset(scratch + guard.finite_at, 0, guard.surveyed_bytes)
    return Mending(guard, layout, box, x, fill, scratch, 0, 0, False, False, False)


cdef inline void survey_chunk(
    Mending* m, char* cells, Py_ssize_t channel, Py_ssize_t channels
) noexcept nogil:
    """For each chunk, before it is transformed."""
    cdef const Guard* guard = m.guard
    cdef ck_survey survey = ck_survey(
        cells, guard.offsets, guard.settings.pixels, channels, m.scratch + guard.finite_at,
        m.scratch + guard.wild_at, m.scratch + guard.seen_at + channel * m.layout.source.move.size,
    )
    m.has_wild |= guard.kernels.survey(&survey)


cdef inline Py_ssize_t spread_peaks(const Mending* m, char* to, const char* peaks) noexcept nogil:
    """From the peaks of pixels to those of the windows that start at each. Returns their number."""
    cdef const BoxAxis* axis
    cdef Py_ssize_t step, count = m.guard.settings.pixels
    cdef int a
    for a in range(m.layout.ndim):
        axis = &m.layout.axes[a]
        if axis.tile > 1:
            step = axis.tap_cells * m.guard.settings.pixel_steps[a]
            count -= (axis.taps - 1) * step
            m.guard.kernels.spread(to, peaks, count, step, axis.taps)
            peaks = to
    return count


cdef inline void judge_tiles(Mending* m, ck_tile* tile, int a, int slot) noexcept nogil:
    """Along axes 0 to `a`. The next axis with tiles takes `slot` of the tile's three."""
    cdef const BoxAxis* axis = &m.layout.axes[a]
    cdef ck_verdict* verdicts = <ck_verdict*>(m.scratch + m.guard.verdicts_at)
    cdef Py_ssize_t step = axis.window_cells * m.guard.settings.pixel_steps[a]
    cdef Py_ssize_t window, first = 0, pixel = tile.pixel, result = tile.result
    cdef bint tiled = axis.tile > 1
    if tiled:
        tile.count[slot], tile.pixel_step[slot] = axis.tile, step * axis.weave
        tile.result_step[slot] = axis.steps[RESULT] * axis.weave
    while first < m.box.count[a]:
        for window in range(first, min(first + axis.weave, m.box.count[a])):
            tile.pixel, tile.result = pixel + window * step, result + window * axis.steps[RESULT]
            if tiled:
                tile.kept[slot] = min(axis.tile, ceil_div(m.box.count[a] - window, axis.weave))
            if m.layout.axes[a - 1].role == ROW:
                judge_tiles(m, tile, a - 1, slot - tiled)
            else:
                m.verdicts += m.guard.kernels.judge(tile, verdicts + m.verdicts)
        first += axis.tile * axis.weave


cdef inline void stage_cells(Mending* m) noexcept nogil:
    """All chunks side by side, as x has them."""
    cdef Py_ssize_t index
    cdef Chunk chunk
    for index in range(0 if m.has_cells else m.layout.chunks):
        find_chunk(m.layout, index, &chunk)
        stage_box(
            m.layout, m.x, m.fill, m.box, &chunk.taps,
            m.scratch + m.guard.cells_at + index * m.guard.settings.staged_bytes,
        )
    m.has_cells = True


cdef inline Py_ssize_t list_wild_channels(const Mending* m, Py_ssize_t* pairs) noexcept nogil:
    cdef const GuardSettings* s = &m.guard.settings
    cdef Py_ssize_t index, channel, term, count = 0, size = m.layout.source.move.size
    cdef Chunk chunk
    for index in range(m.layout.chunks):
        find_chunk(m.layout, index, &chunk)
        for channel in range(chunk.depth // s.taps):
            term = chunk.first + channel * s.taps
            if m.scratch[m.guard.seen_at + term // s.taps * size]:
                pairs[2 * count] = term
                pairs[2 * count + 1] = index * s.staged_bytes + channel * size
                count += 1
    return count


cdef inline void list_infinities(Mending* m) noexcept nogil:
    cdef const Guard* guard = m.guard
    cdef ck_verdict* verdicts = <ck_verdict*>(m.scratch + guard.verdicts_at)
    cdef Py_ssize_t* found = <Py_ssize_t*>(m.scratch + guard.infinities_at)
    cdef Py_ssize_t* channels = <Py_ssize_t*>(m.scratch + guard.channels_at)
    cdef ck_suspects suspects = ck_suspects(
        m.scratch + guard.cells_at, m.scratch + guard.wild_at, guard.offsets, guard.tap_pixels,
        channels, guard.settings.taps, list_wild_channels(m, channels),
    )
    cdef Py_ssize_t i
    m.infinities = 0
    for i in range(m.verdicts):
        if verdicts[i].kind == CK_HOLDS_INFINITY:
            stage_cells(m)
            verdicts[i].infinities = guard.kernels.find_infinities(
                &suspects, verdicts[i].pixel, found + m.infinities
            )
            m.infinities += verdicts[i].infinities


cdef inline void list_verdicts(Mending* m) noexcept nogil:
    cdef ck_tile tile
    cdef int slot
    memset(&tile, 0, sizeof(tile))
    for slot in range(3):
        tile.count[slot] = tile.kept[slot] = 1
    tile.finite = m.scratch + m.guard.finite_at
    if m.has_wild:
        tile.wild = m.scratch + m.guard.wild_windows_at
    tile.ratio, tile.lists_fine = m.guard.settings.ratio, m.lists_fine
    m.verdicts = 0
    judge_tiles(m, &tile, m.layout.ndim - 1, 2)
    if m.has_wild:
        list_infinities(m)


cdef inline void judge_box(Mending* m) noexcept nogil:
    """Once every chunk is surveyed."""
    cdef const Guard* guard = m.guard
    cdef char* finite = m.scratch + guard.finite_at
    cdef Py_ssize_t count = spread_peaks(m, finite, finite)
    if m.has_wild:
        spread_peaks(m, m.scratch + guard.wild_windows_at, m.scratch + guard.wild_at)
    if m.has_wild or not guard.kernels.is_level(finite, count, guard.settings.ratio):
        list_verdicts(m)


cdef inline Py_ssize_t patch_panel(
    Mending* m, char* results, Py_ssize_t filters, const char* w, const char* bias, bint spoilt
) noexcept nogil:
    """Returns how many windows are left for `sum_panel`. w is needed only for `infinities`."""
    cdef const Guard* guard = m.guard
    cdef ck_patch patch
    if spoilt and not m.lists_fine:
        m.lists_fine = True
        list_verdicts(m)
    patch = ck_patch(
        <ck_verdict*>(m.scratch + guard.verdicts_at),
        <Py_ssize_t*>(m.scratch + guard.infinities_at), guard.offsets, m.verdicts,
        ceil_div(filters, m.layout.source.move.lanes),
        guard.products.panel * m.layout.source.move.size, results, w, bias, spoilt,
        <Py_ssize_t*>(m.scratch + guard.x_starts_at), <Py_ssize_t*>(m.scratch + guard.y_starts_at),
    )
    return guard.kernels.patch(&patch)


cdef inline void sum_panel(
    Mending* m, char* results, Py_ssize_t filters, const char* w, const char* bias,
    Py_ssize_t windows,
) noexcept nogil:
    cdef const Guard* guard = m.guard
    cdef Py_ssize_t index, done, panel_bytes = guard.products.panel * m.layout.source.move.size
    cdef ck_product product
    cdef Chunk chunk
    stage_cells(m)
    memset(&product, 0, sizeof(product))
    product.y, product.bias, product.starts, product.filters = results, bias, windows, filters
    product.x_starts = <Py_ssize_t*>(m.scratch + guard.x_starts_at)
    product.y_starts = <Py_ssize_t*>(m.scratch + guard.y_starts_at)
    for index in range(m.layout.chunks):
        find_chunk(m.layout, index, &chunk)
        product.x, done = m.scratch + guard.cells_at + index * guard.settings.staged_bytes, 0
        while done < chunk.depth:
            product.depth = min(guard.settings.depth_block, chunk.depth - done)
            product.terms, product.w = guard.terms + done, w + (chunk.first + done) * panel_bytes
            guard.products.by_filters(&product)
            product.accumulate = True
            done += product.depth
