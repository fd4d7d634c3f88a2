/* Each kernel looks at the length of its runs once, and then enters a loop in which a run is
 * one move, two that overlap, or a row of whole vectors. */
#include "rows.h"

#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))
#define APART static __attribute__((noinline)) /* gives a loop the registers to itself */
#define VECTOR CK_VECTOR_BYTES

typedef char bytes __attribute__((vector_size(VECTOR), aligned(1), may_alias));
typedef char bytes32 __attribute__((vector_size(32), aligned(1), may_alias));

enum { ONE, TWO, MANY, STREAMED };
enum { BARE, FILLED, COPIED };

/* `width` is a constant power of two. */
INLINE void move(char *to, const char *from, int width) {
    if (width >= VECTOR)
        for (int at = 0; at < width; at += VECTOR) *(bytes *)(to + at) = *(const bytes *)(from + at);
    else if (width == 32) *(bytes32 *)to = *(const bytes32 *)from;
    else memcpy(to, from, width);
}

INLINE void move_run(char *to, const char *from, ck_int run, int shape, int width) {
#ifdef __SSE2__
    if (shape == STREAMED && ((uintptr_t)to | run) % 16 == 0) {
        for (ck_int at = 0; at < run; at += 16)
            _mm_stream_si128((void *)(to + at), _mm_loadu_si128((const void *)(from + at)));
        return;
    }
#endif
    const ck_int last = run - width;
    move(to, from, width);
    if (shape >= MANY) { /* between the ends, no store straddles a cache line */
        ck_int at = width - (uintptr_t)to % width;
        for (; at + width < last; at += 2 * width) move(to + at, from + at, 2 * width);
        if (at < last) move(to + at, from + at, width);
    }
    if (shape != ONE) move(to + last, from + last, width);
}

INLINE void finish_streaming(void) {
#ifdef __SSE2__
    _mm_sfence();
#endif
}

INLINE void copy_margin_cells(char *to, const char *from, const ck_margins *m, int size) {
    for (int i = 0, count = m->count; i < count; i++) move(to + m->to[i], from + m->from[i], size);
}

INLINE void copy_runs(char *to, const char *from, const ck_dim *dims, ck_int run, int shape,
                      int width, const ck_margins *m, int margin) {
    const ck_dim a = dims[0], b = dims[1], c = dims[2];
    const ck_int low = margin ? m->low : 0, high = margin ? m->high : 0;
    char fill[16];
    if (margin == FILLED) memcpy(fill, m->fill, 16);
    for (ck_int i = 0; i < a.count; i++)
        for (ck_int j = 0; j < b.count; j++) {
            char *row = to + i * a.to_step + j * b.to_step;
            const char *source = from + i * a.from_step + j * b.from_step;
            for (ck_int k = c.count; k > 0; k--, row += c.to_step, source += c.from_step) {
                if (margin == FILLED) { /* what spills into the run is overwritten next */
                    memcpy(row - low, fill, 16);
                    memcpy(row + run + high - 16, fill, 16);
                    if (__builtin_expect(low > 16, 0)) memcpy(row - 16, fill, 16);
                    if (__builtin_expect(high > 16, 0)) memcpy(row + run, fill, 16);
                }
                move_run(row, source, run, shape, width);
                if (margin != COPIED) continue;
                if (m->size == 4) copy_margin_cells(row, source, m, 4);
                else if (m->size == 8) copy_margin_cells(row, source, m, 8);
                else if (m->size == 1) copy_margin_cells(row, source, m, 1);
                else copy_margin_cells(row, source, m, 2);
            }
        }
}

#define COPY(shape, width) copy_runs(to, from, dims, run, shape, width, margins, margin)

INLINE void copy_wide(char *to, const char *from, const ck_dim *dims, ck_int run,
                      const ck_margins *margins, int margin) {
    if (run <= 32) COPY(TWO, 16);
    else if (run <= 64) COPY(TWO, 32);
    else COPY(MANY, VECTOR);
}

/* Packs every `ratio`-th cell. With constants for both, the compiler shuffles vectors. */
#define PACK(type, ratio)                                                            \
    if (run == sizeof(type) && dims[2].from_step == ratio * run) {                   \
        typedef type loose __attribute__((aligned(1), may_alias));                   \
        for (ck_int i = 0; i < dims[0].count; i++)                                   \
            for (ck_int j = 0; j < dims[1].count; j++) {                             \
                loose *row = (loose *)(to + i * dims[0].to_step + j * dims[1].to_step); \
                const loose *source =                                                \
                    (const loose *)(from + i * dims[0].from_step + j * dims[1].from_step); \
                for (ck_int k = 0; k < count; k++) row[k] = source[ratio * k];       \
            }                                                                        \
        return 1;                                                                    \
    }

APART int pack(char *restrict to, const char *restrict from, const ck_dim *dims, ck_int run) {
    const ck_int count = dims[2].count;
    PACK(uint8_t, 2) PACK(uint8_t, 3) PACK(uint8_t, 4) PACK(uint16_t, 2) PACK(uint16_t, 3)
    return 0;
}

static void copy(char *to, const char *from, const ck_dim *dims, ck_int run,
                 const ck_margins *margins, int stream) {
    const int margin = BARE;
    if (margins && margins->fill) copy_wide(to, from, dims, run, margins, FILLED);
    else if (margins) copy_wide(to, from, dims, run, margins, COPIED);
    else if (stream && run > 64) COPY(STREAMED, VECTOR), finish_streaming();
    else if (run > 16) copy_wide(to, from, dims, run, margins, BARE);
    else if (run == 16) COPY(ONE, 16);
    else if (run > 8) COPY(TWO, 8);
    else if (run == 8) COPY(ONE, 8);
    else if (run > 4) COPY(TWO, 4);
    else if (run == 4) COPY(ONE, 4);
    else if (run == 3) COPY(TWO, 2);
    else if (dims[2].to_step == run && dims[2].count > 16 && pack(to, from, dims, run)) return;
    else if (run == 2) COPY(ONE, 2);
    else COPY(ONE, 1);
}

/* With shape ONE, a move may be wider than a run: the next run overwrites the excess. */
INLINE void spread_runs(char *to, const char *from, const ck_pattern *pattern, int shape,
                        int width) {
    const ck_pattern p = *pattern;
    const int exact = shape == ONE && p.run < width; /* so the last run needs care */
    ck_int left = p.total - exact;
    for (; left >= p.count; left -= p.count, from += p.jump) {
        if (shape == ONE) {
            _Pragma("GCC unroll 4") for (ck_int i = 0; i < p.count; i++, to += p.run)
                move(to, from + p.offsets[i], width);
        } else {
            for (ck_int i = 0; i < p.count; i++, to += p.run)
                move_run(to, from + p.offsets[i], p.run, shape, width);
        }
    }
    for (ck_int i = 0; i < left; i++, to += p.run)
        move_run(to, from + p.offsets[i], p.run, shape, width);
    if (exact) move_run(to, from + p.offsets[left], p.run, TWO, width / 2);
}

static void spread(char *to, const char *from, const ck_pattern *pattern, int stream) {
    const ck_int run = pattern->run;
    if (stream && run > 64) spread_runs(to, from, pattern, STREAMED, VECTOR), finish_streaming();
    else if (run > 64) spread_runs(to, from, pattern, MANY, VECTOR);
    else if (run > 32) spread_runs(to, from, pattern, ONE, 64);
    else if (run > 16) spread_runs(to, from, pattern, ONE, 32);
    else if (run > 8) spread_runs(to, from, pattern, ONE, 16);
    else if (run > 4) spread_runs(to, from, pattern, ONE, 8);
    else if (run > 2) spread_runs(to, from, pattern, ONE, 4);
    else if (run > 1) spread_runs(to, from, pattern, ONE, 2);
    else spread_runs(to, from, pattern, ONE, 1);
}

#define TABLE_(isa) ck_rows_##isa
#define TABLE(isa) TABLE_(isa)
const ck_rows TABLE(CK_ISA) = {copy, spread};
