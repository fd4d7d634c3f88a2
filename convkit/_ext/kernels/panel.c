/* See panel.h. */
#include "panel.h"

#include "vector.h"

#ifdef CK_TYPE_I64
#define LEAST ((num)INT64_MIN)
#else
#define LEAST ((num)-__builtin_inf())
#endif

/* Runs the body for each segment `s`, with `lane` at its first window. */
#define EACH_SEGMENT(windows)                                                            \
    ck_int lane = 0;                                                                     \
    for (const ck_segment *s = (windows)->segments, *end = s + (windows)->count; s < end; \
         lane += s->count, s++)

INLINE vec load_first(const num *from, ck_int count) {
    return count >= LANES ? load(from) : load_part(from, count);
}

/* Cells of an array, `step` apart, to a panel row. */
INLINE void read_row(num *to, const num *from, ck_int step, ck_int count) {
    ck_int i = 0;
    if (step == 1) {
        for (; i + LANES <= count; i += LANES) store(to + i, load(from + i));
        if (i < count) store(to + i, load_part(from + i, count - i));
    } else if (step == 2) {
        for (; i + LANES < count; i += LANES)
            store(to + i, evens(load(from + 2 * i), load(from + 2 * i + LANES)));
        ck_int left = 2 * (count - i) - 1;
        vec high = left > LANES ? load_part(from + 2 * i + LANES, left - LANES) : splat(0);
        store(to + i, evens(load_first(from + 2 * i, left), high));
    } else {
        for (; i < count; i++) to[i] = from[i * step];
    }
}

/* The reverse; or with `add`, adds the row to the array. */
INLINE void write_row(num *to, ck_int step, const num *from, ck_int count, int add) {
    ck_int i = 0;
    if (step == 1)
        for (; i + LANES <= count; i += LANES)
            store(to + i, add ? load(to + i) + load(from + i) : load(from + i));
    for (; i < count; i++) to[i * step] = add ? to[i * step] + from[i] : from[i];
}

/* The part of a record that covers taps first..first+taps-1. Counting from `first`, tap t in
 * begin..end-1 has its offset at runs[offsets + t] and its mask at runs[masks + t]. */
typedef struct {
    ck_int begin, end, offsets, masks;
} record;

INLINE record read_record(const void *runs, int wide, ck_int run, ck_int first, ck_int taps) {
    ck_int skip = ck_entry(runs, wide, run) - first, count = ck_entry(runs, wide, run + 1);
    ck_int begin = skip < 0 ? 0 : MIN(skip, taps), end = MIN(skip + count, taps);
    return (record){begin, end < begin ? begin : end, run + 2 - skip, run + 2 + count - skip};
}

/* Whether to walk a segment window by window, because its rows would not fill vectors. */
INLINE int by_window(ck_matrix panel, const ck_segment *s, ck_int step) {
    return s->count == 1 || panel.across != 1 || step >= 16;
}

INLINE void gather_as(ck_matrix panel, const num *x, const ck_windows *windows, ck_int first,
                      ck_int taps, num fill, int wide) {
    const void *runs = windows->runs;
    const ck_int step = windows->cell_step;
    EACH_SEGMENT(windows) {
        const record r = read_record(runs, wide, s->run, first, taps);
        const ck_int count = s->count;
        num *to = (num *)panel.cells + lane * panel.across;
        if (by_window(panel, s, step)) {
            for (ck_int j = 0; j < count; j++, to += panel.across) {
                const ck_int cell = s->cell + j * step;
                ck_int t = 0;
                for (; t < r.begin; t++) to[t * panel.down] = fill;
                for (; t < r.end; t++) {
                    /* A masked tap has a live one's offset, so it can be read. */
                    num value = x[cell + ck_entry(runs, wide, r.offsets + t)];
                    to[t * panel.down] = ck_entry(runs, wide, r.masks + t) ? value : fill;
                }
                for (; t < taps; t++) to[t * panel.down] = fill;
            }
            continue;
        }
        const ck_int cell = s->cell;
        for (ck_int t = 0; t < taps; t++, to += panel.down) {
            if (t >= r.begin && t < r.end && ck_entry(runs, wide, r.masks + t))
                read_row(to, x + (cell + ck_entry(runs, wide, r.offsets + t)), step, count);
            else
                for (ck_int j = 0; j < count; j += LANES) store(to + j, splat(fill));
        }
    }
}

static void gather(ck_matrix panel, const void *x, const ck_windows *windows, ck_int first,
                   ck_int taps, int lowest) {
    const num fill = lowest ? LEAST : 0;
    if (NARROW_TILES) gather_as(panel, x, windows, first, taps, fill, windows->wide);
    else if (windows->wide) gather_as(panel, x, windows, first, taps, fill, 1);
    else gather_as(panel, x, windows, first, taps, fill, 0);
}

static void scatter_add(void *input, ck_matrix panel, const ck_windows *windows, ck_int first,
                        ck_int taps) {
    num *x = input;
    const void *runs = windows->runs;
    const int wide = windows->wide;
    const ck_int step = windows->cell_step;
    EACH_SEGMENT(windows) {
        const record r = read_record(runs, wide, s->run, first, taps);
        const ck_int count = s->count, cell = s->cell;
        const num *from = (num *)panel.cells + lane * panel.across;
        if (by_window(panel, s, step)) {
            for (ck_int j = 0; j < count; j++, from += panel.across)
                for (ck_int t = r.begin; t < r.end; t++)
                    if (ck_entry(runs, wide, r.masks + t))
                        x[cell + j * step + ck_entry(runs, wide, r.offsets + t)] +=
                            from[t * panel.down];
            continue;
        }
        for (ck_int t = r.begin; t < r.end; t++)
            if (ck_entry(runs, wide, r.masks + t))
                write_row(x + (cell + ck_entry(runs, wide, r.offsets + t)), step,
                          from + t * panel.down, count, 1);
    }
}

static void load_maps(void *panel, const void *y, const ck_windows *windows, ck_int step,
                      ck_int maps) {
    for (ck_int m = 0; m < maps; m++) {
        EACH_SEGMENT(windows) {
            read_row((num *)panel + m * CK_PITCH + lane, (const num *)y + s->row + m * step,
                     windows->row_step, s->count);
        }
    }
}

static void store_maps(void *y, const void *panel, ck_int pitch, const ck_windows *windows,
                       ck_int step, ck_int maps) {
    for (ck_int m = 0; m < maps; m++) {
        EACH_SEGMENT(windows) {
            write_row((num *)y + s->row + m * step, windows->row_step,
                      (const num *)panel + m * pitch + lane, s->count, 0);
        }
    }
}

static void divide(void *panel, const ck_windows *windows, ck_int rows) {
    EACH_SEGMENT(windows) {
        const num divisor = (num)s->divisor;
        for (ck_int i = 0; i < rows; i++) {
            num *row = (num *)panel + i * CK_PITCH + lane;
            for (ck_int j = 0, count = s->count; j < count; j++) row[j] /= divisor;
        }
    }
}

/* Both products keep up to TALL x WIDE vectors of sums in registers. */
enum { TALL = 4, WIDE = NARROW_TILES ? 2 : 3 };

/* Sums of `tall` rows by `wide` vectors of columns, of which the last has `tail` lanes. */
INLINE void outer_tile(num *c, const num *a, ck_int a_down, ck_int a_across, const num *b,
                       ck_int b_down, ck_int depth, int tall, int wide, ck_int tail) {
    vec sums[TALL][WIDE] = {0}, row[WIDE];
    for (ck_int k = 0; k < depth; k++, a += a_across, b += b_down) {
        UNROLL for (int j = 0; j < wide; j++)
            row[j] = j + 1 < wide ? load(b + j * LANES) : load_first(b + j * LANES, tail);
        UNROLL for (int i = 0; i < tall; i++) {
            const vec factor = splat(a[i * a_down]);
            UNROLL for (int j = 0; j < wide; j++) sums[i][j] = muladd(factor, row[j], sums[i][j]);
        }
    }
    UNROLL for (int i = 0; i < tall; i++)
        UNROLL for (int j = 0; j < wide; j++) store(c + i * CK_PITCH + j * LANES, sums[i][j]);
}

INLINE void outer_strip(num *c, ck_matrix a, ck_matrix b, ck_int column, ck_int rows, ck_int depth,
                        int wide, ck_int tail) {
    const num *left = a.cells, *right = (num *)b.cells + column;
    ck_int i = 0;
    for (c += column; i + TALL <= rows; i += TALL)
        outer_tile(c + i * CK_PITCH, left + i * a.down, a.down, a.across, right, b.down, depth,
                   TALL, wide, tail);
    for (; i < rows; i++)
        outer_tile(c + i * CK_PITCH, left + i * a.down, 0, a.across, right, b.down, depth, 1, wide,
                   tail);
}

/* With vectors along the columns. */
static void outer_products(num *c, ck_matrix a, ck_matrix b, ck_int rows, ck_int columns,
                           ck_int depth) {
    ck_int j = 0;
    for (; j + WIDE * LANES <= columns; j += WIDE * LANES)
        outer_strip(c, a, b, j, rows, depth, WIDE, LANES);
    const ck_int left = columns - j;
    if (WIDE > 2 && left > 2 * LANES) outer_strip(c, a, b, j, rows, depth, 3, left - 2 * LANES);
    else if (left > LANES) outer_strip(c, a, b, j, rows, depth, 2, left - LANES);
    else if (left > 0) outer_strip(c, a, b, j, rows, depth, 1, left);
}

#define LANE_OPPOSITE(i, half) ((i) ^ (half) % LANES)
INLINE num sum_lanes(vec v) {
    if (LANES > 8) v += SHUFFLE(v, v, LANE_OPPOSITE, 8);
    if (LANES > 4) v += SHUFFLE(v, v, LANE_OPPOSITE, 4);
    if (LANES > 2) v += SHUFFLE(v, v, LANE_OPPOSITE, 2);
    return v[0] + v[1];
}

INLINE void inner_step(vec sums[TALL][WIDE], const num *a, ck_int a_down, const num *b,
                       ck_int b_across, int tall, int wide, ck_int count) {
    vec column[WIDE];
    UNROLL for (int j = 0; j < wide; j++) column[j] = load_first(b + j * b_across, count);
    UNROLL for (int i = 0; i < tall; i++) {
        const vec row = load_first(a + i * a_down, count);
        UNROLL for (int j = 0; j < wide; j++) sums[i][j] = muladd(row, column[j], sums[i][j]);
    }
}

INLINE void inner_tile(num *c, const num *a, ck_int a_down, const num *b, ck_int b_across,
                       ck_int depth, int tall, int wide) {
    vec sums[TALL][WIDE] = {0};
    ck_int k = 0;
    for (; k + LANES <= depth; k += LANES)
        inner_step(sums, a + k, a_down, b + k, b_across, tall, wide, LANES);
    if (k < depth) inner_step(sums, a + k, a_down, b + k, b_across, tall, wide, depth - k);
    UNROLL for (int i = 0; i < tall; i++)
        UNROLL for (int j = 0; j < wide; j++) c[i * CK_PITCH + j] = sum_lanes(sums[i][j]);
}

INLINE void inner_strip(num *c, const num *a, ck_int a_down, ck_matrix b, ck_int columns,
                        ck_int depth, int tall) {
    const num *right = b.cells;
    ck_int j = 0;
    for (; j + WIDE <= columns; j += WIDE)
        inner_tile(c + j, a, a_down, right + j * b.across, b.across, depth, tall, WIDE);
    for (; j < columns; j++) inner_tile(c + j, a, a_down, right + j * b.across, 0, depth, tall, 1);
}

/* With vectors along the depth. */
static void inner_products(num *c, ck_matrix a, ck_matrix b, ck_int rows, ck_int columns,
                           ck_int depth) {
    const num *left = a.cells;
    ck_int i = 0;
    for (; i + TALL <= rows; i += TALL)
        inner_strip(c + i * CK_PITCH, left + i * a.down, a.down, b, columns, depth, TALL);
    for (; i < rows; i++) inner_strip(c + i * CK_PITCH, left + i * a.down, 0, b, columns, depth, 1);
}

static void multiply(void *panel, ck_matrix a, ck_matrix b, ck_int rows, ck_int columns,
                     ck_int depth) {
    (b.across == 1 ? outer_products : inner_products)(panel, a, b, rows, columns, depth);
}

/* Kahan's sum. */
static void accumulate(void *total, void *carry, const void *part, ck_int rows, ck_int columns,
                       int fresh) {
    for (ck_int i = 0; i < rows; i++)
        for (ck_int j = 0; j < columns; j += LANES) {
            const ck_int at = i * CK_PITCH + j, count = columns - j;
            vec before = load_first((num *)total + at, count);
            vec term = load_first((const num *)part + at, count);
            if (!fresh) term -= load((num *)carry + at);
            const vec after = before + term, error = (after - before) - term;
            store((num *)total + at, after);
            /* An infinite sum has no error to carry; its NaN would spoil the next term. */
            store((num *)carry + at, keep(error - error == 0, error));
        }
}

/* Where `value` replaces `best`: it is greater, or is the first NaN. */
INLINE mask beats(vec value, vec best) {
#ifdef CK_TYPE_I64
    return (mask)value > (mask)best;
#else
    return ~(value <= best) & (best == best);
#endif
}

static void maximum(void *best, ck_int *winners, const void *panel, ck_int first, ck_int taps,
                    ck_int lanes) {
    for (ck_int j = 0; j < lanes; j += LANES) {
        vec top = first ? load((num *)best + j) : splat(LEAST);
        mask winner = (mask){0} - 1;
        for (ck_int t = 0; t < taps; t++) {
            const vec value = load((const num *)panel + t * CK_PITCH + j);
            const mask better = beats(value, top);
            top = pick(better, value, top);
            winner = (better & (bits)t) | (~better & winner);
        }
        store((num *)best + j, top);
        for (int i = 0; winners && i < MIN(LANES, lanes - j); i++)
            if (winner[i] >= 0 || !first) winners[j + i] = first + winner[i];
    }
}

static void add_to_winners(void *x, const void *panel, const ck_windows *windows,
                           const ck_int *winners, ck_int maps) {
    EACH_SEGMENT(windows) {
        const ck_int skip = ck_entry(windows->runs, windows->wide, s->run);
        if (ck_entry(windows->runs, windows->wide, s->run + 1) == 0) continue;
        for (ck_int j = 0; j < s->count; j++) {
            /* If no cell beat the least value, they all tie, and the first live one wins. */
            const ck_int slot = winners[lane + j] < 0 ? 0 : winners[lane + j] - skip;
            const ck_int offset = ck_entry(windows->runs, windows->wide, s->run + 2 + slot);
            num *cell = (num *)x + (s->cell + j * windows->cell_step + offset);
            for (ck_int m = 0; m < maps; m++) *cell += ((const num *)panel)[m * CK_PITCH + lane + j];
        }
    }
}

#if NUM_BYTES == 4
typedef uint32_t entry;
#else
typedef uint64_t entry;
#endif
typedef entry entries __attribute__((vector_size(CK_VECTOR_BYTES)));

INLINE void shift_vector(entry *to, const entry *from, entry delta) {
    store(to, (vec)((entries)load(from) + delta));
}

static void shift(void *target, const void *source, ck_int count, size_t delta) {
    entry *to = target;
    const entry *from = source;
    if (count < LANES) {
        for (ck_int i = 0; i < count; i++) to[i] = from[i] + (entry)delta;
        return;
    }
    /* The first and last vectors overlap the others, whose stores are aligned. */
    shift_vector(to, from, delta);
    const ck_int first = -(uintptr_t)to % CK_VECTOR_BYTES / NUM_BYTES;
    UNROLL_BY_4 for (ck_int i = first; i < count - LANES; i += LANES)
        shift_vector(to + i, from + i, delta);
    shift_vector(to + count - LANES, from + count - LANES, delta);
}

KERNEL_TABLE(ck_panels) = {
    LANES,  NUM_BYTES, gather,     scatter_add, load_maps,      store_maps,
    divide, multiply,  accumulate, maximum,     add_to_winners, shift,
};
