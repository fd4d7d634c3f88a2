#include "product.h"

#include "vector.h"

/* A register tile is `vectors` loads by `scalars` broadcasts. The smaller set stays in
 * registers beside the sums, and the other passes through one more. */
#define SIDE 8
#define LONGEST (NARROW_TILES ? 4 : SIDE)
#define MOST_BESIDE(side) \
    MIN(LONGEST, MAX((CK_REGISTERS - 1) / (side) - 1, (CK_REGISTERS - 1) / ((side) + 1)))
#define PANEL_VECTORS (CK_REGISTERS / 8)
#define PANEL_BYTES (PANEL_VECTORS * CK_VECTOR_BYTES)
#define UP_TO_SIDE(F, a) F(a, 1) F(a, 2) F(a, 3) F(a, 4) F(a, 5) F(a, 6) F(a, 7) F(a, 8)

INLINE vec splat_at(const char *at) { return splat(*(const loose_num *)at); }

#define POWER_OF_TWO(n) (!((n) & ((n) - 1)))

/* The size of the next piece, when `left` items are cut into pieces of at most `most`. They are
 * cut evenly if `any_size` has a tile, and otherwise what is over goes in powers of two. */
INLINE int piece(ck_int left, int most, int any_size) {
    if (left >= (any_size ? 3 * most : most) || left == most) return most;
    if (!any_size) return left >= 8 ? 8 : left >= 4 ? 4 : left >= 2 ? 2 : 1;
    return (int)(left < most ? left : left <= 2 * most ? (left + 1) / 2 : (left + 2) / 3);
}

INLINE void multiply(vec sums[SIDE][SIDE], const int vectors, const char *const *vector_at,
                     ck_int vector_offset, const int scalars, const char *const *scalar_at,
                     ck_int scalar_offset) {
    vec held[SIDE];
    if (vectors <= scalars) {
        UNROLL for (int v = 0; v < vectors; v++) held[v] = load(vector_at[v] + vector_offset);
        UNROLL for (int s = 0; s < scalars; s++) {
            const vec scalar = splat_at(scalar_at[s] + scalar_offset);
            UNROLL for (int v = 0; v < vectors; v++)
                sums[s][v] = muladd(held[v], scalar, sums[s][v]);
        }
    } else {
        UNROLL for (int s = 0; s < scalars; s++) held[s] = splat_at(scalar_at[s] + scalar_offset);
        UNROLL for (int v = 0; v < vectors; v++) {
            const vec vector = in_register(load(vector_at[v] + vector_offset));
            UNROLL for (int s = 0; s < scalars; s++)
                sums[s][v] = muladd(vector, held[s], sums[s][v]);
        }
    }
}

APART void fetch_lines(ck_runs *runs, ck_int lines) {
    if (runs->at >= runs->end) runs++;
    const char *at = runs->at, *end = runs->end;
    for (; lines > 0 && at < end; lines--) {
        __builtin_prefetch(at, 0, 2);
        at += 64;
        if (at < end) continue;
        __builtin_prefetch(end - 1, 0, 2);
        if (runs->left-- > 0) end += runs->step, at = end - runs->length;
    }
    runs->at = at, runs->end = end;
}

INLINE void fetch(const ck_product *p) {
    if (p->ahead_lines) fetch_lines(p->ahead, p->ahead_lines);
}

#define EACH_SUM \
    UNROLL for (int s = 0; s < scalars; s++) UNROLL for (int v = 0; v < vectors; v++)

INLINE void pixel_tile(const ck_product *p, ck_int start, ck_int filter, const int vectors,
                       const int scalars) {
    vec sums[SIDE][SIDE];
    const char *x[SIDE], *w[SIDE];
    const ck_int *terms = p->terms, depth = p->depth;
    /* The pointers are hidden, or the compiler adds each up again for every term. */
    UNROLL for (int v = 0; v < vectors; v++) {
        x[v] = p->x + p->x_starts[start + v];
        OPAQUE(x[v]);
    }
    UNROLL for (int s = 0; s < scalars; s++) {
        w[s] = p->w + (filter + s) * p->w_step;
        OPAQUE(w[s]);
    }
    EACH_SUM sums[s][v] = splat(0);
    if (p->fetches_y) {
        EACH_SUM __builtin_prefetch(p->y + (filter + s) * p->y_step + p->y_starts[start + v], 1);
    }
    ck_int k = 0;
    do multiply(sums, vectors, x, terms[k], scalars, w, k * NUM_BYTES);
    while (++k < depth);

    char *y[SIDE];
    const ck_int step = p->y_step;
    UNROLL for (int v = 0; v < vectors; v++) y[v] = p->y + filter * step + p->y_starts[start + v];
    if (p->accumulate) {
        EACH_SUM sums[s][v] += load(y[v] + s * step);
    } else if (p->bias) {
        EACH_SUM sums[s][v] += splat_at(p->bias + (filter + s) * NUM_BYTES);
    }
    EACH_SUM store(y[v] + s * step, sums[s][v]);
}

/* The tile for many filters. Fewer filters get more vectors, in the few sizes that can be full. */
#define USUAL_VECTORS (CK_REGISTERS == 16 ? 3 : 4)
#define HAS_VECTORS(v)                                             \
    ((v) <= LONGEST && (POWER_OF_TWO(v) || (v) == USUAL_VECTORS || \
                        (EVERY_SHAPE && ((v) == 3 || (v) == 6))))
#define MOST_FILTERS(v) MIN(MOST_BESIDE(v), (v) == 1 ? SIDE : 6)
#define HAS_FILTERS(v, s) \
    ((s) <= MOST_FILTERS(v) && (EVERY_SHAPE || POWER_OF_TWO(s) || (s) == MOST_FILTERS(v)))

#define PIXEL_CASE(v, s) case s: if (HAS_FILTERS(v, s)) pixel_tile(p, start, filter, v, s); break;
#define PIXEL_TILES(v)                                                                   \
    APART void pixel_tiles_##v(const ck_product *p, ck_int start) {                      \
        for (ck_int filter = 0, filters; filter < p->filters; filter += filters) {       \
            filters = piece(p->filters - filter, MOST_FILTERS(v), EVERY_SHAPE);          \
            fetch(p);                                                                    \
            if (HAS_VECTORS(v)) switch (filters) { UP_TO_SIDE(PIXEL_CASE, v) }           \
        }                                                                                \
    }
PIXEL_TILES(1) PIXEL_TILES(2) PIXEL_TILES(3) PIXEL_TILES(4) PIXEL_TILES(6) PIXEL_TILES(8)

static void by_pixels(const ck_product *p) {
    int most = LONGEST;
    while (most > USUAL_VECTORS && (!HAS_VECTORS(most) || MOST_FILTERS(most) < p->filters)) most--;
    for (ck_int start = 0, vectors; start < p->starts; start += vectors) {
        vectors = piece(p->starts - start, most, EVERY_SHAPE);
        if (!HAS_VECTORS(vectors)) vectors = (vectors + 1) / 2;
#define VECTORS_CASE(v) case v: pixel_tiles_##v(p, start); break;
        switch (vectors) {
            VECTORS_CASE(1) VECTORS_CASE(2) VECTORS_CASE(3)
            VECTORS_CASE(4) VECTORS_CASE(6) VECTORS_CASE(8)
        }
    }
}

/* Panels lie in the order of their use, so the first tiles of one fetch the next: a quarter
 * each, at `ahead`. */
INLINE void filter_tile(const ck_product *p, ck_int start, const char *ahead, const int vectors,
                        const int scalars) {
    vec sums[SIDE][SIDE];
    const char *x[SIDE], *w[SIDE];
    const ck_int *term = p->terms, *end = term + p->depth;
    UNROLL for (int s = 0; s < scalars; s++) x[s] = p->x + p->x_starts[start + s];
    UNROLL for (int v = 0; v < vectors; v++) w[v] = p->w + v * CK_VECTOR_BYTES;
    EACH_SUM sums[s][v] = splat(0);
    if (p->fetches_y) {
        EACH_SUM if (v * CK_VECTOR_BYTES % 64 == 0)
            __builtin_prefetch(p->y + p->y_starts[start + s] + v * CK_VECTOR_BYTES, 1);
    }
    for (; !NARROW_TILES && end - term >= 4; term += 4, ahead += PANEL_BYTES) {
        UNROLL for (int at = 0; at < PANEL_BYTES; at += 64) __builtin_prefetch(ahead + at, 0, 2);
        UNROLL for (int k = 0; k < 4; k++) {
            multiply(sums, vectors, w, k * PANEL_BYTES, scalars, x, term[k]);
            KEEP_ORDER();
        }
        UNROLL for (int v = 0; v < vectors; v++) w[v] += 4 * PANEL_BYTES;
    }
    for (ck_int at = 0; term < end; term++, at += PANEL_BYTES)
        multiply(sums, vectors, w, at, scalars, x, *term);

    char *y[SIDE];
    UNROLL for (int s = 0; s < scalars; s++) y[s] = p->y + p->y_starts[start + s];
    if (p->accumulate) {
        EACH_SUM sums[s][v] += load(y[s] + v * CK_VECTOR_BYTES);
    } else if (p->bias) {
        EACH_SUM sums[s][v] += load(p->bias + v * CK_VECTOR_BYTES);
    }
    EACH_SUM store(y[s] + v * CK_VECTOR_BYTES, sums[s][v]);
}

/* Any number of rows has a tile if the panel is full or half full, as it mostly is. */
#define ANY_ROWS(v) (EVERY_SHAPE && 2 * (v) % PANEL_VECTORS == 0)
/* Beside three vectors, more rows would leave too few registers for their pointers. */
#define MOST_ROWS(v) MIN(MOST_BESIDE(v), (v) == 3 ? 6 : SIDE)
#define HAS_ROWS(v, s)                              \
    ((v) <= PANEL_VECTORS && (s) <= MOST_ROWS(v) && \
     (ANY_ROWS(v) || POWER_OF_TWO(s) || (s) == MOST_ROWS(v)))

#define FILTER_CASE(v, s) case s: if (HAS_ROWS(v, s)) filter_tile(p, start, ahead, v, s); break;
#define FILTER_TILES(v)                                                                    \
    APART void filter_tiles_##v(const ck_product *p) {                                     \
        const ck_int quarter = p->depth * (PANEL_BYTES / 4);                               \
        for (ck_int start = 0, rows, tile = 0; start < p->starts; start += rows, tile++) { \
            const char *ahead = tile < 4 ? p->w + (4 + tile) * quarter : p->w;             \
            rows = piece(p->starts - start, MOST_ROWS(v), ANY_ROWS(v));                    \
            fetch(p);                                                                      \
            switch (rows) { UP_TO_SIDE(FILTER_CASE, v) }                                   \
        }                                                                                  \
    }
FILTER_TILES(1) FILTER_TILES(2) FILTER_TILES(3) FILTER_TILES(4)

static void by_filters(const ck_product *p) {
    if (p->filters > 3 * LANES) filter_tiles_4(p);
    else if (p->filters > 2 * LANES) filter_tiles_3(p);
    else if (p->filters > LANES) filter_tiles_2(p);
    else filter_tiles_1(p);
}

INLINE num sum_of_lanes(vec value) {
#define LANE_AFTER(i, n) ((i + n) % LANES)
#define FOLD(n) if (n < LANES) value += SHUFFLE(value, value, LANE_AFTER, n);
    FOLD(8) FOLD(4) FOLD(2) FOLD(1)
    return value[0];
}

#define MOST_DOTS (NARROW_TILES ? 5 : SIDE + 2)

/* Lanes past the end of a row are cleared on both sides, so that no stray NaN gets in. */
INLINE void dot_tile(const ck_product *p, ck_int columns, ck_int filter, ck_int term,
                     const int count) {
    vec sums[SIDE + 2];
    const char *x[SIDE + 2], *w = p->w + filter * p->w_step;
    const ck_int whole = columns / LANES * CK_VECTOR_BYTES;
    const mask tail = first_lanes(columns % LANES);
    UNROLL for (int k = 0; k < count; k++) sums[k] = splat(0), x[k] = p->x + p->terms[term + k];
    for (ck_int s = 0; s < p->starts; s++) {
        const char *row = w + p->y_starts[s], *end = row + whole;
        ck_int at = p->x_starts[s];
        for (; row < end; row += CK_VECTOR_BYTES, at += CK_VECTOR_BYTES) {
            const vec factor = load(row);
            UNROLL for (int k = 0; k < count; k++)
                sums[k] = muladd(load(x[k] + at), factor, sums[k]);
        }
        if (columns % LANES) {
            const vec factor = keep(tail, load(row));
            UNROLL for (int k = 0; k < count; k++)
                sums[k] = muladd(keep(tail, load(x[k] + at)), factor, sums[k]);
        }
    }
    num *y = (num *)(p->y + filter * p->y_step) + term;
    UNROLL for (int k = 0; k < count; k++) y[k] += sum_of_lanes(sums[k]);
}

static void dots(const ck_product *p, ck_int columns) {
    for (ck_int term = 0, count; term < p->depth; term += count) {
        count = piece(p->depth - term, MOST_DOTS, 1);
#define DOT_CASE(_, n) case n: if (n <= MOST_DOTS) dot_tile(p, columns, filter, term, n); break;
        for (ck_int filter = 0; filter < p->filters; filter++)
            switch (count) { UP_TO_SIDE(DOT_CASE, 0) DOT_CASE(0, 9) DOT_CASE(0, 10) }
    }
}

INLINE void lanewise_tile(const ck_product *p, const ck_lanes *lanes, ck_int first, ck_int filter,
                          ck_int term, const int count) {
    vec sums[SIDE + 2];
    const char *x[SIDE + 2], *w = p->w + filter * p->w_step + first;
    const ck_int x_column = lanes->x_column, w_column = lanes->w_column;
    const ck_int length = lanes->columns * w_column;
    UNROLL for (int k = 0; k < count; k++) {
        sums[k] = splat(0), x[k] = p->x + p->terms[term + k] + first;
        OPAQUE(x[k]);
    }
    for (ck_int s = 0; s < p->starts; s++) {
        const char *row = w + p->y_starts[s], *end = row + length;
        ck_int at = p->x_starts[s];
        do {
            const vec factor = load(row);
            UNROLL for (int k = 0; k < count; k++)
                sums[k] = muladd(load(x[k] + at), factor, sums[k]);
            at += x_column;
            OPAQUE(at);
        } while ((row += w_column) < end);
    }
    const ck_int y_term = lanes->y_term;
    char *y = p->y + filter * p->y_step + term * y_term + first;
    UNROLL for (int k = 0; k < count; k++, y += y_term) store(y, load(y) + sums[k]);
}

static void lanewise_dots(const ck_product *p, const ck_lanes *lanes) {
    for (ck_int at = 0; at < lanes->vectors * CK_VECTOR_BYTES; at += CK_VECTOR_BYTES)
        for (ck_int term = 0, count; term < p->depth; term += count) {
            count = piece(p->depth - term, MOST_DOTS, 1);
#define LANE_CASE(_, n) \
    case n: if (n <= MOST_DOTS) lanewise_tile(p, lanes, at, filter, term, n); break;
            for (ck_int filter = 0; filter < p->filters; filter++)
                switch (count) { UP_TO_SIDE(LANE_CASE, 0) LANE_CASE(0, 9) LANE_CASE(0, 10) }
        }
}

/* Kahan's summation. An infinite total has lost nothing that matters. */
static void settle(char *total, char *lost, char *part, ck_int bytes) {
    for (ck_int at = 0; at < bytes; at += CK_VECTOR_BYTES) {
        const vec before = load(total + at), added = load(part + at) + load(lost + at);
        const vec after = before + added, error = added - (after - before);
        store(total + at, after);
        store(lost + at, keep((mask)(error - error == 0), error));
        store(part + at, splat(0));
    }
}

static void add_runs(char *total, const char *runs, ck_int step, ck_int count, ck_int cells) {
    const ck_int whole = cells / LANES * CK_VECTOR_BYTES, rest = cells % LANES;
    memset(total, 0, whole + (rest ? CK_VECTOR_BYTES : 0));
    for (; count > 0; count--, runs += step) {
        for (ck_int at = 0; at < whole; at += CK_VECTOR_BYTES)
            store(total + at, load(total + at) + load(runs + at));
        if (rest) store(total + whole, load(total + whole) + load_part(runs + whole, rest));
    }
}

static double spin(ck_int rounds) {
    enum { CHAINS = CK_REGISTERS * 3 / 4 };
    volatile num opaque = 0;
    const vec zero = splat(opaque);
    vec sums[CHAINS];
    UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = splat(opaque);
    for (ck_int round = 0; round < rounds; round++) {
        UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = muladd(sums[i], zero, zero);
    }
    UNROLL for (int i = 0; i < CHAINS; i++) opaque = sum_of_lanes(sums[i]);
    return 2.0 * CHAINS * LANES * (double)rounds;
}

KERNEL_TABLE(ck_products) = {
    PANEL_VECTORS * LANES, by_pixels, by_filters, dots, lanewise_dots, settle, add_runs, spin,
};
