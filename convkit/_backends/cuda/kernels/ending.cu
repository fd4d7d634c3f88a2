// y = activation(sums + add), cell by cell. All three are dense. `add` may be null, and `sums` may
// be y. Every comparison is false for a NaN, which so stays one.
//
// Defined by the launcher: KIND, LOW and HIGH (whether a clip has that bound), Acc and Out.
#include "index.cuh"

constexpr int CLIP = 1, GELU = 2, SILU = 3;

struct Ending {
    Index cells;
};

template <class T> INLINE T wrapping_sum(T a, T b) { return a + b; }
INLINE int64 wrapping_sum(int64 a, int64 b) { return (int64)((uint64)a + (uint64)b); }

template <class T> INLINE T activated(T v, T low, T high) {
    if constexpr (KIND == CLIP) {
        if (LOW && v < low) return low;
        if (HIGH && v > high) return high;
    } else if constexpr (KIND == GELU || KIND == SILU) {
        T gate = KIND == GELU ? erfc(v * (T)-0.70710678118654752) / 2 : 1 / (1 + exp(-v));
        return gate == 0 ? 0 : v * gate;  // not -inf times 0
    }
    return v;
}

KERNEL __launch_bounds__(256, 1)
ending(Ending p, const Acc* sums, const Out* __restrict__ add, Out* y, Acc low, Acc high) {
    FOR_EACH(i, p.cells, 1) {
        Acc v = sums[i];
        if (add) v = wrapping_sum(v, convert<Acc>(add[i]));
        y[i] = convert<Out>(activated(v, low, high));
    }
}
