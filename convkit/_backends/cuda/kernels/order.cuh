// The orders of the max and min pools. Floats are compared as integers, because CuPy compiles float32
// comparisons to treat subnormal numbers as zero.

// Zeros of either sign tie, and so do all NaNs, above everything else.
template <class Key> INLINE Key float_key(Key bits, Key magnitude_mask, Key infinity) {
    Key magnitude = bits & magnitude_mask;
    return magnitude > infinity ? magnitude_mask : bits < 0 ? -magnitude : magnitude;
}

template <class T> INLINE auto key_of(T v) { return +v; }
INLINE int key_of(Half v) { return float_key<int>((short)v.bits, 0x7fff, 0x7c00); }
INLINE int key_of(float v) { return float_key<int>(__float_as_int(v), 0x7fffffff, 0x7f800000); }
INLINE int64 key_of(double v) {
    return float_key<int64>(__double_as_longlong(v), 0x7fffffffffffffff, 0x7ff0000000000000);
}

// The reverse order, in which NaNs are still above everything else. Negation would overflow the
// lowest integer and flush subnormal numbers, so bits are flipped instead.
template <class T> INLINE auto reversed_key_of(T v) { return ~key_of(v); }
INLINE int reversed_key_of(Half v) { return key_of(Half{(unsigned short)(v.bits ^ 0x8000)}); }
INLINE int reversed_key_of(float v) {
    return float_key<int>(__float_as_int(v) ^ ~0x7fffffff, 0x7fffffff, 0x7f800000);
}
INLINE int64 reversed_key_of(double v) {
    int64 bits = __double_as_longlong(v) ^ ~0x7fffffffffffffff;
    return float_key<int64>(bits, 0x7fffffffffffffff, 0x7ff0000000000000);
}
