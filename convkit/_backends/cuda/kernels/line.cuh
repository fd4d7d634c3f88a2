// One pass of a separable filter or a box pool: windows along one axis, on every line of an array.
//
// The FIRST pass reads x, the LAST writes the result, and dense arrays of states lie between. So
// that x is padded only once, an axis whose pass is still to come has one more cell in them, which
// stands for all its constant padding. The launcher defines FIRST, LAST and NEAR_BYTES.
#include "slide.cuh"

template <bool CELLS, class T> struct Stored {
    using Type = T;
};
template <class T> struct Stored<false, T> {
    using Type = State;
};
using Source = Stored<FIRST, In>::Type;
using Target = Stored<LAST, Out>::Type;

// An axis other than the windows'. Its cells from `real` on are padding.
struct Across {
    Divisor count;
    Index step, real;
};

// Lines are numbered in the order of the target, which is (outer, windows, inner) and dense.
struct Lines {
    Index count, origin, rank;
    Across across[9];  // the innermost first
    Divisor inner;
    Extent extent;
    Index mode, step;
    Index start, kernel, windows, dilation;  // `start` is the position of the first window
    Divisor stride;
};

// Short weights travel as an argument, which saves an upload.
struct Taps {
    Weight near[NEAR_BYTES / sizeof(Weight)];

    // `far` is null, or holds the weights.
    INLINE Cell at(const Weight* far, Index tap) const { return convert<Cell>(far ? far[tap] : near[tap]); }
};

struct Line {
    const Lines& p;
    const Reduction& how;
    const Source* cells;
    bool real = true;  // or else all of it is padding
    Index outer, inner;

    INLINE Line(const Lines& p, const Reduction& how, const Source* x, Index number)
        : p(p), how(how), outer(number), inner(p.inner.pop(outer)) {
        Index offset = p.origin;
#pragma unroll 1
        for (int a = 0; a < p.rank; ++a) {
            const Index cell = p.across[a].count.pop(number);
            if (cell < p.across[a].real) offset += cell * p.across[a].step;
            else real = false;
        }
        cells = x + offset;
    }

    template <class S> INLINE State state_of(S cell) const {
        if constexpr (FIRST) return how.lift(convert<Cell>(cell));
        else return how.scaled(cell);
    }

    INLINE State at(Index position) const {
        if (position >= p.extent.end) return State::none();
        const Index cell = p.extent.fold(position, p.mode);
        if (FIRST && (cell < 0 || !real)) return how.of_padding();
        return state_of(cells[(cell < 0 ? p.extent.count : cell) * p.step]);
    }

    // Where the line keeps cell `n` in a dense array whose lines have `length`.
    INLINE Index place(Index n, Index length) const { return (outer * length + n) * p.inner.value + inner; }

    template <class S> INLINE Target target_of(S state) const {
        if constexpr (LAST) return how.result(state);
        else return state;
    }
};
