/* Adds runs of cells into an accumulator, in which the runs may overlap. */
#ifndef CK_OVERLAP_H
#define CK_OVERLAP_H

#include "rows.h"

/* An accumulator that holds more than plain sums has layers of one shape, all cleared to zero
 * bits at first. A sum uses layer 0, a mean layers 0 to 3, and compensation one more for
 * each sum. Kernels may read, and rewrite unchanged, up to 64 bytes past a run of it. */
typedef struct {
    ck_int layer; /* bytes from one layer to the next: a multiple of 64 */
    int mean, compensated;
} ck_tally;

/* `dims` are three loops, outermost first, and `run` counts adjacent bytes within them. */
typedef struct {
    void (*add)(char *to, const char *from, const ck_dim *dims, ck_int run);
    /* Along a run, the weights are adjacent if `varying`, and otherwise the same. */
    void (*tally)(char *to, const char *from, const char *weights, const ck_dim *dims, ck_int run,
                  int varying, const ck_tally *tally);
    /* Leaves the results in layer 0. A mean without weight becomes fill[cell % 2]. */
    void (*settle)(char *sums, const ck_tally *tally, const double *fill);
    /* Row by row, to[2 i] = from[i] and to[2 i + 1] = from[i + apart / size], for `cells`. */
    void (*interleave)(char *to, const char *from, const ck_dim *dims, ck_int cells, ck_int apart);
} ck_overlap;

#endif
