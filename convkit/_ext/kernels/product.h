/* Sums of products over a staged box: the inner loops of every convolution. */
#ifndef CK_PRODUCT_H
#define CK_PRODUCT_H

#include "types.h"

/* Memory to fetch: from `at` to `end`, and then `left` more runs that lie `step` apart. */
typedef struct {
    const char *at, *end;
    ck_int length, step, left;
} ck_runs;

#define CK_LONG_SUM 48 /* terms that take long enough for a line of y to arrive meanwhile */

/* For each start s and filter f,
 *
 *     y[y_starts[s], f] = sum over k < depth of x[x_starts[s] + terms[k]] * w[f, k],
 *
 * plus y's old value under `accumulate`, or else plus bias[f] if there is a bias. Offsets and
 * steps are in bytes. Each sum runs in the order of k, whatever the register tile. A field that is
 * zero asks for nothing. */
typedef struct {
    const char *x, *w, *bias;
    char *y;
    const ck_int *x_starts, *y_starts, *terms;
    ck_int starts, filters, depth;
    ck_int w_step, y_step; /* from one filter to the next; `by_filters` ignores both */
    int accumulate;
    int fetches_y; /* which is not in the cache yet, so each tile asks for it as it begins */
    ck_runs *ahead;     /* two, which the next box will need */
    ck_int ahead_lines; /* of those, that each tile fetches */
    int adds;           /* to each sum, the cell that lies `add` bytes from its place in y */
    ck_int add;
    const ck_activation *clip; /* of each sum, last of all */
    /* `by_pixels` takes up to `sweep` starts through all the filters. With a panel, it first copies
     * their cells there, as [term][start]; the two tables hold the offsets of that layout. */
    ck_int sweep;
    char *panel;
    const ck_int *panel_terms, *panel_starts;
} ck_product;

/* Rows of `columns` windows, each of which has `vectors` adjacent vectors. */
typedef struct {
    ck_int vectors, columns;
    ck_int x_column, w_column, y_term; /* steps */
} ck_lanes;

typedef struct {
    int panel; /* filters that `by_filters` takes at once */
    int vectors; /* in the usual tile of `by_pixels`; and filters in that of `dots` */
    /* Each start is a whole vector of adjacent cells. A filter's weights are adjacent. In y, a
     * vector may overlap the one before it, or else the one after. */
    void (*by_pixels)(const ck_product *);
    /* Vectors run across filters, and whole ones are written. w is [depth][panel]. */
    void (*by_filters)(const ck_product *);
    /* The sums that a weight gradient needs, along rows of `columns` adjacent cells:
     * y[f, k] += sum over s and i of x[x_starts[s] + terms[k], i] * w[f, y_starts[s], i]. */
    void (*dots)(const ck_product *, ck_int columns);
    /* The same sums for each lane of each vector, where the lanes are different groups. */
    void (*lanewise_dots)(const ck_product *, const ck_lanes *);
    /* Adds `part` to `total`, whose rounding errors gather in `lost`, and clears `part`. */
    void (*settle)(char *total, char *lost, char *part, ck_int bytes);
    /* Writes whole vectors: the sum, in order, of `count` runs of `cells` that lie `step` apart. */
    void (*add_runs)(char *total, const char *runs, ck_int step, ck_int count, ck_int cells);
    /* Runs independent multiply-adds, and returns how many operations that was. */
    double (*spin)(ck_int rounds);
} ck_products;

#endif
