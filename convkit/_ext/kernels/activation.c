#include "activation.h"

#include <math.h>

/* Both smooth activations are max(x, 0) less a dip that depends on t = |x| alone: t Phi(-t) for
 * GELU, and t / (1 + e^t) for SiLU. That form has no cancellation, and serves infinities too. */
#ifdef CK_TYPE_F32

#define POLYNOMIAL(x, ...) \
    polynomial(x, (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))

INLINE vec polynomial(vec x, const float *highest_first, const int count) {
    vec sum = splat(highest_first[0]);
    UNROLL for (int i = 1; i < count; i++) sum = muladd(sum, x, splat(highest_first[i]));
    return sum;
}

/* For -125 <= power <= 0. Both polynomials here are minimax fits; this one is within 1e-7. */
INLINE vec two_to(vec power) {
    typedef uint32_t words __attribute__((vector_size(CK_VECTOR_BYTES)));
    const vec shifted = power + 0x1.8p23f, fraction = power - (shifted - 0x1.8p23f);
    const vec near_one = POLYNOMIAL(fraction, 0.00132647424f, 0.00967151765f, 0.0555073358f,
                                    0.240222424f, 0.693147004f, 1);
    return (vec)((words)near_one + ((words)shifted << 23));
}

/* Past `far` the dip counts as 0. */
INLINE vec smooth(vec x, const int kind) {
    const vec far = splat(kind == CK_GELU ? 6 : 64), size = (vec)((mask)x & INT32_MAX);
    const vec t = at_most(size, far);
    vec share;
    if (kind == CK_GELU) { /* within 2e-7 */
        share = two_to(POLYNOMIAL(t, 2.86609411e-05f, -0.00071598019f, 0.00787441619f,
                                  -0.0530684404f, -0.459028244f, -1.15112317f, -1));
    } else {
        const vec small = two_to(t * -1.44269504f);
        share = small / (1 + small);
    }
    return at_least(x, splat(0)) - keep(size < far, t * share);
}

#elif defined(CK_TYPE_F64)

APART vec smooth(vec x, const int kind) {
    for (int i = 0; i < LANES; i++) {
        const double t = fmin(fabs(x[i]), 1e3);
        const double share = kind == CK_GELU ? erfc(t * 0.70710678118654752) / 2 : 1 / (1 + exp(t));
        x[i] = (x[i] < 0 ? 0 : x[i]) - t * share;
    }
    return x;
}

#else
#define smooth(x, kind) (x) /* integers have none */
#endif

INLINE vec activated(vec sum, const int kind, bounds clip) {
    return kind == CK_LINEAR ? sum : kind == CK_CLIP ? within(sum, clip) : smooth(sum, kind);
}

INLINE void activate_as(char *sums, const char *add, const ck_block b, const int kind,
                        bounds clip) {
    const ck_int whole = b.count[2] / LANES * CK_VECTOR_BYTES, rest = b.count[2] % LANES;
    EACH_ROW_OF(b) {
        char *row = ROW_OF(sums, b.scratch_step);
        const char *added = add ? ROW_OF(add, b.scratch_step) : NULL;
        for (ck_int at = 0; at < whole; at += CK_VECTOR_BYTES) {
            const vec sum = added ? load(row + at) + load(added + at) : load(row + at);
            store(row + at, activated(sum, kind, clip));
        }
        if (!rest) continue;
        vec sum = load_part(row + whole, rest);
        if (added) sum += load_part(added + whole, rest);
        store_part(row + whole, activated(sum, kind, clip), rest);
    }
}

void activate(char *sums, const char *add, const ck_block *block, const ck_activation *activation) {
    const bounds clip = bounds_of(activation);
#define KIND_CASE(kind) case kind: activate_as(sums, add, *block, kind, clip); break;
    switch (activation->kind) {
        KIND_CASE(CK_LINEAR) KIND_CASE(CK_CLIP) KIND_CASE(CK_GELU) KIND_CASE(CK_SILU)
    }
}
