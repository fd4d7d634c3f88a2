/* Copies runs of bytes. Nothing here knows a dtype, and nothing needs aligned memory. */
#ifndef CK_ROWS_H
#define CK_ROWS_H

#include "types.h"

/* One loop of a strided box. Steps are in bytes; only weighted sums use the last. */
typedef struct {
    ck_int count, to_step, from_step, weight_step;
} ck_dim;

enum { CK_MARGIN_CELLS = 16, CK_SPREAD_SLACK = 64 };

/* Padding that is written along with each run, which must have at least 16 bytes. */
typedef struct {
    ck_int low, high; /* bytes before and after the run; with `fill`, at most 32 each */
    const char *fill; /* 16 bytes of whole fill cells; if NULL, the cells below are copied */
    int size, count;  /* a cell has 1, 2, 4 or 8 bytes */
    ck_int to[CK_MARGIN_CELLS], from[CK_MARGIN_CELLS]; /* from the run's start */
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
