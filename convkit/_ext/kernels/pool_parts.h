/* What the files of the pooling kernels share. */
#ifndef CK_POOL_PARTS_H
#define CK_POOL_PARTS_H

#include "order.h"
#include "pool.h"

/* Only floats are summed, and only they get loops unrolled for the common window lengths. */
#ifdef CK_TYPE_I64
#define FLOATS 0
#else
#define FLOATS 1
#endif

#define NO_INDEX ((bits)-1 - (bits)(~0ull >> (65 - 8 * NUM_BYTES))) /* stays negative in sums */

INLINE mask splat_bits(ck_int value) { return (mask){EACH_LANE(LANE_SAME, (bits)value)}; }
INLINE vec lowest_of(const ck_pass *p) { return splat(*(const loose_num *)p->lowest); }
INLINE vec fold(int op, vec so_far, vec next, vec lowest) {
    if (op == CK_SUM) return so_far + next;
    return op == CK_QUICK_MAX ? larger_number(so_far, next) : larger(so_far, next, lowest);
}

INLINE void fetch_ahead(ck_pass *p) {
    __builtin_prefetch(p->ahead, 0, 2);
    p->ahead += p->ahead_step;
}

/* In pool_slide.c. */
#define slide JOIN(ck_slide, CK_ISA, NUM_NAME)
#define leap JOIN(ck_leap, CK_ISA, NUM_NAME)
void slide(const ck_pass *p);
void leap(const ck_pass *p);

#endif
