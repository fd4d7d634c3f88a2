/* The part of overlap.c that sums all the taps of a vector of cells in a register. */

/* The taps that land on one row. `w` is NULL if they have no weights. */
typedef struct {
    const char *from;
    const loose_num *w;
    ck_int rows;
    num bias;
} landed;

/* For a row whose vectors would reach outside the columns. The sums have the same order. */
APART void collect_cells(const ck_collection *c, char *to, landed taps) {
    for (ck_int x = 0; x < c->width; x++) {
        const ck_int at = x / c->stride * NUM_BYTES;
        vec sum = splat(taps.bias);
        for (ck_int r = 0; r < taps.rows; r++) {
            const char *tap = taps.from + r * c->down_step + at;
            for (ck_int t = 0; t < c->taps; tap += c->tap_steps[t++ % 2]) {
                if ((t + c->odd_first + x) % c->stride) continue;
                if (!c->masks[t * c->mask_step + at]) continue;
                const vec cell = splat(*(const loose_num *)tap);
                sum = taps.w ? muladd(cell, splat(taps.w[r * c->w_down + t]), sum) : sum + cell;
            }
        }
        ((loose_num *)to)[x] = sum[0];
    }
}

/* A row's last vectors spill into the next rows, if those are before `end`. */
INLINE void store_before(char *to, vec value, const char *end) {
    if (__builtin_expect(end - to >= CK_VECTOR_BYTES, 1)) store(to, value);
    else if (to < end) store_part(to, value, (end - to) / NUM_BYTES);
}

enum { MOST_FIXED_TAPS = 7 };

INLINE void add_tap(const ck_collection *c, vec *sum, mask lanes, const char *tap, int weighs,
                    const loose_num *w, ck_int term) {
    if (weighs) {
        *sum = pick(lanes, muladd(load(tap), splat(w[term]), *sum), *sum);
    } else {
        __builtin_prefetch(tap + c->ahead, 0, 2);
        *sum += keep(lanes, load(tap));
    }
}

/* `fixed` is the number of taps, if that is known when compiling. */
INLINE void collect_row(const ck_collection *c, int stride, int fixed, int weighs, char *to,
                        const char *end, landed taps) {
    const ck_int bytes = c->width * NUM_BYTES;
    for (ck_int at = 0; at * stride < bytes; at += CK_VECTOR_BYTES) {
        const char *masks = c->masks + at, *row = taps.from + at;
        mask real[MOST_FIXED_TAPS];
        vec sums[2] = {splat(taps.bias), splat(taps.bias)};
        UNROLL for (int t = 0; t < fixed; t++) real[t] = (mask)load(masks + t * c->mask_step);
#define COLLECT_TAP(t, odd, lanes)                                                       \
    add_tap(c, &sums[(odd) % stride], lanes, tap, weighs, taps.w, r * c->w_down + (t)); \
    tap += c->tap_steps[(odd) % stride]
        for (ck_int r = 0; r < taps.rows; r++, row += c->down_step) {
            const char *tap = row;
            UNROLL for (int t = 0; t < fixed; t++) {
                OPAQUE(tap);
                COLLECT_TAP(t, t, real[t]);
            }
            for (ck_int t = 0; !fixed && t < c->taps; t += 2) {
                COLLECT_TAP(t, 0, (mask)load(masks + t * c->mask_step));
                if (t + 1 == c->taps) break;
                COLLECT_TAP(t + 1, 1, (mask)load(masks + (t + 1) * c->mask_step));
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

INLINE void collect_as(const ck_collection *given, int stride, int fixed, int weighs, char *out,
                       const char *cols, ck_int bytes, ck_int first, ck_int stop) {
    const ck_collection copy = *given, *c = &copy; /* which no store can alias */
    const ck_int pitch = c->width * NUM_BYTES;
    const char *const end = out + stop * pitch;
    char *to = out + first * pitch;
    ck_int y = first % c->height, group = weighs ? first / c->height % c->groups : 0;
    for (ck_int plane = first / c->height * c->plane_step; to < end; plane += c->plane_step) {
        const int inside = plane >= c->before && plane + c->plane_step + c->after <= bytes;
        for (; y < c->height && to < end; y++, to += pitch) {
            const ck_landing *landing = &c->landings[y];
            const ck_int start = plane + landing->offset;
            const ck_int span = (landing->count - 1) * c->down_step;
            landed taps = {cols + start, NULL, landing->count, 0};
            if (weighs) {
                taps.w = (const loose_num *)(c->w + group * c->w_group) + landing->weight;
                taps.bias = c->bias ? ((const loose_num *)c->bias)[group] : 0;
            }
            if (inside || (start + MIN(span, 0) >= c->before &&
                           start + MAX(span, 0) + c->after <= bytes))
                collect_row(c, stride, fixed, weighs, to, end, taps);
            else
                collect_cells(given, to, taps);
        }
        y = 0;
        if (weighs && ++group == c->groups) group = 0;
    }
}

static void collect(const ck_collection *c, char *out, const char *cols, ck_int bytes, ck_int first,
                    ck_int stop) {
#define COLLECT(stride, fixed) collect_as(c, stride, fixed, 0, out, cols, bytes, first, stop)
#define WEIGH(fixed) collect_as(c, 2, fixed, 1, out, cols, bytes, first, stop)
    const ck_int fixed = EVERY_SHAPE ? c->taps : 0;
    if (c->w) {
        if (fixed == 3) WEIGH(3);
        else if (fixed == 5) WEIGH(5);
        else WEIGH(0);
    } else if (c->stride == 1) {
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
