#include "pool_parts.h"

#define WIDE 4 /* vectors reduced side by side, to hide latency */

/* `store_upto` for half a vector or more, as two halves that overlap. */
INLINE void store_most(char *to, vec value, ck_int count) {
#ifndef __AVX512F__
    if (count < LANES && count >= LANES / 2) {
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
    const ck_int last = (inner - width * lanes) * NUM_BYTES, pitch = p->inner * NUM_BYTES;
    ck_int row_from = g.first * p->cell_step, row_to = window * pitch;
    for (ck_int r = p->rows; r > 0; r--, row_from += p->row_step, row_to += p->windows * pitch) {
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
            to += pitch;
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

APART void across_max(const ck_pass *p) { across_as(p, CK_MAX, 0); }
APART void across_argmax(const ck_pass *p) { across_as(p, CK_ARGMAX, 0); }
APART void across_quick_max(const ck_pass *p) { across_as(p, CK_QUICK_MAX, 0); }
APART void across_sum(const ck_pass *p) { across_as(p, CK_SUM, 0); }
APART void across_mean(const ck_pass *p) { across_as(p, CK_SUM, 1); }

static void across(const ck_pass *p) {
    if (FLOATS && p->op == CK_QUICK_MAX) across_quick_max(p);
    else if (p->op == CK_ARGMAX) across_argmax(p);
    else if (p->op != CK_SUM) across_max(p);
    else if (FLOATS && p->divisors) across_mean(p);
    else if (FLOATS) across_sum(p);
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
        /* In one loop, clang would make masked loads from NULL, which are very slow. */
        if (counts) for (ck_int j = 0; j < windows; j++) first[j] = seed * (num)counts[j];
        else for (ck_int j = 0; j < windows; j++) first[j] = seed;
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

static void reverse(char *values, ck_int count) {
    const bits flipped = FLOATS ? NO_INDEX : -1; /* a float's sign, or all of an integer */
    for (ck_int i = 0; i < count; i++) ((bits *)values)[i] ^= flipped;
}

static void widen(int64_t *restrict to, const char *restrict indices, ck_int count, int64_t base) {
    for (ck_int i = 0; i < count; i++) {
        const int64_t index = ((const bits *)indices)[i];
        to[i] = (index + base) | -(int64_t)((uint64_t)index >> 63);
    }
}

KERNEL_TABLE(ck_poolers) = {
    across, slide, leap, runs, takes_planes, reduce_planes, has_nan, spread, divide, reverse, widen,
};
