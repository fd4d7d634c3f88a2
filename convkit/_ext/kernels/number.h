/* The type that a typed kernel is written over, and what works on any number of lanes.
 *
 * The build defines CK_ISA, CK_VECTOR_BYTES, CK_REGISTERS and one CK_TYPE_*. `num` is the
 * arithmetic type, and `vec` holds LANES of them. Nothing here needs aligned memory. */
#ifndef CK_NUMBER_H
#define CK_NUMBER_H

#include <string.h>

#include "compiler.h"
#include "types.h"

#if defined(CK_TYPE_F32)
typedef float num;
typedef int32_t bits;
#define NUM_BYTES 4
#define NUM_CODE CK_F32
#define NUM_NAME f32
#define X86(prefix, op) prefix##_##op##_ps
#elif defined(CK_TYPE_F64)
typedef double num;
typedef int64_t bits;
#define NUM_BYTES 8
#define NUM_CODE CK_F64
#define NUM_NAME f64
#define X86(prefix, op) prefix##_##op##_pd
#elif defined(CK_TYPE_U8)
typedef uint8_t num;
typedef int8_t bits;
#define NUM_BYTES 1
#define NUM_CODE CK_U8
#define NUM_NAME u8
#elif defined(CK_TYPE_U16)
typedef uint16_t num;
typedef int16_t bits;
#define NUM_BYTES 2
#define NUM_CODE CK_U16
#define NUM_NAME u16
#elif defined(CK_TYPE_U32)
typedef uint32_t num;
typedef int32_t bits;
#define NUM_BYTES 4
#define NUM_CODE CK_U32
#define NUM_NAME u32
#else
typedef uint64_t num;
typedef int64_t bits;
#define NUM_BYTES 8
#define NUM_CODE CK_I64
#define NUM_NAME i64
#endif

#define LANES (CK_VECTOR_BYTES / NUM_BYTES)
typedef num vec __attribute__((vector_size(CK_VECTOR_BYTES)));
typedef bits mask __attribute__((vector_size(CK_VECTOR_BYTES)));
typedef num loose_vec __attribute__((vector_size(CK_VECTOR_BYTES), aligned(1), may_alias));
typedef num loose_num __attribute__((aligned(1), may_alias));

#define JOIN_(a, b, c) a##_##b##_##c
#define JOIN(a, b, c) JOIN_(a, b, c)
/* Starts the definition of this build's table of kernels. */
#define KERNEL_TABLE(name) const name JOIN(name, CK_ISA, NUM_NAME)

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* NATIVE(op) names the x86 intrinsic for floats that is as wide as `vec`, if there is one. */
#if defined(X86) && defined(__AVX512F__)
#define NATIVE(op) X86(_mm512, op)
#elif defined(X86) && defined(__AVX2__) && CK_VECTOR_BYTES == 32
#define NATIVE(op) X86(_mm256, op)
#elif defined(X86) && defined(__SSE2__) && CK_VECTOR_BYTES == 16
#define NATIVE(op) X86(_mm, op)
#endif

INLINE vec load(const void *from) { return *(const loose_vec *)from; }
INLINE void store(void *to, vec value) { *(loose_vec *)to = value; }
INLINE vec keep(mask where, vec value) { return (vec)(where & (mask)value); }
INLINE vec pick(mask where, vec yes, vec no) {
    return (vec)((where & (mask)yes) | (~where & (mask)no));
}

INLINE mask is_nan(vec x) {
    const vec same = x;
    return x != same;
}

#endif
