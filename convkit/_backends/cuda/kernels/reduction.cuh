// A filter or a pool, as the way from cells of x to states, and from a state to a result.
//
// Defined by the launcher, from reduction.py: KIND, TALLY, SKIP_NAN, SATURATE, STATE_BYTES, In, Out,
// Count, Cell, to which cells are converted, and Real, in which statistics are worked out.
#include "index.cuh"
#include "states.cuh"
#include "gradual.cuh"
#include "saturation.cuh"

enum : int { WEIGHTED, MEAN, MAGNITUDES, LARGEST, SMALLEST, VARIANCE, NORM, QUANTILE };

template <class T> INLINE auto plain_state() {
    if constexpr (KIND == WEIGHTED || KIND == MEAN) return Total<T>{};
    else if constexpr (KIND == MAGNITUDES) return Total<Real>{};
    else if constexpr (KIND == VARIANCE) return Moments<T, Real>{};
    else if constexpr (KIND == NORM) return Powers<Real>{};
    else if constexpr (KIND != QUANTILE) return Extreme<T, KIND == SMALLEST>{};
    else if constexpr (Limits<T>::IS_FLOAT) return Ranked<T, decltype(key_of(T{}))>{};
    else return Ranked<T, T>{};
}
using Plain = decltype(plain_state<Cell>());

template <class S> using Tallied = Counting<S, Count>;
template <class S> INLINE auto tallied_state() {
    if constexpr (TALLY) return Tallied<S>{};
    else return S{};
}
using State = decltype(tallied_state<Plain>());
static_assert(sizeof(State) == STATE_BYTES);

template <class S> INLINE S& untallied(S& state) { return state; }
template <class S> INLINE S& untallied(Tallied<S>& tallied) { return tallied.state; }

enum : int { NO_CELL, COUNTED, FILLED };

// Members are templates only so that those which a KIND lacks are not compiled.
struct Reduction {
    alignas(16) Cell fill;
    alignas(16) Out of_none;     // the result of a window with no cell
    alignas(16) Real parameter;  // p, q, ddof, or a mean's divisor, which is 0 if cells are counted
    // A mean multiplies what each pass reads by `scale`, a power of two, so that no sum overflows.
    // `shrunk` is the product of the scales so far.
    alignas(16) Real scale;
    alignas(16) Real shrunk;
    alignas(16) Real taps;    // of a whole window
    alignas(16) int padding;  // what constant padding is: NO_CELL, COUNTED by a mean, or FILLED

    template <class S> INLINE S scaled(S state) const {
        if constexpr (KIND == MEAN) untallied(state).sum = untallied(state).sum * scale;
        return state;
    }
    template <class S> INLINE S join(S a, S b) const { return a.with(b, parameter); }

    template <class S = State, class P = Plain, class T> INLINE S lift(T cell) const {
        if constexpr (SKIP_NAN) {
            S skipped = S::none();
            if constexpr (TALLY) skipped.seen = S::SKIPPED;
            if (is_nan(cell)) return skipped;
        }
        P state;
        if constexpr (KIND == MAGNITUDES || KIND == NORM) state = P::of(magnitude<Real>(cell));
        else state = P::of(cell);
        if constexpr (TALLY) return scaled(S{state, 1, S::NUMBER});
        else return scaled(state);
    }

    template <class S = State> INLINE S of_padding() const {
        S state = padding == FILLED ? lift(fill) : S::none();
        if constexpr (TALLY) state.count += padding == COUNTED;
        return state;
    }

    // `count` is the number of cells behind a mean.
    template <class S> INLINE Out result(S state, Real count) const {
        if constexpr (KIND == MEAN) {
            return finished(state.sum / ((parameter != 0 ? parameter : most<Real>(count, 1)) * shrunk));
        } else if constexpr (KIND == WEIGHTED || KIND == MAGNITUDES) {
            return finished(state.sum);
        } else if constexpr (KIND == VARIANCE) {
            if (state.count <= parameter) return of_none;
            return finished(state.variance * (state.count / (state.count - parameter)) * 16);
        } else if constexpr (KIND == NORM) {
            return finished(state.norm(parameter));
        } else if constexpr (KIND == QUANTILE) {
            return finished(state.cell());
        } else {
            return finished(state.cell);
        }
    }
    template <class S> INLINE Out result(S state) const { return result(state, taps); }
    template <class S> INLINE Out result(Tallied<S> all) const {
        if (all.seen & all.NUMBER) return result(all.state, all.count);
        if constexpr (SKIP_NAN)
            if (all.seen) return finished(not_a_number<float>());
        return of_none;
    }
};
