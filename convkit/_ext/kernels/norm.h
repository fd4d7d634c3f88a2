/* The steps of a p-norm that are not sums. They exist for floats only. */
#ifndef CK_NORM_H
#define CK_NORM_H

#include "pool.h"

/* The first three work in place, and touch no cell past `count`. */
typedef struct {
    /* Turns `count` pairs into their moduli. */
    void (*modulus)(char *cells, ck_int count);
    /* |x| ** p, but at least the smallest normal number unless x is zero. */
    void (*raise)(char *cells, ck_int count, double p);
    /* sum ** (1 / p). Returns 0 if a sum of `raise`d cells overflowed, or is so small that the
     * underflow of its terms could show. */
    int (*root)(char *sums, ck_int count, double p);
    /* A CK_NORM pass. It scales each window by its largest cell: slow, but safe on any data. */
    void (*across)(const ck_pass *, double p);
} ck_norms;

#endif
