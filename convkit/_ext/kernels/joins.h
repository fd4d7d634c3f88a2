/* The ways in which a window's cells are joined: the `CK_JOIN_*` of circuit.h, on vectors. */
#ifndef CK_JOINS_H
#define CK_JOINS_H

#include "circuit.h"
#include "number.h"

#if defined(CK_TYPE_F32) || defined(CK_TYPE_F64)
#define FLOATS 1
#else
#define FLOATS 0
#endif

/* `lesser` and `greater` may give either operand if one is NaN. 64-bit integers are signed. */
#define UNSIGNED (!FLOATS && NUM_BYTES < 8)
#if UNSIGNED && defined(__AVX512F__)
#define NARROW(op, a, b) (vec) JOIN_INTRINSIC(_mm512, op, NUM_NAME)((__m512i)a, (__m512i)b)
#elif UNSIGNED && defined(__AVX2__) && CK_VECTOR_BYTES == 32
#define NARROW(op, a, b) (vec) JOIN_INTRINSIC(_mm256, op, NUM_NAME)((__m256i)a, (__m256i)b)
#elif NUM_BYTES == 1 && defined(__SSE2__) && CK_VECTOR_BYTES == 16
#define NARROW(op, a, b) (vec) JOIN_INTRINSIC(_mm, op, NUM_NAME)((__m128i)a, (__m128i)b)
#endif
#define JOIN_INTRINSIC_(prefix, op, name) prefix##_##op##_ep##name
#define JOIN_INTRINSIC(prefix, op, name) JOIN_INTRINSIC_(prefix, op, name)

#if defined(NATIVE)
#define EXTREME(op, beats, a, b) NATIVE(op)(a, b)
#elif defined(NARROW)
#define EXTREME(op, beats, a, b) NARROW(op, a, b)
#elif defined(CK_TYPE_I64)
#define EXTREME(op, beats, a, b) pick((mask)a beats(mask) b, a, b)
#elif defined(__aarch64__)
#define NEON_(op, name) v##op##q_##name
#define NEON(op, name) NEON_(op, name)
#define EXTREME(op, beats, a, b) NEON(op, NUM_NAME)(a, b)
#else
#define EXTREME(op, beats, a, b) pick(a beats b, a, b)
#endif

INLINE vec lesser(vec a, vec b) { return EXTREME(min, <, a, b); }
INLINE vec greater(vec a, vec b) { return EXTREME(max, >, a, b); }

/* A vector of partial results. Under CK_JOIN_MOMENTS the value is one of the cells, and three
 * more planes hold their count, their squares about their mean, and that mean less the value. So
 * an offset that all the cells share costs no digits. */
typedef struct {
    vec value, count, squares, excess;
} partial;

INLINE partial load_partial(const char *from, ck_int plane, const int join) {
    if (join != CK_JOIN_MOMENTS) return (partial){load(from)};
    return (partial){load(from), load(from + plane), load(from + 2 * plane),
                     load(from + 3 * plane)};
}

INLINE void store_partial(char *to, partial p, ck_int plane, const int join) {
    store(to, p.value);
    if (join != CK_JOIN_MOMENTS) return;
    store(to + plane, p.count), store(to + 2 * plane, p.squares), store(to + 3 * plane, p.excess);
}

INLINE partial joined(partial a, partial b, const int join) {
    if (join == CK_JOIN_SUM) return (partial){a.value + b.value};
    if (join != CK_JOIN_MOMENTS) {
        /* These keep a NaN in their second operand, and a lane of all ones is a NaN. */
        const vec best = join == CK_JOIN_MAX ? greater(b.value, a.value) : lesser(b.value, a.value);
        return (partial){FLOATS ? (vec)((mask)best | is_nan(b.value)) : best};
    }
    /* Equal cells leave no gap, and so have no variance at all. Nor can a gap to the mean of no
     * cells overflow, since it is first multiplied by 0. */
    const vec zero = {0}, count = a.count + b.count, value = pick(a.count > zero, a.value, b.value);
    const vec gap = (b.value - value + b.excess) - a.excess;
    const vec move = gap * (b.count / greater(count, zero + 1));
    const vec squares = a.squares + (b.squares + gap * (move * a.count));
    return (partial){value, count, squares, a.excess + move};
}

#endif
