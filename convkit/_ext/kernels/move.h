/* Moves blocks of cells between a caller's array and scratch of the arithmetic type. */
#ifndef CK_MOVE_H
#define CK_MOVE_H

#include "types.h"

/* A block of planes x rows x columns. Steps are in bytes, outermost first. The array may have
 * any steps and alignment. In scratch the columns are adjacent, so scratch_step[2] is unused. */
typedef struct {
    ck_int count[3], array_step[3], scratch_step[3];
} ck_block;

#define EACH_ROW_OF(b)                             \
    for (ck_int p = 0; p < b.count[0]; p++)        \
        for (ck_int r = 0; r < b.count[1]; r++)
#define ROW_OF(side, step) (side + p * step[0] + r * step[1])

/* No cell outside the block is read or written, on either side. `code` is the array's. */
typedef struct {
    int lanes; /* cells in a vector */
    int size;  /* bytes in a cell of scratch */
    void (*load)(char *scratch, const char *array, const ck_block *block, int code);
    /* `code` is in native byte order. Unless it is saturated, floats become integers only if they
     * are whole. */
    void (*store)(char *array, const char *scratch, const ck_block *block, int code);
    void (*fill)(char *scratch, const void *value, const ck_block *block);
    /* Makes each sum activation(sum + add). `add` may be NULL, and has the steps of scratch too. */
    void (*activate)(char *sums, const char *add, const ck_block *block, const ck_activation *);
} ck_movers;

#endif
