/* What a filter does to each cell by itself, in place, before or after its windows are joined. */
#ifndef CK_CELLWISE_H
#define CK_CELLWISE_H

#include "types.h"

/* `a`, `b` and `c` are the constants. A cell's `tag` lies at the offset `other`, and its `squares`
 * twice as far. Integers have only the first two of these, and floats the rest. */
enum {
    CK_FLIP,       /* the bit of value a; the highest turns signed order into unsigned, or back */
    CK_QUOTIENT,   /* by a > 1, ties to even, of whole vectors of 16 or 32 bits. The cell plus a / 2
                    * must lack the highest bit. */
    CK_FIND_LARGE, /* reports a finite cell of a magnitude above a */
    CK_FIND_NAN,   /* reports a NaN */
    CK_MULTIPLY,   /* by a */
    CK_DIVIDE,     /* by a */
    CK_TAG,        /* the tag is a */
    CK_TAG_NAN,    /* the same, but a NaN gets the tag b, and becomes c */
    CK_NO_SQUARES, /* the squares are 0, or NaN for a cell that is not finite; the next plane 0 */
    CK_POWER,      /* the magnitude to the power a; reports one too near the type's limits */
    CK_SQUARE,
    CK_ROOT,       /* the a-th */
    CK_BY_TAG,     /* divides by the tag, or by 1 if that is more */
    CK_ONLY_NAN,   /* NaN if the tag is neither 0 nor as large as a half */
    CK_VARIANCE,   /* the squares over (tag - a), or NaN if that is not positive */
    CK_SPOIL,      /* NaN if the tag is */
};

typedef struct {
    /* Returns 1 to report something. */
    int (*apply)(int action, char *cells, ck_int count, ck_int other, const double constants[3]);
    /* For floats: raises each of `largest` to the magnitude of its cell, or to NaN. Returns 1 if a
     * cell is negative, plus 2 if one has a fraction. */
    int (*survey)(char *largest, const char *cells, ck_int count);
} ck_cellwise;

#endif
