/* Comparing and selecting lanes, by the rules of a maximum: NaN wins, and ties keep the first. */
#ifndef CK_ORDER_H
#define CK_ORDER_H

#include "vector.h"

INLINE vec load_upto(const void *from, ck_int count) {
    return count >= LANES ? load(from) : load_part(from, count);
}

/* Given the choice, clang stores a register in order to use memory. */
#ifdef __clang__
#define REGISTER_OR_MEMORY "x"
#else
#define REGISTER_OR_MEMORY "xm"
#endif

/* `pick` in one instruction, even where the compiler cannot see that lanes are all or nothing. */
INLINE vec blend(mask where, vec yes, vec no) {
#if defined(NATIVE) && CK_VECTOR_BYTES == 32
    __asm__("vblendvps %3, %2, %1, %0" : "=x"(no) : "x"(no), REGISTER_OR_MEMORY(yes), "x"(where));
    return no;
#else
    return pick(where, yes, no);
#endif
}

/* Bit i is set if lane i is. */
INLINE unsigned lane_flags(mask where) {
#if defined(NATIVE) && CK_VECTOR_BYTES < 64
    return NATIVE(movemask)((vec)where);
#elif defined(__AVX512F__) && NUM_BYTES == 4
    return _mm512_movepi32_mask((__m512i)where);
#elif defined(__AVX512F__)
    return _mm512_movepi64_mask((__m512i)where);
#else
    unsigned flags = 0;
    UNROLL for (int i = 0; i < LANES; i++) flags |= where[i] & (1u << i);
    return flags;
#endif
}

/* Where `next` takes the place of `best`. Integers count up from `lowest`, signed or not. */
INLINE mask beats(vec next, vec best, vec lowest) {
#ifdef CK_TYPE_I64
    return next - lowest > best - lowest;
#else
    (void)lowest;
    return ~(next <= best) & (best == best);
#endif
}

INLINE vec larger(vec best, vec next, vec lowest) {
#ifdef NATIVE
    /* The instruction keeps `best` if either is NaN, and a lane of all ones is a NaN. */
    (void)lowest;
    return (vec)((mask)NATIVE(max)(next, best) | is_nan(next));
#else
    return pick(beats(next, best, lowest), next, best);
#endif
}

/* `larger`, except that a NaN in `next` is lost. */
INLINE vec larger_number(vec best, vec next) {
#ifdef NATIVE
    return NATIVE(max)(next, best);
#else
    return pick(next > best, next, best);
#endif
}

#endif
