// quantile_pool. A thread halves the range of its window's keys until one cell is left. Each round
// reads the window, and narrows the range to cells that occur in it, so about log2(taps) are needed,
// and never more than a key has bits.
#include "reduction.cuh"
#include "runs.cuh"

using Key = decltype(Plain::key);

template <class S> INLINE bool counts(S) { return true; }
template <class S> INLINE bool counts(Tallied<S> cell) { return cell.count; }
template <class S> INLINE void note(S&, S) {}
template <class S> INLINE void note(Tallied<S>& all, Tallied<S> cell) { all.seen |= cell.seen; }

KERNEL __launch_bounds__(256, 1)
quantile(IN_PLACE Plan p, const State* __restrict__ x, Out* __restrict__ y, IN_PLACE Reduction how,
         const Streak* __restrict__ runs, const void* /* has no weights */) {
    FOR_EACH(i, p.threads, 1) {
        const Place place(p, i);
        const auto each = [&](auto visit) {
#pragma unroll 1
            for (Index n = 0; n < p.runs; ++n) {
                const Streak run = runs[n];
#pragma unroll 4
                for (Index t = 0; t < run.taps; ++t) visit(x[place.source + run.offset + t * p.step]);
            }
        };

        State all = State::none();
        Key low = Limits<Key>::HIGHEST, high = Limits<Key>::LOWEST;
        Index count = 0;
        each([&](State cell) {
            note(all, cell);
            if (!counts(cell)) return;
            low = least(low, untallied(cell).key), high = most(high, untallied(cell).key), ++count;
        });
        const Index rank = least((Index)(how.parameter * count), count - 1);
        if (is_nan(Plain{high}.cell())) low = high;
        while (low < high) {
            const Key middle = (low & high) + ((low ^ high) >> 1);
            Key below = low, above = high;
            Index ahead = 0;
            each([&](State cell) {
                if (!counts(cell)) return;
                const Key key = untallied(cell).key;
                if (key <= middle) below = most(below, key), ++ahead;
                else above = least(above, key);
            });
            if (ahead > rank) high = below;
            else low = above;
        }
        untallied(all).key = low;
        y[place.target] = how.result(all);
    }
}
