// A thread's RESULTS adjacent windows on one line: window r holds cells r up to r + taps. Each cell
// is loaded once and serves several windows from a register.
//
// `cell(j)` gives a state, and `weight(t)` a tap's weight. Defined by the launcher: RESULTS, WEIGHTS
// if taps have any, their type Weight, and LONG if a window has too many terms for a plain sum.
#include "reduction.cuh"

template <class S> INLINE void settle(const Reduction& how, S& high, S& low) {
    high = how.join(high, low), low = S::none();
}
template <class T> INLINE void settle(const Reduction&, Total<T>& high, Total<T>& low) {
    compensate(high.sum, low.sum);
}
template <class S> INLINE void settle(const Reduction& how, Tallied<S>& high, Tallied<S>& low) {
    settle(how, high.state, low.state);
}

struct Windows {
    const Reduction& how;
    State open[RESULTS], settled[LONG ? RESULTS : 1];

    INLINE Windows(const Reduction& how) : how(how) {
#pragma unroll
        for (int r = 0; r < RESULTS; ++r) open[r] = settled[LONG ? r : 0] = State::none();
    }

    // Every tap of every window, in groups of GROUP taps and then of fewer.
    template <int GROUP, class Cells, class Weights>
    INLINE void take_each(Cells cell, Weights weight, int taps, int t = 0) {
#pragma unroll 1
        for (; t + GROUP <= taps; t += GROUP) {
            decltype(cell(0)) cells[RESULTS + GROUP - 1];
#pragma unroll
            for (int j = 0; j < RESULTS + GROUP - 1; ++j) cells[j] = cell(t + j);
#pragma unroll
            for (int u = 0; u < GROUP; ++u) {
                const auto w = weight(t + u);
#pragma unroll
                for (int r = 0; r < RESULTS; ++r) add(open[r], cells[r + u], w);
            }
        }
        if constexpr (GROUP > 1) take_each<GROUP / 2>(cell, weight, taps, t);
    }

    // Windows of at least RESULTS taps, by van Herk's method: each is a suffix of the first RESULTS
    // cells, and a prefix of the rest. `shared` stands for the rest's cells before `from`.
    template <class Cells, class Rest>
    INLINE void take_halves(Cells cell, Rest rest, State shared, int from, int taps) {
        State suffix = State::none();
#pragma unroll
        for (int r = RESULTS - 1; r >= 0; --r) {
            suffix = how.join(cell(r), suffix);
            open[r] = how.join(open[r], suffix);
        }
#pragma unroll(sizeof(State) > 8 || KIND == NORM ? 1 : 4)
        for (int j = from; j < taps; ++j) shared = how.join(shared, rest(j));
#pragma unroll
        for (int r = 0; r < RESULTS; ++r) {
            if (r > 0) shared = how.join(shared, rest(taps + r - 1));
            open[r] = how.join(open[r], shared);
        }
    }

    template <class Cells, class Weights> INLINE void take(Cells cell, Weights weight, int taps) {
        if constexpr (WEIGHTS) take_each<sizeof(State) <= 4 ? 8 : 4>(cell, weight, taps);
        else if (taps < RESULTS) take_each<(RESULTS > 3) + 1>(cell, [](int) { return 0; }, taps);
        else take_halves(cell, cell, State::none(), RESULTS, taps);
    }

    // Call this after at most a short sum's taps.
    template <class S = State> INLINE void carry() {
        if constexpr (LONG) {
#pragma unroll
            for (int r = 0; r < RESULTS; ++r) settle(how, (S&)settled[r], open[r]);
        }
    }
    INLINE State operator[](int r) const { return LONG ? how.join(settled[r], open[r]) : open[r]; }

    template <class S, class W> INLINE void add(S& state, S cell, W weight) const {
        if constexpr (WEIGHTS) state = state.with_weighted(cell, weight);
        else state = how.join(state, cell);
    }
};
