/* What `runtime` needs from the compiler, OpenMP and the operating system. */
#ifndef CK_PLATFORM_H
#define CK_PLATFORM_H

#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#ifdef _OPENMP
#include <omp.h>
#define CK_OPENMP _OPENMP
#else
#define CK_OPENMP 0
#define omp_get_max_threads() 1
#define omp_get_num_procs() 1
#endif

static inline double ck_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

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

/* Each thread keeps its scratch between calls, which saves page faults. Under ASan the
 * block is always fresh and exact, so that overruns are caught. */
typedef struct {
    void *block;
    size_t bytes;
} ck_arena;

static pthread_key_t ck_arena_key;

static void ck_free_arena(void *arena) {
    free(((ck_arena *)arena)->block);
    free(arena);
}

static inline int ck_create_arenas(void) { return pthread_key_create(&ck_arena_key, ck_free_arena); }

static inline char *ck_scratch(size_t bytes) {
    ck_arena *arena = pthread_getspecific(ck_arena_key);
    if (!arena) {
        arena = calloc(1, sizeof *arena);
        if (!arena || pthread_setspecific(ck_arena_key, arena)) {
            free(arena);
            return NULL;
        }
    }
#ifndef __SANITIZE_ADDRESS__
    const size_t kept = 32 << 20; /* a larger block is given back at the next call */
    if (arena->block && bytes <= arena->bytes && arena->bytes <= kept) return arena->block;
#endif
    free(arena->block);
    if (posix_memalign(&arena->block, 64, bytes ? bytes : 1)) arena->block = NULL;
    arena->bytes = bytes;
    return arena->block;
}

typedef struct {
    void (*function)(void *job, Py_ssize_t task, char *scratch);
    void *job;
    Py_ssize_t next, count;
    size_t scratch_bytes;
} ck_queue;

/* A thread without scratch leaves the tasks to the others. */
static void *ck_drain(void *given) {
    ck_queue *queue = given;
    char *scratch = ck_scratch(queue->scratch_bytes);
    while (scratch) {
        const Py_ssize_t task = __atomic_fetch_add(&queue->next, 1, __ATOMIC_RELAXED);
        if (task >= queue->count) break;
        queue->function(queue->job, task, scratch);
    }
    return NULL;
}

/* Runs the tasks on this thread and on a few more that end with them. Returns -1 if none could. */
static inline int ck_run_on_new_threads(void (*function)(void *, Py_ssize_t, char *), void *job,
                                        Py_ssize_t count, int threads, size_t scratch_bytes) {
    enum { MOST = 7 }; /* about as many as it takes to fill the memory bus */
    ck_queue queue = {function, job, 0, count, scratch_bytes};
    pthread_t helpers[MOST];
    int started = 0;
    while (started < threads - 1 && started < MOST &&
           !pthread_create(&helpers[started], NULL, ck_drain, &queue))
        started++;
    ck_drain(&queue);
    while (started) pthread_join(helpers[--started], NULL);
    return queue.next < count ? -1 : 0;
}

#endif
