// What kernels need to know of a number type, and of a single number.

template <class T> struct Limits {
    static constexpr bool IS_FLOAT = (T)0.5 != 0, IS_SIGNED = (T)-1 < (T)1;
    // Of an integer type.
    static constexpr uint64 ONES = ~0ull >> (64 - 8 * sizeof(T) + IS_SIGNED);
    static constexpr T HIGHEST = (T)ONES, LOWEST = (T)(IS_SIGNED ? (int64)~ONES : 0);
};

template <class To, class From> INLINE To reinterpret(From v) {
    union {
        From from;
        To to;
    } both = {v};
    return both.to;
}

template <class T> INLINE T infinity() { return reinterpret<float>(0x7f800000); }
template <class T> INLINE T not_a_number() { return reinterpret<float>(0x7fc00000); }

template <class T> INLINE bool is_nan(T v) { return v != v; }
template <class R> INLINE bool is_nan(Complex<R> v) { return is_nan(v.re) || is_nan(v.im); }

// To the nearest whole number, ties to even.
template <class T> INLINE T nearest(T v) {
#ifdef __CUDACC__
    return rint(v);
#else
    return __builtin_rint(v);
#endif
}

template <class R, class T> INLINE R magnitude(T v) { return fabs(convert<R>(v)); }
template <class R, class S> INLINE R magnitude(Complex<S> v) { return hypot((R)v.re, (R)v.im); }

template <class R> INLINE R raised(R v, R power) {
    return power == 2 ? v * v : power == 1 ? v : power == (R)0.5 ? sqrt(v) : pow(v, power);
}
