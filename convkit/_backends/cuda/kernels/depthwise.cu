// Convolution in which a filter reads one channel: depthwise layers and plain filters.
//
// A block stages a tile of the last two axes in shared memory, padding included, for several
// filters at once. A thread owns ROWS results in one column. For each column of taps it loads the
// cells under them once and reuses them from registers, which is why the row axis's kernel size,
// stride and dilation are constants. Taps on earlier axes stage the tile afresh.
//
// Cells and weights are both staged column by column, so their rows lie at constant offsets.
//
// Defined by the launcher: ROWS, ROW_TAPS, ROW_STRIDE, ROW_DILATION and LONG; STRIP, the rows that
// a thread stages at a time; and TAP_RUN, the weights in one load. RANK is at least 2.
#include "product.cuh"

constexpr int ROW = RANK - 2, COLUMN = RANK - 1;
constexpr int TAP_RUNS = (ROW_TAPS + TAP_RUN - 1) / TAP_RUN;
constexpr int CARRY_COLUMNS = LONG ? 128 / ROW_TAPS : 1 << 30;  // of taps, between two carries

// Throughout, a site's channel counts the filters of all groups.
struct Plan {
    Product product;
    Lattice<RANK> tiles, early_taps;  // the latter is 1 on the last two axes
    Index tile_count, early_count;
    Index depth, height, width;  // a tile's filters, rows and columns of results
    Lattice<2> threads, strips, taps;
    Index strip_count, tap_count, staged_rows;
    Steps<2> cells, weights;  // in shared memory
};

// `count` cells of a column, from the row at position `top` on. The rest of a strip is never read.
INLINE void stage_strip(const Extent& rows, const In* x, Unsigned source, Index step, Index top,
                        Index count, bool inside, Acc fill, Acc* target) {
    const Unsigned limit = inside ? most<Index>(least(rows.count, top + count), 0) : 0;
    Unsigned offset = source + (Unsigned)(rows.first + top) * step;
    Acc cells[STRIP];
#pragma unroll
    for (int r = 0; r < STRIP; ++r, offset += step) {
        bool is_cell = (Unsigned)(top + r) < limit;
        if constexpr (MODE != CONSTANT) {
            const Index row = rows.fold(top + r, MODE);
            is_cell = inside && row >= 0, offset = source + (Unsigned)row * step;
        }
        cells[r] = is_cell ? convert<Acc>(x[(Index)offset]) : fill;
    }
#pragma unroll
    for (int r = 0; r < STRIP; ++r) target[r] = cells[r];
}

INLINE void add_column(const Acc* weights, const Acc* cells, Sum<Acc, LONG> (&sums)[ROWS]) {
#pragma unroll
    for (int first = 0; first < ROW_TAPS; first += TAP_RUN) {
        const auto taps = vector_at<TAP_RUN>(weights + first);
#pragma unroll
        for (int t = first; t < least(first + TAP_RUN, ROW_TAPS); ++t)
#pragma unroll
            for (int r = 0; r < ROWS; ++r)
                sums[r].add_product(taps.at[t - first], cells[r * ROW_STRIDE + t * ROW_DILATION]);
    }
}

KERNEL __launch_bounds__(256, 1)
depthwise(Plan plan, const In* __restrict__ x, const Weight* __restrict__ w,
          const Acc* __restrict__ bias, Out* __restrict__ y, Acc fill) {
    extern __shared__ __align__(16) Acc staged[];
    const Product& p = plan.product;
    const WindowAxis &rows = p.axes[ROW], &columns = p.axes[COLUMN];
    const Index last_filter = p.groups.value * p.filters.value - 1;
    const Site<2> own = plan.threads.locate(threadIdx.x);

    for (Index number = blockIdx.x; number < plan.tile_count; number += gridDim.x) {
        Site<RANK> tile = plan.tiles.locate(number);
        tile.channel *= plan.depth, tile.at[ROW] *= plan.height, tile.at[COLUMN] *= plan.width;
        Sum<Acc, LONG> sums[ROWS];

        for (Index early = 0; early < (RANK > 2 ? plan.early_count : 1); ++early) {
            const Site<RANK> early_tap = RANK > 2 ? plan.early_taps.locate(early) : Site<RANK>{};
            Index plane = p.x.plane(tile.item, 0);
            bool inside = true;
#pragma unroll
            for (int a = 0; a < ROW; ++a) {
                const WindowAxis& axis = p.axes[a];
                Index cell = axis.extent.fold(axis.position(tile.at[a], early_tap.at[a]), MODE);
                inside &= cell >= 0;
                plane += cell * p.x.at[a];
            }

            __syncthreads();
            for (Index i = threadIdx.x; i < plan.strip_count; i += blockDim.x) {
                Site<2> strip = plan.strips.locate(i);
                strip.at[0] *= STRIP;
                Index group = p.filters.quotient(least(tile.channel + strip.channel, last_filter));
                Index column =
                    columns.extent.fold(columns.position(tile.at[COLUMN], 0) + strip.at[1], MODE);
                Index source = plane + group * p.x_group + column * p.x.at[COLUMN];
                Index top = rows.position(tile.at[ROW], 0) + strip.at[0];
                Index count = plan.staged_rows - strip.at[0];
                stage_strip(rows.extent, x, source, p.x.at[ROW], top, count,
                            inside && column >= 0, fill, staged + (int)plan.cells.of(strip));
            }
            // From the last thread down, since the first have the most strips.
            for (Index i = blockDim.x - 1 - threadIdx.x; i < plan.tap_count; i += blockDim.x) {
                Site<2> tap = plan.taps.locate(i);
                Index group = least(tile.channel + tap.channel, last_filter);
                Index filter = p.filters.pop(group);
                staged[plan.weights.of(tap)] = convert<Acc>(
                    w[group * p.w_group + filter * p.w.item + p.w.of(early_tap) +
                      tap.at[0] * p.w.at[ROW] + tap.at[1] * p.w.at[COLUMN]]);
            }
            __syncthreads();

            int cell = plan.cells.of(
                {0, own.channel, {own.at[0] * ROWS * ROW_STRIDE, own.at[1] * columns.stride.value}});
            int weight = plan.weights.plane(0, own.channel);
#pragma unroll 1
            for (int left = columns.kernel; left > 0; left -= CARRY_COLUMNS) {
#pragma unroll(ROWS * ROW_TAPS < 8 ? 4 : 1)
                for (int u = least(left, CARRY_COLUMNS); u > 0; --u) {
                    add_column(staged + weight, staged + cell, sums);
                    cell += columns.dilation.value * plan.cells.at[1];
                    weight += TAP_RUNS * TAP_RUN;
                }
#pragma unroll
                for (int r = 0; r < ROWS; ++r) sums[r].carry();
                if (!LONG) break;
            }
        }

        Index group = tile.channel + own.channel;
        tile.at[ROW] += own.at[0] * ROWS, tile.at[COLUMN] += own.at[1];
        if (group > last_filter || tile.at[COLUMN] >= columns.windows || tile.at[ROW] >= rows.windows)
            continue;
        Acc shift = {};
        if (bias) shift = bias[group];
        Index filter = p.filters.pop(group);
        Index target = p.y.plane(tile.item, filter) + group * p.y_group + p.y.within(tile);
#pragma unroll
        for (int r = 0; r < ROWS; ++r)
            if (tile.at[ROW] + r < rows.windows)
                y[target + r * p.y.at[ROW]] = convert<Out>(sums[r].value() + shift);
    }
}
