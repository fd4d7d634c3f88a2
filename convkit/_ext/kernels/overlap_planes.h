/* The part of overlap.c that sums all the taps of a vector of cells in a register. */

/* For a row whose vectors would reach outside the columns. The sums have the same order. */
APART void collect_cells(const ck_collection *c, char *to, const char *from, ck_int rows) {
    for (ck_int x = 0; x < c->width; x++) {
        const ck_int at = x / c->stride * NUM_BYTES;
        num sum = 0;
        for (ck_int r = 0; r < rows; r++) {
            const char *tap = from + r * c->down_step + at;
            for (ck_int t = 0; t < c->taps; tap += c->tap_steps[t++ % 2])
                if ((t + c->odd_first + x) % c->stride == 0 && c->masks[t * c->mask_step + at])
                    sum += *(const loose_num *)tap;
        }
        ((loose_num *)to)[x] = sum;
    }
}

/* A row's last vectors spill into the next rows, if those are before `end`. */
INLINE void store_before(char *to, vec value, const char *end) {
    if (__builtin_expect(end - to >= CK_VECTOR_BYTES, 1)) store(to, value);
    else if (to < end) store_part(to, value, (end - to) / NUM_BYTES);
}

enum { MOST_FIXED_TAPS = 7 };

/* `fixed` is the number of taps, if that is known when compiling. */
INLINE void collect_row(const ck_collection *c, int stride, int fixed, char *to, const char *end,
                        const char *from, ck_int rows) {
    const ck_int bytes = c->width * NUM_BYTES;
    for (ck_int at = 0; at * stride < bytes; at += CK_VECTOR_BYTES) {
        const char *masks = c->masks + at, *row = from + at;
        mask real[MOST_FIXED_TAPS];
        vec sums[2] = {0};
        UNROLL for (int t = 0; t < fixed; t++) real[t] = (mask)load(masks + t * c->mask_step);
#define COLLECT_TAP(odd, lanes)                      \
    __builtin_prefetch(tap + c->ahead, 0, 2);        \
    sums[(odd) % stride] += keep(lanes, load(tap));  \
    tap += c->tap_steps[(odd) % stride]
        for (ck_int r = rows; r > 0; r--, row += c->down_step) {
            const char *tap = row;
            UNROLL for (int t = 0; t < fixed; t++) {
                OPAQUE(tap);
                COLLECT_TAP(t, real[t]);
            }
            for (ck_int t = 0; !fixed && t < c->taps; t += 2) {
                COLLECT_TAP(0, (mask)load(masks + t * c->mask_step));
                if (t + 1 == c->taps) break;
                COLLECT_TAP(1, (mask)load(masks + (t + 1) * c->mask_step));
            }
        }
        if (stride == 1) {
            store_before(to + at, sums[0], end);
            continue;
        }
        const vec even = c->odd_first ? sums[1] : sums[0], odd = c->odd_first ? sums[0] : sums[1];
        store_before(to + 2 * at, SHUFFLE(even, odd, LANE_MERGE, 0), end);
        store_before(to + 2 * at + CK_VECTOR_BYTES, SHUFFLE(even, odd, LANE_MERGE, 1), end);
    }
}

INLINE void collect_as(const ck_collection *given, int stride, int fixed, char *out,
                       const char *cols, ck_int bytes, ck_int first, ck_int stop) {
    const ck_collection copy = *given, *c = &copy; /* which no store can alias */
    const ck_int pitch = c->width * NUM_BYTES;
    const char *const end = out + stop * pitch;
    char *to = out + first * pitch;
    ck_int y = first % c->height;
    for (ck_int plane = first / c->height * c->plane_step; to < end; plane += c->plane_step) {
        const int inside = plane >= c->before && plane + c->plane_step + c->after <= bytes;
        for (; y < c->height && to < end; y++, to += pitch) {
            const ck_int start = plane + c->landings[y].offset, rows = c->landings[y].count;
            if (inside || (start >= c->before &&
                           start + (rows - 1) * c->down_step + c->after <= bytes))
                collect_row(c, stride, fixed, to, end, cols + start, rows);
            else
                collect_cells(given, to, cols + start, rows);
        }
        y = 0;
    }
}

static void collect(const ck_collection *c, char *out, const char *cols, ck_int bytes, ck_int first,
                    ck_int stop) {
#define COLLECT(stride, fixed) collect_as(c, stride, fixed, out, cols, bytes, first, stop)
    const ck_int fixed = EVERY_SHAPE ? c->taps : 0;
    if (c->stride == 1) {
        if (fixed == 3) COLLECT(1, 3);
        else if (fixed == 5) COLLECT(1, 5);
        else COLLECT(1, 0);
    } else {
        if (fixed == 3) COLLECT(2, 3);
        else if (fixed == 5) COLLECT(2, 5);
        else if (fixed == 7) COLLECT(2, 7);
        else COLLECT(2, 0);
    }
}
