// Join the results of a separable filter's terms, which are stacked: as their sum, or if NORM as
// the root of the sum of their squares. Defined by the launcher: NORM, SATURATE, Cell and Out.
#include "index.cuh"
#include "limits.cuh"
#include "saturation.cuh"

struct Plan {
    Index terms, cells;
};

// A real norm is kept as it is, so that no square overflows. `hypot` would hide a NaN.
template <class T> INLINE T with_square(T norm, T v) { return is_nan(norm + fabs(v)) ? norm + v : hypot(norm, v); }
template <class T> INLINE T root(T norm) { return norm; }

template <class R> INLINE Complex<R> with_square(Complex<R> sum, Complex<R> v) { return multiply_add(v, v, sum); }
template <class R> INLINE Complex<R> root(Complex<R> v) {
    const R large = sqrt(hypot(v.re, v.im) / 2 + fabs(v.re) / 2), small = large == 0 ? 0 : v.im / large / 2;
    if (v.re >= 0) return {large, small};
    return {fabs(small), v.im < 0 ? -large : large};
}

template <class T> INLINE T joined(const Plan& p, const T* terms) {
    T total = {};
    for (Index term = 0; term < p.terms; ++term) {
        if constexpr (NORM) total = with_square(total, terms[term * p.cells]);
        else total = total + terms[term * p.cells];
    }
    if constexpr (NORM) return root(total);
    else return total;
}

KERNEL __launch_bounds__(256, 1)
terms(Plan p, const Cell* __restrict__ stack, Out* __restrict__ y) {
    FOR_EACH(i, p.cells, 1) y[i] = finished(joined(p, stack + i));
}
