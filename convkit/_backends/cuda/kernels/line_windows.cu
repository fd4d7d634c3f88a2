// A pass whose windows share few adjacent cells, because they are strided or dilated: a thread
// takes one, straight from global memory. RESULTS is 1.
#include "line.cuh"

struct Plan {
    Lines lines;
    Divisor windows;
    Index total, slab;
};

KERNEL __launch_bounds__(256, 1)
line_windows(IN_PLACE Plan plan, const Source* __restrict__ x, Target* __restrict__ y,
             IN_PLACE Reduction how, const State* /* has no middles */, const Weight* __restrict__ far,
             IN_PLACE Taps taps) {
    const Lines& p = plan.lines;
    FOR_EACH(i, plan.total, 1) {
        Index outer = i;
        const Index inner = p.inner.pop(outer), start = p.start + plan.windows.pop(outer) * p.stride.value;
        const Line line(p, how, x, outer * p.inner.value + inner);
        Windows window(how);
#pragma unroll 1
        for (Index done = 0; done < p.kernel; done += plan.slab) {
            window.take_each<sizeof(State) <= 4 && KIND != NORM ? 4 : 1>(
                [&](int t) { return line.at(start + (done + t) * p.dilation); },
                [&](int t) { return WEIGHTS ? taps.at(far, done + t) : Cell{}; },
                least(plan.slab, p.kernel - done));
            window.carry();
        }
        y[i] = line.target_of(window[0]);
    }
}
