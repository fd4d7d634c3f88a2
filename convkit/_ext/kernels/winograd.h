/* Winograd's three transforms along one axis, on vectors that run across channels.
 *
 * A correlation of r taps with m results takes m + r - 1 products, one for each point at which
 * its polynomials are evaluated. The points are infinity, pairs +p and -p, and for an even count
 * also zero. Their order is: the pairs, infinity, zero. */
#ifndef CK_WINOGRAD_H
#define CK_WINOGRAD_H

#include "guard.h"
#include "types.h"

/* Each row is transformed for `vectors` adjacent vectors. Offsets and steps are in bytes. */
typedef struct {
    const ck_int *rows; /* for each row, its offset in the source and in the target */
    ck_int count, from_step, to_step;
    ck_int points; /* 3 to 8 */
    ck_int cells;  /* r for `weights` and m for `results` */
} ck_transform_pass;

/* Only `results` takes a bias, which may be NULL, and only it can return nonzero: when a value
 * that it wrote is not finite. */
typedef int (*ck_transform)(const ck_transform_pass *, char *to, const char *from, ck_int vectors,
                            const char *bias);

typedef struct {
    ck_transform inputs, weights, results;
    ck_guard guard;
} ck_winograd;

#endif
