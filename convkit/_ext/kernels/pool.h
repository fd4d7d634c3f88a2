/* Reduces the windows of one axis. A pool is one such pass for each of its axes. */
#ifndef CK_POOL_H
#define CK_POOL_H

#include "types.h"

/* CK_QUICK_MAX is CK_MAX for floats among which there is no NaN. */
enum { CK_SUM, CK_MAX, CK_ARGMAX, CK_NORM, CK_QUICK_MAX };

enum {
    CK_SUM_BLOCK = 64,   /* terms added in a row; longer sums add up blocks of this many */
    CK_SLIDE_TAPS = 64,  /* the longest window that `slide` and `leap` take */
    CK_SLIDE_SLACK = 32, /* cells that they may read past its last window */
};

/* Consecutive windows of `taps` cells each. The first starts on cell `first`, and each of the
 * others `advance` cells after the one before. */
typedef struct {
    ck_int windows, taps, first, advance;
} ck_group;

/* (rows, cells, inner) -> (rows, windows, inner). The target is dense and overlaps no source.
 *
 * CK_ARGMAX also writes an index for each value, as an integer of the same width. Indices have
 * the steps of their values. A negative one says that the window was empty. Ties go to the first
 * tap, or with a weight of zero to the lowest incoming index. */
typedef struct {
    int op;
    const char *from, *from_index; /* no indices come into the first pass */
    char *to, *to_index;
    ck_int rows, cells, windows, inner;
    ck_int row_step, cell_step; /* of the source, in bytes */
    ck_int dilation;            /* cells between taps */
    ck_int origin, weight;      /* cell i adds (origin + i) * weight to an index */
    const void *lowest;         /* the maximum of nothing; zero makes 64-bit integers unsigned */

    ck_int taps, stride, low; /* for `slide` and `leap`: window j starts on j * stride - low */
    const ck_group *groups;   /* for the others: all windows, with their padding cut off */

    /* `across` divides a sum by divisors[inner cell] * counts[window], where these are given. */
    const double *counts;
    const char *divisors;

    /* With each vector that they write, all but `runs` prefetch `ahead` and advance it. */
    const char *ahead;
    ck_int ahead_step;
} ck_pass;

/* One axis of a plane. Window j starts on cell j * stride - low. */
typedef struct {
    ck_int cells, windows, low;
} ck_side;

/* Two passes in one, for square windows of adjacent taps. The target is dense. */
typedef struct {
    int op, prefetch;
    ck_int taps, stride;
    ck_side down, across;
    ck_int planes, plane_step, row_step; /* of the source, whose rows are runs */
    const char *from;
    char *to;
    char *spare;          /* room for the whole target and a vector more */
    const char *divisors; /* NULL, or one plane of them and room for a vector more */
} ck_pooled_planes;

typedef struct {
    /* Vectors run along the inner axis. Takes any pass. */
    void (*across)(const ck_pass *);
    /* Vectors hold neighbouring windows. Needs adjacent cells, a stride of 1 or 2 and no incoming
     * indices. It loads the memory where padding would be, and ignores what it finds. */
    void (*slide)(const ck_pass *);
    /* The same for any stride and for rows of any length. Needs adjacent taps, and at least a
     * vector of windows in all. */
    void (*leap)(const ck_pass *);
    /* Vectors run along one window. Needs adjacent taps and no incoming indices. */
    void (*runs)(const ck_pass *);

    /* Whether `planes` serves this operation and these windows. It looks at no array. */
    int (*takes)(const ck_pooled_planes *);
    /* Loads max(windows, lanes) * stride + taps cells from where a row's first window starts.
     * Returns 0, with the target spoilt, if a maximum may have met a NaN. */
    int (*planes)(const ck_pooled_planes *);

    /* Whether the source holds a NaN. Each of its rows must be dense. */
    int (*has_nan)(const ck_pass *);
    /* Turns `inner` divisors into (windows, inner) of them, times `counts` if that is given. */
    void (*spread)(char *divisors, ck_int inner, const double *counts, ck_int windows);
    void (*divide)(char *values, const char *divisors, ck_int count);
    /* Turns the order of cells around, or back: their maximum is then the minimum. */
    void (*reverse)(char *values, ck_int count);
    /* Adds `base` to each index, and makes the negative ones -1. */
    void (*widen)(int64_t *to, const char *indices, ck_int count, int64_t base);
} ck_poolers;

#endif
