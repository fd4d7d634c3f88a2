// Results under `saturate`, and whole sums that may pass 64 bits.

// A whole number: modulo 2^128, and roughly. The estimate only has to tell whether the other has
// wrapped, which it does while a sum's terms add up to less than 2^160 in magnitude.
struct Exact {
    uint64 low, high;
    double estimate;
};

template <> struct Convert<Exact> {
    template <class From> static INLINE Exact from(From v) {
        return {(uint64)v, (double)v < 0 ? ~0ull : 0, (double)v};
    }
    static INLINE Exact from(Exact v) { return v; }
};

INLINE Exact operator+(Exact a, Exact b) {
    const uint64 low = a.low + b.low;
    return {low, a.high + b.high + (low < a.low), a.estimate + b.estimate};
}
INLINE Exact multiply_add(Exact a, Exact b, Exact sum) {
    const uint64 high = __umul64hi(a.low, b.low) + a.low * b.high + a.high * b.low;
    return sum + Exact{a.low * b.low, high, a.estimate * b.estimate};
}

// The integer of type To that is nearest to a number, ties to even. NaN gives 0.
template <class To> struct Saturate {
    static constexpr To LOWEST = Limits<To>::LOWEST, HIGHEST = Limits<To>::HIGHEST;

    template <class From> static INLINE To from(From v) {
        if constexpr (Limits<From>::IS_FLOAT) {
            // A float that cannot hold HIGHEST rounds it up.
            if (v >= (From)HIGHEST) return HIGHEST;
            return v > (From)LOWEST ? (To)nearest(v) : v == v ? LOWEST : 0;
        } else {
            if constexpr (Limits<From>::IS_SIGNED)
                if (v < 0) return (To)most<int64>(v, LOWEST);
            return (To)least<uint64>(v, HIGHEST);
        }
    }
    static INLINE To from(Exact v) {
        if (fabs(v.estimate) > 0x1p126) return v.estimate < 0 ? LOWEST : HIGHEST;
        if (v.high == 0) return from(v.low);
        if (v.high == ~0ull && (int64)v.low < 0) return from((int64)v.low);
        return (int64)v.high < 0 ? LOWEST : HIGHEST;
    }
};

// A value as a cell of the result. The launcher defines Out and SATURATE.
template <class T, class To = Out> INLINE To finished(T v) {
    if constexpr (SATURATE) return Saturate<To>::from(v);
    else return convert<To>(v);
}
