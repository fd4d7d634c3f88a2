// A pass whose windows overlap. A block stages parts of several lines in shared memory, and each
// thread takes RESULTS adjacent windows of one line, at every position whatever the stride. The
// results pass through shared memory too, so loads and stores are adjacent along any axis.
//
// Long weights are taken a slab of taps at a time. A long box is cut into chunks of RESULTS cells:
// earlier launches have joined the whole chunks in the middle of each thread's windows.
#include "line.cuh"

struct Plan {
    Lines lines;
    // A block's threads are (outer lines, chunks, inner lines), and `depth` counts its lines.
    Divisor inner, chunks, tiles_along;
    Index depth, tile_count;
    Index pitch;  // between lines in shared memory; odd, as RESULTS is, to use all its banks
    Index slab;
    Index middle_end, middles;  // the taps up to the end of a box's middle; middles on a line
};

// Loads in flight. Two batches usually cover a thread's share of the results and their margin.
constexpr int BATCH = RESULTS / 2 + 2;

// The threads of a line, `gap` of them, stage `length` positions from `start` on.
INLINE void stage(const Line& line, State* staged, Index start, int length, int own, int gap) {
    const Lines& p = line.p;
    const int begin = least<Index>(most<Index>(-start, 0), length);
    const int end = line.real ? least<Index>(most<Index>(p.extent.count - start, begin), length) : begin;
    int j = begin + own;
    const Source* cell = line.cells + (j < end ? (p.extent.first + start + j) * p.step : 0);
#pragma unroll 1
    for (; j < end; j += BATCH * gap) {
        Source cells[BATCH] = {};
        advance(cell, 0);
#pragma unroll
        for (int n = 0; n < BATCH; ++n, advance(cell, (int64)gap * p.step))
            if (j + n * gap < end) cells[n] = *cell;
#pragma unroll
        for (int n = 0; n < BATCH; ++n)
            if (j + n * gap < end) staged[j + n * gap] = line.state_of(cells[n]);
    }
#pragma unroll 1
    for (int n = own; n < begin + length - end; n += gap) {
        j = n < begin ? n : n - begin + end;
        staged[j] = line.at(start + j);
    }
}

KERNEL __launch_bounds__(256, 2)
line_tiles(IN_PLACE Plan plan, const Source* __restrict__ x, Target* __restrict__ y,
           IN_PLACE Reduction how, const State* __restrict__ middles, const Weight* __restrict__ far,
           IN_PLACE Taps taps) {
    extern __shared__ State shared[];
    const Lines& p = plan.lines;
    Index rest = threadIdx.x;
    const int inner = plan.inner.pop(rest), own = plan.chunks.pop(rest), gap = plan.chunks.value;
    const int depth = rest * plan.inner.value + inner, width = gap * RESULTS;
    State* const staged = shared + depth * (int)plan.pitch;
    State* const mine = staged + own * RESULTS;
    Cell* const weights = (Cell*)(shared + plan.depth * plan.pitch);
    const auto cell = [&](int j) { return mine[j]; };

    for (Index tile = blockIdx.x; tile < plan.tile_count; tile += gridDim.x) {
        Index number = tile;
        const Index along = plan.tiles_along.pop(number), first = along * width;
        number = number * plan.depth + depth;
        const Line line(p, how, x, least(number, p.count - 1));
        const bool long_box = !WEIGHTS && middles;

        Windows windows(how);
#pragma unroll 1
        for (Index done = 0; done < p.kernel; done += plan.slab) {
            const int count = least(plan.slab, p.kernel - done), last = p.kernel - plan.middle_end;
            __syncthreads();
            // A long box has two spans: those before and after its middle.
#pragma unroll 1
            for (int span = 0; span <= long_box; ++span) {
                const int length = !long_box ? width + count - 1 : span ? width + last : width;
                stage(line, staged + span * width, p.start + first + done + span * plan.middle_end,
                      length, own, gap);
            }
            if constexpr (WEIGHTS)
                for (int t = threadIdx.x; t < count; t += blockDim.x) weights[t] = taps.at(far, done + t);
            __syncthreads();
            if constexpr (!WEIGHTS) {
                if (long_box) {
                    const State middle = middles[line.place(least(along * gap + own, plan.middles - 1), plan.middles)];
                    windows.take_halves(cell, [&](int j) { return mine[width + j]; }, middle, 0, last);
                    break;
                }
            }
            windows.take(cell, [&](int t) { return weights[t]; }, count);
            windows.carry();
        }

        __syncthreads();
#pragma unroll
        for (int r = 0; r < RESULTS; ++r) mine[r] = windows[r];
        __syncthreads();
        if (number >= p.count) continue;
        const Index stop = least(p.windows, p.stride.quotient(first + width - 1) + 1);
        Index window = p.stride.quotient(first + p.stride.value - 1) + own;
        Target* target = y + (window < stop ? line.place(window, p.windows) : 0);
#pragma unroll 2
        for (; window < stop; window += gap, target += (int64)gap * p.inner.value)
            *target = line.target_of(staged[window * p.stride.value - first]);
    }
}
