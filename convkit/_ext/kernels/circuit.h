/* Sums, extremes, moments and ranks of windows, on a staged box that is taken as one long row.
 *
 * A neighbour along any axis is then just an offset, so these serve every rank, and interleaved
 * channels too. Whole vectors are read and written. Offsets, steps and lengths are in bytes. */
#ifndef CK_CIRCUIT_H
#define CK_CIRCUIT_H

#include "types.h"

/* Bytes have no sums, and only float64 has moments. A NaN wins a maximum or a minimum. */
enum { CK_JOIN_MAX, CK_JOIN_MIN, CK_JOIN_SUM, CK_JOIN_MOMENTS };

/* A circuit is a list of gates: each has its kind, the bytes that it makes beyond the length of
 * the run, a count n, and then its operands, results first. An operand is four times an offset,
 * plus the index of its base: the source, the target, temporaries or weights.
 * A result may be an operand that is read at or after it. */
enum {
    CK_GATE_END,
    CK_GATE_JOIN,   /* 1 result of n cells */
    CK_GATE_LIFT,   /* the same; after each cell come the bits of a double to add to it */
    CK_GATE_SORT,   /* n results of n cells, for n up to CK_MOST_SORTED */
    CK_GATE_MERGE,  /* the same, up to CK_MOST_MERGED, if the first (n + 1) / 2 and the rest are
                     * each in order */
    CK_GATE_SELECT, /* 1 result of n pairs: the least of their greater cells */
    CK_GATE_MIDDLE, /* 1 result of 9 cells: their median, if each three are in order */
    CK_GATE_WEIGH,  /* 1 result of n floats, up to CK_MOST_WEIGHED: their sum of products with the
                     * weights at one more operand */
};
enum { CK_MOST_SORTED = 9, CK_MOST_MERGED = 12, CK_MOST_WEIGHED = 9 };

/* Row r of `to` joins rows r to r + taps - 1 of `from`, at a cost that does not follow `taps`.
 * Rows are `step` apart on both sides, and at least a vector wide. Only they are written.
 * `to` may be `from` itself, if the width is whole vectors. */
typedef struct {
    ck_int rows, taps, step, width;
} ck_scan;

typedef struct {
    /* Each gate but a merge fetches a vector of `ahead` for each that it makes, from the first of
     * the two that has any left. */
    void (*run)(const ck_int *gates, char *const bases[4], ck_int length, int join, ck_int plane,
                ck_ahead ahead[2]);
    void (*scan)(char *to, const char *from, const ck_scan *, int join, ck_int plane);
} ck_circuits;

#endif
