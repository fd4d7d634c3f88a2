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
    if (op == CK_SUM) return so_far + next;
    return op == CK_QUICK_MAX ? larger_number(so_far, next) : larger(so_far, next, lowest);
}

INLINE void fetch_ahead(ck_pass *p) {
    __builtin_prefetch(p->ahead, 0, 2);
    p->ahead += p->ahead_step;
}

/* `store_upto` for more than half a vector, as two halves that overlap. */
INLINE void store_most(char *to, vec value, ck_int count) {
#ifndef __AVX512F__
    if (count < LANES && count > LANES / 2) {
        const ck_int second = (count - LANES / 2) * NUM_BYTES;
        memcpy(to, &value, CK_VECTOR_BYTES / 2);
        memcpy(to + second, (char *)&value + second, CK_VECTOR_BYTES / 2);
        return;
    }
#endif
    store_upto(to, value, count);
}

/* ---- across ---- */

/* Reduces `width` vectors of one window, or `lanes` cells if that is less than a vector.
 * The offsets are in bytes. */
INLINE void reduce_vectors(ck_pass *p, int op, ck_int taps, int width, ck_int lanes,
                           ck_int from, ck_int to, ck_int cell, int divides, const char *divisors,
                           vec count, vec lowest) {
#define EACH_VECTOR UNROLL for (int v = 0; v < width; v++)
#define TAP(base, t) load_upto(base + from + (t) * tap_step + v * CK_VECTOR_BYTES, lanes)
    const ck_int tap_step = p->dilation * p->cell_step;
    vec value[WIDE];
    mask index[WIDE];
    EACH_VECTOR fetch_ahead(p);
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
        EACH_VECTOR store_most(p->to_index + to + v * CK_VECTOR_BYTES, (vec)index[v], lanes);
    } else {
        const ck_int block = op == CK_SUM ? MIN(taps, CK_SUM_BLOCK) : taps;
        if (__builtin_constant_p(taps)) {
            UNROLL for (int t = 1; t < taps; t++)
                EACH_VECTOR value[v] = fold(op, value[v], TAP(p->from, t), lowest);
        } else {
            for (ck_int t = 1; t < block; t++)
                EACH_VECTOR value[v] = fold(op, value[v], TAP(p->from, t), lowest);
        }
        for (ck_int done = block; done < taps; done += CK_SUM_BLOCK) {
            vec part[WIDE];
            EACH_VECTOR part[v] = TAP(p->from, done);
            for (ck_int t = done + 1; t < MIN(taps, done + CK_SUM_BLOCK); t++)
                EACH_VECTOR part[v] += TAP(p->from, t);
            EACH_VECTOR value[v] += part[v];
        }
        if (divides)
            EACH_VECTOR value[v] /= count * load_upto(divisors + v * CK_VECTOR_BYTES, lanes);
    }
    EACH_VECTOR store_most(p->to + to + v * CK_VECTOR_BYTES, value[v], lanes);
}

/* One group in every row. The last vectors of a window overlap those before them. */
INLINE void reduce_group(ck_pass *p, int op, int divides, ck_group g, ck_int taps, int width,
                         ck_int lanes, ck_int inner, ck_int window) {
    const vec lowest = lowest_of(p);
    const ck_int last = (inner - width * lanes) * NUM_BYTES, line = p->inner * NUM_BYTES;
    ck_int row_from = g.first * p->cell_step, row_to = window * line;
    for (ck_int r = p->rows; r > 0; r--, row_from += p->row_step, row_to += p->windows * line) {
        ck_int from = row_from, to = row_to, j = 0;
        do {
            const vec count = splat(divides && p->counts ? (num)p->counts[window + j] : 1);
#define REDUCE_AT(at)                                                                      \
    reduce_vectors(p, op, taps, width, lanes, from + at, to + at, g.first + j * g.advance, \
                   divides, p->divisors + at, count, lowest)
            if (lanes == LANES)
                for (ck_int at = 0; at < last; at += width * CK_VECTOR_BYTES) REDUCE_AT(at);
            REDUCE_AT(last);
            from += g.advance * p->cell_step;
            to += line;
        } while (++j < g.windows);
    }
}

/* Writes `count` empty windows from `window` on, in every row. */
static void fill_empty(const ck_pass *p, ck_int window, ck_int count) {
    const num nothing = p->op == CK_SUM ? 0 : *(const loose_num *)p->lowest;
    const ck_int cells = count * p->inner;
    for (ck_int r = 0; r < p->rows; r++) {
        const ck_int first = (r * p->windows + window) * p->inner;
        num *values = (num *)p->to + first;
        for (ck_int i = 0; i < cells; i++) values[i] = nothing;
        if (p->op != CK_ARGMAX) continue;
        bits *indices = (bits *)p->to_index + first;
        for (ck_int i = 0; i < cells; i++) indices[i] = NO_INDEX;
    }
}

INLINE void across_as(const ck_pass *given, int op, int divides) {
    ck_pass pass = *given, *p = &pass; /* a copy, which no store can alias */
    const int unrolls = FLOATS && op != CK_ARGMAX;
    const ck_group *next = p->groups;
    for (ck_int window = 0; window < p->windows; window += next++->windows) {
        ck_group g = *next;
        ck_int inner = p->inner;
        /* Windows that follow each other in memory are one long window. */
        if (op != CK_ARGMAX && !divides && g.advance * p->cell_step == inner * NUM_BYTES)
            inner *= g.windows, g.windows = 1;
#define GROUP(taps, width, lanes) reduce_group(p, op, divides, g, taps, width, lanes, inner, window)
        if (g.taps == 0) fill_empty(given, window, next->windows);
        else if (inner < LANES && unrolls && g.taps == 2) GROUP(2, 1, inner);
        else if (inner < LANES && unrolls && g.taps == 3) GROUP(3, 1, inner);
        else if (inner < LANES) GROUP(g.taps, 1, inner);
        else if (unrolls && op == CK_SUM && g.taps == 1) GROUP(1, 1, LANES);
        else if (FLOATS && g.taps == 2) GROUP(2, 1, LANES);
        else if (FLOATS && g.taps == 3) GROUP(3, 1, LANES);
        else if (op != CK_ARGMAX && inner >= WIDE * LANES) GROUP(g.taps, WIDE, LANES);
        else if (unrolls && g.taps == 4) GROUP(4, 1, LANES);
        else GROUP(g.taps, 1, LANES);
    }
}

/* Each of these stays a function of its own, which keeps its loops in registers. */
#define APART static __attribute__((noinline)) void
APART across_max(const ck_pass *p) { across_as(p, CK_MAX, 0); }
APART across_argmax(const ck_pass *p) { across_as(p, CK_ARGMAX, 0); }
APART across_quick_max(const ck_pass *p) { across_as(p, CK_QUICK_MAX, 0); }
APART across_sum(const ck_pass *p) { across_as(p, CK_SUM, 0); }
APART across_mean(const ck_pass *p) { across_as(p, CK_SUM, 1); }

static void across(const ck_pass *p) {
    if (p->op == CK_MAX) across_max(p);
    else if (p->op == CK_ARGMAX) across_argmax(p);
    else if (FLOATS && p->op == CK_QUICK_MAX) across_quick_max(p);
    else if (FLOATS && p->divisors) across_mean(p);
    else if (FLOATS) across_sum(p);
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

/* The cell on which each lane's window starts, for the LANES windows from `window` on. */
INLINE mask starts_of(const ck_pass *p, int stride, ck_int window) {
    const mask lanes =
        stride == 1 ? (mask){EACH_LANE(LANE_PLUS, 0)} : (mask){EACH_LANE(LANE_PAIRED, 0)};
    return lanes + (bits)(window * stride - p->low);
}

/* Reduces LANES windows, of which the first starts at `from`. `fixed` is the number of adjacent
 * taps, if that is known when compiling. If `clipped`, `real` says which lanes of each tap are
 * not padding. */
INLINE void slide_vector(ck_pass *p, int op, int stride, int fixed, int clipped,
                         const mask *real, const char *from, ck_int to, ck_int window,
                         ck_int lanes, vec lowest) {
    const ck_int dilation = fixed ? 1 : p->dilation;
    const mask starts = starts_of(p, stride, window);
    vec value = lowest;
    mask index = {0};
#define SLIDE_TAP(t)                                                                           \
    {                                                                                          \
        const mask cell = starts + (bits)(t * dilation);                                       \
        vec next = load_tap(from, t * dilation, stride, fixed);                                \
        if (clipped) next = op == CK_SUM ? keep(real[t], next) : blend(real[t], next, lowest); \
        if (t == 0) {                                                                          \
            value = next;                                                                      \
            index = clipped ? cell | ~real[t] : cell;                                          \
        } else if (op == CK_ARGMAX) {                                                          \
            mask wins = beats(next, value, lowest);                                            \
            if (clipped) wins |= real[t] & (index < 0);                                        \
            value = blend(wins, next, value);                                                  \
            index = (mask)blend(wins, (vec)cell, (vec)index);                                  \
        } else {                                                                               \
            value = fold(op, value, next, lowest);                                             \
        }                                                                                      \
    }
    fetch_ahead(p);
    SLIDE_TAP(0)
    if (fixed) {
        UNROLL for (int t = 1; t < fixed; t++) SLIDE_TAP(t)
    } else {
        ck_int t = 1;
        for (; op != CK_ARGMAX && t + 1 < p->taps; t += 2) {
            SLIDE_TAP(t)
            SLIDE_TAP((t + 1))
        }
        for (; t < p->taps; t++) SLIDE_TAP(t)
    }
    store_upto(p->to + to, in_order(value, stride), lanes);
    if (op != CK_ARGMAX) return;
    vec placed = (vec)(index + (bits)p->origin);
    if (p->weight != 1) placed = (vec)((mask)placed * (bits)p->weight);
    if (clipped) placed = blend(index < 0, (vec)splat_bits(NO_INDEX), placed);
    store_upto(p->to_index + to, in_order(placed, stride), lanes);
}

/* Windows `begin` to `end` hold no padding, and go row by row. The others go a column of vectors
 * at a time, so that the rows share their masks. */
INLINE void slide_as(const ck_pass *given, int op, int stride, int fixed, ck_int begin,
                     ck_int end) {
    ck_pass pass = *given, *p = &pass;
    const vec lowest = lowest_of(p);
    const ck_int line = p->windows * NUM_BYTES, total = p->rows * line;
    const char *const first_row = p->from - p->low * NUM_BYTES, *row = first_row;
    mask real[CK_SLIDE_TAPS];
#define SLIDE(clipped, window, lanes)                                                   \
    slide_vector(p, op, stride, fixed, clipped, real, row + (window) * stride * NUM_BYTES, \
                 to + (window) * NUM_BYTES, window, lanes, lowest)
    for (ck_int to = 0; begin < end && to < total; to += line, row += p->row_step) {
        for (ck_int window = begin; window < end - LANES; window += LANES) SLIDE(0, window, LANES);
        SLIDE(0, end - LANES, LANES);
    }
    const ck_int lanes = MIN(LANES, p->windows);
    for (ck_int next = 0; next < p->windows; next += LANES) {
        if (next == begin && (next = end) == p->windows) break;
        const ck_int window = MIN(next, p->windows - lanes);
        mask cell = starts_of(p, stride, window);
        for (ck_int t = 0; t < (fixed ? fixed : p->taps); t++, cell += (bits)p->dilation)
            real[t] = (cell >= 0) & (cell < (bits)p->cells);
        /* Short rows spill into the next ones, which are written later. */
        ck_int to = 0;
        for (row = first_row; to + CK_VECTOR_BYTES <= total; to += line, row += p->row_step)
            SLIDE(1, window, LANES);
        for (; to < total; to += line, row += p->row_step) SLIDE(1, window, lanes);
    }
}

INLINE void slide_by(const ck_pass *p, int op) {
    const int shift = p->stride == 2;
    const ck_int room = p->cells + p->low - (p->taps - 1) * p->dilation;
    const ck_int whole = room > 0 ? MIN(p->windows, ((room - 1) >> shift) + 1) : 0;
    /* The borders are whole vectors wide, unless that leaves less than one between them. */
    ck_int begin = (((p->low + shift) >> shift) + LANES - 1) / LANES * LANES;
    ck_int end = p->windows - (p->windows - whole + LANES - 1) / LANES * LANES;
    if (end - begin < LANES && begin + LANES <= whole && begin < end) end = begin + LANES;
    if (end - begin < LANES) begin = end = p->windows;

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

APART slide_max(const ck_pass *p) { slide_by(p, CK_MAX); }
APART slide_argmax(const ck_pass *p) { slide_by(p, CK_ARGMAX); }
APART slide_quick_max(const ck_pass *p) { slide_by(p, CK_QUICK_MAX); }
APART slide_sum(const ck_pass *p) { slide_by(p, CK_SUM); }

static void slide(const ck_pass *p) {
    if (p->op == CK_MAX) slide_max(p);
    else if (p->op == CK_ARGMAX) slide_argmax(p);
    else if (FLOATS && p->op == CK_QUICK_MAX) slide_quick_max(p);
    else if (FLOATS) slide_sum(p);
}

/* ---- runs ---- */

#define LANE_OPPOSITE(i, n) ((i ^ n) % LANES)

/* The sum or maximum of `count` >= 1 adjacent cells, in every lane. */
INLINE vec reduce_run(int op, int is_long, const char *from, size_t count, vec lowest) {
    const vec nothing = op == CK_SUM ? splat(0) : lowest;
    const ck_int rest = count % LANES;
    const char *end = from + (count - rest) * NUM_BYTES;
    vec total = rest ? blend(first_lanes(rest), load_part(end, rest), nothing) : nothing;
    while (is_long && end - from >= WIDE * CK_VECTOR_BYTES) {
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

INLINE void reduce_runs(const ck_pass *p, int op, int is_long, ck_group g, ck_int window) {
    const vec lowest = lowest_of(p);
    for (ck_int r = 0; r < p->rows; r++) {
        for (ck_int j = 0; j < g.windows; j++) {
            const ck_int cell = g.first + j * g.advance, to = r * p->windows + window + j;
            const char *from = p->from + r * p->row_step + cell * NUM_BYTES;
            const vec total = reduce_run(op, is_long, from, g.taps, lowest);
            num value = total[0];
            /* Zeros tie but differ in sign, so their order matters too. */
            if (op == CK_MAX && (p->op == CK_ARGMAX || (FLOATS && value == 0))) {
                const ck_int winner = find_first(from, g.taps, total);
                value = ((const loose_num *)from)[winner];
                if (p->op == CK_ARGMAX)
                    ((bits *)p->to_index)[to] = (p->origin + cell + winner) * p->weight;
            }
            ((num *)p->to)[to] = value;
        }
    }
}

INLINE void runs_as(const ck_pass *given, int op) {
    const ck_pass pass = *given, *p = &pass;
    const ck_group *g = p->groups;
    for (ck_int window = 0; window < p->windows; window += g++->windows) {
        if (g->taps == 0) fill_empty(given, window, g->windows);
        else if (g->taps < 3 * WIDE * LANES) reduce_runs(p, op, 0, *g, window);
        else reduce_runs(p, op, 1, *g, window);
    }
}

static void runs(const ck_pass *p) {
    if (p->op != CK_SUM) runs_as(p, CK_MAX);
    else if (FLOATS) runs_as(p, CK_SUM);
}

/* ---- before and after the passes ---- */

/* A sum is NaN if any term is. Opposite infinities raise a false alarm, which only costs time. */
static int has_nan(const ck_pass *p) {
    const int dense = p->row_step == p->cells * p->cell_step;
    const ck_int count = (dense ? p->rows : 1) * p->cells * p->inner;
    vec sums[WIDE] = {0};
    for (ck_int r = 0; FLOATS && r < (dense ? 1 : p->rows); r++) {
        const char *from = p->from + r * p->row_step;
        ck_int left = count;
        for (; left >= WIDE * LANES; left -= WIDE * LANES)
            UNROLL for (int v = 0; v < WIDE; v++, from += CK_VECTOR_BYTES) sums[v] += load(from);
        for (; left > 0; left -= LANES, from += CK_VECTOR_BYTES) sums[0] += load_upto(from, left);
    }
    return lane_flags(is_nan(sums[0] + sums[1] + sums[2] + sums[3])) != 0;
}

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

KERNEL_TABLE(ck_poolers) = {across, slide, runs, has_nan, spread, divide, widen};
