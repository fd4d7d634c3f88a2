/* bfloat16, which is the high half of a float32, held as its bits. Stores round to nearest, ties
 * to even, and make a NaN quiet so that it stays one. */
#ifndef CK_BFLOAT_H
#define CK_BFLOAT_H

#include "vector.h"

typedef uint16_t loose_bfloat __attribute__((aligned(1), may_alias));

/* For the bits of float32 numbers, one or a vector. The high halves are the results. */
#define ROUNDED_HIGH(word) ((word) + 0x7fff + ((word) >> 16 & 1))
#define QUIET_BIT 0x400000

INLINE float bfloat_to_float(uint16_t cell) {
    union { uint32_t word; float real; } wide = {(uint32_t)cell << 16};
    return wide.real;
}

INLINE uint16_t float_to_bfloat(float value) {
    union { float real; uint32_t word; } wide = {value};
    return (value != value ? wide.word | QUIET_BIT : ROUNDED_HIGH(wide.word)) >> 16;
}

/* Rounding to float32 first could make a tie. So the last 40 bits are folded into the one above
 * them, which leaves a number that float32 holds, on the same side of every tie. */
INLINE uint16_t double_to_bfloat(double value) {
    const uint64_t low = ((uint64_t)1 << 40) - 1;
    union { double real; uint64_t word; } wide = {value};
    wide.word = (wide.word | ((wide.word & low) + low)) & ~low;
    return float_to_bfloat((float)wide.real);
}

#ifdef CK_TYPE_F32

typedef uint32_t words __attribute__((vector_size(CK_VECTOR_BYTES)));
typedef uint16_t bfloats __attribute__((vector_size(CK_VECTOR_BYTES / 2), aligned(1), may_alias));

/* Compilers would take the last branch of this and the next in several steps. */
INLINE vec load_bfloats(const void *from) {
#if defined(__AVX512F__)
    return (vec)((words)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)) << 16);
#elif defined(NATIVE) && CK_VECTOR_BYTES == 32
    return (vec)((words)_mm256_cvtepu16_epi32(_mm_loadu_si128(from)) << 16);
#elif defined(NATIVE)
    return (vec)_mm_unpacklo_epi16(_mm_setzero_si128(), _mm_loadl_epi64(from));
#elif defined(__aarch64__)
    return (vec)vshll_n_u16((uint16x4_t)*(const bfloats *)from, 16);
#else
    return (vec)(__builtin_convertvector(*(const bfloats *)from, words) << 16);
#endif
}

INLINE void store_high_halves(void *to, words word) {
#if defined(__AVX512F__)
    _mm256_storeu_si256(to, _mm512_cvtepi32_epi16((__m512i)(word >> 16)));
#elif defined(NATIVE) && CK_VECTOR_BYTES == 32
    const __m256i order = _mm256_set1_epi64x(0x0f0e0b0a07060302);
    const __m256i highs = _mm256_shuffle_epi8((__m256i)word, order);
    _mm_storeu_si128(to, _mm256_castsi256_si128(_mm256_permute4x64_epi64(highs, 8)));
#elif defined(NATIVE)
    const __m128i highs = _mm_srai_epi32((__m128i)word, 16);
    _mm_storel_epi64(to, _mm_packs_epi32(highs, highs));
#elif defined(__aarch64__)
    *(bfloats *)to = (bfloats)vshrn_n_u32((uint32x4_t)word, 16);
#else
    *(bfloats *)to = __builtin_convertvector(word >> 16, bfloats);
#endif
}

INLINE void store_bfloats(void *to, vec value) {
    const words word = (words)value;
    store_high_halves(
        to, (words)pick(is_nan(value), (vec)(word | QUIET_BIT), (vec)ROUNDED_HIGH(word)));
}

/* As `load_part`, for count >= 1. */
INLINE vec load_some_bfloats(const void *from, ck_int count) {
#if defined(__AVX512F__)
    const __m256i cells = _mm512_castsi512_si256(_mm512_maskz_loadu_epi16((1u << count) - 1, from));
    return load_bfloats(&cells);
#elif defined(NATIVE) && CK_VECTOR_BYTES == 32
    /* A mask takes only pairs of cells. */
    const __m128i pairs =
        _mm_maskload_epi32(from, _mm256_castsi256_si128((__m256i)first_lanes(count / 2)));
    const vec last = splat(bfloat_to_float(((const loose_bfloat *)from)[count - 1]));
    return pick(first_lanes(count) & ~first_lanes(count - 1), last, load_bfloats(&pairs));
#else
    vec value = {0};
    UNROLL for (int i = 0; i < LANES; i++)
        if (i < count) value[i] = bfloat_to_float(((const loose_bfloat *)from)[i]);
    return value;
#endif
}

/* As `store_part`. */
INLINE void store_some_bfloats(void *to, vec value, ck_int count) {
    uint16_t cells[LANES];
    store_bfloats(cells, value);
#if defined(__AVX512F__)
    _mm512_mask_storeu_epi16(to, (1u << count) - 1,
                             _mm512_castsi256_si512(_mm256_loadu_si256((void *)cells)));
#else
    UNROLL for (int n = LANES / 2; n > 0; n /= 2) {
        const ck_int done = count & -2 * n;
        if (count & n) memcpy((char *)to + 2 * done, cells + done, 2 * n);
    }
#endif
}

#endif

#endif
