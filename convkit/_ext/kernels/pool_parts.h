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

/* At stride 2, cells are taken apart within each 16 bytes, which is cheap but leaves the windows
 * out of order. One shuffle of the result puts them back. */
#define HALF_QUAD (QUAD / 2)
#define LANE_PAIRED(i, odd) \
    (i / QUAD * QUAD + i % HALF_QUAD * 2 + odd + i % QUAD / HALF_QUAD * LANES)
#define LANE_UNPAIRED(i, half) (i % half / HALF_QUAD * QUAD + i / half * HALF_QUAD + i % HALF_QUAD)

INLINE vec in_order(vec v, int stride) {
    return stride == 1 ? v : SHUFFLE(v, v, LANE_UNPAIRED, (LANES / 2));
}

INLINE vec load_tap(const char *first, ck_int offset, int stride, int shares_loads) {
    if (stride == 1) return load(first + offset * NUM_BYTES);
    const int odd = shares_loads && offset % 2;
    first += (offset - odd) * NUM_BYTES;
    const vec a = load(first), b = load(first + CK_VECTOR_BYTES);
    return odd ? SHUFFLE(a, b, LANE_PAIRED, 1) : SHUFFLE(a, b, LANE_PAIRED, 0);
}

/* The cell on which each lane of `load_tap` starts. */
INLINE mask lane_starts(int stride) {
    return stride == 1 ? (mask){EACH_LANE(LANE_PLUS, 0)} : (mask){EACH_LANE(LANE_PAIRED, 0)};
}

/* In pool_planes.c. */
#define takes_planes JOIN(ck_takes_planes, CK_ISA, NUM_NAME)
#define reduce_planes JOIN(ck_reduce_planes, CK_ISA, NUM_NAME)
int takes_planes(const ck_pooled_planes *p);
int reduce_planes(const ck_pooled_planes *p);

/* In pool_slide.c. */
#define slide JOIN(ck_slide, CK_ISA, NUM_NAME)
#define leap JOIN(ck_leap, CK_ISA, NUM_NAME)
void slide(const ck_pass *p);
void leap(const ck_pass *p);

#endif
