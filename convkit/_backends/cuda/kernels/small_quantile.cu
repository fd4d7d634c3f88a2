// quantile_pool where every window has the same few cells, and each run is one of them. A thread
// passes them through Batcher's sorting network in registers, of which the compiler keeps only what
// leads to the wanted rank. Defined by the launcher: TAPS and WANTED.
#include "reduction.cuh"
#include "runs.cuh"

using Key = decltype(State::key);

// The rounds from the one that compares keys GAP apart, while it merges sorted parts of PART keys.
template <int PART, int GAP> INLINE void sort(Key* keys) {
    if constexpr (PART < TAPS) {
#pragma unroll
        for (int a = GAP % PART; a + GAP < TAPS; ++a) {
            if ((a - GAP % PART) / GAP % 2 || a / (2 * PART) != (a + GAP) / (2 * PART)) continue;
            const Key low = least(keys[a], keys[a + GAP]);
            keys[a + GAP] = most(keys[a], keys[a + GAP]), keys[a] = low;
        }
        if constexpr (GAP > 1) sort<PART, GAP / 2>(keys);
        else sort<2 * PART, 2 * PART>(keys);
    }
}

KERNEL __launch_bounds__(256, 1)
small_quantile(IN_PLACE Plan p, const State* __restrict__ x, Out* __restrict__ y, IN_PLACE Reduction how,
               const Streak* __restrict__ runs, const void* /* has no weights */) {
    FOR_EACH(i, p.threads, 1) {
        const Place place(p, i);
        Key keys[TAPS], high = Limits<Key>::LOWEST;
#pragma unroll
        for (int t = 0; t < TAPS; ++t) high = most(high, keys[t] = x[place.source + runs[t].offset].key);
        sort<1, 1>(keys);
        y[place.target] = how.result(State{is_nan(State{high}.cell()) ? high : keys[WANTED]});
    }
}
