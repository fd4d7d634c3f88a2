/* What `runtime` needs from the compiler, the processor and the C library. */
#ifndef CK_PLATFORM_H
#define CK_PLATFORM_H

#include <unistd.h>

#if defined(__clang__)
#define CK_COMPILER "clang " __clang_version__
#else
#define CK_COMPILER "gcc " __VERSION__
#endif

/* Instruction sets are numbered from the plainest; every one up to the best can run. */
static inline int ck_best_isa(void) {
#if defined(__x86_64__)
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
#ifdef CK_EMULATE_AVX512
    return 2;
#endif
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                   __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")
               ? 2
               : 1;
#else
    return 0;
#endif
}

#if defined(__x86_64__)
#define CK_ISA_NAMES "baseline avx2 avx512"
#elif defined(__aarch64__)
#define CK_ISA_NAMES "neon"
#else
#define CK_ISA_NAMES "baseline"
#endif

/* Bytes of data cache at level 1, 2 or 3, or 0 where the system does not say. */
static inline long ck_cache_bytes(int level) {
#ifdef _SC_LEVEL1_DCACHE_SIZE
    long size = sysconf(level == 1   ? _SC_LEVEL1_DCACHE_SIZE
                        : level == 2 ? _SC_LEVEL2_CACHE_SIZE
                                     : _SC_LEVEL3_CACHE_SIZE);
    return size > 0 ? size : 0;
#else
    return 0;
#endif
}

#endif
