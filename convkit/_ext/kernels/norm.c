#include "norm.h"

#include <float.h>
#include <math.h>

#include "order.h"

#ifdef CK_TYPE_I64
KERNEL_TABLE(ck_norms) = {0};
#else

#ifdef CK_TYPE_F32
enum { FRACTION_BITS = 23, BIAS = 127, LOG_TERMS = 5, EXP_TERMS = 8 };
typedef uint32_t words __attribute__((vector_size(CK_VECTOR_BYTES)));
#define SMALLEST FLT_MIN
#define SAFE_SUM 0x1p-64f
#define SQRT __builtin_sqrtf
#else
enum { FRACTION_BITS = 52, BIAS = 1023, LOG_TERMS = 10, EXP_TERMS = 14 };
typedef uint64_t words __attribute__((vector_size(CK_VECTOR_BYTES)));
#define SMALLEST DBL_MIN
#define SAFE_SUM 0x1p-900
#define SQRT __builtin_sqrt
#endif

#define UNIT ((num)((bits)1 << FRACTION_BITS)) /* from here up, the last bit weighs one */
#define MOST_PRODUCTS 64                       /* whole powers up to this one are multiplied out */

INLINE vec magnitude(vec x) { return keep(~(mask)splat(-0.0), x); }
INLINE vec nearest_whole(vec x) { return (x + UNIT * (num)1.5) - UNIT * (num)1.5; }
INLINE vec clamp(vec x, num limit) {
    return -larger_number(-larger_number(x, splat(-limit)), splat(-limit));
}
INLINE vec two_to(vec whole) { return (vec)((words)(whole + (UNIT + BIAS)) << FRACTION_BITS); }

INLINE vec square_root(vec x) {
#ifdef NATIVE
    return NATIVE(sqrt)(x);
#else
    UNROLL for (int i = 0; i < LANES; i++) x[i] = SQRT(x[i]);
    return x;
#endif
}

/* An exponent as high + low, where `high` is so short that its product with a float's own
 * exponent is exact. `whole` is its value if that is small and whole, and minus its inverse if
 * that is 2 or 4. */
typedef struct {
    num high, low;
    int whole;
} exponent;

static exponent exponent_of(double p, int inverted) {
    const double value = inverted ? 1 / p : p, error = inverted ? fma(-value, p, 1) / p : 0;
    const double spread = value * (0x1p41 + 1), high = spread - (spread - value);
    exponent e = {high, value - high + error, 0};
    if (value <= MOST_PRODUCTS && value == (int)value && error == 0) e.whole = (int)value;
    if (value == 0.5 || value == 0.25) e.whole = -(int)(1 / value);
    return e;
}

/* x ** p as 2 ** (p * log2(x)), for x >= 0 or NaN. */
INLINE vec general_power(vec x, exponent p) {
    /* x = m * 2 ** e, with m between the roots of a half and of two. */
    const mask subnormal = x < SMALLEST;
    const words root_half = (words)splat(M_SQRT1_2);
    const words word = (words)pick(subnormal, x * UNIT, x) + ((words)splat(1) - root_half);
    const vec e = (vec)(word >> FRACTION_BITS | (words)splat(UNIT)) - (UNIT + BIAS) -
                  keep(subnormal, splat(FRACTION_BITS));
    const vec m = (vec)((word & (((bits)1 << FRACTION_BITS) - 1)) + root_half);

    /* log(m) = 2 * atanh(z), by its series. */
    const vec z = (m - 1) / (m + 1);
    vec series = splat(2 * M_LOG2E / (2 * LOG_TERMS - 1));
    UNROLL for (int i = LOG_TERMS - 2; i >= 0; i--)
        series = muladd(series, z * z, splat(2 * M_LOG2E / (2 * i + 1)));

    const vec exact = e * p.high, rest = muladd(series * z, splat(p.high + p.low), e * p.low);
    const vec whole = nearest_whole(clamp(exact + rest, 2 * BIAS - 4));
    const vec f = clamp(exact - whole + rest, 1);
    double terms[EXP_TERMS] = {1};
    UNROLL for (int i = 1; i < EXP_TERMS; i++) terms[i] = terms[i - 1] * M_LN2 / i;
    vec result = splat(terms[EXP_TERMS - 1]);
    UNROLL for (int i = EXP_TERMS - 2; i >= 0; i--) result = muladd(result, f, splat(terms[i]));

    /* Two factors reach both infinity and the subnormals. */
    const vec half = nearest_whole(whole * (num)0.5);
    return pick((x > 0) & (x < (num)INFINITY), result * two_to(half) * two_to(whole - half), x);
}

INLINE vec power(vec x, exponent p) {
    if (p.whole == 2) return x * x;
    if (p.whole == -2) return square_root(x);
    if (p.whole == -4) return square_root(square_root(x));
    if (p.whole == 0) return general_power(x, p);
    vec result = x;
    for (int bit = 30 - __builtin_clz(p.whole); bit >= 0; bit--) {
        result *= result;
        if (p.whole >> bit & 1) result *= x;
    }
    return result;
}

/* Where a scale cannot be divided by, it is also the answer. */
INLINE mask divisible(vec scale) { return (scale > 0) & (scale < (num)INFINITY); }

static void modulus(char *cells, ck_int count) {
    for (ck_int i = 0; i < count; i += LANES) {
        const char *pairs = cells + 2 * i * NUM_BYTES;
        const ck_int parts = 2 * (count - i);
        const vec a = load_upto(pairs, parts);
        const vec b = parts > LANES ? load_upto(pairs + CK_VECTOR_BYTES, parts - LANES) : a;
        const vec real = magnitude(evens(a, b)), imaginary = magnitude(odds(a, b));
        const vec big = larger(real, imaginary, real);
        const vec ratio = pick(real < imaginary, real, imaginary) / big;
        const vec length = big * square_root(muladd(ratio, ratio, splat(1)));
        store_upto(cells + i * NUM_BYTES, pick(divisible(big), length, big), count - i);
    }
}

INLINE vec raised(vec x, exponent e) {
    x = magnitude(x);
    return e.whole == 1 ? x : keep(x != 0, larger_number(power(x, e), splat(SMALLEST)));
}

/* `whole` repeats `e.whole`, as a constant where that spares the loop its branches. */
INLINE void raise_as(char *cells, ck_int count, exponent e, int whole) {
    e.whole = whole;
    for (; count >= LANES; count -= LANES, cells += CK_VECTOR_BYTES)
        store(cells, raised(load(cells), e));
    store_part(cells, raised(load_part(cells, count), e), count);
}

static void raise_cells(char *cells, ck_int count, double p) {
    const exponent e = exponent_of(p, 0);
    if (e.whole == 1) raise_as(cells, count, e, 1);
    else if (e.whole == 2) raise_as(cells, count, e, 2);
    else raise_as(cells, count, e, e.whole);
}

static int root(char *sums, ck_int count, double p) {
    if (p == 1) return 1;
    const exponent e = exponent_of(p, 1);
    mask lost = {0};
    for (; count > 0; count -= LANES, sums += CK_VECTOR_BYTES) {
        const vec sum = load_upto(sums, count);
        lost |= (sum == (num)INFINITY) | ((sum > 0) & (sum < SAFE_SUM));
        store_upto(sums, power(sum, e), count);
    }
    return !lane_flags(lost);
}

static vec scaled_norm(const char *from, ck_int taps, ck_int tap_step, ck_int lanes, exponent p,
                       exponent inverse) {
    vec scale = splat(0), sum = splat(0);
    for (ck_int t = 0; t < taps; t++)
        scale = larger(scale, magnitude(load_upto(from + t * tap_step, lanes)), scale);
    for (ck_int done = 0; done < taps; done += CK_SUM_BLOCK) {
        vec part = splat(0);
        for (ck_int t = done; t < MIN(taps, done + CK_SUM_BLOCK); t++)
            part += power(magnitude(load_upto(from + t * tap_step, lanes)) / scale, p);
        sum += part;
    }
    return pick(divisible(scale), scale * power(sum, inverse), scale);
}

static void across(const ck_pass *p, double order) {
    const exponent e = exponent_of(order, 0), inverse = exponent_of(order, 1);
    const ck_int tap_step = p->dilation * p->cell_step;
    char *to = p->to;
    for (ck_int r = 0; r < p->rows; r++) {
        const ck_group *g = p->groups;
        for (ck_int window = 0; window < p->windows; window += g++->windows) {
            for (ck_int j = 0; j < g->windows; j++, to += p->inner * NUM_BYTES) {
                const char *from =
                    p->from + r * p->row_step + (g->first + j * g->advance) * p->cell_step;
                for (ck_int i = 0; i < p->inner; i += LANES) {
                    const vec norm = scaled_norm(from + i * NUM_BYTES, g->taps, tap_step,
                                                 p->inner - i, e, inverse);
                    store_upto(to + i * NUM_BYTES, norm, p->inner - i);
                }
            }
        }
    }
}

KERNEL_TABLE(ck_norms) = {modulus, raise_cells, root, across};
#endif
