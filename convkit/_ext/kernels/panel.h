/* Small matrices of windows, gathered and scattered through CNTK's maps, and their products.
 *
 * A panel is scratch of up to CK_PANEL x CK_PANEL cells, with rows CK_PITCH cells apart. Kernels
 * may write a whole vector past a panel row's end, but touch no cell outside a caller's array.
 * All steps and positions count cells. */
#ifndef CK_PANEL_H
#define CK_PANEL_H

#include "types.h"

/* CK_PANEL also bounds the terms of a plain sum, and so its rounding error. */
enum { CK_PANEL = 192, CK_PITCH = CK_PANEL + 16 };

/* Cell (i, j) is at cells[i * down + j * across]. */
typedef struct {
    void *cells;
    ck_int down, across;
} ck_matrix;

/* Evenly spaced windows that share the record at `run`. The first has column `cell` of the
 * input and `row` of the output. */
typedef struct {
    ck_int cell, row, run, count;
    double divisor;
} ck_segment;

/* Up to CK_PANEL windows, called lanes, in segments. */
typedef struct {
    ck_segment *segments;
    ck_int count, lanes, cell_step, row_step;
    const void *runs;
    int wide; /* the maps are int64 */
} ck_windows;

static inline ck_int ck_entry(const void *map, int wide, ck_int at) {
    return wide ? ((const int64_t *)map)[at] : ((const int32_t *)map)[at];
}

typedef struct {
    int lanes, size; /* cells in a vector, and bytes in a cell */
    /* Between the input and a panel of (taps, lanes) that starts at tap `first`. Padding is
     * gathered as zero, or with `lowest` as the least value, and is skipped by the scatter. */
    void (*gather)(ck_matrix panel, const void *x, const ck_windows *, ck_int first, ck_int taps,
                   int lowest);
    void (*scatter_add)(void *x, ck_matrix panel, const ck_windows *, ck_int first, ck_int taps);
    /* Between the output and a panel of (maps, lanes). A `pitch` of 0 stores one row to all. */
    void (*load_maps)(void *panel, const void *y, const ck_windows *, ck_int step, ck_int maps);
    void (*store_maps)(void *y, const void *panel, ck_int pitch, const ck_windows *, ck_int step,
                       ck_int maps);
    void (*divide)(void *panel, const ck_windows *, ck_int rows);
    /* panel = a @ b, for (rows, depth) by (depth, columns). Either b.across is 1, or both
     * a.across and b.down are. */
    void (*multiply)(void *panel, ck_matrix a, ck_matrix b, ck_int rows, ck_int columns,
                     ck_int depth);
    /* total += part, keeping the rounding error in `carry`, which `fresh` takes to be zero. */
    void (*accumulate)(void *total, void *carry, const void *part, ck_int rows, ck_int columns,
                       int fresh);
    /* Folds a panel of (taps, lanes) into each lane's `best`, starting afresh at tap 0.
     * `winners` is NULL, or gets the first tap with that value: -1 for the least value. */
    void (*maximum)(void *best, ck_int *winners, const void *panel, ck_int first, ck_int taps,
                    ck_int lanes);
    /* Adds each lane of a panel of (maps, lanes) to the input cell under its winner. */
    void (*add_to_winners)(void *x, const void *panel, const ck_windows *, const ck_int *winners,
                           ck_int maps);
    /* Builds the maps: copies `count` integers of a cell's size and adds `delta`, wrapping. */
    void (*shift)(void *to, const void *from, ck_int count, size_t delta);
} ck_panels;

#endif
