#include "pool.h"

#include "order.h"

/* Only floats are summed, and only they get loops unrolled for the common window lengths. */
#ifdef CK_TYPE_I64
#define FLOATS 0
#else
#define FLOATS 1
#endif

#define NO_INDEX ((bits)-1 - (bits)(~0ull >> (65 - 8 * NUM_BYTES))) /* stays negative in sums */
#define WIDE 4 /* vectors reduced side by side, to hide latency */

INLINE mask splat_bits(ck_int value) { return (mask){EACH_LANE(LANE_SAME, (bits)value)}; }
INLINE vec lowest_of(const ck_pass *p) { return splat(*(const loose_num *)p->lowest); }
INLINE vec fold(int op, vec so_far, vec next, vec lowest) {
    return op == CK_SUM ? so_far + next : larger(so_far, next, lowest);
}

/* ---- across ---- */

/* Reduces `width` vectors of one window, or `lanes` cells if that is less than a vector.
 * The offsets are in bytes. */
INLINE void reduce_vectors(const ck_pass *p, int op, ck_int taps, int width, ck_int lanes,
                           ck_int from, ck_int to, ck_int cell, const char *divisors, vec count,
                           vec lowest) {
#define EACH_VECTOR UNROLL for (int v = 0; v < width; v++)
#define TAP(base, t) load_upto(base + from + (t) * tap_step + v * CK_VECTOR_BYTES, lanes)
    const ck_int tap_step = p->dilation * p->cell_step;
    vec value[WIDE];
    mask index[WIDE];
    EACH_VECTOR value[v] = TAP(p->from, 0);
    if (op == CK_ARGMAX) {
        mask here = splat_bits((p->origin + cell) * p->weight);
        EACH_VECTOR index[v] = p->from_index ? here + (mask)TAP(p->from_index, 0) : here;
        for (ck_int t = 1; t < taps; t++) {
            here += (bits)(p->dilation * p->weight);
            EACH_VECTOR {
                const vec next = TAP(p->from, t);
                mask wins = beats(next, value[v], lowest), at = here;
                if (p->from_index) {
                    at += (mask)TAP(p->from_index, t);
                    wins |= index[v] < 0;
                    if (p->weight == 0)
                        wins |= ~beats(value[v], next, lowest) & (at >= 0) & (at < index[v]);
                }
                value[v] = blend(wins, next, value[v]);
                index[v] = (mask)blend(wins, (vec)at, (vec)index[v]);
            }
        }
        EACH_VECTOR store_upto(p->to_index + to + v * CK_VECTOR_BYTES, (vec)index[v], lanes);
    } else {
        const ck_int block = op == CK_SUM ? MIN(taps, CK_SUM_BLOCK) : taps;
        for (ck_int t = 1; t < block; t++)
            EACH_VECTOR value[v] = fold(op, value[v], TAP(p->from, t), lowest);
        for (ck_int done = block; done < taps; done += CK_SUM_BLOCK) {
            vec part[WIDE];
            EACH_VECTOR part[v] = TAP(p->from, done);
            for (ck_int t = done + 1; t < MIN(taps, done + CK_SUM_BLOCK); t++)
                EACH_VECTOR part[v] += TAP(p->from, t);
            EACH_VECTOR value[v] += part[v];
        }
        if (divisors)
            EACH_VECTOR value[v] /= count * load_upto(divisors + v * CK_VECTOR_BYTES, lanes);
    }
    EACH_VECTOR store_upto(p->to + to + v * CK_VECTOR_BYTES, value[v], lanes);
}

/* One group in one row. The last vectors of a window overlap those before them. */
INLINE void reduce_group(const ck_pass *p, int op, int divides, ck_group g, ck_int taps, int width,
                         ck_int lanes, ck_int inner, ck_int from, ck_int to, ck_int window) {
    const vec lowest = lowest_of(p);
    const ck_int last = (inner - width * lanes) * NUM_BYTES;
    for (ck_int j = 0, cell = g.first; j < g.windows; j++, cell += g.advance) {
        const vec count = splat(divides && p->counts ? (num)p->counts[window + j] : 1);
#define REDUCE_AT(at)                                                                \
    reduce_vectors(p, op, taps, width, lanes, from + cell * p->cell_step + at, to + at, cell, \
                   divides ? p->divisors + at : NULL, count, lowest)
        if (lanes == LANES)
            for (ck_int at = 0; at < last; at += width * CK_VECTOR_BYTES) REDUCE_AT(at);
        REDUCE_AT(last);
        to += inner * NUM_BYTES;
    }
}

static void fill_empty(const ck_pass *p, ck_int to, ck_int count) {
    const num nothing = p->op == CK_SUM ? 0 : *(const loose_num *)p->lowest;
    num *values = (num *)(p->to + to);
    for (ck_int i = 0; i < count; i++) values[i] = nothing;
    if (p->op != CK_ARGMAX) return;
    bits *indices = (bits *)(p->to_index + to);
    for (ck_int i = 0; i < count; i++) indices[i] = NO_INDEX;
}

INLINE void across_as(const ck_pass *given, int op, int divides) {
    const ck_pass pass = *given, *p = &pass; /* a copy, which no store can alias */
    ck_int to = 0;
    for (ck_int r = 0; r < p->rows; r++) {
        const ck_group *next = p->groups;
        for (ck_int window = 0; window < p->windows; window += next++->windows) {
            ck_group g = *next;
            const ck_int cells = g.windows * p->inner;
            ck_int inner = p->inner;
            /* Windows that follow each other in memory are one long window. */
            if (op != CK_ARGMAX && !divides && g.advance * p->cell_step == inner * NUM_BYTES)
                inner = cells, g.windows = 1;
#define GROUP(taps, width, lanes) \
    reduce_group(p, op, divides, g, taps, width, lanes, inner, r * p->row_step, to, window)
            if (g.taps == 0) fill_empty(given, to, cells);
            else if (inner < LANES) GROUP(g.taps, 1, inner);
            else if (FLOATS && g.taps == 2) GROUP(2, 1, LANES);
            else if (FLOATS && g.taps == 3) GROUP(3, 1, LANES);
            else if (op != CK_ARGMAX && inner >= WIDE * LANES) GROUP(g.taps, WIDE, LANES);
            else if (FLOATS && op != CK_ARGMAX && g.taps == 4) GROUP(4, 1, LANES);
            else GROUP(g.taps, 1, LANES);
            to += cells * NUM_BYTES;
        }
    }
}

static void across(const ck_pass *p) {
    if (p->op == CK_MAX) across_as(p, CK_MAX, 0);
    else if (p->op == CK_ARGMAX) across_as(p, CK_ARGMAX, 0);
    else if (FLOATS && p->divisors) across_as(p, CK_SUM, 1);
    else if (FLOATS) across_as(p, CK_SUM, 0);
}

/* ---- slide ---- */

/* At stride 2, cells are taken apart within each 16 bytes, which is cheap but leaves the windows
 * out of order. One shuffle of the result puts them back. */
#define HALF_QUAD (QUAD / 2)
#define LANE_PAIRED(i, odd) \
    (i / QUAD * QUAD + i % HALF_QUAD * 2 + odd + i % QUAD / HALF_QUAD * LANES)
#define LANE_UNPAIRED(i, half) (i % half / HALF_QUAD * QUAD + i / half * HALF_QUAD + i % HALF_QUAD)

INLINE vec in_order(vec v, int stride) {
    return stride == 1 ? v : SHUFFLE(v, v, LANE_UNPAIRED, (LANES / 2));
}

INLINE vec load_tap(const char *first, ck_int offset, int stride, int shares_loads) {
    if (stride == 1) return load(first + offset * NUM_BYTES);
    const int odd = shares_loads && offset % 2;
    first += (offset - odd) * NUM_BYTES;
    const vec a = load(first), b = load(first + CK_VECTOR_BYTES);
    return odd ? SHUFFLE(a, b, LANE_PAIRED, 1) : SHUFFLE(a, b, LANE_PAIRED, 0);
}

/* Reduces the LANES windows from `window` on, in one row. `fixed` is the number of adjacent taps,
 * if that is known when compiling. */
INLINE void slide_vector(const ck_pass *p, int op, int stride, int fixed, int clipped, ck_int row,
                         ck_int window, ck_int lanes, vec lowest) {
    const ck_int taps = fixed ? fixed : p->taps, dilation = fixed ? 1 : p->dilation;
    const ck_int start = window * stride - p->low, to = (row * p->windows + window) * NUM_BYTES;
    const char *first = p->from + row * p->row_step + start * NUM_BYTES;
    const mask cells = (bits)start + (stride == 1 ? (mask){EACH_LANE(LANE_PLUS, 0)}
                                                  : (mask){EACH_LANE(LANE_PAIRED, 0)});
    vec value = lowest;
    mask index = {0};
#define SLIDE_TAP(t)                                                                    \
    {                                                                                   \
        const mask cell = cells + (bits)(t * dilation);                                 \
        const mask real = (cell >= 0) & (cell < (bits)p->cells);                        \
        vec next = load_tap(first, t * dilation, stride, fixed);                        \
        if (clipped) next = op == CK_SUM ? keep(real, next) : blend(real, next, lowest); \
        if (t == 0) {                                                                   \
            value = next;                                                               \
            index = clipped ? cell | ~real : cell;                                      \
        } else if (op == CK_ARGMAX) {                                                   \
            mask wins = beats(next, value, lowest);                                     \
            if (clipped) wins |= real & (index < 0);                                    \
            value = blend(wins, next, value);                                           \
            index = (mask)blend(wins, (vec)cell, (vec)index);                           \
        } else {                                                                        \
            value = fold(op, value, next, lowest);                                      \
        }                                                                               \
    }
    SLIDE_TAP(0)
    if (fixed) {
        UNROLL for (int t = 1; t < fixed; t++) SLIDE_TAP(t)
    } else {
        for (ck_int t = 1; t < taps; t++) SLIDE_TAP(t)
    }
    store_upto(p->to + to, in_order(value, stride), lanes);
    if (op != CK_ARGMAX) return;
    vec placed = (vec)(index + (bits)p->origin);
    if (p->weight != 1) placed = (vec)((mask)placed * (bits)p->weight);
    if (clipped) placed = blend(index < 0, (vec)splat_bits(NO_INDEX), placed);
    store_upto(p->to_index + to, in_order(placed, stride), lanes);
}

/* Windows `begin` to `end` hold no padding, and go row by row. The others go a column of vectors
 * at a time, which keeps their masks in registers. */
INLINE void slide_as(const ck_pass *given, int op, int stride, int fixed, ck_int begin,
                     ck_int end) {
    const ck_pass pass = *given, *p = &pass;
    const vec lowest = lowest_of(p);
    for (ck_int row = 0; begin < end && row < p->rows; row++) {
        for (ck_int window = begin; window < end - LANES; window += LANES)
            slide_vector(p, op, stride, fixed, 0, row, window, LANES, lowest);
        slide_vector(p, op, stride, fixed, 0, row, end - LANES, LANES, lowest);
    }
    const ck_int lanes = MIN(LANES, p->windows);
    for (ck_int next = 0; next < p->windows; next += LANES) {
        if (next == begin && (next = end) == p->windows) break;
        const ck_int window = MIN(next, p->windows - lanes);
        for (ck_int row = 0; row < p->rows; row++) {
            /* Short rows spill into the next ones, which are written later. */
            const int spills = (p->rows - row) * p->windows >= LANES;
            slide_vector(p, op, stride, fixed, 1, row, window, spills ? LANES : lanes, lowest);
        }
    }
}

INLINE void slide_by(const ck_pass *p, int op, ck_int begin, ck_int end) {
    const ck_int fixed = FLOATS && p->dilation == 1 ? p->taps : 0;
    if (p->stride == 1) {
        if (fixed == 3) slide_as(p, op, 1, 3, begin, end);
        else if (fixed == 5 && op != CK_ARGMAX) slide_as(p, op, 1, 5, begin, end);
        else slide_as(p, op, 1, 0, begin, end);
    } else {
        if (fixed == 2) slide_as(p, op, 2, 2, begin, end);
        else if (fixed == 3) slide_as(p, op, 2, 3, begin, end);
        else slide_as(p, op, 2, 0, begin, end);
    }
}

static void slide(const ck_pass *p) {
    const int shift = p->stride == 2;
    const ck_int room = p->cells + p->low - (p->taps - 1) * p->dilation;
    const ck_int whole = room > 0 ? MIN(p->windows, ((room - 1) >> shift) + 1) : 0;
    /* Both borders are whole vectors wide. */
    ck_int begin = (((p->low + shift) >> shift) + LANES - 1) / LANES * LANES;
    ck_int end = p->windows - (p->windows - whole + LANES - 1) / LANES * LANES;
    if (end - begin < LANES && begin + LANES <= whole && begin < end) end = begin + LANES;
    if (end - begin < LANES) begin = end = p->windows;
    if (p->op == CK_MAX) slide_by(p, CK_MAX, begin, end);
    else if (p->op == CK_ARGMAX) slide_by(p, CK_ARGMAX, begin, end);
    else if (FLOATS) slide_by(p, CK_SUM, begin, end);
}

/* ---- runs ---- */

#define LANE_OPPOSITE(i, n) ((i ^ n) % LANES)

/* The sum or maximum of `count` >= 1 adjacent cells, in every lane. */
INLINE vec reduce_run(int op, const char *from, ck_int count, vec lowest) {
    const vec nothing = op == CK_SUM ? splat(0) : lowest;
    const ck_int rest = count % LANES;
    const char *end = from + (count - rest) * NUM_BYTES;
    vec total = rest ? blend(first_lanes(rest), load_part(end, rest), nothing) : nothing;
    while (end - from >= WIDE * CK_VECTOR_BYTES) {
        vec part[WIDE];
        UNROLL for (int v = 0; v < WIDE; v++, from += CK_VECTOR_BYTES) part[v] = load(from);
        for (int i = 1; i < CK_SUM_BLOCK && end - from >= WIDE * CK_VECTOR_BYTES; i++)
            UNROLL for (int v = 0; v < WIDE; v++, from += CK_VECTOR_BYTES)
                part[v] = fold(op, part[v], load(from), lowest);
        const vec low = fold(op, part[0], part[1], lowest);
        total = fold(op, total, fold(op, low, fold(op, part[2], part[3], lowest), lowest), lowest);
    }
    for (; from < end; from += CK_VECTOR_BYTES) total = fold(op, total, load(from), lowest);
#define FOLD_LANES(n) \
    if (n < LANES) total = fold(op, total, SHUFFLE(total, total, LANE_OPPOSITE, n), lowest);
    FOLD_LANES(8) FOLD_LANES(4) FOLD_LANES(2) FOLD_LANES(1)
    return total;
}

/* The first cell that equals `wanted` or is NaN. It is a valid position even if there is none,
 * as when another thread changes the array. */
INLINE ck_int find_first(const char *from, ck_int count, vec wanted) {
    for (ck_int i = 0; i < count; i += LANES) {
        const vec cells = load_upto(from + i * NUM_BYTES, count - i);
        const unsigned found = lane_flags((cells == wanted) | is_nan(cells));
        if (found) return MIN(i + __builtin_ctz(found), count - 1);
    }
    return 0;
}

INLINE void runs_as(const ck_pass *given, int op) {
    const ck_pass pass = *given, *p = &pass;
    const vec lowest = lowest_of(p);
    ck_int to = 0;
    for (ck_int r = 0; r < p->rows; r++) {
        const ck_group *g = p->groups;
        for (ck_int window = 0; window < p->windows; window += g++->windows) {
            for (ck_int j = 0; j < g->windows; j++, to++) {
                if (g->taps == 0) {
                    fill_empty(given, to * NUM_BYTES, 1);
                    continue;
                }
                const ck_int cell = g->first + j * g->advance;
                const char *from = p->from + r * p->row_step + cell * NUM_BYTES;
                const vec total = reduce_run(op, from, g->taps, lowest);
                num value = total[0];
                /* Zeros tie but differ in sign, so their order matters too. */
                if (op == CK_MAX && (p->op == CK_ARGMAX || (FLOATS && value == 0))) {
                    const ck_int winner = find_first(from, g->taps, total);
                    value = ((const loose_num *)from)[winner];
                    if (p->op == CK_ARGMAX)
                        ((bits *)p->to_index)[to] = (p->origin + cell + winner) * p->weight;
                }
                ((num *)p->to)[to] = value;
            }
        }
    }
}

static void runs(const ck_pass *p) {
    if (p->op != CK_SUM) runs_as(p, CK_MAX);
    else if (FLOATS) runs_as(p, CK_SUM);
}

/* ---- before and after the passes ---- */

static void spread(char *divisors, ck_int inner, const double *counts, ck_int windows) {
    num *first = (num *)divisors;
    if (inner == 1) {
        const num seed = first[0];
        for (ck_int j = 0; j < windows; j++) first[j] = counts ? seed * (num)counts[j] : seed;
        return;
    }
    for (ck_int j = windows - 1; j >= 0; j--) {
        const num count = counts ? (num)counts[j] : 1;
        for (ck_int i = 0; i < inner; i++) first[j * inner + i] = first[i] * count;
    }
}

static void divide(char *restrict values, const char *restrict divisors, ck_int count) {
    for (ck_int i = 0; FLOATS && i < count; i++) ((num *)values)[i] /= ((const num *)divisors)[i];
}

static void widen(int64_t *restrict to, const char *restrict indices, ck_int count, int64_t base) {
    for (ck_int i = 0; i < count; i++) {
        const int64_t index = ((const bits *)indices)[i];
        to[i] = (index + base) | -(int64_t)((uint64_t)index >> 63);
    }
}

KERNEL_TABLE(ck_poolers) = {across, slide, runs, spread, divide, widen};
