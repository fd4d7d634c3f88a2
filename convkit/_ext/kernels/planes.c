#include "planes.h"

#include "activation.h"

#ifdef CK_TYPE_I64
KERNEL_TABLE(ck_planes) = {LANES, NULL, NULL}; /* rare enough for the strips */
#else

/* A band is up to 8 rows of results, one vector wide. Each row of x that it loads serves every tap
 * of one column of the kernel. */
#define MOST_ROWS (EVERY_SHAPE ? 8 : 4)
#define HAS_ROWS(n) ((n) == 1 || (n) == 4 || (EVERY_SHAPE && (n) != 3))
#define MOST_LOADS (7 * 2 + 7)
#define LOWEST ((bits)1 << (8 * NUM_BYTES - 2)) * -2
#define LEAST_AHEAD 2048 /* bytes between a band and the cells that it fetches */

/* At stride 2, lane i holds this window of its vector. Taking every second cell is one instruction
 * within each half of 32 bytes, and only the sums are then put back in order. */
#define QUARTER (CK_VECTOR_BYTES == 32 ? LANES / 4 : LANES)
#define LANE_WINDOW(i, _) (i / QUARTER == 1 ? i + QUARTER : i / QUARTER == 2 ? i - QUARTER : i)
#define LANE_EVEN(i, _) (2 * LANE_WINDOW(i, _))

#if NUM_BYTES == 4
typedef uint32_t wrapping __attribute__((vector_size(CK_VECTOR_BYTES)));
#else
typedef uint64_t wrapping __attribute__((vector_size(CK_VECTOR_BYTES)));
#endif

/* Shifted, so that one signed comparison finds the positions that are inside at both ends. */
INLINE mask shifted(ck_int position) { return (mask){0} + (bits)((uint64_t)position + LOWEST); }

INLINE mask moved(mask positions, mask step) {
    return (mask)((wrapping)positions + (wrapping)step);
}

typedef struct {
    const char *rows[MOST_LOADS]; /* one that is outside x stands on its neighbour */
    mask stop, edges[6];          /* shifted ends of a row: inside x, and for the outer rows */
} band;

#define LOADS ((rows - 1) * stride + taps)
#define EDGE(r) ((r) < taps / 2 ? (r) : (r) >= LOADS - taps / 2 ? 6 + (r) - LOADS : -1)
#define EACH_ROW UNROLL for (int r = 0; r < rows; r++)

INLINE void place_band(band *b, const ck_depthwise *p, ck_int row, const int rows, const int taps,
                       const int stride) {
    const ck_int top = p->down.start + row * stride, cells = p->down.cells;
    b->stop = shifted(p->across.cells);
    UNROLL for (int r = 0; r < LOADS; r++) {
        const ck_int inside = EDGE(r) < 0 ? top + r : MIN(MAX(top + r, 0), cells - 1);
        b->rows[r] = p->x + inside * p->down.x_step;
        if (EDGE(r) >= 0) b->edges[EDGE(r)] = shifted(inside == top + r ? p->across.cells : 0);
    }
}

/* The sums of one vector of each row. It starts at `position` across, and `at` bytes into x. */
INLINE void sum_band(vec *sums, const band *b, const ck_depthwise *p, ck_int at, ck_int position,
                     const char *w, const char *bias, const int rows, const int taps,
                     const int stride, const int lanewise, const int alternate) {
    const ck_int w_tap = lanewise ? p->w_tap : NUM_BYTES, w_row = p->across.taps * w_tap;
    const ck_int dilation = p->across.dilation;
    const mask step = (mask){0} + (bits)dilation;
    const mask lanes = alternate ? (mask){EACH_LANE(LANE_EVEN, 0)} : (mask){EACH_LANE(LANE_PLUS, 0)};
    mask positions = lanewise ? shifted(position) : moved(shifted(position), lanes);
    const vec first = !bias ? splat(0) : lanewise ? load(bias) : splat(*(const loose_num *)bias);
    EACH_ROW sums[r] = first;
    const char *end = w + w_row;
    do {
        vec weights[7];
        UNROLL for (int t = 0; t < taps; t++)
            weights[t] = lanewise ? load(w + t * w_row) : splat(*(const loose_num *)(w + t * w_row));
        const ck_int column = MIN(MAX(position, 0), p->across.cells - 1);
        ck_int offset = at + (lanewise ? column * p->across.x_step : position * NUM_BYTES);
        OPAQUE(offset);
        const mask inside = positions < b->stop;
        UNROLL for (int r = 0; r < LOADS; r++) {
            const char *x = b->rows[r] + offset;
            vec cells = load(x);
            if (alternate) cells = SHUFFLE(cells, load(x + CK_VECTOR_BYTES), LANE_EVEN, 0);
            cells = keep(EDGE(r) < 0 ? inside : positions < b->edges[MAX(EDGE(r), 0)], cells);
            UNROLL for (int t = 0; t < taps; t++) {
                const int own = (r - t) / stride;
                if (r >= t && (r - t) % stride == 0 && own < rows)
                    add_product(&sums[own], cells, weights[t]);
            }
        }
        position += dilation, positions = moved(positions, step);
    } while ((w += w_tap) != end);
    if (p->clip) {
        const bounds clip = bounds_of(p->clip);
        EACH_ROW sums[r] = within(sums[r], clip);
    }
    if (alternate) EACH_ROW sums[r] = SHUFFLE(sums[r], sums[r], LANE_WINDOW, 0);
}

INLINE void store_band(char *y, ck_int y_row, const vec *sums, const int rows) {
    EACH_ROW {
        OPAQUE(y);
        store(y, sums[r]), y += y_row;
    }
}

INLINE void fetch(const char *at, const int bytes) {
    UNROLL for (int line = 0; line < bytes; line += 64) __builtin_prefetch(at + line);
}

/* The last band, and the last vector of a row or of the groups, overlap the one before. */
#define EACH_PIECE(at, count, size) \
    for (ck_int at = 0, last = (count) - (size); at >= 0; at = at >= last ? -1 : MIN(at + (size), last))

INLINE void planar_bands(const ck_depthwise *given, const int rows, const int taps,
                         const int stride) {
    const ck_depthwise p = *given;
    const ck_int columns = p.across.windows, y_row = p.down.y_step;
    /* What a short row writes past its end, the next one overwrites. */
    const int may_spill = y_row == columns * NUM_BYTES && 2 * columns >= LANES;
    const ck_int x_ahead = p.x_ahead ? p.x_ahead : MAX(LEAST_AHEAD, LOADS * p.down.x_step);
    const ck_int y_ahead = p.y_ahead ? p.y_ahead : MAX(LEAST_AHEAD, rows * y_row);
    /* A small plane is soon read again for the next band, so its bands take several in a row. */
    const ck_int planes = MAX(1, 8192 / (p.down.cells * p.across.cells * NUM_BYTES));
    for (ck_int first = 0; first < p.groups; first += planes) {
        EACH_PIECE(row, p.down.windows, rows) {
            band b;
            place_band(&b, &p, row, rows, taps, stride);
            for (ck_int group = first; group < MIN(first + planes, p.groups); group++) {
                const char *w = p.w + group * p.w_group;
                const char *bias = p.bias ? p.bias + group * p.bias_group : NULL;
                char *y = p.y + group * p.y_group + row * y_row;
                const char *x_next = b.rows[0] + group * p.x_group + x_ahead, *y_next = y + y_ahead;
                EACH_PIECE(column, columns, LANES) {
                    vec sums[8];
                    fetch(x_next, rows * stride * stride * CK_VECTOR_BYTES);
                    fetch(y_next, rows * CK_VECTOR_BYTES);
                    x_next += rows * stride * stride * CK_VECTOR_BYTES;
                    y_next += rows * CK_VECTOR_BYTES;
                    sum_band(sums, &b, &p, group * p.x_group, p.across.start + column * stride, w,
                             bias, rows, taps, stride, 0, stride == 2);
                    if (columns >= LANES) {
                        store_band(y + column * NUM_BYTES, y_row, sums, rows);
                    } else if (may_spill) {
                        store_band(y, y_row, sums, rows - 1);
                        store_part(y + (rows - 1) * y_row, sums[rows - 1], columns);
                    } else {
                        vec held[8];
                        EACH_ROW held[r] = sums[r];
                        for (int r = 0; r < rows; r++) store_part(y + r * y_row, held[r], columns);
                    }
                }
            }
        }
    }
}

INLINE void lanewise_bands(const ck_depthwise *given, const int rows, const int taps,
                           const int stride) {
    const ck_depthwise p = *given;
    EACH_PIECE(row, p.down.windows, rows) {
        band b;
        place_band(&b, &p, row, rows, taps, stride);
        for (ck_int column = 0; column < p.across.windows; column++) {
            char *y = p.y + row * p.down.y_step + column * p.across.y_step;
            EACH_PIECE(group, p.groups, LANES) {
                const ck_int at = group * NUM_BYTES;
                vec sums[8];
                sum_band(sums, &b, &p, at, p.across.start + column * p.across.stride, p.w + at,
                         p.bias ? p.bias + at : NULL, rows, taps, stride, 1, 0);
                store_band(y + at, p.down.y_step, sums, rows);
            }
        }
    }
}

#define EACH_HEIGHT(F, ...)                                                           \
    F(1, __VA_ARGS__) F(2, __VA_ARGS__) F(4, __VA_ARGS__) F(5, __VA_ARGS__) \
    F(6, __VA_ARGS__) F(7, __VA_ARGS__) F(8, __VA_ARGS__)
#define EACH_SHAPE(F, kind)                                                             \
    EACH_HEIGHT(F, kind, 3, 1) EACH_HEIGHT(F, kind, 5, 1) EACH_HEIGHT(F, kind, 7, 1) \
    EACH_HEIGHT(F, kind, 3, 2) EACH_HEIGHT(F, kind, 5, 2) EACH_HEIGHT(F, kind, 7, 2)
#define EACH_SHORT_SHAPE(F, kind) EACH_HEIGHT(F, kind, 1, 1) EACH_HEIGHT(F, kind, 2, 1)
#define DEFINE(rows, kind, taps, stride)                                    \
    APART void kind##_##rows##_##taps##_##stride(const ck_depthwise *p) { \
        if (HAS_ROWS(rows)) kind##_bands(p, rows, taps, stride);            \
    }
EACH_SHAPE(DEFINE, planar)
EACH_SHAPE(DEFINE, lanewise)
EACH_SHORT_SHAPE(DEFINE, lanewise) /* the phases of a transposed layer */

/* Bands are as high as they can be with little overlap. */
INLINE int shape_of(const ck_depthwise *p) {
    const ck_int bands = (p->down.windows + MOST_ROWS - 1) / MOST_ROWS;
    int rows = (int)((p->down.windows + bands - 1) / bands);
    if (rows == 3 && p->down.windows > 3) rows = 4;
    while (!HAS_ROWS(rows)) rows--;
    return 100 * rows + 10 * (int)p->down.taps + (int)p->down.stride;
}

#define SHAPE_CASE(rows, kind, taps, stride) \
    case 100 * rows + 10 * taps + stride: kind##_##rows##_##taps##_##stride(p); break;
static void planar(const ck_depthwise *p) { switch (shape_of(p)) { EACH_SHAPE(SHAPE_CASE, planar) } }
static void lanewise(const ck_depthwise *p) {
    switch (shape_of(p)) { EACH_SHAPE(SHAPE_CASE, lanewise) EACH_SHORT_SHAPE(SHAPE_CASE, lanewise) }
}

KERNEL_TABLE(ck_planes) = {LANES, planar, lanewise};
#endif
