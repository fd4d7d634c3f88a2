/* Copies runs of bytes. Nothing here knows a dtype, and nothing needs aligned memory. */
#ifndef CK_ROWS_H
#define CK_ROWS_H

#include "types.h"

/* One loop of a strided box. Steps are in bytes; only weighted sums use the last. */
typedef struct {
    ck_int count, to_step, from_step, weight_step;
} ck_dim;

enum { CK_MARGIN_PIECES = 32, CK_SPREAD_SLACK = 64 };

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

/* With `stream`, long aligned runs are written past the caches. */
typedef struct {
    /* A run for each index of three loops, outermost first. `margins` may be NULL. */
    void (*copy)(char *to, const char *from, const ck_dim *dims, ck_int run,
                 const ck_margins *margins, int stream);
    /* May read CK_SPREAD_SLACK bytes past a run, but writes none past the last. */
    void (*spread)(char *to, const char *from, const ck_pattern *pattern, int stream);
} ck_rows;

#endif
