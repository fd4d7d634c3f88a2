#include "strips.h"

#include "vector.h"

#define MOST_ROWS (NARROW_TILES ? 5 : 9)
#define MOST_TAPS (NARROW_TILES ? 3 : CK_REGISTERS == 16 ? 5 : 7)

INLINE vec weight_at(const char *at, int lanewise) {
    return lanewise ? load(at) : splat(*(const loose_num *)at);
}

INLINE void add_strip(vec *sums, const int rows, const char *x, ck_int x_row, const char *w,
                      const ck_int *weight_offsets, const int taps, int lanewise) {
    vec weights[7];
    if (lanewise) {
        UNROLL for (int t = 0; t < taps; t++) weights[t] = weight_at(w + weight_offsets[t], 1);
    } else {
        UNROLL for (int t = 0; t < taps; t++) weights[t] = weight_at(w + weight_offsets[t], 0);
    }
    UNROLL for (int r = 0; r < rows + taps - 1; r++, x += x_row) {
        OPAQUE(x); /* or every row gets a register of its own */
        const vec cells = in_register(load(x));
        UNROLL for (int t = 0; t < taps; t++)
            if (0 <= r - t && r - t < rows) sums[r - t] = muladd(cells, weights[t], sums[r - t]);
    }
}

INLINE void fetch(ck_ahead *ahead, const int vectors) {
    const char *at = ahead->at, *stop = MIN(at + vectors * ahead->bytes, ahead->end);
    for (; at < stop; at += 64) __builtin_prefetch(at, 0, 2);
    ahead->at = at;
}

#define EACH_ROW UNROLL for (int r = 0; r < rows; r++)

INLINE void band(const ck_plane *p, ck_int row, const int rows, int lanewise) {
    const ck_int x_row = p->x_row, y_row = p->y_row;
    for (ck_int column = 0; column < p->columns; column += LANES) {
        const ck_int at = column * NUM_BYTES, own = lanewise ? at : 0, left = p->columns - column;
        const char *x = p->x + row * x_row + at, *w = p->w + own;
        const ck_int *strip = p->strips;
        fetch(p->ahead, rows), fetch(p->ahead + 1, rows);
        for (int first = 1; *strip; first = 0, strip++) {
            vec sums[9];
            const vec bias = first && p->bias ? weight_at(p->bias + own, lanewise) : splat(0);
            EACH_ROW sums[r] = bias;
#define STRIP_CASE(n)                                                                      \
    case n:                                                                                \
        if (n <= MOST_TAPS)                                                                \
            add_strip(sums, rows, x + strip[1], x_row, w, strip + 2, n, lanewise);         \
        break;
            for (; *strip; strip += 2 + *strip) switch (*strip) {
                STRIP_CASE(1) STRIP_CASE(2) STRIP_CASE(3) STRIP_CASE(4)
                STRIP_CASE(5) STRIP_CASE(6) STRIP_CASE(7)
            }
            char *y = p->y + row * y_row + at;
            OPAQUE(y);
            if (!first) EACH_ROW sums[r] += load_part(y + r * y_row, MIN(left, LANES));
            if (left >= LANES) {
                EACH_ROW store(y, sums[r]), y += y_row;
            } else {
                EACH_ROW store_part(y, sums[r], left), y += y_row;
            }
        }
    }
}

/* Bands are of nearly equal height, since a low one waits on its few sums. */
INLINE void plane(const ck_plane *p, int lanewise) {
    for (ck_int row = 0, rows; row < p->rows; row += rows) {
        const ck_int left = p->rows - row;
        rows = left <= MOST_ROWS       ? left
               : left <= 2 * MOST_ROWS ? (left + 1) / 2
               : left <= 3 * MOST_ROWS ? (left + 2) / 3
                                       : MOST_ROWS;
#define BAND_CASE(n) case n: if (n <= MOST_ROWS) band(p, row, n, lanewise); break;
        switch (rows) {
            BAND_CASE(1) BAND_CASE(2) BAND_CASE(3) BAND_CASE(4) BAND_CASE(5)
            BAND_CASE(6) BAND_CASE(7) BAND_CASE(8) BAND_CASE(9)
        }
    }
}

#if EVERY_SHAPE
#define PLANE plane
#else
/* For one branch a strip, both kernels share all the unrolled code. */
APART void either_plane(const ck_plane *p, int lanewise) { plane(p, lanewise); }
#define PLANE either_plane
#endif

static void shared(const ck_plane *p) { PLANE(p, 0); }
static void lanewise(const ck_plane *p) { PLANE(p, 1); }

KERNEL_TABLE(ck_strips) = {MOST_TAPS, shared, lanewise};
