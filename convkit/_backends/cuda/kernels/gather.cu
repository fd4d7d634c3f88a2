// pad and im2col: each cell of the result copies one cell of x, or a fill, bit for bit.
//
// A position on an axis of x is a sum of two digits of the result's index, the window and the
// tap; a pad has no taps. A thread does the index arithmetic once and then moves up to RUN cells,
// which differ in one digit only. They lie `chunks` apart on it, so a warp's stores are adjacent.
//
// Defined by the launcher: RANK, RUN, WORD_BYTES and WORDS. A cell may stand for several adjacent ones.
#include "index.cuh"

struct alignas(16) Quad {
    uint64 half[2];
};

template <int BYTES> struct WordOf;
template <> struct WordOf<1> { using Type = unsigned char; };
template <> struct WordOf<2> { using Type = unsigned short; };
template <> struct WordOf<4> { using Type = unsigned; };
template <> struct WordOf<8> { using Type = uint64; };
template <> struct WordOf<16> { using Type = Quad; };
using Word = WordOf<WORD_BYTES>::Type;

struct Cell {
    Word word[WORDS];
};

struct Digit {
    Divisor below, count;  // thread i has the value i / below % count
    Index scale, step;     // in positions of x, and in words of the result

    INLINE Index of(Index i) const { return count.remainder(below.quotient(i)); }
};

struct Source {
    Extent extent;
    Index step;  // in words of x
    Digit window, tap;
};

struct Plan {
    Index threads, mode;
    Index skip;  // the words of a long cell that earlier launches moved
    Source axes[RANK];
    // The digit that a thread walks along, the axis that it belongs to, and its whole length.
    Digit digit;
    Source axis;
    Index axis_number, length;
    Index position_jump, target_jump;  // from one of a thread's cells to the next
};

struct Fills {
    Cell before[RANK], after[RANK], walked_before, walked_after;
};

KERNEL __launch_bounds__(256, 1)
gather(Plan p, const Word* __restrict__ x, Word* __restrict__ y, Fills fills) {
    FOR_EACH(i, p.threads, 1) {
        Index source = p.skip, target = p.skip, start = 0;
        int filling = -1;  // the last other axis on which these cells are outside x
        Cell fill = {};
#pragma unroll
        for (int a = 0; a < RANK; ++a) {
            const Source& axis = p.axes[a];
            Index window = axis.window.of(i), tap = axis.tap.count.value > 1 ? axis.tap.of(i) : 0;
            Index position = window * axis.window.scale + tap * axis.tap.scale - axis.extent.lead;
            target += window * axis.window.step + tap * axis.tap.step;
            if (a == p.axis_number) {
                start = position;
            } else if (Index cell = axis.extent.fold(position, p.mode); cell >= 0) {
                source += cell * axis.step;
            } else {
                filling = a;
                if (position < 0) fill = fills.before[a];
                else fill = fills.after[a];
            }
        }

        // All the loads are issued before the first store waits for one.
        Index count = p.digit.count.quotient(p.length - 1 - p.digit.of(i)) + 1;
        Cell cells[RUN];
#pragma unroll
        for (int j = 0; j < RUN; ++j) {
            cells[j] = fill;
            if (j >= count || filling > p.axis_number) continue;
            Index position = start + j * p.position_jump;
            Index cell = p.axis.extent.fold(position, p.mode);
            if (cell >= 0) {
                if (filling < 0) cells[j] = *(const Cell*)(x + (source + cell * p.axis.step));
            } else if (position < 0) {
                cells[j] = fills.walked_before;
            } else {
                cells[j] = fills.walked_after;
            }
        }
#pragma unroll
        for (int j = 0; j < RUN; ++j)
            if (j < count) *(Cell*)(y + (target + j * p.target_jump)) = cells[j];
    }
}
