/* The pooling kernels whose lanes are windows. */
#include "pool_parts.h"

/* One window in each lane, as far as its taps have been taken. A negative cell stands for none. */
typedef struct {
    vec value;
    mask cell;
} windows;

/* If `clipped`, `real` says which lanes of the tap are not padding. */
INLINE void take_tap(windows *w, int op, int first, vec next, mask cell, int clipped,
                     const mask *real, vec lowest) {
    if (clipped) next = op == CK_SUM ? keep(*real, next) : blend(*real, next, lowest);
    if (first) {
        *w = (windows){next, clipped ? cell | ~*real : cell};
    } else if (op == CK_ARGMAX) {
        mask wins = beats(next, w->value, lowest);
        if (clipped) wins |= *real & (w->cell < 0);
        w->value = blend(wins, next, w->value);
        w->cell = (mask)blend(wins, (vec)cell, (vec)w->cell);
    } else {
        w->value = fold(op, w->value, next, lowest);
    }
}

INLINE vec indices_of(const ck_pass *p, windows w, int clipped) {
    mask index = w.cell + (bits)p->origin;
    if (p->weight != 1) {
        KEEP_ORDER(); /* or the slow product is worked out either way */
        index *= (bits)p->weight;
    }
    return clipped ? blend(w.cell < 0, (vec)splat_bits(NO_INDEX), (vec)index) : (vec)index;
}

INLINE void find_real(const ck_pass *p, mask cell, ck_int taps, mask *real) {
    for (ck_int t = 0; t < taps; t++, cell += (bits)p->dilation)
        real[t] = (cell >= 0) & (cell < (bits)p->cells);
}

/* How many windows end before the row does. */
INLINE ck_int windows_inside(const ck_pass *p, size_t stride) {
    const ck_int room = p->cells + p->low - (p->taps - 1) * p->dilation;
    return room > 0 ? MIN(p->windows, (ck_int)((room - 1) / stride) + 1) : 0;
}

/* ---- slide ---- */

/* The cell on which each lane's window starts, for the LANES windows from `window` on. */
INLINE mask starts_of(const ck_pass *p, int stride, ck_int window) {
    return lane_starts(stride) + (bits)(window * stride - p->low);
}

/* Reduces LANES windows, of which the first starts at `from`. `fixed` is the number of adjacent
 * taps, if that is known when compiling. */
INLINE void slide_vector(ck_pass *p, int op, int stride, int fixed, int clipped,
                         const mask *real, const char *from, ck_int to, ck_int window,
                         ck_int lanes, vec lowest) {
    const ck_int dilation = fixed ? 1 : p->dilation;
    const mask starts = starts_of(p, stride, window);
    windows w;
#define SLIDE_TAP(first, t)                                                          \
    take_tap(&w, op, first, load_tap(from, (t) * dilation, stride, fixed),           \
             starts + (bits)((t) * dilation), clipped, &real[t], lowest)
    fetch_ahead(p);
    SLIDE_TAP(1, 0);
    if (fixed) {
        UNROLL for (int t = 1; t < fixed; t++) SLIDE_TAP(0, t);
    } else {
        ck_int t = 1;
        for (; op != CK_ARGMAX && t + 1 < p->taps; t += 2) {
            SLIDE_TAP(0, t);
            SLIDE_TAP(0, t + 1);
        }
        for (; t < p->taps; t++) SLIDE_TAP(0, t);
    }
    store_upto(p->to + to, in_order(w.value, stride), lanes);
    if (op == CK_ARGMAX)
        store_upto(p->to_index + to, in_order(indices_of(p, w, clipped), stride), lanes);
}

/* Windows `begin` to `end` hold no padding, and go row by row. The others go a column of vectors
 * at a time, so that the rows share their masks. */
INLINE void slide_as(const ck_pass *given, int op, int stride, int fixed, ck_int begin,
                     ck_int end) {
    ck_pass pass = *given, *p = &pass;
    const vec lowest = lowest_of(p);
    const ck_int pitch = p->windows * NUM_BYTES, total = p->rows * pitch;
    const char *const first_row = p->from - p->low * NUM_BYTES, *row = first_row;
    mask real[CK_SLIDE_TAPS];
#define SLIDE(clipped, window, lanes)                                                   \
    slide_vector(p, op, stride, fixed, clipped, real, row + (window) * stride * NUM_BYTES, \
                 to + (window) * NUM_BYTES, window, lanes, lowest)
    for (ck_int to = 0; begin < end && to < total; to += pitch, row += p->row_step) {
        for (ck_int window = begin; window < end - LANES; window += LANES) SLIDE(0, window, LANES);
        SLIDE(0, end - LANES, LANES);
    }
    const ck_int lanes = MIN(LANES, p->windows);
    for (ck_int next = 0; next < p->windows; next += LANES) {
        if (next == begin && (next = end) == p->windows) break;
        const ck_int window = MIN(next, p->windows - lanes);
        find_real(p, starts_of(p, stride, window), fixed ? fixed : p->taps, real);
        /* Short rows spill into the next ones, which are written later. */
        ck_int to = 0;
        row = first_row;
        if (fixed && stride == 2 && p->low == 0 && windows_inside(p, stride) == p->windows)
            for (; to + CK_VECTOR_BYTES <= total; to += pitch, row += p->row_step)
                SLIDE(0, window, LANES);
        for (; EVERY_SHAPE && to + CK_VECTOR_BYTES <= total; to += pitch, row += p->row_step)
            SLIDE(1, window, LANES);
        for (; to < total; to += pitch, row += p->row_step)
            SLIDE(1, window, !EVERY_SHAPE && to + CK_VECTOR_BYTES <= total ? LANES : lanes);
    }
}

INLINE void slide_by(const ck_pass *p, int op) {
    const int shift = p->stride == 2;
    const ck_int whole = windows_inside(p, 1 + shift);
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

APART void slide_max(const ck_pass *p) { slide_by(p, CK_MAX); }
APART void slide_argmax(const ck_pass *p) { slide_by(p, CK_ARGMAX); }
APART void slide_quick_max(const ck_pass *p) { slide_by(p, CK_QUICK_MAX); }
APART void slide_sum(const ck_pass *p) { slide_by(p, CK_SUM); }

void slide(const ck_pass *p) {
    if (FLOATS && p->op == CK_QUICK_MAX) slide_quick_max(p);
    else if (p->op == CK_ARGMAX) slide_argmax(p);
    else if (p->op != CK_SUM) slide_max(p);
    else if (FLOATS) slide_sum(p);
}

/* ---- leap ---- */

/* Block b of the result is the 16 bytes at offsets[b * QUAD]. */
INLINE vec load_blocks(const char *from, const ck_int *offsets) {
#define BLOCK(b) _mm_loadu_ps((const void *)(from + offsets[b * QUAD]))
#if defined(__AVX512F__)
    const __m256 low = _mm256_set_m128(BLOCK(1), BLOCK(0));
    return (vec)_mm512_insertf32x8(_mm512_castps256_ps512(low), _mm256_set_m128(BLOCK(3), BLOCK(2)),
                                   1);
#elif defined(__AVX2__) && CK_VECTOR_BYTES == 32
    return (vec)_mm256_set_m128(BLOCK(1), BLOCK(0));
#else
    vec blocks;
    UNROLL for (int b = 0; b < LANES / QUAD; b++)
        memcpy((char *)&blocks + 16 * b, from + offsets[b * QUAD], 16);
    return blocks;
#endif
}

/* QUAD adjacent cells from each lane's offset, as one vector a tap. */
INLINE void load_taps(const char *from, const ck_int *offsets, vec taps[QUAD]) {
    vec rows[QUAD];
    UNROLL for (int i = 0; i < QUAD; i++) rows[i] = load_blocks(from, offsets + i);
#if QUAD == 2
    taps[0] = SHUFFLE(rows[0], rows[1], LANE_ZIP, 0);
    taps[1] = SHUFFLE(rows[0], rows[1], LANE_ZIP, 1);
#else
    const vec a = SHUFFLE(rows[0], rows[2], LANE_ZIP, 0);
    const vec b = SHUFFLE(rows[1], rows[3], LANE_ZIP, 0);
    const vec c = SHUFFLE(rows[0], rows[2], LANE_ZIP, 1);
    const vec d = SHUFFLE(rows[1], rows[3], LANE_ZIP, 1);
    taps[0] = SHUFFLE(a, b, LANE_ZIP, 0), taps[1] = SHUFFLE(a, b, LANE_ZIP, 1);
    taps[2] = SHUFFLE(c, d, LANE_ZIP, 0), taps[3] = SHUFFLE(c, d, LANE_ZIP, 1);
#endif
}

/* `count` like vectors of windows, each `rows` rows and `windows` windows after the one before.
 * The lanes of the first count from output `first`, and carry on from a row into the next. */
typedef struct {
    ck_int first, count, rows, windows;
} series;

INLINE void leap_series(ck_pass *given, int op, int fixed, int clipped, series s,
                        const ck_int *lane_offsets, mask starts) {
    ck_pass pass = *given, *p = &pass;
    const vec lowest = lowest_of(p);
    const ck_int taps = fixed ? fixed : p->taps, advance = s.windows * p->stride;
    const ck_int from_step = s.rows * p->row_step + advance * NUM_BYTES;
    const ck_int to_step = (s.rows * p->windows + s.windows) * NUM_BYTES;
    const char *from = p->from;
    ck_int offsets[LANES];
    mask real[CK_SLIDE_TAPS];
    UNROLL for (int i = 0; i < LANES; i++) offsets[i] = lane_offsets[i];
    if (clipped) find_real(p, starts, taps, real);
    for (ck_int to = s.first * NUM_BYTES; s.count > 0; s.count--) {
        windows w;
        vec next[QUAD];
#define LEAP_TAPS(done)                                                                       \
    load_taps(from + done * NUM_BYTES, offsets, next);                                        \
    UNROLL for (int t = 0; t < QUAD; t++) if (done + t == 0 || done + t < taps)               \
        take_tap(&w, op, done + t == 0, next[t], starts + (bits)(done + t), clipped,          \
                 &real[done + t], lowest);
        fetch_ahead(p);
        LEAP_TAPS(0)
        for (ck_int done = QUAD; done < taps; done += QUAD) { LEAP_TAPS(done) }
        store(p->to + to, w.value);
        if (op == CK_ARGMAX) store(p->to_index + to, indices_of(p, w, clipped));
        from += from_step, to += to_step, starts += (bits)advance;
    }
    given->ahead = p->ahead;
}

INLINE void leap_as(ck_pass *p, int op, series s) {
    ck_int row = (size_t)s.first / p->windows, window = s.first - row * p->windows, offsets[LANES];
    bits each_start[LANES]; /* setting a vector's lanes one by one would stall on each */
    int clipped = 0;
    for (int i = 0; i < LANES; i++) {
        const ck_int start = window * p->stride - p->low;
        offsets[i] = row * p->row_step + start * NUM_BYTES;
        each_start[i] = start;
        clipped |= start < 0 || start + p->taps > p->cells;
        if (++window == p->windows) window = 0, row++;
    }
    const mask starts = (mask)load(each_start);
    const ck_int fixed = FLOATS && op != CK_ARGMAX ? p->taps : 0;
    if (clipped) leap_series(p, op, 0, 1, s, offsets, starts);
    else if (fixed == 3) leap_series(p, op, 3, 0, s, offsets, starts);
    else if (fixed == 4) leap_series(p, op, 4, 0, s, offsets, starts);
    else leap_series(p, op, 0, 0, s, offsets, starts);
}

APART void leap_over(ck_pass *p, series s) {
    if (FLOATS && p->op == CK_QUICK_MAX) leap_as(p, CK_QUICK_MAX, s);
    else if (p->op == CK_ARGMAX) leap_as(p, CK_ARGMAX, s);
    else if (p->op != CK_SUM) leap_as(p, CK_MAX, s);
    else if (FLOATS) leap_as(p, CK_SUM, s);
}

/* Each series costs a set-up, so this makes them few and long. */
void leap(const ck_pass *given) {
    ck_pass pass = *given, *p = &pass;
    if (p->windows < LANES || (p->windows < 2 * LANES && p->rows >= LANES)) {
        /* The lanes of short rows repeat every LANES rows. */
        const ck_int last = p->rows * p->windows - LANES, period = LANES * p->windows;
        for (ck_int first = 0; first < period && first <= last; first += LANES)
            leap_over(p, (series){first, (last - first) / period + 1, LANES, 0});
        if (last % LANES) leap_over(p, (series){last, 1, 0, 0});
        return;
    }
    const ck_int whole = windows_inside(p, p->stride);
    for (ck_int next = 0; next < p->windows; next += LANES) {
        const ck_int along = next * p->stride >= p->low ? (whole - next) / LANES : 0;
        if (along <= p->rows) {
            leap_over(p, (series){MIN(next, p->windows - LANES), p->rows, 1, 0});
            continue;
        }
        for (ck_int r = 0; r < p->rows; r++)
            leap_over(p, (series){r * p->windows + next, along, 0, LANES});
        next += (along - 1) * LANES;
    }
}
