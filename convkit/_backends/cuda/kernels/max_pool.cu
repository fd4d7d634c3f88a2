// max_pool, adaptive_max_pool and, if the launcher defines SMALLEST as 1, min_pool.
// Either of `y` and `indices` may be null. An empty window gives `of_none` and index -1.
#include "order.cuh"
#include "pool.cuh"

// The cell of the highest rank wins.
INLINE auto rank_of(In v) { return SMALLEST ? reversed_key_of(v) : key_of(v); }

KERNEL __launch_bounds__(256, 1)
max_pool(Plan p, const In* __restrict__ x, In* __restrict__ y, int64* __restrict__ indices,
         In of_none) {
    FOR_EACH(i, p.sweep.total, TEAM) {
        Site<RANK> site = p.sweep.sites.locate(i);
        const In* planes[LANES];
        In best[LANES];
        decltype(rank_of(of_none)) keys[LANES];
        Index winners[LANES];
        FOR_LANES(j) {
            planes[j] = x + p.sweep.plane(p.x, site, j);
            best[j] = of_none, keys[j] = rank_of(of_none), winners[j] = -1;
        }
        Window(p, site).each(p, [&](Index offset, Index flat) {
            FOR_LANES(j) {
                In value = planes[j][offset];
                auto key = rank_of(value);
                if (key > keys[j] || winners[j] < 0)
                    best[j] = value, keys[j] = key, winners[j] = flat;
            }
        });
        FOR_LANES(j) {
            // The team agrees on a winner, and the thread that found it writes it.
            Index winner = winners[j];
#pragma unroll
            for (int distance = TEAM / 2; distance > 0; distance /= 2) {
                auto key = exchange(keys[j], distance);
                Index rival = exchange(winner, distance);
                // As an Unsigned, -1 comes after every cell.
                if (key > keys[j] || (key == keys[j] && (Unsigned)rival < (Unsigned)winner))
                    keys[j] = key, winner = rival;
            }
            bool mine = winner < 0 ? threadIdx.x % TEAM == 0 : winner == winners[j];
            if (!mine || !p.sweep.has(site, j)) continue;
            Index target = p.sweep.plane(p.y, site, j) + p.y.within(site);
            if (y) y[target] = best[j];
            if (indices) indices[target] = winner;
        }
    }
}
