// max_pool, adaptive_max_pool and, if the launcher defines SMALLEST as 1, min_pool.
// An empty window gives `of_none` and index -1. `indices` is written if INDICES is 1, and `y` may
// then be null. Without them, cells are compared as a Cell, which holds every In.
#include "pool.cuh"
#include "states.cuh"

// The cell of the highest rank wins.
INLINE auto rank_of(In v) { return SMALLEST ? reversed_key_of(v) : key_of(v); }

INLINE void find_values(const Plan& p, const Site<RANK>& site, const In* x, In* y, In of_none) {
    const In* planes[LANES];
    Cell best[LANES];
    FOR_LANES(j) planes[j] = x + p.sweep.plane(p.x, site, j), best[j] = convert<Cell>(of_none);
    Window(p, site).each(p, [&](Index offset, Index) {
        FOR_LANES(j) best[j] = extreme<SMALLEST>(best[j], convert<Cell>(planes[j][offset]));
    });
    FOR_LANES(j) {
#pragma unroll
        for (int distance = TEAM / 2; distance > 0; distance /= 2)
            best[j] = extreme<SMALLEST>(best[j], (Cell)exchange(+best[j], distance));
        if (threadIdx.x % TEAM == 0 && p.sweep.has(site, j))
            y[p.sweep.plane(p.y, site, j) + p.y.within(site)] = convert<In>(best[j]);
    }
}

INLINE void find_winners(const Plan& p, const Site<RANK>& site, const In* x, In* y, int64* indices,
                         In of_none) {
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
        indices[target] = winner;
    }
}

KERNEL __launch_bounds__(256, 1)
max_pool(Plan p, const In* __restrict__ x, In* __restrict__ y, int64* __restrict__ indices,
         In of_none) {
    FOR_EACH(i, p.sweep.total, TEAM) {
        if constexpr (INDICES) find_winners(p, p.sweep.sites.locate(i), x, y, indices, of_none);
        else find_values(p, p.sweep.sites.locate(i), x, y, of_none);
    }
}
