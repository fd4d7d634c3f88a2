/* Activations, and the part of them that other kernels apply in their registers. */
#ifndef CK_ACTIVATION_H
#define CK_ACTIVATION_H

#include "move.h"
#include "vector.h"

typedef struct {
    vec low, high;
} bounds;

INLINE bounds bounds_of(const ck_activation *clip) {
    return (bounds){splat(*(const loose_num *)clip->low), splat(*(const loose_num *)clip->high)};
}

/* These two keep a NaN in `value`. */
INLINE vec at_least(vec value, vec low) {
#ifdef NATIVE
    return NATIVE(max)(low, value);
#else
    return pick(value < low, low, value);
#endif
}

INLINE vec at_most(vec value, vec high) {
#ifdef NATIVE
    return NATIVE(min)(high, value);
#else
    return pick(value > high, high, value);
#endif
}

INLINE vec within(vec value, bounds clip) { return at_most(at_least(value, clip.low), clip.high); }

#define activate JOIN(ck_activate, CK_ISA, NUM_NAME)
void activate(char *sums, const char *add, const ck_block *block, const ck_activation *activation);

#endif
