/* Copies runs of bytes. Nothing here knows a dtype, and nothing needs aligned memory. */
#ifndef CK_ROWS_H
#define CK_ROWS_H

#include "types.h"

/* One loop of a strided box. Steps are in bytes; only weighted sums use the last. */
typedef struct {
    ck_int count, to_step, from_step, weight_step;
} ck_dim;

enum {
    CK_MARGIN_PIECES = 32,
    CK_SPREAD_SLACK = 64,
    CK_STREAMED_RUN = 1024, /* bytes that are worth writing past the caches in one place */
};

/* 16 bytes of padding: byte i, at `to + i`, copies the byte at `from + order[i]`. Both offsets
 * count from the start of a run. */
typedef struct {
    ck_int to, from;
    uint8_t order[16];
} ck_piece;

/* Padding that is written with each run of 16 bytes or more. Pieces are written in order and
 * before the run, so they may spill into later pieces and into the run. */
typedef struct {
    const char *fill; /* if not NULL, every piece is these 16 bytes instead */
    int count;        /* at least 2 */
    ck_piece pieces[CK_MARGIN_PIECES];
} ck_margins;

/* `total` runs that follow each other in the target. Run i comes from
 * offsets[i % count] + i / count * jump. */
typedef struct {
    ck_int run, total, count, jump;
    const int32_t *offsets;
} ck_pattern;

/* Collects short runs into whole cache lines, and writes those past the caches. A new stream has
 * zero in every field but `bytes`. */
typedef struct {
    _Alignas(64) char bytes[CK_STREAMED_RUN + 2 * CK_SPREAD_SLACK];
    char *line;                    /* the cache line that `bytes` start on */
    ck_int first, filled;          /* the bytes that are waiting */
    const char *ahead, *ahead_end; /* memory to prefetch meanwhile */
} ck_stream;

typedef struct {
    /* A run for each index of three loops, outermost first. `margins` may be NULL. With `stream`,
     * runs of CK_STREAMED_RUN bytes or more are written past the caches. */
    void (*copy)(char *to, const char *from, const ck_dim *dims, ck_int run,
                 const ck_margins *margins, int stream);
    /* May read CK_SPREAD_SLACK bytes past a run, but writes none past the last. `stream` may be
     * NULL. */
    void (*spread)(char *to, const char *from, const ck_pattern *pattern, ck_stream *stream);
    /* Writes what is waiting. Other threads see streamed bytes of either kind only after this. */
    void (*finish)(ck_stream *stream);
    int streams; /* whether this instruction set can write past the caches */
} ck_rows;

#endif
