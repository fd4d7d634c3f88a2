// avg_pool and adaptive_avg_pool. A `divisor` of zero means that the cells are counted.
// Defined by the launcher: Acc, its Real part, Out and LONG.
#include "pool.cuh"

KERNEL __launch_bounds__(256, 1)
avg_pool(Plan p, const In* __restrict__ x, Out* __restrict__ y, Real divisor) {
    FOR_EACH(i, p.sweep.total, TEAM) {
        Site<RANK> site = p.sweep.sites.locate(i);
        const In* planes[LANES];
        FOR_LANES(j) planes[j] = x + p.sweep.plane(p.x, site, j);
        Sum<Acc, LONG> sums[LANES];
        Window window(p, site);
        window.each(p, [&](Index offset, Index) {
            FOR_LANES(j) sums[j].add(convert<Acc>(planes[j][offset]));
        });

        Index count = window.size();
        if (p.include_pad) {
            count = 1;
#pragma unroll
            for (int a = 0; a < RANK; ++a) {
                const Extent& extent = p.axes[a].extent;
                count *= p.axes[a].taps(site.at[a], -extent.lead, extent.end).count;
            }
        }
        Real by = divisor != 0 ? divisor : (Real)most<Index>(count, 1);
        FOR_LANES(j) {
            const In* plane = planes[j];
            Acc mean = average(team_sum<TEAM>(sums[j].value()), by, [&](Real scale) {
                Sum<Acc, LONG> sum;
                window.each(p, [&](Index at, Index) { sum.add(convert<Acc>(plane[at]) * scale); });
                return team_sum<TEAM>(sum.value());
            });
            if (threadIdx.x % TEAM == 0 && p.sweep.has(site, j))
                y[p.sweep.plane(p.y, site, j) + p.y.within(site)] = convert<Out>(mean);
        }
    }
}
