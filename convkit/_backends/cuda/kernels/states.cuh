// What is known of some of a window's cells. Each kind of state has
//
//     none()                  the state of no cells
//     of(cell)                that of one
//     with(other, parameter)  that of two sets of cells together
//
// Nothing is ever taken out of a state, so a result depends on its own window alone.
#include "limits.cuh"
#include "order.cuh"

template <class T> struct Total {
    T sum;

    static INLINE Total none() { return {}; }
    static INLINE Total of(T cell) { return {cell}; }
    template <class R> INLINE Total with(Total other, R) const { return {sum + other.sum}; }
    INLINE Total with_weighted(Total other, T weight) const {
        return {multiply_add(weight, other.sum, sum)};
    }
};

// The larger or smaller of two cells. NaN wins, and subnormal numbers are kept.
template <bool SMALLER, class T> INLINE T extreme(T a, T b) {
    return (SMALLER ? b < a : a < b) || is_nan(b) ? b : a;
}
template <bool SMALLER> INLINE float extreme(float a, float b) {
#if __CUDA_ARCH__ >= 800
    if constexpr (SMALLER) asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    else asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return (SMALLER ? reversed_key_of(b) > reversed_key_of(a) : key_of(b) > key_of(a)) ? b : a;
#endif
}

template <class T, bool SMALLEST> struct Extreme {
    T cell;

    static INLINE Extreme none() {
        if constexpr (Limits<T>::IS_FLOAT) return {SMALLEST ? infinity<T>() : -infinity<T>()};
        else return {SMALLEST ? Limits<T>::HIGHEST : Limits<T>::LOWEST};
    }
    static INLINE Extreme of(T cell) { return {cell}; }
    template <class R> INLINE Extreme with(Extreme other, R) const {
        return {extreme<SMALLEST>(cell, other.cell)};
    }
    // Here a weight is a height, which is added.
    INLINE Extreme with_weighted(Extreme other, T weight) const { return with({other.cell + weight}, 0); }
};

template <class R> INLINE Complex<R> operator-(Complex<R> a, Complex<R> b) {
    return {a.re - b.re, a.im - b.im};
}
template <class R> INLINE R inner_product(R a, R b) { return a * b; }
template <class R> INLINE R inner_product(Complex<R> a, Complex<R> b) { return a.re * b.re + a.im * b.im; }

// The mean and variance of the cells' quarters, none of whose differences overflows. The mean is
// measured from one of them, so equal cells give exactly 0 and a shared offset costs no digits.
template <class T, class R> struct Moments {
    T pivot, mean;
    R count, variance;

    static INLINE Moments none() { return {}; }
    static INLINE Moments of(T cell) {
        const T zero = cell - cell;  // NaN, unless the cell is finite
        return {cell * (R)0.25, zero, 1, inner_product(zero, zero)};
    }
    INLINE Moments with(Moments other, R) const {
        if (count == 0) return other;
        if (other.count == 0) return *this;
        const R all = count + other.count, each = 1 / all, kept = count * each, added = other.count * each;
        const T gap = (other.pivot - pivot) + (other.mean - mean), shift = gap * added;
        return {pivot, mean + shift, all,
                variance * kept + other.variance * added + inner_product(shift, gap * kept)};
    }
};

// The largest magnitude, and the sum of the powers of all of them over it.
template <class R> struct Powers {
    R peak, sum;

    static INLINE Powers none() { return {}; }
    static INLINE Powers of(R size) { return {size, 1}; }
    INLINE Powers with(Powers other, R power) const {
        const bool behind = peak < other.peak || is_nan(other.peak);
        const Powers large = behind ? other : *this, small = behind ? *this : other;
        const R ratio = small.peak < large.peak ? small.peak / large.peak : 1;
        return {large.peak, large.sum + small.sum * raised(ratio, power)};
    }
    INLINE R norm(R power) const { return peak > 0 ? peak * raised(sum, 1 / power) : peak; }
};

// One cell, as an integer that sorts as it does, with NaN last. These states are never joined.
template <class T, class Key> struct Ranked {
    Key key;

    // Flipping the magnitude of a negative float orders it, and flipping it again restores it.
    static INLINE Key flipped(Key bits) { return bits < 0 ? bits ^ Limits<Key>::HIGHEST : bits; }

    static INLINE Ranked none() { return {}; }
    static INLINE Ranked of(T cell) {
        if constexpr (!Limits<T>::IS_FLOAT) return {cell};
        else return {is_nan(cell) ? Limits<Key>::HIGHEST : flipped(reinterpret<Key>(cell))};
    }
    INLINE T cell() const {
        if constexpr (Limits<T>::IS_FLOAT) return reinterpret<T>(flipped(key));
        else return key;
    }
};

// A state of windows that differ in their number of cells.
template <class S, class Count> struct Counting {
    enum : int { NUMBER = 1, SKIPPED = 2 };

    S state;
    Count count;  // what an average divides by
    int seen;     // the kinds of cell among them

    static INLINE Counting none() { return {S::none(), 0, 0}; }
    template <class R> INLINE Counting with(Counting other, R parameter) const {
        return {state.with(other.state, parameter), count + other.count, seen | other.seen};
    }
};
