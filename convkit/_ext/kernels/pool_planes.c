/* Square windows on the last two axes, in one pass.
 *
 * A column of vectors runs down each plane. Each row is reduced along its length and then joins
 * the windows that are open, which stay in registers. So taps are taken in the order of a pass
 * for each axis, and give the same bits. */
#include "pool_parts.h"

#if EVERY_SHAPE

enum {
    MOST_TAPS = 13,
    BAND_BYTES = 12 << 10, /* of source, that the columns sweep: it stays in the first cache */
    LEAST_BAND_ROWS = 4,   /* for each tap, since bands share rows */
    LINE = 64,
};

typedef struct {
    vec limits[MOST_TAPS]; /* for `clip` */
    vec open[MOST_TAPS];   /* the windows that have some of their rows, oldest first */
    vec alarm;             /* becomes NaN with any cell, and seldom otherwise */
} column;

/* What makes `clip` keep the `real` lanes. */
INLINE vec limit_of(int op, mask real) {
#ifdef NATIVE
    if (op != CK_SUM) return pick(real, splat(__builtin_inff()), splat(-__builtin_inff()));
#endif
    (void)op;
    return (vec)real;
}

INLINE vec clip(int op, vec limit, vec cells) {
    if (op == CK_SUM) return keep((mask)limit, cells);
#ifdef NATIVE
    return NATIVE(min)(limit, cells);
#else
    return pick((mask)limit, cells, splat(-__builtin_inff()));
#endif
}

/* Adds up to four vectors to the alarm, in few steps of its chain. */
INLINE void watch(column *c, const vec *cells, int count) {
    if (count == 3) c->alarm += muladd(cells[0], cells[1], cells[2]);
    if (count == 2 || count == 4) c->alarm = muladd(cells[0], cells[1], c->alarm);
    if (count == 4) c->alarm = muladd(cells[2], cells[3], c->alarm);
}

INLINE vec reduce_row(column *c, int op, int taps, int stride, int clipped, const char *row) {
    vec total, watched[4];
    int count = 0;
    UNROLL for (int t = 0; t < taps; t++) {
        vec next = load_tap(row, t, stride, 1);
        /* These taps hold every cell between them. */
        if (op != CK_SUM && (stride == 2 || t % LANES == 0 || t == taps - 1))
            watched[count++] = next = in_register(next);
        if (clipped) next = clip(op, c->limits[t], next);
        total = t ? fold(op, total, next, next) : next;
    }
    watch(c, watched, count);
    return total;
}

/* Gives a row to every open window. At stride 1 that closes the oldest, which is returned. */
INLINE vec join_row(column *c, int op, int open, vec row) {
    const vec oldest = open ? fold(op, c->open[0], row, row) : row;
    UNROLL for (int i = 1; i < open; i++) c->open[i - 1] = fold(op, c->open[i], row, row);
    if (open) c->open[open - 1] = row;
    return oldest;
}

/* The window that ends with these rows. Only stride 2 has a second. */
INLINE vec close_window(column *c, int op, int taps, int stride, vec first, vec second) {
    const vec window = join_row(c, op, taps - stride, first);
    if (stride == 1) return window;
    c->open[0] = second;
    return in_order(fold(op, window, second, second), stride);
}

/* Some rows of some planes. Meanwhile it fetches the next band, `pace` bytes for each result. */
typedef struct {
    ck_pooled_planes p;
    ck_int to_plane, to_ahead, pace;
    const char *ahead;
} band;

INLINE vec sweep_column(band *b, int op, int divides, int taps, int stride, int clipped,
                        ck_int window, vec alarm) {
    const ck_pooled_planes *p = &b->p;
    const vec nothing = splat(op == CK_SUM ? -0.0f : -__builtin_inff());
    const ck_int start = window * stride - p->across.low, row_step = p->row_step;
    const ck_int pitch = p->across.windows * NUM_BYTES, to_ahead = b->to_ahead, pace = b->pace;
    const ck_int early = taps - stride - p->down.low, later = p->down.cells - early;
    const ck_int whole = MIN(p->down.windows, later / stride), rest = p->down.windows - whole;
    const int half = stride == 2 && later % 2;
    const char *ahead = b->ahead, *plane = p->from + start * NUM_BYTES;
    char *to_plane = p->to + window * NUM_BYTES;
    column c;
    c.alarm = alarm;
    UNROLL for (int t = 0; t < taps; t++) {
        const mask cell = lane_starts(stride) + (bits)(start + t);
        c.limits[t] = limit_of(op, (cell >= 0) & (cell < (bits)p->across.cells));
        c.limits[t] = in_register(c.limits[t]);
    }
#define ROW(i) reduce_row(&c, op, taps, stride, clipped, row + (i) * row_step)
#define FINISH(first, second)                                             \
    const vec total = close_window(&c, op, taps, stride, first, second);  \
    store(to, divides ? total / load(divisors) : total);                  \
    to += pitch, divisors += pitch
    for (ck_int n = p->planes; n > 0; n--, plane += p->plane_step, to_plane += b->to_plane) {
        const char *row = plane, *divisors = divides ? p->divisors + window * NUM_BYTES : plane;
        char *to = to_plane;
        UNROLL for (int i = 0; i < taps - stride; i++) c.open[i] = nothing;
        for (ck_int i = early; taps > stride && i > 0; i--, row += row_step)
            join_row(&c, op, taps - stride, ROW(0));
        for (const char *end = to + whole * pitch; to != end; row += stride * row_step) {
            UNROLL for (int at = 0; at < stride * stride * CK_VECTOR_BYTES; at += LINE)
                __builtin_prefetch(ahead + at, 0, 2);
            __builtin_prefetch(to + to_ahead, 1);
            ahead += pace;
            OPAQUE(row);
            const vec first = ROW(0), second = stride == 2 ? ROW(1) : nothing;
            FINISH(first, second);
        }
        for (ck_int i = 0; i < rest; i++) {
            const vec first = half && i == 0 ? ROW(0) : nothing;
            FINISH(first, nothing);
        }
    }
    b->ahead = ahead;
    return c.alarm;
}

/* The last column overlaps the one before it. Returns whether it met no NaN. */
INLINE int sweep(band *b, int op, int divides, int taps, int stride) {
    const ck_side across = b->p.across;
    const ck_int lanes = MIN(LANES, across.windows);
    vec alarm = {0};
    for (ck_int next = 0; next < across.windows; next += LANES) {
        const ck_int window = MIN(next, across.windows - lanes);
        const ck_int start = window * stride - across.low;
        if (taps <= 3 && start >= 0 && start + (lanes - 1) * stride + taps <= across.cells)
            alarm = sweep_column(b, op, divides, taps, stride, 0, window, alarm);
        else
            alarm = sweep_column(b, op, divides, taps, stride, 1, window, alarm);
    }
    return !lane_flags(is_nan(alarm));
}

typedef int (*sweeper)(band *);

#define MAXIMUM(taps, stride) \
    APART int max_##taps##_##stride(band *b) { return sweep(b, CK_QUICK_MAX, 0, taps, stride); }
#define SUMS(taps, stride)                                                                \
    APART int sum_##taps##_##stride(band *b) { return sweep(b, CK_SUM, 0, taps, stride); } \
    APART int mean_##taps##_##stride(band *b) { return sweep(b, CK_SUM, 1, taps, stride); }
MAXIMUM(2, 2) MAXIMUM(3, 2) MAXIMUM(2, 1) MAXIMUM(3, 1) MAXIMUM(5, 1)
MAXIMUM(7, 1) MAXIMUM(9, 1) MAXIMUM(11, 1) MAXIMUM(13, 1)
SUMS(2, 2) SUMS(3, 2) SUMS(3, 1) SUMS(5, 1)

static sweeper sweeper_for(const ck_pooled_planes *p) {
    static const sweeper sweepers[2][MOST_TAPS + 1][3] = {
        {[2] = {max_2_1}, [3] = {max_3_1, sum_3_1, mean_3_1}, [5] = {max_5_1, sum_5_1, mean_5_1},
         [7] = {max_7_1}, [9] = {max_9_1}, [11] = {max_11_1}, [13] = {max_13_1}},
        {[2] = {max_2_2, sum_2_2, mean_2_2}, [3] = {max_3_2, sum_3_2, mean_3_2}},
    };
    if (p->stride > 2 || p->taps > MOST_TAPS || (p->op != CK_SUM && p->op != CK_MAX)) return NULL;
    return sweepers[p->stride - 1][p->taps][p->op == CK_MAX ? 0 : p->divisors ? 2 : 1];
}

INLINE int has_no_empty_window(const ck_pooled_planes *p, ck_side side) {
    return side.low < p->taps && (side.windows - 1) * p->stride - side.low < side.cells;
}

int takes_planes(const ck_pooled_planes *p) {
    const ck_int early = p->taps - p->stride - p->down.low;
    return sweeper_for(p) && early >= 0 && early <= p->down.cells &&
           has_no_empty_window(p, p->down) && has_no_empty_window(p, p->across);
}

/* A band is several small planes, or some rows of a large one. */
static int sweep_bands(const ck_pooled_planes *p) {
    const sweeper sweep_band = sweeper_for(p);
    const ck_int row_bytes = p->across.cells * NUM_BYTES, pitch = p->across.windows * NUM_BYTES;
    const ck_int columns = (p->across.windows + LANES - 1) / LANES;
    const ck_int planes = MAX(1, BAND_BYTES / (p->down.cells * row_bytes));
    /* The last band takes the remainder, so each has the rows that open its first window. */
    const ck_int least = MAX(BAND_BYTES / row_bytes, LEAST_BAND_ROWS * p->taps) / p->stride;
    const ck_int bands = MAX(1, p->down.windows / least), rows = p->down.windows / bands;
    band b = {*p, p->down.windows * pitch, 0, 0, NULL};
    for (ck_int plane = 0; plane < p->planes; plane += planes) {
        b.p.planes = MIN(planes, p->planes - plane);
        for (ck_int i = 0; i < bands; i++) {
            const ck_int start = i * rows * p->stride - p->down.low, first = MAX(start, 0);
            const ck_int windows = i + 1 < bands ? rows : p->down.windows - i * rows;
            b.p.down = (ck_side){p->down.cells - first, windows, first - start};
            b.p.from = b.ahead = p->from + plane * p->plane_step + first * p->row_step;
            b.p.to = p->to + plane * b.to_plane + i * rows * pitch;
            if (p->divisors) b.p.divisors = p->divisors + i * rows * pitch;
            if (p->prefetch) {
                const ck_int bytes = b.p.planes > 1 ? b.p.planes * p->plane_step
                                                    : windows * p->stride * p->row_step;
                b.ahead += bytes;
                b.pace = bytes / (b.p.planes * MAX(windows - p->down.low, 1) * columns);
                b.to_ahead = b.p.planes * windows * pitch;
            }
            if (!sweep_band(&b)) return 0;
        }
    }
    return 1;
}

/* Rows shorter than a vector spill into those that are written next, so the last go by `spare`. */
int reduce_planes(const ck_pooled_planes *p) {
    if (p->across.windows >= LANES) return sweep_bands(p);
    const ck_int cells = p->down.windows * p->across.windows;
    ck_pooled_planes most = *p, last = *p;
    last.planes = MIN(p->planes, (LANES + cells - 1) / cells);
    most.planes -= last.planes;
    last.from += most.planes * p->plane_step;
    last.to = p->spare;
    if (!sweep_bands(&most) || !sweep_bands(&last)) return 0;
    memcpy(p->to + most.planes * cells * NUM_BYTES, p->spare, last.planes * cells * NUM_BYTES);
    return 1;
}

#else
int takes_planes(const ck_pooled_planes *p) { return (void)p, 0; }
int reduce_planes(const ck_pooled_planes *p) { return (void)p, 0; }
#endif
