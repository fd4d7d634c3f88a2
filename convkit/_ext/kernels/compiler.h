/* What every kernel needs from the compiler, in words that both GCC and clang obey. */
#ifndef CK_COMPILER_H
#define CK_COMPILER_H

/* GCC takes longer to read all of <immintrin.h> than to compile a small kernel. The build
 * defines CK_FEW_HEADERS if it accepts just the parts that we use. */
#if defined(__AVX2__) && defined(CK_FEW_HEADERS)
#include <smmintrin.h>
#define _IMMINTRIN_H_INCLUDED
#include <avxintrin.h>
#include <avx2intrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>
#ifdef __AVX512F__
#include <avx512fintrin.h>
#include <avx512vlintrin.h>
#include <avx512bwintrin.h>
#include <avx512dqintrin.h>
#endif
#undef _IMMINTRIN_H_INCLUDED
#elif defined(__SSSE3__)
#include <immintrin.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define INLINE static inline __attribute__((always_inline))
/* A function of its own keeps its loops in registers. */
#define APART static __attribute__((noinline))

/* UNROLL removes a loop whose count is a constant, if only after inlining, so that the arrays it
 * indexes become registers. Given a number instead, clang would unroll before inlining, for an
 * unknown count, and leave them in memory. UNROLL_BY_4 is for counts that really are unknown. */
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#define UNROLL_BY_4 _Pragma("clang loop unroll_count(4)")
#else
#define UNROLL _Pragma("GCC unroll 32")
#define UNROLL_BY_4 _Pragma("GCC unroll 4")
#endif

/* Stops clang from moving later work above this point, where it may cost registers or be wasted. */
#ifdef __clang__
#define KEEP_ORDER() __asm__ volatile("" ::: "memory")
#else
#define KEEP_ORDER()
#endif

/* Starts the definition of this instruction set's table of kernels that have no type. */
#define UNTYPED_NAME_(name, isa) name##_##isa
#define UNTYPED_NAME(name, isa) UNTYPED_NAME_(name, isa)
#define KERNEL_TABLE_UNTYPED(name) const name UNTYPED_NAME(name, CK_ISA)

/* Hides where a pointer came from, so that the compiler steps it and keeps no copies. */
#define OPAQUE(pointer) __asm__("" : "+r"(pointer))

#endif
