/* The kernels of guard.h, which winograd.c puts in its table. Peaks are compared as integers. */
#ifndef CK_GUARD_KERNELS_H
#define CK_GUARD_KERNELS_H

#include "guard.h"
#include "vector.h"

#define ENDLESS ((num)__builtin_inf())
#define PEAK(peaks, i) (((const num *)(peaks))[i])

INLINE mask magnitude(vec value) { return (mask)value & ~(mask)splat(-(num)0); }
INLINE mask is_wild(vec value) { return magnitude(value) >= (mask)splat(ENDLESS); }

INLINE mask higher(mask a, mask b) {
#if defined(__AVX512F__) && NUM_BYTES == 4
    return (mask)_mm512_max_epi32((__m512i)a, (__m512i)b);
#elif defined(__AVX512F__)
    return (mask)_mm512_max_epi64((__m512i)a, (__m512i)b);
#elif defined(__AVX2__) && CK_VECTOR_BYTES == 32 && NUM_BYTES == 4
    return (mask)_mm256_max_epi32((__m256i)a, (__m256i)b);
#elif defined(__aarch64__) && NUM_BYTES == 4
    return (mask)vmaxq_s32((int32x4_t)a, (int32x4_t)b);
#else
    return (mask)pick(a > b, (vec)a, (vec)b);
#endif
}

/* In every lane. */
INLINE mask highest(mask value) {
#define LANE_ACROSS(i, n) ((i ^ n) % LANES)
#define JOIN_LANES(n) if (n < LANES) value = higher(value, SHUFFLE(value, value, LANE_ACROSS, n));
    JOIN_LANES(8) JOIN_LANES(4) JOIN_LANES(2) JOIN_LANES(1)
    return value;
}

INLINE int any_lane(mask where) { return highest(where & 1)[0] != 0; }

/* The lanes of a and b that lie n apart, joined: a's land where bit n of the lane is clear. */
#define HALVE(n)                                                              \
    if (n < LANES) UNROLL for (int i = 0; i < n; i++) {                       \
        const mask a = peaks[i], b = peaks[(i + n) % LANES];                  \
        peaks[i] = higher(SHUFFLE(a, b, LANE_LOW_BLOCK, n % LANES),           \
                          SHUFFLE(a, b, LANE_HIGH_BLOCK, n % LANES));         \
    }

/* Lane i is the peak of the pixel at offsets[i]. */
APART vec peaks_of(const char *cells, const ck_int *offsets, ck_int channels) {
    const ck_int last = (channels - 1) / LANES;
    const mask tail = first_lanes(channels - last * LANES) & ~(mask)splat(-(num)0);
    mask peaks[LANES];
    UNROLL for (int i = 0; i < LANES; i++)
        peaks[i] = tail & (mask)load(cells + last * CK_VECTOR_BYTES + offsets[i]);
    for (const char *end = cells + last * CK_VECTOR_BYTES; cells < end; cells += CK_VECTOR_BYTES) {
        UNROLL for (int i = 0; i < LANES; i++)
            peaks[i] = higher(peaks[i], magnitude(load(cells + offsets[i])));
    }
    HALVE(8) HALVE(4) HALVE(2) HALVE(1)
    return (vec)peaks[0];
}

/* Clears the wild cells of a pixel, and returns the peak of the others. */
INLINE bits tame(const ck_survey *s, char *cells) {
    mask peak = {0};
    for (ck_int done = 0; done < s->channels; done += LANES) {
        char *seen = s->seen + done * NUM_BYTES, *at = cells + done * NUM_BYTES;
        const vec value = keep(first_lanes(s->channels - done), load(at));
        const mask wild = is_wild(value);
        store(seen, (vec)((mask)load(seen) | wild));
        store(at, keep(~wild, value));
        peak = higher(peak, magnitude(keep(~wild, value)));
    }
    return highest(peak)[0];
}

static int survey(const ck_survey *s) {
    int met = 0;
    for (ck_int pixel = 0; pixel < s->pixels; pixel += LANES) {
        char *finite = s->finite + pixel * NUM_BYTES, *wild = s->wild + pixel * NUM_BYTES;
        mask peaks = (mask)peaks_of(s->cells, s->offsets + pixel, s->channels);
        const mask where = is_wild((vec)peaks) & first_lanes(s->pixels - pixel);
        if (any_lane(where)) {
            bits tamed[LANES] = {0};
            for (int i = 0; i < LANES; i++)
                if (where[i]) tamed[i] = tame(s, s->cells + s->offsets[pixel + i]);
            store(wild, (vec)higher((mask)load(wild), where & peaks));
            peaks = (mask)pick(where, load(tamed), (vec)peaks), met = 1;
        }
        store(finite, (vec)higher((mask)load(finite), peaks));
    }
    return met;
}

static void spread(char *to, const char *from, ck_int count, ck_int step, ck_int taps) {
    for (ck_int at = 0; at < count * NUM_BYTES; at += CK_VECTOR_BYTES) {
        mask peak = (mask)load(from + at);
        for (ck_int tap = 1; tap < taps; tap++)
            peak = higher(peak, (mask)load(from + at + tap * step * NUM_BYTES));
        store(to + at, (vec)peak);
    }
}

INLINE int drowns(num peak, num own, double ratio) { return peak > own * (num)ratio; }

static int is_level(const char *peaks, ck_int count, double ratio) {
    const vec first = splat(PEAK(peaks, 0));
    mask most = (mask)first, least = ~most;
    for (ck_int done = 0; done < count; done += LANES) {
        const mask peak = (mask)pick(first_lanes(count - done), load(&PEAK(peaks, done)), first);
        most = higher(most, peak), least = higher(least, ~peak);
    }
    return !drowns(((vec)highest(most))[0], ((vec)~highest(least))[0], ratio);
}

#define EACH_WINDOW(counts)                     \
    for (ck_int i = 0; i < t->counts[0]; i++)     \
        for (ck_int j = 0; j < t->counts[1]; j++) \
            for (ck_int k = 0; k < t->counts[2]; k++)
#define PLACE(of) (t->of + i * t->of##_step[0] + j * t->of##_step[1] + k * t->of##_step[2])

static ck_int judge(const ck_tile *t, ck_verdict *verdicts) {
    num most = 0, least = ENDLESS;
    EACH_WINDOW(count) {
        const num own = PEAK(t->finite, PLACE(pixel));
        most = MAX(most, own), least = MIN(least, own);
    }
    if (!t->wild && !t->lists_fine && !drowns(most, least, t->ratio)) return 0;
    ck_int count = 0;
    EACH_WINDOW(kept) {
        const ck_int pixel = PLACE(pixel);
        const num own = PEAK(t->finite, pixel), wild = t->wild ? PEAK(t->wild, pixel) : 0;
        int kind = CK_FINE;
        if (wild != 0) kind = wild == ENDLESS ? CK_HOLDS_INFINITY : CK_HOLDS_NAN;
        else if (drowns(most, own, t->ratio)) kind = own == 0 ? CK_ZEROS : CK_DROWNED;
        if (kind != CK_FINE || t->lists_fine)
            verdicts[count++] = (ck_verdict){pixel, PLACE(result), kind, 0};
    }
    return count;
}

static int find_infinities(const ck_suspects *s, ck_int pixel, ck_int *found) {
    int count = 0;
    for (ck_int tap = 0; tap < s->taps; tap++) {
        const ck_int at = pixel + s->tap_pixels[tap];
        if (PEAK(s->wild, at) == 0) continue;
        for (ck_int i = 0; i < s->channel_count; i++) {
            const num cell = PEAK(s->cells + s->offsets[at] + s->channels[2 * i + 1], 0);
            if (cell != ENDLESS && cell != -ENDLESS) continue;
            found[count++] = 2 * (s->channels[2 * i] + tap) + (cell < 0);
            if (count == CK_MOST_INFINITIES) return count;
        }
    }
    return count;
}

/* Finite terms cannot change such a sum. Returns whether infinities that are not listed could. */
INLINE int sum_infinities(const ck_patch *p, char *result, const ck_int *listed, int count) {
    static const num cells[] = {ENDLESS, -ENDLESS};
    mask open = {0};
    for (ck_int at = 0; at < p->vectors * CK_VECTOR_BYTES; at += CK_VECTOR_BYTES) {
        vec sum = {0};
        for (int i = 0; i < count; i++)
            sum += load(p->w + (listed[i] >> 1) * p->panel_bytes + at) * cells[listed[i] & 1];
        store(result + at, sum);
        open |= ~is_nan(sum);
    }
    return count == CK_MOST_INFINITIES && any_lane(open);
}

static ck_int patch(const ck_patch *p) {
    const ck_int bytes = p->vectors * CK_VECTOR_BYTES, *listed = p->infinities;
    ck_int left = 0;
    for (const ck_verdict *v = p->verdicts; v < p->verdicts + p->count; listed += v++->infinities) {
        char *result = p->results + v->result;
        int sums = v->kind == CK_DROWNED;
        if (p->spoilt && v->kind != CK_HOLDS_NAN) {
            mask wild = {0};
            for (ck_int at = 0; at < bytes; at += CK_VECTOR_BYTES)
                wild |= is_wild(load(result + at));
            sums |= any_lane(wild);
        }
        if (!sums && v->kind == CK_HOLDS_INFINITY) {
            sums = sum_infinities(p, result, listed, v->infinities);
        } else if (!sums && v->kind != CK_FINE) {
            const vec sum = splat(v->kind == CK_ZEROS ? 0 : (num)__builtin_nan(""));
            for (ck_int at = 0; at < bytes; at += CK_VECTOR_BYTES)
                store(result + at, p->bias ? sum + load(p->bias + at) : sum);
        }
        if (sums) p->x_starts[left] = p->offsets[v->pixel], p->y_starts[left++] = v->result;
    }
    return left;
}

#define GUARD_KERNELS {survey, spread, is_level, judge, find_infinities, patch}

#endif
