/* A rank of each box-shaped window of bytes, at a cost that does not follow its height or width.
 *
 * Each column keeps a histogram of its cells in the current row of windows, and a window's is the
 * sum of its columns' (Perreault and Hébert's method). Histograms have two levels of 16 bins, and
 * are cumulative, so that one vector comparison finds a bin. */
#ifndef CK_HISTOGRAM_H
#define CK_HISTOGRAM_H

#include "types.h"

enum { CK_COLUMN_BYTES = 17 * 16 }; /* of scratch, for each column of cells */

/* Cells of a row are adjacent on both sides. A window is `height` x `width` cells of each layer.
 * It has at most 32,767 cells, of which at most 255 lie in a column. */
typedef struct {
    ck_int rows, columns, from_row, to_row;
    ck_int height, width, rank, layers;
    ck_int layer_offsets[];
} ck_histogram;

typedef struct {
    void (*select)(uint8_t *to, const uint8_t *from, const ck_histogram *, char *scratch);
} ck_histograms;

#endif
