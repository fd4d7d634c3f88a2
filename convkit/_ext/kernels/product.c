#include "tile.h"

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
    if (p->adds) {
        EACH_SUM if (v * CK_VECTOR_BYTES % 64 == 0)
            __builtin_prefetch(p->y + p->add + p->y_starts[start + s] + v * CK_VECTOR_BYTES);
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
    END_TILE(y[s] + v * CK_VECTOR_BYTES, load(p->bias + v * CK_VECTOR_BYTES));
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

/* A tile of dots is one filter by up to MOST_DOTS terms, or else DOT_FILTERS by up to DOT_TERMS. */
#define DOT_FILTERS USUAL_VECTORS
#define DOT_TERMS (CK_REGISTERS == 16 ? 4 : 6)
#define EACH_DOT UNROLL for (int k = 0; k < count; k++) UNROLL for (int f = 0; f < filters; f++)

/* Lanes past the end of a row are cleared on both sides, so that no stray NaN gets in. */
INLINE void dot_tile(const ck_product *p, ck_int columns, ck_int filter, ck_int term,
                     const int filters, const int count) {
    vec sums[SIDE + 2][DOT_FILTERS], factors[DOT_FILTERS];
    const char *x[SIDE + 2], *w = p->w + filter * p->w_step;
    const ck_int whole = columns / LANES * CK_VECTOR_BYTES, w_step = p->w_step;
    EACH_DOT sums[k][f] = splat(0);
    UNROLL for (int k = 0; k < count; k++) {
        x[k] = p->x + p->terms[term + k];
        OPAQUE(x[k]);
    }
#define ADD_DOTS(loaded)                                                            \
    UNROLL for (int f = 0; f < filters; f++) factors[f] = loaded(row + f * w_step); \
    UNROLL for (int k = 0; k < count; k++) {                                        \
        const vec cells = loaded(x[k] + at);                                        \
        if (filters == 1) sums[k][0] = muladd(cells, factors[0], sums[k][0]);       \
        else UNROLL for (int f = 0; f < filters; f++)                               \
            add_product(&sums[k][f], cells, factors[f]);                            \
    }
#define LOAD_TAIL(from) keep(first_lanes(columns % LANES), load(from))
    for (ck_int s = 0; s < p->starts; s++) {
        const char *row = w + p->y_starts[s], *end = row + whole;
        ck_int at = p->x_starts[s];
        for (; row < end; row += CK_VECTOR_BYTES, at += CK_VECTOR_BYTES) { ADD_DOTS(load) }
        if (columns % LANES) { ADD_DOTS(LOAD_TAIL) }
    }
    EACH_DOT ((num *)(p->y + (filter + f) * p->y_step))[term + k] += sum_of_lanes(sums[k][f]);
}

APART void dots_of_filters(const ck_product *p, ck_int columns, ck_int filter) {
    for (ck_int term = 0, count; term < p->depth; term += count) {
        count = piece(p->depth - term, DOT_TERMS, EVERY_SHAPE);
#define HAS_TERMS(n) ((n) <= DOT_TERMS && (EVERY_SHAPE || POWER_OF_TWO(n) || (n) == DOT_TERMS))
#define FILTERS_CASE(_, n) \
    case n: if (HAS_TERMS(n)) dot_tile(p, columns, filter, term, DOT_FILTERS, n); break;
        switch (count) { UP_TO_SIDE(FILTERS_CASE, 0) }
    }
}

static void dots(const ck_product *p, ck_int columns) {
    ck_int first = 0;
    for (; first + DOT_FILTERS <= p->filters; first += DOT_FILTERS)
        dots_of_filters(p, columns, first);
    for (ck_int term = 0, count; term < p->depth; term += count) {
        count = piece(p->depth - term, MOST_DOTS, 1);
#define DOT_CASE(_, n) case n: if (n <= MOST_DOTS) dot_tile(p, columns, filter, term, 1, n); break;
        for (ck_int filter = first; filter < p->filters; filter++)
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
    PANEL_VECTORS * LANES, USUAL_VECTORS, by_pixels, by_filters, dots, lanewise_dots, settle,
    add_runs, spin,
};
