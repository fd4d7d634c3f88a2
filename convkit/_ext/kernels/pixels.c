/* The products whose vectors run along the pixels. See product.h. */
#include "tile.h"

/* A short sum is over before its own lines could arrive, so it asks for the next filters'. */
INLINE void fetch_tile(const ck_product *p, const char *y, ck_int start, const int vectors,
                       const int scalars) {
    const ck_int step = p->y_step;
    if (p->depth < CK_LONG_SUM) y += scalars * step;
    UNROLL for (int v = 0; v < vectors; v++) if (v * CK_VECTOR_BYTES % 64 == 0) {
        const char *at = y + p->y_starts[start + v];
        UNROLL for (int s = 0; s < scalars; s++) __builtin_prefetch(at + s * step);
    }
}

INLINE void pixel_tile(const ck_product *p, ck_int start, ck_int filter, const int vectors,
                       const int scalars) {
    vec sums[SIDE][SIDE];
    const char *x[SIDE], *w[SIDE];
    const ck_int depth = p->depth, *terms = p->terms + depth, step = p->y_step;
    /* The pointers are hidden, or the compiler adds each up again for every term. */
    UNROLL for (int v = 0; v < vectors; v++) {
        x[v] = p->x + p->x_starts[start + v];
        OPAQUE(x[v]);
    }
    UNROLL for (int s = 0; s < scalars; s++) {
        w[s] = p->w + (filter + s) * p->w_step + depth * NUM_BYTES;
        OPAQUE(w[s]);
    }
    EACH_SUM sums[s][v] = splat(0);
    if (p->fetches_y) fetch_tile(p, p->y + filter * step, start, vectors, scalars);
    if (p->adds) fetch_tile(p, p->y + p->add + filter * step, start, vectors, scalars);
    ck_int k = -depth;
    do multiply(sums, vectors, x, terms[k], scalars, w, k * NUM_BYTES);
    while (++k);

    char *y[SIDE];
    UNROLL for (int v = 0; v < vectors; v++) y[v] = p->y + filter * step + p->y_starts[start + v];
    END_TILE(y[v] + s * step, splat_at(p->bias + (filter + s) * NUM_BYTES));
}

/* The tile for many filters. Fewer filters get more vectors, in the few sizes that can be full. */
#define HAS_VECTORS(v)                                             \
    ((v) <= LONGEST && (POWER_OF_TWO(v) || (v) == USUAL_VECTORS || \
                        (EVERY_SHAPE && ((v) == 3 || (v) == 6))))
#define MOST_FILTERS(v) MIN(MOST_BESIDE(v), (v) == 1 ? SIDE : 6)
#define HAS_FILTERS(v, s) \
    ((s) <= MOST_FILTERS(v) && (EVERY_SHAPE || POWER_OF_TWO(s) || (s) == MOST_FILTERS(v)))

/* Tiles of one size. A few filters take all of them in turn, and so write long runs of y. */
#define PIXEL_CASE(v, s) \
    case s: if (HAS_FILTERS(v, s)) EACH_TILE(v) pixel_tile(p, start, filter, v, s); break;
#define EACH_TILE(v) for (ck_int start = first; start < stop && (fetch(p), 1); start += v)
#define PIXEL_TILES(v)                                                               \
    APART void pixel_tiles_##v(const ck_product *p, ck_int first, ck_int stop) {     \
        for (ck_int filter = 0, filters; filter < p->filters; filter += filters) {   \
            filters = piece(p->filters - filter, MOST_FILTERS(v), EVERY_SHAPE);      \
            if (HAS_VECTORS(v)) switch (filters) { UP_TO_SIDE(PIXEL_CASE, v) }       \
        }                                                                            \
    }
PIXEL_TILES(1) PIXEL_TILES(2) PIXEL_TILES(3) PIXEL_TILES(4) PIXEL_TILES(6) PIXEL_TILES(8)

/* Two vectors that overlap in y must share a tile if it reads y, or one would read the other's. */
INLINE int parts_a_pair(const ck_product *p, ck_int stop) {
    if (stop == p->starts || !(p->accumulate || (p->adds && !p->add))) return 0;
    return (size_t)(p->y_starts[stop] - p->y_starts[stop - 1]) < CK_VECTOR_BYTES;
}

INLINE int next_tile(const ck_product *p, ck_int start, int most) {
    int vectors = piece(p->starts - start, most, EVERY_SHAPE);
    if (!HAS_VECTORS(vectors)) vectors = (vectors + 1) / 2;
    while (vectors > 1 && (!HAS_VECTORS(vectors) || parts_a_pair(p, start + vectors))) vectors--;
    return vectors;
}

static void run_tiles(const ck_product *p, int vectors, ck_int first, ck_int stop) {
#define VECTORS_CASE(v) case v: pixel_tiles_##v(p, first, stop); break;
    switch (vectors) {
        VECTORS_CASE(1) VECTORS_CASE(2) VECTORS_CASE(3)
        VECTORS_CASE(4) VECTORS_CASE(6) VECTORS_CASE(8)
    }
}

/* Copies the cells of `count` vectors to the panel, and asks for those of the next ones. */
INLINE void gather(const ck_product *p, ck_int first, const ck_int count, ck_int row) {
    const ck_int *starts = p->x_starts + first, *terms = p->terms, depth = p->depth;
    const ck_int next = count * CK_VECTOR_BYTES;
    const char *x = p->x;
    char *to = p->panel;
    for (ck_int k = 0; k < depth; k++, to += row) {
        const char *cells = x + terms[k];
        UNROLL_BY_4 for (ck_int v = 0; v < count; v++)
            store(to + v * CK_VECTOR_BYTES, load(cells + starts[v]));
        for (ck_int at = 0; at < next; at += 64)
            __builtin_prefetch(cells + starts[0] + next + at + CK_VECTOR_BYTES, 0, 2);
    }
}

void by_pixels(const ck_product *p) {
    int most = LONGEST;
    while (most > USUAL_VECTORS && (!HAS_VECTORS(most) || MOST_FILTERS(most) < p->filters)) most--;
    while (p->panel && (most > p->sweep || !HAS_VECTORS(most))) most--;
    ck_product gathered = *p;
    gathered.x = p->panel, gathered.terms = p->panel_terms, gathered.x_starts = p->panel_starts;
    for (ck_int first = 0, stop; first < p->starts; first = stop) {
        const int vectors = next_tile(p, first, most);
        stop = first + vectors;
        while (stop < p->starts && stop + vectors - first <= p->sweep &&
               next_tile(p, stop, most) == vectors)
            stop += vectors;
        if (!p->panel) {
            run_tiles(p, vectors, first, stop);
            continue;
        }
        const ck_int count = stop - first, row = p->sweep * CK_VECTOR_BYTES;
        if (count == USUAL_VECTORS) gather(p, first, USUAL_VECTORS, row);
        else gather(p, first, count, row);
        gathered.y_starts = p->y_starts + first;
        run_tiles(&gathered, vectors, 0, count);
    }
}
