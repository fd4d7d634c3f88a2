// pad and im2col: each cell of the result copies one cell of x, or a fill, bit for bit.
//
// A position on an axis of x is a sum of two digits of the result's index, the window and the
// tap; a pad has no taps. A thread does the index arithmetic once and then moves a run of cells,
// which differ in one digit of the last axis. Between two borders they are evenly spaced in x, so
// each costs a load, a store and their addresses.
//
// Defined by the launcher: RANK, BATCH, WORD_BYTES, WORDS, and FOLDS unless the mode is constant.
// A cell may stand for several adjacent ones.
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
    Index fill;  // the number of the fill before the axis; the next one lies after it
    Digit window, tap;
};

struct Plan {
    Index threads, mode;
    Index skip;  // the words of a long cell that earlier launches moved
    Source axes[RANK];
    // Threads walk along the last axis's `window`. They start `spacing` values apart on it, and
    // take `run` of its `length` values, which are `jump` apart.
    Index spacing, run, length;
    Divisor jump, position_jump;
    Index target_jump;
    // Where runs are short, a thread repeats its walk further along an axis that has no borders.
    Index repeats, source_leap, target_leap;
};

// In a corner, the fill of the highest number wins.
struct Fills {
    Cell cell[2 * RANK];
};

// The `room` positions from some position on, which copy cells of x that lie `direction` apart.
struct Stretch {
    Index cell, direction, room;  // `cell` is -1 for fill, and `room` 0 if it has no end
};

INLINE Stretch stretch_at(const Extent& axis, Index position, int mode) {
    if (axis.holds(position)) return {axis.first + position, 1, axis.count - position};
    if (mode == CONSTANT || position >= axis.end) return {-1, 0, most<Index>(-position, 0)};
    const Index room = position < 0 ? -position : axis.end - position;
    if (mode == EDGE) return {axis.fold(position, EDGE), 0, room};
    const Index r = axis.phase(position);
    if (r < axis.count) return {axis.first + r, 1, least(room, axis.count - r)};
    return {axis.first + axis.mirror(r, mode), -1, least(room, axis.period.value - r)};
}

// `count` evenly spaced cells of the result, which copy evenly spaced cells of x or take a fill.
struct Move {
    const Word* x;
    Word* y;
    Index x_jump, y_jump, count;
    bool copies;
    Cell fill;

    // All the loads of a batch are issued before its first store waits for one.
    template <int CELLS> INLINE void in_batches() {
        Cell cells[CELLS];
#pragma unroll
        for (int j = 0; j < CELLS; ++j) cells[j] = fill;
#pragma unroll 1
        for (; count >= CELLS; count -= CELLS) {
            advance(x, 0), advance(y, 0);  // or the compiler forgets that these are global
#pragma unroll
            for (int j = 0; j < CELLS; ++j, advance(x, x_jump))
                if (copies) cells[j] = *(const Cell*)x;
#pragma unroll
            for (int j = 0; j < CELLS; ++j, advance(y, y_jump)) *(Cell*)y = cells[j];
        }
        if constexpr (CELLS > 1) in_batches<(CELLS + 3) / 4>();
    }
};

// Move `left` cells from a position of the last axis on. `filling` is the fill that the other axes
// ask for, or -1.
INLINE void walk(const Plan& p, const Word* x, Word* y, const Fills& fills, Index source,
                 Index target, Index position, Index left, Index filling) {
    const Source& axis = p.axes[RANK - 1];
#pragma unroll 1
    while (left > 0) {
        const Stretch s = stretch_at(axis.extent, position, FOLDS ? p.mode : CONSTANT);
        const Index count = s.room ? least(left, p.position_jump.quotient(s.room - 1) + 1) : left;
        const Index fill = s.cell < 0 ? most(filling, axis.fill + (position >= 0)) : filling;
        const Index x_jump = count > 1 ? s.direction * p.position_jump.value * axis.step : 0;
        Move{x + (source + most<Index>(s.cell, 0) * axis.step), y + target, x_jump, p.target_jump,
             count, fill < 0, fills.cell[most<Index>(fill, 0)]}
            .in_batches<BATCH>();
        left -= count, position += count * p.position_jump.value, target += count * p.target_jump;
    }
}

KERNEL __launch_bounds__(256, 1)
gather(Plan p, const Word* __restrict__ x, Word* __restrict__ y, IN_PLACE Fills fills) {
    FOR_EACH(i, p.threads, 1) {
        Index source = p.skip, target = p.skip, filling = -1, position, window;
#pragma unroll
        for (int a = 0; a < RANK; ++a) {
            const Source& axis = p.axes[a];
            const Index tap = axis.tap.of(i);
            window = axis.window.of(i) * (a == RANK - 1 ? p.spacing : 1);
            position = window * axis.window.scale + tap * axis.tap.scale - axis.extent.lead;
            target += window * axis.window.step + tap * axis.tap.step;
            if (a == RANK - 1) break;
            const Index cell = axis.extent.fold(position, FOLDS ? p.mode : CONSTANT);
            if (cell >= 0) source += cell * axis.step;
            else filling = most(filling, axis.fill + (position >= 0));
        }
        const Index count = least(p.run, p.jump.quotient(p.length - 1 - window) + 1);
#pragma unroll 1
        for (Index n = p.repeats; n > 0; --n, source += p.source_leap, target += p.target_leap)
            walk(p, x, y, fills, source, target, position, count, filling);
    }
}
