// A product in which each result is summed by one team, a thread or a warp, straight from global
// memory. It serves where a tile would have nothing to share: local_conv, the weight gradient of
// a depthwise convolution, and windows too wide for shared memory.
//
// Defined by the launcher: TEAM.
#include "product.cuh"

KERNEL __launch_bounds__(256, 1)
direct(Product p, const In* __restrict__ x, const Weight* __restrict__ w,
       const Acc* __restrict__ bias, Out* __restrict__ y, Acc fill) {
    FOR_EACH(i, p.splits.value * p.results, TEAM) {
        Index split = i;
        Site<RANK> pixel = p.pixels.locate(p.pixel_count.pop(split));
        Index filter = p.filters.pop(split), group = p.groups.pop(split);
        Index weights = group * p.w_group + filter * p.w.item;
#pragma unroll
        for (int a = 0; a < RANK; ++a) weights += pixel.at[a] * p.w_window[a];

        Sum<Acc, true> sum;
        Index begin = split * p.split_terms, end = least(begin + p.split_terms, p.term_count);
        for (Index k = begin + threadIdx.x % TEAM; k < end; k += TEAM) {
            Site<RANK> term = p.terms.locate(k);
            Index source = group * p.x_group + p.x.plane(pixel.channel, term.channel);
            bool inside = true;
#pragma unroll
            for (int a = 0; a < RANK; ++a) {
                const WindowAxis& axis = p.axes[a];
                Index cell = axis.extent.fold(axis.position(pixel.at[a], term.at[a]), MODE);
                inside &= cell >= 0;
                source += cell * p.x.at[a];
            }
            sum.add_product(convert<Acc>(w[weights + p.w.of(term)]),
                            inside ? convert<Acc>(x[source]) : fill);
            sum.carry();
        }

        Acc total = team_sum<TEAM>(sum.value());
        if (threadIdx.x % TEAM == 0) write_result(p, split, group, filter, pixel, total, bias, y);
    }
}
