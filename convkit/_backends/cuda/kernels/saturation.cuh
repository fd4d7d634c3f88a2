// Results under `saturate`, and whole sums that may pass 64 bits.

// A whole number: modulo 2^64, and roughly. The estimate only has to tell how often the other
// wrapped, which it does while a sum's terms add up to less than 2^100 in magnitude.
struct Exact {
    uint64 wrapped;
    double estimate;
};

template <> struct Convert<Exact> {
    template <class From> static INLINE Exact from(From v) { return {(uint64)v, (double)v}; }
    static INLINE Exact from(Exact v) { return v; }
};

INLINE Exact operator+(Exact a, Exact b) { return {a.wrapped + b.wrapped, a.estimate + b.estimate}; }
INLINE Exact multiply_add(Exact a, Exact b, Exact sum) {
    return sum + Exact{a.wrapped * b.wrapped, a.estimate * b.estimate};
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
        const double turns = nearest((v.estimate - (double)v.wrapped) * 0x1p-64);
        if (turns == 0) return from(v.wrapped);
        if (turns == -1 && (int64)v.wrapped < 0) return from((int64)v.wrapped);
        return turns < 0 ? LOWEST : HIGHEST;
    }
};

// A value as a cell of the result. The launcher defines Out and SATURATE.
template <class T, class To = Out> INLINE To finished(T v) {
    if constexpr (SATURATE) return Saturate<To>::from(v);
    else return convert<To>(v);
}
