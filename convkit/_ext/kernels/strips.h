/* One filter over one plane, where there are no other filters to share loads with.
 *
 * A strip is a few taps that lie one row apart. Down a column of results, each row of x that is
 * loaded then serves every tap of the strip. */
#ifndef CK_STRIPS_H
#define CK_STRIPS_H

#include "types.h"

/* `strips` lists, for each strip: its number of taps, the offset of its first tap in x, and the
 * offset of each tap's weight. A 0 ends a partial sum, and a second 0 ends the list. Offsets
 * and steps are in bytes. Whole vectors of x are read, but only `columns` cells are written. */
typedef struct {
    const char *x, *w, *bias;
    char *y;
    const ck_int *strips;
    ck_int rows, columns, x_row, y_row;
    ck_ahead *ahead; /* two: in x and in y */
} ck_plane;

typedef struct {
    int taps;                           /* the most in a strip */
    void (*shared)(const ck_plane *);   /* all columns have the same weights and bias */
    void (*lanewise)(const ck_plane *); /* each column has its own, adjacent to the last one's */
} ck_strips;

#endif
