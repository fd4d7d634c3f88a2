/* Finds the windows that Winograd's transforms would spoil, and mends those that need no sum.
 *
 * A pixel is one place of a staged box, with all its channels. Pixels are numbered in C order, and
 * a window is known by its first. A peak is a largest magnitude, in the arithmetic type, where NaN
 * counts as above infinity. Arrays of peaks are read and written in whole vectors. */
#ifndef CK_GUARD_H
#define CK_GUARD_H

#include "types.h"

enum { CK_FINE, CK_ZEROS, CK_HOLDS_NAN, CK_HOLDS_INFINITY, CK_DROWNED };
/* So many infinities mostly meet weights of both signs, and then the others change nothing. */
enum { CK_MOST_INFINITIES = 16 };

typedef struct {
    char *cells;           /* staged */
    const ck_int *offsets; /* of each pixel in `cells`, for a whole number of vectors of pixels */
    ck_int pixels, channels;
    char *finite, *wild; /* for each pixel, the peak of its finite cells, and of the others */
    char *seen;          /* for each channel, a cell that is not 0 if it has a wild one */
} ck_survey;

typedef struct {
    ck_int pixel, result; /* `result` is an offset in the box of results */
    int kind, infinities;
} ck_verdict;

/* The windows of a tile, along three axes. Only the first `kept` of each lie in the result. */
typedef struct {
    ck_int pixel, result;
    ck_int count[3], kept[3], pixel_step[3], result_step[3];
    const char *finite, *wild; /* each window's peaks; `wild` is NULL if all are 0 */
    double ratio;              /* a window is drowned if the tile's peak is more times its own */
    int lists_fine;
} ck_tile;

/* Where a box's infinities may lie. */
typedef struct {
    const char *cells, *wild; /* `wild` has each pixel's peak */
    const ck_int *offsets, *tap_pixels;
    const ck_int *channels; /* pairs: a channel's first term, and its offset in `cells` */
    ck_int taps, channel_count;
} ck_suspects;

/* One panel of filters, in a box of results. */
typedef struct {
    const ck_verdict *verdicts;
    const ck_int *infinities; /* for each verdict in turn: twice a term, plus 1 if negative */
    const ck_int *offsets;
    ck_int count, vectors, panel_bytes;
    char *results;
    const char *w, *bias;        /* w is [term][panel], and read only for infinities */
    int spoilt;                  /* some result is not finite */
    ck_int *x_starts, *y_starts; /* receive the windows that must be summed directly */
} ck_patch;

typedef struct {
    /* Raises the peaks by these cells, and clears the wild cells. Returns whether it met any. */
    int (*survey)(const ck_survey *);
    /* to[i] is the peak of from[i + t * step] over t < taps. `to` may be `from`. */
    void (*spread)(char *to, const char *from, ck_int count, ck_int step, ck_int taps);
    /* Whether no peak is more than `ratio` times another. */
    int (*is_level)(const char *peaks, ck_int count, double ratio);
    /* Writes verdicts on a tile's windows, and returns their number. */
    ck_int (*judge)(const ck_tile *, ck_verdict *);
    /* Lists the first infinities of a window, and returns their number. */
    int (*find_infinities)(const ck_suspects *, ck_int pixel, ck_int *found);
    /* Returns how many windows it left to be summed. */
    ck_int (*patch)(const ck_patch *);
} ck_guard;

#endif
