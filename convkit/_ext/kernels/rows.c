/* Each kernel looks at the length of its runs once, and then enters a loop in which a run is
 * one move, two that overlap, or a row of whole vectors. */
#include "rows.h"

#include <string.h>

#include "compiler.h"

#define VECTOR CK_VECTOR_BYTES
#define LINE 64
#define LOOSE(bytes) __attribute__((vector_size(bytes), aligned(1), may_alias))

typedef uint8_t bytes LOOSE(VECTOR);
typedef uint8_t bytes32 LOOSE(32);
typedef uint8_t bytes16 LOOSE(16);

enum { ONE, TWO, MANY, STREAMED }; /* how a run is moved */
enum { BARE, FILLED, COPIED };     /* what its margins hold */

#ifdef __SSE2__
#define STREAMS 1
#else
#define STREAMS 0
#endif

#if defined(__SSSE3__) || defined(__aarch64__)
#define BYTE_SHUFFLES 1
#else
#define BYTE_SHUFFLES 0
#endif

/* Runs the next statement with `outer_to` and `outer_from` at each step of the outer two loops. */
#define EACH_OUTER_STEP                                                                       \
    const ck_dim outer = dims[0], middle = dims[1];                                           \
    char *outer_to;                                                                           \
    const char *outer_from;                                                                   \
    for (ck_int i = outer.count, j; i > 0; i--, to += outer.to_step, from += outer.from_step) \
        for (j = middle.count, outer_to = to, outer_from = from; j > 0;                       \
             j--, outer_to += middle.to_step, outer_from += middle.from_step)

/* `width` is a constant power of two. */
INLINE void move(char *to, const char *from, int width) {
    if (width >= VECTOR)
        UNROLL for (int at = 0; at < width; at += VECTOR)
            *(bytes *)(to + at) = *(const bytes *)(from + at);
    else if (width == 32) *(bytes32 *)to = *(const bytes32 *)from;
    else memcpy(to, from, width);
}

/* Writes one whole cache line without reading it first. */
INLINE void stream_line(char *to, const char *from) {
#if defined(__AVX512F__)
    _mm512_stream_si512((void *)to, _mm512_loadu_si512(from));
#elif defined(__AVX__)
    UNROLL for (int at = 0; at < LINE; at += 32)
        _mm256_stream_si256((void *)(to + at), _mm256_loadu_si256((const void *)(from + at)));
#elif defined(__SSE2__)
    UNROLL for (int at = 0; at < LINE; at += 16)
        _mm_stream_si128((void *)(to + at), _mm_loadu_si128((const void *)(from + at)));
#else
    move(to, from, LINE);
#endif
}

INLINE void stream_run(char *to, const char *from, ck_int run) {
    ck_int at = -(uintptr_t)to % LINE;
    __builtin_prefetch(to + run - 1, 1);
    memcpy(to, from, at);
    for (; at + LINE <= run; at += LINE) stream_line(to + at, from + at);
    memcpy(to + at, from + at, run - at);
}

INLINE void move_run(char *to, const char *from, ck_int run, int shape, int width) {
    if (shape == STREAMED) return stream_run(to, from, run);
    const ck_int last = run - width;
    move(to, from, width);
    if (shape == MANY) { /* between the ends, no store straddles a cache line */
        ck_int at = width - (uintptr_t)to % width;
        for (; at < last - width; at += 2 * width) move(to + at, from + at, 2 * width);
        if (at < last) move(to + at, from + at, width);
    }
    if (shape != ONE) move(to + last, from + last, width);
}

/* Byte i is from[order[i]]. With BYTE_SHUFFLES, an order of 255 gives zero. */
INLINE bytes16 reordered(const char *from, bytes16 order) {
#if defined(__SSSE3__)
    return (bytes16)_mm_shuffle_epi8(_mm_loadu_si128((const void *)from), (__m128i)order);
#elif defined(__aarch64__)
    return (bytes16)vqtbl1q_u8(vld1q_u8((const uint8_t *)from), (uint8x16_t)order);
#else
    bytes16 result = {0};
    for (int i = 0; i < 16; i++) result[i] = from[order[i]];
    return result;
#endif
}

INLINE void write_piece(char *row, const char *source, const ck_piece *piece, int margin,
                        bytes16 fill) {
    *(bytes16 *)(row + piece->to) =
        margin == FILLED ? fill : reordered(source + piece->from, *(const bytes16 *)piece->order);
}

INLINE void copy_runs(char *to, const char *from, const ck_dim *dims, ck_int run, int shape,
                      int width, const ck_margins *m, int margin) {
    const ck_int count = dims[2].count, to_step = dims[2].to_step, from_step = dims[2].from_step;
    /* Most margins are one piece on each side, and those two stay in registers. */
    const ck_piece low = margin ? m->pieces[0] : (ck_piece){0};
    const ck_piece high = margin ? m->pieces[1] : (ck_piece){0};
    const bytes16 fill = margin == FILLED ? *(const bytes16 *)m->fill : (bytes16){0};
    const int pieces = margin ? m->count : 0;
    EACH_OUTER_STEP {
        char *row = outer_to;
        const char *source = outer_from;
        ck_int k = count;
        for (; shape == ONE && k >= 4; k -= 4)
            UNROLL for (int u = 0; u < 4; u++, row += to_step, source += from_step)
                move(row, source, width);
        for (; k > 0; k--, row += to_step, source += from_step) {
            if (margin) {
                write_piece(row, source, &low, margin, fill);
                write_piece(row, source, &high, margin, fill);
                for (int p = 2; __builtin_expect(p < pieces, 0); p++)
                    write_piece(row, source, &m->pieces[p], margin, fill);
            }
            move_run(row, source, run, shape, width);
        }
    }
}

#define COPY(shape, width) copy_runs(to, from, dims, run, shape, width, margins, margin)
#define COPY_WIDE(name, kind)                                                   \
    APART void name(char *to, const char *from, const ck_dim *dims, ck_int run, \
                    const ck_margins *margins) {                                \
        const int margin = kind;                                                \
        if (run <= 32) COPY(TWO, 16);                                           \
        else if (run <= 64) COPY(TWO, 32);                                      \
        else if (run <= 128) COPY(TWO, 64);                                     \
        else COPY(MANY, VECTOR);                                                \
    }
COPY_WIDE(copy_bare, BARE)
COPY_WIDE(copy_filled, FILLED)
COPY_WIDE(copy_copied, COPIED)

APART void copy_streamed(char *to, const char *from, const ck_dim *dims, ck_int run,
                         const ck_margins *margins) {
    const int margin = !margins ? BARE : margins->fill ? FILLED : COPIED;
    COPY(STREAMED, VECTOR);
}

/* Packs cells that lie a little apart, or backwards, into a row. Each 16 bytes of it come from
 * `span` bytes of the source, which `loads` vectors cover. The last 16 overlap those before. */
INLINE void pack_with(char *to, const char *from, const ck_dim *dims, int size, int span,
                      int loads) {
    const bytes16 byte = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const ck_int step = dims[2].from_step, lanes = 16 >> __builtin_ctz(size);
    const ck_int last = dims[2].count * size - 16, source_last = (dims[2].count - lanes) * step;
    const ck_int lowest = step < 0 ? (lanes - 1) * step : 0, advance = lanes * step;
    const bytes16 place = (byte >> __builtin_ctz(size)) * (uint8_t)step +
                          (byte & (uint8_t)(size - 1)) - (uint8_t)lowest;
    ck_int at[4];
    bytes16 order[4];
    UNROLL for (int n = 0; n < loads; n++) {
        at[n] = n + 1 < loads ? 16 * n : span - 16;
        order[n] = place - (uint8_t)at[n];
        order[n] |= (bytes16)(order[n] > 15);
    }
    from += lowest;
#define PACK_16(row, source)                                                    \
    do {                                                                        \
        bytes16 packed = {0};                                                   \
        UNROLL for (int n = 0; n < loads; n++) packed |= reordered(source + at[n], order[n]); \
        *(bytes16 *)(row) = packed;                                             \
    } while (0)
    EACH_OUTER_STEP {
        const char *source = outer_from;
        for (ck_int done = 0; done < last; done += 16, source += advance)
            PACK_16(outer_to + done, source);
        PACK_16(outer_to + last, outer_from + source_last);
    }
}

APART int pack(char *to, const char *from, const ck_dim *dims, int size) {
    const ck_int gap = dims[2].from_step < 0 ? -dims[2].from_step : dims[2].from_step;
    if (!BYTE_SHUFFLES || size & (size - 1) || gap < size || gap > 4 * size) return 0;
    const int span = (16 / size - 1) * gap + size;
    if (span <= 16) pack_with(to, from, dims, size, span, 1);
    else if (span <= 32) pack_with(to, from, dims, size, span, 2);
    else if (span <= 48) pack_with(to, from, dims, size, span, 3);
    else pack_with(to, from, dims, size, span, 4);
    return 1;
}

static void copy(char *to, const char *from, const ck_dim *dims, ck_int run,
                 const ck_margins *margins, int stream) {
    const int margin = BARE;
    if (stream && run >= CK_STREAMED_RUN) copy_streamed(to, from, dims, run, margins);
    else if (margins) (margins->fill ? copy_filled : copy_copied)(to, from, dims, run, margins);
    else if (run > 16) copy_bare(to, from, dims, run, NULL);
    else if (run <= 4 && dims[2].to_step == run && dims[2].count * run >= 16 &&
             pack(to, from, dims, run)) return;
    else if (run == 16) COPY(ONE, 16);
    else if (run > 8) COPY(TWO, 8);
    else if (run == 8) COPY(ONE, 8);
    else if (run > 4) COPY(TWO, 4);
    else if (run == 4) COPY(ONE, 4);
    else if (run == 3) COPY(TWO, 2);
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
            UNROLL_BY_4 for (ck_int i = 0; i < p.count; i++, to += p.run)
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

/* Writes the whole lines among `filled` >= LINE bytes, and returns how many bytes are left. */
INLINE ck_int flush(ck_stream *s, ck_int filled) {
    char *const line = s->line;
    const char *ahead = s->ahead, *const ahead_end = s->ahead_end;
    ck_int at = 0;
    if (s->first) {
        memcpy(line + s->first, s->bytes + s->first, LINE - s->first);
        s->first = 0, at = LINE;
    }
    for (; at + LINE <= filled; at += LINE) {
        stream_line(line + at, s->bytes + at);
        if (ahead < ahead_end) __builtin_prefetch(ahead, 0, 2), ahead += LINE;
    }
    move(s->bytes, s->bytes + at, LINE);
    s->line += at, s->ahead = ahead;
    return filled - at;
}

static void drain(ck_stream *s) {
    if (s->filled >= LINE) s->filled = flush(s, s->filled);
    if (s->filled) memcpy(s->line + s->first, s->bytes + s->first, s->filled - s->first);
}

/* Runs of at most `width` bytes take one move; a width of zero stands for longer ones. */
INLINE void stream_runs(const char *from, const ck_pattern *pattern, ck_stream *s, int width) {
    const ck_pattern p = *pattern;
    ck_int filled = s->filled;
    for (ck_int left = p.total; left > 0; left -= p.count, from += p.jump) {
        const ck_int count = left < p.count ? left : p.count;
        for (ck_int i = 0; i < count; i++) {
            const char *source = from + p.offsets[i];
            ck_int run = p.run;
            for (; !width && run > LINE; run -= LINE, source += LINE) {
                move(s->bytes + filled, source, LINE);
                if ((filled += LINE) >= CK_STREAMED_RUN) filled = flush(s, filled);
            }
            move(s->bytes + filled, source, width ? width : LINE);
            filled += run;
            if (filled >= CK_STREAMED_RUN) filled = flush(s, filled);
        }
    }
    s->filled = filled;
}

APART void spread_streamed(char *to, const char *from, const ck_pattern *pattern, ck_stream *s) {
    if ((uintptr_t)to != (uintptr_t)s->line + s->filled) {
        drain(s);
        s->first = s->filled = (uintptr_t)to % LINE;
        s->line = to - s->first;
    }
    if (pattern->run <= 32) stream_runs(from, pattern, s, 32);
    else if (pattern->run <= 64) stream_runs(from, pattern, s, 64);
    else stream_runs(from, pattern, s, 0);
}

static void finish(ck_stream *stream) {
    drain(stream);
#ifdef __SSE2__
    _mm_sfence();
#endif
}

static void spread(char *to, const char *from, const ck_pattern *pattern, ck_stream *stream) {
    const ck_int run = pattern->run;
    if (stream && run > 16 && run * pattern->total >= CK_STREAMED_RUN)
        spread_streamed(to, from, pattern, stream);
    else if (run > 128) spread_runs(to, from, pattern, MANY, VECTOR);
    else if (run > 64) spread_runs(to, from, pattern, TWO, 64);
    else if (run > 32) spread_runs(to, from, pattern, ONE, 64);
    else if (run > 16) spread_runs(to, from, pattern, ONE, 32);
    else if (run > 8) spread_runs(to, from, pattern, ONE, 16);
    else if (run > 4) spread_runs(to, from, pattern, ONE, 8);
    else if (run > 2) spread_runs(to, from, pattern, ONE, 4);
    else if (run > 1) spread_runs(to, from, pattern, ONE, 2);
    else spread_runs(to, from, pattern, ONE, 1);
}

KERNEL_TABLE_UNTYPED(ck_rows) = {copy, spread, finish, STREAMS};
