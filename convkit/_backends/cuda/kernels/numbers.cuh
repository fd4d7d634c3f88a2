// The number types, conversions between them, and sums that stay accurate.
//
// Every kernel is compiled as this file, then the launcher's type aliases and constants, then the
// kernel's own file. No CUDA or C++ header is used, so NVRTC needs none.

#define INLINE __device__ __forceinline__
// A kernel's launch bounds give its fewest blocks too. Left to choose, ptxas spills to fit more.
#define KERNEL extern "C" __global__ void

using int64 = long long;
using uint64 = unsigned long long;

struct Half {
    unsigned short bits;
};

template <class R> struct alignas(2 * sizeof(R)) Complex {
    R re, im;
};

#ifdef __CUDACC__
INLINE float half_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

INLINE unsigned short float_to_half(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

template <class To> struct Convert {
    template <class From> static INLINE To from(From v) { return (To)v; }
    static INLINE To from(Half v) { return (To)half_to_float(v.bits); }
};

template <> struct Convert<Half> {
    template <class From> static INLINE Half from(From v) { return {float_to_half((float)v)}; }
    static INLINE Half from(Half v) { return v; }
};

template <class R> struct Convert<Complex<R>> {
    template <class From> static INLINE Complex<R> from(From v) { return {Convert<R>::from(v), 0}; }
    template <class S> static INLINE Complex<R> from(Complex<S> v) { return {(R)v.re, (R)v.im}; }
};

template <class To, class From> INLINE To convert(From v) { return Convert<To>::from(v); }

template <class T> INLINE T least(T a, T b) { return a < b ? a : b; }
template <class T> INLINE T most(T a, T b) { return a < b ? b : a; }

template <class R> INLINE Complex<R> operator+(Complex<R> a, Complex<R> b) {
    return {a.re + b.re, a.im + b.im};
}
template <class R> INLINE Complex<R> operator*(Complex<R> a, R b) { return {a.re * b, a.im * b}; }
template <class R> INLINE Complex<R> operator/(Complex<R> a, R b) { return {a.re / b, a.im / b}; }

// Integers of either sign are summed as uint64, which wraps as NumPy's do.
template <class T> INLINE T multiply_add(T a, T b, T sum) { return sum + a * b; }
template <class R> INLINE Complex<R> multiply_add(Complex<R> a, Complex<R> b, Complex<R> sum) {
    return {sum.re + a.re * b.re - a.im * b.im, sum.im + a.re * b.im + a.im * b.re};
}

// Kahan's step: move `low` into `high`, and leave behind what rounding would have lost.
// Once the sum is not finite nothing is left behind, so an infinity does not turn into NaN.
template <class T> INLINE void compensate(T& high, T& low) {
    T sum = high + low;
    T rest = low - (sum - high);
    high = sum;
    low = rest - rest == 0 ? rest : 0;
}
template <class R> INLINE void compensate(Complex<R>& high, Complex<R>& low) {
    compensate(high.re, low.re);
    compensate(high.im, low.im);
}

// A running sum. If LONG, its error depends on the terms between two carries, not on their total.
template <class T, bool LONG> struct Sum {
    T high = {}, low = {};

    INLINE void carry() {
        if constexpr (LONG) compensate(high, low);
    }
    INLINE void add(T term) {
        low = low + term;
        carry();
    }
    INLINE void add_product(T a, T b) { low = multiply_add(a, b, low); }  // does not carry
    INLINE T value() const { return LONG ? high + low : low; }
};

// The value that the thread `distance` away holds. The whole warp must call it.
template <class T> INLINE T exchange(T v, int distance) {
    return __shfl_xor_sync(0xffffffffu, v, distance);
}
template <class R> INLINE Complex<R> exchange(Complex<R> v, int distance) {
    return {exchange(v.re, distance), exchange(v.im, distance)};
}

// The sum over a team of one thread or one warp, in a fixed order.
template <int TEAM, class T> INLINE T team_sum(T v) {
#pragma unroll
    for (int distance = TEAM / 2; distance > 0; distance /= 2) v = v + exchange(v, distance);
    return v;
}

template <class T> INLINE bool is_finite(T v) { return v - v == 0; }
template <class R> INLINE bool is_finite(Complex<R> v) { return is_finite(v.re) && is_finite(v.im); }

// sum / by. If the sum overflowed, sum_times(scale) takes it again, of cells times `scale`.
// A team holds one and the same sum, so all of its threads take the same branch.
template <class T, class R, class Again> INLINE T average(T sum, R by, Again sum_times) {
    if (is_finite(sum)) return sum / by;
    return sum_times((R)0x1p-64) / by * (R)0x1p64;
}
