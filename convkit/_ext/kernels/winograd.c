#include "winograd.h"

#include "vector.h"

#ifdef CK_TYPE_I64
KERNEL_TABLE(ck_winograd) = {0}; /* the transforms round */
#else

#include "guard_kernels.h"

/* Every function of `points` alone folds into constants. */
#define PAIRS ((points - 1) / 2)
#define HAS_ZERO (points % 2 == 0)
#define AT_INFINITY (2 * PAIRS)
#define AT_ZERO (2 * PAIRS + 1)
#define EACH_PAIR UNROLL for (int pair = 0; pair < PAIRS; pair++)

/* For two pairs, these points lose a third as many digits as the usual 1 and 2. */
INLINE double point(const int points, const int pair) {
    if (PAIRS == 2) return pair ? 1.5 : 0.625;
    return pair == 0 ? 1 : pair == 1 ? 2 : 0.5;
}

/* Exact for our points, whose digits are few. The exponent is below 8. */
INLINE double power(double base, const int exponent) {
    const double square = base * base;
    return (exponent & 1 ? base : 1) * (exponent & 2 ? square : 1) *
           (exponent & 4 ? square * square : 1);
}

/* The coefficient of u^degree in the product of (u - p^2) over all pairs but `skipped`. */
INLINE double coefficient(const int points, const int skipped, const int degree) {
    double c[4] = {1, 0, 0, 0};
    EACH_PAIR if (pair != skipped) {
        const double root = power(point(points, pair), 2);
        c[3] = c[2] - root * c[3], c[2] = c[1] - root * c[2], c[1] = c[0] - root * c[1];
        c[0] *= -root;
    }
    return c[degree];
}

/* One over the value, at a pair's +p, of the polynomial that is zero at all other points. */
INLINE double scale(const int points, const int own) {
    const double p = point(points, own);
    double value = HAS_ZERO ? 2 * p * p : 2 * p;
    EACH_PAIR if (pair != own) value *= p * p - power(point(points, pair), 2);
    return 1 / value;
}

/* factor * value + sum, for a constant factor. */
INLINE vec plus(vec sum, const double factor, vec value) {
    if (factor == 1) return sum + value;
    if (factor == -1) return sum - value;
    return muladd(splat((num)factor), value, sum);
}

/* The product that `coefficient` describes, applied to every second cell. */
INLINE vec apply(const int points, const int skipped, const vec *cells) {
    const int top = PAIRS - (skipped >= 0);
    vec sum = cells[2 * top];
    UNROLL for (int i = 0; i < top; i++)
        sum = plus(sum, coefficient(points, skipped, i), cells[2 * i]);
    return sum;
}

#define EACH_VECTOR                                                    \
    const ck_int from_step = pass->from_step, to_step = pass->to_step; \
    const ck_int *row = pass->rows, *end = row + 2 * pass->count;      \
    for (; row < end; row += 2)                                        \
        for (ck_int at = 0; at < vectors * CK_VECTOR_BYTES; at += CK_VECTOR_BYTES)
#define LOCATE                               \
    const char *source = from + row[0] + at; \
    char *target = to + row[1] + at;         \
    OPAQUE(source);                          \
    OPAQUE(target)
#define GET(i) load(source + (i) * from_step)
#define PUT(i, value) store(target + (i) * to_step, value)

INLINE int inputs_of(const ck_transform_pass *pass, char *to, const char *from, ck_int vectors,
                     const int points) {
    EACH_VECTOR {
        LOCATE;
        vec cells[8];
        UNROLL for (int i = 0; i < points; i++) cells[i] = in_register(GET(i));
        EACH_PAIR {
            const vec low = apply(points, pair, cells + HAS_ZERO);
            const vec high = apply(points, pair, cells + HAS_ZERO + 1);
            PUT(2 * pair, plus(high, point(points, pair), low));
            PUT(2 * pair + 1, plus(high, -point(points, pair), low));
        }
        PUT(AT_INFINITY, apply(points, -1, cells + HAS_ZERO));
        if (HAS_ZERO) PUT(AT_ZERO, apply(points, -1, cells));
    }
    return 0;
}

INLINE int weights_of(const ck_transform_pass *pass, char *to, const char *from, ck_int vectors,
                      const int points, int taps) {
    EACH_VECTOR {
        LOCATE;
        vec cells[8];
        UNROLL for (int i = 0; i < points - 1; i++) cells[i] = GET(MIN(i, taps - 1));
        EACH_PAIR {
            const double p = point(points, pair), factor = scale(points, pair);
            vec sums[2] = {cells[0] * (num)factor, cells[1] * (num)(factor * p)};
            UNROLL for (int i = 2; i < points - 1; i++) if (i < taps)
                sums[i % 2] = plus(sums[i % 2], factor * power(p, i), cells[i]);
            PUT(2 * pair, sums[0] + sums[1]);
            PUT(2 * pair + 1, HAS_ZERO ? sums[0] - sums[1] : sums[1] - sums[0]);
        }
        PUT(AT_INFINITY, cells[points - 2]);
        if (HAS_ZERO) PUT(AT_ZERO, cells[0] * (num)(1 / coefficient(points, -1, 0)));
    }
    return 0;
}

INLINE int results_of(const ck_transform_pass *pass, char *to, const char *from, ck_int vectors,
                      const char *bias, const int points, int results) {
    mask spoilt = {0};
    EACH_VECTOR {
        LOCATE;
        vec parts[2][3], all = {0};
        EACH_PAIR {
            const vec positive = GET(2 * pair), negative = GET(2 * pair + 1);
            parts[0][pair] = positive + negative, parts[1][pair] = positive - negative;
        }
        UNROLL for (int i = 0; i < points - 1; i++) if (i < results) {
            const double first = power(point(points, 0), i);
            vec sum = first == 1 ? parts[i % 2][0] : parts[i % 2][0] * (num)first;
            EACH_PAIR if (pair) sum = plus(sum, power(point(points, pair), i), parts[i % 2][pair]);
            if (i == 0 && HAS_ZERO) sum += GET(AT_ZERO);
            if (i == results - 1) sum += GET(AT_INFINITY);
            if (bias) sum += load(bias + at);
            all = i ? all + sum : sum;
            PUT(i, sum);
        }
        spoilt |= (mask)(all - all);
    }
    bits any = 0;
    UNROLL for (int i = 0; i < LANES; i++) any |= spoilt[i];
    return (uint64_t)any << (65 - 8 * NUM_BYTES) != 0; /* without the sign */
}

#define EACH_POINTS(F, a) \
    switch (pass->points) { F(a, 3) F(a, 4) F(a, 5) F(a, 6) F(a, 7) F(a, 8) }

/* Three taps are the most common, and make `cells` either 3 or the points less 2. Other counts may
 * share one instance, which tests them for each vector. */
#define HAS_CELLS(points, cells) \
    (cells < points && (EVERY_SHAPE || (!NARROW_TILES && (cells == 3 || cells == points - 2))))
#define IF_CELLS(F, points, count) \
    if (HAS_CELLS(points, count) && pass->cells == count) return F(points, count);
#define BY_CELLS(F, n)                                                \
    case n:                                                           \
        IF_CELLS(F, n, 2) IF_CELLS(F, n, 3) IF_CELLS(F, n, 4)         \
        IF_CELLS(F, n, 5) IF_CELLS(F, n, 6) IF_CELLS(F, n, 7)         \
        return EVERY_SHAPE ? 0 : F(n, (int)pass->cells);

static int inputs(const ck_transform_pass *pass, char *to, const char *from, ck_int vectors,
                  const char *bias) {
#define INPUTS(_, n) case n: return inputs_of(pass, to, from, vectors, n);
    EACH_POINTS(INPUTS, 0)
    return 0;
}

static int weights(const ck_transform_pass *pass, char *to, const char *from, ck_int vectors,
                   const char *bias) {
#define WEIGHTS(n, r) weights_of(pass, to, from, vectors, n, r)
    EACH_POINTS(BY_CELLS, WEIGHTS)
    return 0;
}

static int results(const ck_transform_pass *pass, char *to, const char *from, ck_int vectors,
                   const char *bias) {
#define RESULTS(n, m) results_of(pass, to, from, vectors, bias, n, m)
    EACH_POINTS(BY_CELLS, RESULTS)
    return 0;
}

KERNEL_TABLE(ck_winograd) = {inputs, weights, results, GUARD_KERNELS};
#endif
