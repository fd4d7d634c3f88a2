// Pools over a footprint, and sums under a kernel with any of a filter's options. Adjacent threads
// read adjacent cells, and the cache holds what their windows share.
#include "slide.cuh"
#include "runs.cuh"

KERNEL __launch_bounds__(256, 2)
footprint(IN_PLACE Plan p, const State* __restrict__ x, Out* __restrict__ y, IN_PLACE Reduction how,
          const Streak* __restrict__ runs, const Weight* __restrict__ weights) {
    FOR_EACH(i, p.threads, 1) {
        const Place place(p, i);
        Windows windows(how);
        Index uncarried = 0;
#pragma unroll 1
        for (Index n = 0; n < p.runs; ++n) {
            const Streak run = runs[n];
            if (LONG && (uncarried += run.taps) > p.short_sum) windows.carry(), uncarried = run.taps;
            windows.take([&](int j) { return x[place.source + run.offset + j * p.step]; },
                         [&](int t) { return convert<Cell>(weights[run.weight + t * p.weight_step]); },
                         run.taps);
        }
#pragma unroll
        for (int r = 0; r < RESULTS; ++r)
            if (place.row + r < p.rows) y[place.target + r * p.target_step] = how.result(windows[r]);
    }
}
