/* Depthwise sums over two axes, for small kernels. x needs no padding: lanes that fall outside it
 * are cleared as they are loaded. */
#ifndef CK_PLANES_H
#define CK_PLANES_H

#include "types.h"

/* Tap t of window j reads position start + j * stride + t * dilation. Positions from 0 up to
 * `cells` are in x, and the others are zeros. Steps are in bytes. */
typedef struct {
    ck_int windows, taps, stride, dilation, start, cells, x_step, y_step;
} ck_sweep;

/* One filter for each of `groups` planes.
 *
 * Down a plane there are 3, 5 or 7 taps at a stride of 1 or 2 and no dilation, and at most half a
 * window lies outside x. `lanewise` also takes 1 or 2 taps at stride 1. Positions across a plane fit
 * in 31 bits. */
typedef struct {
    const char *x, *w, *bias;
    char *y;
    ck_sweep down, across;
    ck_int groups, x_group, y_group, w_group, bias_group, w_tap;
    ck_int x_ahead, y_ahead; /* from a band of `planar` to the cells that it fetches, or 0 */
    const ck_activation *clip; /* or NULL */
} ck_depthwise;

typedef struct {
    int lanes;
    /* Vectors run across a plane, where x and y are adjacent and both strides are equal. They are
     * read whole, as if x had cells at every position of `lanes` windows or more. */
    void (*planar)(const ck_depthwise *);
    /* Vectors run across at least `lanes` groups, which are adjacent in every array. */
    void (*lanewise)(const ck_depthwise *);
} ck_planes;

#endif
