// x as a dense array of states, padded on every axis, so that a footprint's taps need no test.
#include "reduction.cuh"

// Cell j of an extended axis is tap j % period of window j / period. Where windows overlap or
// touch, both the period and the stride are 1.
struct Extended {
    Extent extent;
    Divisor count, period;
    Index mode, stride, dilation, step, target_step;
};

// A thread takes several cells of one axis, `count` apart, and the other axes share its arithmetic.
struct Plan {
    Index threads, origin, rank, walked, length;
    Extended axes[10];  // the innermost first
};

struct Spot {
    Index offset;
    bool padding, overhang;

    INLINE Spot moved(const Extended& axis, Index j) const {
        const Index tap = axis.period.pop(j), position = j * axis.stride + tap * axis.dilation - axis.extent.lead;
        const Index cell = axis.extent.fold(position, axis.mode);
        return {offset + most<Index>(cell, 0) * axis.step, padding || cell < 0,
                overhang || position >= axis.extent.end};
    }
};

KERNEL __launch_bounds__(256, 1)
extend(IN_PLACE Plan p, const In* __restrict__ x, State* __restrict__ y, IN_PLACE Reduction how) {
    FOR_EACH(i, p.threads, 1) {
        Spot line = {p.origin, false, false};
        Index rest = i, target = 0, first = 0;
#pragma unroll 1
        for (int a = 0; a < p.rank; ++a) {
            const Index j = p.axes[a].count.pop(rest);
            if (a == p.walked) first = j;
            else line = line.moved(p.axes[a], j), target += j * p.axes[a].target_step;
        }
        const Extended& axis = p.axes[p.walked];
#pragma unroll 2
        for (Index j = first; j < p.length; j += axis.count.value) {
            const Spot spot = line.moved(axis, j);
            y[target + j * axis.target_step] = spot.overhang  ? State::none()
                                               : spot.padding ? how.of_padding()
                                                              : how.lift(convert<Cell>(x[spot.offset]));
        }
    }
}
