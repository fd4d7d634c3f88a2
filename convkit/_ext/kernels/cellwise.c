#include "cellwise.h"

#include <math.h>

#include "joins.h"

#define EACH_CELL for (ck_int i = 0; i < count; i++)

#if FLOATS

#ifdef CK_TYPE_F32
#define MATH(name) name##f
#define LEAST_WHOLE 0x1p23f /* no float from here on has a fraction */
#else
#define MATH(name) name
#define LEAST_WHOLE 0x1p52
#endif

/* Powers between these can be added up without overflow, and lose no digits to underflow. */
#define LEAST_POWER 1e-290
#define MOST_POWER 1e290

/* The compiler vectorises these loops. */
static int apply(int action, char *given, ck_int count, ck_int other, const double constants[3]) {
    num *restrict cells = (num *)given, *restrict tags = (num *)(given + other);
    num *restrict squares = (num *)(given + 2 * other);
    const num a = (num)constants[0], b = (num)constants[1], c = (num)constants[2];
    bits found = 0;
    switch (action) {
    case CK_FIND_LARGE:
        EACH_CELL found |= -(bits)((MATH(fabs)(cells[i]) > a) & (MATH(fabs)(cells[i]) < INFINITY));
        break;
    case CK_FIND_NAN: EACH_CELL found |= -(bits)(cells[i] != cells[i]); break;
    case CK_MULTIPLY: EACH_CELL cells[i] *= a; break;
    case CK_DIVIDE: EACH_CELL cells[i] /= a; break;
    case CK_TAG: EACH_CELL tags[i] = a; break;
    case CK_TAG_NAN:
        EACH_CELL tags[i] = cells[i] == cells[i] ? a : b;
        EACH_CELL cells[i] = cells[i] == cells[i] ? cells[i] : c;
        break;
    case CK_NO_SQUARES:
        EACH_CELL squares[i] = cells[i] * 0 * cells[i];
        memset(given + 3 * other, 0, count * NUM_BYTES);
        break;
    case CK_POWER:
        EACH_CELL {
            const num size = MATH(fabs)(cells[i]);
            cells[i] = a == 1 ? size : a == 2 ? size * size : MATH(pow)(size, a);
            const int safe = cells[i] > LEAST_POWER && cells[i] < MOST_POWER;
            found |= size > 0 && size < INFINITY && !safe;
        }
        break;
    case CK_SQUARE: EACH_CELL cells[i] *= cells[i]; break;
    case CK_ROOT:
        if (a == 2) EACH_CELL cells[i] = MATH(sqrt)(cells[i]);
        else if (a != 1) EACH_CELL cells[i] = MATH(pow)(cells[i], 1 / a);
        break;
    case CK_BY_TAG: EACH_CELL cells[i] /= tags[i] + (tags[i] < 1); break;
    case CK_ONLY_NAN:
        EACH_CELL cells[i] = (tags[i] != 0) & (MATH(fabs)(tags[i]) < (num)0.5) ? NAN : cells[i];
        break;
    case CK_VARIANCE:
        EACH_CELL cells[i] = tags[i] - a;
        EACH_CELL cells[i] = squares[i] / (cells[i] > 0 ? cells[i] : NAN);
        break;
    case CK_SPOIL: EACH_CELL cells[i] = tags[i] != tags[i] ? NAN : cells[i]; break;
    }
    return found != 0;
}

INLINE int any_lane(mask where) {
    bits found = 0;
    UNROLL for (int i = 0; i < LANES; i++) found |= where[i];
    return found != 0;
}

/* The last vector overlaps the one before. */
static int survey(char *largest, const char *cells, ck_int count) {
    if (count < LANES) {
        vec few = {0}, most = {0};
        memcpy(&few, cells, count * NUM_BYTES), memcpy(&most, largest, count * NUM_BYTES);
        const int found = survey((char *)&most, (const char *)&few, LANES);
        memcpy(largest, &most, count * NUM_BYTES);
        return found;
    }
    const vec zero = {0};
    mask negative = {0}, fraction = {0};
    for (ck_int done = 0; done < count; done += LANES) {
        const ck_int at = MIN(done, count - LANES) * NUM_BYTES;
        const vec cell = load(cells + at), size = (vec)((mask)cell & ~(mask)-zero);
        negative |= cell < zero;
        fraction |= (size < LEAST_WHOLE) & (size + LEAST_WHOLE - LEAST_WHOLE != size);
        const partial so_far = {load(largest + at)};
        store(largest + at, joined(so_far, (partial){size}, CK_JOIN_MAX).value);
    }
    return any_lane(negative) + 2 * any_lane(fraction);
}

#else

#if NUM_BYTES == 2 || NUM_BYTES == 4

/* The upper half of each product, for a `b` whose lanes are equal. */
INLINE vec high_products(vec a, vec b) {
#if defined(NARROW) && NUM_BYTES == 2
    return NARROW(mulhi, a, b);
#elif defined(NARROW)
    typedef uint64_t pairs __attribute__((vector_size(CK_VECTOR_BYTES)));
    const vec odd = (vec)((pairs)a >> 32);
    const pairs of_even = (pairs)NARROW(mul, a, b), of_odd = (pairs)NARROW(mul, odd, b);
    return (vec)(of_even >> 32 | (of_odd & 0xffffffff00000000));
#else
    UNROLL for (int i = 0; i < LANES; i++) a[i] = (num)((uint64_t)a[i] * b[i] >> 8 * NUM_BYTES);
    return a;
#endif
}

/* The reciprocal is rounded up, by too little to reach the next quotient. */
static void divide(num *cells, ck_int count, num by) {
    const int shift = 63 - __builtin_clzll((uint64_t)by - 1);
    const num reciprocal = (num)((((uint64_t)1 << (8 * NUM_BYTES + shift)) - 1) / by + 1);
    for (ck_int i = 0; i < count; i += LANES) {
        const vec raised = load(cells + i) + (num)(by / 2);
        vec quotient = high_products(raised, (vec){0} + reciprocal) >> shift;
        if (by % 2 == 0) quotient -= keep(quotient * by == raised, quotient & 1);
        store(cells + i, quotient);
    }
}

#endif

static int apply(int action, char *given, ck_int count, ck_int other, const double constants[3]) {
    num *cells = (num *)given;
    const num a = (num)constants[0];
    if (action == CK_FLIP) EACH_CELL cells[i] ^= a;
#if NUM_BYTES == 2 || NUM_BYTES == 4
    if (action == CK_QUOTIENT) divide(cells, count, a);
#endif
    return 0;
}

#define survey NULL

#endif

KERNEL_TABLE(ck_cellwise) = {apply, survey};
