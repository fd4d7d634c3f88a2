#include "overlap.h"

#include "vector.h"

/* Runs the statement after it with `row` and `source` at each run of loops a, b and c. */
#define EACH_RUN                                                                             \
    ck_int i, j, k;                                                                          \
    char *row;                                                                               \
    const char *source;                                                                      \
    for (i = 0; i < a.count; i++)                                                            \
        for (j = 0; j < b.count; j++)                                                        \
            for (k = 0, row = to + i * a.to_step + j * b.to_step,                            \
                source = from + i * a.from_step + j * b.from_step;                           \
                 k < c.count; k++, row += c.to_step, source += c.from_step)

#define AHEAD 2048 /* bytes; the columns are mostly read in order */

/* A run is covered by vectors of `width` bytes, the last of which overlaps the one before.
 * That sum is taken before anything is stored, so the shared cells get one value twice. */
#define ADD_RUNS(width, is_long)                                                         \
    {                                                                                    \
        typedef num part __attribute__((vector_size(width), aligned(1), may_alias));     \
        const ck_int last = run - width;                                                 \
        EACH_RUN {                                                                       \
            const part end = *(part *)(row + last) + *(part *)(source + last);           \
            __builtin_prefetch(source + AHEAD);                                          \
            *(part *)row += *(part *)source;                                             \
            for (ck_int at = width; is_long && at < last; at += width) {                 \
                __builtin_prefetch(source + at + AHEAD);                                 \
                *(part *)(row + at) += *(part *)(source + at);                           \
            }                                                                            \
            *(part *)(row + last) = end;                                                 \
        }                                                                                \
    }

static void add(char *to, const char *from, const ck_dim *dims, ck_int run) {
    const ck_dim a = dims[0], b = dims[1], c = dims[2];
    if (run > 2 * CK_VECTOR_BYTES) ADD_RUNS(CK_VECTOR_BYTES, 1)
#if CK_VECTOR_BYTES >= 64
    else if (run >= 64) ADD_RUNS(64, 0)
#endif
#if CK_VECTOR_BYTES >= 32
    else if (run >= 32) ADD_RUNS(32, 0)
#endif
    else if (run >= 16) ADD_RUNS(16, 0)
#if NUM_BYTES == 4
    else if (run >= 8) ADD_RUNS(8, 0)
#endif
    else {
        EACH_RUN *(loose_num *)row += *(loose_num *)source;
    }
}

#define LANE_MERGE(i, high) (i / 2 + high * LANES / 2 + i % 2 * LANES)

static void interleave(char *to, const char *from, const ck_dim *dims, ck_int cells, ck_int apart) {
    const ck_dim a = dims[0], b = dims[1], c = dims[2];
    const ck_int whole = cells / (2 * LANES) * CK_VECTOR_BYTES, rest = cells % (2 * LANES);
    EACH_RUN {
        for (ck_int at = 0; at < whole; at += CK_VECTOR_BYTES) {
            const vec even = load(source + at), odd = load(source + apart + at);
            store(row + 2 * at, SHUFFLE(even, odd, LANE_MERGE, 0));
            store(row + 2 * at + CK_VECTOR_BYTES, SHUFFLE(even, odd, LANE_MERGE, 1));
        }
        if (rest == 0) continue;
        const vec even = load_part(source + whole, (rest + 1) / 2);
        const vec odd = load_part(source + apart + whole, rest / 2);
        store_upto(row + 2 * whole, SHUFFLE(even, odd, LANE_MERGE, 0), rest);
        if (rest > LANES)
            store_part(row + 2 * whole + CK_VECTOR_BYTES, SHUFFLE(even, odd, LANE_MERGE, 1),
                       rest - LANES);
    }
}

#ifdef CK_TYPE_I64 /* integer sums are exact, and means are never integers */
KERNEL_TABLE(ck_overlap) = {add, NULL, NULL, interleave, NULL};
#else

/* A mean keeps the weighted sum, the sum of the weights, and which bits it has seen set and
 * clear. Where no bit was both, every term was the same number, and that is the mean exactly.
 * Compensation keeps the rounding errors of a sum in a layer of their own. */
enum { SUM, WEIGHT, SET, CLEAR, MEAN_LAYERS };

/* The accumulator is read and written in whole vectors, whose spare lanes stay as they are. */
INLINE void add_term(char *sum, ck_int to_error, vec term, int compensated) {
    const vec old = load(sum), new = old + term;
    store(sum, new);
    if (compensated) {
        const vec taken = new - old;
        store(sum + to_error, load(sum + to_error) + ((old - (new - taken)) + (term - taken)));
    }
}

INLINE void tally_vector(char *at, vec value, vec weight, mask live, ck_tally t) {
    const ck_int to_error = (t.mean ? MEAN_LAYERS : 1) * t.layer;
    add_term(at, to_error, t.mean ? keep(live, value * weight) : value, t.compensated);
    if (!t.mean) return;
    add_term(at + WEIGHT * t.layer, to_error, keep(live, weight), t.compensated);
    store(at + SET * t.layer, (vec)((mask)load(at + SET * t.layer) | (mask)value));
    store(at + CLEAR * t.layer, (vec)((mask)load(at + CLEAR * t.layer) | (~(mask)value & live)));
}

INLINE void tally_runs(char *to, const char *from, const char *weights, const ck_dim *dims,
                       ck_int run, int varying, ck_tally t) {
    const ck_dim a = dims[0], b = dims[1], c = dims[2];
    const ck_int rest = run / NUM_BYTES % LANES, whole = run - rest * NUM_BYTES;
    const mask all = first_lanes(LANES), some = first_lanes(rest);
    EACH_RUN {
        const char *w = weights + i * a.weight_step + j * b.weight_step + k * c.weight_step;
        const vec same = splat(*(const loose_num *)w);
        for (ck_int at = 0; at < whole; at += CK_VECTOR_BYTES)
            tally_vector(row + at, load(source + at), varying ? load(w + at) : same, all, t);
        if (rest)
            tally_vector(row + whole, load_part(source + whole, rest),
                         varying ? load_part(w + whole, rest) : same, some, t);
    }
}

static void tally(char *to, const char *from, const char *weights, const ck_dim *dims, ck_int run,
                  int varying, const ck_tally *t) {
    if (t->compensated) tally_runs(to, from, weights, dims, run, varying, *t);
    else tally_runs(to, from, weights, dims, run, varying, (ck_tally){t->layer, 1, 0});
}

/* Once a sum is infinite its error is NaN, and means nothing. */
INLINE vec corrected(const char *sum, ck_int to_error, int compensated) {
    if (!compensated) return load(sum);
    const vec error = load(sum + to_error);
    return load(sum) + keep((mask)(error - error == 0), error);
}

#define LANE_FILL(i, fill) (num) fill[i % 2]

static void settle(char *sums, const ck_tally *tally, const double *fill) {
    const ck_tally t = *tally;
    const ck_int to_error = (t.mean ? MEAN_LAYERS : 1) * t.layer;
    const vec fills = {EACH_LANE(LANE_FILL, fill)};
    for (char *at = sums; at < sums + t.layer; at += CK_VECTOR_BYTES) {
        vec result = corrected(at, to_error, t.compensated);
        if (t.mean) {
            const vec weight = corrected(at + WEIGHT * t.layer, to_error, t.compensated);
            const vec set = load(at + SET * t.layer), clear = load(at + CLEAR * t.layer);
            const mask empty = (mask)(weight == 0);
            result /= pick(empty, splat(1), weight);
            result = pick(((mask)set & (mask)clear) == 0, set, result);
            result = pick(empty, fills, result);
        }
        store(at, result);
    }
}

#include "overlap_planes.h"

KERNEL_TABLE(ck_overlap) = {add, tally, settle, interleave, collect};
#endif
