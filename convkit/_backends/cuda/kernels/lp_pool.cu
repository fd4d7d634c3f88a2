// lp_pool. The magnitudes are divided by their window's largest before they are raised to the
// power, so a norm that the result's type can hold never overflows or underflows on the way.
// Defined by the launcher: Real, Out and LONG.
#include "limits.cuh"
#include "pool.cuh"

INLINE Real larger(Real a, Real b) { return a > b || a != a ? a : b; }  // NaN wins

KERNEL __launch_bounds__(256, 1)
lp_pool(Plan p, const In* __restrict__ x, Out* __restrict__ y, Real power) {
    FOR_EACH(i, p.sweep.total, TEAM) {
        Site<RANK> site = p.sweep.sites.locate(i);
        const In* planes[LANES];
        FOR_LANES(j) planes[j] = x + p.sweep.plane(p.x, site, j);
        Window window(p, site);

        Real peaks[LANES] = {};
        window.each(p, [&](Index offset, Index) {
            FOR_LANES(j) peaks[j] = larger(peaks[j], magnitude<Real>(planes[j][offset]));
        });
#pragma unroll
        for (int distance = TEAM / 2; distance > 0; distance /= 2)
            FOR_LANES(j) peaks[j] = larger(peaks[j], exchange(peaks[j], distance));

        Sum<Real, LONG> sums[LANES];
        window.each(p, [&](Index offset, Index) {
            FOR_LANES(j) sums[j].add(raised(magnitude<Real>(planes[j][offset]) / peaks[j], power));
        });
        FOR_LANES(j) {
            // A peak of zero, infinity or NaN makes the sum NaN, and is itself the norm.
            Real sum = team_sum<TEAM>(sums[j].value());
            Real norm = sum == sum ? peaks[j] * raised(sum, 1 / power) : peaks[j];
            if (threadIdx.x % TEAM == 0 && p.sweep.has(site, j))
                y[p.sweep.plane(p.y, site, j) + p.y.within(site)] = convert<Out>(norm);
        }
    }
}
