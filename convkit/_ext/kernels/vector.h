/* Shuffles, partial vectors and multiply-adds, for the types of 4 and 8 bytes. */
#ifndef CK_VECTOR_H
#define CK_VECTOR_H

#include "number.h"

/* Without fused multiply-adds, wide register tiles gain little and are slow to compile. */
#if defined(CK_TYPE_I64) || !(defined(__FMA__) || defined(__aarch64__))
#define NARROW_TILES 1
#else
#define NARROW_TILES 0
#endif

/* Each shape that has unrolled code of its own lengthens the build. Float32 has them all. The
 * other builds cut their work into fewer shapes, which changes the order of no sum. */
#define EVERY_SHAPE (NUM_BYTES == 4 && !NARROW_TILES)

/* EACH_LANE(f, p) is f(0, p), f(1, p), ... */
#define LANES_2(f, p, i) f((i), p), f((i + 1), p)
#define LANES_4(f, p, i) LANES_2(f, p, i), LANES_2(f, p, i + 2)
#define LANES_8(f, p, i) LANES_4(f, p, i), LANES_4(f, p, i + 4)
#if LANES == 2
#define EACH_LANE(f, p) LANES_2(f, p, 0)
#elif LANES == 4
#define EACH_LANE(f, p) LANES_4(f, p, 0)
#elif LANES == 8
#define EACH_LANE(f, p) LANES_8(f, p, 0)
#else
#define EACH_LANE(f, p) LANES_8(f, p, 0), LANES_8(f, p, 8)
#endif

/* Lane i of the result is lane f(i, p) of a followed by b. */
#ifdef __clang__
#define SHUFFLE(a, b, f, p) __builtin_shufflevector(a, b, EACH_LANE(f, p))
#else
#define SHUFFLE(a, b, f, p) __builtin_shuffle(a, b, (mask){EACH_LANE(f, p)})
#endif

#define LANE_SAME(i, value) (value)
#define LANE_PLUS(i, p) (i + p)

INLINE vec splat(num value) { return (vec){EACH_LANE(LANE_SAME, value)}; }
INLINE mask first_lanes(ck_int count) { return (mask){EACH_LANE(LANE_PLUS, 0)} < (bits)count; }

/* Stops the compiler from repeating a load in each instruction that uses the value. */
INLINE vec in_register(vec value) {
#if defined(__AVX512F__) || (defined(__AVX2__) && CK_VECTOR_BYTES == 32)
    __asm__("" : "+v"(value));
#endif
    return value;
}

/* a * b + c, fused where the processor can. */
INLINE vec muladd(vec a, vec b, vec c) {
#if defined(X86) && defined(__AVX512F__)
    return X86(_mm512, fmadd)(a, b, c);
#elif defined(X86) && defined(__FMA__) && CK_VECTOR_BYTES == 32
    return X86(_mm256, fmadd)(a, b, c);
#elif defined(CK_TYPE_F32) && defined(__aarch64__)
    return (vec)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
#elif defined(CK_TYPE_F64) && defined(__aarch64__)
    return (vec)vfmaq_f64((float64x2_t)c, (float64x2_t)a, (float64x2_t)b);
#else
    return a * b + c;
#endif
}

/* The same, in the register that holds the sum. Left to itself, GCC moves the sums of a tile that
 * fills the registers from one to another, or to memory. */
INLINE void add_product(vec *sum, vec a, vec b) {
#if defined(NATIVE) && defined(__FMA__) && !defined(__clang__) && NUM_BYTES == 4
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(*sum) : "v"(a), "v"(b));
#else
    *sum = muladd(a, b, *sum);
#endif
}

/* The first `count` lanes, for count <= LANES; the rest are zero and are not read. */
INLINE vec load_part(const void *from, ck_int count) {
#if defined(__AVX512F__)
    return (vec)_mm512_maskz_loadu_epi32((1u << count * (NUM_BYTES / 4)) - 1, from);
#elif defined(__AVX2__) && CK_VECTOR_BYTES == 32
    return (vec)_mm256_maskload_epi32(from, (__m256i)first_lanes(count));
#else
    vec value = {0};
    UNROLL for (int i = 0; i < LANES; i++)
        if (i < count) value[i] = ((const loose_num *)from)[i];
    return value;
#endif
}

/* Writes the first `count` lanes only, for count < LANES. */
INLINE void store_part(void *to, vec value, ck_int count) {
#if defined(__AVX512F__)
    _mm512_mask_storeu_epi32(to, (1u << count * (NUM_BYTES / 4)) - 1, (__m512i)value);
#else
    /* In halves: AVX2's masked store is microcoded on AMD processors. */
    char *at = to;
#define STORE_PIECE(n)                                 \
    if (n < LANES && (count & n)) {                    \
        memcpy(at, &value, MIN(n, LANES) * NUM_BYTES); \
        at += n * NUM_BYTES;                           \
        value = SHUFFLE(value, value, LANE_ROTATE, n); \
    }
#define LANE_ROTATE(i, n) ((i + n) % LANES)
    STORE_PIECE(8) STORE_PIECE(4) STORE_PIECE(2) STORE_PIECE(1)
#endif
}

INLINE void store_upto(void *to, vec value, ck_int count) {
    if (count >= LANES) store(to, value);
    else store_part(to, value, count);
}

/* Lanes 0, 2, 4, ... (or 1, 3, 5, ...) of a followed by b. */
#define LANE_ALTERNATE(i, odd) (2 * i + odd)
INLINE vec evens(vec a, vec b) { return SHUFFLE(a, b, LANE_ALTERNATE, 0); }
INLINE vec odds(vec a, vec b) { return SHUFFLE(a, b, LANE_ALTERNATE, 1); }

/* Transposes LANES vectors in place: first within each 16 bytes, which is cheapest, and then
 * by exchanging whole blocks. */
#define QUAD (16 / NUM_BYTES)
#define LANE_ZIP(i, high) (i / QUAD * QUAD + i % QUAD / 2 + high * QUAD / 2 + i % 2 * LANES)
#define LANE_LOW_BLOCK(i, h) ((i & h) ? i - h + LANES : i)
#define LANE_HIGH_BLOCK(i, h) ((i & h) ? i + LANES : i + h)
#define EXCHANGE_BLOCKS(h)                                        \
    UNROLL for (int i = 0; i < LANES; i++) if (!(i & h)) {        \
        vec a = rows[i], b = rows[i + h];                         \
        rows[i] = SHUFFLE(a, b, LANE_LOW_BLOCK, h);               \
        rows[i + h] = SHUFFLE(a, b, LANE_HIGH_BLOCK, h);          \
    }

INLINE void transpose(vec rows[LANES]) {
    UNROLL for (int round = 1; round < QUAD; round *= 2) {
        vec zipped[LANES];
        UNROLL for (int i = 0; i < LANES; i += 2) {
            int a = i / QUAD * QUAD + i % QUAD / 2, b = a + QUAD / 2;
            zipped[i] = SHUFFLE(rows[a], rows[b], LANE_ZIP, 0);
            zipped[i + 1] = SHUFFLE(rows[a], rows[b], LANE_ZIP, 1);
        }
        UNROLL for (int i = 0; i < LANES; i++) rows[i] = zipped[i];
    }
#if CK_VECTOR_BYTES >= 32
    EXCHANGE_BLOCKS(QUAD)
#endif
#if CK_VECTOR_BYTES >= 64
    EXCHANGE_BLOCKS((2 * QUAD))
#endif
}

#endif
