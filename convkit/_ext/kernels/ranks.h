/* A quantile of each window of any shape, type and stride.
 *
 * The cells of a box are sorted once. A window is then a set of their ranks, a bit for each, and
 * it snakes through the box: a step changes only the cells on its edges, and the quantile's rank
 * moves little. So a window costs about its side, and one on a single axis a constant. */
#ifndef CK_RANKS_H
#define CK_RANKS_H

#include "types.h"

enum { CK_RANK_AXES = 12 };

/* The box is dense, of `staged` cells on each axis, and so are its `windows` results. Offsets are
 * counted in cells, from a window's corner. A step forward on an axis moves that corner by
 * `pitch`: it first drops `edge` cells, and then takes as many.
 *
 * `offsets` lists the window's `taps`, and then for each axis those to drop and those to take. */
typedef struct {
    ck_int ndim, code, skip_nan, taps;
    double q;
    uint64_t nothing; /* the result of a window with no cell, in the low bytes */
    struct {
        ck_int staged, windows, pitch, edge;
    } axes[CK_RANK_AXES];
    ck_int offsets[];
} ck_walk;

/* The bytes of scratch, for each cell of the box and besides. */
enum { CK_RANK_BYTES = 21, CK_RANK_SPARE = 28 << 10 };

typedef struct {
    /* On each axis, only the positions from `first` up to `stop` are cells. A box has fewer than
     * 2^31. It returns early if `interrupted` says so. */
    void (*select)(char *to, const char *from, const ck_walk *, const ck_int *first,
                   const ck_int *stop, char *scratch, int (*interrupted)(void));
} ck_ranks;

#endif
