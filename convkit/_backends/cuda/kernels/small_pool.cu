// Pools of small boxes, with every tap unrolled. A thread loads the cells under a block of
// results once, in vectors along the last axis, and reduces them an axis at a time in registers.
// Channels that come last are one more axis, with one tap.
//
// Defined by the launcher: RANK; SIZES, STRIDES and BLOCK, which have a hexadecimal digit for each
// axis, the last lowest; ADJACENT, if the cells of a row are; LOAD and STORE, the cells in a vector;
// LEAD, the padding before a row; and FOLDS, under a padding mode. Vectors are aligned, and none
// straddles a border.
#include "reduction.cuh"

template <int A> struct Shape {
    static constexpr int SHIFT = 4 * (RANK - 1 - A);
    static constexpr int SIZE = SIZES >> SHIFT & 15, STRIDE = STRIDES >> SHIFT & 15;
    static constexpr int RESULTS = BLOCK >> SHIFT & 15, SPAN = (RESULTS - 1) * STRIDE + SIZE;
    static constexpr int CELLS = RESULTS * Shape<A + 1>::CELLS;  // of the block, from this axis on
    static constexpr int LONGEST = SPAN > Shape<A + 1>::LONGEST ? SPAN : Shape<A + 1>::LONGEST;
};
template <> struct Shape<RANK> {
    static constexpr int CELLS = 1, LONGEST = 0;
};

// The cells of a row's first vector that lie before its first window.
constexpr int SKIP = (LOAD - LEAD % LOAD) % LOAD;

struct Side {
    Extent extent;  // it crops nothing
    Index mode, windows;
    Index begin, end;  // the positions that a mean counts
};

struct Plan {
    Lattice<RANK> blocks;
    Index total;
    Steps<RANK> x, y;
    Side sides[RANK];
};

struct Block {
    const Plan& p;
    const Reduction& how;
    Site<RANK> site;  // of the first result
    In neutral;       // the fill, or a cell that changes no result
    Index sources[RANK][Shape<0>::LONGEST];  // if FOLDS: the cell under each position, or -1

    template <int A> INLINE Index start() const {
        return site.at[A] * Shape<A>::STRIDE - p.sides[A].extent.lead;
    }

    template <int A> INLINE bool holds(int j) const { return p.sides[A].extent.holds(start<A>() + j); }

    template <int A = 0> INLINE void find_sources() {
#pragma unroll
        for (int j = 0; j < Shape<A>::SPAN; ++j)
            sources[A][j] = p.sides[A].extent.fold(start<A>() + j, p.sides[A].mode);
        if constexpr (A < RANK - 1) find_sources<A + 1>();
    }

    // Under a padding mode, only the cells under the results themselves come as a vector.
    INLINE void load_row(const In* x, bool inside, const Index* sources, In* cells) const {
        constexpr int LAST = RANK - 1, SPAN = Shape<LAST>::SPAN;
        const Index step = ADJACENT ? 1 : p.x.at[LAST];
        Vector<In, LOAD> vector = {};
#pragma unroll
        for (int j = 0; j < SPAN; ++j) {
            const int lane = (j + SKIP) % LOAD;
            if (FOLDS && (LOAD == 1 || j < LEAD || j >= LEAD + LOAD)) {
                cells[j] = neutral;
                if (inside && sources[j] >= 0) cells[j] = x[sources[j] * step];
                continue;
            }
            if (j == 0 || lane == 0) {
#pragma unroll
                for (int n = 0; n < LOAD; ++n) vector.at[n] = neutral;
                if (inside && holds<LAST>(j - lane))
                    vector = vector_at<LOAD>(x + (int64)start<LAST>() * step + (int64)(j - lane) * step);
            }
            cells[j] = vector.at[lane];
        }
    }

    // The states of the block's results on axis A and later ones. `x` is at position 0 of those.
    template <int A> INLINE void reduce(const In* x, bool inside, State* results) const {
        using S = Shape<A>;
        constexpr int LATER = Shape<A + 1>::CELLS;
        [[maybe_unused]] In cells[S::SPAN];
        if constexpr (A == RANK - 1) load_row(x, inside, sources[A], cells);
#pragma unroll
        for (int j = 0; j < S::SPAN; ++j) {
            State part[LATER];
            if constexpr (A == RANK - 1) {
                part[0] = how.lift(convert<Cell>(cells[j]));
            } else if constexpr (FOLDS) {
                const In* row = x;
                advance(row, sources[A][j] * p.x.at[A]);
                reduce<A + 1>(row, inside && sources[A][j] >= 0, part);
            } else {
                advance(x, (int64)(j ? 1 : start<A>()) * p.x.at[A]);
                reduce<A + 1>(x, inside && holds<A>(j), part);
            }
#pragma unroll
            for (int r = 0; r < S::RESULTS; ++r) {
                const int tap = j - r * S::STRIDE;
#pragma unroll
                for (int n = 0; n < LATER; ++n) {
                    State& result = results[r * LATER + n];
                    if (tap >= 0 && tap < S::SIZE) result = tap ? how.join(result, part[n]) : part[n];
                }
            }
        }
    }

    // The taps of result r on axis A that a mean counts.
    template <int A> INLINE Real counted(int r) const {
        const Index first = start<A>() + r * Shape<A>::STRIDE;
        const Index count = least(first + Shape<A>::SIZE, p.sides[A].end) - most(first, p.sides[A].begin);
        return FOLDS ? Shape<A>::SIZE : most<Index>(count, 0);
    }

    template <int A> INLINE void store(Out* y, bool wanted, const State* results, Real count) const {
#pragma unroll
        for (int r = 0; r < Shape<A>::RESULTS; r += A < RANK - 1 ? 1 : STORE) {
            const bool kept = wanted && (r == 0 || site.at[A] + r < p.sides[A].windows);
            if constexpr (A < RANK - 1) {
                store<A + 1>(y, kept, results + r * Shape<A + 1>::CELLS, count * counted<A>(r));
                advance(y, p.y.at[A]);
            } else {
                Vector<Out, STORE> vector;
#pragma unroll
                for (int n = 0; n < STORE; ++n)
                    vector.at[n] = how.result(results[r + n], count * counted<A>(r + n));
                if (kept) *(Vector<Out, STORE>*)(y + r) = vector;
            }
        }
    }
};

KERNEL __launch_bounds__(256, 1)
small_pool(Plan p, const In* __restrict__ x, Out* __restrict__ y, Reduction how, In neutral) {
    FOR_EACH(i, p.total, 1) {
        Block block = {p, how, p.blocks.locate(i), neutral, {}};
#pragma unroll
        for (int a = 0; a < RANK; ++a) block.site.at[a] *= BLOCK >> 4 * (RANK - 1 - a) & 15;
        if constexpr (FOLDS) block.find_sources();
        State results[Shape<0>::CELLS];
        block.reduce<0>(x + p.x.plane(block.site.item, block.site.channel), true, results);
        block.store<0>(y + p.y.of(block.site), true, results, 1);
    }
}
