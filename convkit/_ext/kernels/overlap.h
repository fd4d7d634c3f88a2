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

/* The rows of taps that land on one row of a plane. */
typedef struct {
    ck_int offset, count; /* bytes from the plane's columns to the first of those rows */
    ck_int weight;        /* the index of that row's first weight, in a group's kernel */
} ck_landing;

/* Dense planes, each the sum of its columns: (planes, taps down, taps, windows down, windows).
 * Cell j of a row's phase takes from tap t the number that lies j after the tap's start, or nothing
 * where masks[t][j] is zero. At stride 2 the taps go to the two phases in turn. */
typedef struct {
    ck_int height, width, taps, stride;
    int odd_first;     /* whether tap 0 goes to the odd cells */
    ck_int plane_step; /* of the columns; all steps are in bytes */
    ck_int down_step;  /* from a row of taps to the next that lands on the same cells */
    ck_int tap_steps[2];  /* from the start of an even tap to the next, and of an odd one */
    ck_int before, after; /* the most that is loaded around the start of a row of taps */
    ck_int mask_step, ahead;
    const ck_landing *landings;
    const char *masks; /* lanes of all ones or none; each row has whole vectors of 64 bytes */
    /* At stride 2, each tap may be multiplied by a weight. Planes take the groups' kernels in turn,
     * and any bias. `w_down` counts the weights in a `down_step`. */
    const char *w, *bias;
    ck_int groups, w_group, w_down;
} ck_collection;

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
    /* Writes rows `first` to `stop`, counted through all the planes. `cols` has `bytes`. */
    void (*collect)(const ck_collection *, char *out, const char *cols, ck_int bytes, ck_int first,
                    ck_int stop);
} ck_overlap;

#endif
