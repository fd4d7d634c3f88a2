// Convolution in which a filter reads one channel: depthwise layers and plain filters.
//
// A block stages a tile of the last two axes in shared memory, padding included, for several
// filters at once. A thread owns ROWS results in one column. For each column of taps it loads the
// cells under them once and reuses them from registers, which is why the row axis's kernel size,
// stride and dilation are constants. Taps on earlier axes stage the tile afresh.
//
// Defined by the launcher: ROWS, ROW_TAPS, ROW_STRIDE, ROW_DILATION and LONG. RANK is at least 2.
#include "product.cuh"

constexpr int ROW = RANK - 2, COLUMN = RANK - 1;
constexpr int STRIP = 8;  // rows that a thread stages at a time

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

KERNEL __launch_bounds__(256, 1)
depthwise(Plan plan, const In* __restrict__ x, const Weight* __restrict__ w,
          const Acc* __restrict__ bias, Out* __restrict__ y, Acc fill) {
    extern __shared__ Acc staged[];
    const Product& p = plan.product;
    const WindowAxis &rows = p.axes[ROW], &columns = p.axes[COLUMN];
    const Index last_filter = p.groups.value * p.filters.value - 1;
    const Site<2> own = plan.threads.locate(threadIdx.x);

    for (Index number = blockIdx.x; number < plan.tile_count; number += gridDim.x) {
        Site<RANK> tile = plan.tiles.locate(number);
        tile.channel *= plan.depth, tile.at[ROW] *= plan.height, tile.at[COLUMN] *= plan.width;
        Sum<Acc, LONG> sums[ROWS];

        for (Index early = 0; early < plan.early_count; ++early) {
            const Site<RANK> early_tap = plan.early_taps.locate(early);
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
                Acc cells[STRIP];
#pragma unroll
                for (int r = 0; r < STRIP; ++r) {
                    Index row = rows.extent.fold(top + r, MODE);
                    cells[r] = fill;
                    if (r < count && inside && column >= 0 && row >= 0)
                        cells[r] = convert<Acc>(x[source + row * p.x.at[ROW]]);
                }
                int target = plan.cells.of(strip);
#pragma unroll
                for (int r = 0; r < STRIP; ++r)
                    if (r < count) staged[target + r * (int)plan.cells.at[0]] = cells[r];
            }
            for (Index i = threadIdx.x; i < plan.tap_count; i += blockDim.x) {
                Site<2> tap = plan.taps.locate(i);
                Index group = least(tile.channel + tap.channel, last_filter);
                Index filter = p.filters.pop(group);
                staged[plan.weights.of(tap)] = convert<Acc>(
                    w[group * p.w_group + filter * p.w.item + p.w.of(early_tap) +
                      tap.at[0] * p.w.at[ROW] + tap.at[1] * p.w.at[COLUMN]]);
            }
            __syncthreads();

            const int pitch = plan.cells.at[0];
            int cell = plan.cells.of(
                {0, own.channel, {own.at[0] * ROWS * ROW_STRIDE, own.at[1] * columns.stride.value}});
            int weight = plan.weights.plane(0, own.channel);
#pragma unroll 1
            for (int u = 0; u < columns.kernel; ++u) {
#pragma unroll
                for (int t = 0; t < ROW_TAPS; ++t)
#pragma unroll
                    for (int r = 0; r < ROWS; ++r)
                        sums[r].add_product(staged[weight + t],
                                            staged[cell + (r * ROW_STRIDE + t * ROW_DILATION) * pitch]);
#pragma unroll
                for (int r = 0; r < ROWS; ++r) sums[r].carry();
                cell += columns.dilation.value * plan.cells.at[1];
                weight += ROW_TAPS;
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
